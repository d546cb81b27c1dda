"""Wide dense rows whose values lie whole steps apart, which are multiplied as 16-bit integers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm

from bench.synthetic import images
from fastml import SVC, SVCCV, SVR
from fastml._kernels import quantised
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._runtime.threads import ThreadPool
from tests.support import exact_gram, kkt_gap

ROWS = 2000
pytestmark = pytest.mark.skipif(not quantised.IS_FASTER, reason="only x86 takes this path")


def rough_copy(X, kernel="rbf", gamma=None):
    scale = X.var(axis=0).sum() if kernel in ("rbf", "matern32") else np.square(X).sum(axis=1).max()
    kernel = Kernel(kernel, gamma or 1 / scale, 3, 0.5)
    return kernel, NamedOperator.of(kernel, X).in_float32()


def is_quantised(operator):
    return isinstance(operator._rows, quantised.QuantisedPoints)


def assert_within_bound(X, kernel, operator, rows, columns):
    expected = exact_gram(X[rows], X[columns], kernel.kind, kernel.gamma, 3, 0.5)
    values = operator.block(rows, columns, ThreadPool(1))[:, : len(columns)]
    assert (np.abs(values - expected) <= operator.value_errors(rows)[:, None]).all()
    weights, sums = np.cos(np.arange(len(columns))), np.zeros(len(rows))
    operator.add_product(rows, columns, weights, sums, ThreadPool(1))
    assert_allclose(sums, expected @ weights, atol=1e-4)


@given(
    st.sampled_from(["rbf", "matern32", "poly", "sigmoid"]), st.integers(81, 300),
    st.sampled_from([2, 3, 17, 256, 1024]), st.sampled_from([1.0, 1 / 255, 0.3, 70.0]),
    st.sampled_from([np.float32, np.float64]), st.integers(1, 40), st.integers(1, 700),
)  # fmt: skip
def test_values_keep_their_bound(kernel, features, levels, step, dtype, height, width):
    rng = np.random.default_rng(features)
    X = (rng.integers(levels, size=(ROWS, features)) * step).astype(dtype).astype(float)
    kernel, operator = rough_copy(X, kernel)
    assert is_quantised(operator) or dtype is np.float32
    assert_within_bound(X, kernel, operator, rng.choice(ROWS, height), rng.choice(ROWS, width))


@pytest.mark.parametrize(
    "change",
    [lambda X: X.astype(np.float32), lambda X: X - X.mean(axis=0), lambda X: 2 * X - 1 + 1000],
    ids=["stored in float32", "centred", "far from zero"],
)
def test_images_as_people_prepare_them(change):
    X = change(images(ROWS, 12, 2)[0]).astype(float)
    kernel, operator = rough_copy(X)
    assert is_quantised(operator)
    assert_within_bound(X, kernel, operator, rows := np.arange(100), rows)


@pytest.mark.parametrize("odd", [0.5, 1e-3, 40_000.0, 65_536.0, -1e5])
def test_one_other_value_is_not_rounded(odd):
    X = np.random.default_rng(0).integers(256, size=(ROWS, 100)).astype(float)
    X[1, 99] = odd  # where no sample looks
    kernel, operator = rough_copy(X, "poly")
    assert not is_quantised(operator)
    assert_within_bound(X, kernel, operator, rows := np.arange(9), rows)


@pytest.mark.parametrize(("largest", "fits"), [(4634, True), (4635, False)])
def test_products_at_the_limit_of_32_bits(largest, fits):
    X = np.random.default_rng(0).integers(256, size=(ROWS, 100)).astype(float)
    X[1], X[2] = largest, -largest
    kernel, operator = rough_copy(X, "poly")
    assert is_quantised(operator) == fits
    assert_within_bound(X, kernel, operator, rows := np.arange(9), rows)


def test_other_rows_and_kernels_stay_in_float32():
    X = images(ROWS, 12, 2)[0]
    others = [
        rough_copy(X, "laplacian"), rough_copy(X, "linear"), rough_copy(X + np.pi, "poly"),
        rough_copy(X, gamma=100.0), rough_copy(X / (1 + np.arange(144))), rough_copy(np.sqrt(X)),
    ]  # fmt: skip
    assert not any(is_quantised(operator) for _, operator in others)


@pytest.mark.parametrize(("side", "classes"), [(11, 2), (11, 6), (20, 3), (11, 0)])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_a_fit_agrees_with_scikit_learn_on_any_threads(kernel, side, classes):
    X, y = images(2400, side, classes or 3)
    ours, theirs = (SVC, svm.SVC) if classes else (SVR, svm.SVR)
    assert is_quantised(rough_copy(X, kernel)[1])
    one, other = (ours(kernel=kernel, n_jobs=jobs).fit(X, y) for jobs in (1, 3))
    assert kkt_gap(one, X, y) <= 1e-3
    assert_array_equal(one.dual_coef_, other.dual_coef_)
    expected = theirs(kernel=kernel, tol=1e-5).fit(X, y)
    method = "decision_function" if classes else "predict"
    assert_allclose(getattr(one, method)(X[:200]), getattr(expected, method)(X[:200]), atol=5e-3)


@pytest.mark.filterwarnings("ignore:The best setting")
def test_a_search_scores_as_it_does_in_float32(monkeypatch):
    X, y = images(2400, 10, 2)
    search = SVCCV(Cs=[0.3, 3], gammas=[0.05], cv=2)
    scores = search.fit(X, y).cv_results_["mean_test_score"]
    monkeypatch.setattr(quantised, "IS_FASTER", False)
    assert_allclose(scores, search.fit(X, y).cv_results_["mean_test_score"], atol=1e-3)
