"""Exact fits on this machine: one model, its calibration, or a search's folds and values of C."""

from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from fastml._arrays import Array
from fastml._dual.context import Budget, Context
from fastml._dual.decomposition import solvers_at_once
from fastml._dual.duplicates import Duplicates
from fastml._dual.forecast import TooManyRowsError
from fastml._dual.machines import Classification, Machine, NuClassification, Rows
from fastml._dual.problem import Settings
from fastml._dual.progress import LongFitWarner, Progress
from fastml._kernels.class_rows import ClassRows
from fastml._kernels.model import KernelFit
from fastml._kernels.operator import KernelOperator
from fastml._kernels.training_set import TrainingSet
from fastml._multiclass.calibration import FOLD_TOL, Calibration
from fastml._multiclass.pairs import ClassPairs, solve_pairs
from fastml._multiclass.rounding import mark_stalled
from fastml._multiclass.small_limits import (
    MANY,
    WHOLE_ROWS,
    by_length,
    has_ample_time,
    small_pairs,
    steps_per_row,
)
from fastml._multiclass.small_problems import SmallProblems
from fastml._multiclass.solutions import Solutions
from fastml._runtime.clock import now
from fastml._runtime.memory import affordable
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool

_WORTH_ANOTHER_FIT = 1.5  # times the rows of a fit that had time for only some
_CLASS_ROWS_PART = 4  # a quarter of the cache
_LEAST_TIME = 0.25  # seconds for such a fit; cut short, it would be useless


@dataclass(frozen=True)
class ExactProblem:
    """A machine on the rows of an operator. `targets` are ones for classes."""

    machine: Machine
    pairs: ClassPairs
    targets: Array


class Statement(NamedTuple):
    """One model's problem, on the rows that have weight."""

    problem: ExactProblem
    bounds: Array
    calibration: Calibration | None = None

    def fit(
        self, training: TrainingSet, settings: Settings, pool: ThreadPool,
        start: Array | None = None,
    ) -> KernelFit:  # fmt: skip
        """`start` is a table of coefficients, which need not be feasible."""
        problem, bounds, calibration = self
        solver = ExactSolver(problem, training.operator, bounds[None], np.ones(1), settings, start)
        solutions = solver.solve(pool, calibration)[0][0]
        sigmoids = calibration.sigmoids(solutions.cut_short, pool) if calibration else None
        return solutions.exact_fit(training, pool, sigmoids)


class ExactSolver:
    """For each fold, the bounds are its row of `costs` times each of the rising `Cs` in turn.

    A cost of zero leaves the row out. Each C starts from the solution for the one before.
    """

    def __init__(
        self, problem: ExactProblem, operator: KernelOperator, costs: Array, Cs: Array,
        settings: Settings, start: Array | None = None,
    ) -> None:  # fmt: skip
        self._machine, self._pairs, self._operator = problem.machine, problem.pairs, operator
        self._costs, self._Cs, self._settings, self._start = costs, Cs, settings, start
        # Only the intercept sees an offset in the targets, and without it they keep their digits.
        self._offset = 0.0 if self._pairs.has_classes else _median(problem.targets)
        self._targets = problem.targets - self._offset
        self.table = Solutions.blank(self._pairs, self._pairs.slots, len(costs), len(Cs))
        self._paths = [
            [self.table.at(fold, step) for step in range(len(Cs))] for fold in range(len(costs))
        ]
        self._scales = np.ones(len(self._pairs))  # see `Solution.scale`
        self._shares_solved: dict[tuple[int, int], float] = {}  # of the rows, by fold and pair
        self._warn_if_long = LongFitWarner(self._pairs.lengths, repeats=len(costs))

    def solve(
        self, pool: ThreadPool, calibration: Calibration | None = None
    ) -> list[list[Solutions]]:
        """By fold, then by C. All are views of `table`."""
        pairs, left = self._pairs, np.ones((len(self._costs), len(self._pairs)), bool)
        from_zero, per_pair = self._machine.starts_from_zero, len(self._costs) * len(self._Cs)
        small = small_pairs(
            self._operator, pairs, len(self._Cs), self._settings, pool, in_rounds_too=from_zero
        )
        small &= (largest_cost := float(self._costs.max())) < np.inf
        count, is_plain = np.count_nonzero(small), per_pair == 1 and self._start is None
        are_short = count and pairs.lengths.max() <= WHOLE_ROWS
        if isinstance(self._machine, NuClassification):
            suits = is_plain and (are_short or count >= MANY) and self._settings.tol < 1
            if suits and has_ample_time(self._operator, pairs, pool):
                left = self._solve_small_nu_problems(small, self._machine.nu, pool)
        elif from_zero and count * per_pair >= MANY:
            left = self._solve_small_problems(small, pool)
        elif self._machine.suits_one_block and is_plain and are_short:
            left = self._solve_in_blocks(pool)
        for fold, own in enumerate(left):
            self._solve_one_by_one(fold, own.nonzero()[0], pool, calibration, ~small)
        if count and calibration:
            missed = self._calibrate_small_problems(small, calibration, pool)
            self._solve_one_by_one(0, missed, pool, calibration, small)
        fits, bound = chain.from_iterable(self._paths), largest_cost * float(self._Cs[-1])
        mark_stalled(fits, self._operator, bound, self._settings.tol, pool)
        self.table.intercepts += self._offset
        return self._paths

    def _small_problems(
        self, small: Array, machine: Machine, costs: Array, scales: Array
    ) -> list[SmallProblems]:
        problem = machine.problem(Rows(np.arange(len(self._targets)), self._targets, costs))
        return [
            SmallProblems(self._operator, self._pairs, chosen, problem, scales, self._settings)
            for chosen in by_length(self._pairs, small)
        ]

    def _solve_small_problems(self, small: Array, pool: ThreadPool) -> Array:
        scales = np.tile(self._Cs, (len(self._pairs), 1))
        if self._start is not None:
            self.table.coefficients[:, 0] = self._start
        self.table.unbeaten[:] = self._pairs.labels >= 0
        for problems in self._small_problems(small, self._machine, self._costs, scales):
            problems.solve(self.table, self._start is not None, self._settings.tol, pool)
        left = self._unfinished(pool)
        self.table.unbeaten[left.any(axis=1)] = 0
        return left

    def _solve_small_nu_problems(self, small: Array, nu: float, pool: ThreadPool) -> Array:
        scales = np.tile(self._Cs, (len(self._pairs), 1))
        for problems in self._small_problems(small, Classification(), self._costs, scales):
            problems.solve_for_nu(nu, self.table, self._scales, pool)
        return self._unfinished(pool)

    def _solve_in_blocks(self, pool: ThreadPool) -> Array:
        pairs, solutions, bounds = self._pairs, self._paths[0][0], self._Cs[0] * self._costs[0]
        for pair in range(len(pairs)):
            (_, count, slot), (_, _, other_slot) = pairs.spans[pair].tolist()
            targets = self._targets[rows := pairs.rows_of(pair)]
            targets[count:] *= -1.0
            steps = len(rows) * steps_per_row(len(rows), self._settings)
            solution = self._machine.solve_in_one_block(
                Rows(rows, targets, bounds[rows]), self._operator, self._settings.tol, steps, pool
            )
            if solution.gap < np.inf:
                solutions.coefficients[slot][rows[:count]] = solution.alpha[:count]
                solutions.coefficients[other_slot][rows[count:]] = solution.alpha[count:]
                solutions.record(pair, solution)
        return self._unfinished(pool)

    def _unfinished(self, pool: ThreadPool) -> Array:
        """After a fast path: which problems need the general solver, as folds x pairs."""
        table, tol, pairs = self.table, self._settings.tol, self._pairs
        table.set_outcome(converged := table.gaps <= tol, Outcome.CONVERGED)
        for pair in np.flatnonzero(converged[0, 0]).tolist() if self._settings.verbose else ():
            own = table.at(0, 0)
            support = np.count_nonzero(own.coefficients[pairs.cells(pair, pairs.rows_of(pair))])
            progress = Progress(pairs.title(pair), verbose=True)
            progress.finish(int(own.steps[pair]), own.gaps[pair], support, Outcome.CONVERGED)
        if np.count_nonzero(converged) == converged.size:
            return np.asarray(~converged[:, 0])
        # Past the deadline, a few more steps would not repay the general solver's start.
        left = ~(np.isfinite(table.gaps) if pool.out_of_time else converged).all(axis=1)
        for fold, pair in np.argwhere(left & np.isfinite(table.gaps[:, 0])).tolist():
            self._shares_solved[fold, pair] = 1.0  # so it goes on from there
        return np.asarray(left)

    def _calibrate_small_problems(
        self, small: Array, calibration: Calibration, pool: ThreadPool
    ) -> Array:
        """Returns the pairs of the mask `small` that need the general solver."""
        pairs, bounds = self._pairs, calibration.fold_bounds(self._costs[0])
        folds = Solutions.blank(pairs, pairs.slots, len(bounds), 1)
        folds.coefficients[:, 0] = self._paths[0][0].coefficients
        for problems in self._small_problems(
            small, Classification(), bounds, self._scales[:, None]
        ):
            problems.solve(folds, True, FOLD_TOL, pool, calibration.values)
        missed = ~(folds.gaps <= FOLD_TOL).all(axis=(0, 1))
        left = np.flatnonzero(small & (missed | (pairs.spans[..., 1] == 1).any(axis=1)))
        self._paths[0][0].set_outcome(left, Outcome.MAX_TIME)  # unless there is time for them
        return left

    def _solve_one_by_one(
        self, fold: int, pairs: Array, pool: ThreadPool, calibration: Calibration | None,
        calibrated: Array,
    ) -> None:  # fmt: skip
        """Only the pairs of the mask `calibrated` are added to the calibration."""
        if not len(pairs):
            return
        lengths, labels, operator = self._pairs.lengths, self._pairs.labels, self._operator
        pairs, at_once = pairs[np.argsort(-lengths[pairs], kind="stable")], 1
        kinds = labels if self._pairs.has_classes else self._targets
        duplicates = Duplicates(operator, kinds, self._costs[fold])
        shared = Context(operator, self._settings, Budget(self._settings.max_iter, pool))
        if len(pairs) > 1:
            if operator.worth_caching:
                members = [rows[duplicates.bounds[rows] > 0] for rows in self._pairs.members()]
                _share_class_rows(shared, labels, members)
            at_once = solvers_at_once(operator, int(lengths[pairs[0]]), shared.settings)
            shared.solvers = max(1, min(at_once, len(pairs)))

        def solve(pair: int, share: ThreadPool) -> bool:
            own = calibration if calibrated[pair] else None
            return self._solve_pair(fold, duplicates, own, shared, pair, share)

        solve_pairs(solve, pairs, pool, at_once)

    def _solve_pair(
        self, fold: int, duplicates: Duplicates, calibration: Calibration | None, shared: Context,
        pair: int, pool: ThreadPool,
    ) -> bool:  # fmt: skip
        """Returns whether time ran out. Called again, it goes on from there.

        If there is no time for a pass over all rows, it solves as many of them as it can.
        """
        pairs, settings, path = self._pairs, self._settings, self._paths[fold]
        everyone, last_share = pairs.rows_of(pair, pool), self._shares_solved.get((fold, pair), 0.0)
        numbers = everyone[pool.elementwise(lambda own: duplicates.bounds[own] > 0, everyone)]
        start = path[0].coefficients if last_share == 1 else self._start
        if start is not None:
            start = duplicates.added_up(everyone, start[pairs.cells(pair, everyone)])[numbers]
        rows = Rows(
            numbers,
            pool.elementwise(lambda own: pairs.signs_of(pair, own) * self._targets[own], numbers),
            pool.elementwise(lambda own: self._Cs[0] * duplicates.bounds[own], numbers),
            start,
        )
        share, steps = 1.0, int(path[0].steps[pair]) if last_share == 1 else 0
        while True:
            context, progress = self._context_for(
                pair, shared, Budget(settings.max_iter, pool, steps)
            )
            try:
                with pool.until(max(pool.deadline, now() + _LEAST_TIME * (share < 1))):
                    solver, solution = self._machine.solve(rows.thinned(share), context)
                break
            except TooManyRowsError as error:
                if (share := share * error.share) < _WORTH_ANOTHER_FIT * last_share:
                    return False
        self._shares_solved[fold, pair], numbers = share, rows.thinned(share).numbers
        self._scales[pair], out_of_time = solution.scale, False
        for step, (C, solutions) in enumerate(zip(self._Cs, path, strict=True)):
            if step:
                solver.rescale_bounds(C / self._Cs[step - 1])
                solution = solver.solve(settings.tol)
            if share < 1:  # no pass has measured the other rows' violations
                solution.gap, solution.outcome = np.inf, Outcome.MAX_TIME
            support = pool.nonzero_places(solution.alpha)
            owners, shares = duplicates.share_out(numbers[support], solution.alpha[support] / C)
            pairs.clear(pair, solutions.coefficients)
            solutions.coefficients[pairs.cells(pair, owners)] = shares * C
            solutions.record(pair, solution)
            out_of_time |= solution.outcome is Outcome.MAX_TIME
            progress.finish(solution.steps, solution.gap, len(owners), solution.outcome)
        context.callbacks.clear()
        pool.between_tasks = None
        if (
            calibration
            and share == 1
            and not calibration.add_pair(pair, solver, solution.scale, duplicates)
        ):
            out_of_time = True
            if solution.outcome is Outcome.CONVERGED:
                path[0].set_outcome(pair, Outcome.MAX_TIME)
        solver.close()
        return out_of_time

    def _context_for(self, pair: int, shared: Context, budget: Budget) -> tuple[Context, Progress]:
        progress = Progress(self._pairs.title(pair), self._settings.verbose, budget)
        context = replace(
            shared, budget=budget, title=progress.title, callbacks=[progress],
            listeners=[progress.expect],
        )  # fmt: skip
        if budget.pool.deadline == np.inf:
            context.listeners.append(self._warn_if_long)
        budget.pool.between_tasks = progress.during_product if self._settings.verbose else None
        return context, progress


def _share_class_rows(context: Context, labels: Array, members: list[Array]) -> None:
    """They take a part of the cache."""
    memory = affordable(context.settings.cache_bytes) // _CLASS_ROWS_PART
    context.class_rows = cache(partial(ClassRows, labels=labels, members=members, memory=memory))
    context.settings = replace(context.settings, cache_bytes=context.settings.cache_bytes - memory)


def _median(values: Array) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
