"""Hard margins, ill-conditioning and limits: every fit ends, and says so if it falls short."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastml import SVC, SVR, LinearSVR, NuSVC, NuSVR, OneClassSVM
from tests.support import KERNELS, blobs, kkt_gap, scores, wave


def test_hard_margin_on_three_points():
    model = SVC(kernel="linear", C=np.inf).fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    assert_allclose(model.coef_, [[0.5, 0.5]])
    assert_allclose(model.intercept_, [-2])
    assert model.support_.tolist() == [2, 0]


def strip(rows, margin, scale):
    X = np.random.default_rng(0).uniform(size=(rows, 2))
    y = np.arange(rows) % 2
    X[:, 0] = (X[:, 0] * (np.arange(rows) >= 20) + margin) * (2 * y - 1)
    return X * scale, y


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@pytest.mark.parametrize("rows", [40, 1500])
def test_hard_margin_limit_is_relative_to_the_spread(rows, scale):
    model = SVC(kernel="linear", C=np.inf).fit(*strip(rows, 1e-5, scale))
    assert 1 / np.linalg.norm(model.coef_) == pytest.approx(1e-5 * scale, rel=2e-3)
    with pytest.raises(ValueError, match="inseparable"):
        model.fit(*strip(rows, 1e-8, scale))


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_overlapping_classes_are_inseparable(kernel):
    with pytest.raises(ValueError, match="classes 0 and 1 are inseparable"):
        SVC(kernel=kernel, C=np.inf).fit(*blobs(1500, features=2, gap=1))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("X", [[[1], [1], [1]], [[1], [1], [2]]])
def test_one_point_with_two_labels_is_inseparable(kernel, X):
    with pytest.raises(ValueError, match="inseparable"):
        SVC(kernel=kernel, C=np.inf).fit(X, [0, 1, 1])


def test_hard_margin_with_a_kernel_three_classes_and_zero_weights():
    X, y = blobs(600, 3, features=8)
    weights = np.r_[0.0, np.ones(599)]
    X[0], y[0] = X[1], (y[1] + 1) % 3
    model = SVC(C=np.inf, gamma=0.2).fit(X, y, weights)
    assert model.score(X[1:], y[1:]) == 1
    assert kkt_gap(SVC(C=np.inf, gamma=0.2).fit(X[1:], y[1:]), X[1:], y[1:]) <= 1e-3


@pytest.mark.parametrize("rows", [100, 1200])
@pytest.mark.parametrize(
    ("Model", "options", "stretch"),
    [
        (SVC, {"kernel": "linear"}, 1e5),
        (SVR, {"kernel": "linear"}, 1e4),
        (SVC, {"kernel": "linear", "C": 1e9}, 1),
        (SVC, {"C": 1e6}, 1),
        (SVR, {"C": 1e5}, 1),
        (SVC, {"kernel": "poly", "degree": 5, "gamma": 1, "coef0": 1, "C": 100}, 1),
        (SVC, {"kernel": "sigmoid", "gamma": 5, "coef0": -1, "C": 1e4}, 1),
    ],
)
def test_ill_conditioned_problems_are_solved(Model, options, stretch, rows):
    X, y = blobs(rows, features=2, gap=1)
    X[:, 1] *= stretch
    # The oracle's own rounding is no longer negligible here.
    assert kkt_gap(Model(**options).fit(X, y), X, y) <= 2e-3


@pytest.mark.parametrize(
    ("options", "offset"),
    [({"kernel": "poly"}, 1e3), ({"tol": 1e-30}, 0)],
)
@pytest.mark.parametrize("rows", [60, 900])
def test_problems_beyond_float64_end_with_a_warning(options, offset, rows):
    X, y = blobs(rows, features=2, gap=1)
    with pytest.warns(ConvergenceWarning, match="stalled.*gap"):
        model = SVC(**options).fit(X + offset, y)
    assert model.fit_status_ == 1
    assert np.isfinite(model.decision_function(X + offset)).all()


@pytest.mark.parametrize("max_iter", [0, 1, 7, 300])
@pytest.mark.parametrize(("Model", "data"), [(SVC, blobs(3000, 3)), (SVR, wave(2000))])
def test_max_iter_counts_pair_updates(Model, data, max_iter):
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}"):
        model = Model(C=10, max_iter=max_iter).fit(*data)
    assert np.all(model.n_iter_ == max_iter)
    assert len(model.support_) <= 2 * np.sum(model.n_iter_)
    assert model.fit_status_ == 1
    assert np.isfinite(scores(model, data[0])).all()


def test_max_iter_also_limits_newton_steps():
    X, y = blobs(100, features=2, gap=1)
    needed = SVC(kernel="linear", C=1e9).fit(X, y).n_iter_[0]
    assert SVC(kernel="linear", C=1e9, max_iter=needed).fit(X, y).fit_status_ == 0
    with pytest.warns(ConvergenceWarning):
        assert SVC(kernel="linear", C=1e9, max_iter=needed - 5).fit(X, y).n_iter_ == needed - 5


@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian"])
@pytest.mark.parametrize("rows", [100, 1500])
def test_common_offsets_do_not_change_the_model(kernel, rows):
    X, y = wave(rows)
    X, y = np.round(X * 64) / 64, np.round(y * 64) / 64  # so that the offset adds exactly
    model = SVR(kernel=kernel, gamma=0.5, tol=1e-6)
    expected = model.fit(X, y).predict(X)
    assert_allclose(model.fit(X + 1.7e9, y + 1e9).predict(X + 1.7e9) - 1e9, expected, atol=1e-4)


@pytest.mark.parametrize("rows", [60, 900])
def test_a_linear_model_stops_changing_as_c_grows(rows):
    X, y = blobs(rows, features=2, gap=1)
    large, huge = (SVC(kernel="linear", C=C).fit(X, y) for C in (1e7, 1e100))
    assert_allclose(huge.decision_function(X), large.decision_function(X), atol=5e-3)


@pytest.mark.parametrize(
    ("model", "cause"), [(SVC, "a large C"), (NuSVC, "A nu under"), (OneClassSVM, "data or a tiny")]
)
def test_a_fit_that_is_cut_short_blames_only_its_own_parameters(model, cause):
    with pytest.warns(ConvergenceWarning, match=cause):
        model(max_iter=2).fit(*blobs(200, 2, 1))


def test_a_margin_lost_in_rounding_reports_a_gap_above_tol():
    model = NuSVC(nu=0.8, warm_start=True)
    for _ in range(2):  # the second fit starts with hardly any slopes
        with pytest.warns(ConvergenceWarning, match="margin too thin"):
            model.fit(*blobs(200, 2, 1))
        assert model.gap_ > model.tol


@pytest.mark.parametrize("model", [LinearSVR(epsilon=0), SVR(n_landmarks=20, epsilon=0)])
def test_targets_whose_squares_underflow_are_refused_unless_zero_fits_them(model):
    X, y = wave()
    with pytest.raises(ValueError, match="too small to square"):
        clone(model).fit(X, 1e-170 * y)
    assert not clone(model).fit(X, 0 * y).predict(X).any()
    assert np.abs(clone(model).set_params(epsilon=0.1).fit(X, 1e-170 * y).predict(X)).max() < 0.1


@pytest.mark.parametrize("model", [SVR(epsilon=1e-301), NuSVR()])
def test_interior_point_method_warns_when_its_products_underflow(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5))
    y = X @ rng.normal(size=5) + 1 + 0.1 * rng.normal(size=300)
    with pytest.warns(ConvergenceWarning, match="stalled"):
        clone(model).set_params(kernel="linear", C=1e-300, tol=1e-303).fit(X, 1e-300 * y)
