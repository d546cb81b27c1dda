"""The kernel functions, one record each. docs/architecture.md shows how to add one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fastml._arrays import Array, UserInput
from fastml._kernels._loops import transforms
from fastml._kernels._loops.transforms import DOT, MANHATTAN_DISTANCE, SQUARED_DISTANCE, Formula

UserKernel = Callable[[UserInput, UserInput], UserInput]
_SAFE = 2.0**1000  # of float64's 2**1024, which leaves room for sums
_ONE_OVER_E = 0.37


class RowScales(NamedTuple):
    """What the rounding error in some rows' kernel values depends on."""

    norms: Array  # each row's measure against the origin
    summation: float  # roundings in one measure, which grow as the root of the number of its terms
    cancellation: Array | float  # further roundings in gamma x distance, where norms cancel
    inputs_are_rounded: bool  # as those of a float32 copy are

    @property
    def largest_dots(self) -> Array:
        return np.sqrt(self.norms) * np.sqrt(self.norms.max())


@dataclass(frozen=True)
class KernelFunction:
    """K(x, y) = transform(measure(x, y)). No field has a default, so none can be forgotten."""

    measure: np.int64
    transform: int  # a branch of `to_kernel_values`
    is_bounded: bool  # by 1
    roundings: Callable[[Formula, RowScales], Array]  # the most by which a row's values are off


def _linear_roundings(formula: Formula, rows: RowScales) -> Array:
    return rows.summation * rows.largest_dots


def _polynomial_roundings(formula: Formula, rows: RowScales) -> Array:
    base = formula.gamma * rows.largest_dots + abs(formula.coef0)
    return rows.summation * formula.degree * base ** float(formula.degree)


def _sigmoid_roundings(formula: Formula, rows: RowScales) -> Array:
    return 4 + rows.summation * (formula.gamma * rows.largest_dots + abs(formula.coef0))


def _stationary_roundings(steepest: float, formula: Formula, rows: RowScales) -> Array:
    """For K = f(t), where t is gamma x the measure, and |f'(t)| is at most `steepest`.

    A relative error in t costs at most 1/e of that. The inputs' own rounding grows with their
    distance from the origin.
    """
    of_the_measure = steepest * (4 + rows.summation * (_ONE_OVER_E + rows.cancellation))
    if not rows.inputs_are_rounded:
        return np.broadcast_to(of_the_measure, len(rows.norms))
    roundings = formula.gamma * rows.norms
    if formula.measure != MANHATTAN_DISTANCE:
        np.sqrt(roundings, out=roundings)
    roundings *= 2 * steepest
    roundings += of_the_measure
    return roundings


FUNCTIONS = {
    "linear": KernelFunction(DOT, transforms.IDENTITY, False, _linear_roundings),
    "poly": KernelFunction(DOT, transforms.POWER, False, _polynomial_roundings),
    "rbf": KernelFunction(
        SQUARED_DISTANCE, transforms.EXPONENTIAL, True, partial(_stationary_roundings, 1.0)
    ),
    "sigmoid": KernelFunction(DOT, transforms.TANH, True, _sigmoid_roundings),
    "laplacian": KernelFunction(
        MANHATTAN_DISTANCE, transforms.EXPONENTIAL, True, partial(_stationary_roundings, 1.0)
    ),
    "matern32": KernelFunction(
        SQUARED_DISTANCE, transforms.MATERN_32, True, partial(_stationary_roundings, 1.5)
    ),
}


@dataclass(frozen=True)
class Kernel:
    """`kind` is a key of FUNCTIONS, "precomputed", or the user's function."""

    kind: str | UserKernel
    gamma: float = 0.0
    degree: int = 0
    coef0: float = 0.0

    @property
    def function(self) -> KernelFunction:
        return FUNCTIONS[str(self.kind)]

    @cached_property
    def formula(self) -> Formula:
        function, numbers = self.function, (float(self.gamma), float(self.coef0), int(self.degree))
        return Formula(int(function.measure), function.transform, *numbers)

    def roundings(self, scales: RowScales) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.function.roundings(self.formula, scales)

    def may_overflow(self, largest_norm: float) -> bool:
        """Between rows of at most this norm. An unbounded kernel's roundings exceed it."""
        roundings = self.roundings(RowScales(np.array([largest_norm]), 1.0, 0.0, False))[0]
        return not (roundings < _SAFE and max(1.0, self.gamma) * largest_norm < _SAFE)


LINEAR = Kernel("linear")


def is_named(kind: object) -> bool:
    return isinstance(kind, str) and kind in FUNCTIONS


def has_gamma(kind: object) -> bool:
    return is_named(kind) and kind != "linear"


def require_finite(finite: object) -> None:
    if not finite:
        raise ValueError(
            "Kernel values or their sums are not finite: they overflow float64. "
            "Scale the data, or lower gamma, degree or C."
        )
