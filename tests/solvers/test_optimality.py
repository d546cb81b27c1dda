"""The solver against the KKT conditions, the NumPy reference and the primal program."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint, minimize

from bench import reference
from fastml import SVC, SVR
from fastml._kernels.named import NamedOperator
from tests.support import KERNELS, blobs, kkt_gap, scores, text_like, wave

BOTH = pytest.mark.parametrize(("Model", "make"), [(SVC, blobs), (SVR, wave)], ids=["SVC", "SVR"])
ROUNDING = 1e-11


@given(
    st.booleans(), st.sampled_from(KERNELS), st.integers(4, 900), st.integers(1, 12),
    st.sampled_from([0.01, 1, 100]), st.sampled_from([1e-1, 1e-3, 1e-7]), st.booleans(),
)  # fmt: skip
def test_random_problems_meet_tol(regress, kernel, rows, features, C, tol, shrinking):
    X, y = wave(rows, features, rows) if regress else blobs(rows, 2 + rows % 3, features, seed=rows)
    weights = np.random.default_rng(rows).uniform(0.2, 3, rows)
    model = (SVR if regress else SVC)(kernel=kernel, C=C, tol=tol, gamma=0.2, shrinking=shrinking)
    assert kkt_gap(model.fit(X, y, weights), X, y, weights) <= tol + C * ROUNDING


@BOTH
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("tol", [1e-3, 1e-8])
def test_thousands_of_rows_meet_tol(Model, make, kernel, tol):
    X, y = make(4000)
    model = Model(kernel=kernel, C=10, tol=tol, coef0=0.5).fit(X, y)
    assert kkt_gap(model, X, y) <= tol + 100 * ROUNDING


@pytest.mark.parametrize("cache_size", [1e-3, 1.2, 4, 1e13])
@pytest.mark.parametrize("form", [sp.csr_array, lambda X: X.toarray() + 1], ids=["sparse", "dense"])
@pytest.mark.parametrize("Model", [SVC, SVR])
def test_any_cache_size_meets_tol(Model, form, cache_size):
    X, y = text_like(1800, 300, 120)
    X = form(X)
    assert kkt_gap(Model(gamma=0.1, C=3, cache_size=cache_size).fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize("kernel", KERNELS)
def test_wide_sparse_rows_meet_tol(kernel):
    X, y = text_like(1200, 1500, 10)
    assert kkt_gap(SVC(kernel=kernel, gamma=0.5, coef0=0.2).fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("Model", [SVC, SVR])
def test_repeated_rows_meet_tol_each_within_its_own_bound(Model, form):
    X, y = text_like(300, 100, 5)
    rng = np.random.default_rng(0)
    picks, weights = rng.integers(300, size=2500), rng.uniform(0.1, 2, 2500)
    X, y = form(X.toarray()[picks]), y[picks] ^ (rng.uniform(size=2500) < 0.1)
    assert kkt_gap(Model(gamma=0.5).fit(X, y, weights), X, y, weights) <= 1e-3


def test_rows_that_differ_below_the_fingerprints_rounding_are_not_merged():
    X, y = wave(1500, 1)
    X = np.c_[X, np.full(1500, 1e20)]
    assert kkt_gap(SVR(gamma=1.0).fit(X, y), X, y) <= 1e-3


@BOTH
def test_tol_holds_when_float32_is_much_too_coarse(Model, make):
    X, y = make(1500, features=2)
    X[::2] += 3e4  # no one centre suits both halves
    assert kkt_gap(Model(gamma=1.0, C=0.5).fit(X, y), X, y) <= 1e-3


def test_tol_holds_when_the_error_bound_is_too_hopeful(monkeypatch):
    X, y = blobs(1500, features=2)
    X[::2] += 3e4
    monkeypatch.setattr(
        NamedOperator,
        "value_errors",
        lambda self, rows: np.full(len(rows), 30.0 * np.finfo(self.dtype).eps),
    )
    assert kkt_gap(SVC(gamma=1.0).fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplacian", "matern32"])
@BOTH
def test_same_function_as_the_reference(Model, make, kernel):
    X, y = make(120)
    K = reference.gram(X, kernel=kernel, gamma=0.3, coef0=1.0)
    solve, targets = (reference.svc, 2.0 * y - 1) if Model is SVC else (reference.svr, y)
    coefficients, intercept = solve(K, targets, tol=1e-8)
    model = Model(kernel=kernel, gamma=0.3, coef0=1.0, tol=1e-8).fit(X, y)
    assert_allclose(scores(model, X), K @ coefficients + intercept, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@BOTH
def test_same_plane_as_the_primal_program(Model, make, seed):
    X, y = make(14, features=2, seed=seed)
    affine, slack = np.c_[X, np.ones(14)], np.eye(14)
    rows, least = np.c_[(2 * y - 1)[:, None] * affine, slack], np.ones(14)
    if Model is SVR:
        rows, least = np.r_[np.c_[affine, slack], np.c_[-affine, slack]], np.r_[y, -y] - 0.1
    primal = minimize(
        lambda v: v[:2] @ v[:2] / 2 + 2 * v[3:].sum(), np.zeros(17),
        jac=lambda v: np.r_[v[:2], 0, np.full(14, 2)], method="SLSQP", tol=1e-12,
        bounds=[(None, None)] * 3 + [(0, None)] * 14, constraints=LinearConstraint(rows, least),
    )  # fmt: skip
    model = Model(kernel="linear", C=2, tol=1e-9).fit(X, y)
    assert_allclose(model.coef_[0], primal.x[:2], atol=1e-5)
    # The intercept need not be unique, so compare what it costs.
    losses = np.maximum(least - rows[:, :3] @ np.r_[model.coef_[0], model.intercept_], 0)
    assert (model.coef_**2).sum() / 2 + 2 * losses.sum() == pytest.approx(primal.fun, abs=1e-6)


@pytest.mark.parametrize("C", [1, 1e5], ids=["all easy", "some crawl"])
def test_many_small_classes_meet_tol(C):
    X, y = blobs(300, 12, features=2)
    weights = np.random.default_rng(0).uniform(0.5, 2, 300)
    assert kkt_gap(SVC(kernel="linear", C=C).fit(X, y, weights), X, y, weights) <= 1e-3


@pytest.mark.parametrize(
    ("kernel", "C", "tol", "gap"),
    [
        ("rbf", 10, 1e-3, 3),
        ("rbf", 3, 1e-9, 0.3),
        ("laplacian", 1, 1e-3, 1),
        ("matern32", 3, 1e-3, 1),
        ("sigmoid", 1, 1e-3, 2),
    ],
)
def test_mid_sized_pairs_meet_tol_in_compiled_rounds(kernel, C, tol, gap, monkeypatch):
    monkeypatch.setattr("fastml._dual.machines.DualSolver", None)
    X, y = blobs(2003, 5, features=7, gap=gap)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = SVC(kernel=kernel, C=C, tol=tol, gamma=0.1, warm_start=True).fit(X, y, weights)
    assert kkt_gap(model, X, y, weights) <= tol + ROUNDING
    alone = SVC(kernel=kernel, C=C, tol=tol, gamma=0.1, n_jobs=1).fit(X, y, weights)
    assert np.array_equal(alone.dual_coef_, model.dual_coef_)
    assert kkt_gap(model.set_params(C=2 * C).fit(X, y, weights), X, y, weights) <= tol + ROUNDING


def test_mid_sized_pairs_that_crawl_go_to_the_general_solver():
    X, y = blobs(1500, 4, features=2, gap=0.5)
    assert kkt_gap(SVC(C=1e6, gamma=0.1).fit(X, y), X, y) <= 1e-3 + 1e6 * ROUNDING


@BOTH
@pytest.mark.parametrize("gamma", [1e-5, 0.02, 0.06])
def test_wide_rows_meet_tol_with_distances_from_products(Model, make, gamma):
    X, y = make(1500, features=60)
    X[:300], X[-1] = X[300:600] + 1e-4, 3 * X[-1]
    assert kkt_gap(Model(gamma=gamma, C=30).fit(X, y), X, y) <= 1e-3


def test_large_active_sets_are_measured_alike_by_any_number_of_threads(monkeypatch):
    monkeypatch.setattr("fastml._dual.active_set._WORTH_THREADS", 500)
    monkeypatch.setattr("fastml._dual.active_set._CYCLES_PER_VARIABLE", 10_000)
    X, y = blobs(3000, features=6, gap=2.5)
    one, three = (SVC(gamma=0.1, n_jobs=jobs).fit(X, y) for jobs in (1, 3))
    assert np.array_equal(one.dual_coef_, three.dual_coef_)
    assert kkt_gap(one, X, y) <= 1e-3
