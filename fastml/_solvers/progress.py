"""What `verbose=True` prints."""

import sys
import time

from fastml._solvers.level import Level
from fastml._solvers.problem import Outcome, Solution

_SECONDS_BETWEEN_LINES = 1.0
_ENDINGS = {
    Outcome.CONVERGED: "converged",
    Outcome.MAX_ITER: "reached max_iter",
    Outcome.STALLED: "stalled",
}


class Progress:
    """A watcher of one binary problem."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._started = self._last_line = time.perf_counter()

    def __call__(self, level: Level, steps: int) -> None:
        if time.perf_counter() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._show(steps, level.gap, level.support_size, "running")

    def finish(self, solution: Solution) -> None:
        self._show(solution.steps, solution.gap, len(solution.rows), _ENDINGS[solution.outcome])

    def _show(self, steps: int, gap: float, support: int, state: str) -> None:
        self._last_line = time.perf_counter()
        # The newline is part of the text, so that lines from several threads stay whole.
        line = (
            f"[fastml] {self.title}: {steps:,} iterations, gap {max(gap, 0):.2e}, "
            f"{support:,} support vectors, {self._last_line - self._started:.2f} s, {state}\n"
        )
        print(line, end="", file=sys.stdout, flush=True)
