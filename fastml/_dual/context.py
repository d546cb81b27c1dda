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
        """`KernelOperator.add_long_product`, counted in the budget."""
        cost = operator.add_long_product(rows, columns, weights, sums, self.pool)
        self.budget.kernel_values += cost
