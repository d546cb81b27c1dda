"""Array helpers that stand in for slower NumPy and SciPy calls, against those."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastml import SVC, LinearSVC, Perceptron
from fastml._arrays import mixed_order, scattered
from fastml._validation.labels import encode_labels
from fastml._validation.sparse_input import plain_csr


@given(st.integers(0, 9000))
def test_a_mixed_order_sorts_the_scattered_marks(count):
    assert_array_equal(mixed_order(count), scattered(np.arange(count)).argsort())


@given(st.integers(1, 20), st.integers(0, 4999), st.sampled_from([np.int8, np.uint16, float]))
def test_labels_are_numpys_even_with_a_class_of_one_row(classes, odd_row, dtype):
    y = (2 * np.random.default_rng(odd_row).integers(classes, size=5000)).astype(dtype)
    y[odd_row] += odd_row % 2
    for ours, expected in zip(encode_labels(y), np.unique(y, return_inverse=True), strict=True):
        assert_array_equal(ours, expected)


ENTRY = st.tuples(st.integers(-1, 9), st.sampled_from([1.0] * 8 + [np.nan, np.inf]))


@given(st.lists(st.lists(ENTRY, max_size=3), min_size=1, max_size=4))
def test_only_canonical_sparse_rows_skip_the_full_checks(rows):
    X, entries = sp.csr_array((len(rows), 9)), [entry for row in rows for entry in row]
    X.indptr = np.cumsum([0, *map(len, rows)])
    X.indices = np.array([index for index, _ in entries], np.int64)
    X.data = np.array([value for _, value in entries], np.float64)
    rising = all((np.diff([-1, *(index for index, _ in row), 9]) > 0).all() for row in rows)
    assert (plain_csr(X) is not None) == (rising and np.isfinite(X.data).all())


@pytest.mark.parametrize("Model", [SVC, LinearSVC, Perceptron])
def test_sparse_rows_without_columns_are_refused(Model):
    with pytest.raises(ValueError, match="0 feature"):
        Model().fit(sp.csr_array((20, 0)), np.arange(20) % 2)
