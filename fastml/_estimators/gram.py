"""The public Gram matrix function."""

import scipy.sparse as sp

from fastml._arrays import Array, MatrixLike, as_dense
from fastml._kernels.functions import FUNCTIONS, Kernel
from fastml._kernels.gram import kernel_matrix
from fastml._kernels.points import as_points
from fastml._kernels.tables import dense_if_narrow, is_faster_dense
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import ThreadPool
from fastml._validation import parameters as rules
from fastml._validation.arrays import as_table

_REPAY_FILLING = 256  # rows, against which a wide sparse table is worth making dense
_RULES = {
    "kernel": rules.one_of(*FUNCTIONS),
    "gamma": rules.NON_NEGATIVE.otherwise(rules.NONE),
    "degree": rules.integer_from(0),
    "coef0": rules.FINITE,
    "n_jobs": rules.N_JOBS,
}


def gram(
    X: MatrixLike,
    Y: MatrixLike | None = None,
    kernel: str = "rbf",
    *,
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 0.0,
    n_jobs: int | None = None,
) -> Array:
    """The float64 matrix of kernel values between the rows of X and those of Y.

    Parameters
    ----------
    X, Y : array-like or sparse matrix
        With the same number of features. Y defaults to X.
    kernel : str, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian" or "matern32".
    gamma : float, default=None
        None means 1 / features.
    degree, coef0, n_jobs
        As for `fastml.SVC`.

    Returns
    -------
    ndarray of shape (rows of X, rows of Y)

    Raises
    ------
    MemoryError
        Before any work, if the result cannot fit in memory.

    Examples
    --------
    >>> from fastml import gram
    >>> gram([[0, 0], [1, 1]], gamma=0.5).round(3)
    array([[1.   , 0.368],
           [0.368, 1.   ]])
    """
    rules.check_parameters("gram", _RULES, locals())
    tables = [as_table(X, "X")] if Y is None or Y is X else [as_table(X, "X"), as_table(Y, "Y")]
    (rows, features), (columns, other_features) = tables[0].shape, tables[-1].shape
    if features != other_features:
        raise ValueError(f"X has {features} features, but Y has {other_features}.")
    require_memory(8 * rows * columns, f"A {rows:,} x {columns:,} Gram matrix")

    fills = min(rows, columns) >= _REPAY_FILLING
    fills = fills and all(map(is_faster_dense, filter(sp.issparse, tables)))
    tables = list(map(as_dense if fills else dense_if_narrow, tables))
    if any(map(sp.issparse, tables)):
        tables = [sp.csr_array(table) for table in tables]
    named = Kernel(kernel, 1 / features if gamma is None else gamma, degree, coef0)
    points = as_points(named.formula, *tables)
    may_overflow = named.may_overflow(max(own.norms.max() for own in points))
    with ThreadPool(n_jobs) as pool:
        return kernel_matrix(points[0], points[-1], pool, may_overflow=may_overflow)


gram.__module__ = "fastml"  # so that pickles name it by its public path
