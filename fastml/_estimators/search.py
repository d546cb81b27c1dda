"""Cross-validated search for C, gamma and epsilon."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if

from fastml._arrays import Array, MatrixLike, UserInput
from fastml._estimators.lazy import Classifier, Regressor
from fastml._estimators.search_base import Search
from fastml._estimators.svc import SVC
from fastml._estimators.svr import SVR
from fastml._kernels.functions import UserKernel
from fastml._multiclass.pairs import ClassPairs, require_room_for_pairs
from fastml._search.grid_fits import Fold
from fastml._search.grids import Axis
from fastml._search.scales import CS, EPSILONS, REGRESSION_CS
from fastml._validation import parameters as rules
from fastml._validation.labels import ClassWeight, encode_labels, weighted_classes


class SVCCV(Classifier, Search):
    """`GridSearchCV` over an `SVC`, with the work shared between settings and folds.

    Parameters
    ----------
    Cs : list of float, default=None
        None means 0.1, 1, ..., 1000.
    gammas : list of float, "scale" or "auto", default=None
        None means five values, four times apart, around one over the rows' typical distance.
        A kernel without a gamma ignores them.
    cv : int, splitter or list of (train, test), default=None
        None means five stratified folds.
    scoring : str or callable, default=None
        Any one scikit-learn scorer. None means accuracy.
    preprocessor : transformer, default=None
        Fitted afresh on each fold's training rows. `best_estimator_` is then a Pipeline.
    max_time : float or None, default=None
        Seconds after which settings are left untried, with a warning. The refit gets as long again.
    probability : bool, default=False
        Calibrate the refitted model. The search scores uncalibrated ones.
    kernel, degree, coef0, shrinking, tol, cache_size, class_weight, verbose, max_iter,
    decision_function_shape, break_ties, random_state, n_jobs
        As for `fastml.SVC`.

    Attributes
    ----------
    cv_results_, best_params_, best_score_, best_index_, best_estimator_, n_splits_, refit_time_,
    scorer_, classes_, n_features_in_, feature_names_in_
        As in `GridSearchCV`.
    converged_, gap_
        Over all fits.
    gamma_ : float
        That of the refitted model.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastml import SVCCV
    >>> X, y = load_iris(return_X_y=True)
    >>> search = SVCCV(Cs=[0.01, 1], gammas=[0.001, 0.5]).fit(X, y)
    >>> search.best_params_
    {'C': 1, 'gamma': 0.5}
    """

    __module__ = "fastml"
    _estimator = SVC
    _rules: ClassVar[dict[str, rules.Rule]] = {
        **Search._rules_for(SVC),
        "random_state": rules.RANDOM_STATE,
    }

    def __init__(
        self,
        *,
        Cs: Sequence[float] | Array | None = None,
        gammas: Sequence[float | str] | Array | None = None,
        kernel: str | UserKernel = "rbf",
        cv: UserInput = None,
        scoring: str | Callable[..., float] | None = None,
        preprocessor: BaseEstimator | None = None,
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = rules.DEFAULT_CACHE_SIZE,
        class_weight: ClassWeight = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: rules.RandomState = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.kernel = kernel
        self.cv = cv
        self.scoring = scoring
        self.preprocessor = preprocessor
        self.degree = degree
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.max_time = max_time
        self.n_jobs = n_jobs

    @property
    def classes_(self) -> Array:
        return self.best_estimator_.classes_

    def decision_function(self, X: MatrixLike) -> Array:
        """That of `best_estimator_`."""
        return self._best().decision_function(X)

    @available_if(lambda self: rules.is_set(self.probability))
    def predict_proba(self, X: MatrixLike) -> Array:
        """That of `best_estimator_`. Needs `probability=True`."""
        return self._best().predict_proba(X)

    @available_if(lambda self: rules.is_set(self.probability))
    def predict_log_proba(self, X: MatrixLike) -> Array:
        """The logarithm of `predict_proba`."""
        return self._best().predict_log_proba(X)

    def _axes(self, y: Array, weights: Array) -> dict[str, Axis]:
        return {"C": CS.tolist() if self.Cs is None else list(self.Cs)}

    def _folds(self, splits: list[tuple[Array, Array]], y: Array, weights: Array) -> list[Fold]:
        names, everyone = encode_labels(y)
        require_room_for_pairs(
            len(names), len(y), len(names) * len(y) * len(self._axes(y, weights)["C"])
        )
        folds: list[Fold] = []
        known: dict[bytes, ClassPairs] = {}
        for number, (train, test) in enumerate(splits):
            counted = np.bincount(train, minlength=len(y)) * weights
            rows, costs = np.flatnonzero(counted), np.zeros(len(y))
            try:
                classes, by_class, _, costs[rows] = weighted_classes(
                    self.class_weight, y, rows, counted[rows]
                )
            except ValueError as error:
                raise ValueError(f"Fold {number} cannot be trained. {error}") from error
            kept = np.isin(names, classes)
            if kept.tobytes() not in known:
                labels = np.where(kept, np.cumsum(kept) - 1, -1)[everyone]
                known[kept.tobytes()] = ClassPairs(labels, classes)
            folds.append(Fold(train, test, known[kept.tobytes()], costs, by_class))
        return folds


class SVRCV(Regressor, Search):
    """`GridSearchCV` over an `SVR`, with the work shared between settings and folds.

    Parameters
    ----------
    Cs : list of float, default=None
        None means 0.1, 1, 10 and 100 times the target's standard deviation.
    epsilons : list of float, default=None
        None means 0.01 and 0.1 times that deviation.
    cv : int, splitter or list of (train, test), default=None
        None means five folds.
    scoring : str or callable, default=None
        None means R².

    Notes
    -----
    The other parameters and the attributes are those of `fastml.SVCCV`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml import SVRCV
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> X = np.random.default_rng(0).permutation(X)  # the folds are not shuffled
    >>> search = SVRCV(Cs=[10], gammas=[0.001, 1], epsilons=[0.01]).fit(X, np.sin(X[:, 0]))
    >>> search.best_params_["gamma"]
    1
    """

    __module__ = "fastml"
    _estimator = SVR
    _rules: ClassVar[dict[str, rules.Rule]] = {
        **Search._rules_for(SVR),
        "epsilons": rules.grid_of(rules.NON_NEGATIVE),
    }

    def __init__(
        self,
        *,
        Cs: Sequence[float] | Array | None = None,
        gammas: Sequence[float | str] | Array | None = None,
        epsilons: Sequence[float] | Array | None = None,
        kernel: str | UserKernel = "rbf",
        cv: UserInput = None,
        scoring: str | Callable[..., float] | None = None,
        preprocessor: BaseEstimator | None = None,
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = rules.DEFAULT_CACHE_SIZE,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.epsilons = epsilons
        self.kernel = kernel
        self.cv = cv
        self.scoring = scoring
        self.preprocessor = preprocessor
        self.degree = degree
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.max_time = max_time
        self.n_jobs = n_jobs

    def _axes(self, y: Array, weights: Array) -> dict[str, Axis]:
        deviation = float(np.sqrt(np.cov(y, aweights=weights, bias=True))) or 1.0
        return {
            "C": (deviation * REGRESSION_CS).tolist() if self.Cs is None else list(self.Cs),
            "epsilon": (deviation * EPSILONS).tolist()
            if self.epsilons is None
            else list(self.epsilons),
        }

    def _folds(self, splits: list[tuple[Array, Array]], y: Array, weights: Array) -> list[Fold]:
        pairs = ClassPairs.single(len(y), "regression")
        return [
            Fold(train, test, pairs, np.bincount(train, minlength=len(y)) * weights)
            for train, test in splits
        ]
