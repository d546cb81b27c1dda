"""Numba's typing context, with two shortcuts that serve only fastml's loops.

This builds on Numba's private classes, which is why Numba's version has an upper bound.
"""

from collections.abc import Callable, Sequence
from functools import cache

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastml._jit.intrinsics import Builder, Context, Intrinsic, Signature, Typer, Values


def _second_if(comparison: str) -> Callable[[float, float], float]:
    @intrinsic
    def choose(typer: Typer, a: types.Type, b: types.Type) -> Intrinsic:
        both = typer.unify_types(a, b)

        def emit(_: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
            integers = (
                builder.icmp_signed if getattr(both, "signed", False) else builder.icmp_unsigned
            )
            compare = builder.fcmp_ordered if isinstance(both, types.Float) else integers
            return builder.select(compare(comparison, args[1], args[0]), args[1], args[0])

        return both(both, both), emit

    return choose


@intrinsic
def _truncated(_: Typer, number: types.Type) -> Intrinsic:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        return context.cast(builder, args[0], number, types.intp)

    return types.intp(number), emit


# Numba would compile its own versions as separate functions, once for each type.
_BUILT_IN = {id(min): _second_if("<"), id(max): _second_if(">"), id(int): _truncated}


class TypingContext:
    """Whatever it does not answer itself goes to Numba's context."""

    def __init__(self, context: Typer) -> None:
        self._context = context

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)

    def resolve_value_type(self, value: object) -> types.Type:
        return self._context.resolve_value_type(_BUILT_IN.get(id(value), value))

    def resolve_function_type(
        self, function: object, args: Sequence[types.Type], keywords: dict[str, types.Type]
    ) -> Signature:
        """Numba would try every version of an operator anew, in each pass over each use of it."""
        is_built_in = isinstance(function, types.Function) or not isinstance(function, types.Type)
        if is_built_in and not keywords:
            return signature_of(self._context, function, tuple(args))
        return self._context.resolve_function_type(function, args, keywords)


@cache
def signature_of(context: Typer, function: object, args: tuple[types.Type, ...]) -> Signature:
    return context.resolve_function_type(function, args, {})
