"""Every way of falling short ends with a model and a warning. No test here reads a real clock."""

import itertools

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import fastml as f
from fastml._runtime import clock
from tests.support import blobs, scores

LARGE = {
    "landmarks": lambda **limit: f.SVC(gamma=0.02, n_landmarks=100, **limit),
    "landmark-probabilities": lambda **limit: f.SVC(
        gamma=0.02, n_landmarks=50, probability=True, **limit
    ),
    "landmark-regression": lambda **limit: f.SVR(
        kernel="poly", gamma=0.02, n_landmarks=100, **limit
    ),
    "landmark-novelty": lambda **limit: f.OneClassSVM(gamma=0.002, n_landmarks=100, **limit),
    "exact": f.SVC,
    "exact-regression": f.SVR,
    "linear": lambda **limit: f.LinearSVC(loss="hinge", **limit),
    "linear-regression": f.LinearSVR,
    "perceptron": f.Perceptron,
    "descent": lambda **limit: f.GDRegressor(learning_rate=1e-6, batch_size=64, tol=None, **limit),
}


@pytest.fixture
def slow_clock(monkeypatch):
    """Each reading takes a fiftieth of a second. What the real clock has counted is set aside."""
    readings = itertools.count(1)
    monkeypatch.setattr(clock, "monotonic", lambda: next(readings) / 50)
    for counted in "_lost", "_counted_until":
        monkeypatch.setattr(clock._CLOCK, counted, 0.0)


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-9}], ids=str)
@pytest.mark.parametrize("make", LARGE.values(), ids=LARGE)
def test_at_sizes_that_use_threads(make, limit):
    X, y = blobs(24_000, 3, features=50)
    with pytest.warns(ConvergenceWarning):
        model = make(n_jobs=2, **limit).fit(X, y)
    assert not model.converged_
    assert np.isfinite(scores(model, X[:9])).all()


@pytest.mark.parametrize(
    "model", [f.SVC(), f.NuSVC(), f.SVC(n_landmarks=5), f.SVCCV(cv=[([0, 1], [2])])], ids=repr
)
def test_a_class_for_every_row_is_refused(model):
    with pytest.raises(ValueError, match=r"5,000 classes in 5,000 rows.*use SVR"):
        model.fit(np.arange(5000.0)[:, None], np.arange(5000))


def test_more_pairs_than_memory_holds_are_refused():
    with pytest.raises(MemoryError, match="each pair of 200,000 classes"):
        f.SVC().fit(np.arange(400_000.0)[:, None], np.arange(400_000) // 2)


@pytest.mark.parametrize(
    "model",
    [f.SVC(), f.SVC(probability=True), f.NuSVC(), f.SVC(n_landmarks=9), f.SVC(kernel=f.gram)],
    ids=["exact", "probability", "nu", "landmarks", "callable"],
)
def test_many_pairs_do_not_outlast_max_time(model, monkeypatch, slow_clock):
    X, y = blobs(2100, 105)
    monkeypatch.setattr("fastml._multiclass.small_problems._CALL_CYCLES", 0)  # a reading a pair
    with pytest.warns(ConvergenceWarning, match="of the 5,460 pairs of classes had no time"):
        model.set_params(max_time=1, n_jobs=1).fit(X, y)
    assert 0 < np.count_nonzero(model.n_iter_) < 200
    assert (model.converged_, model.gap_ >= 1) == (False, True)
    assert set(model.predict(X[:9])) <= set(y)


@pytest.mark.parametrize("model", [f.LinearSVC(), f.Perceptron(), f.Perceptron(average=True)])
def test_many_classes_do_not_outlast_max_time(model, slow_clock):
    X, y = blobs(2000, 400)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(max_time=1, n_jobs=1).fit(X, y)
    assert 0 < model.coef_.any(axis=1).sum() < 100
    assert np.isfinite(scores(model, X[:9])).all()


def test_a_late_search_scores_only_its_first_setting(slow_clock):
    with pytest.warns(ConvergenceWarning, match="max_time"):
        search = f.SVCCV(Cs=[1, 10], gammas=[1, 2], max_time=1, n_jobs=1).fit(*blobs(2100, 105))
    assert np.isfinite(search.cv_results_["mean_test_score"]).sum() == 1
