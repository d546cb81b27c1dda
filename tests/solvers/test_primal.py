"""Linear kernels that go by way of the primal problem."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastml import SVC, SVR, NuSVC, OneClassSVM
from fastml._dual import solver
from fastml._kernels.named import NamedOperator
from fastml._runtime.threads import ThreadPool
from tests.support import blobs, dense, kkt_gap, scores, wave

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def primal(monkeypatch):
    monkeypatch.setattr(solver, "solve_primal", spy := Mock(wraps=solver.solve_primal))
    return spy


def data_for(model, rows, features=4, seed=0):
    return (wave if isinstance(model, SVR) else blobs)(rows, features=features, seed=seed)


@given(
    st.sampled_from([SVC, SVR]), st.sampled_from([1, 5, 30]), st.sampled_from([0.1, 10, 1000]),
    st.booleans(), st.booleans(), st.integers(0, 99),
)  # fmt: skip
def test_meets_the_optimality_conditions(machine, features, C, sparse, rounded, seed):
    X, y = data_for(model := machine(kernel="linear", C=C), 1500, features, seed)
    X, weights = np.rint(X) if rounded else X, np.random.default_rng(seed).integers(0, 4, 1500)
    model.fit(sp.csr_array(X * (X > 0.5)) if sparse else X, y, weights)
    assert kkt_gap(model, X * (X > 0.5) if sparse else X, y, weights) <= 1.001e-3


@pytest.mark.parametrize("machine", [SVC, SVR])
def test_same_model_as_libsvm(machine, primal):
    X, y = data_for(model := machine(kernel="linear", C=3, tol=1e-6), 2000)
    theirs = getattr(svm, machine.__name__)(kernel="linear", C=3, tol=1e-6).fit(X, y)
    assert_allclose(scores(model.fit(X, y), X), scores(theirs, X), atol=1e-4)
    assert_array_equal(model.support_, theirs.support_)
    assert primal.call_count == 1


@pytest.mark.parametrize("machine", [SVC, SVR])
def test_tall_rows_take_few_steps_on_any_number_of_threads(machine):
    X, y = data_for(model := machine(kernel="linear"), 60_000, 10)
    one, two = (clone(model).set_params(n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    assert np.sum(one.n_iter_) < len(one.support_) / 50
    assert_array_equal(one.dual_coef_, two.dual_coef_)


def test_few_support_vectors_are_left_to_smo(primal):
    SVC(kernel="linear").fit(*blobs(3000, features=100, gap=8))
    assert not primal.called


@pytest.mark.parametrize("machine", [SVC, SVR])
@pytest.mark.parametrize(("entries", "C", "calls"), [(24, 5, 1), (24, 1e4, 0), (150, 1e4, 1)])
def test_texts_go_to_the_primal_early_unless_short_under_a_large_c(
    machine, entries, C, calls, primal
):
    X = sp.random_array((2500, 8000), density=entries / 8000, format="csr", rng=0) / 3
    y = np.random.default_rng(0).integers(2, size=2500)
    model = machine(kernel="linear", C=C).fit(X, y)
    assert primal.call_count == calls
    assert np.sum(model.n_iter_) > 2000
    assert kkt_gap(model, X, y) <= 1.001e-3


def test_max_iter_still_counts_the_steps_of_smo(primal):
    with pytest.warns(ConvergenceWarning):
        model = SVR(kernel="linear", C=10, max_iter=5000).fit(*wave(3000))
    assert (model.n_iter_, primal.called) == (5000, False)


@pytest.mark.parametrize(("C", "tol"), [(1, 1e-3), (1e5, 1e-7)])
def test_a_model_without_weights_ends_with_few_support_vectors(C, tol):
    random = np.random.default_rng(22)
    X, y = random.normal(size=(25_000, 3)), random.uniform(size=25_000) < 0.03
    model = SVC(kernel="linear", C=C, tol=tol, max_time=60).fit(X, y)
    assert_allclose(model.coef_, 0, atol=tol)
    assert C > 1 or len(model.support_) < 3 * y.sum()


def test_a_useless_primal_solution_is_followed_by_the_interior_point_method(monkeypatch):
    solve_primal, interior = solver.solve_primal, Mock(wraps=solver.InteriorPoint)
    monkeypatch.setattr(solver, "InteriorPoint", interior)
    monkeypatch.setattr(
        solver, "solve_primal", lambda *given: replace(solve_primal(*given), alpha=np.zeros(25_000))
    )
    model = SVR(kernel="linear").fit(*wave(25_000, 20))
    assert interior.called
    assert model.n_iter_ < 25_200


def test_hardly_any_time_still_gives_a_useful_model():
    X, y = blobs(30_000, gap=3)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(kernel="linear", max_time=1e-6).fit(X, y)
    assert model.score(X, y) > 0.9
    assert_allclose(model.dual_coef_ @ model.support_vectors_, model.coef_, atol=1e-9)


def test_the_primal_weights_are_kept_if_time_runs_out(monkeypatch):
    X, y = blobs(25_000)
    expected, solve_primal = SVC(kernel="linear").fit(X, y), solver.solve_primal

    def spoilt_and_late(problem, context):
        solution = solve_primal(problem, context)
        solution.alpha[:] = 0
        monkeypatch.setattr(ThreadPool, "out_of_time", True)
        return solution

    monkeypatch.setattr(solver, "solve_primal", spoilt_and_late)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(kernel="linear", max_time=60).fit(X, y)
    assert_allclose(scores(model, X), scores(expected, X), atol=1e-2)


def test_a_primal_that_overflows_leaves_the_fit_to_the_dual_methods(monkeypatch):
    X, y = wave(3000)
    expected = SVR(kernel="linear", C=10).fit(X, y)
    monkeypatch.setattr("fastml._dual.primal.solve", failing := Mock(side_effect=ValueError))
    assert_allclose(dense(SVR(kernel="linear", C=10).fit(X, y).coef_), expected.coef_, atol=1e-3)
    assert failing.called


@pytest.mark.parametrize("model", [SVR(), NuSVC(nu=0.7), OneClassSVM(nu=0.7)], ids=str)
def test_a_start_costs_no_kernel_values(model, monkeypatch):
    monkeypatch.setattr(NamedOperator, "_add_band", band := Mock())
    X, y = data_for(model, 25_000)
    assert clone(model).set_params(kernel="linear").fit(X + 1, y).converged_
    assert not band.called
