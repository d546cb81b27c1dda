"""Outlier and novelty detection."""

from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from fastml._arrays import Array, MatrixLike, read_only
from fastml._dual.machines import (
    Novelty,
)
from fastml._estimators.kernel_machine import LANDMARK_RULES, KernelMachine
from fastml._estimators.lazy import by_partition
from fastml._kernels.functions import UserKernel
from fastml._kernels.model import KernelFit
from fastml._linear.examples import Examples
from fastml._multiclass.exact import ExactProblem, Statement
from fastml._multiclass.pairs import ClassPairs
from fastml._nystrom.machines import OnLandmarks
from fastml._runtime.threads import ThreadPool
from fastml._validation import parameters as rules

if TYPE_CHECKING:
    from fastml._distributed.dual import OnPartitions


class OneClassSVM(OutlierMixin, KernelMachine):
    """Unsupervised outlier detection, a stand-in for `sklearn.svm.OneClassSVM`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the training rows are called outliers.
    kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter, max_time,
    warm_start, n_jobs, n_landmarks, random_state
        As for `fastml.SVC`.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        The `score_samples` below which a row is an outlier. Rows on the margin are inliers.

    Notes
    -----
    The other attributes are those of `fastml.SVR`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml import OneClassSVM
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> OneClassSVM(nu=0.1, gamma=0.1).fit(X).predict([[0, 0], [6, 6]])
    array([ 1, -1])
    """

    __module__ = "fastml"
    _usual_causes = "Unscaled data or a tiny tol make a fit hard; try StandardScaler."
    _rules: ClassVar[dict[str, rules.Rule]] = {
        **KernelMachine._rules,
        **LANDMARK_RULES,
        "nu": rules.NU,
    }

    def __init__(
        self,
        *,
        kernel: str | UserKernel = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = rules.DEFAULT_CACHE_SIZE,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        n_landmarks: int | None = None,
        random_state: rules.RandomState = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.nu = nu
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the region where the rows lie. `y` is ignored."""
        return super().fit(X, None, sample_weight)  # type: ignore[arg-type]

    @property
    def offset_(self) -> Array:
        return read_only(-np.asarray(self.intercept_))

    @by_partition
    def decision_function(self, X: MatrixLike) -> Array:
        """Negative for outliers."""
        return self._decisions(X).ravel()

    @by_partition
    def score_samples(self, X: MatrixLike) -> Array:
        """`decision_function` plus `offset_`: the lower, the more unusual."""
        return self.decision_function(X) + self.offset_

    @by_partition
    def predict(self, X: MatrixLike) -> Array:
        """1 for inliers and -1 for outliers."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _read_targets(self, y: ArrayLike, rows: int) -> Array:
        return np.zeros(rows)

    def _state_problem(self, y: Array, rows: Array, weights: Array, pool: ThreadPool) -> Statement:
        pairs = ClassPairs.single(len(rows), "novelty")
        return Statement(ExactProblem(Novelty(float(self.nu)), pairs, y[rows]), weights)

    def _solve_in_parts(
        self, examples: Examples, method: "OnLandmarks | OnPartitions"
    ) -> KernelFit:
        assert isinstance(method, OnLandmarks)
        return method.novelty(float(self.nu))
