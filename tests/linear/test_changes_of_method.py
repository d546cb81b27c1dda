"""Fits that go on from another solver or an earlier fit, counted in steps."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import make_classification

from fastml import LinearSVC, LinearSVR
from fastml._linear import coordinate, directions
from fastml._linear.design import Design
from fastml._linear.losses import CrammerSingerLoss
from fastml._runtime.threads import CALLING_THREAD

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
        (LinearSVC(multi_class="crammer_singer"), noisy(2500, 20, 6)),
        (LinearSVC(loss="hinge", C=0.1), noisy(5500, 520)),
    ],
)
def test_newtons_method_keeps_what_coordinate_descent_has_gained(model, data):
    assert 0 < clone(model).fit(*data).n_iter_ - coordinate._MOST_PASSES < 10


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
