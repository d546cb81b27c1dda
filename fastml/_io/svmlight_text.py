"""Rows as the text of a LIBSVM (svmlight) file."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from fastml._arrays import Array, Matrix, read_only, row_blocks
from fastml._io._loops import svmlight
from fastml._io._loops.decimals import LONGEST_NUMBER
from fastml._runtime.threads import ThreadPool

_BLOCKS_AT_ONCE = 16  # formatted side by side, and held until written


def formatted_lines(
    X: Matrix, y: Matrix, queries: Array | None, first_index: int, pool: ThreadPool
) -> Iterator[bytes]:
    """The lines of validated data, a block at a time."""
    blocks = row_blocks(X.shape[0], 2 + (X.size + y.size) / X.shape[0], 1 << 16)

    def format_block(rows: slice) -> bytes:
        part = sp.csr_array(X[rows], copy=True)
        part.eliminate_zeros()
        if y.ndim == 1:
            labels, ends = y[rows], np.arange(1, part.shape[0] + 1)
        else:
            chosen = sp.csr_array(y[rows] != 0).sorted_indices()
            labels, ends = chosen.indices, chosen.indptr[1:]
        ids = () if queries is None else queries[rows]
        columns = part.data, part.indices, part.indptr[1:], labels, ends, ids
        kinds = float, np.int64, np.int64, float, np.int64, np.int64
        table = svmlight.Table(*map(read_only, map(np.ascontiguousarray, columns, kinds)))
        text = np.empty((2 * part.nnz + len(labels) + 2 * len(ends)) * (LONGEST_NUMBER + 1), "u1")
        length = svmlight.write_lines(table, first_index, queries is not None, text)
        return text[:length].tobytes()

    for top in range(0, len(blocks), _BLOCKS_AT_ONCE):
        yield from pool.map(format_block, blocks[top : top + _BLOCKS_AT_ONCE])
