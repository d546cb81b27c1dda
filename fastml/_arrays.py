"""Array types and allocation shared by every layer."""

import copy
import ctypes
import math
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]
Matrix: TypeAlias = Array | sp.csr_array
MatrixT = TypeVar("MatrixT", Array, sp.csr_array)
# Rows as users pass them. A callable kernel takes a list of any objects.
MatrixLike: TypeAlias = ArrayLike | sp.sparray | sp.spmatrix | Sequence[object]
UserInput = Any  # the same or any other argument, in code that asks what it is
_Count = TypeVar("_Count", int, Array)

_CACHE_LINE = 64
_BLOCK_SIZE = 1 << 18  # elements
_SHORT_ORDER = 4095  # a solver needs one in each round
_WORTH_ALIGNING = 16_384  # bytes; finding an array's address costs more than small ones gain


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    space = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, space.data, -address_of(space) % _CACHE_LINE)


def address_of(array: Array) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))  # quicker than .ctypes


def read_only(array: Array) -> Array:
    """A read-only view: it guards the input, and one compilation then serves all inputs."""
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


def is_dask(X: object) -> bool:
    return type(X).__module__.startswith("dask")


def computed(vector: Any) -> Any:
    return vector.compute() if is_dask(vector) else vector


def stacked(blocks: Sequence[Matrix]) -> Matrix:
    if any(map(sp.issparse, blocks)):
        return sp.vstack(list(map(sp.csr_array, blocks)), format="csr")
    return np.concatenate(blocks)


def uniform(value: float, count: int) -> Array:
    """`np.broadcast_to`, which takes several times as long."""
    return np.ndarray(count, np.float64, np.float64(value).tobytes(), strides=(0,))


def is_uniform(vector: Array) -> bool:
    """Whether it is one number, broadcast: how weights that were not given take no memory."""
    return vector.strides == (0,)


def nonzero_places(values: Array) -> Array:
    """`np.flatnonzero`, which takes several times as long over floats as over a mask."""
    return (values != 0).ravel().nonzero()[0]


def round_up(count: _Count, multiple: int) -> _Count:
    return -(-count // multiple) * multiple


def dot(a: Array, b: Array) -> float:
    """A dot product without BLAS, whose threads would spin and change the rounding."""
    return float(np.einsum("i,i->", a, b))


def inner(a: Array, b: Array) -> float:
    """`dot` for two matrices."""
    return float(np.einsum("ij,ij->", a, b))


def scattered(rows: Array) -> Array:
    """Fixed marks from 0 to 1, any range of which is spread evenly: tables are often sorted."""
    marks = rows * 0.618033988749895
    marks -= np.floor(marks)
    return marks


def mixed_order(count: int) -> Array:
    """A fixed permutation that parts neighbours."""
    if count > _SHORT_ORDER:
        return _order_of_marks(count)
    longer = _short_order(1 << count.bit_length())
    return longer.compress(longer < count)


def _order_of_marks(count: int) -> Array:
    """Each place replaces its mark's last bits, since numbers sort much faster than places."""
    places, mask = np.arange(count), (1 << count.bit_length()) - 1
    keys = scattered(places).view(np.int64)
    keys &= ~mask
    keys |= places
    keys.sort()
    keys &= mask
    return keys


_short_order = cache(_order_of_marks)


def thinned(rows: MatrixT, most: int = 256) -> MatrixT:
    """Evenly spread rows: enough for a mean or a share, at a cost that does not grow."""
    return rows[:: 1 + rows.shape[0] // most]


def row_blocks(rows: int, row_size: float, block_size: int = _BLOCK_SIZE) -> list[slice]:
    """Slices of about `block_size` elements, which bound the memory of a NumPy pass."""
    step = max(1, int(block_size / max(row_size, 1)))
    return [slice(top, min(top + step, rows)) for top in range(0, rows, step)]


def all_finite(table: Array) -> bool:
    if table.size > _BLOCK_SIZE and len(table) > 1:
        return all(all_finite(table[rows]) for rows in row_blocks(*table.shape))
    return np.count_nonzero(np.isfinite(table)) == table.size  # quicker to call than `all`


def require_squarable(sums: Array | float) -> None:
    if not np.isfinite(sums).all():
        raise ValueError("X or y has values too large to square in float64. Scale the data.")


def count_rows(X: UserInput) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take_rows(X: UserInput, rows: Array | slice) -> UserInput:
    """Of an array, a sparse matrix, a DataFrame or a list."""
    if isinstance(X, list) and not isinstance(rows, slice):
        return [X[row] for row in rows.tolist()]
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def as_dense(X: Matrix) -> Array:
    return X if isinstance(X, np.ndarray) else X.toarray()


def frozen(X: MatrixT) -> MatrixT:
    """The same values, through which nothing can be written."""
    if isinstance(X, np.ndarray):
        return read_only(X)
    view = copy.copy(X)
    view.data, view.indices, view.indptr = map(read_only, (X.data, X.indices, X.indptr))
    return view
