import io
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import kernel_ridge
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml import KernelRidge
from fastml._algebra.low_rank import shifted_inverse
from fastml._nystrom import ridge
from fastml._nystrom.ridge_system import RidgeSystem
from fastml._runtime.blas import one_blas_thread
from fastml._runtime.threads import ThreadPool
from tests.estimators.test_several_targets import targets
from tests.support import dense, exact_gram, peak_memory


@pytest.fixture
def iterating(monkeypatch):
    monkeypatch.setattr(ridge, "ALWAYS_SOLVED", 100)
    monkeypatch.setattr(RidgeSystem, "bytes_to_factor", np.inf)


def test_parameters_and_defaults_are_scikit_learns():
    assert kernel_ridge.KernelRidge().get_params().items() <= KernelRidge().get_params().items()


@given(
    st.sampled_from(["linear", "polynomial", "rbf", "laplacian", "precomputed"]),
    st.sampled_from([1, 3]), st.sampled_from([0.01, 1]), st.booleans(), st.booleans(),
    st.integers(0, 99),
)  # fmt: skip
def test_the_model_is_scikit_learns(kernel, count, alpha, sparse, iterates, seed):
    X, Y = targets(300, count=count, seed=seed)
    X = fastml.gram(X) if kernel == "precomputed" else sp.csr_array(X) if sparse else X
    y, weights = Y[:, 0] if seed % 2 and count == 1 else Y, np.arange(300) % 4 if seed % 3 else None
    options = {"alpha": alpha * (1 + np.arange(count)) if seed % 5 else alpha, "kernel": kernel}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ridge, "ALWAYS_SOLVED", 100)
        ours = KernelRidge(**options, max_iter=1000 if iterates else -1).fit(X, y, weights)
    theirs = kernel_ridge.KernelRidge(**options).fit(X, y, weights)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6, strict=True)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-4, strict=True)


@pytest.mark.parametrize("kernel", ["rbf", "matern32", "linear"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, np.float32])
def test_landmarks_solve_the_least_squares_problem_on_them(kernel, form):
    (X, Y), weights = targets(2000), np.arange(2000) % 3
    model = KernelRidge([0.1, 1, 5], kernel=kernel, n_landmarks=40).fit(form(X), Y, weights)
    X, landmarks = dense(form(X)).astype(float), dense(model.X_fit_)
    K, penalty = (exact_gram(rows, landmarks, kernel, 0.2) for rows in (X, landmarks))
    for y, alpha, predicted in zip(Y.T, model.alpha, model.predict(X).T, strict=True):
        normal = K.T * weights @ K + alpha * penalty
        assert_allclose(predicted, K @ np.linalg.lstsq(normal, K.T @ (weights * y))[0], atol=1e-5)


@pytest.mark.parametrize(("kernel", "features", "count"), [("poly", 4, 3), ("rbf", 1, 1)])
def test_long_sums_on_few_features_need_no_kernel_values(kernel, features, count, monkeypatch):
    monkeypatch.setattr("fastml._kernels.named.NamedOperator._add_mirrored", None)
    random = np.random.default_rng(0)
    X, Y = random.uniform(size=(4500, features)), random.normal(size=(4500, count))
    model = KernelRidge(0.1, kernel=kernel, gamma=0.5).fit(X, Y)
    sums = exact_gram(X[:500], X, kernel, 0.5, 3, 1) @ model.dual_coef_
    assert_allclose(sums + 0.1 * model.dual_coef_[:500], Y[:500], atol=1e-6)
    assert_allclose(model.predict(X[:500]), sums, atol=1e-9)


def test_a_callable_takes_single_rows_and_its_parameters():
    X, Y = targets(40)
    options = {"kernel": np.inner, "kernel_params": {}}
    ours, theirs = (module.KernelRidge(**options).fit(X, Y) for module in (fastml, kernel_ridge))
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X), atol=1e-10)
    scaled = KernelRidge(2, kernel=lambda x, y, by: by * x @ y, kernel_params={"by": 2}).fit(X, Y)
    assert_allclose(scaled.predict(X), ours.predict(X), atol=1e-10)


def test_memory_is_far_below_the_kernel_matrix():
    X, Y = targets(6000, features=3, count=1)
    model = KernelRidge(kernel="rbf", cache_size=10, n_jobs=2)
    assert peak_memory(lambda: model.fit(X, Y)) < 8 * 6000**2 / 10
    assert_allclose(model.predict(X) + model.dual_coef_, Y, atol=1e-6)


@pytest.mark.usefixtures("iterating")
@pytest.mark.parametrize("landmarks", [None, 30])
def test_limits_threads_files_and_edits(landmarks):
    X, Y = targets(1500)
    options = {"alpha": 0.01, "kernel": "rbf", "n_landmarks": landmarks}
    for limit in {"max_iter": 1}, {"max_time": 1e-9}, {"tol": 1e-300}:
        with pytest.warns(ConvergenceWarning):
            assert not KernelRidge(**options, **limit).fit(X, Y).converged_
    model = KernelRidge(**options, n_jobs=2).fit(X, Y)
    expected = model.predict(X)
    assert_array_equal(KernelRidge(**options, n_jobs=1).fit(X, Y).predict(X), expected)
    fastml.save(model, stream := io.BytesIO())
    assert_array_equal(fastml.load(io.BytesIO(stream.getvalue())).predict(X), expected)
    model.dual_coef_ = 2 * model.dual_coef_
    assert_allclose(model.predict(X), 2 * expected)
    with pytest.raises(ValueError, match="read-only"):
        model.X_fit_[0] = 0


def test_a_singular_matrix_gets_least_squares():
    X, Y = targets(50)
    with pytest.warns(UserWarning, match="singular or indefinite"):
        predicted = KernelRidge(0).fit(X, Y).predict(X)
    assert_allclose(predicted, X @ np.linalg.lstsq(X, Y)[0], atol=1e-8)


@pytest.mark.usefixtures("iterating")
def test_refusals():
    X, Y = targets(300)
    with pytest.raises(ValueError, match="not positive definite"):
        KernelRidge(0.01, kernel="sigmoid", gamma=2).fit(X, Y)
    with pytest.raises(ValueError, match="alpha has 2 values, but y has 3"):
        KernelRidge([1, 2]).fit(X, Y)
    with pytest.raises(ValueError, match="named kernel"):
        KernelRidge(kernel="precomputed", n_landmarks=5).fit(X, Y)


def test_a_linear_kernel_needs_a_preconditioner_of_its_own_rank_only():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(20_000, 20)), random.normal(size=20_000)
    model = KernelRidge()
    assert peak_memory(lambda: model.fit(X, y)) < 10 * X.nbytes
    weights = np.linalg.solve(X.T @ X + np.eye(20), X.T @ y)
    assert_allclose(model.predict(X), X @ weights, atol=1e-6)


@pytest.mark.parametrize("is_whole", [True, False])
def test_the_preconditioner_inverts_features_plus_each_shift(is_whole):
    rng, shifts = np.random.default_rng(0), np.array([1.0, 1e4, 1.0, 1e6])
    features, right = rng.normal(size=(2000, 300)) / 10, rng.normal(size=(2000, 4))
    least = 0 if is_whole else np.linalg.svd(features, compute_uv=False)[-1] ** 2
    found = []
    for threads in 1, 3:
        with ThreadPool(threads) as pool, one_blas_thread():
            found.append(shifted_inverse(features, shifts, pool, is_whole=is_whole)(right))
    assert_array_equal(*found)
    assert_allclose(features @ (features.T @ found[0]) + (shifts + least) * found[0], right, 1e-6)


@pytest.mark.parametrize("options", [{"gamma": 0.01, "coef0": 0}, {"gamma": 1e-4, "coef0": -0.001}])
def test_an_indefinite_kernel_is_solved_where_alpha_makes_up_for_it(iterating, options):
    X, Y = targets(600)
    ours, theirs = (
        kind(kernel="sigmoid", alpha=3.0, **options).fit(X, Y).predict(X)
        for kind in (KernelRidge, kernel_ridge.KernelRidge)
    )
    assert_allclose(ours, theirs, atol=1e-6)


def test_a_kernel_of_zeros_needs_no_preconditioner(iterating):
    y = np.arange(200.0)
    assert_allclose(KernelRidge(alpha=2.0).fit(np.zeros((200, 3)), y).dual_coef_, y / 2)


@pytest.fixture
def calls(monkeypatch):
    """The system's costly methods, in the order of their use."""
    names = []

    def record(name, method):
        monkeypatch.setattr(RidgeSystem, name, lambda *args: names.append(name) or method(*args))

    for name in "times", "solve_by_factoring", "solve_least_squares":
        record(name, getattr(RidgeSystem, name))
    return names


def test_a_tiny_alpha_changes_over_to_factoring_and_is_scikit_learns(calls):
    X, Y = targets(3000, features=5, count=1)
    options = {"alpha": 1e-6, "kernel": "rbf"}
    ours = KernelRidge(**options, n_jobs=2).fit(X, Y)
    assert ours.converged_
    assert 0 < calls.index("solve_by_factoring") < 30
    theirs = kernel_ridge.KernelRidge(**options).fit(X, Y)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)
    assert_array_equal(KernelRidge(**options, n_jobs=1).fit(X, Y).dual_coef_, ours.dual_coef_)


@pytest.mark.parametrize("limit", [{"cache_size": 50}, {"max_iter": 500}, {"max_time": 1e6}])
def test_a_large_matrix_is_not_factored_under_a_limit(calls, limit):
    X, Y = targets(2600, features=100, count=1)
    KernelRidge(kernel="rbf").fit(X, Y)
    assert calls == ["solve_by_factoring"]
    KernelRidge(kernel="rbf", **limit).fit(X, Y)
    assert set(calls[1:]) == {"times"}


@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_few_rows_of_low_rank_are_not_factored(calls, kernel):
    X, Y = targets(2000, features=3)
    ours = KernelRidge(kernel=kernel).fit(X, Y)
    assert set(calls) == {"times"}
    theirs = kernel_ridge.KernelRidge(kernel=kernel).fit(X, Y)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)


def test_few_rows_are_solved_whatever_stops_the_steps(calls):
    X, Y = targets(1000, features=3)
    model = KernelRidge(tol=1e-300, max_iter=2).fit(X, Y)
    assert model.converged_
    assert (calls[0], calls[-1]) == ("times", "solve_by_factoring")
    assert_allclose(model.predict(X) + model.dual_coef_, Y, atol=1e-8)


def test_only_the_targets_whose_system_is_singular_get_least_squares():
    X, Y = targets(200)
    with pytest.warns(UserWarning, match="singular or indefinite"):
        predicted = KernelRidge([0, 5, 0]).fit(X, Y).predict(X)
    expected = X @ np.linalg.lstsq(X, Y)[0]
    expected[:, 1] = kernel_ridge.KernelRidge(5).fit(X, Y[:, 1]).predict(X)
    assert_allclose(predicted, expected, atol=1e-8)


def test_a_large_indefinite_matrix_is_refused_after_factoring_fails(calls):
    X, Y = targets(2600, features=100)
    with pytest.raises(ValueError, match="not positive definite"):
        KernelRidge(0.01, kernel="sigmoid", gamma=2).fit(X, Y)
    assert calls[0] == "solve_by_factoring"
    assert "solve_least_squares" not in calls


def test_a_factorisation_that_rounding_has_spoilt_is_reported():
    X, Y = targets(400, features=3, count=1)
    model = KernelRidge(kernel="poly", degree=2)
    assert model.fit(30 * X, Y).converged_
    with pytest.warns(ConvergenceWarning, match="StandardScaler"):
        model.fit(1500 * X, Y)
    residual = model.predict(1500 * X) + model.dual_coef_ - Y
    assert model.n_iter_ == 1
    assert model.gap_ == pytest.approx(np.linalg.norm(residual) / np.linalg.norm(Y), rel=0.5)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
@pytest.mark.parametrize(("rows", "landmarks"), [(100, None), (3000, None), (3000, 20)])
def test_the_model_scales_with_targets_whose_squares_are_out_of_range(rows, landmarks, scale):
    X, Y = targets(rows)
    model = KernelRidge(kernel="rbf", n_landmarks=landmarks, random_state=0)
    expected = model.fit(X, Y).predict(X)
    assert_allclose(model.fit(X, scale * Y).predict(X) / scale, expected, atol=1e-6)
