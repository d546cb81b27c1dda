"""Rounds of several working sets under a narrow kernel."""

from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml._dual import neighbours
from fastml._dual._loops.neighbours import Lists
from fastml._dual._loops.variables import Variables
from fastml._dual.active_set import ActiveSet
from fastml._dual.cache import KernelRows
from fastml._dual.context import Budget, Context
from fastml._dual.problem import Settings
from fastml._dual.side_by_side import SideBySideSolver
from fastml._dual.working_set import WorkingSetSolver
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._runtime.threads import ThreadPool
from tests.support import exact_gram, kkt_gap, scores


def all_free(X, gamma, gradient):
    ones, operator = np.ones(len(X)), NamedOperator.of(Kernel("rbf", gamma), X)
    kernel_rows = KernelRows(operator, np.arange(len(X)), ThreadPool(1))
    return ActiveSet(Variables(ones / 2, gradient.copy(), 0 * ones, ones, 0.0), kernel_rows, False)


def selected(active, size, most):
    return [
        own[:count] for own, count in zip(*neighbours.select_sets(active, size, most), strict=True)
    ]


def noisy_cube(rows=6000):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(rows, 3))
    return X, np.sin(9 * X).sum(axis=1) + rng.normal(size=rows)


@pytest.fixture
def set_counts(monkeypatch):
    counts, select = [], neighbours.select_sets

    def counted(*args):
        counts.append(len((sets := select(*args)).sizes))
        return sets

    monkeypatch.setattr(neighbours, "select_sets", counted)
    return counts


@settings(max_examples=20)
@given(st.integers(1, 8), st.sampled_from([1.0, 300.0, 1e5, 1e12]), st.integers(0, 99))
def test_sets_share_no_variable_and_the_first_has_the_worst_pair(most, gamma, seed):
    rng = np.random.default_rng(seed)
    active = all_free(rng.uniform(size=(5000, 2)), gamma, gradient := rng.normal(size=5000))
    excess = active.excess()
    sets = selected(active, 300, most)
    assert 1 <= len(sets) <= most
    assert all(0 < len(own) <= 300 for own in sets)
    assert np.bincount(np.concatenate(sets)).max() == 1
    assert {gradient.argmax(), gradient.argmin()} <= set(sets[0])
    assert_array_equal(active.excess(), excess)


def test_a_set_of_neighbours_is_full_and_has_the_worst_violator():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(8000, 2))
    active = all_free(X, 500.0, rng.normal(size=8000))
    excess = active.excess()
    (chosen,) = selected(active, 1000, 1)
    near = np.linalg.norm(X - X[excess.argmax()], axis=1) < 0.1
    assert set(np.flatnonzero(near)) <= set(chosen)
    assert len(chosen) > 900
    assert_array_equal(active.excess(), excess)


def test_each_outlier_gets_a_set_with_its_neighbours():
    rng = np.random.default_rng(0)
    X, gradient = rng.uniform(size=(8000, 2)), rng.normal(size=8000)
    X[:3], gradient[:3] = [[0.1, 0.1], [0.5, 0.9], [0.9, 0.2]], [40, 30, 20]
    sets = selected(all_free(X, 3000.0, gradient), 700, 8)
    assert len(sets) == 3
    for centre, own in enumerate(sets):
        near = (np.linalg.norm(X - X[centre], axis=1) < 0.05) & (np.abs(gradient) < 3)
        assert set(np.flatnonzero(near)) <= set(own)


def test_sets_that_overshoot_together_are_undone_but_for_the_first(monkeypatch):
    X, linear = np.tile(np.arange(100.0), 4)[:, None], np.tile([0.2, -0.2], 200)
    active, budget, check = all_free(X, 5.0, linear), Budget(-1, ThreadPool(1)), Mock()
    copies = Lists(np.arange(400).reshape(4, 100), np.full(4, 100))  # of the same points
    select, solver = Mock(return_value=copies), WorkingSetSolver(budget)
    monkeypatch.setattr(neighbours, "select_sets", select)
    context = Context(active.kernel_rows.operator, Settings(1e-3, -1, True, 1 << 30, False), budget)
    rounds = neighbours.NeighbourRounds(
        active, solver, SideBySideSolver(solver, budget), check, context
    )
    rounds.run(10, 1e-3)
    move = active.variables.alpha - 0.5
    assert_array_equal(move != 0, np.arange(400) < 100)
    expected = linear - exact_gram(X, X, "rbf", 5.0) @ move
    assert_allclose(active.variables.gradient, expected, atol=1e-12)
    assert active.gap < 0.04
    assert [len(call.args[0]) for call in check.record.call_args_list] == [400, 300]
    rounds.run(10, 1e-3)
    assert select.call_args.args[2] == 2


@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_sets_side_by_side_meet_tol_alike_on_any_threads(name, set_counts):
    X, y = noisy_cube()
    y, weights = y > 0 if name == "SVC" else y, np.random.default_rng(0).lognormal(size=len(y))
    one, *others = (
        getattr(fastml, name)(C=10, gamma=800, n_jobs=jobs).fit(X, y, weights) for jobs in (1, 2, 5)
    )
    assert max(set_counts) > 1
    assert kkt_gap(one, X, y, weights) <= 1e-3
    for other in others:
        assert_array_equal(other.dual_coef_, one.dual_coef_)
        assert_array_equal(other.n_iter_, one.n_iter_)


@pytest.mark.parametrize("name", ["NuSVC", "NuSVR", "OneClassSVM"])
def test_the_nu_machines_agree_with_libsvm(name, set_counts):
    X, y = noisy_cube(4500)
    y, settings = y > 0 if name == "NuSVC" else y, {"nu": 0.4, "gamma": 1500, "tol": 1e-5}
    settings |= {"C": 10} if name == "NuSVR" else {}
    ours, theirs = (getattr(module, name)(**settings).fit(X, y) for module in (fastml, svm))
    assert max(set_counts) > 1
    assert_allclose(scores(ours, X[:500]), scores(theirs, X[:500]), atol=2e-4)


def test_sets_share_the_steps_that_max_iter_leaves(set_counts):
    X, y = noisy_cube()
    limit = int(0.7 * fastml.SVR(C=10, gamma=800, max_iter=10**9).fit(X, y).n_iter_)
    set_counts.clear()
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = fastml.SVR(C=10, gamma=800, max_iter=limit).fit(X, y)
    assert max(set_counts) > 1
    assert model.n_iter_ == limit


@pytest.mark.parametrize("nu", [0.2, 0.4])
def test_a_tie_between_the_sides_of_a_nu_machine_is_no_stall(nu):
    X, y = noisy_cube(7000)
    model = fastml.NuSVC(nu=nu, gamma=1e6).fit(X, y > 0)
    assert model.converged_
    assert model.score(X, y > 0) == 1


@pytest.mark.parametrize(("megabytes", "most"), [(8, 1), (16, 2)])
def test_blocks_side_by_side_stay_within_the_cache(set_counts, megabytes, most):
    assert fastml.SVR(C=10, gamma=800, cache_size=megabytes).fit(*noisy_cube()).converged_
    assert max(set_counts) == most


@settings(max_examples=25)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=8), st.integers(1, 9), st.booleans())
def test_each_set_side_by_side_moves_as_it_would_alone(sizes, threads, is_wide):
    rng = np.random.default_rng(sum(sizes))
    X, gradient = rng.uniform(size=(2400, 40 if is_wide else 2)), rng.normal(size=2400)
    sets = Lists(np.sort(rng.permutation(2400).reshape(8, 300))[: len(sizes)], np.array(sizes))
    alone, together = (all_free(X, 0.2 if is_wide else 200.0, gradient) for _ in range(2))
    solver = WorkingSetSolver(steps := Budget(-1, ThreadPool(1)))
    solver.aim = Mock(return_value=0.1)
    for own, size in zip(*sets, strict=True):
        solver.solve(alone, own[:size], 0.1)
    with ThreadPool(threads) as pool:
        joint = SideBySideSolver(solver, budget := Budget(-1, pool)).solve(together, sets, 0.1)
    move = together.variables.alpha - 0.5
    assert_array_equal(together.variables.alpha, alone.variables.alpha)
    assert budget.steps == steps.steps
    assert_array_equal(np.sort(joint.moved), np.flatnonzero(move))
    assert_array_equal(joint.moves, move[joint.moved])
    assert_array_equal(joint.starts, 0.5)
    assert joint.in_first_set == np.count_nonzero(move[sets.items[0]])
    assert_allclose([joint.gain, joint.slope], gradient @ move, atol=1e-9)


def test_rows_without_boxes_get_one_full_set(monkeypatch):
    monkeypatch.setattr("fastml._kernels.named._FEWEST_BOXED", 10**9)
    rng = np.random.default_rng(0)
    X, gradient = rng.uniform(size=(8000, 2)), rng.normal(size=8000)
    (chosen,) = selected(all_free(X, 500.0, gradient), 1000, 8)
    assert len(set(chosen)) == len(chosen) > 900
    assert {gradient.argmax(), gradient.argmin()} <= set(chosen)
