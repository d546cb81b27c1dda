"""What the kernel machines share in a fit: validate, state the problem, solve and store."""

import copy
import warnings
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._arrays import (
    Array,
    Matrix,
    MatrixLike,
    UserInput,
    count_rows,
    is_dask,
)
from fastml._dual.problem import Settings, cache_bytes
from fastml._dual.starts import after_change_of_bounds
from fastml._estimators.fitting import USUAL_CAUSES
from fastml._estimators.kernel_predictor import SupportVectorPredictor
from fastml._estimators.lazy import refuse_on_dask
from fastml._estimators.parts import read_examples
from fastml._kernels.functions import FUNCTIONS, Kernel, has_gamma, is_named
from fastml._kernels.model import KernelFit
from fastml._kernels.training_set import TrainingSet
from fastml._linear.examples import Examples
from fastml._multiclass.exact import Statement
from fastml._multiclass.targets import fit_targets, joined
from fastml._nystrom.machines import OnLandmarks
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool
from fastml._validation import parameters as rules
from fastml._validation.arrays import (
    as_targets,
    as_weights,
    columns_of,
    estimator_table,
    has_several_columns,
    refuse_dask,
)
from fastml._validation.kernels import kernel_input, resolve_gamma
from fastml._validation.scaling import ColumnScales

if TYPE_CHECKING:
    from fastml._distributed.dual import OnPartitions

_TINY_TOL = 1e-9  # near what float64 can certify
LANDMARK_RULES = {
    "n_landmarks": rules.integer_from(1).otherwise(rules.NONE),
    "random_state": rules.RANDOM_STATE,
}


class Fitted(NamedTuple):
    fit: KernelFit
    shape: tuple[int, ...]  # of the training input
    scales: Callable[[], ColumnScales]  # of its columns, should a warning need them


class KernelMachine(SupportVectorPredictor):
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "kernel": rules.one_of(*FUNCTIONS, "precomputed").otherwise(rules.CALLABLE),
        "degree": rules.integer_from(0),
        "gamma": rules.one_of("scale", "auto").otherwise(rules.NON_NEGATIVE),
        "coef0": rules.FINITE,
        "tol": rules.POSITIVE,
        "shrinking": rules.BOOLEAN,
        "cache_size": rules.POSITIVE,
        "verbose": rules.VERBOSE,
        "max_iter": rules.integer_from(-1),
        "max_time": rules.MAX_TIME,
        "warm_start": rules.BOOLEAN,
        "n_jobs": rules.N_JOBS,
    }
    _distributes = False
    _usual_causes = USUAL_CAUSES
    degree: int
    gamma: float | str
    coef0: float
    shrinking: bool
    cache_size: float
    verbose: bool | int
    warm_start: bool

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. If this fails or is interrupted, the estimator stays as it was.

        A `sample_weight` of 2 equals repeating the row, and 0 removing it.
        """
        with self._fitting(), ThreadPool(self.n_jobs, self.max_time) as pool:
            if has_several_columns(y):
                solve = self._fit_several
            else:
                in_parts = self._landmarks or (is_dask(X) and self._distributes)
                solve = self._fit_in_parts if in_parts else self._fit_exactly
            fit, shape, scales = solve(X, y, sample_weight, pool)
            self._store(fit, shape)
            cause = "" if self.converged_ else self._likely_cause(fit, scales)
        self._warn_of(fit.outcomes, cause)
        return self

    @abstractmethod
    def _state_problem(self, y: Array, rows: Array, weights: Array, pool: ThreadPool) -> Statement:
        """`weights` are for `rows` alone, and `y` for all."""

    def _solve_in_parts(
        self, examples: Examples, method: "OnLandmarks | OnPartitions"
    ) -> KernelFit:
        raise NotImplementedError

    def _read_targets(self, y: ArrayLike, rows: int) -> Array:
        return as_targets(self, y, rows)

    def _fit_exactly(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None, pool: ThreadPool
    ) -> Fitted:
        last_classes = getattr(self, "classes_", ())
        X = kernel_input(self, self.kernel, X, fitting=True)
        y = self._read_targets(y, count_rows(X))
        rows = pool.nonzero_places(weights := as_weights(sample_weight, len(y)))
        statement = self._state_problem(y, rows, pool.elementwise(weights.take, rows), pool)
        training = self._training_set(X, rows, weights, statement, pool)
        warm = self.warm_start and np.array_equal(last_classes, getattr(self, "classes_", ()))
        start = self._last_coefficients(rows, statement) if warm else None
        return self._fitted_to(X, weights, statement.fit(training, self._settings(), pool, start))

    def _fit_several(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None, pool: ThreadPool
    ) -> Fitted:
        """For a `y` with a column for each target or label."""
        if is_dask(X):
            raise ValueError("On Dask data, y must have one column. Fit each target in turn.")
        if self._landmarks:
            X = estimator_table(self, X, fitting=True, keep_float32=True)
        else:
            X = kernel_input(self, self.kernel, X, fitting=True)
        columns = [self._read_targets(column, count_rows(X)) for column in columns_of(y)]
        weights = as_weights(sample_weight, count_rows(X))
        return self._fitted_to(
            X, weights, joined(self._solve_columns(X, columns, weights, pool), X)
        )

    def _solve_columns(
        self, X: MatrixLike, columns: list[Array], weights: Array, pool: ThreadPool
    ) -> list[KernelFit]:
        if self._landmarks:
            return self._solve_on_landmarks(X, columns, weights, pool)
        rows = pool.nonzero_places(weights)
        statements = [self._state_problem(column, rows, weights[rows], pool) for column in columns]
        training = self._training_set(X, rows, weights, statements[0], pool)
        return fit_targets(statements, training, self._settings(), pool)

    def _solve_on_landmarks(
        self, X: Matrix, columns: list[Array], weights: Array, pool: ThreadPool
    ) -> list[KernelFit]:
        fits: list[KernelFit] = []

        def work(y: Array, share: ThreadPool) -> None:  # a copy, since X has lost its names
            fits.append(copy.copy(self)._fit_in_parts(X, y, weights, share).fit)

        pool.share_out(work, columns, 1)
        return fits

    def _training_set(
        self, X: UserInput, rows: Array, weights: Array, statement: Statement, pool: ThreadPool
    ) -> TrainingSet:
        def gamma() -> float:
            used, own = (X, weights) if len(rows) == len(weights) else (X[rows], weights[rows])
            names = getattr(self, "feature_names_in_", None)
            return resolve_gamma(self.gamma, used, own, names, pool)

        is_centred = statement.problem.machine.sums_to_zero
        training = TrainingSet.of(self._kernel(gamma), X, rows, pool, centred=is_centred)
        training.warn_if_asymmetric()
        return training

    def _fitted_to(self, X: MatrixLike, weights: Array, fit: KernelFit) -> Fitted:
        scales = partial(ColumnScales.of, X, weights, getattr(self, "feature_names_in_", None))
        return Fitted(fit, getattr(X, "shape", weights.shape), scales)

    def _fit_in_parts(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None, pool: ThreadPool
    ) -> Fitted:
        named, hard = is_named(self.kernel), getattr(self, "C", 1) == np.inf
        if not self._distributes:
            refuse_dask(X, self)
        refuse_on_dask(
            self, X, kernel=not named, C=hard, warm_start=self.warm_start,
            probability=getattr(self, "_calibrates", False),
        )  # fmt: skip
        if hard or not named:
            raise ValueError("n_landmarks needs a named kernel and a finite C.")
        examples, rows = read_examples(self, X, y, sample_weight, pool)
        width, names = examples.design.features, getattr(self, "feature_names_in_", None)
        scales = cache(partial(ColumnScales.of_parts, examples, names))  # a pass over all rows

        def gamma() -> float:
            if self.gamma == "scale":
                return scales().gamma()
            return 1 / width if self.gamma == "auto" else float(self.gamma)

        kernel, settings = self._kernel(gamma), self._settings(in_parts=True)
        if not self._landmarks:
            from fastml._distributed.dual import OnPartitions  # imports Dask

            fit = self._solve_in_parts(examples, OnPartitions(examples, kernel, settings))
            return Fitted(fit, (rows, width), scales)
        for_pairs = self._settings().cache_bytes  # few rows a class, so memory is not strained
        method = OnLandmarks(examples, kernel, settings, self._landmarks, self._seed(), for_pairs)
        fit = self._solve_in_parts(examples, method)
        if method.squares_the_scales and (fault := scales().fault()):
            warnings.warn(
                f"The landmarks may have lost the smaller columns in rounding: {fault}. "
                "Scale the columns, for example with StandardScaler.",
                stacklevel=2,
            )
        return Fitted(fit, (rows, width), scales)

    @property
    def _landmarks(self) -> int:
        return int(getattr(self, "n_landmarks", None) or 0)

    def _kernel(self, gamma: Callable[[], float]) -> Kernel:
        value = gamma() if has_gamma(self.kernel) else 0.0
        return Kernel(self.kernel, value, int(self.degree), float(self.coef0))

    def _settings(self, *, in_parts: bool = False) -> Settings:
        """Fits in parts are for data that strains memory, so their default cache does not grow."""
        is_unset = self.cache_size is rules.DEFAULT_CACHE_SIZE and not in_parts
        return Settings(
            tol=float(self.tol),
            max_iter=int(self.max_iter),
            shrinking=bool(self.shrinking),
            cache_bytes=cache_bytes(None if is_unset else float(self.cache_size)),
            verbose=bool(self.verbose),
        )

    def _last_coefficients(self, rows: Array, statement: Statement) -> Array | None:
        """The last exact fit's, as slots x rows, moved along with any change of C."""
        if "_model" not in vars(self) or self._model.on_landmarks:
            return None
        known = self._current_model().coefficients
        pairs = statement.problem.pairs
        if known.shape != (pairs.slots, len(self.support_)):  # edited, or for several targets
            return None
        table = np.zeros((len(known), 1 + max(rows[-1], self.support_.max(initial=0))))
        table[:, self.support_] = known
        ratio = float(getattr(self, "C", 1)) / self._fitted_C
        return pairs.sign * after_change_of_bounds(table[:, rows], statement.bounds, ratio)

    def _likely_cause(self, fit: KernelFit, scales: Callable[[], ColumnScales]) -> str:
        if Outcome.MAX_TIME in fit.outcomes and (idle := np.count_nonzero(fit.iterations == 0)):
            return f"{idle:,} of the {len(fit.iterations):,} pairs of classes had no time at all."
        if Outcome.MAX_TIME in fit.outcomes and fit.gap == np.inf:
            return "There was no time for a pass over all rows, so it was fitted to a sample."
        with suppress(ValueError):  # values that cannot be squared must not cost the model
            if is_named(self.kernel) and (fault := scales().fault()):
                return f"The likely cause is that {fault}; try StandardScaler."
        if Outcome.STALLED not in fit.outcomes:
            return self._usual_causes
        if self.tol < _TINY_TOL:
            return "The likely cause is the tiny tol."
        if self.kernel == "poly":
            return "The likely cause is huge kernel values; centre and scale the data, or lower C."
        if not hasattr(self, "C"):
            return "The likely cause is a margin too thin for float64; raise nu or gamma."
        return "The likely cause is a C too large for the scale of the data; lower it."
