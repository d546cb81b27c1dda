"""What compiled threads need to hand each other work: atomic integers, and calls by address.

This builds on Numba's calling convention, which is why Numba's version has an upper bound.
"""

import os
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils
from numba.extending import intrinsic

from fastml._jit.intrinsics import Builder, Context, Intrinsic, Signature, Typer, Values
from fastml._jit.simd import CPU_FEATURES

_ORDER, _INTEGER = "seq_cst", ir.IntType(64)
_GIVE_WAY = "SwitchToThread" if os.name == "nt" else "sched_yield"
_PAUSES = 8
_PART = types.UniTuple(types.int64, 3)


@intrinsic
def atomic_load(_: Typer, pointer: types.Type, offset: types.Type) -> Intrinsic:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        return builder.load_atomic(builder.gep(args[0], [args[1]]), _ORDER, 8)

    return types.int64(pointer, types.intp), emit


@intrinsic
def atomic_add(_: Typer, pointer: types.Type, offset: types.Type, term: types.Type) -> Intrinsic:
    """A thread that sees the sum also sees all that this thread wrote before."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        return builder.atomic_rmw("add", builder.gep(args[0], [args[1]]), args[2], _ORDER)

    return types.int64(pointer, types.intp, types.int64), emit


@intrinsic
def replace_if(
    _: Typer, pointer: types.Type, offset: types.Type, old: types.Type, new: types.Type
) -> Intrinsic:
    """Whether the integer was still `old`, and so has been replaced."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        result = builder.cmpxchg(builder.gep(args[0], [args[1]]), args[2], args[3], _ORDER)
        return builder.extract_value(result, 1)

    return types.boolean(pointer, types.intp, types.int64, types.int64), emit


def _call_external(builder: Builder, name: str, result: ir.Type, *args: ir.Value) -> None:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def pause(_: Typer) -> Intrinsic:
    """For about a fifth of a microsecond, in which the core's other hardware thread can work."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        if "+sse2" in CPU_FEATURES:
            for _ in range(_PAUSES):
                _call_external(builder, "llvm.x86.sse2.pause", ir.VoidType())
        else:
            _call_external(builder, _GIVE_WAY, cgutils.int32_t)
        return context.get_dummy_value()

    return types.none(), emit


@intrinsic
def give_way(_: Typer) -> Intrinsic:
    """To any thread that is waiting for this core."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        _call_external(builder, _GIVE_WAY, cgutils.int32_t)
        return context.get_dummy_value()

    return types.none(), emit


def _task_type(context: Context) -> ir.FunctionType:
    return context.call_conv.get_function_type(types.none, (types.int64, _PART))


def task_maker(loop: Callable[..., None]) -> Callable[[tuple[object, ...]], tuple[int, ...]]:
    """From a helper's arguments to two addresses for `run_task`, and the bytes at the second.

    Those are good until the caller returns, and a copy of them for as long as the arrays live.
    """

    @intrinsic
    def as_task(typer: Typer, arguments: types.Type) -> Intrinsic:
        kind = types.Dispatcher(loop)
        call = kind.get_call_type(typer, (_PART, *arguments), {})

        def emit(context: Context, builder: Builder, _: Signature, args: Values) -> ir.Value:
            stored = cgutils.alloca_once_value(builder, args[0])
            task = ir.Function(builder.module, _task_type(context), "task")
            task.linkage, inner = "internal", Builder(task.append_basic_block())
            task.attributes.add("noinline")  # a second copy would double the compilation
            address, part = context.call_conv.decode_arguments(inner, (types.int64, _PART), task)
            values = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(address, stored.type)))
            context.get_function(kind, call)(inner, (part, *values))
            context.call_conv.return_native_none(inner)
            addresses = [builder.ptrtoint(pointer, _INTEGER) for pointer in (task, stored)]
            size = _INTEGER(context.get_abi_sizeof(args[0].type))
            return cgutils.pack_array(builder, [*addresses, size])

        return types.UniTuple(types.int64, 3)(arguments), emit

    return as_task


@intrinsic
def run_task(_: Typer, task: types.Type, arguments: types.Type, part: types.Type) -> Intrinsic:
    """loop(part, *arguments). Returns 0, or the address of what it raised, which is a constant."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        function = builder.inttoptr(args[0], _task_type(context).as_pointer())
        call = function, types.none, signature.args[1:], args[1:]
        status, _ = context.call_conv.call_function(builder, *call)
        failure = builder.ptrtoint(status.excinfoptr, _INTEGER)
        return builder.select(status.is_user_exc, failure, _INTEGER(0))

    return types.int64(types.int64, types.int64, _PART), emit


@intrinsic
def raise_if_any(_: Typer, failure: types.Type) -> Intrinsic:
    """What `run_task` returned, on any thread."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        with cgutils.if_unlikely(builder, builder.icmp_unsigned("!=", args[0], _INTEGER(0))):
            failure = builder.inttoptr(args[0], callconv.excinfo_ptr_t)
            convention = context.call_conv
            status = convention._get_return_status(builder, callconv.RETCODE_USEREXC, failure)
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64), emit
