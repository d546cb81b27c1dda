"""How estimators answer Dask collections. Dask is imported only if the user has brought one."""

from collections.abc import Callable
from functools import wraps

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from fastml._arrays import MatrixLike, UserInput, is_dask


def by_partition(method: Callable[[UserInput, UserInput], UserInput]) -> Callable[..., UserInput]:
    """Lets a method that answers for each row of X answer a Dask collection with a lazy array."""

    @wraps(method)
    def answer(self: BaseEstimator, X: MatrixLike) -> UserInput:
        if not is_dask(X):
            return method(self, X)
        from fastml._distributed.collections import lazily

        return lazily(self, method.__name__, X)

    return answer


def refuse_on_dask(estimator: BaseEstimator, X: MatrixLike, **unwanted: object) -> None:
    """`unwanted` tells, for some parameters, whether their values cannot be distributed."""
    for name, refused in unwanted.items():
        if refused and is_dask(X):
            raise ValueError(
                f"{type(estimator).__name__} cannot train on Dask data with "
                f"{name}={getattr(estimator, name)!r}. Change it or, if the data fits on one "
                "machine, pass X.compute() or drop --scheduler."
            )


def _scored(
    metric: Callable[..., float],
    predicted: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
) -> float:
    if any(map(is_dask, (predicted, y, sample_weight))):
        from fastml._distributed.collections import computed_together

        predicted, y, sample_weight = computed_together(predicted, y, sample_weight)
    return metric(y, predicted, sample_weight=sample_weight)


class Classifier(ClassifierMixin):
    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows predicted right."""
        return _scored(accuracy_score, self.predict(X), y, sample_weight)


class Regressor(RegressorMixin):
    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R², which is 1 for perfect predictions and 0 for the mean."""
        return _scored(r2_score, self.predict(X), y, sample_weight)
