import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning

from bench import reference
from fastml import Perceptron
from fastml._linear._loops.shuffling import shuffle
from fastml._linear.prefetcher import worth_prefetching
from tests.support import blobs, text_like

PENALTIES = [None, "l2", "l1", "elasticnet"]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def assert_same(ours, theirs, tolerance=1e-9):
    assert_allclose(ours.coef_, theirs.coef_, atol=tolerance)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=tolerance)


def test_three_points():
    model = Perceptron(shuffle=False, tol=None).fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    assert (model.coef_.tolist(), model.intercept_.tolist()) == ([[1, 1]], [-3])
    assert model.mistakes_history_.tolist() == [2, 1, 1, 2, 1, 0]
    assert_allclose(model.cost_history_, np.array([7, 4, 1, 7, 2, 0]) / 3)


def test_same_weights_as_the_reference():
    X, y = blobs(200, features=19)
    w, b = reference.perceptron(X, 2 * y - 1, 4, 0.3)
    model = Perceptron(shuffle=False, tol=None, max_iter=4, eta0=0.3).fit(X, y)
    assert_allclose(np.r_[model.coef_[0], model.intercept_], np.r_[w, b], atol=1e-12)


@given(
    st.sampled_from(PENALTIES), st.sampled_from([1e-4, 0.02, 0.5, 3]), st.integers(2, 4),
    st.booleans(), st.booleans(), st.sampled_from([None, "balanced", {1: 2.0}]), st.integers(0, 99),
)  # fmt: skip
def test_dense_and_sparse_give_scikit_learns_dense_model(
    penalty, alpha, classes, fit_intercept, early_stopping, class_weight, seed
):
    X, y = blobs(300, classes, features=11, gap=1, seed=seed)
    X[np.abs(X) < 0.9] = 0
    weights = np.random.default_rng(seed).uniform(0.5, 2, 300)
    options = {
        "penalty": penalty, "alpha": alpha, "fit_intercept": fit_intercept, "eta0": 0.7,
        "early_stopping": early_stopping, "class_weight": class_weight, "shuffle": False,
    }  # fmt: skip
    if early_stopping and penalty in ("l2", "elasticnet"):
        options["early_stopping"] = False  # scikit-learn validates weights that lack their scale
    theirs = linear_model.Perceptron(**options).fit(X, y, sample_weight=weights)
    for form in (np.asarray, sp.csr_array):
        ours = Perceptron(**options).fit(form(X), y, sample_weight=weights)
        assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)
        assert_same(ours, theirs)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_ties_round_as_in_scikit_learn(form):
    X, y = datasets.load_iris(return_X_y=True)
    X = np.c_[X, X[:, ::-1], X / 2]
    options = {"shuffle": False, "tol": None, "max_iter": 300}
    assert_same(Perceptron(**options).fit(form(X), y), linear_model.Perceptron(**options).fit(X, y))


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("features", [30, 3000])
def test_average_is_the_mean_of_every_step(penalty, features):
    X, y = text_like(60, features, 6)
    options = {"penalty": penalty, "alpha": 0.3 if penalty == "l2" else 0.02, "shuffle": False}
    stepper, planes = Perceptron(**options), []
    if penalty in (None, "l2"):
        for row in list(range(60)) * 3:
            stepper.partial_fit(X[[row]], y[[row]], classes=[0, 1])
            planes.append(np.r_[stepper.coef_[0], stepper.intercept_])
    else:  # the cumulative penalty does not carry over between calls, so refit on each prefix
        rows = np.tile(np.arange(60), 3)
        for stop in range(1, 181):
            stepper = Perceptron(**options).partial_fit(
                X[rows[:stop]].toarray(), y[rows[:stop]], [0, 1]
            )
            planes.append(np.r_[stepper.coef_[0], stepper.intercept_])
    for rows in (X, X.toarray()):
        model = Perceptron(**options, average=True, max_iter=3, tol=None).fit(rows, y)
        assert_allclose(np.r_[model.coef_[0], model.intercept_], np.mean(planes, axis=0), atol=1e-8)


@pytest.mark.parametrize("average", [False, True])
def test_partial_fit_continues_where_fit_would(average):
    X, y = blobs(120, 3, gap=0.5)
    options = {"shuffle": False, "average": average, "tol": None}
    streamed = Perceptron(**options)
    for rows in [slice(0, 1), slice(1, 70), slice(70, 120)] * 2:
        streamed.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    assert_same(streamed, Perceptron(**options, max_iter=2).fit(X, y))
    assert (streamed.t_, len(streamed.cost_history_)) == (241, 6)


def test_warm_start_and_given_weights():
    X, y = blobs(120, 3, gap=0.5)
    options = {"shuffle": False, "tol": None}
    warm = Perceptron(**options, max_iter=2, warm_start=True).fit(X, y)
    coef, intercept = warm.coef_.copy(), warm.intercept_.copy()
    given_start = Perceptron(**options, max_iter=2).fit(X, y, coef, intercept)
    assert_array_equal(coef, warm.coef_)
    expected = Perceptron(**options, max_iter=4).fit(X, y)
    assert_same(warm.fit(X, y), expected)
    assert_same(given_start, expected)
    with pytest.raises(ValueError, match="classes or features changed"):
        warm.fit(X[:, :2], y)


@pytest.mark.parametrize("seed", range(10))
def test_random_mistakes_end_only_when_all_rows_are_right(seed):
    X, _ = blobs(40, seed=seed)
    y = X[:, 0] > 0.3
    model = Perceptron(selection="random_mistake", tol=None, max_iter=10**5, random_state=seed).fit(
        X, y
    )
    assert model.score(X, y) == 1
    assert model.mistakes_history_[-1] == 0
    assert model.mistakes_history_[:-1].all()


def test_shuffles_are_uniform():
    counts = np.zeros((5, 5))
    for seed in np.random.default_rng(0).integers(1 << 62, size=5000).tolist():
        order = np.arange(5)
        shuffle(order, seed)
        counts[np.arange(5), order] += 1
    assert chisquare(counts.ravel()).pvalue > 1e-3


def test_only_the_plain_rule_stops_after_a_clean_epoch():
    X, y = blobs(gap=10)
    assert Perceptron(tol=None).fit(X, y).n_iter_ < 5
    for options in ({"penalty": "l2"}, {"average": True}):
        assert Perceptron(tol=None, max_iter=9, **options).fit(X, y).n_iter_ == 9


def test_max_iter_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        Perceptron(max_iter=2).fit(*blobs(gap=0))


def test_misuse_of_partial_fit_and_overflow():
    X, y = blobs()
    for call, message in [
        (lambda: Perceptron().partial_fit(X, y), "classes must be passed"),
        (lambda: Perceptron().partial_fit(X, y, [0, 2]), r"not in classes: \[1\]"),
        (lambda: Perceptron().fit(X, y).partial_fit(X, y, [0, 1, 2]), "not the same"),
        (lambda: Perceptron(class_weight="balanced").partial_fit(X, y, [0, 1]), "balanced"),
        (lambda: Perceptron().fit(X * 1e200, y), "overflow"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_only_one_class_has_weight_as_in_a_bootstrap():
    X, y = blobs()
    options = {"shuffle": False, "max_iter": 1}
    theirs = linear_model.Perceptron(**options).fit(X, y, sample_weight=y)
    assert_same(Perceptron(**options).fit(X, y, sample_weight=y), theirs)
    with pytest.raises(ValueError, match="class_weight is zero"):
        Perceptron(class_weight={0: 0, 1: 0}).fit(X, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_fetched_by_a_second_thread_give_the_same_model(dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150_000, 60)).astype(dtype)
    y, weights = X[:, 0] > rng.normal(size=len(X)), rng.uniform(size=len(X))
    assert worth_prefetching(X)
    one, two = (
        Perceptron(max_iter=3, tol=None, penalty="l2", average=True, n_jobs=n).fit(
            X, y, sample_weight=weights
        )
        for n in (1, 2)
    )
    assert_array_equal(one.coef_, two.coef_)
    assert_array_equal(one.cost_history_, two.cost_history_)


def test_sparse_rows_with_tiny_columns_settle_near_ties_as_dense_ones_do():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, y = rng.choice([-0.3, -0.2, -0.1, 0.1, 0.2, 0.3], (2000, 20)), rng.integers(2, size=2000)
        X[:, ::10] = 1e-9
        model = Perceptron(random_state=0, max_iter=5, tol=None)
        assert np.array_equal(model.fit(X, y).coef_, model.fit(sp.csr_array(X), y).coef_)
