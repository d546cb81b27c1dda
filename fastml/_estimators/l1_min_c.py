"""Where an L1 penalty's path begins."""

import numpy as np
from numpy.typing import ArrayLike

from fastml._arrays import MatrixLike
from fastml._validation import parameters as rules
from fastml._validation.arrays import as_table, as_targets
from fastml._validation.labels import encode_labels

_SLOPES = {"squared_hinge": 2.0, "log": 0.5}  # of each loss, at a score of zero
_RULES = {
    "loss": rules.one_of(*_SLOPES),
    "fit_intercept": rules.BOOLEAN,
    "intercept_scaling": rules.POSITIVE,
}


def l1_min_c(
    X: MatrixLike, y: ArrayLike, *, loss: str = "squared_hinge", fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:  # fmt: skip
    """The C up to which an L1-penalised linear classifier without class weights is all zeros.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The training rows.
    y : array of shape (n_samples,)
        Their classes.
    loss : {"squared_hinge", "log"}, default="squared_hinge"
        "squared_hinge" for `LinearSVC`, or "log" for logistic regression.
    fit_intercept : bool, default=True
        As given to the classifier.
    intercept_scaling : float, default=1.0
        As given to the classifier.

    Returns
    -------
    float
        The lower end of a useful search for C.

    Examples
    --------
    >>> from fastml import LinearSVC, l1_min_c
    >>> X, y = [[-1, 0], [-1, 1], [1, 0], [1, 1]], [0, 0, 1, 1]
    >>> l1_min_c(X, y)
    0.125
    >>> [bool(LinearSVC("l1", C=C).fit(X, y).coef_.any()) for C in (0.12, 0.13)]
    [False, True]
    """
    rules.check_parameters("l1_min_c", _RULES, locals())
    X = as_table(X, "X")
    classes, labels = encode_labels(as_targets("l1_min_c", y, X.shape[0]))
    steepest = 0.0
    for own in range(len(classes) == 2, len(classes)):
        signs = np.where(labels == own, 1.0, -1.0)
        by_intercept = abs(signs.sum()) * intercept_scaling * fit_intercept
        steepest = max(steepest, float(np.abs(signs @ X).max()), float(by_intercept))
    if steepest == 0:
        raise ValueError("Ill-posed l1_min_c calculation: the weights are zero for every C.")
    return 1 / (_SLOPES[loss] * steepest)


l1_min_c.__module__ = "fastml"
