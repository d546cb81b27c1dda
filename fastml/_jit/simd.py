"""Explicit SIMD vectors for Numba.

A `Vector` is a fixed number of bytes of float32 or float64. LLVM splits it over as many registers
as the processor needs, so the same loop serves SSE, AVX2, AVX-512 and NEON. The operators
`+ - * /` and `abs` work lane by lane, and a plain number stands for itself in every lane. A vector
of integers can only be added, subtracted and `converted`, and take part in a `multiply_add`.
"""

import operator
from collections.abc import Callable

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.datamodel import DataModelManager
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastml._jit.decorators import inlined
from fastml._jit.intrinsics import Builder, Context, Intrinsic, Signature, Typer, Values

CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Two registers: enough independent work to hide the latency of a multiply-add.
VECTOR_BYTES = 128 if "+avx512f" in CPU_FEATURES else 64

_INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: types.Number, size: int) -> None:
        self.dtype = dtype
        self.count = 8 * size // dtype.bitwidth
        super().__init__(name=f"Vector({dtype}, {self.count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _broadcast(builder: Builder, scalar: ir.Value, count: int) -> ir.Value:
    blank = ir.VectorType(scalar.type, count)(ir.Undefined)
    first = builder.insert_element(blank, scalar, _INT32(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(_INT32, count)(None))


def call_llvm(
    builder: Builder, name: str, result: ir.Type, *args: ir.Value, suffix: str = ""
) -> ir.Value:
    vector = args[-1].type
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}{suffix}"
    kind = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, args)


def _vector_among(*operands: types.Type) -> Vector | None:
    return next((operand for operand in operands if isinstance(operand, Vector)), None)


def _define(function: Callable[..., object], arity: int, emit: Callable[..., ir.Value]) -> None:
    """Make `function` compile to `emit(builder, *vectors)` when an operand is a vector."""
    typer = {
        1: lambda a: _vector_among(a),
        2: lambda a, b: _vector_among(a, b),
        3: lambda a, b, c: _vector_among(a, b, c),
        4: lambda a, b, c, d: _vector_among(a, b, c, d),
    }[arity]
    type_callable(function)(lambda context: typer)

    def lower(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        vector = signature.return_type
        operands = [
            value
            if isinstance(kind, Vector)
            else _broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.count)
            for value, kind in zip(args, signature.args, strict=True)
        ]
        return emit(builder, *operands)

    for mixture in range(1, 2**arity):
        kinds = [Vector if mixture >> place & 1 else types.Number for place in range(arity)]
        lower_builtin(function, *kinds)(lower)


def lanewise(emit: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    """Turn an IR emitter into a function that compiled code calls without the builder."""
    _define(emit, emit.__code__.co_argcount - 1, emit)
    return emit


def _is_whole(x: ir.Value) -> bool:
    return isinstance(x.type.element, ir.IntType)


def _magnitude(builder: Builder, x: ir.Value) -> ir.Value:
    if _is_whole(x):
        zeros = x.type(None)
        return builder.select(builder.icmp_signed("<", x, zeros), builder.sub(zeros, x), x)
    return call_llvm(builder, "fabs", x.type, x)


def _products_of_halves(builder: Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Added up in each lane. x86 has one instruction for this, which LLVM knows by this form."""
    count = 2 * a.type.count
    halves, wide = ir.VectorType(ir.IntType(16), count), ir.VectorType(_INT32, count)
    products = builder.mul(*(builder.sext(builder.bitcast(x, halves), wide) for x in (a, b)))
    picks = (a.type(list(range(first, count, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, own) for own in picks))


_define(
    operator.add, 2, lambda builder, a, b: (builder.add if _is_whole(a) else builder.fadd)(a, b)
)
_define(
    operator.sub, 2, lambda builder, a, b: (builder.sub if _is_whole(a) else builder.fsub)(a, b)
)
_define(operator.mul, 2, ir.IRBuilder.fmul)
_define(operator.truediv, 2, ir.IRBuilder.fdiv)
_define(abs, 1, _magnitude)


@lanewise
def multiply_add(builder: Builder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """a * b + c, fused where the processor can. An int32 lane of a or b holds two int16."""
    if _is_whole(a):
        return builder.add(c, _products_of_halves(builder, a, b))
    return call_llvm(builder, "fmuladd", a.type, a, b, c)


@lanewise
def if_greater(
    builder: Builder, a: ir.Value, b: ir.Value, then: ir.Value, otherwise: ir.Value
) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@lanewise
def larger(builder: Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    """The larger of a and b; b if either is NaN."""
    return if_greater(builder, a, b, a, b)


@lanewise
def smaller(builder: Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    return if_greater(builder, b, a, a, b)


@lanewise
def with_sign(builder: Builder, magnitude: ir.Value, sign: ir.Value) -> ir.Value:
    return call_llvm(builder, "copysign", sign.type, magnitude, sign)


@lanewise
def square_root(builder: Builder, x: ir.Value) -> ir.Value:
    return call_llvm(builder, "sqrt", x.type, x)


def is_single(x: ir.Value) -> bool:
    return isinstance(x.type.element, ir.FloatType)


@lanewise
def rough_reciprocal(builder: Builder, x: ir.Value) -> ir.Value:
    """1 / x to within 6% for a positive x, by negating its bits, which is far quicker."""
    bits, one_over_one = (32, 0x7EF311C7) if is_single(x) else (64, 0x7FDE623822FC16E6)
    integers = ir.VectorType(ir.IntType(bits), x.type.count)
    negated = builder.sub(integers([one_over_one] * x.type.count), builder.bitcast(x, integers))
    return builder.bitcast(negated, x.type)


def as_integers(builder: Builder, x: ir.Value) -> ir.Value:
    return builder.bitcast(x, ir.VectorType(ir.IntType(32 if is_single(x) else 64), x.type.count))


def _load(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
    vector = context.get_value_type(signature.return_type)
    address = builder.bitcast(builder.gep(args[0], [args[1]]), vector.as_pointer())
    return builder.load(address, align=1)


@intrinsic(prefer_literal=True)
def load(_: Typer, pointer: types.Type, offset: types.Type, size: types.Type) -> Intrinsic:
    """The vector of `size` bytes that starts `offset` elements past `pointer`."""
    return Vector(pointer.dtype, size.literal_value)(pointer, types.intp, size), _load


@intrinsic
def load_like(_: Typer, pointer: types.Type, offset: types.Type, like: types.Type) -> Intrinsic:
    """As `load`, with as many lanes as the vector `like` has."""
    vector = Vector(pointer.dtype, like.count * pointer.dtype.bitwidth // 8)
    return vector(pointer, types.intp, like), _load


@intrinsic
def converted(_: Typer, vector: types.Type, like: types.Type) -> Intrinsic:
    """Unsigned integers as floats of the type of `like`. Such floats stay as they are."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        return args[0] if vector == like else builder.uitofp(args[0], args[1].type)

    return like(vector, like), emit


@intrinsic
def store(_: Typer, pointer: types.Type, offset: types.Type, vector: types.Type) -> Intrinsic:
    """The types must agree, except that int32 may be rounded to float32."""
    rounds = (vector.dtype, pointer.dtype) == (types.int32, types.float32)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        kind = ir.VectorType(context.get_value_type(pointer.dtype), vector.count)
        address = builder.bitcast(builder.gep(args[0], [args[1]]), kind.as_pointer())
        builder.store(builder.sitofp(args[2], kind) if rounds else args[2], address, align=1)
        return context.get_dummy_value()

    if pointer.dtype != vector.dtype and not rounds:
        return None
    return types.none(pointer, types.intp, vector), emit


@intrinsic(prefer_literal=True)
def filled(_: Typer, like: types.Type, value: types.Type, size: types.Type) -> Intrinsic:
    """A vector of `size` bytes with `value` in every lane and the element type of `like`."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        return _broadcast(builder, args[1], signature.return_type.count)

    return Vector(like.dtype, size.literal_value)(like, like.dtype, size), emit


@intrinsic
def lane_numbers(_: Typer, like: types.Type) -> Intrinsic:
    """The vector (0, 1, 2, ...)."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        return args[0].type([float(lane) for lane in range(like.count)])

    return like(like), emit


@intrinsic(prefer_literal=True)
def transpose_square(
    _: Typer, source: types.Type, target: types.Type, pitch: types.Type, size: types.Type
) -> Intrinsic:
    """Of a square whose rows are `size` bytes long, and `pitch` elements apart."""
    vector = Vector(source.dtype, size.literal_value)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        count, half = vector.count, vector.count // 2

        def address(start: ir.Value, row: int) -> ir.Value:
            first = builder.gep(start, [builder.mul(args[2], args[2].type(row))])
            return builder.bitcast(first, context.get_value_type(vector).as_pointer())

        rows = [builder.load(address(args[0], row), align=1) for row in range(count)]
        zips = [
            ir.VectorType(_INT32, count)([first + k // 2 + k % 2 * count for k in range(count)])
            for first in (0, half)
        ]
        for _ in range(half.bit_length()):  # each round rotates the bits of a value's place by one
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(a, b, picks) for a, b in pairs for picks in zips]
        for row, values in enumerate(rows):
            builder.store(values, address(args[1], row), align=1)
        return context.get_dummy_value()

    return types.none(source, target, types.intp, size), emit


def _reduced(builder: Builder, combine: Callable[..., ir.Value], value: ir.Value) -> ir.Value:
    while (half := value.type.count // 2) > 0:
        picks = ir.VectorType(_INT32, half)
        low = builder.shuffle_vector(value, value, picks(list(range(half))))
        high = builder.shuffle_vector(value, value, picks(list(range(half, 2 * half))))
        value = combine(builder, low, high)
    return builder.extract_element(value, _INT32(0))


def _reduction(combine: Callable[..., ir.Value]) -> Callable[[Vector], float]:
    @intrinsic
    def reduce(_: Typer, vector: types.Type) -> Intrinsic:
        def emit(
            context: Context, builder: Builder, signature: Signature, args: Values
        ) -> ir.Value:
            return _reduced(builder, combine, args[0])

        return vector.dtype(vector), emit

    return reduce


total = _reduction(ir.IRBuilder.fadd)
largest = _reduction(larger)


@inlined
def place_of_largest(values: Vector, places: Vector) -> int:
    """Of the lanes with the largest value, the largest place."""
    return int(largest(if_greater(largest(values), values, -1.0, places)))


@intrinsic
def lanes_above(_: Typer, vector: types.Type, limit: types.Type) -> Intrinsic:
    """A bit for each of up to 32 lanes: whether it exceeds `limit`."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        above = builder.fcmp_ordered(">", args[0], _broadcast(builder, args[1], vector.count))
        return builder.zext(builder.bitcast(above, ir.IntType(vector.count)), ir.IntType(64))

    return types.int64(vector, vector.dtype), emit


@intrinsic
def first_lane(_: Typer, bits: types.Type) -> Intrinsic:
    """Of those that `lanes_above` has marked."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit


def _in_all_lanes(builder: Builder, number: ir.Value, integers: ir.VectorType) -> ir.Value:
    return _broadcast(builder, builder.trunc(number, integers.element), integers.count)


@intrinsic
def tagged(_: Typer, vector: types.Type, first: types.Type, mask: types.Type) -> Intrinsic:
    """With the place of its first lane in the last bits, those of `mask`. Infinity may become NaN.

    One maximum then finds the place of about the largest value, which otherwise takes two.
    """

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        bits = as_integers(builder, args[0])
        tag, kept = (_in_all_lanes(builder, n, bits.type) for n in (args[1], builder.not_(args[2])))
        return builder.bitcast(builder.or_(builder.and_(bits, kept), tag), args[0].type)

    return vector(vector, types.intp, types.intp), emit


@intrinsic
def tag_of_largest(_: Typer, vector: types.Type, mask: types.Type) -> Intrinsic:
    """The place of the largest of finite, `tagged` values."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        bits = as_integers(builder, args[0])
        with_lanes = builder.or_(bits, bits.type(list(range(vector.count))))
        top = _reduced(builder, larger, builder.bitcast(with_lanes, args[0].type))
        tag = builder.zext(builder.bitcast(top, bits.type.element), args[1].type)
        return builder.and_(tag, args[1])

    return types.intp(vector, types.intp), emit


@intrinsic
def keep_scalar(_: Typer) -> Intrinsic:
    """In a loop over what is left after whole vectors, which LLVM would take long to vectorise."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        return context.get_dummy_value()

    return types.none(), emit


ROW_LANES = 8  # float64 lanes in which data rows are read


@intrinsic
def load_row(_: Typer, pointer: types.Type, offset: types.Type, left: types.Type) -> Intrinsic:
    """ROW_LANES values as float64. Given `left`, only that many are read; the rest are 0."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        vector = ir.VectorType(context.get_value_type(pointer.dtype), ROW_LANES)
        address = builder.bitcast(builder.gep(args[0], [args[1]]), vector.as_pointer())
        if left == types.none:
            values = builder.load(address, align=1)
        else:
            count = _broadcast(builder, builder.trunc(args[2], _INT32), ROW_LANES)
            mask = builder.icmp_signed("<", count.type(list(range(ROW_LANES))), count)
            operands = address, _INT32(1), mask, vector(None)
            values = call_llvm(builder, "masked.load", vector, *operands, suffix=".p0")
        wide = ir.VectorType(ir.DoubleType(), ROW_LANES)
        return values if vector == wide else builder.fpext(values, wide)

    kind = types.none if left == types.none else types.intp
    return Vector(types.float64, 8 * ROW_LANES)(pointer, types.intp, kind), emit


@intrinsic
def picked(_: Typer, pointer: types.Type, places: types.Type) -> Intrinsic:
    """The ROW_LANES values at `places`, read one by one: a gather is slow on many processors."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        vector = context.get_value_type(signature.return_type)(ir.Undefined)
        for lane in map(_INT32, range(ROW_LANES)):
            place = builder.load(builder.gep(args[1], [lane]))
            vector = builder.insert_element(
                vector, builder.load(builder.gep(args[0], [place])), lane
            )
        return vector

    return Vector(types.float64, 8 * ROW_LANES)(pointer, places), emit
