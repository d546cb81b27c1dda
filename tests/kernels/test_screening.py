"""Large batches are classed in float32, and must get the classes that small ones get in float64."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml import SVC
from fastml._multiclass.screening import screen_for
from fastml._multiclass.voting import votes
from fastml._runtime.threads import ThreadPool
from tests.support import blobs


def in_small_batches(model, X):
    return np.concatenate([model.predict(part) for part in np.array_split(X, len(X) // 500)])


def astride_the_boundaries(model, X):
    inside, outside = X, X[::-1].copy()
    for _ in range(36):
        middle = (inside + outside) / 2
        same = (in_small_batches(model, middle) == in_small_batches(model, inside))[:, None]
        inside, outside = np.where(same, middle, inside), np.where(same, outside, middle)
    return np.vstack([inside, outside])


@pytest.mark.parametrize(
    ("kernel", "features", "gamma"),
    [
        ("rbf", 4, 2),
        ("laplacian", 4, 2),
        ("rbf", 40, 0.03),
        ("matern32", 4, 2),
        ("matern32", 40, 0.03),
    ],
)
@pytest.mark.parametrize(("classes", "offset"), [(2, 0), (2, 1e6), (5, 0), (5, -1e3)])
def test_rounding_changes_no_class(kernel, features, gamma, classes, offset):
    X, y = blobs(1500, classes, features)
    model = SVC(kernel=kernel, gamma=gamma, C=3).fit(X := X + offset, y)
    rows = np.vstack([astride_the_boundaries(model, X), X, X + 0.3, X * 1e3, X * 1e40])
    screen = screen_for(model._model, rows)
    rough, exact = (
        screen.rough.decisions(screen.moved(rows), ThreadPool(1)),
        model._model.decisions(rows, ThreadPool(1)),
    )
    assert (np.abs(rough - exact) < screen.error_bounds / 2).all()
    assert (model._winners(rough) != model._winners(exact)).any()
    assert_array_equal(model.predict(rows), in_small_batches(model, rows))


def test_a_large_model_screens_single_rows_and_follows_its_intercepts():
    X, y = blobs(1500, 3, 300, gap=0.05)
    model = SVC().fit(X, y)
    screen = weakref.ref(screen_for(model._model, X[:1]))
    for _ in range(2):
        winners = votes(model._decisions(X[:60])).argmax(axis=1)
        assert_array_equal([model.predict(row[None])[0] for row in X[:60]], winners)
        model.intercept_ += 1.5
    model.fit(X[:90], y[:90])
    assert screen() is None


@pytest.mark.parametrize(("kernel", "features"), [("rbf", 6), ("laplacian", 6), ("rbf", 40)])
def test_candidates_win_only_where_all_pairs_agree(kernel, features):
    random = np.random.default_rng(0)
    centres = random.normal(size=(24, features)) * 8 / features
    blob = np.arange(1500) % len(centres)  # two for each class, so that its mean misleads
    X = centres[blob] + random.normal(size=(len(blob), features)) * (0.6 if features < 9 else 0.3)
    model = SVC(kernel=kernel, gamma=0.1, C=3).fit(X, blob // 2)
    rows = np.vstack([astride_the_boundaries(model, X), X, X + 0.3, X * 1e3, X * 1e40])
    screen = screen_for(model._model, rows)
    assert len(rows) >= screen._rows_for_candidates
    assert (screen._candidates.winners(screen.moved(X), ThreadPool(1)) >= 0).mean() > 0.8
    for _ in range(2):
        assert_array_equal(model.predict(rows), votes(model._decisions(rows)).argmax(axis=1))
        model.intercept_ += 0.4
