"""The dual solver's progress lines."""

from fastml._progress import Reporter
from fastml._solvers.level import Level
from fastml._solvers.problem import Solution


class Progress(Reporter):
    """A watcher of one binary problem."""

    def __init__(self, title: str) -> None:
        super().__init__(title, verbose=True)

    def __call__(self, level: Level, steps: int) -> None:
        if self.due:
            self.show(_figures(steps, level.gap, level.support_size))

    def finish(self, solution: Solution) -> None:
        self.show(
            _figures(solution.steps, solution.gap, len(solution.rows)), solution.outcome.value
        )


def _figures(steps: int, gap: float, support: int) -> str:
    return f"{steps:,} iterations, gap {max(gap, 0):.2e}, {support:,} support vectors"
