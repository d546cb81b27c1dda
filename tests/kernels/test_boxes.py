"""The k-d tree, whose top levels come from a sample."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml._kernels._loops.kd_tree import MOST_ROWS
from fastml._kernels.boxes import _spatial_order
from fastml._kernels.functions import Kernel
from fastml._kernels.points import as_points
from fastml._runtime.threads import ThreadPool

TABLES = {
    "uniform": lambda random, rows: random.uniform(size=(rows, 2)),
    "equal": lambda random, rows: np.ones((rows, 3)),
    "heavy tails": lambda random, rows: np.exp(random.normal(0, 30, (rows, 3))),
    "one-hot": lambda random, rows: np.eye(70)[random.integers(0, 70, rows)],
}


def boxes_of(X, rows, threads):
    (points,) = as_points(Kernel("rbf", 1.0).formula, X)
    with ThreadPool(threads) as pool:
        return _spatial_order(points, rows, pool)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("count", [1, 900, 70_000])
def test_each_row_is_in_one_small_box_on_any_threads(table, count):
    random = np.random.default_rng(count)
    X, rows = TABLES[table](random, 2 * count), random.permutation(2 * count)[:count]
    order, starts = boxes_of(X, rows, 1)
    assert_array_equal(np.sort(order), np.arange(count))
    assert (starts[0], starts[-1]) == (0, count)
    assert 0 < np.diff(starts).min() <= np.diff(starts).max() <= MOST_ROWS
    assert_array_equal(np.concatenate(boxes_of(X, rows, 3)), np.r_[order, starts])


def test_boxes_do_not_overlap():
    X = np.random.default_rng(0).uniform(size=(70_000, 2))
    order, starts = boxes_of(X, np.arange(len(X)), 2)
    areas = [np.ptp(X[box], axis=0).prod() for box in np.split(order, starts[1:-1])]
    assert sum(areas) <= 1
