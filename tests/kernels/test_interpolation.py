"""Interpolated products of the RBF kernel, against its exact values."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from fastml import SVC, SVR
from fastml._kernels.boxes import negligible_value
from fastml._kernels.functions import Kernel
from fastml._kernels.interpolation import Interpolation
from fastml._kernels.named import NamedOperator
from fastml._kernels.points import DensePoints
from fastml._runtime.threads import ThreadPool
from tests.support import blobs, kkt_gap, wave

COSTLY = 1e9  # cycles for a value, so that every cube is interpolated


@settings(max_examples=25)
@given(
    features=st.integers(1, 4),
    dtype=st.sampled_from([np.float32, np.float64]),
    unit=st.sampled_from([1e-3, 1.0, 1e4]),
    offset=st.sampled_from([0.0, 1e3]),
    seed=st.integers(0, 99),
)
def test_each_value_is_as_good_as_a_computed_one(features, dtype, unit, offset, seed):
    random = np.random.default_rng(seed)
    X = random.uniform(-1.4, 1.4, size=(60, features))
    X[0], X[1:4] = 1e7, X[1:4] * 4  # outside the grid; far, but within reach
    X, gamma = ((X + offset) * unit).astype(dtype), 0.5 / unit**2
    rows, column = random.permutation(60), random.integers(1, 60, size=1)
    own = Interpolation(
        DensePoints(Kernel("rbf", gamma).formula, X), rows, 1, COSTLY, ThreadPool(1)
    )
    own.add_product(X[column], np.ones(1), sums := np.zeros(60), ThreadPool(1))
    expected = np.exp(-gamma * cdist(X[rows], X[column], "sqeuclidean"))[:, 0]
    assert rows[own.left(ThreadPool(1))].tolist() == [0]
    expected[own.left(ThreadPool(1))] = 0
    assert np.abs(sums - expected).max() <= max(negligible_value(np.dtype(dtype)), 4e-15)


@pytest.mark.parametrize(("kind", "features"), [("laplacian", 2), ("matern32", 2), ("rbf", 5)])
def test_rough_kernels_and_more_features_are_left_alone(kind, features):
    X, rows = np.random.default_rng(0).uniform(size=(50_000, features)), np.arange(50_000)
    assert NamedOperator.of(Kernel("rbf", 1.0), X[:, :2].copy()).interpolation(
        rows, 50_000, ThreadPool(1)
    )
    assert NamedOperator.of(Kernel(kind, 1.0), X).interpolation(rows, 50_000, ThreadPool(1)) is None


@pytest.mark.parametrize("Model", [SVC, SVR])
def test_a_fit_on_two_features_meets_tol_in_under_a_pass(Model, capsys, monkeypatch):
    X, y = blobs(24_000, 2, 2, gap=1) if Model is SVC else wave(18_000, 2)
    y = y if Model is SVC else y + np.random.default_rng(0).normal(size=len(y))
    one, two = (Model(gamma=0.2, verbose=True, n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    monkeypatch.setattr("fastml._kernels.interpolation.MOST_FEATURES", 0)
    Model(gamma=0.2, verbose=True).fit(X, y)
    passes, _, plain = map(float, re.findall(r"([\d.]+) passes", capsys.readouterr().out))
    assert passes < min(1, 0.8 * plain)
    assert_array_equal(one.dual_coef_, two.dual_coef_)
    assert kkt_gap(two, X, y) <= 1e-3
