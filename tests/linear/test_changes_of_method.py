"""The linear SVMs where they change method, or go on from an earlier fit."""

from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import OneHotEncoder

from bench.synthetic import images, quoting_texts
from fastml import LinearSVC, LinearSVR
from fastml._linear import directions, handover, machines
from fastml._linear._loops import sparse_lasso
from fastml._linear.design import Design
from fastml._linear.losses import CrammerSingerLoss
from fastml._linear.sparse_lasso import best_on_line
from fastml._runtime.threads import CALLING_THREAD
from tests.support import scores, text_like

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def noisy(rows, features, classes=2):
    X, y = make_classification(
        rows, features, n_informative=features - 2, n_classes=classes, flip_y=0.1, random_state=0
    )
    return X / X.std(), y


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("features", "classes"), [(9, 3), (2, 40)])
def test_crammer_singer_hessian_is_the_change_of_the_gradient(form, features, classes):
    random = np.random.default_rng(0)
    design = Design(form(random.normal(size=(64, features))), CALLING_THREAD)
    costs = random.uniform(size=64) * (np.arange(64) % 5 > 0)
    loss = CrammerSingerLoss(design, random.integers(0, classes, 64), costs, classes)
    coefs, move, size = design.zero_coefs(classes), design.zero_coefs(classes), features + 1
    coefs[:, :size], move[:, :size] = random.normal(size=(2, classes, size))
    loss.start_at(coefs)
    loss.set_smoothing(2.0, True)
    loss.advance(0.0)
    hessian, diagonal = loss.hessian(size), loss.hessian_diagonal()
    product = loss.hessian_times(move)[:, :size]
    loss.set_direction(move)
    expected = -loss.advance(1e-7)[:, :size] / 1e-7
    assert np.abs(expected).max() > 1
    assert_allclose(product, expected, atol=1e-5)
    assert_allclose(hessian @ move[:, :size].ravel(), expected.ravel(), atol=1e-5)
    assert_allclose(diagonal.ravel(), hessian.diagonal())


def test_crammer_singer_shrinks_misclassified_rows():
    assert LinearSVC(multi_class="crammer_singer", C=0.1).fit(*noisy(8000, 20, 4)).n_iter_ < 50


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (LinearSVC(multi_class="crammer_singer", C=1.5), noisy(2500, 20, 6)),
        (LinearSVC(loss="hinge", C=0.1), noisy(5500, 520)),
    ],
)
def test_newtons_method_keeps_what_coordinate_descent_has_gained(model, data):
    descent = handover.as_iterations(handover._PASSES_BEFORE_FACTORS)
    assert 0 < clone(model).fit(*data).n_iter_ - descent < 10


@pytest.fixture
def newton(monkeypatch):
    monkeypatch.setattr(machines, "solve_by_newton", spy := Mock(wraps=machines.solve_by_newton))
    return spy


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "hinge"}, {"multi_class": "crammer_singer"}, {"penalize_intercept": False}],
)
def test_near_repeats_under_other_labels_do_not_slow_the_descent(options, newton):
    X, y = quoting_texts(4000, 30_000, 40)
    assert LinearSVC(C=100, **options).fit(X, y).n_iter_ < 100
    assert not newton.called


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_contradicting_rows_soon_reach_their_large_duals(loss, newton):
    X, y = text_like(2400, 20_000, 30)
    X, y = 5 * X[np.r_[:2400, :200]], np.r_[y, 1 - y[:200]]
    assert LinearSVC(C=100, loss=loss).fit(X, y).gap_ <= 1e-4
    assert not newton.called


def test_a_few_long_rows_do_not_slow_a_free_intercept():
    X, y = text_like(2500, 20_000, 30)
    X = sp.diags_array(np.where(np.arange(2500) % 250, 1.0, 1000.0)) @ X
    assert LinearSVC(C=10, penalize_intercept=False).fit(X, y).n_iter_ < 50


def test_urgent_rows_lead_to_the_model_of_liblinear():
    X, y = quoting_texts(2500, 10_000, 30)
    theirs = svm.LinearSVC(C=30, tol=1e-8, max_iter=100_000, random_state=0).fit(X, y)
    assert_allclose(scores(LinearSVC(C=30, tol=1e-8).fit(X, y), X), scores(theirs, X), atol=1e-4)


def test_shrunk_classes_come_back_for_the_model_of_liblinear(newton):
    X, y = noisy(300, 250, 12)
    theirs = svm.LinearSVC(multi_class="crammer_singer", tol=1e-7, random_state=0).fit(X, y)
    ours = LinearSVC(multi_class="crammer_singer", tol=1e-8).fit(X, y)
    assert_allclose(scores(ours, X), scores(theirs, X), atol=1e-4)
    assert not newton.called


def test_the_descent_goes_on_while_only_the_primal_objective_lags(newton):
    X, y = images(400, 16, 10)
    model = LinearSVC(multi_class="crammer_singer", C=100).fit(X, y[::-1])
    assert model.n_iter_ > handover.as_iterations(handover._PASSES_BEFORE_FACTORS)
    assert not newton.called


def test_a_crawling_descent_is_left_to_conjugate_gradients(newton):
    X, y = text_like(2500, 3000, 10)
    X = sp.hstack([X, np.random.default_rng(0).normal(0, 100, (2500, 2))], format="csr")
    assert LinearSVC().fit(X, y).n_iter_ < 150
    assert newton.called


@pytest.mark.parametrize("max_iter", [2, 30, 250])
def test_late_passes_keep_within_max_iter(max_iter):
    X, y = images(400, 16, 10)
    model = LinearSVC(multi_class="crammer_singer", C=100, tol=1e-12, max_iter=max_iter)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert model.fit(X, y[::-1]).n_iter_ == max_iter


@pytest.mark.parametrize(("model", "most_steps"), [(LinearSVC(loss="hinge"), 14), (LinearSVR(), 5)])
def test_a_warm_start_near_the_solution_takes_few_steps(model, most_steps):
    X, y = noisy(20_000, 50)
    y = y + X[:, 0] * isinstance(model, LinearSVR)
    model = clone(model).set_params(warm_start=True, C=0.01).fit(X, y)
    assert model.set_params(C=0.015).fit(X, y).n_iter_ <= most_steps


def test_conjugate_gradients_are_tried_again_ever_more_rarely(monkeypatch):
    methods, factor = [], directions.Cholesky

    def failing(solver, monitor, reduction, most_steps, per_iteration):
        methods.append("gradients")
        solver.steps = most_steps

    monkeypatch.setattr(directions, "solve_roughly", failing)
    monkeypatch.setattr(directions, "Cholesky", lambda *a: methods.append("factor") or factor(*a))
    X, y = noisy(1000, 30, 12)
    LinearSVC(multi_class="crammer_singer", C=30).fit(X, y)
    tries = np.flatnonzero(np.array(methods) == "gradients")
    assert list(np.diff(tries)[:2] - 1) == [4, 10]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"penalize_intercept": False}])
def test_sparse_columns_give_the_l1_model_of_the_hessian(dtype, options, monkeypatch):
    X, y = text_like(1500, 900, 12)
    X, weights = X.astype(dtype), np.random.default_rng(0).integers(0, 3, 1500)
    model = LinearSVC(penalty="l1", C=3, tol=1e-8, **options)
    monkeypatch.setattr(sparse_lasso, "sweep", sweep := Mock(wraps=sparse_lasso.sweep))
    by_hessian = clone(model).fit(X.toarray(), y, weights)
    assert not sweep.called
    assert_allclose(scores(model.fit(X, y, weights), X), scores(by_hessian, X), atol=1e-4)
    assert sweep.called


def test_l1_model_of_more_features_than_a_hessian_holds():
    random = np.random.default_rng(0)
    X = sp.random_array((6000, 8000), density=0.003, rng=random, format="csr")
    y = X @ random.normal(size=8000) > 0
    theirs = svm.LinearSVC(penalty="l1", tol=1e-7, max_iter=10_000).fit(X, y)
    ours = LinearSVC(penalty="l1", tol=1e-7).fit(X, y)
    assert np.count_nonzero(ours.coef_) > 2048
    assert ours.n_iter_ < 30
    assert_allclose(scores(ours, X), scores(theirs, X), atol=1e-3)


def test_crammer_singer_soon_leaves_tall_rows_to_newtons_method():
    assert LinearSVC(multi_class="crammer_singer").fit(*noisy(12_000, 15, 4)).n_iter_ < 50


@pytest.mark.parametrize("penalize_intercept", [True, False])
@pytest.mark.parametrize(("rows", "levels", "C"), [(2000, 150, 10), (12_000, 800, 1)])
def test_l1_penalty_on_categories_beside_distant_numbers(rows, levels, C, penalize_intercept):
    """The larger table uses more features than a Hessian holds."""
    random = np.random.default_rng(1)
    categories = OneHotEncoder().fit_transform(random.integers(0, levels, (rows, 4)))
    numbers = random.normal(size=(rows, 4))
    y = categories @ random.normal(size=4 * levels) + numbers.sum(axis=1) > 0
    X = sp.hstack([categories, numbers[:, :3] * [10, 1e4, 3] + [2000, 5e4, 40]], format="csr")
    assert LinearSVC("l1", C=C, penalize_intercept=penalize_intercept).fit(X, y).n_iter_ < 100


def test_l1_penalty_does_not_crawl_along_collinear_categories():
    random = np.random.default_rng(0)
    X = OneHotEncoder(sparse_output=False).fit_transform(random.zipf(1.5, (20_000, 12)) % 9)
    y = X @ random.normal(size=X.shape[1]) + 3 * random.normal(size=len(X)) > 0
    assert LinearSVC("l1", C=100).fit(X, y).n_iter_ < 15


@pytest.mark.parametrize("seed", range(20))
def test_the_best_point_on_a_line_beats_a_fine_grid(seed):
    random = np.random.default_rng(seed)
    (x, move), penalties = random.normal(size=(2, 30)), random.choice([0, 0.1, 1], 30)
    slope, curvature = 10 ** random.uniform(-1, 2, 2)
    lengths = np.r_[0, np.geomspace(1e-4, 1e3, 20_000)][:, None]

    def gain_at(length):
        smooth = length * (slope + penalties @ (np.sign(x) * move) - length * curvature / 2)
        return smooth[:, 0] - (abs(x + length * move) - abs(x)) @ penalties

    end, gain = best_on_line(x, move, penalties, slope, curvature)
    assert gain == pytest.approx(gain_at(np.array([[(end - x) @ move / (move @ move)]]))[0])
    assert gain >= gain_at(lengths).max() - 1e-12


@pytest.mark.parametrize(
    "model",
    [LinearSVC(), LinearSVC(loss="hinge"), LinearSVR(), LinearSVC(multi_class="crammer_singer")],
)
def test_wide_rows_with_a_large_column_are_not_taken_for_a_stall(model):
    """The smoothing starts near 1e8, and falls for many rounds before a step is needed."""
    random = np.random.default_rng(0)
    categories = np.eye(60)[random.integers(0, 60, 100)]
    X = np.c_[categories, random.normal([2000, 5e4], [10, 1e4], (100, 2))]
    y = (categories @ random.normal(size=60)).argsort().argsort() // 34
    assert model.fit(X, y).gap_ <= model.tol
    assert model.score(X, y) > 0.6


def test_crammer_singer_keeps_the_digits_of_tiny_duals():
    """Separable rows have the same hard margin in any unit."""
    X, y = np.random.default_rng(0).normal(size=(40, 60)), np.arange(40) % 3
    model = LinearSVC(multi_class="crammer_singer", C=100, fit_intercept=False)
    assert_allclose(clone(model).fit(1e6 * X, y).coef_ * 1e6, model.fit(X, y).coef_, atol=1e-4)
