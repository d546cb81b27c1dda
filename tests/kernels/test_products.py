"""The operator's products, against the whole matrix in NumPy."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastml._kernels import named
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._runtime.threads import ThreadPool
from tests.support import dense, exact_gram, text_like

X = text_like(4000, 3000, 100)[0]


@given(st.integers(0, 600), st.integers(0, 4000), st.integers(0, 99))
def test_any_sparse_rows_against_any_columns_on_any_threads(count, width, seed):
    rng, operator = np.random.default_rng(seed), NamedOperator.of(Kernel("poly", 0.5, 2, 1.0), X)
    rows, columns = rng.permutation(4000)[:count], rng.permutation(4000)[:width]
    weights, sums = rng.normal(size=width), np.ones((2, count))
    for threads in 1, 2:
        with ThreadPool(threads) as pool:
            operator.add_product(rows, columns, weights, sums[threads - 1], pool)
    values = (0.5 * (X[rows] @ X[columns].T).toarray() + 1) ** 2
    assert_allclose(sums[0], 1 + values @ weights, atol=1e-10)
    assert_array_equal(*sums)


def operator_on(form, kind, rough):
    table = X[:900] if form == "sparse" else np.random.default_rng(0).normal(size=(900, 70)) / 8
    operator = NamedOperator.of(Kernel(kind, 0.5, 2, 1.0), table)
    expected = exact_gram(dense(table), dense(table), kind, 0.5, 2, 1.0)
    return (operator.in_float32(), expected, 1e-5) if rough else (operator, expected, 1e-12)


@pytest.fixture(
    scope="module",
    params=[
        ("sparse", "rbf", True), ("sparse", "poly", False),
        ("dense", "rbf", False), ("dense", "poly", True),
    ],
    ids=str,
)  # fmt: skip
def case(request):
    return operator_on(*request.param)


@given(st.integers(1, 900), st.integers(0, 99))
def test_one_triangle_gives_the_whole_product(case, count, seed):
    (operator, expected, error), rng = case, np.random.default_rng(seed)
    rows, weights, sums = rng.permutation(900)[:count], rng.normal(size=count), np.ones((2, count))
    for threads in 1, 2:
        with ThreadPool(threads) as pool:
            operator._add_symmetric_product(rows, weights, sums[threads - 1], pool)
    assert_allclose(sums[0], 1 + expected[np.ix_(rows, rows)] @ weights, atol=30 * error)
    assert_array_equal(*sums)


@given(st.integers(1, 900), st.integers(0, 99))
def test_one_triangle_gives_the_whole_block(case, count, seed):
    (operator, expected, error), blocks = case, []
    rows = np.random.default_rng(seed).permutation(900)[:count]
    for threads in 1, 2:
        with ThreadPool(threads) as pool:
            blocks.append(operator.block(rows, rows, pool))
    assert_allclose(blocks[0][:, :count], expected[np.ix_(rows, rows)], atol=error)
    assert not blocks[0][:, count:].any()
    assert_array_equal(*blocks)


@given(st.integers(1, 900), st.integers(0, 899))
def test_a_single_row_rounds_as_it_does_in_a_batch(case, width, row):
    operator, pool, columns = case[0], ThreadPool(1), np.arange(width)
    batch = operator.block(np.array([0, row, 1]), columns, pool)
    assert_array_equal(operator.block(np.array([row]), columns, pool)[0], batch[1])


@given(st.integers(0, 70), st.integers(1, 20_000), st.integers(0, 99))
def test_rows_are_written_into_their_places_and_nowhere_else(count, width, seed):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(100, 3))
    rows, columns, places = (
        rng.integers(0, 100, count),
        rng.integers(0, 100, width),
        rng.permutation(80),
    )
    out, expected = np.zeros((2, 80, width + 9))
    with ThreadPool(2) as pool:
        write = NamedOperator.of(Kernel("rbf", 0.5), table).row_writer(columns)
        write(rows, out, places[:count], 4, pool)
    expected[places[:count], 4:-5] = exact_gram(table, table, "rbf", 0.5)[np.ix_(rows, columns)]
    assert np.abs(out - expected).max() < 1e-13


@given(st.integers(1, 900), st.integers(1, 900), st.booleans(), st.integers(0, 99))
def test_symmetry_is_used_rightly_where_rows_and_columns_overlap(case, count, width, twice, seed):
    (operator, expected, error), rng = case, np.random.default_rng(seed)
    rows, columns = (rng.choice(900, size, replace=twice) for size in (count, width))
    weights, sums = rng.normal(size=width), np.ones(count)
    with patch.object(named, "_MIRRORED_CYCLES", 0):
        operator.add_long_product(rows, columns, weights, sums, ThreadPool(1))
    assert_allclose(sums, 1 + expected[np.ix_(rows, columns)] @ weights, atol=30 * error)
