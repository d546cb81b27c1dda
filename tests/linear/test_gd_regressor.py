import copy
import re

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, SGDRegressor
from sklearn.preprocessing import StandardScaler

from bench import reference
from fastml import GDRegressor
from fastml._linear import krylov
from fastml._linear.design import Design
from tests.support import real_data, wave

UNFINISHED = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
FORMS = pytest.mark.parametrize("form", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
SHAPES = pytest.mark.parametrize("shape", [(200, 5), (40, 120)], ids=["narrow", "wide"])


def plane(model):
    return np.r_[model.coef_, model.intercept_]


def test_ex1data1():
    table = np.loadtxt(real_data("ex1data1.txt"), delimiter=",")
    model = GDRegressor(learning_rate=0.01, max_iter=1500).fit(table[:, :1], table[:, 1])
    assert_allclose(plane(model), [1.166362, -3.630291], atol=1e-6)
    assert_allclose(model.cost_history_[[0, 1500]], [32.072734, 4.483388], atol=1e-6)
    assert_allclose(
        plane(GDRegressor().fit(table[:, :1], table[:, 1])), [1.193034, -3.895781], rtol=1e-3
    )


def test_ex1data2():
    table = np.loadtxt(real_data("ex1data2.txt"), delimiter=",")
    model = GDRegressor(standardize=True).fit(table[:, :2], table[:, 2])
    assert model.predict([[1650, 3]]) == pytest.approx(293_081.46, rel=1e-6)


@UNFINISHED
@given(st.integers(1, 700), st.integers(1, 130), st.integers(1, 40), st.booleans(), st.booleans())
def test_same_iterates_as_the_reference(rows, features, epochs, sparse, standardize):
    X, y = wave(rows, features, rows)
    X = np.where(X < 0, 0, X + 1)
    scaler = StandardScaler(with_mean=standardize, with_std=standardize).fit(X)
    w, b, costs = reference.gradient_descent(scaler.transform(X), y, 0.002, epochs)
    model = GDRegressor(learning_rate=0.002, max_iter=epochs, tol=None, standardize=standardize)
    model.fit(sp.csr_array(X) if sparse else X, y)
    assert_allclose(model.predict(X), scaler.transform(X) @ w + b, atol=1e-11)
    assert_allclose(model.cost_history_, costs, rtol=1e-9, atol=1e-18)


@pytest.fixture
def passes(monkeypatch):
    made, original = [], Design.combine_residuals
    monkeypatch.setattr(
        Design, "combine_residuals", lambda *args: made.append(1) or original(*args)
    )
    return made


@UNFINISHED
@FORMS
@pytest.mark.parametrize("vectors", [32, 512])
@pytest.mark.parametrize("share", [0.02, 1, 1.99], ids=["gentle", "safe", "barely stable"])
def test_wide_data_takes_the_same_steps_in_fewer_passes(share, vectors, form, passes, monkeypatch):
    monkeypatch.setattr(krylov, "_MOST_VECTORS", vectors)
    X, y = wave(300, 400)
    X = X * np.geomspace(1, 1e-3, 400)
    rate = share * 300 / np.linalg.norm(np.c_[X, np.ones(300)], 2) ** 2
    w, b, costs = reference.gradient_descent(X, y, rate, 2000)
    model = GDRegressor(learning_rate=rate, max_iter=2000, tol=None).fit(form(X), y)
    assert_allclose(plane(model), np.r_[w, b], rtol=0, atol=1e-11 * np.abs(w).max())
    assert_allclose(model.cost_history_, costs, rtol=1e-10)
    assert len(passes) < (400 if vectors == 512 else 2100)


def test_wide_data_keeps_tiny_costs_and_names_the_epoch_that_diverges():
    X, y = wave(30, 900)
    costs = reference.gradient_descent(X, y, 0.02, 40)[2]
    assert costs[-1] < 1e-18 * costs[0]
    model = GDRegressor(learning_rate=0.02, max_iter=40, tol=None).fit(X, y)
    assert_allclose(model.cost_history_, costs, rtol=1e-4)
    rises = np.diff(reference.gradient_descent(X, y, 0.053, 200)[2]) > 1e-7 * costs[0]
    assert rises.argmax() > 0
    with pytest.raises(ValueError, match=f"diverged in epoch {rises.argmax() + 1} "):
        GDRegressor(learning_rate=0.053).fit(X, y)


def test_tiny_costs_keep_their_digits():
    X, _ = wave(300)
    y = X @ [1, 2, 3, 4] + 1e4
    costs = reference.gradient_descent(X, y, 0.3, 60)[2]
    model = GDRegressor(learning_rate=0.3, max_iter=60, tol=None).fit(X, y)
    assert costs[-1] < 1e-15 * costs[0]
    assert_allclose(model.cost_history_, costs, rtol=1e-4)


@SHAPES
def test_stops_at_the_first_change_under_tol(shape):
    changes = -np.diff(GDRegressor(tol=1e-7).fit(*wave(*shape)).cost_history_)
    assert changes[-1] < 1e-7 <= changes[:-1].min()


@FORMS
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("batch_size", [None, 1, 32])
@pytest.mark.parametrize("optimizer", ["gd", "momentum", "adam"])
def test_every_optimizer_reaches_least_squares(optimizer, batch_size, fit_intercept, form):
    X, y = wave(400)
    X = (X + 1) * [1, 100, 1e-3, 1e4]
    options = {"optimizer": optimizer, "batch_size": batch_size, "fit_intercept": fit_intercept}
    model = GDRegressor(standardize=True, **options).fit(form(X), y)
    expected = LinearRegression(fit_intercept=fit_intercept).fit(X / X.std(axis=0), y)
    assert_allclose(
        model.predict(X), expected.predict(X / X.std(axis=0)), atol=0.02 if batch_size else 2e-3
    )


@FORMS
def test_standardize_with_timestamps_and_constants(form):
    X, y = wave(300)
    shifted = np.c_[X * [1, 100, 100, 100] + 1.7e9, np.full(300, 0.1), np.zeros(300)]
    model = GDRegressor(standardize=True).fit(form(shifted), y)
    assert_allclose(model.predict(shifted), LinearRegression().fit(X, y).predict(X), atol=1e-3)
    assert not model.coef_[-2:].any()


class Momentum:
    velocity = 0

    def step(self, params, gradient, learning_rate):
        self.velocity = 0.9 * self.velocity - learning_rate * gradient
        return params + self.velocity


class Adam:
    first = second = steps = 0

    def step(self, params, gradient, learning_rate):
        self.first, self.steps = 0.9 * self.first + 0.1 * gradient, self.steps + 1
        self.second = 0.999 * self.second + 0.001 * gradient**2
        size = np.sqrt(self.second / (1 - 0.999**self.steps)) + 1e-8
        return params - learning_rate * self.first / (1 - 0.9**self.steps) / size


@UNFINISHED
@SHAPES
@pytest.mark.parametrize("batch_size", [None, 7])
@pytest.mark.parametrize("Own", [Momentum, Adam])
def test_users_optimizer_matches_the_built_in_one(Own, batch_size, shape):
    X, y = wave(*shape)
    options, own = {"learning_rate": 0.003, "max_iter": 15, "batch_size": batch_size}, Own()
    expected = GDRegressor(optimizer=Own.__name__.lower(), **options).fit(X, y)
    assert_allclose(
        GDRegressor(optimizer=own, **options).fit(X, y).cost_history_, expected.cost_history_
    )
    assert not vars(own)


@UNFINISHED
def test_stochastic_descent_scales_steps_as_scikit_learn_does():
    (X, y), weights = wave(), np.linspace(0, 3, 90)
    common = {"shuffle": False, "max_iter": 4, "tol": None}
    ours = GDRegressor(batch_size=1, learning_rate=0.01, **common).fit(X, y, weights)
    theirs = SGDRegressor(penalty=None, learning_rate="constant", **common).fit(
        X, y, sample_weight=weights
    )
    assert_allclose(plane(ours), plane(theirs), atol=1e-12)


@UNFINISHED
@pytest.mark.parametrize("optimizer", ["gd", "momentum", "adam", Adam()])
def test_partial_fit_is_one_more_epoch(optimizer):
    X, y = wave()
    streamed = GDRegressor(learning_rate=0.1, optimizer=optimizer, standardize=True)
    for _ in range(5):
        streamed.partial_fit(X, y)
    whole = GDRegressor(**{**streamed.get_params(), "max_iter": 5}).fit(X, y)
    assert_allclose(plane(streamed), plane(whole))
    assert_allclose(streamed.cost_history_, whole.cost_history_)


def test_a_stream_of_unscaled_batches_is_learned():
    X, _ = wave(3000)
    X = X * [1, 1e3, 1e-3, 5] + 100
    y, model = X @ [1, 1e-3, 1e3, 1], GDRegressor(standardize=True)
    for rows in np.array_split(np.arange(3000), [1, *range(30, 3000, 30)]):
        model.partial_fit(X[rows], y[rows])
    assert model.score(X, y) > 0.999


@SHAPES
@pytest.mark.parametrize("options", [{}, {"optimizer": "momentum"}, {"batch_size": 4}], ids=str)
@pytest.mark.parametrize("rate", [6, 1e200])
@UNFINISHED
def test_divergence_names_a_rate_that_works(rate, options, shape):
    X, y = wave(*shape)
    with pytest.raises(ValueError, match="diverged") as error:
        GDRegressor(learning_rate=rate, **options).fit(X, y)
    advice = float(re.search(r"Use learning_rate=(\S+)", str(error.value))[1])
    assert GDRegressor(learning_rate=advice, **options).fit(X, y).score(X, y) > 0.6


@FORMS
@SHAPES
@pytest.mark.parametrize(("stretch", "offset", "unit"), [(1e4, 0, 1), (1, 1e6, 1), (1, 0, 1e-7)])
def test_stopping_far_from_least_squares_warns(stretch, offset, unit, shape, form):
    X, y = wave(*shape)
    X[:, 1] = X[:, 1] * stretch + offset
    with pytest.warns(ConvergenceWarning, match="far from the least-squares"):
        GDRegressor(max_iter=200 if unit == 1 else 1).fit(form(X), y * unit)


@pytest.mark.parametrize("options", [{}, {"optimizer": "adam", "tol": None, "max_iter": 50}])
@pytest.mark.parametrize("unit", [1e-162, 1e-300])
def test_targets_whose_squares_underflow_do_not_pass_for_converged(unit, options):
    X, y = wave(200, 5)
    with pytest.warns(ConvergenceWarning, match="too small to square"):
        assert not GDRegressor(**options).fit(X, unit * y).converged_
    assert GDRegressor(**options).fit(X, 0 * y).converged_


def plane_with_noise():
    X, noise = wave(1000, 5)
    return X, X @ [1, 2, 3, 4, 5] + 3 + noise


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("optimizer", ["gd", "momentum", "adam"])
def test_automatic_rate_is_safe_in_a_stream_of_tiny_calls(optimizer, rows, standardize):
    (X, y), model = plane_with_noise(), GDRegressor(optimizer=optimizer, standardize=standardize)
    y[0] = 1e-3
    for top in range(0, 1000, rows):
        model.partial_fit(X[top : top + rows], y[top : top + rows])
    assert model.score(X, y) > 0.97


@pytest.mark.parametrize("optimizer", ["gd", "momentum"])
def test_divergence_across_calls_is_caught(optimizer):
    (X, y), model = plane_with_noise(), GDRegressor(optimizer=optimizer, learning_rate=0.5)
    with pytest.raises(ValueError, match="diverged"):
        [model.partial_fit(X[row : row + 1], y[row : row + 1]) for row in range(1000)]


@pytest.mark.parametrize("batch_size", [256, 10**6])
@pytest.mark.parametrize("optimizer", ["gd", "momentum", "adam"])
def test_few_batches_per_epoch_reach_least_squares(optimizer, batch_size):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = GDRegressor(optimizer=optimizer, batch_size=batch_size, standardize=True)
    assert model.fit(X, y).score(X, y) > 0.51


def test_constant_column_stands_in_for_a_missing_intercept():
    X, y = plane_with_noise()
    model = GDRegressor(standardize=True, fit_intercept=False).fit(np.c_[X, np.full(1000, 2020)], y)
    assert model.coef_[-1] * 2020 == pytest.approx(
        LinearRegression().fit(X, y).intercept_, rel=1e-3
    )


def test_copies_do_not_share_their_history():
    X, y = plane_with_noise()
    model = GDRegressor().partial_fit(X, y).partial_fit(X, y)
    twin = copy.copy(model)
    expected = model.partial_fit(X, y).cost_history_.copy()
    twin.partial_fit(X, -y)
    assert_allclose(model.cost_history_, expected)
