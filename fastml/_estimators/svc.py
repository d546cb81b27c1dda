"""The support vector classifiers."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fastml._arrays import Array
from fastml._dual.machines import (
    Classification,
    Machine,
    NuClassification,
)
from fastml._estimators.classifier import KernelClassifier
from fastml._estimators.kernel_machine import LANDMARK_RULES
from fastml._kernels.functions import UserKernel
from fastml._kernels.model import KernelFit
from fastml._linear.examples import Examples, Part, class_totals, weight_range
from fastml._multiclass.pairs import ClassCosts, ClassPairs, require_room_for_pairs
from fastml._nystrom.machines import OnLandmarks
from fastml._validation import parameters as rules
from fastml._validation.bounds import nu_bounds, weighted_bounds
from fastml._validation.labels import ClassWeight, class_weights, require_two_classes

if TYPE_CHECKING:
    from fastml._distributed.dual import OnPartitions


class SVC(KernelClassifier):
    """C-support vector classification, a stand-in for `sklearn.svm.SVC`.

    More than two classes are handled one against one. A `y` with several columns of 0 and 1 gives
    each row any number of labels.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a margin violation. `np.inf` asks for a hard margin.
    kernel : str or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian", "matern32" or "precomputed".
        A callable takes two sets of rows and returns their kernel matrix.
    degree : int, default=3
        Of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        "scale" is 1 / (features x variance of X), and "auto" is 1 / features.
    coef0 : float, default=0.0
        The constant in the polynomial and sigmoid kernels.
    shrinking : bool, default=True
        Whether to set aside settled rows for a while. It changes only the speed.
    probability : bool, default=False
        Calibrate `predict_proba` by cross-validation. `predict` then gives the likeliest class.
    tol : float, default=1e-3
        The largest violation of the optimality conditions, as in LIBSVM.
    cache_size : float, default=200
        Megabytes for kernel values. Unless it is set, an exact fit may take up to 2,048, or half
        the free memory.
    class_weight : dict or "balanced", default=None
        Multiplies `C` for each class.
    verbose : bool, default=False
        Print progress.
    max_iter : int, default=-1
        The most updates for each pair of classes, or -1 for no limit.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        One column per class, or one per pair of classes.
    break_ties : bool, default=False
        Break tied votes by the decision values, not in favour of the first class.
    random_state : int, RandomState or None, default=None
        Draws the landmarks, and the folds for `probability`. None is a fixed seed.
    max_time : float or None, default=None
        Seconds after which to return the best model so far, with a warning.
    warm_start : bool, default=False
        Start from the last fit, matching rows by their number. It changes only the speed.
    n_jobs : int or None, default=None
        Threads. None means this process's share of the cores, -1 all of them, and -2 all but one.
    n_landmarks : int or None, default=None
        Approximate the kernel through this many random rows, in time proportional to all rows.
        They become the support vectors, and `dual_coef_` has a row for each pair of classes.

    Attributes
    ----------
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_,
    probA_, probB_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        With scikit-learn's shapes and signs.
    converged_ : bool
        Whether every pair of classes met `tol`.
    gap_ : float
        The largest violation that is left, which `tol` bounds.
    gamma_ : float
        The number that `gamma` stood for, if the kernel has one.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastml import SVC
    >>> X, y = load_iris(return_X_y=True)
    >>> model = SVC(C=10).fit(X[::2], y[::2])
    >>> round(model.score(X[1::2], y[1::2]), 2)
    0.97
    >>> model.predict([[5.0, 3.4, 1.5, 0.2]])
    array([0])
    """

    __module__ = "fastml"
    _rules: ClassVar[dict[str, rules.Rule]] = {
        **KernelClassifier._rules,
        **LANDMARK_RULES,
        "C": rules.POSITIVE_OR_INFINITE,
    }
    _distributes = True

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | UserKernel = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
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
        warm_start: bool = False,
        n_jobs: int | None = None,
        n_landmarks: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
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
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.n_landmarks = n_landmarks

    def _machine(self, costs: Array, labels: Array) -> tuple[Machine, Array]:
        return Classification(), weighted_bounds(float(self.C), costs)

    def _solve_in_parts(
        self, examples: Examples, method: "OnLandmarks | OnPartitions"
    ) -> KernelFit:
        names, totals = class_totals(examples)
        present, by_class = totals > 0, np.zeros(len(names))
        by_class[present] = class_weights(self.class_weight, names[present], totals[present], names)
        kept = by_class > 0
        require_two_classes(np.count_nonzero(kept))
        weighted_bounds(float(self.C), np.outer(by_class[kept], weight_range(examples)))
        self.classes_, self.class_weight_ = names[kept], by_class[kept]
        calibration = None
        if self._calibrates:
            assert isinstance(examples, Part)
            labels = np.where(kept, kept.cumsum() - 1, -1)[examples.y]
            require_room_for_pairs(
                len(self.classes_), len(labels), len(self.classes_) * len(labels)
            )
            calibration = self._calibration(ClassPairs(labels, self.classes_), examples.weights)
        return method.classification(ClassCosts(names, float(self.C) * by_class), calibration)


class NuSVC(KernelClassifier):
    """Nu-support vector classification, a stand-in for `sklearn.svm.NuSVC`.

    Parameters
    ----------
    nu : float, default=0.5
        For each pair of classes, at most this share of the weight violates the margin, and at
        least this share is support vectors.

    Notes
    -----
    The other parameters and the attributes are those of `fastml.SVC`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastml import NuSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> model = NuSVC(nu=0.2).fit(X, y)
    >>> len(model.support_) >= 0.2 * len(X)
    True
    """

    __module__ = "fastml"
    _usual_causes = "A nu under the share of rows that overlap makes a fit hard; raise it."
    _rules: ClassVar[dict[str, rules.Rule]] = {**KernelClassifier._rules, "nu": rules.NU}

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | UserKernel = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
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
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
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
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _machine(self, costs: Array, labels: Array) -> tuple[Machine, Array]:
        return NuClassification(float(self.nu)), nu_bounds(self.nu, costs, labels, self.classes_)
