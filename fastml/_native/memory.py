"""Raw pointers for hot loops. Unlike array views they cost nothing to make, pass or compile."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

CACHE_LINE = 64


@intrinsic
def at(_: Any, source: Any, offset: Any) -> Any:
    """Pointer to element `offset` of a C-contiguous array, or that far past a pointer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = args[0]
        if isinstance(source, types.Array):
            start = context.make_array(source)(context, builder, start).data
        return builder.gep(start, [args[1]])

    if isinstance(source, types.Array) and source.layout != "C":
        return None
    return types.CPointer(source.dtype)(source, types.intp), emit


@intrinsic(prefer_literal=True)
def on_stack(_: Any, like: Any, size: Any) -> Any:
    """Pointer to `size` zeroed, aligned bytes of stack, with the element type of `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            space = builder.alloca(ir.IntType(8), size.literal_value)
        space.align = CACHE_LINE
        cgutils.memset(builder, space, context.get_constant(types.intp, size.literal_value), 0)
        return builder.bitcast(space, context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(like, size), emit


@intrinsic(prefer_literal=True)
def lanes(_: Any, like: Any, size: Any) -> Any:
    """How many elements of `like` fill `size` bytes, as a compile-time constant."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.intp, 8 * size.literal_value // like.dtype.bitwidth)

    return types.intp(like, size), emit
