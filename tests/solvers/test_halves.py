"""SMO in two halves of a working set, which small problems take here."""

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
from fastml._dual import halves
from fastml._dual._loops.halves import optimise_in_halves
from fastml._dual._loops.variables import Variables
from fastml._dual.active_set import ActiveSet
from fastml._dual.cache import KernelRows
from fastml._dual.working_set import smo_space
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._runtime.threads import CALLING_THREAD, ThreadPool
from tests.support import blobs, exact_gram, kkt_gap, scores, wave


@pytest.fixture
def cuts(monkeypatch):
    """Has an item for each working set that is halved."""
    calls, halved = [], halves.halved
    monkeypatch.setattr(halves, "_FEWEST_VARIABLES", 200)
    monkeypatch.setattr(halves, "_FEWEST_STEPS", 0)
    monkeypatch.setattr(halves, "halved", lambda *a: calls.append(1) or halved(*a))
    return calls


def kernel_rows(X, kind="rbf"):
    return KernelRows(
        NamedOperator.of(Kernel(kind, 0.5, 3, 0.0), X), np.arange(len(X)), CALLING_THREAD
    )


def solved_in_halves(rows, variables, fixed_mass, max_steps, pool):
    chosen, cut = halves.halved(rows.rows, rows.principal_scores)
    block = rows.block(chosen, variables)
    space = smo_space(block.shape[1], block.dtype)
    steps, count, _ = optimise_in_halves(
        block, variables, fixed_mass, chosen, 0.0, 1e-3, max_steps, space, cut, pool.job(2, 1e9)
    )
    return steps, space.moved[:count], space.moves[0, :count]


@settings(max_examples=25)
@given(
    st.integers(200, 700), st.sampled_from([0.0, 0.1]), st.booleans(), st.integers(1, 3),
    st.sampled_from(["rbf", "poly"]),
)  # fmt: skip
def test_a_set_meets_its_kkt_conditions_and_keeps_its_sums(size, epsilon, has_mass, threads, kind):
    X, y = wave(size, 4, seed=size)
    start, rows = np.random.default_rng(size).uniform(-1, 1, size), kernel_rows(X / 2, kind)
    variables = Variables(start.copy(), y.copy(), -np.ones(size), np.ones(size), epsilon)
    with ThreadPool(threads) as pool:
        _, moved, moves = solved_in_halves(rows, variables, has_mass, 10**7, pool)
    alpha = variables.alpha
    assert_array_equal(np.sort(moved), np.flatnonzero(alpha != start))
    assert_array_equal(moves, (alpha - start)[moved])
    assert np.abs(alpha).max() <= 1
    assert alpha.sum() == pytest.approx(start.sum(), abs=1e-9)
    assert not has_mass or np.abs(alpha).sum() == pytest.approx(np.abs(start).sum())
    variables.gradient[:] -= exact_gram(X / 2, X / 2, kind, 0.5) @ (alpha - start)
    assert ActiveSet(variables, rows, has_mass).gap <= 1e-3 + 1e-9


def test_halves_that_undo_each_other_give_way():
    """Each half has a copy of the same points, so together they step twice too far."""
    X, y = (np.concatenate([own, own]) for own in wave(256, 30))
    rows, bounds = kernel_rows(X), np.full(512, 1e3)
    rows.principal_scores = rows.rows
    variables = Variables(np.zeros(512), y.copy(), -bounds, bounds, 0.0)
    steps, *_ = solved_in_halves(rows, variables, False, 10**6, CALLING_THREAD)
    assert steps < 1000
    assert np.ptp(y - exact_gram(X, X, "rbf", 0.5) @ variables.alpha) <= 1e-3


@given(st.integers(200, 2048), st.booleans())
def test_halves_are_sorted_and_of_about_one_size(size, has_ties):
    rng = np.random.default_rng(size)
    chosen, values = rng.permutation(3000)[:size], rng.normal(size=3000).round(9 - 9 * has_ties)
    ordered, cut = halves.halved(chosen, values)
    lower, upper = np.split(ordered, [cut.middle])
    assert sorted(ordered) == sorted(chosen)
    assert abs(len(lower) - len(upper)) <= 33
    assert values[lower].max() <= values[upper].min()
    assert min(np.diff(lower).min(), np.diff(upper).min()) > 0


def test_the_scores_follow_the_longest_axis():
    X = np.random.default_rng(0).normal(size=(1000, 5)) * [0.1, 0.1, 0.5, 0.1, 0.1]
    assert abs(np.corrcoef(kernel_rows(X).principal_scores, X[:, 2])[0, 1]) > 0.9
    assert_array_equal(kernel_rows(0 * X).principal_scores, 0)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("Model", [SVC, SVR])
def test_fits_meet_tol_alike_on_any_threads(Model, form, cuts, monkeypatch):
    X, y = blobs(4000, 2, 6, gap=1) if Model is SVC else wave(4000, 6)
    weights = np.random.default_rng(0).lognormal(size=4000)

    def fitted(jobs):
        return Model(C=5, gamma=0.2, n_jobs=jobs).fit(form(X), y, weights)

    one, *others = map(fitted, (1, 2, 5))
    monkeypatch.setattr("fastml._runtime._loops.sharing.serve", lambda *_: True)  # no helper comes
    others.append(fitted(2))
    assert cuts
    assert kkt_gap(one, X, y, weights) <= 1e-3
    for other in others:
        assert_array_equal(scores(one, X), scores(other, X))


@pytest.mark.parametrize(
    ("name", "options"),
    [("NuSVC", {"nu": 0.7}), ("NuSVR", {}), ("OneClassSVM", {"nu": 0.3}), ("SVR", {"C": 5})],
)
def test_machines_match_scikit_learn(name, options, cuts):
    X, y = wave(3000, 2) if "SVR" in name else blobs(3000, 2, 3, gap=1)
    ours, theirs = (
        getattr(library, name)(gamma=0.2, tol=1e-5, **options).fit(X, y)
        for library in (fastml, svm)
    )
    assert cuts
    assert_allclose(scores(ours, X[:300]), scores(theirs, X[:300]), atol=2e-3)


@pytest.mark.parametrize("limit", [1, 60, 3001])
def test_max_iter_is_met_exactly(limit, cuts):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert SVR(C=10, gamma=0.2, max_iter=limit).fit(*wave(5000, 6)).n_iter_ == limit
    assert cuts


def test_a_tol_beyond_rounding_still_ends(cuts):
    with pytest.warns(ConvergenceWarning):
        SVR(gamma=0.2, tol=1e-300, shrinking=False).fit(*wave(2000, 2))
    assert cuts
