"""The outer loop of the decomposition method (Joachims, 1999)."""

from abc import ABC, abstractmethod

from fastml._dual.context import Budget
from fastml._runtime.outcome import Outcome

_PROGRESS = 0.99  # of the gap at the last look
_NOISE = 1e-12  # of the objective's gain so far


class Rounds(ABC):
    """Variables that can be improved one working set at a time."""

    @property
    @abstractmethod
    def gap(self) -> float:
        """The largest KKT violation of any pair of the variables."""

    @abstractmethod
    def run_round(self, target: float) -> bool:
        """Choose a working set, solve it, and update the gradient. Returns whether it could."""

    @abstractmethod
    def patience(self) -> float:
        """The rounds after which some progress must show."""

    @abstractmethod
    def objective(self) -> float:
        """Less its value at the first call."""

    @property
    @abstractmethod
    def resolution(self) -> float:
        """The gap that rounding the slopes can leave. Under it, the objective only drifts."""

    @abstractmethod
    def is_too_slow(self) -> bool:
        """Whether the rounds gain so little that another method, if there is one, is better."""


def run_rounds(rounds: Rounds, target: float, budget: Budget) -> Outcome:
    """Bring the gap down to `target`."""
    stall = _StallDetector(rounds)
    while rounds.gap > target:
        budget.pool.checkpoint()
        if limit := budget.limit_reached():
            return limit
        if rounds.is_too_slow():
            return Outcome.TOO_SLOW
        if not rounds.run_round(target) or (rounds.gap > target and stall.after_round()):
            return Outcome.STALLED
    return Outcome.CONVERGED


class _StallDetector:
    """Tells when neither the gap nor the objective has improved between two looks."""

    def __init__(self, rounds: Rounds) -> None:
        self._rounds, self._since_look = rounds, 0
        self._best_gap = self._gap_at_look = rounds.gap
        self._best_objective: float | None = None

    def after_round(self) -> bool:
        self._best_gap = min(self._best_gap, self._rounds.gap)
        self._since_look += 1
        if self._since_look < self._rounds.patience():
            return False
        self._since_look, objective, best = 0, self._rounds.objective(), self._best_objective
        self._best_objective = max(objective, best or 0.0)
        if best is None:
            return False
        gap_fell = self._best_gap < _PROGRESS * self._gap_at_look
        self._gap_at_look = self._best_gap
        has_gained = objective > best * (1 + _NOISE) and self._best_gap > self._rounds.resolution
        return not (gap_fell or has_gained)
