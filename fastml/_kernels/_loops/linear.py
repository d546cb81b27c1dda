"""The linear kernel's product, as two passes over dense or sparse rows."""

from fastml._algebra._loops.rows import add_row, row_dot
from fastml._arrays import Array
from fastml._jit.decorators import native
from fastml._jit.pointers import at
from fastml._kernels._loops.sparse import Csr
from fastml._runtime._loops.sharing import Part, shared


@native
def add_rows(X: Array | Csr, rows: Array, factors: Array, weights: Array) -> None:
    """weights += factors @ X[rows]. The weights are padded to a whole vector."""
    for place in range(len(rows)):
        add_row(X, rows[place], factors[place], at(weights, 0))


@shared
def add_dots(part: Part, X: Array | Csr, rows: Array, weights: Array, sums: Array) -> None:
    """sums += X[rows] @ weights. The weights are padded to a whole vector."""
    for place in range(part[0], part[1]):
        sums[place] += row_dot(X, rows[place], at(weights, 0))
