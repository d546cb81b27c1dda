"""Selecting working sets, and the cache that supplies their kernel values."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastml import SVC, SVR
from fastml._dual._loops import selection, smo
from fastml._dual._loops.variables import Variables
from fastml._dual.active_set import ActiveSet
from fastml._dual.cache import CachedKernelRows, KernelRows
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._multiclass import small_limits
from fastml._runtime.threads import ThreadPool
from tests.support import dense, exact_gram, kkt_gap, text_like


def at_zero(gradient, high):
    return Variables(np.zeros(len(high)), gradient, high - 1, high, 0.0)


@given(st.integers(50, 3000), st.integers(10, 49), st.floats(0, 0.1), st.integers(0, 99))
def test_a_set_has_the_worst_pair_and_no_variable_twice(rows, size, free_share, seed):
    rng = np.random.default_rng(seed)
    variables = at_zero(rng.normal(size=rows), rng.integers(2, size=rows).astype(float))
    variables.alpha[:] = (variables.high - 0.5) * (rng.random(rows) < free_share)
    operator = NamedOperator.of(Kernel("rbf", 1.0), np.zeros((rows, 1)))
    active = ActiveSet(variables, KernelRows(operator, np.arange(rows), ThreadPool(1)), False)
    worst = {active.gains.argmax(), active.losses.argmin()}
    chosen = active.select_worst(size, rng.permutation(rows)[:size]).tolist()
    assert worst <= set(chosen) <= set(range(rows))
    assert len(set(chosen)) == len(chosen) <= size


@given(
    st.integers(401, 3000), st.integers(2, 400), st.integers(0, 99),
    st.sampled_from([lambda x: x, np.rint, np.sort, np.sign, lambda x: np.sinh(90 * x)]),
)  # fmt: skip
def test_a_set_without_a_sample_has_exactly_the_worst(rows, size, seed, shape):
    rng = np.random.default_rng(seed)
    slopes, can_rise = shape(rng.normal(size=rows)), rng.integers(2, size=rows)
    operator = NamedOperator.of(Kernel("rbf", 1.0), np.zeros((rows, 1)))
    kernel_rows = KernelRows(operator, np.arange(rows), ThreadPool(1))
    active = ActiveSet(at_zero(slopes, can_rise.astype(float)), kernel_rows, False)
    expected, active.free = [], size
    for keys, least in (active.gains, active.bottom), (-active.losses, -active.top):
        worst = np.argsort(-keys, kind="stable")[: size // 2]
        expected += sorted(worst[keys[worst] > least])
    assert_array_equal(active.select_worst(size, np.arange(0)), expected)


def test_compiled_rounds_can_select_in_the_scratch_of_smo():
    size = small_limits.policy_for(1000, 1).smallest_set
    assert smo.MOVE_ROWS * size >= selection.SCRATCH_ROWS * (size + selection.SCRATCH_MARGIN)


def test_a_set_has_a_pair_on_one_side_when_the_sides_tie():
    signs, rows = np.repeat([1.0, -1.0], 20_000), np.arange(40_000)
    alpha = signs * (rows % 2)
    operator = NamedOperator.of(Kernel("rbf", 1.0), np.zeros((len(rows), 1)))
    variables = Variables(alpha, -alpha, np.minimum(signs, 0), np.maximum(signs, 0), 0.0)
    active = ActiveSet(variables, KernelRows(operator, rows, ThreadPool(1)), True)
    active.gains[signs < 0] += 1e-16  # as rounding may
    active.losses[signs > 0] -= 1e-16
    assert set(alpha[active.select_worst(400, rows[:0])]) == {-1, 0}


def test_a_set_of_a_large_problem_is_mostly_spread_over_the_violators():
    rows, high = np.arange(10_000), np.arange(10_000) % 2.0
    kernel_rows = KernelRows(
        NamedOperator.of(Kernel("rbf", 1.0), high[:, None]), rows, ThreadPool(1)
    )
    active = ActiveSet(at_zero((2 * high - 1) * (1 + rows), high), kernel_rows, False)
    chosen = active.select_worst(400, rows[:0])
    assert set(rows[-80:]) <= set(chosen)
    assert np.bincount(chosen // 1000).min() >= 25


@pytest.mark.parametrize(("target", "has_the_worst"), [(0.5, False), (0.8, True)])
def test_cached_rows_come_first_only_while_they_can_move(target, has_the_worst):
    rows, high = np.arange(2000), np.arange(2000) % 2.0
    operator = NamedOperator.of(Kernel("rbf", 1.0), high[:, None])
    cache = CachedKernelRows(operator, rows, ThreadPool(1), np.empty(2000 * 800))
    variables = at_zero((2 * high - 1) * np.where(rows < 1998, 0.35, 0.5), high)
    cache.add_product(rows[:800], np.zeros(800), variables)  # which fills it
    chosen = ActiveSet(variables, cache, False).select_worst(400, rows[:0], target)
    assert ({1998, 1999} <= set(chosen)) == has_the_worst


@pytest.fixture
def completions(monkeypatch):
    calls, complete = [], CachedKernelRows._complete
    monkeypatch.setattr(CachedKernelRows, "_complete", lambda own: calls.append(complete(own)))
    return calls


@pytest.mark.parametrize("form", [sp.csr_array, lambda X: X.toarray()], ids=["sparse", "dense"])
def test_a_completed_cache_gives_the_kernels_values(form, completions):
    X, rng = form(text_like(701, 300, 120)[0]), np.random.default_rng(0)
    rows, operator = rng.permutation(701)[:601], NamedOperator.of(Kernel("rbf", 0.5), X)
    expected = exact_gram(dense(X[rows]), dense(X[rows]), "rbf", 0.5)
    cache = CachedKernelRows(operator, rows, ThreadPool(1), np.full(601**2, np.nan))
    variables = at_zero(2 * (high := np.arange(601) % 2.0) - 1, high)
    for _ in range(3):
        places, weights = np.sort(rng.permutation(601)[:99]), rng.normal(size=99) / 1000
        block, before = cache.block(places, variables), variables.gradient.copy()
        cache.add_product(places, weights, variables)
        assert_allclose(block[:, :99], expected[np.ix_(places, places)], atol=1e-13)
        assert_allclose(variables.gradient - before, expected[:, places] @ weights, atol=1e-14)
    assert len(completions) == 1


@pytest.mark.parametrize("Model", [SVC, SVR])
def test_the_whole_matrix_gives_one_optimum_on_any_threads(Model, completions):
    X, y = text_like(2500, 5000, 120)
    one, two = (Model(C=10, gamma=1.0, n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    assert len(completions) == 2
    assert kkt_gap(one, X, y) <= 1e-3
    assert_array_equal(one.predict(X), two.predict(X))
    assert (one.dual_coef_ != two.dual_coef_).nnz == 0


def test_the_whole_matrix_is_not_computed_for_few_support_vectors_or_little_time(completions):
    X = np.random.default_rng(0).normal(size=(4000, 120))
    assert 0.15 < len(SVR(epsilon=0.4).fit(X, X[:, 0]).support_) / len(X) < 0.4
    SVC(C=10, gamma=1.0, max_time=60).fit(*text_like(2500, 5000, 120))
    assert not completions


@pytest.mark.parametrize("spread", [0, 1])
def test_shrinking_keeps_the_next_in_line_but_not_their_ties(spread):
    rows, high = np.arange(12_800), np.arange(12_800) % 2.0
    gradient = (1 - 2 * high) * (1 + spread * rows)
    gradient[:2] *= -0.5  # the only violating pair
    operator = NamedOperator.of(Kernel("rbf", 1.0), high[:, None])
    active = ActiveSet(at_zero(gradient, high), KernelRows(operator, rows, ThreadPool(1)), False)
    kept = np.flatnonzero(active.worth_keeping())
    assert set(range(300 if spread else 2)) <= set(kept) <= set(range(500 if spread else 2))
