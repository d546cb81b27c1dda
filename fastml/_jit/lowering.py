"""Short LLVM code for what the loops are mostly made of: variables, ranges and array elements.

Numba copies each of these through the stack, and leaves it to LLVM to undo that. Both take time.
This builds on Numba's private classes, which is why Numba's version has an upper bound.
"""

from collections import Counter
from functools import cache
from operator import mul
from operator import pow as power

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.analysis import compute_cfg_from_blocks, compute_use_defs
from numba.core.ir import Assign, Expr, Var
from numba.core.lowering import Lower

from fastml._jit.intrinsics import Signature, Typer, field
from fastml._jit.typing_context import signature_of

_RANGE, _ITERATOR = types.range_state64_type, types.range_iter64_type
_INTEGER, _PAIR = ir.IntType(64), ("pair_first", "pair_second")


@cache
def _type_of(typer: Typer, function: object) -> types.Type:
    return typer.resolve_value_type(function)


class LoopLowering(Lower):
    def _find_singly_assigned_variable(self) -> None:
        """Variables that are assigned once need no stack. Numba finds them only within a block."""
        uses = compute_use_defs(self.blocks)
        dominators = compute_cfg_from_blocks(self.blocks).dominators()
        assignments = [
            (assignment.target.name, label)
            for label, block in self.blocks.items()
            for assignment in block.find_insts(Assign)
        ]
        counts = Counter(name for name, _ in assignments)
        homes = {name: label for name, label in assignments if counts[name] == 1}
        for label, names in uses.usemap.items():
            for name in names & homes.keys():  # blocks are lowered in the order of their labels
                if homes[name] >= label or homes[name] not in dominators[label]:
                    del homes[name]
        self._singly_assigned_vars, self._blk_local_varmap = set(homes), dict[str, ir.Value]()

    def lower_expr(self, result: types.Type, expression: Expr) -> ir.Value:
        builder, typer, step = self.builder, self.context.typing_context, expression.op
        if step == "call" and expression.vararg is None:
            function, arguments = self.typeof(expression.func.name), expression.args
            if function == _type_of(typer, range) and result == _RANGE:
                return self._range([self._cast_var(bound, types.int64) for bound in arguments])
            if function == _type_of(typer, len) and self._is_array(arguments[0]):
                length = builder.extract_value(self._field(arguments[0], "shape"), 0)
                return self.context.cast(builder, length, types.intp, result)
        elif step == "getiter" and self.typeof(expression.value.name) == _RANGE:
            return self._iterator(self.loadvar(expression.value.name))
        elif step == "iternext" and self.typeof(expression.value.name) == _ITERATOR:
            return self._next(self.loadvar(expression.value.name))
        elif step in _PAIR:
            return builder.extract_value(self.loadvar(expression.value.name), _PAIR.index(step))
        return super().lower_expr(result, expression)

    def lower_binop(self, result: types.Type, expression: Expr, operator: object) -> ir.Value:
        """Numba would try every version of the operator anew."""
        typer, kinds = self.context.typing_context, self.fndesc.calltypes[expression].args
        operands = expression.lhs, expression.rhs
        if operator is power and self.typeof(expression.rhs.name) == types.literal(2):
            # A power is a loop over the exponent's bits, which LLVM is told not to unroll.
            operator, kinds, operands = mul, (result, result), (expression.lhs, expression.lhs)
        signature = signature_of(typer, function := _type_of(typer, operator), kinds)
        values = list(map(self._cast_var, operands, kinds))
        value = self.context.get_function(function, signature)(self.builder, values)
        return self.context.cast(self.builder, value, signature.return_type, result)

    def lower_getitem(
        self, result: types.Type, expression: Expr, array: Var, index: Var, signature: Signature
    ) -> ir.Value:
        if (address := self._element(array, index)) is None:
            return super().lower_getitem(result, expression, array, index, signature)
        element = self.typeof(array.name).dtype
        return self.context.cast(self.builder, self.builder.load(address), element, result)

    def lower_setitem(self, array: Var, index: Var, value: Var, signature: Signature) -> None:
        if (address := self._element(array, index)) is None:
            super().lower_setitem(array, index, value, signature)
        else:
            self.builder.store(self._cast_var(value, self.typeof(array.name).dtype), address)

    def _is_array(self, variable: Var) -> bool:
        return isinstance(self.typeof(variable.name), types.Array)

    def _field(self, array: Var, name: str) -> ir.Value:
        kind = self.typeof(array.name)
        return field(self.context, self.builder, kind, self.loadvar(array.name), name)

    def _element(self, array: Var, index: Var) -> ir.Value | None:
        """The address of one number, from a pointer or in a C-contiguous array. Else None."""
        kind, index_kind, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        if isinstance(kind, types.CPointer) and isinstance(kind.dtype, types.Number):
            return builder.gep(self.loadvar(array.name), [self._cast_var(index, types.intp)])
        is_tuple = isinstance(index_kind, types.BaseTuple)
        axes = list(index_kind) if is_tuple else [index_kind]
        if not (
            axes
            and self._is_array(array)
            and (kind.layout, kind.ndim, kind.aligned) == ("C", len(axes), True)
            and isinstance(kind.dtype, types.Number)
            and all(isinstance(axis, types.Integer) for axis in axes)
        ):
            return None
        shape, places, offset = self._field(array, "shape"), self.loadvar(index.name), None
        for axis, axis_kind in enumerate(axes):
            place = builder.extract_value(places, axis) if is_tuple else places
            place = self.context.cast(builder, place, axis_kind, types.intp)
            length = builder.extract_value(shape, axis)
            if axis_kind.signed:  # hot loops avoid this step with an unsigned index
                is_negative = builder.icmp_signed("<", place, place.type(0))
                place = builder.select(is_negative, builder.add(place, length), place)
            offset = place if offset is None else builder.add(builder.mul(offset, length), place)
        return builder.gep(self._field(array, "data"), [offset])

    def _range(self, bounds: list[ir.Value]) -> ir.Value:
        if len(bounds) == 3:
            with cgutils.if_zero(self.builder, bounds[2]):
                self.return_exception(ValueError, ("range() arg 3 must not be zero",), self.loc)
        bounds = [_INTEGER(0), *bounds] if len(bounds) == 1 else bounds
        return cgutils.make_anonymous_struct(self.builder, [*bounds, _INTEGER(1)][:3])

    def _iterator(self, bounds: ir.Value) -> ir.Value:
        """Numba's fields, without the count of steps, which would take a division.

        So stop + step must not overflow.
        """
        start, stop, step = cgutils.unpack_tuple(self.builder, bounds)
        self.builder.store(start, place := cgutils.alloca_once(self.builder, _INTEGER))
        return cgutils.make_anonymous_struct(self.builder, [place, stop, step, place])

    def _next(self, iterator: ir.Value) -> ir.Value:
        builder = self.builder
        place, stop, step, _ = cgutils.unpack_tuple(builder, iterator)
        builder.store(builder.add(index := builder.load(place), step, flags=["nsw"]), place)
        rising, falling = (builder.icmp_signed(order, index, stop) for order in "<>")
        goes_on = builder.select(builder.icmp_signed(">", step, _INTEGER(0)), rising, falling)
        return cgutils.make_anonymous_struct(builder, [index, goes_on])
