"""A worker's share of a kernel product: its partition's rows, against columns that it is sent."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastml._arrays import Array, Matrix, as_dense
from fastml._kernels.functions import Kernel, RowScales
from fastml._kernels.linear import Axes, LinearOperator
from fastml._kernels.named import NamedOperator
from fastml._kernels.points import DensePoints, Points, as_points
from fastml._linear.examples import Part


@dataclass(frozen=True)
class PointForm:
    """How rows become points. It is the same on all machines, so that one error bound holds."""

    kernel: Kernel
    dtype: np.dtype[np.floating]
    is_dense: bool
    centre: Array | None = None
    by_products: bool | None = None  # see `DensePoints`

    def table(self, X: Matrix) -> Matrix:
        X = as_dense(X) if self.is_dense else sp.csr_array(X)
        with np.errstate(over="ignore"):  # the scales then rule float32 out
            if self.centre is None:
                return X.astype(self.dtype, copy=False)
            return np.subtract(X, self.centre, out=np.empty(X.shape, self.dtype), casting="unsafe")

    def points(self, *tables: Matrix) -> list[Points]:
        if self.is_dense:
            return [DensePoints(self.kernel.formula, X, self.by_products) for X in tables]
        return as_points(self.kernel.formula, *tables)

    def operator(self, *tables: Matrix) -> NamedOperator:
        """Between the first and the last of these results of `table`."""
        points = self.points(*tables)
        if self.kernel.kind != "linear":
            return NamedOperator(self.kernel, points[0], points[-1])
        centre = np.zeros(()) if self.centre is None else self.centre
        return LinearOperator(points[0], points[-1], Axes(tables[0].shape[1], None, centre))


class Description(NamedTuple):
    """Of one partition's points. The last three are as in `KernelOperator`."""

    scales: RowScales
    by_products: bool
    cycles: float
    cost_share: float
    near_share: float


class PartitionProducts:
    def __init__(self, part: Part, form: PointForm) -> None:
        self._part, self._form, self._table = part, form, form.table(part.X)

    def describe(self) -> Description:
        (points,), own = self._form.points(self._table), self._form.operator(self._table)
        by_products = isinstance(points, DensePoints) and points.by_products
        return Description(points.scales(), by_products, own.cycles, own.cost_share, own.near_share)

    def product(
        self, form: PointForm, masks: dict[int, Array], columns: Matrix, weights: Array
    ) -> Array:
        """For the rows of this partition's mask. The columns are a result of `form.table`."""
        rows = chosen_rows(self._part, masks)
        sums, pool = np.zeros(len(rows)), self._part.design.pool
        if len(rows):
            operator = form.operator(self._table, columns)
            operator.add_long_product(rows, np.arange(len(weights)), weights, sums, pool)
        return sums


def chosen_rows(part: Part, masks: dict[int, Array]) -> Array:
    """Each partition's mask is packed into bits, and found by the number of its first row."""
    return np.flatnonzero(np.unpackbits(masks[part.first]))


def chosen_vectors(part: Part, masks: dict[int, Array]) -> Matrix:
    return part.X[chosen_rows(part, masks)]
