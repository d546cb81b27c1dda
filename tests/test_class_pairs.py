"""Sorting the rows by class."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml._multiclass.pairs import ClassPairs
from fastml._runtime.threads import ThreadPool


@pytest.mark.parametrize("classes", [2, 127, 128, 129])
@pytest.mark.parametrize("rows", [50, 300_000])
def test_rows_keep_their_order_within_a_class(rows, classes):
    labels = np.random.default_rng(0).integers(-1, classes, rows)
    with ThreadPool(2) as pool:
        pairs = ClassPairs(labels, np.arange(classes), pool)
        last = pairs.rows_of(len(pairs) - 1, pool)
    expected = [np.flatnonzero(labels == own) for own in range(classes)]
    assert_array_equal(pairs.order, np.concatenate(expected))
    assert pairs.sizes.tolist() == list(map(len, expected))
    assert_array_equal(last, np.concatenate(expected[-2:]))
