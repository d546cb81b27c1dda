"""Sparse rows whose entries are all 1, which are indexed in bytes."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm

from bench.synthetic import fingerprints
from fastml import SVC, gram
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._kernels.tables import fastest_form
from fastml._runtime.threads import ThreadPool
from tests.support import KERNELS, exact_gram, kkt_gap


def zeros_and_ones(rows, features, density, seed=0):
    return (np.random.default_rng(seed).uniform(size=(rows, features)) < density).astype(float)


@given(
    st.sampled_from(KERNELS), st.integers(1, 140), st.integers(1, 600), st.integers(65, 1500),
    st.sampled_from([0.004, 0.03, 0.2]), st.sampled_from([0.0, 0.02, 1.0]),
)  # fmt: skip
def test_binary_columns_against_any_rows(kernel, rows, columns, features, density, real_share):
    X, Y = zeros_and_ones(rows, features, density, 1), zeros_and_ones(columns, features, density)
    rng = np.random.default_rng(rows)
    X *= np.where(rng.uniform(size=X.shape) < real_share, 2 * rng.normal(size=X.shape), 1)
    expected = exact_gram(X, Y, kernel, 0.01, 3, 0.5)
    result = gram(sp.csr_array(X), sp.csr_array(Y), kernel, gamma=0.01, coef0=0.5)
    assert_allclose(result, expected, rtol=0, atol=2e-14 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("in_float32", [False, True])
def test_overlaps_past_a_byte_are_exact(in_float32):
    X = np.tri(600, 2400)  # row i has i + 1 ones
    operator, rows = NamedOperator.of(Kernel("linear", 1.0), sp.csr_array(X)), np.arange(600)
    operator = operator.in_float32() if in_float32 else operator
    assert operator._columns._index(rows).table.dtype == np.uint8
    assert_array_equal(operator.block(rows, rows[::-1], ThreadPool(1))[:, :600], X @ X[::-1].T)


@pytest.mark.parametrize("odd", [0.0, -1.0, 2.0, 256.0, 257.0, 1 + 1e-12])
def test_one_other_entry_is_not_taken_for_a_one(odd):
    X = sp.csr_array(zeros_and_ones(300, 200, 0.1))
    X.data[1] = odd  # where no sample looks
    assert_allclose(gram(X, kernel="linear"), (X @ X.T).toarray(), rtol=1e-14)


def test_a_fit_agrees_with_scikit_learn_on_any_threads():
    X, y = fingerprints(2000, 400, 20)
    one, other = (SVC(gamma=0.05, n_jobs=jobs).fit(X, y) for jobs in (1, 3))
    assert kkt_gap(one, X, y) <= 1e-3
    assert (one.dual_coef_ != other.dual_coef_).nnz == 0
    theirs = svm.SVC(gamma=0.05, tol=1e-5).fit(X, y)
    for rows in X[:200], X[:200] * -0.5:
        assert_allclose(one.decision_function(rows), theirs.decision_function(rows), atol=5e-3)


def test_dense_zeros_and_ones_are_made_sparse_at_a_higher_density():
    X = zeros_and_ones(5000, 100, 0.3)
    assert_array_equal(fastest_form(X).toarray(), X)
    for stays in X / 2, X[:4000], X[:, :80], 1 - X, zeros_and_ones(5000, 900, 0.3):
        assert fastest_form(stays) is stays
