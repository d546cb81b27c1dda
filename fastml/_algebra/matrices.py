"""Moving and combining the values of a stored matrix, on the threads of a pool."""

from fastml._algebra._loops import matrices as loops
from fastml._arrays import Array
from fastml._runtime.threads import ThreadPool

_GATHER_CYCLES = 12  # for a scattered read from a large matrix
_SQUARE = 16  # rows that are mirrored together, in either precision
_SHORTEST_RUN = 256  # of a row's values; the processor cannot fetch shorter ones ahead


def mirror(matrix: Array, first: int, stop: int, pool: ThreadPool) -> None:
    """Copy the rows from `first` to `stop`, as far as the diagonal, into their columns."""
    pool.run(loops.mirror, (matrix, first), stop - first, first + stop, 4 * _SQUARE)


def gather(
    matrix: Array, rows: Array, columns: Array, out: Array, out_rows: Array, pool: ThreadPool
) -> None:
    """out[out_rows[i], j] = matrix[rows[i], columns[j]]. One thread goes in order of i, then j."""
    arguments = matrix, rows, columns, out, out_rows
    pool.run(loops.gather, arguments, len(rows), len(columns) * _GATHER_CYCLES, 1)


def gather_symmetric(matrix: Array, rows: Array, out: Array, pool: ThreadPool) -> None:
    """out[i, j] = matrix[rows[i], rows[j]], reading one triangle."""
    count = len(rows)
    pool.run(loops.gather_triangle, (matrix, rows, out), count, count * _GATHER_CYCLES / 2, 1)
    mirror(out, 0, count, pool)


def complete_symmetric(
    block: Array, known: Array, unknown: Array, corner: Array, pool: ThreadPool
) -> None:
    """Fill the `unknown` rows of a symmetric block from its `known` rows and its missing corner."""
    arguments = block, known, unknown, corner
    pool.run(loops.complete_symmetric, arguments, len(unknown), len(block) * _GATHER_CYCLES, 1)


def add_rows(matrix: Array, rows: Array, weights: Array, sums: Array, pool: ThreadPool) -> None:
    """sums += weights @ matrix[rows, : len(sums)], in float64."""
    pool.run(loops.add_rows, (matrix, rows, weights, sums), len(sums), len(rows), _SHORTEST_RUN)


def add_gathered_rows(
    matrix: Array, rows: Array, weights: Array, columns: Array, sums: Array, pool: ThreadPool
) -> None:
    """sums += weights @ matrix[rows][:, columns]"""
    arguments = matrix, rows, weights, columns, sums
    pool.run(loops.add_gathered_rows, arguments, len(sums), 2 * len(rows), _SHORTEST_RUN)
