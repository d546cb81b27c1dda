"""The tuner behind every search: it runs the fits of cross-validation, and keeps their scores.

A grid gives it all settings at once, and a climb one at a time.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastml._arrays import Array
from fastml._runtime.threads import ThreadPool

Setting = dict[str, float | str | bool | None]


class Score(NamedTuple):
    """One setting's result on one fold. Higher is better, and the times are in seconds."""

    setting: int
    fold: int
    value: float
    fit_time: float
    score_time: float


class Job(NamedTuple):
    """Fits that share their work."""

    settings: Sequence[int]
    run: Callable[[ThreadPool], Iterable[Score]]


class Tuner:
    """A setting's score is the sum of its folds' over `weight`, by default their number.

    `report` is called after each job, from one thread at a time.
    """

    def __init__(self, folds: int, report: Callable[["Tuner"], None], weight: float = 0) -> None:
        self._report, self._weight, self._lock = report, weight or folds, threading.Lock()
        self.settings: list[Setting] = []
        # Each is settings x folds, with NaN for a fit that has not been made.
        self.values, self.fit_times, self.score_times = self._tables = np.empty((3, 0, folds))

    def add(self, settings: Sequence[Setting]) -> None:
        self.settings += settings
        blank = np.full((3, len(settings), self._tables.shape[2]), np.nan)
        self._tables = np.concatenate([self._tables, blank], axis=1)
        self.values, self.fit_times, self.score_times = self._tables

    def run(self, jobs: Sequence[Job], at_once: int, pool: ThreadPool) -> None:
        """After the pool's deadline, only the jobs of the very first setting still start."""
        deadline = pool.deadline

        def work(job: Job, share: ThreadPool) -> None:
            share.deadline = deadline  # whole settings are worth more than a little of each
            if 0 in job.settings or not share.out_of_time:
                scores = list(job.run(share))
                with self._lock:
                    for setting, fold, *figures in scores:
                        self._tables[:, setting, fold] = figures
                    self._report(self)

        pool.share_out(work, jobs, at_once)

    @property
    def scores(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self.values.sum(axis=1) / self._weight

    @property
    def fitted(self) -> Array:
        """Settings x folds. A fit's score may still be NaN."""
        return ~np.isnan(self.fit_times)

    @property
    def untried(self) -> int:
        """How many settings lack a fold, because time ran out."""
        return int(np.count_nonzero(~self.fitted.all(axis=1)))

    @property
    def best(self) -> int:
        """The first setting with the highest score."""
        return int(np.where(np.isnan(scores := self.scores), -np.inf, scores).argmax())
