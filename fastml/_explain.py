"""`explain`: why a model gave each row its answer."""

from importlib.util import find_spec
from itertools import combinations
from typing import NamedTuple

import numpy as np
from sklearn import preprocessing
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from fastml._arrays import Array, MatrixLike, UserInput, as_dense
from fastml._estimators.functions import function_of, innermost, require_explainable, shapley_values
from fastml._kernels.model import KernelModel
from fastml._runtime.threads import ThreadPool
from fastml._tables.model import TableModel
from fastml._validation.arrays import as_table, estimator_table

# Each changes every column by itself, so it leaves the columns' values as they are.
_COLUMN_BY_COLUMN = (
    preprocessing.StandardScaler, preprocessing.MinMaxScaler, preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler, preprocessing.QuantileTransformer, preprocessing.PowerTransformer,
)  # fmt: skip


class Explanation(NamedTuple):
    """The fields of `shap.Explanation`, for where shap is not installed."""

    values: Array
    base_values: Array
    data: Array
    feature_names: list[str]
    output_names: list[str] | None


def explain(model: BaseEstimator, X: UserInput, background: UserInput) -> Explanation:
    """Each feature's exact Shapley value for each row, against the rows of `background`.

    A row's values add up to its prediction or decision value, less the mean of those on the
    background. The time grows with rows x background rows x support vectors.

    Parameters
    ----------
    model : fitted estimator, Pipeline or TableModel
        Linear, or with the "rbf", "laplacian" or "poly" kernel. A Pipeline may only scale columns.
    X : array, sparse matrix or table
        The rows to explain.
    background : array, sparse matrix or table
        Typical rows, such as 100 of the training rows.

    Returns
    -------
    shap.Explanation
        Or, without shap, a record with the same fields. `values` is rows x features, and
        `base_values` has an entry for each row. With several outputs, both have a last axis that
        `output_names` describes. For the classes of a kernel machine, those are the "ovo" pairs.

    Examples
    --------
    >>> import numpy as np
    >>> import fastml
    >>> X = np.random.default_rng(0).uniform(-1, 1, (500, 3))
    >>> model = fastml.SVR(C=100, epsilon=0.01).fit(X, 2 * X[:, 0] - X[:, 1])
    >>> fastml.explain(model, [[0.5, 0.5, 0.0]], [[0.0, 0.0, 0.0]]).values.round(1)
    array([[ 1. , -0.5,  0. ]])
    """
    is_table = isinstance(model, TableModel)
    if not (is_table or hasattr(background, "__len__") or hasattr(background, "shape")):
        raise TypeError(f"background must be rows, as X is; got {type(background).__name__}.")
    estimator = _last_step(model.estimator_ if is_table else model)
    classes = getattr(estimator, "classes_", None)
    if is_table:
        values, means, data, names = model._explain(X, background)
        classes = classes if classes is None else model._ready().labels(classes)
    else:
        (values, means), data = _values(model, X, background), as_dense(as_table(X, "X"))
        unnamed = [f"x{place}" for place in range(values.shape[1])]
        names = getattr(X, "columns", getattr(model, "feature_names_in_", unnamed))
    means, outputs = np.tile(means, (len(values), 1)), None
    if values.shape[2] == 1:
        values, means = values[..., 0], means[:, 0]
    else:
        outputs = _output_names(function_of(estimator), classes)
    result = Explanation(values, means, data, list(map(str, names)), outputs)
    if find_spec("shap") is None:
        return result
    import shap  # its plots take only its own class

    return shap.Explanation(**result._asdict())


def _last_step(model: BaseEstimator) -> BaseEstimator:
    return _last_step(inner[-1]) if isinstance(inner := innermost(model), Pipeline) else inner


def _values(model: BaseEstimator, X: MatrixLike, background: MatrixLike) -> tuple[Array, Array]:
    if isinstance(model := innermost(model), Pipeline):
        for _, step in model.steps[:-1]:
            if isinstance(step, _COLUMN_BY_COLUMN):
                X, background = step.transform(X), step.transform(background)
            elif step not in (None, "passthrough"):
                raise ValueError(
                    f"{type(step).__name__} may mix columns, so its input cannot be explained "
                    "exactly. Pass the last step, and rows that the others have transformed."
                )
        return _values(model[-1], X, background)
    require_explainable(function := function_of(model))
    X, background = (estimator_table(model, rows, fitting=False) for rows in (X, background))
    with ThreadPool(model.n_jobs) as pool:
        return shapley_values(function, X, background, np.arange(X.shape[1]), pool)


def _output_names(function: KernelModel, classes: UserInput) -> list[str]:
    if len(function.class_sizes) > 1:
        return [f"{first} against {second}" for first, second in combinations(classes, 2)]
    return list(map(str, range(len(function.intercepts)) if classes is None else classes))
