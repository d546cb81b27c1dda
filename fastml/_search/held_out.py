"""The test rows' decisions for every value of C, from one set of kernel values."""

import math

import numpy as np

from fastml._arrays import Array, aligned_empty, round_up, row_blocks
from fastml._kernels._loops import pair_sums
from fastml._kernels.error_bound import ErrorBound
from fastml._kernels.model import by_pair
from fastml._kernels.operator import KernelOperator
from fastml._multiclass.knockout import winners_among
from fastml._multiclass.screening import WIDEST_BOUND
from fastml._multiclass.solutions import Solutions
from fastml._multiclass.voting import votes
from fastml._runtime.threads import ThreadPool

_SUPPORT_ROWS, _TEST_PANELS = 128, 17  # an odd width spreads a panel over the first cache
_LONG_SUM_SHARE = 1 / 8  # of the worst case: where a long sum's own rounding outgrows its terms'


class HeldOut:
    """`path` has one fold's models for rising values of C. Results may err as much as they do."""

    def __init__(
        self, operator: KernelOperator, path: Solutions, test: Array, tol: float, pool: ThreadPool
    ) -> None:
        self._path, self._test, self._tol, self._pool = path, test, tol, pool
        pairs, self._rough = path.pairs, operator.in_float32() or operator
        used = pairs.order[np.asarray(path.coefficients.any(axis=(0, 1)))[pairs.order]]
        self._by_class = np.split(used, np.bincount(pairs.labels[used]).cumsum()[:-1])
        self._rough_error = math.inf if self._rough is operator else self._largest_error()
        self._precise = self._rough if self._rough_error <= tol else operator

    def sums(self) -> Array:
        """[model, pair, test row], without intercepts."""
        return self._sums(self._precise, self._test)

    def winners(self) -> Array:
        """[model, test row]: the class with the most votes.

        Rows are left out where the solver has seen their own class win, or float32 a clear winner.
        """
        pairs, test = self._path.pairs, self._test
        winners = np.tile(pairs.labels[test], (len(self._path.intercepts), 1))
        unsure = np.flatnonzero(~self._path.unbeaten[:, test].all(axis=0))
        if self._tol < self._rough_error < WIDEST_BOUND:
            bounds, rough = (
                np.full(len(pairs), self._rough_error),
                self._decisions(self._rough, test[unsure]),
            )
            by_row = np.multiply(pairs.sign, rough.swapaxes(1, 2), order="C", dtype=np.float64)
            clear = np.array([winners_among(own, bounds, len(pairs.names)) for own in by_row])
            winners[:, unsure], unsure = clear, unsure[(clear < 0).any(axis=0)]
        for own, out in zip(self._decisions(self._precise, test[unsure]), winners, strict=True):
            out[unsure] = votes(own.T).argmax(axis=1)
        return winners

    def _decisions(self, operator: KernelOperator, test: Array) -> Array:
        intercepts = self._path.intercepts.astype(operator.dtype)
        return np.asarray(self._sums(operator, test) + intercepts[..., None])

    def _sums(self, operator: KernelOperator, test: Array) -> Array:
        tables, pairs, pool = self._path.coefficients, len(self._path.pairs), self._pool
        (models, slots, _), dtype = tables.shape, operator.dtype
        width, terms = pair_sums.SUM_BYTES // dtype.itemsize, models * slots * _SUPPORT_ROWS + 1
        out = np.empty((models, pairs, round_up(len(test), width)), dtype)
        space = aligned_empty((_TEST_PANELS, models, pairs, width), dtype)
        scratch = np.empty(terms, np.int64), np.empty(terms, np.int64), np.empty(terms, dtype)
        for part in row_blocks(out.shape[2], 1, _TEST_PANELS * width):
            sums, columns = space[: (part.stop - part.start) // width], test[part]
            height = _SUPPORT_ROWS * (_TEST_PANELS // (len(sums) | 1))
            values = aligned_empty((height, (len(sums) | 1) * width), dtype)
            sums[:], values[:, len(columns) :] = 0, 0
            for own, support in enumerate(self._by_class):
                for block in row_blocks(len(support), 1, height):
                    pool.checkpoint()
                    rows = support[block]
                    operator.fill(rows, columns, values[: len(rows)], pool)
                    for some in row_blocks(len(rows), 1, _SUPPORT_ROWS):
                        pair_sums.add_class_terms(
                            values[some], rows[some], own, tables, scratch, sums
                        )
            out[..., part].reshape(models, pairs, -1, width)[:] = sums.transpose(1, 2, 0, 3)
        return out[..., : len(test)]

    def _largest_error(self) -> float:
        """Of a sum in float32, for the largest C."""
        pairs = self._path.pairs
        table = by_pair(self._path.coefficients[-1], pairs.labels, len(pairs.names))
        sums = table.power(2).sum(axis=1).max(), abs(table).sum(axis=1).max()
        bound = ErrorBound(self._rough.value_errors(self._test).max(), *sums)
        return float(max(bound.likely(), _LONG_SUM_SHARE * bound.worst_case()))
