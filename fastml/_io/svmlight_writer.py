"""Writing LIBSVM (svmlight) data files."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from fastml._arrays import Matrix, MatrixLike, UserInput
from fastml._io.files import File, replacing
from fastml._io.svmlight_text import formatted_lines
from fastml._runtime.threads import ThreadPool
from fastml._validation import parameters as rules
from fastml._validation.arrays import as_table, as_targets
from fastml._validation.sparse_input import checked_csr

_RULES = {
    "zero_based": rules.BOOLEAN,
    "multilabel": rules.BOOLEAN,
    "comment": rules.Rule("text or None", lambda value: isinstance(value, str | bytes | None)),
    "n_jobs": rules.N_JOBS,
}


def dump_svmlight_file(
    X: MatrixLike, y: ArrayLike, f: File, *, zero_based: bool = True,
    comment: str | bytes | None = None, query_id: ArrayLike | None = None, multilabel: bool = False,
    n_jobs: int | None = None,
) -> None:  # fmt: skip
    """Write a LIBSVM data file, a stand-in for scikit-learn's function of this name.

    Every value reads back to the same bits.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows. Zeros are not written.
    y : numbers, one per row
        With `multilabel`, a matrix that is nonzero where a row has the column's label.
    f : path or binary file
        A path is replaced atomically, and compressed if it ends in .gz, .bz2 or .xz.
    zero_based : bool, default=True
        LIBSVM's own programs expect False.
    comment : str, default=None
        Goes at the top. LIBSVM's own programs cannot read comments.
    query_id : integers, one per row, default=None
        Written as each row's qid.
    multilabel : bool, default=False
        Whether rows have any number of labels.
    n_jobs : int or None, default=None
        Threads; None means this process's share of the cores.

    Examples
    --------
    >>> from pathlib import Path
    >>> from fastml import dump_svmlight_file
    >>> dump_svmlight_file([[0.5, 0, 2], [0, 1, 0]], [1, -1], "train.svm", zero_based=False)
    >>> print(Path("train.svm").read_text(), end="")
    1 1:0.5 3:2
    -1 2:1
    """
    rules.check_parameters("dump_svmlight_file", _RULES, locals())
    X, queries = as_table(X, "X"), None
    y = _labels(y, X.shape[0], multilabel)
    if query_id is not None:
        given = as_targets("dump_svmlight_file", query_id, X.shape[0])
        if not np.array_equal(queries := given.astype(np.int64), given):
            raise ValueError("query_id must hold integers.")
    heading = _heading(comment, zero_based) if comment else b""
    with replacing(f) as stream, ThreadPool(n_jobs) as pool:
        stream.write(heading)
        for text in formatted_lines(X, y, queries, 0 if zero_based else 1, pool):
            stream.write(text)


def _labels(y: UserInput, rows: int, multilabel: bool) -> Matrix:
    """A vector, or for several labels a table."""
    y = checked_csr(y) if sp.issparse(y) else y
    y = check_array(y, accept_sparse="csr", ensure_2d=multilabel, input_name="y")
    if y.shape[0] != rows:
        raise ValueError(
            f"X.shape[0] and y.shape[0] should be the same, got {rows} and {y.shape[0]} instead."
        )
    if multilabel:
        return y
    if y.shape[1:] != ((1,) if sp.issparse(y) else ()):
        raise ValueError(f"Expected y of shape (n_samples,), got {y.shape}. Is it multilabel?")
    y = y.toarray().ravel() if sp.issparse(y) else y
    if y.dtype.kind in "iu" and max(int(y.max()), -int(y.min())) > 2**53:
        raise ValueError("Labels are read as float64, which cannot hold integers beyond 2**53.")
    return y


def _heading(comment: str | bytes, zero_based: bool) -> bytes:
    text = (comment if isinstance(comment, str) else comment.decode("ascii")).encode()
    if b"\0" in text:
        raise ValueError("comment string contains NUL byte")
    lines = [b"Column indices are %s-based" % (b"zero" if zero_based else b"one")]
    return b"".join(b"# %s\n" % line for line in lines + text.splitlines())
