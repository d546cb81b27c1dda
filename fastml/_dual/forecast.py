"""How long a large problem will take, judged by the solution of a sample of its rows."""

import math
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np

from fastml._arrays import thinned
from fastml._dual.context import Context, Forecast
from fastml._dual.problem import Problem, Solution
from fastml._kernels.operator import KernelOperator
from fastml._runtime.clock import now
from fastml._runtime.outcome import Outcome

_PASSES = 1.5  # that a whole fit takes, with its samples and bands
_BANDS_SHARE = 0.15  # of that time, which interpolation does not spare
_WORTH_REFINING = 60.0  # seconds; without a deadline, only a long forecast is ever shown
_SURELY_QUICK = 3e10  # cycles; no one needs a forecast of less, unless there is a deadline
_TIMED_CYCLES, _TIMED_COLUMNS = 1e8, 1024
_EXPANDED_PRODUCTS = 50  # of all rows, which then take about as long as a pass and its rounds
_SAMPLES_SHARE = 0.5  # of the time that is left
_AIM, _OVERTIME = 0.6, 0.5  # of that time, for a fit of fewer rows; of the forecast


class TooManyRowsError(Exception):
    """The time that is left will do for only this `share` of the rows."""

    def __init__(self, share: float) -> None:
        self.share = share


class Forecaster:
    """For the problem on all rows. `operator` is the one that will make the pass."""

    def __init__(self, problem: Problem, operator: KernelOperator, context: Context) -> None:
        self._rows, self._operator, self._context = problem.rows, operator, context
        self._mean_bound, self._deadline = problem.mean_bound, context.pool.deadline
        self._sample_deadline = now() + _SAMPLES_SHARE * (self._deadline - now())
        self._seconds = 0.0

    def with_time_in_reserve(self) -> AbstractContextManager[None]:
        """For a sample's fit. If that proves too hard, a model of fewer rows needs the rest."""
        return self._context.pool.until(self._sample_deadline)

    def with_overtime(self) -> AbstractContextManager[None]:
        """For a band. Until that is solved, the variables make a useless model."""
        pool = self._context.pool
        return pool.until(pool.deadline + _OVERTIME * self._seconds)

    def learn(self, sample: Problem, guide: Solution) -> None:
        """Tell the context what to expect. Raises `TooManyRowsError`."""
        context, rows = self._context, len(self._rows)
        if guide.outcome is Outcome.MAX_TIME:
            raise TooManyRowsError(len(sample.rows) / rows)
        # Free variables multiply more slowly than the rows do; those at a bound keep their mass.
        mass = float(np.abs(guide.alpha).sum())
        support = min(rows, max(int(np.count_nonzero(guide.alpha)), mass / self._mean_bound))
        if self._operator.expansion:
            support = min(support, _EXPANDED_PRODUCTS * _TIMED_COLUMNS)
        is_timed = context.settings.verbose or self._deadline < math.inf
        if not is_timed and rows * support * self._operator.cycles < _SURELY_QUICK:
            return
        self._seconds = _PASSES * rows * support * self._seconds_per_value
        if is_timed or self._seconds > _WORTH_REFINING:
            self._seconds *= self._share_with_interpolation(int(support))
        if self._seconds > (left := self._deadline - now()):
            raise TooManyRowsError(math.sqrt(_AIM * max(left, 0) / self._seconds))
        for listener in context.listeners:
            listener(Forecast(rows, self._seconds, self._seconds_per_value))

    def _share_with_interpolation(self, support: int) -> float:
        interpolation = self._operator.interpolation(self._rows, support, self._context.pool)
        if interpolation is None:
            return 1.0
        return _BANDS_SHARE + interpolation.cost / (len(self._rows) * support)

    @cached_property
    def _seconds_per_value(self) -> float:
        operator, columns = self._operator, thinned(self._rows, _TIMED_COLUMNS).copy()
        rows = thinned(self._rows, 1 + int(_TIMED_CYCLES / operator.cycles / len(columns))).copy()
        return operator.seconds_per_value(rows, columns, self._context.pool)
