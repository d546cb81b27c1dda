"""Extrapolation across rounds. A small `cache_size` keeps working sets under the free variables."""

from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml import SVC, SVR, NuSVR
from fastml._dual import extrapolation
from fastml._dual.extrapolation import Extrapolation
from fastml._dual.kkt_check import KKTCheck
from fastml._dual.solver import DualSolver
from fastml._kernels.error_bound import ErrorBound
from tests.support import blobs, exact_gram, kkt_gap, scores, wave

SMALL_SETS = {"gamma": 0.25, "cache_size": 2}


@pytest.fixture
def steps(monkeypatch):
    """Has an item for each extrapolation that moves the variables."""
    calls, record = [], KKTCheck.record_repeated
    monkeypatch.setattr(KKTCheck, "record_repeated", lambda *args: calls.append(1) or record(*args))
    return calls


@settings(max_examples=6)
@given(st.sampled_from([SVR, NuSVR]), st.sampled_from([3.0, 10.0]), st.integers(0, 99))
def test_each_step_gains_and_keeps_the_bounds_the_sums_and_the_gradient(Model, C, seed):
    X, y = wave(1300, 6, seed)
    K, go_on, gains = exact_gram(X, X, "rbf", 0.25), Extrapolation._go_on_from, []

    def checked(self, *args):
        active = self._active
        alpha, gradient, low, high, epsilon = active.variables
        before, slopes, rows = alpha.copy(), gradient.copy(), active.kernel_rows.rows
        go_on(self, *args)
        if (move := alpha - before).any():
            change = K[np.ix_(rows, rows)] @ move
            assert ((low <= alpha) & (alpha <= high) & (alpha * before >= 0)).all()
            assert abs(move.sum()) < 1e-10
            assert not active.fixed_mass or abs(move @ np.sign(before)) < 1e-10
            assert_allclose(gradient, slopes - change, atol=1e-9)
            gains.append(move @ (slopes - change / 2 - epsilon * np.sign(before)))

    with (
        patch.object(Extrapolation, "_go_on_from", checked),
        patch("fastml._dual.solver.float32_operator", return_value=None),
    ):
        Model(C=C, **SMALL_SETS).fit(X, y)
    assert min(gains) > 0


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("Model", [SVC, SVR])
def test_fits_meet_tol_alike_on_any_threads(Model, form, steps):
    X, y = blobs(2000, 2, 6, gap=0.7) if Model is SVC else wave(2000, 6)
    weights = np.random.default_rng(0).lognormal(size=2000)
    one, other = (
        Model(C=20, n_jobs=jobs, **SMALL_SETS).fit(form(X), y, weights) for jobs in (1, 3)
    )
    assert steps
    assert kkt_gap(one, X, y, weights) <= 1e-3
    assert_array_equal(scores(one, X), scores(other, X))


@pytest.mark.parametrize("cache_size", [3, 200])
def test_cached_rows_serve_it_too(cache_size, steps):
    X, y = wave(2500, 6)
    X = X @ np.linalg.qr(np.random.default_rng(0).normal(size=(100, 6)))[0].T
    model = SVR(C=10, gamma=0.25, cache_size=cache_size).fit(X, y)
    assert steps
    assert kkt_gap(model, X, y) <= 1e-3


@pytest.mark.parametrize(("name", "options"), [("NuSVC", {"nu": 0.4}), ("NuSVR", {"C": 5})])
def test_machines_with_a_mass_match_scikit_learn(name, options, steps):
    X, y = wave(1500, 6) if name == "NuSVR" else blobs(1500, 2, 6, gap=0.7)
    ours = getattr(fastml, name)(tol=1e-6, **options, **SMALL_SETS).fit(X, y)
    theirs = getattr(svm, name)(tol=1e-7, gamma=0.25, **options).fit(X, y)
    assert steps
    assert_allclose(scores(ours, X), scores(theirs, X), atol=2e-3)


def test_a_hard_margin_matches_scikit_learn(steps):
    X, y = blobs(1500, 2, 6, gap=0.7)
    ours = SVC(C=np.inf, tol=1e-5, gamma=0.5, cache_size=2).fit(X, y)
    assert steps
    assert_allclose(scores(ours, X), scores(svm.SVC(C=1e9, gamma=0.5).fit(X, y), X), atol=3e-3)


def test_it_saves_steps(monkeypatch):
    X, y = wave(2000, 6)
    with_it = SVR(C=20, **SMALL_SETS).fit(X, y).n_iter_
    monkeypatch.setattr(extrapolation, "_LONGEST", 0)
    assert with_it < 0.9 * SVR(C=20, **SMALL_SETS).fit(X, y).n_iter_


def test_a_tol_beyond_rounding_still_ends(steps):
    X, y = wave(1300, 6)
    with pytest.warns(ConvergenceWarning):
        model = SVR(C=3, tol=1e-300, **SMALL_SETS).fit(X, y)
    assert steps
    assert kkt_gap(model, X, y) < 1e-9


def test_dependent_errors_add_up_in_a_line():
    bound = ErrorBound(np.ones(1), squared_weights=9.0, absolute_weights=5.0)
    bound.add_dependent(4.0, 6.0)
    assert (bound.likely(), bound.worst_case()) == (7, 11)


def test_a_rough_solve_goes_on_in_float32_however_noisy_it_may_be(monkeypatch):
    left, leave = [], DualSolver._leave_float32
    monkeypatch.setattr(DualSolver, "_leave_float32", lambda self: left.append(1) or leave(self))
    monkeypatch.setattr(KKTCheck, "noise", lambda self: 0.1)
    assert NuSVR(tol=1e-4).fit(*wave(1500, 8)).converged_
    assert not left
