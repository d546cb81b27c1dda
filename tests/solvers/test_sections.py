"""Rounds in sections, which small problems take here so that oracles can check them."""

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
from fastml import SVC, SVR
from fastml._dual import sections
from fastml._dual._loops.variables import Variables
from fastml._dual.active_set import ActiveSet
from fastml._dual.cache import KernelRows
from fastml._dual.context import Budget, Context
from fastml._dual.problem import Settings
from fastml._dual.working_set import WorkingSetSolver
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._runtime.threads import ThreadPool
from tests.support import blobs, exact_gram, kkt_gap, scores, wave


@pytest.fixture
def runs(monkeypatch):
    """Has an item for each run of rounds in sections."""
    calls, run = [], sections.SectionRounds.run
    monkeypatch.setattr(sections, "_FEWEST_CYCLES", 0)
    monkeypatch.setattr(sections, "_SETS_PER_SECTION", 2)
    monkeypatch.setattr(sections, "_OUTGROWN", 0)
    monkeypatch.setattr(sections.SectionRounds, "run", lambda *args: calls.append(1) or run(*args))
    return calls


@settings(max_examples=10)
@given(st.integers(2, 6), st.sampled_from([0.0, 0.1]), st.integers(1, 3000), st.integers(0, 99))
def test_every_row_sees_every_move_once(count, epsilon, max_iter, seed):
    X, y = wave(1500, 3, seed)
    variables = Variables(np.zeros(1500), y.copy(), -np.ones(1500), np.ones(1500), epsilon)
    operator = NamedOperator.of(Kernel("rbf", 0.5), X)
    with ThreadPool(2) as pool, patch.object(sections, "_OUTGROWN", 0):
        budget = Budget(max_iter, pool)
        context = Context(operator, Settings(1e-3, max_iter, True, 1 << 30, False), budget)
        active = ActiveSet(variables, KernelRows(operator, np.arange(1500), pool), False)
        rounds = sections.SectionRounds(active, count, WorkingSetSolver(budget), context)
        squared_moves, absolute_moves = rounds.run(np.empty(0, np.int64), 1.0, 0.0)
        if not budget.limit_reached():  # sections that are used again start from the true gradient
            absolute_moves += rounds.run(rounds.working_set, 1e-3, 0.0)[1]
    alpha = variables.alpha
    assert 0 < budget.steps <= max_iter
    assert_allclose(variables.gradient, y - exact_gram(X, X, "rbf", 0.5) @ alpha, atol=1e-11)
    assert squared_moves > 0
    assert absolute_moves >= np.abs(alpha).sum() * (1 - 1e-12)
    assert abs(alpha.sum()) < 1e-10


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("shrinking", [True, False])
@pytest.mark.parametrize("Model", [SVC, SVR])
def test_sections_meet_tol_alike_on_any_threads(Model, shrinking, form, runs):
    X, y = blobs(5000, 2, 3, gap=1) if Model is SVC else wave(5000, 3)
    weights = np.random.default_rng(0).lognormal(size=5000)
    one, *others = (
        Model(C=5, gamma=0.2, shrinking=shrinking, n_jobs=jobs).fit(form(X), y, weights)
        for jobs in (1, 2, 5)
    )
    assert runs
    assert kkt_gap(one, X, y, weights) <= 1e-3
    for other in others:
        assert_array_equal(scores(one, X), scores(other, X))


@pytest.mark.parametrize(
    ("name", "options"), [("NuSVC", {"nu": 0.7}), ("NuSVR", {}), ("OneClassSVM", {"nu": 0.3})]
)
def test_machines_with_a_mass_match_scikit_learn(name, options, runs):
    X, y = wave(4000, 2) if name == "NuSVR" else blobs(4000, 2, 3, gap=1)
    ours, theirs = (
        getattr(library, name)(gamma=0.2, tol=1e-5, **options).fit(X, y)
        for library in (fastml, svm)
    )
    assert runs
    assert_allclose(scores(ours, X[:300]), scores(theirs, X[:300]), atol=2e-3)


def test_classes_that_alternate_reach_every_section(runs):
    X, y = blobs(4800, 2, 3, gap=1)
    count = np.bincount(y).min()
    rows = np.column_stack([np.flatnonzero(y == label)[:count] for label in (0, 1)]).ravel()
    assert kkt_gap(SVC(gamma=0.2).fit(X[rows], y[rows]), X[rows], y[rows]) <= 1e-3
    assert 0 < len(runs) < 10


def test_sections_end_when_the_working_set_outgrows_them(runs, monkeypatch):
    sets_per_section, solve = [], sections.SectionRounds._solve

    def recorded(rounds, candidates, places, previous, size, target):
        sets_per_section.append(candidates.size / size)
        return solve(rounds, candidates, places, previous, size, target)

    monkeypatch.setattr(sections, "_SETS_PER_SECTION", 5)
    monkeypatch.setattr(sections, "_OUTGROWN", 4)
    monkeypatch.setattr(sections.SectionRounds, "_solve", recorded)
    assert SVR(C=10, gamma=0.2).fit(*wave(4500, 8)).converged_
    assert min(sets_per_section) >= 4


def test_a_tol_beyond_rounding_still_ends(runs):
    with pytest.warns(ConvergenceWarning):
        SVR(gamma=0.2, tol=1e-300, shrinking=False).fit(*wave(2000, 2))
    assert runs


def test_a_set_is_solved_while_another_section_catches_up(runs, monkeypatch):
    overlaps, solve = [], WorkingSetSolver.solve

    def solve_in_company(solver, active, *args, keeps_slopes=False):
        if keeps_slopes and (helpers := active.kernel_rows.pool._helpers):
            overlaps.append(bool(helpers.idle._deferred))
        return solve(solver, active, *args, keeps_slopes=keeps_slopes)

    monkeypatch.setattr("fastml._runtime.threads.thread_count", lambda n_jobs: 2)
    monkeypatch.setattr(WorkingSetSolver, "solve", solve_in_company)
    assert SVC(gamma=0.2).fit(*blobs(5000, 2, 3, gap=1)).converged_
    assert any(overlaps)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_no_gradient_is_read_or_written_before_its_deferred_product(
    kernel, form, runs, monkeypatch
):
    """Helpers that never come leave each deferred product until it is finished."""
    X, y = blobs(5000, 2, 6, gap=1)
    one = SVC(kernel=kernel, gamma=0.1, n_jobs=1).fit(form(X), y)
    monkeypatch.setattr("fastml._runtime._loops.sharing.serve", lambda *_: True)
    monkeypatch.setattr("fastml._runtime.threads.thread_count", lambda n_jobs: 2)
    assert_array_equal(
        SVC(kernel=kernel, gamma=0.1).fit(form(X), y).dual_coef_.data, one.dual_coef_.data
    )
    assert runs
