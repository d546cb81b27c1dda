"""Rounds in which some rows' gradient lags, which small problems take here."""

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
from fastml._dual import lagging
from fastml._dual._loops.lagging import split
from fastml._dual._loops.variables import Variables
from fastml._dual.active_set import ActiveSet
from fastml._dual.cache import KernelRows
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._runtime.threads import ThreadPool
from tests.support import blobs, exact_gram, kkt_gap, scores, wave


@pytest.fixture
def lags(monkeypatch):
    """Has an item for each round in which rows lag."""
    calls, update = [], lagging.PlainRounds._update
    monkeypatch.setattr(lagging, "_LEAST_WORK", 0)
    monkeypatch.setattr(lagging, "_WORK_PER_VARIABLE", 0)
    monkeypatch.setattr(lagging.PlainRounds, "_update", lambda *a: calls.append(1) or update(*a))
    return calls


@settings(max_examples=40)
@given(st.integers(2, 3000), st.sampled_from([0.0, 0.1]), st.booleans(), st.integers(0, 99))
def test_the_working_set_comes_first_and_the_mildest_violators_last(rows, epsilon, ties, seed):
    rng = np.random.default_rng(seed)
    alpha, gradient = rng.choice([-1, -0.5, 0, 1], rows), rng.normal(size=rows).round(9 - 9 * ties)
    variables = Variables(alpha, gradient, -np.ones(rows), np.ones(rows), epsilon)
    operator = NamedOperator.of(Kernel("rbf", 1.0), alpha[:, None])
    active = ActiveSet(variables, KernelRows(operator, np.arange(rows), ThreadPool(1)), False)
    working_set, listed = rng.permutation(rows)[: rows // 10], np.empty(rows + 1, np.int64)
    count, free, violators = split(
        variables, active.top, active.bottom, working_set, 0.5, np.empty(rows, np.uint8), listed
    )
    order, excess = listed[:-1], active.excess()
    assert (free, violators) == (active.free, active.violators)
    assert_array_equal(np.sort(order), np.arange(rows))
    assert_array_equal(order[: len(working_set)], working_set)
    if rows > 100:
        assert 0.3 * rows < count < (1 if ties else 0.75) * rows
        assert excess[order[count:]].max() < excess[order[len(working_set) : count]].min()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("shrinking", [True, False])
@pytest.mark.parametrize("Model", [SVC, SVR])
def test_lagging_rows_meet_tol_alike_on_any_threads(Model, shrinking, form, lags, monkeypatch):
    X, y = blobs(5000, 2, 6, gap=1) if Model is SVC else wave(5000, 6)
    weights = np.random.default_rng(0).lognormal(size=5000)

    def fitted(jobs):
        return Model(C=5, gamma=0.2, shrinking=shrinking, n_jobs=jobs).fit(form(X), y, weights)

    one, *others = map(fitted, (1, 2, 5))
    # Helpers that never come leave each deferred product until it is finished.
    monkeypatch.setattr("fastml._runtime._loops.sharing.serve", lambda *_: True)
    others.append(fitted(2))
    assert lags
    assert kkt_gap(one, X, y, weights) <= 1e-3
    for other in others:
        assert_array_equal(scores(one, X), scores(other, X))


def test_every_row_has_seen_every_move_whenever_the_rounds_return(lags, monkeypatch):
    (X, y), run, errors = wave(2500, 4), lagging.PlainRounds.run, []
    K = exact_gram(X, X, "rbf", 0.5)

    def checked(rounds, *args):
        result, (alpha, gradient, *_) = run(rounds, *args), rounds._active.variables
        errors.append(np.ptp(gradient - (y - K @ alpha)))  # the solver centres its targets
        return result

    monkeypatch.setattr(lagging.PlainRounds, "run", checked)
    monkeypatch.setattr(NamedOperator, "in_float32", lambda _: None)
    assert SVR(C=3, gamma=0.5, shrinking=False).fit(X, y).converged_
    assert lags
    assert max(errors) < 1e-9


@pytest.mark.parametrize(
    ("name", "options"), [("NuSVC", {"nu": 0.7}), ("NuSVR", {}), ("OneClassSVM", {"nu": 0.3})]
)
def test_machines_with_a_mass_match_scikit_learn(name, options, lags):
    X, y = wave(4000, 2) if name == "NuSVR" else blobs(4000, 2, 3, gap=1)
    ours, theirs = (
        getattr(library, name)(gamma=0.2, tol=1e-5, **options).fit(X, y)
        for library in (fastml, svm)
    )
    assert lags
    assert_allclose(scores(ours, X[:300]), scores(theirs, X[:300]), atol=2e-3)


def test_max_iter_is_met_exactly(lags):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert SVR(C=10, gamma=0.2, max_iter=3000).fit(*wave(5000, 6)).n_iter_ == 3000
    assert lags


def test_a_tol_beyond_rounding_still_ends(lags):
    with pytest.warns(ConvergenceWarning):
        SVR(gamma=0.2, tol=1e-300, shrinking=False).fit(*wave(2000, 2))
    assert lags
