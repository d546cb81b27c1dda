"""From a measure of two points, a dot product or a distance, to their kernel value."""

import math
from typing import NamedTuple

import numpy as np

from fastml._jit.decorators import helper
from fastml._jit.exponential import exp2, exp2_minus_one
from fastml._jit.pointers import Pointer, lanes
from fastml._jit.simd import filled, load, multiply_add, smaller, square_root, store, with_sign

# NumPy integers, because Numba compiles a callee again for each Python integer passed to it.
DOT, SQUARED_DISTANCE, MANHATTAN_DISTANCE = np.arange(3, dtype=np.int64)
IDENTITY, POWER, TANH, EXPONENTIAL, MATERN_32 = range(5)

# Four AVX2 registers: fewer leave the exponential waiting on its own latency.
STEP_BYTES = 128
_LOG2_E = math.log2(math.e)
_FARTHEST = 1000.0  # exp(-r) is zero long before, and infinity times zero would be NaN


class Formula(NamedTuple):
    """A kernel as the compiled loops see it: K(x, y) = transform(measure(x, y))."""

    measure: int
    transform: int
    gamma: float
    coef0: float
    degree: int

    @property
    def is_stationary(self) -> bool:
        """Whether it decays with distance, from K(x, x) = 1."""
        return bool(self.measure != DOT and self.transform != IDENTITY)


@helper
def to_kernel_values(formula: Formula, tile: Pointer, count: int) -> None:
    """Transform `count` measures in place. The tile must have room up to the next STEP_BYTES."""
    step = lanes(tile, STEP_BYTES)
    gamma, coef0 = formula.gamma, formula.coef0
    if formula.transform == EXPONENTIAL:
        rate = -_LOG2_E * gamma
        for i in range(0, count, step):
            store(tile, i, exp2(load(tile, i, STEP_BYTES), rate))
    elif formula.transform == MATERN_32:
        for i in range(0, count, step):
            r = smaller(_FARTHEST, square_root(load(tile, i, STEP_BYTES) * (3 * gamma)))
            store(tile, i, (r + 1.0) * exp2(r, -_LOG2_E))
    elif formula.transform == TANH:
        for i in range(0, count, step):
            x = multiply_add(load(tile, i, STEP_BYTES), gamma, coef0)
            decay = exp2_minus_one(abs(x), -2 * _LOG2_E)
            store(tile, i, with_sign(decay / (decay + 2.0), x))
    elif formula.transform == POWER:
        for i in range(0, count, step):
            base = multiply_add(load(tile, i, STEP_BYTES), gamma, coef0)
            power, left = filled(tile, 1.0, STEP_BYTES), formula.degree
            while left:
                if left & 1:
                    power = power * base
                base = base * base
                left >>= 1
            store(tile, i, power)
    elif formula.transform != IDENTITY:
        raise NotImplementedError("This kernel's transform has no branch in to_kernel_values.")
