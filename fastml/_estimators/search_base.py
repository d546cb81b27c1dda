"""The course of a search: read the input, try the grid, and refit the best setting."""

import time
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import check_is_fitted

from fastml._arrays import Array, MatrixLike, UserInput, count_rows
from fastml._dual.machines import Classification, Regression
from fastml._estimators.fitting import Estimator
from fastml._estimators.fold_scorer import FoldScorer
from fastml._estimators.kernel_machine import KernelMachine
from fastml._kernels.functions import UserKernel, has_gamma, is_named
from fastml._migrations import State
from fastml._runtime.clock import now
from fastml._runtime.outcome import Outcome
from fastml._runtime.progress import Reporter
from fastml._runtime.threads import ThreadPool
from fastml._search.folds import SearchData
from fastml._search.grid_fits import Fold, Grid, GridFits
from fastml._search.grids import Axis, grid_progress, grid_settings, results_table, warn_of_edges
from fastml._search.scales import default_gammas
from fastml._search.tuner import Tuner
from fastml._validation import parameters as rules
from fastml._validation.arrays import as_weights, refuse_dask
from fastml._validation.bounds import weighted_bounds
from fastml._validation.kernels import kernel_input, resolve_gamma
from fastml._validation.labels import encode_labels

_SEARCHED = "C", "gamma", "epsilon"
_NOT_TAKEN = "warm_start", "n_landmarks"


@dataclass
class _Course:
    """What a search has found so far. The first fold's rows settle the default gammas."""

    axes: dict[str, Axis]
    tuner: Tuner
    is_unweighted: bool
    outcomes: set[Outcome] = field(default_factory=set)
    gap: float = 0.0


class Search(Estimator, metaclass=ABCMeta):
    _estimator: ClassVar[type[KernelMachine]]
    kernel: str | UserKernel
    gammas: Sequence[float | str] | Array | None
    cv: UserInput
    scoring: str | Callable[..., float] | None
    preprocessor: BaseEstimator | None
    verbose: bool | int
    n_jobs: int | None

    @staticmethod
    def _rules_for(estimator: type[KernelMachine]) -> dict[str, rules.Rule]:
        unused = *_SEARCHED, *_NOT_TAKEN, "random_state"
        return {
            **{name: rule for name, rule in estimator._rules.items() if name not in unused},
            "Cs": rules.grid_of(rules.POSITIVE),
            "gammas": rules.grid_of(estimator._rules["gamma"]),
            "scoring": rules.Rule("one scorer's name", lambda value: isinstance(value, str))
            .otherwise(rules.CALLABLE)
            .otherwise(rules.NONE),
            "preprocessor": rules.Rule(
                "a transformer",
                lambda value: hasattr(value, "fit_transform") and hasattr(value, "transform"),
            ).otherwise(rules.NONE),
        }

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Try every setting and refit the best. Weights count in the fits and in the scores."""
        with self._fitting(), ThreadPool(self.n_jobs, self.max_time) as pool:
            fixed = {
                name: getattr(self, name) for name in self._estimator._rules if name in self._rules
            }
            refuse_dask(X, self)
            course = self._search(fixed, X, y, sample_weight, groups, pool)
            axes, tuner, outcomes = course.axes, course.tuner, course.outcomes
            if np.isnan(means := tuner.scores).all():
                raise ValueError(
                    "The scorer gave NaN for every setting. Are the test folds too small?"
                )
            self.cv_results_, self.n_splits_ = results_table(axes, tuner), tuner.values.shape[1]
            self.best_index_, self.best_params_ = tuner.best, tuner.settings[tuner.best]
            self.best_score_, started = float(means[tuner.best]), time.perf_counter()
            best = self._estimator(**fixed, **self.best_params_)
            self.best_estimator_ = self._refitted(best, X, y, sample_weight)
            self.refit_time_ = time.perf_counter() - started
            self._take_columns_from(self.best_estimator_)
            untried = tuner.untried
            self.converged_ = best.converged_ and not (outcomes or untried)
            self.gap_, self.n_iter_ = max(best.gap_, course.gap), best.n_iter_
        if untried:
            warnings.warn(
                f"The search reached max_time={self.max_time} with {untried} of {len(means)} "
                "settings untried. Their scores are NaN.",
                ConvergenceWarning,
                stacklevel=2,
            )
        else:
            warn_of_edges(axes, self.cv_results_)
        self._warn_of(outcomes - ({Outcome.MAX_TIME} if untried else set()))
        return self

    def predict(self, X: MatrixLike) -> Array:
        """That of `best_estimator_`."""
        return self._best().predict(X)

    @property
    def gamma_(self) -> float:
        """That of the refitted model."""
        best = self._best()
        return float((best[-1] if isinstance(best, Pipeline) else best).gamma_)

    def get_metadata_routing(self) -> MetadataRequest:
        """As in `GridSearchCV`, `groups` are routed here if the splitter asks for them."""
        request = super().get_metadata_routing()
        if request.fit.requests.get("groups") is None:
            asked = get_routing_for_object(self.cv).split.requests.get("groups", False)
            request.fit.add_request(param="groups", alias=asked)
        return request

    def _best(self) -> BaseEstimator:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    @abstractmethod
    def _axes(self, y: Array, weights: Array) -> dict[str, Axis]:
        """The values of C, and of epsilon if there is one."""

    @abstractmethod
    def _folds(self, splits: list[tuple[Array, Array]], y: Array, weights: Array) -> list[Fold]: ...

    def _refitted(
        self, best: KernelMachine, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> BaseEstimator:
        if self.preprocessor is None:
            return best.fit(X, y, sample_weight)
        best.fit((preprocessor := clone(self.preprocessor)).fit_transform(X, y), y, sample_weight)
        return Pipeline([("preprocessor", preprocessor), ("svm", best)])

    def _search(
        self,
        fixed: State,
        X: UserInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        pool: ThreadPool,
    ) -> _Course:
        """All folds together or, if each has rows of its own making, one by one."""
        template = self._estimator(
            **fixed | ({"probability": False} if is_classifier(self) else {})
        )
        if self.preprocessor is not None and self.kernel == "precomputed":
            raise ValueError("A precomputed kernel cannot have a preprocessor.")
        X = X if hasattr(X, "shape") else np.asarray(X) if hasattr(X, "__array__") else list(X)
        y = template._read_targets(y, count_rows(X))
        weights = as_weights(sample_weight, len(y))
        data = SearchData(X, y, weights, self._splits(X, y, groups, weights))
        self.scorer_ = check_scoring(template, self.scoring)
        reporter, end = Reporter("search", bool(self.verbose)), pool.deadline

        def report(tuner: Tuner) -> None:
            if reporter.due:
                left = min(reporter.seconds * (1 / tuner.fitted.mean() - 1), max(0, end - now()))
                reporter.show(f"{grid_progress(tuner)}, about {left:.0f} s left")

        tuner = Tuner(len(data.splits), report)
        course = _Course(self._axes(y, weights), tuner, sample_weight is None)
        preprocessor, splits = self.preprocessor, data.splits

        def work(first_fold: int, share: ThreadPool) -> None:
            own = (
                data
                if preprocessor is None
                else data.preprocessed(preprocessor, *splits[first_fold])
            )
            self._score_grid(clone(template), own, course, first_fold, share)

        pool.share_out(work, range(1 if preprocessor is None else len(splits)), 1)
        reporter.show(grid_progress(tuner), "out of time" if tuner.untried else "done")
        return course

    def _score_grid(
        self, template: KernelMachine, data: SearchData, course: _Course, first_fold: int,
        pool: ThreadPool,
    ) -> None:  # fmt: skip
        axes, tuner = course.axes, course.tuner
        classifies, X = (
            is_classifier(self),
            kernel_input(template, self.kernel, data.X, fitting=True),
        )
        given, y, weights, splits = data
        if classifies and is_named(self.kernel):  # a pair's rows then lie side by side
            order = np.argsort(encode_labels(y)[1], kind="stable")
            X, y, weights, places = X[order], y[order], weights[order], np.argsort(order)
            given = given.iloc[order] if hasattr(given, "iloc") else X
            splits = [(places[train], places[test]) for train, test in splits]
        folds = self._folds(splits, y, weights)
        for C, fold in product((min(axes["C"]), max(axes["C"])), folds):
            weighted_bounds(float(C), fold.costs)

        gammas = [[0.0] * len(folds)]
        if has_gamma(self.kernel):
            if "gamma" not in axes:
                stated = self.gammas
                axes["gamma"] = (
                    default_gammas(str(self.kernel), X) if stated is None else list(stated)
                )
            names = getattr(template, "feature_names_in_", None)
            counts = [np.bincount(fold.train, minlength=len(y)) * weights for fold in folds]
            gammas = [
                [resolve_gamma(gamma, X, own, names, pool) for own in counts]
                for gamma in axes["gamma"]
            ]
        machines = [Regression(float(epsilon)) for epsilon in axes.get("epsilon", ())]
        targets = np.ones(len(y)) if classifies else y
        fits = GridFits(
            template._kernel(lambda: 0.0), X, targets, folds, template._settings(), pool
        )
        fits.training_at(gammas[0][0]).warn_if_asymmetric()

        # Building an estimator and the scorer's checks take as long as a small fit.
        by_votes = (
            classifies and self.scoring in (None, "accuracy") and not vars(self)["break_ties"]
        )
        scorer = FoldScorer(
            template, self.scorer_, given, y, None if course.is_unweighted else weights, by_votes
        )
        if not first_fold:
            tuner.add(grid_settings(axes))
        fits.run(Grid(axes["C"], machines or [Classification()], gammas), scorer, tuner, first_fold)
        course.outcomes, course.gap = course.outcomes | fits.outcomes, max(course.gap, fits.gap)

    def _splits(
        self, X: MatrixLike, y: Array, groups: ArrayLike | None, weights: Array
    ) -> list[tuple[Array, Array]]:
        splitter, rows = check_cv(self.cv, y, classifier=is_classifier(self)), np.arange(len(y))
        splits = [(rows[train], rows[test]) for train, test in splitter.split(X, y, groups)]
        if not splits:
            raise ValueError("cv gave no folds. Is it a generator that has been used up?")
        for number, (train, test) in enumerate(splits):
            if not (weights[train].any() and weights[test].any()):
                raise ValueError(
                    f"Fold {number} has no training rows or no test rows with a weight above zero."
                )
        return splits

    def __getstate__(self) -> State:
        state = super().__getstate__()
        state.pop("scorer_", None)  # its class is private to scikit-learn
        return state

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if "best_estimator_" in state:
            self.scorer_ = check_scoring(self.best_estimator_, self.scoring)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags
