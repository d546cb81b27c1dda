"""Small pairs on landmarks go to the exact solver. With `max_iter`, Newton's method does them."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastml import SVC
from fastml._nystrom.solver import LandmarkSolver
from tests.support import blobs


@pytest.fixture
def by_newton(monkeypatch):
    titles, improve = set(), LandmarkSolver.improve

    def counted(self, rows, task, *others):
        titles.add(task.title)
        return improve(self, rows, task, *others)

    monkeypatch.setattr(LandmarkSolver, "improve", counted)
    return titles


@pytest.mark.parametrize("form", [np.asarray, np.float32, sp.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear", "sigmoid"])
def test_they_have_the_optimum_that_newtons_method_finds(kernel, form, by_newton):
    X, y = blobs(500, 5)
    X, weights = form(X), np.random.default_rng(0).integers(0, 4, len(y))
    model = SVC(
        kernel=kernel, gamma=0.1, n_landmarks=25, tol=1e-6, class_weight={1: 0, 3: 2.5},
        decision_function_shape="ovo",
    )  # fmt: skip
    decisions = model.fit(X, y, weights).decision_function(X)
    assert model.gap_ <= 1e-7
    assert not by_newton
    expected = model.set_params(max_iter=1000).fit(X, y, weights).decision_function(X)
    assert len(by_newton) == 6
    assert_allclose(decisions, expected, atol=0.01)


def test_their_probabilities_are_those_of_newtons_method_on_any_threads():
    X, y = blobs(900, 4)
    model, weights = SVC(n_landmarks=30, probability=True, n_jobs=1), 1 + np.arange(900) % 3
    chances = model.fit(X, y, weights).predict_proba(X)
    assert_array_equal(model.set_params(n_jobs=3).fit(X, y, weights).predict_proba(X), chances)
    expected = model.set_params(max_iter=1000).fit(X, y, weights).predict_proba(X)
    assert_allclose(chances, expected, atol=0.03)


@pytest.mark.parametrize(("limit", "value", "left"), [("_AIMS", (1e4,), 3), ("_MOST_ROWS", 350, 2)])
def test_newtons_method_takes_what_is_unfinished_or_too_long(
    limit, value, left, by_newton, monkeypatch
):
    X, y = blobs(600, 6)
    model, y = SVC(n_landmarks=30), np.minimum(y, 2)
    expected = model.fit(X, y)._decisions(X)
    monkeypatch.setattr(f"fastml._nystrom.small_pairs.{limit}", value)
    assert_allclose(model.fit(X, y)._decisions(X), expected, atol=0.1)
    assert len(by_newton) == left
    assert model.gap_ <= 1e-4


def test_a_huge_cost_is_left_to_newtons_method(by_newton):
    model = SVC(n_landmarks=30, C=1e7).fit(*blobs(1500, 3, gap=0.3))
    assert len(by_newton) == 3
    assert model.converged_


def test_an_overflow_in_a_row_that_is_no_landmark_is_an_error():
    X, y = blobs(300, 3)
    X[7] *= 1e120
    with pytest.raises(ValueError, match="overflow"):
        SVC(kernel="poly", gamma=1, n_landmarks=5).fit(X, y)


def test_their_features_may_outgrow_a_cache_size_that_was_not_set(by_newton):
    X, y = blobs(10_500, 3)
    SVC(n_landmarks=1000).fit(X, y)
    assert not by_newton
    SVC(n_landmarks=1000, cache_size=200.0, tol=0.5).fit(X, y)
    assert len(by_newton) == 3
