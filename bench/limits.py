"""How near the hot loops come to the machine's limits, and what else a fit costs."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn import svm

import fastml
from bench.measure import save, seconds
from bench.synthetic import curved

_FIRST_USE = """
import time, fastml
from bench.synthetic import curved
X, y = curved(3000, 10)
model, started = fastml.{}(), time.perf_counter()
model.fit(X, y > 0).predict(X)
print(time.perf_counter() - started)
"""
_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt",
}


def _python(code: str, **environment: str) -> Any:
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, check=True
    )
    return json.loads(done.stdout)


def shares() -> list[dict[str, Any]]:
    """Arithmetic against BLAS's matrix product, and reading against its matrix-vector product."""
    A, tall = np.random.default_rng(0).normal(size=(3000, 3000)), curved(1_000_000, 50)
    arithmetic = 2 * len(A) ** 3 / seconds(lambda: A @ A) / 1e9
    bandwidth = tall[0].nbytes / seconds(lambda: tall[0] @ tall[0][0]) / 1e9
    (X, y), wide = curved(5000, 500), curved(4000, 10_000)
    model, others = fastml.SVR().fit(X, y), X.copy()
    # With momentum, each epoch is one pass; plain descent would skip most of them.
    descent = fastml.GDRegressor(learning_rate=0.01, max_iter=50, tol=None, optimizer="momentum")
    perceptron = fastml.Perceptron(max_iter=10, tol=None)
    loops = {
        "Linear Gram matrix, 500 features": (
            partial(fastml.gram, X, others, "linear"), 2 * len(X) * X.size, arithmetic, "GFLOP/s",
        ),
        "RBF prediction, 500 features": (
            partial(model.predict, X), 2 * len(model.support_) * X.size, arithmetic, "GFLOP/s",
        ),
        "Descent with momentum, 10,000 features": (
            partial(descent.fit, *wide), 50 * wide[0].nbytes, bandwidth, "GB/s",
        ),
        "Shuffled perceptron, 50 features": (
            partial(perceptron.fit, tall[0], tall[1] > 0), 10 * tall[0].nbytes, bandwidth, "GB/s",
        ),
    }  # fmt: skip
    return [
        {"loop": name, "rate": work / seconds(call, warm=True) / 1e9, "limit": limit, "unit": unit}
        for name, (call, work, limit, unit) in loops.items()
    ]


def first_use() -> dict[str, list[float]]:
    """With an empty cache, and in the next process."""
    times = {}
    for name in "SVC", "SVR", "LinearSVC", "Perceptron", "GDRegressor":
        with tempfile.TemporaryDirectory() as cache:
            times[name] = [_python(_FIRST_USE.format(name), NUMBA_CACHE_DIR=cache) for _ in "12"]
    return times


def fits(library: Any, **options: Any) -> dict[str, float]:
    (X, y), (wide, z), (tall, t) = curved(15_000, 10), curved(4000, 200), curved(300_000, 50)
    calls = {
        "SVC, 15,000 x 10": partial(library.SVC(**options).fit, X, y > 0),
        "SVR, 4,000 x 200": partial(library.SVR(**options).fit, wide, z),
        "LinearSVC, 300,000 x 50": partial(library.LinearSVC(**options).fit, tall, t > 0),
    }
    return {name: seconds(call, warm=library is fastml) for name, call in calls.items()}


def targets() -> dict[str, dict[str, float]]:
    code = "import json, fastml, bench.limits as b; print(json.dumps(b.fits(fastml)))"
    with tempfile.TemporaryDirectory() as cache:
        narrow = _python(code, NUMBA_CACHE_DIR=cache, **_AVX2)
    return {
        "scikit-learn": fits(svm),
        "all cores": fits(fastml),
        "one core": fits(fastml, n_jobs=1),
        "all cores, AVX2 only": narrow,
    }


def probability() -> dict[str, float]:
    """The time with `probability=True` over that without."""
    X, y = curved(20_000, 10)
    ratios = {}
    for classes in 2, 20:
        labels = y.argsort().argsort() * classes // len(y)
        plain, calibrated = (
            seconds(partial(fastml.SVC(probability=wanted).fit, X, labels), warm=True)
            for wanted in (False, True)
        )
        ratios[f"{classes} classes"] = calibrated / plain
    return ratios


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    save("limits", {part.__name__: part() for part in (shares, first_use, targets, probability)})
