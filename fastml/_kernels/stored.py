"""An operator on stored distances or dot products, which then serve every gamma of a search."""

from collections.abc import Iterator

from fastml._arrays import Array, Matrix
from fastml._kernels._loops import stored
from fastml._kernels.functions import Kernel
from fastml._kernels.gram import kernel_matrix, measured_points
from fastml._kernels.named import NamedOperator
from fastml._kernels.operator import KernelOperator
from fastml._runtime.threads import ThreadPool

_CYCLES = 5.0  # to look up a measure and turn it into a kernel value
_WORTH_STORING = 3 * _CYCLES  # float64 cycles; most values would be computed in float32


def measures_worth_storing(
    kernel: Kernel, X: Matrix, memory: int, pool: ThreadPool
) -> Array | None:
    """All rows' measures against each other, if they are costly and fit in `memory` bytes."""
    points = measured_points(kernel, X)
    worthwhile = points.cycles > _WORTH_STORING and 8 * X.shape[0] ** 2 <= memory
    return kernel_matrix(points, points, pool) if worthwhile else None


class StoredOperator(KernelOperator):
    cycles = _CYCLES

    def __init__(self, kernel: Kernel, X: Matrix, measures: Array) -> None:
        self._formula, self._measures, self.column_count = kernel.formula, measures, len(measures)
        self._computing = NamedOperator.of(kernel, X)

    def fill(self, rows: Array, columns: Array | None, out: Array, pool: ThreadPool) -> None:
        formula, columns = self._formula, self._listed(columns)
        pool.over_rows(
            lambda part: stored.fill(formula, self._measures, rows[part], columns, out[part]),
            len(rows),
            len(columns) * self.cycles,
        )

    def add_product(
        self, rows: Array, columns: Array | None, weights: Array, sums: Array, pool: ThreadPool
    ) -> None:
        formula, columns = self._formula, self._listed(columns)
        pool.over_rows(
            lambda part: stored.add_product(
                formula, self._measures, rows[part], columns, weights, sums[part]
            ),
            len(rows),
            len(columns) * self.cycles,
        )

    def with_rows(self, X: Matrix) -> Iterator[tuple[slice, KernelOperator]]:
        return self._computing.with_rows(X)

    def value_errors(self, rows: Array) -> Array:
        return self._computing.value_errors(rows)

    def first_equal_rows(self, targets: Array) -> Array | None:
        return self._computing.first_equal_rows(targets)
