"""Products of the polynomial kernel by the multinomial theorem, against its values."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import polynomial_kernel

from fastml import SVC, SVR, NuSVC, OneClassSVM
from fastml._dual.progress import Progress
from fastml._kernels.expansion import Expansion
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._kernels.points import DensePoints
from fastml._runtime.threads import ThreadPool
from tests.support import blobs, kkt_gap, wave


@settings(max_examples=40)
@given(
    features=st.integers(1, 7),
    degree=st.integers(2, 6),
    coef0=st.sampled_from([0.0, 2.5]),
    dtype=st.sampled_from([np.float32, np.float64]),
    counts=st.tuples(st.integers(1, 70), st.integers(0, 300)),
    seed=st.integers(0, 99),
)
def test_a_sum_is_as_good_as_one_of_float64_values(features, degree, coef0, dtype, counts, seed):
    random, pool = np.random.default_rng(seed), ThreadPool(1)
    X = (random.normal(size=(100, features)) * 10.0 ** random.integers(-2, 3, features)).astype(
        dtype
    )
    rows, columns = (random.integers(100, size=count) for count in counts)
    points, weights = (
        DensePoints(Kernel("poly", 0.3, degree, coef0).formula, X),
        random.normal(size=counts[1]),
    )
    own, sums = Expansion(points), np.zeros(len(rows))
    own.add_values(
        points, rows, own.coefficients(columns, weights, pool)[None], sums[:, None], pool
    )
    left, right = X[rows].astype(np.longdouble), X[columns].astype(np.longdouble)
    expected = (0.3 * left @ right.T + coef0) ** degree @ weights
    sizes = (0.3 * abs(left) @ abs(right.T) + coef0) ** degree @ abs(weights)
    assert (abs(sums - expected) <= 4e-15 * sizes).all()


@pytest.mark.parametrize("unit", [1e-120, 1e120])
def test_rows_in_an_extreme_unit_neither_overflow_nor_vanish(unit):
    X, rows = np.random.default_rng(0).uniform(size=(2000, 3)), np.arange(2000)
    operator, sums = NamedOperator.of(Kernel("poly", unit**-2, 3), X * unit), np.zeros(2000)
    assert operator.add_long_product(rows, rows, X[:, 0], sums, ThreadPool(1)) < 2000**2 / 4
    assert_allclose(sums, (X @ X.T) ** 3 @ X[:, 0], rtol=1e-13)


@pytest.mark.parametrize(
    ("features", "degree", "form"),
    [
        (400, 3, np.asarray),
        (400, 2, lambda X: sp.csr_array(X > 0.99, dtype=float)),
        (2, 1000, np.asarray),
        (2, 0, np.asarray),
    ],
)
def test_many_terms_and_sparse_rows_are_left_alone(features, degree, form):
    X = form(np.random.default_rng(0).uniform(size=(2000, features)))
    assert NamedOperator.of(Kernel("poly", 1e-3, degree), X).expansion is None


@pytest.mark.parametrize("Model", [SVC, SVR])
def test_a_fit_meets_tol_in_a_small_part_of_a_pass(Model, capsys):
    X, y = blobs(20_000, 2, 4, gap=1) if Model is SVC else wave(18_000, 4)
    options = {"kernel": "poly", "coef0": 1.0, "verbose": True}
    one, two = (Model(n_jobs=jobs, **options).fit(X, y) for jobs in (1, 2))
    assert float(re.findall(r"([\d.]+) passes", capsys.readouterr().out)[-1]) < 0.7
    assert_array_equal(one.dual_coef_, two.dual_coef_)
    assert kkt_gap(two, X, y) <= 1e-3


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (SVC(), 2),
        (SVC(decision_function_shape="ovo"), 3),
        (NuSVC(nu=0.95), 2),
        (SVR(), 0),
        (OneClassSVM(nu=0.6), 2),
    ],
)
def test_predictions_are_those_of_the_support_vectors_in_any_batch(model, classes):
    X, y = blobs(4000, classes, 3, gap=0.5) if classes else wave(4000, 3)
    model.set_params(kernel="poly", gamma=0.3, coef0=0.5).fit(X, y)
    values = getattr(model, "decision_function", model.predict)
    together, answers = values(X[:1100]), model.predict(X[:1100])
    assert model._current_model().is_expanded
    for count in 1, 5, 17, 33:
        assert_array_equal(values(X[7 : 7 + count]), together[7 : 7 + count])
    assert_array_equal(values(sp.csr_array(X[:1100])), together)
    table = model._current_model().coefficients_by_pair()
    kernel = polynomial_kernel(X[:1100], model.support_vectors_, 3, 0.3, 0.5)
    expected = kernel @ table.T + model.intercept_
    assert_allclose(
        together.reshape(expected.shape), expected, atol=1e-12 * abs(kernel).sum(1).max()
    )
    if classes == 3:
        assert_array_equal(
            answers,
            model.set_params(decision_function_shape="ovr")
            .decision_function(X[:1100])
            .round()
            .argmax(axis=1),
        )


def test_a_negative_coef0_that_cancels_an_offset_costs_no_digits():
    X, y = blobs(4000, 2, 5, gap=0.5)
    X, gamma = X + 500, 1 / 2500
    model = SVC(kernel="poly", degree=5, gamma=gamma, coef0=-500, C=0.01).fit(X, y)
    kernel = polynomial_kernel(X[:200], model.support_vectors_, 5, gamma, -500)
    assert len(model.support_) > 2000
    expected = kernel @ model.dual_coef_[0] + model.intercept_
    assert_allclose(model.decision_function(X[:200]), expected, atol=1e-8)


def test_a_prediction_that_overflows_is_refused():
    X, y = wave(4000, 3)
    model = SVR(kernel="poly").fit(X, y)
    assert model._current_model().is_expanded
    with pytest.raises(ValueError, match="overflow"):
        model.predict(X * 1e120)


def test_the_forecast_grows_as_the_rows_do(monkeypatch):
    monkeypatch.setattr(NamedOperator, "seconds_per_value", lambda *_: 1e-9)
    monkeypatch.setattr("fastml._dual.forecast._EXPANDED_PRODUCTS", 1)
    monkeypatch.setattr(Progress, "expect", lambda _, forecast: seconds.append(forecast.seconds))
    seconds = []
    for rows in 20_000, 40_000:
        SVC(kernel="poly", verbose=True).fit(*blobs(rows, 2, 4, gap=1))
    assert seconds[1] == pytest.approx(2 * seconds[0])
