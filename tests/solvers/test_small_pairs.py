"""Many pairs of classes in compiled code: whole blocks, rounds, and the pairs left over."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

from fastml import SVC, SVR, NuSVC, OneClassSVM, gram
from fastml._dual.machines import Machine
from fastml._multiclass import class_blocks
from fastml._multiclass.exact import ExactSolver
from fastml._multiclass.small_problems import SmallProblems
from tests.support import blobs, kkt_gap

OVO = {"decision_function_shape": "ovo"}


@pytest.fixture
def general(monkeypatch):
    """The pairs that reach the general solver."""
    pairs, solve = [], ExactSolver._solve_pair
    monkeypatch.setattr(
        ExactSolver, "_solve_pair", lambda *args: pairs.append(args[-2]) or solve(*args)
    )
    return pairs


def classes_of(sizes, features=6, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return rng.normal(size=(len(y), features)) + 1.2 * rng.normal(size=(len(sizes), features))[y], y


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from([1, 2, 30, 130, 340]), min_size=4, max_size=9),
    st.sampled_from([np.asarray, sp.csr_array]), st.sampled_from(["rbf", "poly"]),
)  # fmt: skip
def test_groups_of_classes_give_each_pair_its_own_values(sizes, form, kernel):
    X, y = classes_of(sizes, 70)
    X *= np.abs(X) > 1.5
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(class_blocks, "_MOST_SHARED_ROWS", 0)
        patch.setattr(ExactSolver, "_solve_pair", None)
        model = SVC(kernel=kernel, coef0=1).fit(form(X), y)
    assert kkt_gap(model, X, y) <= 1e-3


@pytest.mark.parametrize(("features", "C"), [(6, 3), (6, 300), (120, 100)])
def test_rounds_meet_tol_alike_on_any_threads(features, C, general):
    X, y = blobs(1800, 4, features, gap=2.5)
    weights = np.random.default_rng(0).lognormal(size=len(y))
    one, other = (SVC(C=C, gamma=1 / features, n_jobs=jobs).fit(X, y, weights) for jobs in (1, 3))
    assert not general
    assert kkt_gap(one, X, y, weights) <= 1e-3
    assert_array_equal(one.dual_coef_, other.dual_coef_)


@pytest.mark.parametrize(("gamma", "tol"), [(0.1, 1e-3), (2.0, 1e-3), (0.1, 1e-8)])
def test_rounds_count_the_rounding_of_large_polynomial_values(gamma, tol, general, monkeypatch):
    monkeypatch.setattr(class_blocks.ClassBlocks, "of", None)
    X, y = blobs(1800, 4, 6, gap=4)
    model = SVC(kernel="poly", gamma=gamma, coef0=1, C=1e-4 / gamma**3, tol=tol).fit(X, y)
    assert not general
    assert kkt_gap(model, X, y) <= tol


def test_polynomial_values_that_overflow_in_rounds_are_refused():
    with pytest.raises(ValueError, match="overflow"):
        SVC(kernel="poly", gamma=1e200).fit(*blobs(1800, 4, 6))


def test_the_check_in_float64_bounds_the_true_gap_and_spares_a_second_solve(monkeypatch):
    X, y = blobs(1800, 4, 120, gap=2.5)
    made, make = [], SmallProblems._workspace
    monkeypatch.setattr(SmallProblems, "_workspace", lambda *a: made.append(a[1]) or make(*a))
    model = SVC(C=100).fit(X, y)
    assert set(made) == {np.float32}
    assert kkt_gap(model, X, y) - 1e-10 <= model.gap_ <= 1e-3


def test_the_check_in_float64_finds_what_float32_has_hidden(monkeypatch):
    X, y = blobs(1800, 4, 120, gap=2.5)
    make = SmallProblems._workspace

    def rougher(self, dtype, thread):
        workspace = make(self, dtype, thread)
        noise = 1e-3 * (dtype is np.float32) * np.random.default_rng(0).normal(size=len(y))
        return workspace._replace(norms=workspace.norms + (20 * noise).astype(dtype))

    monkeypatch.setattr(SmallProblems, "_workspace", rougher)
    assert kkt_gap(SVC(C=100).fit(X, y), X, y) <= 1e-3
    monkeypatch.setattr(
        SmallProblems,
        "_check_in_float64",
        lambda _, table, pair, space: table.gaps[0, 0].put(pair, 0),
    )
    assert kkt_gap(SVC(C=100).fit(X, y), X, y) > 1e-3


@pytest.mark.parametrize("large", [800, 3700])
def test_a_large_class_leaves_the_other_pairs_on_their_path(large, general):
    X, y = classes_of([20] * 7 + [large] + [20] * 9)
    model = SVC(probability=True, warm_start=True).fit(X, y)
    assert len(general) == (16 if large > 3600 else 0)
    assert kkt_gap(model, X, y) <= 1e-3
    assert np.mean(model.predict_proba(X).argmax(axis=1) == model.predict(X)) > 0.95
    assert kkt_gap(model.set_params(C=3).fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize("kind", ["sparse", "precomputed"])
def test_whole_blocks_take_longer_pairs_that_rounds_cannot(kind, general):
    X, y = classes_of([400] * 4, 70)
    X *= np.abs(X) > 2.5
    rows = sp.csr_array(X) if kind == "sparse" else gram(X, gamma=0.02)
    options = {"kernel": "rbf" if kind == "sparse" else kind, "gamma": 0.02, **OVO}
    ours, theirs = SVC(**options).fit(rows, y), svm.SVC(tol=1e-6, **options).fit(rows, y)
    assert not general
    assert_allclose(ours.decision_function(rows), theirs.decision_function(rows), atol=5e-3)


@pytest.mark.parametrize("classes", [2, 5])
def test_max_iter_is_kept_on_the_fast_paths(classes, general):
    X, y = blobs(100 * classes, classes, gap=0.5)
    assert kkt_gap(SVC(max_iter=1000).fit(X, y), X, y) <= 1e-3
    assert not general
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert SVC(C=1e4, max_iter=1000).fit(X, y).n_iter_.max() == 1000


@settings(max_examples=25)
@given(
    st.integers(2, 6), st.sampled_from([0.15, 0.3, 0.55]), st.sampled_from(["rbf", "laplacian"]),
    st.booleans(), st.integers(0, 99),
)  # fmt: skip
def test_each_nu_pair_solves_the_problem_with_its_own_c(classes, nu, kernel, weighted, seed):
    X, y = blobs(40 * classes, classes, seed=seed)
    weights = np.random.default_rng(seed).uniform(0.7, 1.4, len(y)) if weighted else np.ones(len(y))
    K = gram(X, kernel=kernel, gamma=1.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ExactSolver, "_solve_pair", None)
        ours = NuSVC(nu=nu, kernel=kernel, gamma=1.0, tol=1e-5, **OVO).fit(X, y, weights)
    theirs = svm.NuSVC(nu=nu, kernel="precomputed", tol=1e-9, **OVO).fit(K, y, weights)
    assert ours.gap_ <= 1e-5
    assert_allclose(ours.decision_function(X), theirs.decision_function(K), atol=1e-3)


def test_nu_pairs_without_a_margin_are_left_to_the_general_solver(general):
    X, y = classes_of([30] * 4)
    X[y == 1] = X[y == 0]
    with pytest.warns(ConvergenceWarning):
        NuSVC().fit(X, y)
    assert general == [0]


def test_nu_probabilities_are_those_of_the_general_solver(monkeypatch):
    X, y = classes_of([60] * 4)
    fast = NuSVC(nu=0.2, probability=True).fit(X, y).predict_proba(X)
    monkeypatch.setattr(SmallProblems, "solve_for_nu", lambda *_: None)
    assert_allclose(fast, NuSVC(nu=0.2, probability=True).fit(X, y).predict_proba(X), atol=0.02)


@pytest.mark.parametrize("Model", [SVC, NuSVC])
@pytest.mark.parametrize("rows", [200, 400])
def test_max_iter_counts_the_steps_of_every_path_and_precision(Model, rows):
    X, y = blobs(4 * rows, 4, 6, gap=0.3)
    model = SVC(C=100) if Model is SVC else NuSVC(nu=0.4)
    limit = int(0.7 * model.fit(X, y).n_iter_.min())
    assert limit > 8 * rows  # or no fast path would be taken
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert_array_equal(model.set_params(max_iter=limit).fit(X, y).n_iter_, limit)


@pytest.mark.parametrize("Model", [SVC, NuSVC])
def test_the_general_solver_goes_on_from_an_unfinished_pair(Model, general, monkeypatch):
    X, y = blobs(600, 4, gap=0.5)
    whole = Model().fit(X, y)
    limit = 300  # one step for each row of a pair
    monkeypatch.setattr("fastml._multiclass.small_problems.steps_per_row", lambda *_, **__: 1)
    starts, solve = [], Machine.solve
    monkeypatch.setattr(
        Machine, "solve", lambda *a: starts.append((a[1].guess, a[2].budget.steps)) or solve(*a)
    )
    parted = Model().fit(X, y)
    assert general
    assert all(guess.any() and steps == limit for guess, steps in starts)
    assert_allclose(parted.decision_function(X), whole.decision_function(X), atol=1e-2)


@pytest.mark.parametrize(("Model", "rows"), [(SVC, 1000), (NuSVC, 600)])
def test_a_short_max_time_leaves_long_pairs_to_a_solver_that_can_stop(
    Model, rows, general, monkeypatch
):
    X, y = blobs(4 * rows, 4, gap=3)
    monkeypatch.setattr("fastml._runtime.clock.monotonic", lambda: 0.0)  # time stands still
    Model(max_time=100).fit(X, y)
    assert not general
    Model(max_time=0.1).fit(X, y)
    assert len(general) == 6


def test_long_pairs_with_many_free_variables_are_handed_over_early(general, monkeypatch):
    X, y = blobs(3700, 4, 20, gap=0.5)
    made, make = [], SmallProblems._workspace
    monkeypatch.setattr(SmallProblems, "_workspace", lambda *a: made.append(a[1]) or make(*a))
    assert kkt_gap(SVC(C=100).fit(X, y), X, y) <= 1e-3
    assert (len(general), set(made)) == (6, {np.float32})


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
@pytest.mark.parametrize(("rows", "nu"), [(40, 0.01), (150, 0.503), (650, 0.103), (650, 0.903)])
def test_a_small_one_class_fit_needs_only_one_block(monkeypatch, kernel, rows, nu):
    """The mass is no whole number, so a variable is free and fixes the intercept."""
    rng = np.random.default_rng(rows)
    X, weights = rng.normal(1, 1, size=(rows, 4)), rng.integers(1, 4, rows)
    monkeypatch.delattr("fastml._dual.machines.solver_for")
    model = OneClassSVM(kernel=kernel, nu=nu, gamma=0.2).fit(X, sample_weight=weights)
    peer = svm.OneClassSVM(kernel=kernel, nu=nu, gamma=0.2, tol=1e-6).fit(X, sample_weight=weights)
    assert model.converged_
    assert_allclose(model.decision_function(X), peer.decision_function(X), atol=0.02)
    assert weights[model.predict(X) < 0].sum() <= nu * weights.sum()


@pytest.mark.filterwarnings("ignore:Solver stalled")
@pytest.mark.filterwarnings("error:Solver terminated early")
@pytest.mark.parametrize("seed", [0, 3, 7, 38])
def test_a_gap_that_is_the_rounding_of_huge_slopes_ends_the_fit(seed):
    random = np.random.default_rng(seed)
    X = np.rint(random.normal(size=(6000, 3)))
    y = (X[:, 0] + random.normal(size=6000)).argsort().argsort() // 1000
    model = SVC(kernel="poly", coef0=-0.3, C=1e6, tol=1e-7, max_iter=3_000_000, max_time=30)
    assert model.fit(X, y, random.choice([1, 3, 50], 6000)).n_iter_.max() < 50_000


@pytest.mark.parametrize("rows", [200, 3000])
def test_a_gap_that_rounding_hides_is_reported(rows):
    random = np.random.default_rng(1)
    X = random.normal(size=(rows, 2))
    y = X[:, 0] + X[:, 0] ** 2 / 2 + random.normal(size=rows)
    model = SVR(kernel="poly", degree=2, coef0=1, gamma=1, C=1e6)
    with pytest.warns(ConvergenceWarning, match="limit of float64"):
        assert model.fit(X + 30, y).gap_ > model.tol
    assert model.fit(X, y).converged_


def test_one_far_row_is_not_taken_for_rounding():
    X, y = blobs(300, 2, 3, gap=0.5)
    X[0] *= 1e4
    assert kkt_gap(SVC(kernel="poly", gamma=0.3).fit(X, y), X, y) <= 1e-3


def test_rounding_is_reported_under_a_bounded_kernel_too():
    random = np.random.default_rng(1)
    with pytest.warns(ConvergenceWarning, match="limit of float64"):
        SVC(C=1e13, gamma=1e-3).fit(random.normal(size=(60, 1)), random.integers(0, 2, 60))


@pytest.mark.parametrize("nu", [0.5, 0.3333])
def test_rounding_is_harmless_where_the_slopes_lie_far_apart(nu):
    X = np.random.default_rng(0).normal(size=(1000, 2)) + 100
    model, peer = (kind(kernel="poly", nu=nu).fit(X) for kind in (OneClassSVM, svm.OneClassSVM))
    assert model.converged_
    assert_allclose(model.dual_coef_, peer.dual_coef_, atol=1e-9)
