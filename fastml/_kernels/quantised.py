"""Wide dense rows whose values lie whole steps apart, as pixels, counts and genotypes do.

They are kept as 16-bit *levels*, two to a lane. A dot product is then exact, and takes half the
instructions and half the memory of one in float32.
"""

import platform

import numpy as np

from fastml._arrays import Array, read_only, round_up, thinned
from fastml._kernels._loops.kd_tree import MOST_FEATURES
from fastml._kernels._loops.quantised import LARGEST_LEVEL, quantise
from fastml._kernels._loops.transforms import IDENTITY, MANHATTAN_DISTANCE, Formula
from fastml._kernels.functions import RowScales
from fastml._kernels.points import DensePoints, Points
from fastml._runtime.threads import ThreadPool

# Compiled for ARM, products of levels take three times the instructions of float32.
IS_FASTER = platform.machine() in ("x86_64", "AMD64")
_FEWEST_ROWS = 2000  # fewer do not repay the compilation
_SAMPLE = 1 << 14  # values, which show the step
_ROUNDING = float(np.finfo(np.float32).eps)
_LARGEST_SQUARE = 2.0**31 - 1  # of a row's length; no dot product then overflows
_SUMMATION = 4.0  # roundings in a measure: of its conversion, its norms and its rows


class QuantisedPoints(DensePoints):
    """A stand-in for float32 points. It can be compared only with itself."""

    def __init__(self, formula: Formula, levels: Array, squares: Array, step: float) -> None:
        super().__init__(formula._replace(gamma=formula.gamma * step * step), levels.view(np.int32))
        self.dtype, self.shape = np.dtype(np.float32), (len(levels), levels.shape[1])
        self.squares, self.norms = squares.astype(np.float32), _sizes(squares) * step * step

    def cancellation(self) -> Array:
        return 2 * self.formula.gamma * self.squares.astype(np.float64)

    def scales(self) -> RowScales:
        return super().scales()._replace(summation=_SUMMATION)


def quantised(points: Points) -> QuantisedPoints | None:
    """If that moves no row by more than float32's rounding."""
    formula, (rows, features) = points.formula, points.shape
    if not (
        IS_FASTER
        and isinstance(points, DensePoints)
        and rows >= _FEWEST_ROWS
        and features > MOST_FEATURES  # boxes need floats
        and formula.measure != MANHATTAN_DISTANCE
        and formula.transform != IDENTITY  # gamma must take up the step
    ):
        return None
    X, centre, pool = points.compiled, np.zeros(features), points.pool
    sample = np.ascontiguousarray(thinned(X, 2 + _SAMPLE // features))
    if not (step := _step_of(sample)):
        return None
    if formula.is_stationary:
        centre += X[0] + np.rint((thinned(X).mean(axis=0) - X[0]) / step) * step
    found = _levels(read_only(sample), centre, step, pool) and _levels(X, centre, step, pool)
    if found is None:
        return None
    copy = QuantisedPoints(formula, *found, step)
    return copy if copy.by_products or not formula.is_stationary else None


def _step_of(sample: Array) -> float:
    """A guess, or zero: the least difference among the values' distances from the first row."""
    distances = np.sort(np.abs(sample - sample[0]), axis=None)
    gaps, span = np.diff(distances), distances[-1]
    gaps = gaps[gaps > span / LARGEST_LEVEL]  # shorter ones are rounding
    return float(span / np.rint(span / gaps.min())) if len(gaps) else 0.0


def _levels(X: Array, centre: Array, step: float, pool: ThreadPool) -> tuple[Array, Array] | None:
    """With each row's squared length."""
    levels = np.zeros((len(X), round_up(X.shape[1], 2)), np.int16)
    squares, errors = np.empty((2, len(X)))
    arguments = X, centre, step, levels, squares, errors
    pool.run(quantise, arguments, len(X), 3 * X.shape[1], scratch_bytes=2 * X[0].nbytes)
    fits = squares.max() <= _LARGEST_SQUARE and (errors <= _ROUNDING**2 * _sizes(squares)).all()
    return (levels, squares) if fits else None


def _sizes(squares: Array) -> Array:
    """What a row's rounding is a share of. One near the centre may be off by as much as others."""
    return np.maximum(squares, squares.mean())
