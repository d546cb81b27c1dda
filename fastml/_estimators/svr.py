"""The support vector regressors."""

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from numpy.typing import ArrayLike
from sklearn.utils import Tags

from fastml._arrays import Array, MatrixLike
from fastml._dual.machines import (
    Machine,
    NuRegression,
    Regression,
)
from fastml._estimators.kernel_machine import LANDMARK_RULES, KernelMachine
from fastml._estimators.lazy import Regressor, by_partition
from fastml._kernels.functions import UserKernel
from fastml._kernels.model import KernelFit
from fastml._linear.examples import Examples, weight_range
from fastml._multiclass.exact import ExactProblem, Statement
from fastml._multiclass.pairs import ClassPairs
from fastml._nystrom.machines import OnLandmarks
from fastml._runtime.threads import ThreadPool
from fastml._validation import parameters as rules
from fastml._validation.arrays import as_numbers, as_targets
from fastml._validation.bounds import weighted_bounds

if TYPE_CHECKING:
    from fastml._distributed.dual import OnPartitions


class KernelRegressor(Regressor, KernelMachine):
    _rules: ClassVar[dict[str, rules.Rule]] = {
        **KernelMachine._rules,
        "C": rules.POSITIVE._replace(
            description="a finite number > 0 (regression has no hard margin)"
        ),
    }
    C: float

    @by_partition
    def predict(self, X: MatrixLike) -> Array:
        """The fitted function's value at each row; with several targets, a column for each."""
        values = self._decisions(X)
        return values.ravel() if values.shape[1] == 1 else values

    def _read_targets(self, y: ArrayLike, rows: int) -> Array:
        return as_numbers(self, as_targets(self, y, rows))

    def _state_problem(self, y: Array, rows: Array, weights: Array, pool: ThreadPool) -> Statement:
        problem = ExactProblem(self._machine(), ClassPairs.single(len(rows), "regression"), y[rows])
        return Statement(problem, weighted_bounds(float(self.C), weights))

    @abstractmethod
    def _machine(self) -> Machine: ...

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class SVR(KernelRegressor):
    """Epsilon-support vector regression, a stand-in for `sklearn.svm.SVR`.

    A `y` with several columns is that many targets.

    Parameters
    ----------
    C : float, default=1.0
        The cost of each unit of error beyond `epsilon`. It must be finite.
    epsilon : float, default=0.1
        Errors up to this size, in the target's units, cost nothing.
    kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter, max_time,
    warm_start, n_jobs, n_landmarks, random_state
        As for `fastml.SVC`.

    Attributes
    ----------
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_, n_iter_, fit_status_,
    shape_fit_, n_features_in_, feature_names_in_
        With scikit-learn's shapes and signs.
    converged_, gap_, gamma_
        As for `fastml.SVC`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml import SVR
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> model = SVR(C=10, epsilon=0.01).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[1.57], [4.71]]).round(1)
    array([ 1., -1.])
    """

    __module__ = "fastml"
    _rules: ClassVar[dict[str, rules.Rule]] = {
        **KernelRegressor._rules,
        **LANDMARK_RULES,
        "epsilon": rules.NON_NEGATIVE,
    }
    _distributes = True

    def __init__(
        self,
        *,
        kernel: str | UserKernel = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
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
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def _machine(self) -> Machine:
        return Regression(float(self.epsilon))

    def _solve_in_parts(
        self, examples: Examples, method: "OnLandmarks | OnPartitions"
    ) -> KernelFit:
        weighted_bounds(float(self.C), weight_range(examples))
        return method.regression(float(self.C), float(self.epsilon))


class NuSVR(KernelRegressor):
    """Nu-support vector regression, a stand-in for `sklearn.svm.NuSVR`.

    Parameters
    ----------
    nu : float, default=0.5
        Sets the tube's width so that at most this share of the rows lies outside it.

    Notes
    -----
    The other parameters and the attributes are those of `fastml.SVR`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml import NuSVR
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> model = NuSVR(nu=0.2, C=10).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[1.57], [4.71]]).round(1)
    array([ 1., -1.])
    """

    __module__ = "fastml"
    _rules: ClassVar[dict[str, rules.Rule]] = {**KernelRegressor._rules, "nu": rules.NU}

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: str | UserKernel = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = rules.DEFAULT_CACHE_SIZE,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.nu = nu
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _machine(self) -> Machine:
        return NuRegression(float(self.nu))
