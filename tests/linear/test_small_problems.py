"""The compiled path for small problems, against the general solver."""

import warnings
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastml import LinearSVC
from fastml._linear import design, machines, small_problems
from tests.linear.test_linear_svms import MODELS, objective, peer
from tests.support import blobs, scores, text_like

SMALL = [model for model in MODELS if getattr(model, "multi_class", "ovr") == "ovr"]
EACH = pytest.mark.parametrize("model", SMALL, ids=str)
pytestmark = pytest.mark.filterwarnings("ignore:The penalty on the intercept")


def by_the_general_solver(model, *data):
    with patch.object(small_problems, "_MOST_CYCLES", 0):
        return clone(model).fit(*data)


def in_one_call(model, *data):
    with patch.multiple(machines, solve_by_newton=None, solve_lasso=None):
        return clone(model).fit(*data)


@given(
    st.sampled_from(SMALL), st.integers(9, 200), st.integers(1, 40), st.sampled_from([0.01, 1, 30]),
    st.sampled_from([np.asarray, np.float32, sp.csr_array]), st.integers(0, 2), st.integers(0, 99),
)  # fmt: skip
def test_both_paths_find_the_same_model(model, rows, features, C, form, intercept, seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(rows, features)), np.arange(rows) % 3
    weights = np.r_[1, 1, 1, random.integers(0, 3, rows - 3)] if seed % 2 else None
    X[:, 0] += y
    model = clone(model).set_params(C=C, fit_intercept=intercept > 0)
    model.set_params(penalize_intercept=intercept < 2)
    small, general = (
        fit(model, form(X), y, weights) for fit in (in_one_call, by_the_general_solver)
    )
    assert small.converged_
    assert_allclose(scores(small, X), scores(general, X), atol=1e-3)


@EACH
@pytest.mark.parametrize("steps", [1, 3])
def test_the_general_solver_goes_on_from_an_unfinished_call(model, steps, monkeypatch):
    X, y = blobs(300, 3, 6)
    monkeypatch.setattr(small_problems, "_MOST_STEPS", steps)
    fitted = clone(model).fit(X, y)
    assert fitted.converged_
    assert objective(fitted, X, y) <= (1 + 1e-9) * objective(peer(model, X, y), X, y)


@EACH
@pytest.mark.parametrize("max_iter", [0, 1, 2])
def test_max_iter_is_kept_and_the_gap_is_true(model, max_iter):
    X, y = blobs(300, 2, 6)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = in_one_call(clone(model).set_params(max_iter=max_iter), X, y)
    reached, least = objective(fitted, X, y), objective(peer(model, X, y), X, y)
    assert fitted.n_iter_ == max_iter
    assert (reached - least) / reached <= fitted.gap_ + 1e-12


@EACH
@pytest.mark.parametrize("penalize_intercept", [True, False])
def test_a_warm_start_from_the_solution_takes_at_most_a_step(
    model, penalize_intercept, monkeypatch
):
    X, y = blobs(300, 2, 6)
    for solver in "solve_by_newton", "solve_lasso":
        monkeypatch.setattr(machines, solver, None)
    fitted = clone(model).set_params(warm_start=True, penalize_intercept=penalize_intercept)
    fitted.fit(X := X + 1, y)
    assert fitted.n_iter_ > 1 >= fitted.fit(X, y).n_iter_


@pytest.mark.parametrize("multi_class", ["ovr", "crammer_singer"])
def test_coordinate_descent_takes_the_same_steps_in_calls_of_any_length(multi_class, monkeypatch):
    (X, y), model = text_like(300, 2000, 20), LinearSVC(multi_class=multi_class)
    whole = clone(model).fit(X, y)
    monkeypatch.setattr(design, "_ENTRIES_AT_ONCE", 3000)
    assert model.fit(X, y).n_iter_ == whole.n_iter_
    assert_allclose(model.coef_, whole.coef_, atol=1e-12)


@pytest.mark.parametrize("C", [1e3, 1e6])
def test_the_l1_penalty_is_eased_off_on_separable_rows(C):
    X = np.random.default_rng(0).normal(size=(40, 100))
    fitted = in_one_call(LinearSVC(penalty="l1", C=C), X, X[:, 0] > 0)
    assert fitted.converged_
    assert fitted.n_iter_ < 40


@EACH
def test_values_that_overflow_are_named(model):
    X, y = blobs(80)
    with pytest.raises(ValueError, match="Scale the data"):
        clone(model).fit(X * 1e160, y)
