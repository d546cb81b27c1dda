"""The perceptron."""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedShuffleSplit

from fastml._arrays import Array, MatrixLike
from fastml._estimators.fitting import seed_from
from fastml._estimators.linear_base import LinearClassifier, appended, stacked_coefs
from fastml._estimators.parts import read_design
from fastml._linear.design import Design
from fastml._linear.perceptron import PerceptronTrainer, Schedule, Training, Validation
from fastml._runtime.clock import now
from fastml._runtime.outcome import Outcome
from fastml._runtime.progress import Reporter
from fastml._runtime.threads import ThreadPool
from fastml._validation import parameters as rules
from fastml._validation.arrays import as_targets, as_weights
from fastml._validation.labels import (
    CLASS_WEIGHT,
    class_weights,
    encode_labels,
    require_two_classes,
)


class Perceptron(LinearClassifier):
    """Stochastic descent on the perceptron loss, a stand-in for scikit-learn's `Perceptron`.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet"} or None, default=None
        What shrinks the weights after each row.
    alpha : float, default=0.0001
        The penalty's strength.
    l1_ratio : float, default=0.15
        The share of L1 in "elasticnet".
    fit_intercept : bool, default=True
        Whether the model has a constant term.
    max_iter : int, default=1000
        The most epochs.
    tol : float or None, default=1e-3
        Stop once the mean loss, with the penalty, has not improved by this much for
        `n_iter_no_change` epochs.
    shuffle : bool, default=True
        Whether the rows come in a new order each epoch.
    verbose : int, default=0
        Show progress.
    eta0 : float, default=1.0
        The learning rate.
    n_jobs : int or None, default=None
        Threads; None means this process's share of the cores. Classes train side by side.
    random_state : int, RandomState or None, default=0
        Seeds the order of the rows, and the choice of those held out.
    early_stopping : bool, default=False
        Apply `tol` to the accuracy on a held-out `validation_fraction` of the rows.
    validation_fraction : float, default=0.1
        The share of rows held out by `early_stopping`.
    n_iter_no_change : int, default=5
        The epochs without improvement after which to stop.
    class_weight : dict or "balanced", default=None
        Scales the steps of each class. "balanced" gives all classes the same total weight.
    warm_start : bool, default=False
        Start from the last fit's weights.
    selection : {"cyclic", "random_mistake"}, default="cyclic"
        Visit every row once an epoch, or update on one misclassified row at random each time.
    average : bool, default=False
        Report the mean of the weights over all steps.
    max_time : float or None, default=None
        Seconds after which to stop, with a warning. The epoch under way is finished.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The weights. With two classes, a positive score means the second.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The constant terms.
    n_iter_ : int
        The most epochs that any class took.
    t_ : float
        One more than the number of epochs times the number of rows.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.
    cost_history_, mistakes_history_ : ndarray
        Each epoch's mean loss and number of mistakes, added up over the classes.
    converged_ : bool
        Whether every class stopped by the rule of `tol`, or for lack of mistakes.
    gap_ : float
        How much the last epoch improved on the best before it, which `tol` bounds.

    Examples
    --------
    >>> from fastml import Perceptron
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
    >>> model = Perceptron(shuffle=False, tol=None).fit(X, y)
    >>> model.predict(X).tolist()
    [0, 0, 0, 1]
    >>> model.coef_.tolist(), model.intercept_.tolist()
    ([[3.0, 2.0]], [-4.0])
    """

    __module__ = "fastml"
    _averaging: dict[str, Array] | None
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "penalty": rules.one_of("l2", "l1", "elasticnet").otherwise(rules.NONE),
        "alpha": rules.NON_NEGATIVE,
        "l1_ratio": rules.number("a number from 0 to 1", lambda value: 0 <= value <= 1),
        "fit_intercept": rules.BOOLEAN,
        "max_iter": rules.integer_from(1),
        "tol": rules.NON_NEGATIVE.otherwise(rules.NONE),
        "shuffle": rules.BOOLEAN,
        "verbose": rules.VERBOSE,
        "eta0": rules.POSITIVE,
        "n_jobs": rules.N_JOBS,
        "random_state": rules.RANDOM_STATE,
        "early_stopping": rules.BOOLEAN,
        "validation_fraction": rules.number(
            "a number between 0 and 1", lambda value: 0 < value < 1
        ),
        "n_iter_no_change": rules.integer_from(1),
        "class_weight": CLASS_WEIGHT,
        "warm_start": rules.BOOLEAN,
        "selection": rules.one_of("cyclic").otherwise(rules.one_of("random_mistake")),
        "average": rules.BOOLEAN,
        "max_time": rules.MAX_TIME,
    }

    def __init__(
        self,
        *,
        penalty: str | None = None,
        alpha: float = 0.0001,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: bool | int = 0,
        eta0: float = 1.0,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Mapping[Any, float] | str | None = None,
        warm_start: bool = False,
        selection: str = "cyclic",
        average: bool = False,
        max_time: float | None = None,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.verbose = verbose
        self.eta0 = eta0
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.selection = selection
        self.average = average
        self.max_time = max_time

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train from zero, from the given weights, or with `warm_start` from the last ones.

        A row's `sample_weight` scales its step.
        """
        with self._fitting(), ThreadPool(self.n_jobs, self.max_time) as pool:
            design = read_design(self, X, pool)
            self.classes_, labels = encode_labels(as_targets(self, y, design.rows), compact=True)
            weights = as_weights(sample_weight, design.rows)
            require_two_classes(len(self.classes_))
            if self.warm_start and hasattr(self, "coef_"):
                coef_init = self.coef_ if coef_init is None else coef_init
                intercept_init = self.intercept_ if intercept_init is None else intercept_init
            self._restart()
            results = self._train(
                design, labels, weights, self._start(coef_init, intercept_init), self.max_iter
            )
        self._warn_of({result.outcome for result in results} & {Outcome.MAX_TIME}, "")
        if self.tol is not None and any(result.outcome is Outcome.MAX_ITER for result in results):
            warnings.warn(
                f"The perceptron was still improving at max_iter={self.max_iter}. Raise max_iter.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """One epoch on these rows. The first call must list all `classes`."""
        first = not hasattr(self, "t_")  # classes and weights may have been assigned
        with self._fitting(afresh=first), ThreadPool(self.n_jobs) as pool:
            if self.early_stopping or isinstance(self.class_weight, str):
                raise ValueError(
                    'partial_fit supports neither early_stopping nor class_weight="balanced".'
                )
            design = read_design(self, X, pool, afresh=first)
            if first:
                classes = getattr(self, "classes_", None) if classes is None else classes
                if classes is None:
                    raise ValueError("classes must be passed on the first call to partial_fit.")
                self.classes_ = encode_labels(np.ravel(classes))[0]
                require_two_classes(len(self.classes_))
                self._restart()
            elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(
                    f"classes={classes!r} is not the same as on the last call: {self.classes_!r}."
                )
            present, labels = encode_labels(as_targets(self, y, design.rows))
            places = {name: place for place, name in enumerate(self.classes_.tolist())}
            if unknown := [name for name in present.tolist() if name not in places]:
                raise ValueError(f"y has labels that are not in classes: {unknown}.")
            labels = np.array([places[name] for name in present.tolist()])[labels]
            start = self._start(getattr(self, "coef_", None), getattr(self, "intercept_", None))
            if self.average and (sums := self._averaging) is not None:
                if np.array_equal(start, sums["total"] / sums["steps"]):
                    start = sums["last"]
                else:  # other weights were assigned, so the mean starts again from those
                    self._averaging = None
            self._train(design, labels, as_weights(sample_weight, design.rows), start, 1)
        return self

    def _restart(self) -> None:
        self.t_ = 1.0
        self.cost_history_ = np.empty(0)
        self.mistakes_history_ = np.empty(0, np.int64)
        self._averaging = None

    def _start(self, coef: ArrayLike | None, intercept: ArrayLike | None) -> Array:
        shape = 1 if len(self.classes_) == 2 else len(self.classes_), self.n_features_in_
        return stacked_coefs(
            np.zeros(shape) if coef is None else coef,
            0.0 if intercept is None else intercept,
            *shape,
        )

    def _train(
        self, design: Design, labels: Array, weights: Array, start: Array, epochs: int
    ) -> list[Training]:
        schedule, binary = self._schedule(epochs), len(self.classes_) == 2
        by_class = class_weights(
            self.class_weight, self.classes_, np.bincount(labels), self.classes_
        )
        validation = self._validation(labels, weights) if self.early_stopping else None
        seed = seed_from(self.random_state) + (int(self.t_) << 31)
        results: dict[int, Training] = {}
        paused: dict[int, PerceptronTrainer] = {}
        names, last_start = self.classes_.tolist(), design.pool.last_start

        def new_trainer(positive: int) -> PerceptronTrainer:
            # Against the rest, only the positive class's weight counts, as in scikit-learn.
            sides = np.full(len(by_class), -by_class[0] if binary else -1.0)
            sides[positive] = by_class[positive]
            steps = (schedule.eta * sides).take(labels)
            steps *= weights
            return PerceptronTrainer(
                design, steps, start[positive - binary], schedule, seed + positive, validation
            )

        def train(positive: int, pool: ThreadPool) -> bool:
            if positive > binary and now() > last_start:
                first = start[positive]
                results.setdefault(positive, Training(first, first, 1, outcome=Outcome.MAX_TIME))
                return False
            trainer = paused.pop(positive, None) or new_trainer(positive)
            reporter = Reporter(f"class {names[positive]!r}", bool(self.verbose))
            results[positive] = trainer.run(pool, reporter)
            if results[positive].outcome is Outcome.MAX_TIME:
                paused[positive] = trainer
            return positive in paused

        positives = range(binary, len(self.classes_))
        design.pool.share_out(train, positives, len(positives) if design.worth_threads else 1)
        ordered = [results[positive] for positive in positives]
        self._store(ordered, design.rows)
        return ordered

    def _store(self, results: list[Training], rows: int) -> None:
        coefs = np.array([result.coef for result in results])
        before = self._averaging
        self._averaging = None
        if self.average:
            self._averaging = {
                "last": coefs,
                "total": np.array([result.total for result in results])
                + (before["total"] if before else 0),
                "steps": np.array([[result.steps] for result in results])
                + (before["steps"] if before else 0),
            }
            coefs = self._averaging["total"] / self._averaging["steps"]
        self.coef_, self.intercept_ = coefs[:, :-1].copy(), coefs[:, -1].copy()
        self.n_iter_ = max(len(result.costs) for result in results)
        self.converged_ = all(result.outcome is Outcome.CONVERGED for result in results)
        self.gap_ = max(result.gain for result in results)
        self.t_ += self.n_iter_ * rows

        def added_up(histories: list[list[float]] | list[list[int]]) -> Array:
            # A class that has stopped keeps its last value.
            return np.sum(
                [[*past, *past[-1:] * (self.n_iter_ - len(past))] for past in histories if past],
                axis=0,
            )

        self.cost_history_ = appended(self.cost_history_, added_up([r.costs for r in results]))
        self.mistakes_history_ = appended(
            self.mistakes_history_, added_up([r.mistakes for r in results])
        )

    def _schedule(self, epochs: int) -> Schedule:
        alpha = float(self.alpha) if self.penalty else 0.0
        share = {"l2": 0.0, "l1": 1.0}.get(str(self.penalty), float(self.l1_ratio))
        return Schedule(
            eta=float(self.eta0),
            l2=(1 - share) * alpha,
            l1=share * alpha,
            fit_intercept=bool(self.fit_intercept),
            average=bool(self.average),
            shuffle=bool(self.shuffle),
            random_mistake=self.selection == "random_mistake",
            max_iter=int(epochs),
            tol=self.tol,
            patience=int(self.n_iter_no_change),
        )

    def _validation(self, labels: Array, weights: Array) -> Validation:
        splitter = StratifiedShuffleSplit(
            test_size=self.validation_fraction, random_state=self.random_state
        )
        held_out = np.zeros(len(labels), bool)
        held_out[next(splitter.split(labels, labels))[1]] = True
        if not weights[held_out].any():
            raise ValueError(
                "The sample weights of the validation rows are all zero. Try another random_state."
            )
        return Validation(held_out, weights)
