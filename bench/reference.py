"""Pure-NumPy twins of fastml's routines: short, readable and slow.

The benchmarks measure against them, and the tests use them as an oracle.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def gram(
    X: Array, Y: Array | None = None, kernel: str = "rbf",
    gamma: float | None = None, degree: int = 3, coef0: float = 0.0,
) -> Array:  # fmt: skip
    Y = X if Y is None else Y
    gamma = 1 / X.shape[1] if gamma is None else gamma
    if kernel == "laplacian":
        return np.exp(-gamma * np.array([np.abs(Y - x).sum(axis=1) for x in X]))
    dots = X @ Y.T
    if kernel == "rbf":
        squared = (X**2).sum(axis=1)[:, None] + (Y**2).sum(axis=1) - 2 * dots
        return np.exp(-gamma * np.maximum(squared, 0))
    if kernel == "poly":
        return (gamma * dots + coef0) ** degree
    return np.tanh(gamma * dots + coef0) if kernel == "sigmoid" else dots


def smo(K: Array, row: Array, p: Array, low: Array, high: Array, tol: float) -> tuple[Array, float]:
    """Maximise p.a - a.Q.a / 2 with low <= a <= high and sum(a) = 0, where Q = K[row][:, row].

    Pairs are chosen as in Fan, Chen and Lin (2005). Returns a and the intercept.
    """
    a, slope, diagonal = np.zeros(len(p)), p.astype(float), K.diagonal()[row]
    while True:
        gain = np.where(a < high, slope, -np.inf)
        loss = np.where(a > low, slope, np.inf)
        i = gain.argmax()
        if gain[i] - loss.min() <= tol:
            free = (a > low) & (a < high)
            return a, slope[free].mean() if free.any() else (gain[i] + loss.min()) / 2
        line = K[row[i], row]
        profit = np.maximum(gain[i] - loss, 0)
        curvature = np.maximum(diagonal[i] + diagonal - 2 * line, 1e-12)
        j = (profit**2 / curvature).argmax()
        room_up, room_down = high[i] - a[i], a[j] - low[j]
        step = min(profit[j] / curvature[j], room_up, room_down)
        a[i] = high[i] if step == room_up else a[i] + step
        a[j] = low[j] if step == room_down else a[j] - step
        slope -= step * (line - K[row[j], row])


def svc(K: Array, y: Array, C: float = 1.0, tol: float = 1e-3) -> tuple[Array, float]:
    """For y of -1 and +1. The decision function is K @ coefficients + intercept."""
    return smo(K, np.arange(len(y)), y, np.minimum(C * y, 0), np.maximum(C * y, 0), tol)


def svr(
    K: Array, y: Array, C: float = 1.0, epsilon: float = 0.1, tol: float = 1e-3
) -> tuple[Array, float]:
    """The textbook form: each row has one variable above zero and one below."""
    n = len(y)
    box = np.repeat([C, -C], n)
    p = np.concatenate([y - epsilon, y + epsilon])
    a, intercept = smo(K, np.tile(np.arange(n), 2), p, np.minimum(box, 0), np.maximum(box, 0), tol)
    return a[:n] + a[n:], intercept
