"""Short LLVM code for what the loops are mostly made of: variables, ranges, elements and calls.

Numba copies each of these through the stack, and leaves it to LLVM to undo that. Both take time.
This builds on Numba's private classes, which is why Numba's version has an upper bound.
"""

from collections import Counter
from functools import cache
from operator import floordiv, mod, mul
from operator import pow as power

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.analysis import compute_cfg_from_blocks, compute_use_defs
from numba.core.callconv import RETCODE_NONE, RETCODE_OK
from numba.core.compiler import CompileResult
from numba.core.extending import _Intrinsic
from numba.core.funcdesc import FunctionDescriptor
from numba.core.ir import Assign, Block, Expr, Var
from numba.core.lowering import Lower

from fastml._jit.builder import FoldingBuilder
from fastml._jit.intrinsics import Signature, Typer, field
from fastml._jit.typing_context import signature_of
from fastml._jit.wrapper import LoopWrapper

_RANGE, _ITERATOR = types.range_state64_type, types.range_iter64_type
_INTEGER, _PAIR = ir.IntType(64), ("pair_first", "pair_second")
_INTEGERS = types.int64, types.int64


@cache
def _type_of(typer: Typer, function: object) -> types.Type:
    return typer.resolve_value_type(function)


def _is_positive_constant(value: ir.Value) -> bool:
    return isinstance(value, ir.Constant) and isinstance(value.constant, int) and value.constant > 0


def _is_shift(divisor: ir.Value) -> bool:
    return _is_positive_constant(divisor) and divisor.constant.bit_count() == 1


class LoopLowering(Lower):
    def setup_function(self, description: FunctionDescriptor) -> None:
        super().setup_function(description)
        self.builder = FoldingBuilder(self.entry_block)

    def lower_normal_function(self, description: FunctionDescriptor) -> None:
        super().lower_normal_function(description)
        self.builder.drop_unread_aggregates()

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        module = self.context.create_module("wrapper")
        loop = ir.Function(module, self.function.ftype, self.function.name)
        parts = self.context, module, loop, self.fndesc, self.env, self.call_helper
        LoopWrapper(*parts, release_gil).build()
        self.library.add_ir_module(module)

    def lower_block(self, block: Block) -> None:
        """Numba would turn each statement into text, in case it is being debugged."""
        for statement in block.body:
            self.loc = statement.loc
            if isinstance(statement, Assign):
                self._assign(statement.target.name, statement)
            else:
                self.lower_inst(statement)

    def _assign(self, name: str, statement: Assign) -> None:
        if isinstance(kind := self.typeof(name), types.Dispatcher):  # its type says all
            value = self.context.get_dummy_value()
        else:
            value = self.lower_assign(kind, statement)
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def alloca_lltype(self, name: str, kind: ir.Type, datamodel: object = None) -> ir.Value:
        return cgutils.alloca_once(self.builder, kind)

    def lower_call(self, result: types.Type, call: Expr) -> ir.Value:
        context, signature = self.context, self.fndesc.calltypes[call]
        function = self.typeof(call.func.name)
        is_helper = isinstance(function, types.Dispatcher)
        is_intrinsic = isinstance(getattr(function, "typing_key", None), _Intrinsic)
        if not (is_helper or is_intrinsic) or isinstance(signature.return_type, types.Optional):
            return super().lower_call(result, call)
        values = self.fold_call_args(function, signature, call.args, call.vararg, call.kws)
        if is_helper:
            value = self._call_helper(function.dispatcher.overloads[signature.args], values)
        else:
            value = function.get_impl_key(signature)(context, self.builder, signature, values)
        return context.cast(self.builder, value, signature.return_type, result)

    def _call_helper(self, helper: CompileResult, values: list[ir.Value]) -> ir.Value:
        """No loop catches an error, so the helper records it where this function would."""
        builder, context, description = self.builder, self.context, helper.fndesc
        self.library.add_linking_library(helper.library)
        callee = self.module.globals.get(description.mangled_name)
        callee = callee or context.declare_function(self.module, description)
        with builder.goto_entry_block():
            returned = builder.alloca(callee.args[0].type.pointee)
        arguments = context.get_arg_packer(description.argtypes).as_arguments(builder, values)
        status = builder.call(callee, [returned, self.function.args[1], *arguments])
        succeeded = (builder.icmp_signed("==", status, own) for own in (RETCODE_OK, RETCODE_NONE))
        with cgutils.if_unlikely(builder, builder.not_(builder.or_(*succeeded))):
            builder.ret(status)
        return context.get_returned_value(builder, description.restype, builder.load(returned))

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
            if function == _type_of(typer, bool) and self.typeof(arguments[0].name) == types.bool_:
                return self._cast_var(arguments[0], result)
        elif step == "getiter" and self.typeof(expression.value.name) == _RANGE:
            return self._iterator(self.loadvar(expression.value.name))
        elif step == "iternext" and self.typeof(expression.value.name) == _ITERATOR:
            return self._next(self.loadvar(expression.value.name))
        elif step == "getattr" and expression.attr == "shape" and self._is_array(expression.value):
            shape = types.UniTuple(types.intp, self.typeof(expression.value.name).ndim)
            return self.context.cast(builder, self._field(expression.value, "shape"), shape, result)
        elif step == "static_getitem" and self._is_pointer(expression.value):
            signature = self.fndesc.calltypes[expression]
            return self.lower_getitem(
                result, expression, expression.value, expression.index_var, signature
            )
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
        if operator in (floordiv, mod) and signature.args == _INTEGERS and _is_shift(values[1]):
            value = self._shifted(operator, values[0], values[1].constant)
        else:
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

    def _shifted(self, operator: object, value: ir.Value, divisor: int) -> ir.Value:
        if operator is mod:
            return self.builder.and_(value, _INTEGER(divisor - 1))
        return self.builder.ashr(value, _INTEGER(divisor.bit_length() - 1))

    def _is_array(self, variable: Var) -> bool:
        return isinstance(self.typeof(variable.name), types.Array)

    def _is_pointer(self, variable: Var) -> bool:
        return isinstance(self.typeof(variable.name), types.CPointer)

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
        if len(bounds) == 3 and not _is_positive_constant(bounds[2]):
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
        goes_on = builder.icmp_signed("<", index, stop)
        if not _is_positive_constant(step):
            rises = builder.icmp_signed(">", step, _INTEGER(0))
            goes_on = builder.select(rises, goes_on, builder.icmp_signed(">", index, stop))
        return cgutils.make_anonymous_struct(builder, [index, goes_on])
