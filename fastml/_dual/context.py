"""What the parts of one binary problem's solver share."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastml._arrays import Array
from fastml._dual.active_set import ActiveSet
from fastml._dual.problem import Settings
from fastml._kernels.class_rows import ClassRows
from fastml._kernels.operator import KernelOperator
from fastml._runtime.memory import affordable
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool

# Called before each round with the innermost active set and the steps so far. It may raise.
Callback = Callable[[ActiveSet, int], None]

# Symmetry is worth using in a part of a product that has this share of its values, and this cost.
_MIRRORED_SHARE, _MIRRORED_CYCLES = 0.1, 6e7


class Forecast(NamedTuple):
    """For a large problem, once a sample of its rows has been solved."""

    rows: int
    seconds: float  # from now to the end
    seconds_per_value: float  # of the kernel


@dataclass
class Budget:
    """The steps taken, against `max_iter` and the pool's deadline."""

    max_iter: int  # -1 for no limit
    pool: ThreadPool
    steps: int = 0
    kernel_values: float = 0.0  # that products and blocks have asked for

    def allowance(self, wanted: int = sys.maxsize) -> int:
        return wanted if self.max_iter < 0 else min(wanted, self.max_iter - self.steps)

    def limit_reached(self) -> Outcome | None:
        """Time never runs out before the first step, so that there is some model."""
        if self.steps == self.max_iter:
            return Outcome.MAX_ITER
        return Outcome.MAX_TIME if self.steps and self.pool.out_of_time else None


@dataclass
class Context:
    operator: KernelOperator  # in float64
    settings: Settings
    budget: Budget
    title: str = ""
    solvers: int = 1  # that may run side by side, given the threads, and so share the cache
    callbacks: list[Callback] = field(default_factory=list)
    listeners: list[Callable[[Forecast], None]] = field(default_factory=list)
    # What the pairs of classes share, for this operator or its float32 copy.
    class_rows: Callable[[KernelOperator], ClassRows] | None = None
    # Bytes that finished pairs have left. Fresh pages would take a tenth of a short fit.
    spare_caches: list[Array] = field(default_factory=list)

    @property
    def pool(self) -> ThreadPool:
        return self.budget.pool

    def cache_space(self, size: int) -> Array:
        """So many bytes, or fewer if memory is short."""
        with suppress(IndexError):
            if len(spare := self.spare_caches.pop()) >= size:
                return spare
            del spare
        return np.empty(affordable(size), np.uint8)

    def add_product(
        self, operator: KernelOperator, rows: Array, columns: Array, weights: Array, sums: Array
    ) -> None:
        """sums += K[rows, columns] @ weights, by fast summation or symmetry where they pay."""
        pool, budget, values = self.pool, self.budget, len(rows) * len(columns)
        if cost := operator.add_by_fast_summation(rows, columns, weights, sums, pool):
            budget.kernel_values += cost
            return
        budget.kernel_values += values
        enough = max(_MIRRORED_SHARE * values, _MIRRORED_CYCLES / operator.cycles)
        if min(len(rows), len(columns)) ** 2 > enough:
            places = np.full(operator.column_count, -1)
            places[rows] = np.arange(len(rows))  # of a row that is listed twice, either will do
            in_columns = np.flatnonzero(places[columns] >= 0)
            common = places[columns[in_columns]], in_columns
            if len(common[0]) ** 2 > enough:
                budget.kernel_values -= _add_in_parts(
                    operator, rows, columns, common, weights, sums, pool
                )
                return
        operator.add_product(rows, columns, weights, sums, pool)


def _add_in_parts(
    operator: KernelOperator, rows: Array, columns: Array, common: tuple[Array, Array],
    weights: Array, sums: Array, pool: ThreadPool,
) -> int:  # fmt: skip
    """`common` has the places of the same points in both. Returns the values that this spares."""
    in_rows, in_columns = common
    both, for_both, others = rows[in_rows], sums[in_rows], np.delete(np.arange(len(rows)), in_rows)
    spared = operator.add_symmetric_product(both, weights[in_columns], for_both, pool)
    rest = np.delete(columns, in_columns), np.delete(weights, in_columns)
    operator.add_product(both, *rest, for_both, pool)
    operator.add_product(rows[others], columns, weights, for_others := sums[others], pool)
    sums[in_rows], sums[others] = for_both, for_others
    return spared
