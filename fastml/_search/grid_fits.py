"""A grid's fits as jobs for the tuner, sharing whatever work the settings allow."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache, partial
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from fastml._arrays import Array, MatrixLike, UserInput, take_rows
from fastml._dual.machines import Machine
from fastml._dual.problem import Settings
from fastml._kernels.functions import Kernel, has_gamma
from fastml._kernels.linear import LinearOperator
from fastml._kernels.model import KernelFit, KernelModel
from fastml._kernels.named import NamedOperator
from fastml._kernels.operator import KernelOperator
from fastml._kernels.stored import StoredOperator, measures_worth_storing
from fastml._kernels.tables import fastest_form
from fastml._kernels.training_set import TrainingSet
from fastml._multiclass.exact import ExactProblem, ExactSolver
from fastml._multiclass.pairs import ClassPairs
from fastml._multiclass.small_limits import small_pairs
from fastml._multiclass.solutions import Solutions
from fastml._runtime.clock import now
from fastml._runtime.memory import affordable
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool
from fastml._search.held_out import HeldOut
from fastml._search.tuner import Job, Score, Tuner

_PAIRS_PER_THREAD = 16  # so many small problems share out more evenly than a few settings do
_MEASURES_SHARE = 0.9  # of the cache; a solver needs none of its own beside them


@dataclass(frozen=True)
class Fold:
    """`costs` times C are the bounds of all rows: zero outside `train`."""

    train: Array
    test: Array
    pairs: ClassPairs
    costs: Array
    class_weights: Array | None = None


class Grid(NamedTuple):
    """The tuner numbers its settings in this order, with the gammas changing fastest."""

    Cs: Sequence[float]
    machines: Sequence[Machine]  # one for each epsilon
    gammas: Sequence[Sequence[float]]  # by setting and fold, because "scale" depends on the rows


class Trial(NamedTuple):
    """One setting's fit on one fold."""

    fit: KernelFit
    machine: Machine
    C: float
    fold: Fold
    test_rows: MatrixLike  # as the model takes them
    threads: int  # that its scoring may use


class Scorer(Protocol):
    @property
    def needs_only_votes(self) -> bool: ...

    def of_votes(self, winners: Array, fold: Fold) -> float:
        """`winners` are the test rows' places among the fold's classes."""

    def of_fit(self, trial: Trial) -> float: ...


class _Task(NamedTuple):
    gamma: int  # places in the grid
    machine: int
    folds: list[int]
    settings: list[int]  # the tuner's number for each C


class GridFits:
    """`kernel` lacks only its gamma. `targets` are as for `ExactProblem`."""

    def __init__(
        self, kernel: Kernel, X: MatrixLike, targets: Array, folds: Sequence[Fold],
        settings: Settings, pool: ThreadPool,
    ) -> None:  # fmt: skip
        self._targets, self._folds, self._pool = targets, folds, pool
        self._lock = threading.Lock()
        self.training_at, memory = _training_sets(
            kernel, X, len(targets), affordable(settings.cache_bytes), pool
        )
        self._settings = replace(settings, verbose=False, side_by_side=True, cache_bytes=memory)
        self._bytes_per_thread = memory // pool.size
        self.outcomes: set[Outcome] = set()
        self.gap = 0.0

    def run(self, grid: Grid, scorer: Scorer, tuner: Tuner, first_fold: int) -> None:
        """The tuner has the grid's settings, and numbers these folds from `first_fold`."""
        self._grid, self._scorer, self._first_fold = grid, scorer, first_fold
        self._Cs, self._C_places = np.unique(np.array(grid.Cs, float), return_inverse=True)
        operator, pool = self.training_at(grid.gammas[0][0]).operator, self._pool
        pairs, self._last_start = self._folds[0].pairs, pool.last_start
        by_pairs = len(pairs) >= _PAIRS_PER_THREAD * pool.size and self._are_small(operator, pairs)
        at_once = pool.size if operator.thread_safe and not by_pairs else 1
        self._settings = replace(self._settings, cache_bytes=self._settings.cache_bytes // at_once)
        numbers = np.arange(len(tuner.settings)).reshape(*map(len, grid))
        tasks = [
            _Task(gamma, machine, folds, numbers[:, machine, gamma].tolist())
            for gamma, values in enumerate(grid.gammas)
            for machine in range(len(grid.machines))
            for folds in self._groups(values, operator)
        ]
        if pool.deadline == math.inf:  # narrow kernels take longest, and should not be left to last
            tasks.sort(key=lambda task: -grid.gammas[task.gamma][0])
        tuner.run([Job(task.settings, partial(self._try, task)) for task in tasks], at_once, pool)

    def _are_small(self, operator: KernelOperator, pairs: ClassPairs) -> bool:
        return bool(small_pairs(operator, pairs, len(self._Cs), self._settings, self._pool).all())

    def _groups(self, gammas: Sequence[float], operator: KernelOperator) -> list[list[int]]:
        """The folds that can share kernel blocks, as many at a time as memory allows."""
        groups = [[0]]
        for number, fold in enumerate(self._folds[1:], 1):
            pairs, last = fold.pairs, groups[-1]
            alike = gammas[last[0]] == gammas[number] and self._folds[last[0]].pairs is pairs
            size = 8 * len(self._Cs) * pairs.slots * len(pairs.labels) * (len(last) + 1)
            fits = 2 * size < self._settings.cache_bytes
            if alike and fits and self._are_small(operator, pairs):
                last.append(number)
            else:
                groups.append([number])
        return groups

    def _try(self, task: _Task, pool: ThreadPool) -> list[Score]:
        started, machine = time.perf_counter(), self._grid.machines[task.machine]
        training = self.training_at(self._grid.gammas[task.gamma][task.folds[0]])
        problem = ExactProblem(machine, self._folds[task.folds[0]].pairs, self._targets)
        costs = np.array([self._folds[number].costs for number in task.folds])
        solver = ExactSolver(problem, training.operator, costs, self._Cs, self._settings)
        paths = solver.solve(pool)
        fit_time = (time.perf_counter() - started) / (len(task.folds) * len(self._Cs))
        scores: list[Score] = []

        def score(place: int, share: ThreadPool) -> None:
            number, path, started = task.folds[place], paths[place], time.perf_counter()
            fold, values = self._folds[number], []
            held_out = self._held_out(training, fold, solver.table.at(place), share)
            for value in self._scores(training, machine, fold, path, held_out, share):
                values.append(value)
                if now() > self._last_start:
                    break
            times = fit_time, (time.perf_counter() - started) / len(values)
            for setting, step in zip(task.settings, self._C_places, strict=True):
                if step < len(values):
                    scores.append(Score(setting, self._first_fold + number, values[step], *times))

        pool.share_out(score, range(len(paths)), len(paths) if training.operator.thread_safe else 1)
        with self._lock:
            self.outcomes |= solver.table.outcomes - {Outcome.CONVERGED}
            self.gap = max(self.gap, solver.table.gap)
        return scores

    def _scores(
        self, training: TrainingSet, machine: Machine, fold: Fold, path: list[Solutions],
        held_out: HeldOut | None, pool: ThreadPool,
    ) -> Iterator[float]:  # fmt: skip
        if held_out and self._scorer.needs_only_votes:
            yield from (self._scorer.of_votes(winners, fold) for winners in held_out.winners())
            return
        sums = held_out.sums() if held_out else None
        X, places = take_rows(training.X, fold.test), np.zeros(len(fold.costs), np.intp)
        places[fold.train] = np.arange(len(fold.train))
        if training.kernel.kind == "precomputed":
            X, training = X[:, fold.train], replace(training, numbers=places)
        for step, (C, solutions) in enumerate(zip(self._Cs.tolist(), path, strict=True)):
            pool.checkpoint()
            fit = solutions.exact_fit(training, pool)
            model = (
                fit.model
                if sums is None
                else _TestedModel.of(fit.model, X, fold.pairs.sign * sums[step].T)
            )
            fit = replace(fit, model=model, support=places[solutions.support()])
            with self._lock:  # the user's scorer need not be safe for threads
                score = self._scorer.of_fit(Trial(fit, machine, C, fold, X, pool.size))
            yield score

    def _held_out(
        self, training: TrainingSet, fold: Fold, path: Solutions, pool: ThreadPool
    ) -> HeldOut | None:
        size = 16 * math.prod((len(self._Cs), len(fold.test), len(fold.pairs)))
        if isinstance(training.operator, LinearOperator) or size > self._bytes_per_thread:
            return None
        return HeldOut(training.operator, path, fold.test, self._settings.tol, pool)


def _training_sets(
    kernel: Kernel, X: MatrixLike, rows: int, memory: int, pool: ThreadPool
) -> tuple[Callable[[float], TrainingSet], int]:
    """All rows for any gamma, and the bytes of `memory` that are left."""
    numbers = np.arange(rows)
    if not has_gamma(kernel.kind):
        only = TrainingSet.of(kernel, X, numbers, pool, centred=True)
        return lambda gamma: only, memory
    fastest = fastest_form(X)
    measures = measures_worth_storing(
        replace(kernel, gamma=1), fastest, int(_MEASURES_SHARE * memory), pool
    )

    @lru_cache(maxsize=1)  # tasks come in order of gamma, and an operator may hold a copy of X
    def training_at(gamma: float) -> TrainingSet:
        own = replace(kernel, gamma=gamma)
        if measures is None:
            return TrainingSet(own, X, numbers, NamedOperator.of(own, fastest, pool))
        return TrainingSet(own, X, numbers, StoredOperator(own, fastest, measures))

    return training_at, memory - (0 if measures is None else measures.nbytes)


@dataclass(frozen=True, eq=False, kw_only=True)
class _TestedModel(KernelModel):
    """A model whose sums on the test rows are already known, for a scorer that asks for those."""

    test_rows: UserInput
    test_sums: Array
    has_known_sums = True

    @classmethod
    def of(cls, model: KernelModel, X: MatrixLike, sums: Array) -> "_TestedModel":
        parts = (getattr(model, field.name) for field in fields(model))
        return cls(*parts, test_rows=X, test_sums=sums)

    def _sums(self, X: UserInput, pool: ThreadPool) -> Array:
        known = self.test_rows
        if sp.issparse(X) and sp.issparse(known):
            same = X.shape == known.shape and not (known != X).nnz
        else:
            same = X is known or (isinstance(X, np.ndarray) and np.array_equal(X, known))
        return self.test_sums.astype(np.float64, "C") if same else super()._sums(X, pool)
