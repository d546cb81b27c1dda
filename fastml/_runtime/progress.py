"""What `verbose` prints."""

import time

_SECONDS_BETWEEN_LINES = 1.0


class Reporter:
    """Lines about one problem, at most one a second while it runs."""

    def __init__(self, title: str, verbose: bool) -> None:
        self.title, self.verbose = title, verbose
        self._started = self._last_line = time.perf_counter()

    @property
    def due(self) -> bool:
        return self.verbose and time.perf_counter() - self._last_line >= _SECONDS_BETWEEN_LINES

    @property
    def overdue(self) -> bool:
        """Whether a line is needed from a step that is too long to wait for."""
        return self.verbose and time.perf_counter() - self._last_line >= 2 * _SECONDS_BETWEEN_LINES

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def show(self, figures: str, state: str = "running") -> None:
        if self.verbose:
            self._last_line, seconds = time.perf_counter(), self.seconds
            # The newline is part of the text, so that lines from several threads stay whole.
            print(
                f"[fastml] {self.title}: {figures}, {seconds:.2f} s, {state}\n", end="", flush=True
            )
