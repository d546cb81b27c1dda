"""Synthetic data, and optimality measured from a model's public attributes alone."""

import io
import json
import os
import subprocess
import sys
import textwrap
import time
import tracemalloc
from contextlib import redirect_stderr, redirect_stdout
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from bench import reference
from bench.synthetic import text_like as text_like
from fastml._cli.main import main

ROOT = Path(__file__).resolve().parent.parent
DEALS, JOBS = ROOT / "data" / "synthetic_deals.csv", ROOT / "data" / "synthetic_jobs.csv"
# Importing shap makes matplotlib warn.
SHAPS_WARNINGS = "ignore::PendingDeprecationWarning:shap.*"
KERNELS = ["linear", "poly", "rbf", "sigmoid", "laplacian", "matern32"]


def real_data(name):
    path = Path(os.environ.get("FASTML_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"{name} is not distributed with fastml; see data/README.md")
    return path


def blobs(rows=90, classes=2, features=4, gap=1.5, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(rows) % classes
    X = rng.normal(size=(rows, features))
    X[np.arange(rows), y % features] += gap
    return X, y


def wave(rows=90, features=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    return X, np.sin(X[:, 0]) + X[:, -1] / 2 + rng.normal(size=rows) / 5


def dense(X):
    return X.toarray() if sp.issparse(X) else np.asarray(X)


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def exact_gram(X, Y, kernel, gamma, degree=3, coef0=0.0):
    """Distances from differences, which lose no digits."""
    if kernel == "matern32":
        r = np.sqrt(3 * gamma) * cdist(X, Y)
        return (1 + r) * np.exp(-r)
    if kernel in ("rbf", "laplacian"):
        return np.exp(-gamma * cdist(X, Y, "sqeuclidean" if kernel == "rbf" else "cityblock"))
    return reference.gram(X, Y, kernel, gamma, degree, coef0)


def _expansion(model, X, coefficients):
    X, used = dense(X), coefficients != 0
    gamma = 1 / (X.shape[1] * X.var()) if model.gamma == "scale" else model.gamma
    K = exact_gram(X, X[used], model.kernel, gamma, model.degree, model.coef0)
    return K @ coefficients[used]


def _gap(a, low, high, rising, falling, intercept):
    assert abs(a.sum()) <= 1e-9 * max(1, np.abs(a).max())
    assert ((low <= a) & (a <= high)).all()
    slack = 1e-12 * np.abs(a).max()
    top, bottom = rising[a < high - slack].max(), falling[a > low + slack].min()
    return max(top - bottom, top - intercept, intercept - bottom)


def kkt_gap(model, X, y, weights=1.0):
    """LIBSVM's stopping measure in float64, or the intercept's violation if that is larger."""
    bounds = np.broadcast_to(model.C * weights, len(y))
    dual = dense(model.dual_coef_)
    if not hasattr(model, "classes_"):
        a = np.zeros(len(y))
        a[model.support_] = dual[0]
        residual = y - _expansion(model, X, a)
        rising = residual - np.where(a >= 0, model.epsilon, -model.epsilon)
        falling = residual - np.where(a > 0, model.epsilon, -model.epsilon)
        return _gap(a, -bounds, bounds, rising, falling, model.intercept_[0])

    labels, gaps = np.searchsorted(model.classes_, y), []
    owner, flip = labels[model.support_], -1 if len(model.classes_) == 2 else 1
    for pair, (i, j) in enumerate(combinations(range(len(model.classes_)), 2)):
        a = np.zeros(len(y))
        a[model.support_[owner == i]] = flip * dual[j - 1, owner == i]
        a[model.support_[owner == j]] = flip * dual[i, owner == j]
        rows, sign = (labels == i) | (labels == j), np.where(labels == i, 1.0, -1.0)
        slope, box = (sign - _expansion(model, X, a))[rows], (sign * bounds)[rows]
        low, high = np.minimum(box, 0), np.maximum(box, 0)
        gaps.append(_gap(a[rows], low, high, slope, slope, flip * model.intercept_[pair]))
    return max(gaps)


def peak_memory(call):
    """The most bytes that NumPy and Python held at once, beyond those held before.

    It is the lesser of two calls, because the count is the whole process's: one call may also see
    a table of the interpreter's grow, or a thread that another test has left.
    """
    return min(_traced_peak(call) for _ in range(2))


def _traced_peak(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def command(*words):
    """Status, standard output and standard error of the `fastml` command, run in this process."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            status = main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), err.getvalue()


def succeeds(*words):
    status, out, err = command(*words)
    assert status == 0, err
    return json.loads(out) if "--json" in words else out


def fails(*words):
    """The one line that says why."""
    status, _, err = command(*words)
    (line,) = [line for line in err.splitlines() if not line.startswith("fastml: warning")]
    assert status > 0
    assert line.startswith("fastml: error: ")
    return line


def run_python(code, seconds=300, **environment):
    """Standard output of a fresh interpreter, which must succeed."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        capture_output=True, text=True, timeout=seconds,
    )  # fmt: skip
    assert result.returncode == 0, result.stderr
    return result.stdout


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)
