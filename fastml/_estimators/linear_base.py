"""What the linear models share: input that is not copied, and prediction from `coef_`."""

import math
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.validation import check_is_fitted

from fastml._algebra._loops.matrices import add_intercepts
from fastml._algebra.linear_scores import LinearScores
from fastml._arrays import Array, Matrix, MatrixLike, UserInput, read_only
from fastml._estimators.fitting import Estimator
from fastml._estimators.lazy import Classifier, by_partition
from fastml._migrations import State
from fastml._validation.arrays import estimator_table
from fastml._validation.sparse_input import checked_csr, user_csr


class LinearModel(Estimator):
    coef_: Any  # fitted, made sparse, or assigned by the user in whatever form
    intercept_: Array | float
    n_jobs: int | None
    random_state: int | np.random.RandomState | None

    def _scores(self, X: MatrixLike) -> Array:
        """Shape (rows, outputs)."""
        if "coef_" not in vars(self):
            check_is_fitted(self, "coef_")
        X = estimator_table(self, X, fitting=False, keep_float32=True)
        weights, intercepts = self._weights(), np.asarray(self.intercept_, np.float64).ravel()
        if weights.shape[1:] != X.shape[1:] or len(intercepts) not in (1, weights.shape[0]):
            raise ValueError(
                f"X has {X.shape[1]} features, but coef_ has shape {np.shape(self.coef_)} and "
                f"intercept_ has {len(intercepts)} value(s)."
            )
        if not add_intercepts(scores := LinearScores(weights)(X), read_only(intercepts)):
            raise ValueError("The model's scores overflow float64. Scale the data.")
        return scores

    def _weights(self) -> Matrix:
        """`coef_`, whatever the user has assigned to it, as compiled code may read it."""
        if not isinstance(self.coef_, np.ndarray) and sp.issparse(self.coef_):
            return checked_csr(self.coef_)
        return np.array(self.coef_, np.float64, copy=None, ndmin=2)

    def __getstate__(self) -> State:
        state = super().__getstate__()
        if "coef_" not in state:
            return state
        # What was assigned, not fitted, takes the form that a fit gives it.
        width = state.setdefault("n_features_in_", np.shape(self.coef_)[-1])
        if "classes_" in state:
            state["classes_"] = np.asarray(self.classes_)
        if sp.issparse(self.coef_):
            state["coef_"] = user_csr(self.coef_).astype(np.float64, copy=False)
        else:
            coef = np.asarray(self.coef_, np.float64)
            is_one_row = "classes_" not in state and coef.size == width
            state["coef_"] = coef.ravel() if is_one_row else np.atleast_2d(coef)
        if not isinstance(intercept := state.get("intercept_", 0.0), float):
            intercept = np.ravel(intercept).astype(np.float64)
            is_shared = len(intercept) == 1 and math.prod(state["coef_"].shape) != width
            is_scalar = is_shared or np.ndim(self.intercept_) == 0
            state["intercept_"] = float(intercept[0]) if is_scalar else intercept
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearClassifier(Classifier, LinearModel):
    classes_: Array

    @by_partition
    def decision_function(self, X: MatrixLike) -> Array:
        """Shape (rows,) for two classes, where positive means the second; else (rows, classes)."""
        scores = self._scores(X)
        return scores.ravel() if scores.shape[1] == 1 else scores

    @by_partition
    def predict(self, X: MatrixLike) -> Array:
        """The class with the highest score, for each row."""
        scores, classes = self.decision_function(X), np.asarray(self.classes_)
        if len(classes) != (2 if scores.ndim == 1 else scores.shape[1]):
            raise ValueError(
                f"classes_ has {len(classes)} entries, but coef_ has shape {np.shape(self.coef_)}."
            )
        return classes.take(
            (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        )

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which saves memory after an L1 penalty."""
        check_is_fitted(self, "coef_")
        self.coef_ = user_csr(self.coef_)
        return self

    def densify(self) -> Self:
        """Undo `sparsify`."""
        check_is_fitted(self, "coef_")
        self.coef_ = self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_
        return self


def stacked_coefs(coef: UserInput, intercept: ArrayLike, outputs: int, features: int) -> Array:
    """Weights and intercept side by side, to start a fit from."""
    coef = np.atleast_2d(coef.toarray() if sp.issparse(coef) else np.asarray(coef, np.float64))
    if coef.shape != (outputs, features) or np.size(intercept) not in (1, outputs):
        raise ValueError(
            f"To continue from given weights, they must have shape {(outputs, features)} and "
            f"{outputs} intercepts; got {coef.shape} and {np.size(intercept)}. "
            "Have the classes or features changed?"
        )
    coefs = np.column_stack([coef, np.broadcast_to(np.ravel(intercept), outputs)])
    assert_all_finite(coefs, input_name="the starting weights")
    return coefs


def appended(history: Array, values: Array) -> Array:
    """`history` and then `values`, in spare room if there is any, so that streams stay linear."""
    space, used, size = history.base, len(history), len(history) + len(values)
    # Spare room holds -1, which no cost or count is; a copy of the model may have taken it.
    if not (
        isinstance(space, np.ndarray)
        and space.ndim == 1
        and len(space) >= size
        and space[used] == -1
    ):
        space = np.full(2 * size, -1, history.dtype)
        space[:used] = history
    space[used:size] = values
    return space[:size]
