"""Repeated training rows, solved for as one row with their bounds added up."""

import numpy as np

from fastml._arrays import Array
from fastml._kernels.operator import KernelOperator

_WORTH_LOOKING = 1000  # rows


class Duplicates:
    """`bounds` is zero for each row that an earlier, equal row stands in for."""

    def __init__(self, operator: KernelOperator, targets: Array, bounds: Array) -> None:
        self._own_bounds = self.bounds = bounds
        self._originals = (
            operator.first_equal_rows(targets) if len(bounds) > _WORTH_LOOKING else None
        )
        if self._originals is not None:
            self.bounds = np.bincount(self._originals, bounds, len(bounds))
            self._by_leader = np.argsort(self._originals, kind="stable")
            self._counts = np.bincount(self._originals, minlength=len(bounds))
            self._starts = np.cumsum(self._counts) - self._counts

    def originals_of(self, rows: Array) -> Array:
        return rows if self._originals is None else self._originals[rows]

    def added_up(self, rows: Array, values: Array) -> Array:
        """For every row, the sum of the values of those among `rows` that it stands in for."""
        return np.bincount(self.originals_of(rows), values, len(self.bounds))

    def share_out(self, originals: Array, coefficients: Array) -> tuple[Array, Array]:
        """Split each coefficient over its rows, filling one at a time to keep the support small."""
        if self._originals is None or not len(originals):
            return originals, coefficients
        counts = self._counts[originals]
        ends = np.cumsum(counts)
        places = np.arange(ends[-1]) + np.repeat(self._starts[originals] - ends + counts, counts)
        rows, sizes = self._by_leader[places], np.abs(coefficients)
        shares = self._own_bounds[rows]
        partial = sizes < self.bounds[originals]
        shares[ends[partial & (counts == 1)] - 1] = sizes[partial & (counts == 1)]
        for group in np.flatnonzero(partial & (counts > 1)).tolist():
            left, place, end = sizes.item(group), int(ends[group] - counts[group]), ends[group]
            while place < end - 1 and left > (share := shares.item(place)):
                left, place = left - share, place + 1
            shares[place], shares[place + 1 : end] = min(left, shares[place]), 0
        signs = np.repeat(np.sign(coefficients), counts)
        return rows[shares > 0], (signs * shares)[shares > 0]
