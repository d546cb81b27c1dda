"""Sparse tables with few zeros, which are faster dense."""

from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bench.synthetic import images
from fastml import SVC, SVR, gram
from fastml._kernels import tables
from fastml._linear.design import Design
from fastml._multiclass.screening import screen_for
from fastml._runtime.threads import ThreadPool
from tests.support import dense, exact_gram, kkt_gap, scores


@pytest.mark.parametrize(
    "model", [SVC(), SVR(), SVC(kernel="poly"), SVC(kernel="linear", C=0.1)], ids=str
)
def test_the_model_is_that_of_the_dense_table_and_keeps_sparse_attributes(model):
    X, y = images(2100, 10, 3)
    expected, coefficients = scores(model.fit(X, y), X), model.dual_coef_
    model.fit(table := sp.csr_array(X), y)
    assert sp.issparse(model.support_vectors_)
    assert_allclose(dense(model.dual_coef_), coefficients, atol=1e-2)
    assert kkt_gap(model, X, y) <= 1e-3
    for rows in table, X:
        assert_allclose(scores(model, rows), expected, atol=5e-3)


def test_a_wide_table_stays_sparse_with_many_zeros_only_ones_or_little_memory(monkeypatch):
    X = np.random.default_rng(0).uniform(size=(50, 100))
    full, thin = sp.csr_array(X * (X < 0.45)), sp.csr_array(X * (X < 0.35))
    assert_array_equal(tables.dense_if_full(full), full.toarray())
    for stays in thin, full.sign():
        assert tables.dense_if_full(stays) is stays
    monkeypatch.setattr(tables, "affordable", lambda size: size - 1)
    assert tables.dense_if_full(full) is full


@pytest.mark.parametrize(("columns", "share", "fills"), [(300, 1, 1), (300, 0.1, 0), (9, 1, 0)])
def test_gram_fills_a_table_only_where_that_pays(columns, share, fills):
    X = images(3000, 30, 2)[0]
    Y = X[:columns] * (np.random.default_rng(0).random((columns, 900)) < share)
    work = partial(gram, sp.csr_array(X), sp.csr_array(Y))
    assert_allclose(work(), exact_gram(X, Y, "rbf", 1 / 900), rtol=1e-13)
    with patch("fastml._estimators.gram.as_dense", side_effect=dense) as as_dense:
        work()
    assert as_dense.call_count == 2 * fills


@pytest.mark.parametrize("side", [4, 10])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_classes_found_in_float32_are_those_of_the_votes(form, side):
    X, y = images(50_000, side, 3)
    y[::3] = np.roll(y[::3], 1)
    model, rows = SVC(decision_function_shape="ovo").fit(form(X[:2000]), y[:2000]), sp.csr_array(X)
    assert screen_for(model._model, rows)
    winners = np.where(model.decision_function(rows) > 0, [0, 0, 1], [1, 2, 2])
    votes = (winners[..., None] == np.arange(3)).sum(axis=1)
    assert_array_equal(model.predict(rows), votes.argmax(axis=1))


@given(
    st.integers(1, 1500), st.integers(1, 200), st.sampled_from([0.1, 0.6, 1]), st.booleans(),
    st.sampled_from([np.float32, np.float64]),
)  # fmt: skip
def test_a_linear_models_products_at_any_density(rows, features, density, is_plain, dtype):
    rng = np.random.default_rng(rows)
    X = (rng.normal(size=(rows, features)) * (rng.random((rows, features)) < density)).astype(dtype)
    weights, design = rng.integers(3, size=rows) / 2, Design(sp.csr_array(X), ThreadPool(1))
    chosen, targets = np.flatnonzero(np.arange(features) % 9 != 1), rng.normal(size=rows)
    shift = rng.normal(size=len(chosen))
    Z = np.c_[X, np.ones(rows)] if is_plain else np.c_[X[:, chosen] - shift, np.ones(rows), targets]
    result = design.products(weights, *() if is_plain else (chosen, shift, targets))
    assert_allclose(result, (Z.T * weights) @ Z, atol=1e-9)
