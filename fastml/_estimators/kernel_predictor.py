"""A kernel machine once it is fitted: its attributes, its decision values and its stored state."""

from abc import ABCMeta, abstractmethod
from operator import is_

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._arrays import Array, Matrix, MatrixLike, as_dense, frozen, read_only
from fastml._estimators import model_attributes
from fastml._estimators.fitting import Estimator, seed_from
from fastml._kernels.functions import UserKernel, has_gamma
from fastml._kernels.model import KernelFit, KernelModel
from fastml._migrations import State
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool
from fastml._validation.kernels import kernel_input
from fastml._validation.sparse_input import user_csr


class KernelPredictor(Estimator, metaclass=ABCMeta):
    """Holds a `KernelModel`, and predicts from it."""

    kernel: str | UserKernel
    n_jobs: int | None

    @abstractmethod
    def _current_model(self) -> KernelModel:
        """The fitted model, or the one that edits to its attributes have made of it."""

    @property
    def gamma_(self) -> float:
        """The number that `gamma` stood for in the fit. Only for kernels that have one."""
        if not has_gamma((kernel := self._current_model().kernel).kind):
            raise AttributeError("gamma_ is only available for kernels that have a gamma")
        return float(kernel.gamma)

    def _seed(self) -> int:
        """A fixed default makes fits repeatable."""
        return seed_from(vars(self).get("random_state") or 0)

    def _decisions(self, X: MatrixLike) -> Array:
        model = self._current_model()
        X = kernel_input(self, model.kernel.kind, X, fitting=False)
        with ThreadPool(self.n_jobs) as pool:
            return model.decisions(X, pool)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags


class SupportVectorPredictor(KernelPredictor):
    """With the attributes of scikit-learn's SVMs."""

    intercept_: Array

    def _store(self, fit: KernelFit, shape: tuple[int, ...]) -> None:
        """`shape` is that of the training input."""
        self.shape_fit_ = shape
        self.support_: Array = fit.support.astype(np.int32 if shape[0] < 2**31 else np.int64)
        self._set_attributes(fit.model)
        is_single = len(fit.model.class_sizes) == len(fit.iterations) == 1
        self.n_iter_ = int(fit.iterations[0]) if is_single else fit.iterations
        self.converged_, self.gap_ = fit.outcomes == {Outcome.CONVERGED}, fit.gap
        self.fit_status_ = int(not self.converged_)
        self._fitted_C: float = float(getattr(self, "C", 1))

    def _set_attributes(self, model: KernelModel) -> None:
        self.__dict__.update(model_attributes.attributes_of(model))
        if model.kernel.kind == "precomputed":
            self.support_ = read_only(np.array(self.support_))
        self._model, self._attributes_set = model, model_attributes.watched(vars(self))

    def _current_model(self) -> KernelModel:
        if "_model" not in vars(self):
            check_is_fitted(self, "_model")
        unchanged = list(map(is_, model_attributes.watched(vars(self)), self._attributes_set))
        if not all(unchanged):
            state = model_attributes.kernel_state(self._model)
            if not all(unchanged[:3] + unchanged[5:]):  # more than the intercepts and row numbers
                state["weights"] = None
            self._set_attributes(model_attributes.model_from(vars(self), state))
        return self._model

    @property
    def coef_(self) -> Matrix:
        """The features' weights, one row per binary problem. Only for `kernel="linear"`."""
        model = self._current_model() if self.kernel == "linear" else None
        if model is None or model.weights is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        if sp.issparse(model.support_vectors):
            return frozen(user_csr(model.weights))
        return frozen(as_dense(model.weights))

    def __getstate__(self) -> State:
        if "_model" not in vars(self):
            return super().__getstate__()
        kernel = model_attributes.kernel_state(model := self._current_model())
        kernel["weights"] = model_attributes.weights_to_store(model)
        state = super().__getstate__()
        del state["_model"], state["_attributes_set"]
        return state | {"_kernel_state": kernel}

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if kernel := self.__dict__.pop("_kernel_state", None):
            self._set_attributes(model_attributes.model_from(vars(self), kernel))
