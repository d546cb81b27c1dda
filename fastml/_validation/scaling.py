"""gamma="scale", and finding the column whose scale or offset swamps the others."""

import math
import warnings

import numpy as np

from fastml._arrays import Array, Matrix
from fastml._kernels.tables import column_moments
from fastml._linear.examples import Examples
from fastml._linear.moments import ColumnMoments
from fastml._runtime.threads import CALLING_THREAD, ThreadPool

_OFFSET_RATIO = 20  # of the variance of all entries to that within columns
_SCALE_RATIO = 100  # of one column's variance to that of all smaller ones together
_ROUNDING = 1e-10  # of a mean: the most that its error can pass for a deviation
_TINIEST = 1e-300  # variance whose reciprocal is safe


class ColumnScales:
    """`variance` is that of all entries, with rows counted by weight. X may be only a sample."""

    @classmethod
    def of(
        cls, X: Matrix, weights: Array, names: Array | None, pool: ThreadPool = CALLING_THREAD
    ) -> "ColumnScales":
        with np.errstate(over="ignore", invalid="ignore"):
            return cls(X, column_moments(X, weights, pool), names)

    @classmethod
    def of_parts(cls, examples: Examples, names: Array | None) -> "ColumnScales":
        moments = ColumnMoments.of(examples)
        used = np.flatnonzero((moments.means != 0) | (moments.variances != 0))
        return cls(examples.sample(), (used, moments.means[used], moments.variances[used]), names)

    def __init__(self, X: Matrix, moments: tuple[Array, Array, Array], names: Array | None) -> None:
        self._X, self._names, width = X, names, X.shape[1]
        with np.errstate(over="ignore", invalid="ignore"):
            self._columns, means, self._variances = moments
            mean = means.sum() / width
            self._offsets = np.square(means - mean)
            self._within = self._variances.sum() / width
            between = (self._offsets.sum() + (width - len(means)) * mean * mean) / width
            self.variance = float(self._within + between)
            # The mean of a constant is off by rounding, which then passes for a spread.
            if self.variance <= (_ROUNDING * mean) ** 2 + _TINIEST:
                self.variance = 0.0 if self._is_constant() else self.variance or math.nan

    def _is_constant(self) -> bool:
        X = self._X
        return bool(X.max() == X.min())

    def gamma(self, *, warn: bool = True) -> float:
        if self.variance and not _TINIEST < self.variance < math.inf:
            raise ValueError(
                'gamma="scale" needs the variance of X, but its values are too large or too small '
                "to square in float64. Scale the data."
            )
        if warn and self.variance and (fault := self.fault()):
            warnings.warn(
                f'gamma="scale" suits this data badly: {fault}. Scale the columns, for example '
                "with StandardScaler, or give gamma as a number.",
                stacklevel=2,
            )
        return 1 / (self._X.shape[1] * self.variance) if self.variance else 1.0

    def fault(self) -> str | None:
        """A clause that names the worst column, if there is a bad one."""
        sizes = np.sort(self._variances[self._variances > _ROUNDING**2 * self._offsets])
        # Only the larger half are suspects: a few faint columns beside many normal ones do no harm.
        if (sizes[1:] > _SCALE_RATIO * sizes.cumsum()[:-1])[(len(sizes) - 1) // 2 :].any():
            return f"the scale of {self._name(self._variances.argmax())} swamps the other columns"
        if len(sizes) and self.variance > _OFFSET_RATIO * self._within:
            worst = self._offsets + 1e-9 * self._variances
            if len(worst) == 2:  # equally far from their middle
                worst = np.abs(self._X[:1, self._columns].sum(axis=0))
            return f"the offset of {self._name(worst.argmax())} swamps the columns' spread"
        return None

    def _name(self, place: np.intp) -> str:
        column = int(self._columns[place])
        return f"column {column if self._names is None else str(self._names[column])!r}"
