"""Epochs of one binary perceptron (Rosenblatt, 1958), and scikit-learn's rule for when to stop."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fastml._algebra._loops.rows import Rows
from fastml._arrays import Array
from fastml._linear._loops import perceptron as loop
from fastml._linear._loops.shuffling import shuffle
from fastml._linear.design import Design
from fastml._linear.prefetcher import RowPrefetcher, worth_prefetching
from fastml._runtime.outcome import Outcome
from fastml._runtime.progress import Reporter
from fastml._runtime.threads import ThreadPool

_WORTH_A_THREAD = 30_000  # rows
_EXACT_NORMS_UP_TO = 2048  # sparse features; wider, a pass over all weights per mistake is too slow


@dataclass(kw_only=True)
class Schedule:
    eta: float
    l2: float
    l1: float
    fit_intercept: bool
    average: bool
    shuffle: bool
    random_mistake: bool
    max_iter: int
    tol: float | None
    patience: int


@dataclass
class Validation:
    """Rows held out for early stopping, as a mask, and every row's sample weight."""

    held_out: Array
    weights: Array


@dataclass
class Training:
    """`coef` is the last weights and intercept, and `total` their sum over `steps` rows."""

    coef: Array
    total: Array
    steps: float = 0.0
    gain: float = math.inf  # of the last epoch, over the best before it
    costs: list[float] = field(default_factory=list)
    mistakes: list[int] = field(default_factory=list)
    outcome: Outcome = Outcome.MAX_ITER


class PerceptronTrainer:
    """`steps` holds each row's label times its weight and the learning rate."""

    def __init__(
        self,
        design: Design,
        steps: Array,
        start: Array,
        schedule: Schedule,
        seed: int,
        validation: Validation | None,
    ) -> None:
        self._design, self._steps, self._schedule = design, steps, schedule
        self._validation, self._result = validation, Training(*np.empty((2, 0)))
        self._order = (
            np.arange(design.rows) if validation is None else np.flatnonzero(~validation.held_out)
        )
        self._next_order: Array | None = None
        self._best, self._idle = math.inf, 0
        self._random, features = np.random.default_rng(seed), design.features
        self._rule = loop.Rule(
            decay=max(0.0, 1.0 - schedule.l2 * schedule.eta),
            cut=schedule.l1 * schedule.eta,
            l2=schedule.l2,
            l1=schedule.l1,
            fit_intercept=schedule.fit_intercept,
            average=schedule.average,
            norm_interval=int(features / (1 + design.row_entries))
            if features > _EXACT_NORMS_UP_TO
            else 0,
            longest_row=_large_entry(design, steps) * math.sqrt(1 + design.row_entries),
        )
        coef, total, received, seen = design.zero_coefs(4)
        state = self._state = loop.State(coef, total, received, seen, np.zeros(loop.NUMBERS))
        state.coef[:features] = start[:features]
        state.numbers[[loop.INTERCEPT, loop.SCALE]] = start[features], 1
        state.numbers[[loop.SQUARED_NORM, loop.L1_NORM]] = loop.apply_pending(
            self._rule, state, features
        )

    def run(self, pool: ThreadPool, reporter: Reporter) -> Training:
        """Called again after time has run out, it goes on."""
        design = self._design = self._design.on(pool)
        schedule, validation, result = self._schedule, self._validation, self._result
        rows = len(self._order)
        result.outcome = Outcome.MAX_ITER
        # Once nothing is misclassified, only a penalty or the average can still change the model.
        may_settle = not (schedule.l1 or schedule.l2 or schedule.average)
        while len(result.costs) < schedule.max_iter and result.outcome is Outcome.MAX_ITER:
            loss, penalty, mistakes = self._epoch()
            result.costs.append(loss / rows)
            result.mistakes.append(mistakes)
            objective = (
                (loss + penalty) / rows if validation is None else -self._accuracy(validation)
            )
            if schedule.tol is not None:
                self._idle = self._idle + 1 if objective > self._best - schedule.tol else 0
            settled = may_settle and mistakes == 0
            result.gain = 0.0 if settled else max(0.0, self._best - objective)
            self._best = min(self._best, objective)
            if settled or self._idle >= schedule.patience:
                result.outcome = Outcome.CONVERGED
            elif len(result.costs) < schedule.max_iter and pool.out_of_time:
                result.outcome = Outcome.MAX_TIME
            elif reporter.due:
                reporter.show(_status(result))
        reporter.show(_status(result), result.outcome.value)
        result.coef, result.total = (coef[: design.features + 1] for coef in self._coefs())
        result.steps = float(self._state.numbers[loop.STEPS])
        return result

    def _epoch(self) -> tuple[float, float, int]:
        numbers = self._state.numbers
        numbers[[loop.LOSS, loop.PENALTY, loop.MISTAKES]] = 0
        if self._schedule.random_mistake:
            order = self._order
            # The first mistake among independent draws is a uniform choice among all mistakes.
            self._visit(self._random.choice(order, len(order)))
            if numbers[loop.MISTAKES] == 0:
                wrong = (np.copysign(1, self._steps) * self._scores(self._coefs()[0]) <= 0) & (
                    self._steps != 0
                )
                if len(missed := order[wrong[order]]):
                    self._visit(self._random.choice(missed, 1))
        elif self._schedule.shuffle:
            self._visit_shuffled()
        else:
            self._visit(self._order)
        if not np.isfinite(numbers).all():
            raise ValueError(
                "The perceptron's weights overflowed float64. Scale the data, or lower eta0."
            )
        return float(numbers[loop.LOSS]), float(numbers[loop.PENALTY]), int(numbers[loop.MISTAKES])

    def _visit_shuffled(self) -> None:
        """A second thread, if it pays, prepares the next epoch's order and fetches rows."""

        def prepare() -> None:
            self._next_order = self._shuffled()

        self._order = self._shuffled() if self._next_order is None else self._next_order
        self._next_order = None
        design, jobs = self._design, [lambda: self._visit(self._order)]
        more_epochs = len(self._result.costs) + 1 < self._schedule.max_iter
        if worth_prefetching(design.native) and design.pool.size > 1 and not self._rule.cut:
            prefetcher = RowPrefetcher(design.native, self._steps, self._order)
            jobs = [lambda: self._train_on(prefetcher), prefetcher.fetch]
        if more_epochs and len(self._order) > _WORTH_A_THREAD:
            jobs.insert(1, prepare)
        design.pool.each(lambda job: job(), jobs)

    def _shuffled(self) -> Array:
        order = self._order.copy()
        shuffle(order, int(self._random.integers(1 << 62)))
        return order

    def _visit(self, order: Array) -> None:
        design = self._design
        sweeps = design.features / (1 + self._rule.norm_interval) * 10 if self._rule.cut else 0
        resets = design.features * (1 - self._rule.decay)
        chunks = design.chunks(order, extra_cost=sweeps + resets)
        self._train_on((design.native, chunk, self._steps) for chunk in chunks)

    def _train_on(self, chunks: Iterable[tuple[Rows, Array, Array]]) -> None:
        design, train = self._design, loop.train_with_l1 if self._rule.cut else loop.train
        for chunk in chunks:
            design.pool.checkpoint()
            train(*chunk, design.features, self._rule, self._state)
        loop.apply_pending(self._rule, self._state, design.features)

    def _coefs(self) -> Array:
        coefs, state, features = self._design.zero_coefs(2), self._state, self._design.features
        coefs[:, :features] = state.coef[:features], state.total[:features]
        coefs[:, features] = state.numbers[[loop.INTERCEPT, loop.INTERCEPT_SUM]]
        return coefs

    def _scores(self, coef: Array) -> Array:
        return self._design.dots(coef, np.empty(self._design.rows))

    def _accuracy(self, validation: Validation) -> float:
        scores = self._scores(self._coefs()[int(self._schedule.average)])[validation.held_out]
        right = (scores > 0) != np.signbit(self._steps[validation.held_out])
        return float(np.average(right, weights=validation.weights[validation.held_out]))


def _large_entry(design: Design, steps: Array) -> float:
    """The size of the largest entry in the rows that have weight, or in a sample of them."""
    if not isinstance(design.X, np.ndarray) and steps.all():  # picking sparse rows is slow
        return float(max(design.X.data.max(initial=0), -design.X.data.min(initial=0)))
    return float(abs(design.sample(steps != 0)).max()) if steps.any() else 0.0


def _status(result: Training) -> str:
    epoch, loss, mistakes = len(result.costs), result.costs[-1], result.mistakes[-1]
    return f"epoch {epoch:,}, loss {loss:.4g}, {mistakes:,} mistakes"
