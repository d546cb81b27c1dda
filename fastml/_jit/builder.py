"""An LLVM builder that leaves out the packing and unpacking of arrays and tuples.

Numba takes them apart for every call and puts them together in every callee. That would be a third
of all instructions, which cost time to make, to print, to parse and to optimise away.
"""

from llvmlite import ir


class FoldingBuilder(ir.IRBuilder):
    def extract_value(self, whole: ir.Value, places: int | list[int], name: str = "") -> ir.Value:
        first, *rest = places if isinstance(places, list | tuple) else [places]
        while isinstance(whole, ir.InsertValue):
            if list(whole.indices) == [first]:
                return self.extract_value(whole.value, rest) if rest else whole.value
            if whole.indices[0] == first:
                break
            whole = whole.aggregate
        return super().extract_value(whole, places, name)

    def drop_unread_aggregates(self) -> None:
        """Once the function is complete."""
        blocks = self.function.blocks
        steps = [step for block in blocks for step in block.instructions]
        unvisited = [step for step in steps if not isinstance(step, _PACKING)]
        needed = set(map(id, unvisited))
        while unvisited:
            step = unvisited.pop()
            merged = [value for value, _ in getattr(step, "incomings", ())]
            for value in (*step.operands, *merged):
                if isinstance(value, _PACKING) and id(value) not in needed:
                    needed.add(id(value))
                    unvisited.append(value)
        for block in blocks:
            block.instructions = [step for step in block.instructions if id(step) in needed]


_PACKING = ir.InsertValue, ir.ExtractValue
