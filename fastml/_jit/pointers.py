"""Raw pointers for hot loops. Unlike array views they cost nothing to make, pass or compile."""

from typing import Any, Protocol

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastml._jit.intrinsics import Builder, Context, Intrinsic, Signature, Typer, Values, field

CACHE_LINE = 64


class Pointer(Protocol):
    """In annotations: what `at` returns. It is indexed as an array is, but has no length."""

    def __getitem__(self, offset: int) -> Any: ...

    def __setitem__(self, offset: int, value: float) -> None: ...


@intrinsic
def at(_: Typer, source: types.Type, offset: types.Type) -> Intrinsic:
    """Pointer to element `offset` of a C-contiguous array, or that far past a pointer."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        start = args[0]
        if isinstance(source, types.Array):
            start = field(context, builder, source, start, "data")
        return builder.gep(start, [args[1]])

    if isinstance(source, types.Array) and source.layout != "C":
        return None
    return types.CPointer(source.dtype)(source, types.intp), emit


@intrinsic
def at_address(_: Typer, address: types.Type, like: types.Type) -> Intrinsic:
    """Pointer to elements of the type of `like`, which is an array, a pointer or a number."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(getattr(like, "dtype", like))(types.intp, like), emit


@intrinsic(prefer_literal=True)
def on_stack(_: Typer, like: types.Type, size: types.Type) -> Intrinsic:
    """Pointer to `size` zeroed, aligned bytes of stack, with the element type of `like`."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        with builder.goto_entry_block():
            space = builder.alloca(ir.IntType(8), size.literal_value)
        space.align = CACHE_LINE
        cgutils.memset(builder, space, context.get_constant(types.intp, size.literal_value), 0)
        return builder.bitcast(space, context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(like, size), emit


@intrinsic(prefer_literal=True)
def lanes(_: Typer, like: types.Type, size: types.Type) -> Intrinsic:
    """How many elements of `like` fill `size` bytes, as a compile-time constant."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        return context.get_constant(types.intp, 8 * size.literal_value // like.dtype.bitwidth)

    return types.intp(like, size), emit


@intrinsic
def prefetch(_: Typer, pointer: types.Type, offset: types.Type) -> Intrinsic:
    """Start loading the cache line `offset` elements past `pointer`. Any address is allowed."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [address, for_reading, keep_close, is_data])
        return context.get_dummy_value()

    return types.none(pointer, types.intp), emit
