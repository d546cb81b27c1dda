"""A search that tries one setting at a time, each chosen by the errors so far.

A start climbs: one parameter at a time moves along its ladder of values for as long as that lowers
the error. A later start that is still behind after all have had a turn gives up, for its further
steps cost the most.
"""

import math
from collections.abc import Callable, Iterable
from itertools import product

import numpy as np

from fastml._search.scales import STEPS
from fastml._search.tuner import Setting, Tuner

_WITHIN = 1.25  # times the best error, for a start to climb
_AS_GOOD = 1.02  # times the best error: the folds cannot tell such settings apart
_CLEARLY = 1.05


class Climb:
    """`score` has the tuner score its newest setting, with minus the error."""

    def __init__(self, tuner: Tuner, score: Callable[[], None]) -> None:
        self._tuner, self._score = tuner, score
        self._summits: list[tuple[Setting, float]] = []

    def contenders(self, starts: Iterable[Setting], most: int) -> list[Setting]:
        ranked = sorted(starts, key=self.error)
        return [s for s in ranked[:most] if self.error(s) <= _WITHIN * self.error(ranked[0])]

    @property
    def best(self) -> tuple[Setting, float]:
        return (setting := self._tuner.settings[self._tuner.best]), self.error(setting)

    @property
    def trials(self) -> list[tuple[Setting, float]]:
        """The settings that could be scored, with their errors."""
        pairs = zip(self._tuner.settings, (-self._tuner.scores).tolist(), strict=True)
        return [(setting, error) for setting, error in pairs if error < math.inf]

    def climb(self, start: Setting, least_gain: float) -> None:
        """A step must lower the error by the share `least_gain`."""
        here, moved = start, True
        ladders = {name: STEPS[name].ladder(value) for name, value in _numbers(start).items()}
        while moved:
            moved = False
            for (name, ladder), way in product(ladders.items(), (1, -1)):
                for value in ladder[ladder.index(_numbers(here)[name]) :: way][1:]:
                    if not self.error(here | {name: value}) < (1 - least_gain) * self.error(here):
                        break
                    here, moved = here | {name: value}, True
            moved &= not self._summits or self.error(here) <= self.best[1]
        self._summits.append((here, self.error(here)))

    def steadiest(self) -> tuple[Setting, float]:
        """The middle of the settings that are as good as the best, which a few rows hardly move.

        A long climb also fits the folds' noise, so a later start must beat an earlier one clearly.
        """
        best, least = self._summits[0] if self._summits else self.best
        for setting, error in [*self._summits, self.best]:
            is_same_start = _fixed(setting) == _fixed(best)
            if error * (1 if is_same_start else _CLEARLY) < least:
                best, least = setting, error
        good = [
            _numbers(setting)
            for setting, error in self.trials
            if error <= _AS_GOOD * least and _fixed(setting) == _fixed(best)
        ]
        middle = best | {
            name: STEPS[name].middle(np.array([setting.get(name, 0.0) for setting in good]))
            for name in _numbers(best)
        }
        return (
            (middle, error) if (error := self.error(middle)) <= _AS_GOOD * least else (best, least)
        )

    def error(self, setting: Setting) -> float:
        """Infinite, if the setting has failed or there was no time for it."""
        if setting not in (tuner := self._tuner).settings:
            tuner.add([setting])
            self._score()
        score = float(tuner.scores[tuner.settings.index(setting)])
        return math.inf if math.isnan(score) else -score


def _numbers(setting: Setting) -> dict[str, float]:
    return {name: value for name in STEPS if isinstance(value := setting.get(name), float)}


def _fixed(setting: Setting) -> Setting:
    return {name: value for name, value in setting.items() if name not in STEPS}
