"""Copies of a table's rows that all threads make together."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastml._kernels.linear import LinearOperator
from fastml._kernels.tables import centred_columns, gathered_rows
from fastml._runtime.threads import ThreadPool
from tests.support import dense

X = np.random.default_rng(0).normal(5, size=(30_000, 20))


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float32, sp.csr_array])
@pytest.mark.parametrize("count", [0, 1, 40_000])
def test_gathered_rows_are_those_that_indexing_gives(form, count):
    table, rows = form(X), np.random.default_rng(count).integers(len(X), size=count)
    with ThreadPool(3) as pool:
        assert_array_equal(dense(gathered_rows(table, rows, pool)), dense(table)[rows], strict=True)


def test_every_row_is_centred():
    with ThreadPool(3) as pool:
        centred, centre = centred_columns(X, pool)
    assert_array_equal(centred, X - centre)
    assert_allclose(centre, 5, atol=0.3)


def test_feature_rows_are_copied_only_if_they_are_not_the_whole_table():
    rows, pool = np.arange(len(X)), ThreadPool(1)
    operator = LinearOperator.for_training(X, pool, centred=False)
    assert np.shares_memory(operator.feature_rows(rows, pool), X)
    for others in rows[::-1], rows[1:], rows // 2:
        assert_array_equal(operator.feature_rows(others, pool), X[others])
