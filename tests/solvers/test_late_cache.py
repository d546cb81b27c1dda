"""A cache for values that are cheap, but that the free variables need again and again."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm

from fastml import SVC, SVR, NuSVR
from fastml._dual.cache import CachedKernelRows
from fastml._kernels import named
from tests.support import blobs, kkt_gap, peak_memory, scores, wave


@pytest.fixture
def caches(monkeypatch):
    """The number of rows of each cache that is made."""
    sizes, init = [], CachedKernelRows.__init__

    def counted(self, operator, rows, *args):
        assert not operator.worth_caching
        sizes.append(len(rows))
        init(self, operator, rows, *args)

    monkeypatch.setattr(CachedKernelRows, "__init__", counted)
    monkeypatch.setattr(named, "_CACHES_CHEAP_DENSE_VALUES", True)  # as without AVX-512
    return sizes


def examples(Model, rows=2600, features=70, classes=2):
    return blobs(rows, classes, features, gap=0.5) if Model is SVC else wave(rows, features)


@pytest.mark.parametrize("tol", [1e-3, 1e-8])
@pytest.mark.parametrize("Model", [SVC, SVR])
def test_fits_meet_tol_alike_on_any_threads(Model, tol, caches):
    X, y = examples(Model)
    one, other = (Model(C=20, tol=tol, n_jobs=jobs).fit(X, y) for jobs in (1, 3))
    assert caches
    assert kkt_gap(one, X, y) <= tol
    assert_array_equal(one.dual_coef_, other.dual_coef_)


def test_a_nu_machine_on_sparse_rows_agrees_with_scikit_learn(caches):
    X, y = examples(NuSVR, features=400)
    X *= np.random.default_rng(0).uniform(size=X.shape) < 0.1
    ours = NuSVR(C=20).fit(sp.csr_array(X), y)
    assert caches
    assert_allclose(scores(ours, X[:200]), svm.NuSVR(C=20).fit(X, y).predict(X[:200]), atol=5e-3)


def test_wide_vectors_leave_it_to_sparse_rows(caches, monkeypatch):
    monkeypatch.setattr(named, "_CACHES_CHEAP_DENSE_VALUES", False)
    SVR(C=20).fit(*examples(SVR))
    assert not caches
    X, y = examples(SVR, features=400)
    SVR(C=20).fit(sp.csr_array(X * (np.abs(X) > 1.65)), y)
    assert caches


def test_probabilities_go_on_from_the_cached_fit(caches, monkeypatch):
    X, y = examples(SVC)
    cached = SVC(C=20, probability=True).fit(X, y)
    assert caches
    monkeypatch.setattr(CachedKernelRows.__base__, "repays_a_cache", lambda *_: False)
    expected = SVC(C=20, probability=True).fit(X, y).predict_proba(X)
    assert_allclose(cached.predict_proba(X), expected, atol=5e-3)


@pytest.mark.parametrize(("features", "C"), [(8, 1000), (70, 0.01)])
def test_the_cheapest_values_and_few_free_variables_get_none(features, C, caches):
    SVR(C=C, gamma=1 / features).fit(*examples(SVR, features=features))
    assert not caches


def test_pairs_side_by_side_share_cache_size(caches):
    X, y = examples(SVC, 3900, classes=3)  # a pair's matrix has 26 MB, and its working set 32
    SVC(C=20, cache_size=100).fit(X, y)
    assert len(caches) >= 3
    caches.clear()
    X, y = examples(SVC, 6000, classes=3)  # 61 MB
    assert peak_memory(lambda: SVC(C=20, cache_size=100, n_jobs=3).fit(X, y)) < 100 << 20
    assert max(caches, default=0) ** 2 * 4 * 3 <= 100 << 20
