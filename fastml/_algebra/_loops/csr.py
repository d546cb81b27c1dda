"""Whole CSR matrices, for a few rows of which SciPy's checks cost far more than the work."""

from fastml._algebra._loops.rows import Rows, SparseRows, add_row
from fastml._arrays import Array
from fastml._jit.decorators import by_form, native
from fastml._jit.pointers import Pointer, at


@native
def is_canonical(X: SparseRows, width: int) -> bool:
    """Whether each row has finite values, and rising indices within the width. Reads safely."""
    data, indices, indptr = X
    if indptr[0] != 0 or not indptr[-1] == len(data) == len(indices):
        return False
    features, values, is_valid = at(indices, 0), at(data, 0), True
    for entry in range(len(data)):  # all rows at once, since short loops are not vectorised
        is_valid &= (features[entry] >= 0) & (features[entry] < width) & (values[entry] * 0.0 == 0)
    falls = 0
    for entry in range(1, len(data)):
        falls += features[entry] <= features[entry - 1]
    for row in range(len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        if not start <= stop <= len(data):
            return False
        if 0 < start < stop:
            falls -= features[start] <= features[start - 1]
    return is_valid and falls == 0


def _add_strided_row(table: Array, row: int, factor: float, sums: Pointer) -> None:
    for column in range(table.shape[1]):
        sums[column] += factor * table[row, column]


def _add_sparse_row(table: SparseRows, row: int, factor: float, sums: Pointer) -> None:
    add_row(table, row, factor, sums)


_add_row = by_form(_add_strided_row, _add_sparse_row)


@native
def add_product(X: SparseRows, table: Rows, out: Array) -> None:
    """out += X @ table. A dense table may have any layout."""
    for row in range(len(out)):
        for entry in range(X.indptr[row], X.indptr[row + 1]):
            _add_row(table, X.indices[entry], X.data[entry], at(out, row * out.shape[1]))
