"""What LinearSVC and LinearSVR share: running their tasks, warm starts and warnings."""

import math
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Sequence
from functools import cache, partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._arrays import Array, MatrixLike
from fastml._estimators.fitting import seed_from
from fastml._estimators.lazy import refuse_on_dask
from fastml._estimators.linear_base import LinearModel, stacked_coefs
from fastml._estimators.parts import read_examples
from fastml._linear.examples import Examples, LossSpec, Part
from fastml._linear.machines import Baseline, Result, Start, Task, solve
from fastml._linear.moments import column_offsets
from fastml._linear.objective import Penalty
from fastml._runtime.clock import now
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool
from fastml._validation import parameters as rules


class LinearMachine(LinearModel, metaclass=ABCMeta):
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "dual": rules.one_of("auto").otherwise(rules.BOOLEAN),
        "tol": rules.POSITIVE,
        "C": rules.POSITIVE,
        "fit_intercept": rules.BOOLEAN,
        "intercept_scaling": rules.number(
            "a number from 1e-100 to 1e100", lambda value: 1e-100 <= value <= 1e100
        ),
        "verbose": rules.VERBOSE,
        "random_state": rules.RANDOM_STATE,
        "max_iter": rules.integer_from(0),
        "max_time": rules.MAX_TIME,
        "penalize_intercept": rules.BOOLEAN,
        "warm_start": rules.BOOLEAN,
        "n_jobs": rules.N_JOBS,
    }
    fit_intercept: bool
    intercept_scaling: float
    verbose: bool | int
    penalize_intercept: bool
    warm_start: bool

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. If this fails or is interrupted, the estimator stays as it was.

        A row's `sample_weight` multiplies its `C`: 2 equals repeating the row, and 0 removing it.
        """
        with self._fitting(), ThreadPool(self.n_jobs, self.max_time) as pool:
            refuse_on_dask(self, X, **self._local_options())
            results = self._fit(read_examples(self, X, y, sample_weight, pool)[0])
        self._warn_of(result.outcome for result in results)
        if any(result.intercept_spoils for result in results):
            warnings.warn(
                "The penalty on the intercept spoils this fit: a free intercept gives a much lower "
                "loss. Set penalize_intercept=False, or centre the columns and the target.",
                stacklevel=2,
            )
        return self

    def _local_options(self) -> dict[str, bool]:
        return {}

    @abstractmethod
    def _fit(self, examples: Examples) -> Sequence[Result]:
        """Make the tasks, `_solve` them, and store the model."""

    def _task(self, title: str, loss: LossSpec, baseline: Baseline, *, l1: bool = False) -> Task:
        scaling = float(self.intercept_scaling) if self.penalize_intercept else math.inf
        return Task(
            title=title,
            loss=loss,
            penalty=Penalty(l1, scaling if self.fit_intercept else None),
            tol=float(self.tol),
            max_iter=int(self.max_iter),
            # The seed only orders the rows. A fixed default makes fits repeatable.
            seed=0 if self.random_state is None else seed_from(self.random_state),
            verbose=bool(self.verbose),
            baseline=baseline,
        )

    def _last_coefs(self, outputs: int) -> Array | None:
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        return stacked_coefs(self.coef_, self.intercept_, outputs, self.n_features_in_)

    def _solve(
        self, examples: Examples, tasks: Sequence[Task], start: Array | None
    ) -> tuple[Array, list[Result]]:
        """All the tasks' coefficients, one above the other, and their results."""
        features = examples.design.features
        if not isinstance(examples, Part) or examples.design.entries >= features:
            return self._run(examples, tasks, start)
        # With so few entries, the passes over all weights would take most of the time.
        fewer, kept = examples.without_unused_features()
        kept = np.append(kept, features)
        some, results = self._run(fewer, tasks, None if start is None else start[:, kept])
        coefs = np.zeros((len(some), features + 1))
        coefs[:, kept] = some
        return coefs, results

    def _run(
        self, examples: Examples, tasks: Sequence[Task], start: Array | None
    ) -> tuple[Array, list[Result]]:
        design, local = examples.design, isinstance(examples, Part)
        if start is not None:
            duals = getattr(self, "_duals", None)
            for task, coefs in zip(tasks, np.split(start, len(tasks)), strict=True):
                task.start = Start(coefs)
            if duals is not None and duals.shape == (len(start), design.rows):
                for task, own in zip(tasks, np.split(duals, len(tasks)), strict=True):
                    task.start = Start(task.start.coefs, own)
        solved: dict[int, Result] = {}
        last_start, keep_duals = design.pool.last_start, bool(self.warm_start)
        offsets = cache(partial(column_offsets, examples))

        def work(place: int, pool: ThreadPool) -> bool:
            task = tasks[place]
            if place and now() > last_start:
                solved.setdefault(place, Result.not_begun(task, design))
                return False
            if last := solved.get(place):
                task.start = last.as_start()
            with np.errstate(over="ignore", invalid="ignore"):  # overflow gets its own error
                solved[place] = solve(examples.on(pool), task, offsets, keep_duals=keep_duals)
            return solved[place].outcome is Outcome.MAX_TIME

        design.pool.share_out(work, range(len(tasks)), len(tasks) if design.worth_threads else 1)
        results = [solved[place] for place in range(len(tasks))]
        self._duals = (
            np.concatenate([result.duals for result in results])
            if self.warm_start and local
            else None
        )
        self.n_iter_ = max(result.iterations for result in results)
        self.converged_ = all(result.outcome is Outcome.CONVERGED for result in results)
        self.gap_ = max(0.0, *(float(result.gap) for result in results))
        return np.concatenate([result.coefs for result in results]), results
