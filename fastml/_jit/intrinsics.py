"""What all intrinsics share: the types in Numba's protocol, and access to an array's fields.

An intrinsic is called with its arguments' Numba types. It returns its signature, and an `emit`
function that writes its LLVM instructions.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from llvmlite.ir import IRBuilder as Builder
from numba import types
from numba.core.base import BaseContext as Context
from numba.core.typing import Context as Typer
from numba.core.typing import Signature

__all__ = ["Builder", "Context", "Intrinsic", "Signature", "Typer", "Values", "field"]

Values = Sequence[ir.Value]
# None refuses the arguments' types.
Intrinsic = tuple[Signature, Callable[[Context, Builder, Signature, Values], ir.Value]] | None


def field(
    context: Context, builder: Builder, kind: types.Type, array: ir.Value, name: str
) -> ir.Value:
    """An array's "data" or "shape". Numba's `make_array` would copy all its fields to the stack."""
    return context.data_model_manager[kind].get(builder, array, name)
