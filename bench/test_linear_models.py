"""The linear models against their NumPy twins, as rows and features grow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastml
from bench import reference
from bench.synthetic import curved

# The estimator, its twin, whether they classify, and how close their weights must be.
CONTESTS = {
    "Perceptron": (
        lambda: fastml.Perceptron(max_iter=5, tol=None, shuffle=False),
        lambda X, y: reference.perceptron(X, y, 5), True, 1e-9,
    ),
    "GDRegressor": (
        lambda: fastml.GDRegressor(learning_rate=0.1, max_iter=200, tol=None),
        lambda X, y: reference.gradient_descent(X, y, 0.1, 200), False, 1e-9,
    ),
    "LinearSVC": (
        lambda: fastml.LinearSVC(C=0.01),
        lambda X, y: reference.linear_svc(X, y, C=0.01), True, 0.01,
    ),
    "LinearSVR": (
        lambda: fastml.LinearSVR(C=0.01),
        lambda X, y: reference.linear_svr(X, y, C=0.01), False, 0.01,
    ),
}  # fmt: skip


@pytest.mark.parametrize("library", ["fastml", "numpy"])
@pytest.mark.parametrize(
    ("rows", "features"), [(1000, 10), (3000, 10), (10_000, 10), (3000, 30), (3000, 100)]
)
@pytest.mark.parametrize("name", CONTESTS)
def test_against_twin(benchmark, name, library, rows, features):
    make, twin, classifies, closeness = CONTESTS[name]
    X, y = curved(rows, features)
    y = np.sign(y) if classifies else y
    benchmark.group = f"{name}, {rows} x {features}"
    fitted = make().fit(X, y)
    if library == "fastml":
        benchmark.pedantic(make().fit, (X, y), rounds=15)
    else:
        weights = benchmark.pedantic(twin, (X, y), rounds=1)[0]
        assert_allclose(fitted.coef_.ravel(), weights, atol=closeness)
