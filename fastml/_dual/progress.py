"""What the dual solver tells the user: progress lines, and a warning before a long fit."""

import threading
import time
import warnings
from typing import SupportsInt

from fastml._arrays import Array, dot
from fastml._dual.active_set import ActiveSet
from fastml._dual.context import Budget, Forecast
from fastml._runtime.outcome import Outcome
from fastml._runtime.progress import Reporter

LONG_FIT = 600.0  # seconds
_LANDMARKS, _LANDMARK_PASSES = 1000, 100  # the latter in kernel values of an exact fit


class Progress(Reporter):
    """A watcher of one binary problem. A large one has a forecast, and reports its passes too."""

    def __init__(self, title: str, verbose: bool, budget: Budget | None = None) -> None:
        super().__init__(title, verbose)
        self._budget, self._rows, self._end = budget, 0, 0.0

    def __call__(self, active: ActiveSet, steps: int) -> None:
        if self.due:
            figures = self._describe(steps, active.gap, active.support_size)
            self.show(figures + self._time_left())

    def expect(self, forecast: Forecast) -> None:
        self._rows, self._end = forecast.rows, time.perf_counter() + forecast.seconds

    def during_product(self) -> None:
        if self._rows and self.overdue:
            self.show(f"checking {self._rows:,} rows{self._time_left()}")

    def finish(self, steps: int, gap: float, support: SupportsInt, outcome: Outcome) -> None:
        if not self.verbose:
            return
        figures, support = self._describe(steps, gap, int(support)), int(support)
        if self._rows and support and self._budget:
            figures += f", {self._budget.kernel_values / (self._rows * support):.2f} passes"
        self.show(figures, outcome.value)

    def _time_left(self) -> str:
        left = self._end - time.perf_counter()
        return f", about {_duration(left)} left" if left > 0 else ""

    @staticmethod
    def _describe(steps: int, gap: float, support: int) -> str:
        return f"{steps:,} iterations, gap {max(gap, 0):.2e}, {support:,} support vectors"


class LongFitWarner:
    """Warns once. `sizes` are the rows of each of the fit's binary problems."""

    def __init__(self, sizes: Array, repeats: int) -> None:
        self._sizes, self._repeats, self._unused = sizes, repeats, threading.Lock()

    def __call__(self, forecast: Forecast) -> None:
        shares = self._sizes / self._sizes.max()  # the largest problems are solved first
        seconds = forecast.seconds * self._repeats * dot(shares, shares)
        if seconds > LONG_FIT and self._unused.acquire(blocking=False):
            values = _LANDMARK_PASSES * _LANDMARKS * self._repeats * int(self._sizes.sum())
            warnings.warn(
                f"This exact fit will take about {_duration(seconds)}. SVC, SVR and OneClassSVM "
                f"can approximate a named kernel instead: n_landmarks={_LANDMARKS} would take "
                f"about {_duration(values * forecast.seconds_per_value)}. Or set max_time.",
                stacklevel=2,
            )


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
