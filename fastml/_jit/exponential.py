"""Powers of two of SIMD vectors, from a polynomial and the bits of a float's exponent."""

from collections.abc import Sequence

from llvmlite import ir

from fastml._jit.intrinsics import Builder
from fastml._jit.simd import as_integers, call_llvm, is_single, lanewise, multiply_add, smaller

# Fits of (2**f - 1) / f on [-1/2, 1/2], highest power first. Errors in 2**f: 1e-7 and 1e-17.
_EXP2_FLOAT32 = (
    0.0013264730965087748, 0.009671512761333694, 0.05550733727942382, 0.24022242082764364,
    0.6931469776146084,
)  # fmt: skip
_EXP2_FLOAT64 = (
    4.4549605981865186e-10, 7.072585949269223e-09, 1.0178062445845774e-07, 1.321544258792169e-06,
    1.525273382983612e-05, 0.0001540353044173605, 0.0013333558146416936, 0.009618129107606888,
    0.0555041086648216, 0.24022650695910097, 0.6931471805599453,
)  # fmt: skip


def _constant(like: ir.Value, value: float) -> ir.Value:
    return like.type([float(value)] * like.type.count)


def _limited(builder: Builder, x: ir.Value, rate: ir.Value) -> ir.Value:
    """So that 2**(x rate) does not underflow. In float32, later products would be subnormal."""
    deepest, finite = (64, 1e38) if is_single(x) else (1023, 1e308)
    speed = call_llvm(builder, "fabs", rate.type, rate)
    limit = smaller(builder, _constant(x, finite), builder.fdiv(_constant(x, deepest), speed))
    if not is_single(x):
        return smaller(builder, limit, x)
    # Integer operations leave the floating-point units free, and positive floats sort as integers.
    own, most = as_integers(builder, x), as_integers(builder, limit)
    return builder.bitcast(builder.select(builder.icmp_signed("<", own, most), own, most), x.type)


def _split_exponent(
    builder: Builder, x: ir.Value, rate: ir.Value, bias: int
) -> tuple[ir.Value, ir.Value]:
    """round(x rate) + bias in the place of a float's exponent, and what that rounding leaves."""
    mantissa, x = 23 if is_single(x) else 52, _limited(builder, x, rate)
    # Adding this rounds to a whole number, which it leaves in the low bits.
    shifter = _constant(x, 1.5 * 2**mantissa + bias)
    shifted = multiply_add(builder, x, rate, shifter)
    bits = as_integers(builder, shifted)
    exponent = builder.shl(bits, bits.type([mantissa] * x.type.count))
    return exponent, multiply_add(builder, x, rate, builder.fsub(shifter, shifted))


def _split_power(builder: Builder, x: ir.Value, rate: ir.Value) -> tuple[ir.Value, ir.Value]:
    """2**round(x rate), and what that rounding leaves."""
    exponent, fraction = _split_exponent(builder, x, rate, 127 if is_single(x) else 1023)
    return builder.bitcast(exponent, x.type), fraction


def _polynomial(builder: Builder, terms: Sequence[float], x: ir.Value) -> ir.Value:
    value = _constant(x, terms[0])
    for term in terms[1:]:
        value = multiply_add(builder, value, x, _constant(x, term))
    return value


def _exp2_slope(builder: Builder, fraction: ir.Value) -> ir.Value:
    """(2**fraction - 1) / fraction"""
    if is_single(fraction):
        return _polynomial(builder, _EXP2_FLOAT32, fraction)
    # Even and odd powers are summed apart, which halves the chain of dependent operations.
    square = builder.fmul(fraction, fraction)
    even, odd = (_polynomial(builder, _EXP2_FLOAT64[first::2], square) for first in (0, 1))
    return multiply_add(builder, odd, fraction, even)


@lanewise
def exp2(builder: Builder, x: ir.Value, rate: ir.Value) -> ir.Value:
    """2**(x rate) for x >= 0 >= rate. The product is never formed, which spares an operation."""
    power, fraction = (
        _split_exponent(builder, x, rate, 0) if is_single(x) else _split_power(builder, x, rate)
    )
    rest = multiply_add(builder, _exp2_slope(builder, fraction), fraction, _constant(x, 1))
    if is_single(x):  # it never underflows, so the exponents can simply be added
        return builder.bitcast(builder.add(as_integers(builder, rest), power), x.type)
    return builder.fmul(rest, power)


@lanewise
def exp2_minus_one(builder: Builder, x: ir.Value, rate: ir.Value) -> ir.Value:
    """`exp2` less one, with all its digits near x = 0."""
    power, fraction = _split_power(builder, x, rate)
    slope, scaled = _exp2_slope(builder, fraction), builder.fmul(fraction, power)
    return multiply_add(builder, slope, scaled, builder.fsub(power, _constant(x, 1)))
