import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from fastml import SVC, SVR, LinearSVC, gram
from tests.support import blobs, scores


@given(
    st.sampled_from([SVC(), SVC(class_weight="balanced"), SVR(), SVC(C=0.01), SVR(C=0.01)]),
    st.sampled_from(["rbf", "linear", "poly", "laplacian"]), st.booleans(), st.integers(0, 999),
)  # fmt: skip
def test_integer_weights_equal_repeats(model, kernel, sparse, seed):
    X, y = blobs(45, 3, features=80 if sparse else 3, seed=seed)
    X[np.abs(X) < (1 if sparse else 0.5)] = 0
    form = sp.csr_array if sparse else np.asarray
    weights = np.random.default_rng(seed).integers(4, size=45)
    model = clone(model).set_params(kernel=kernel, tol=1e-10)
    weighted = scores(model.fit(form(X), y, weights), X + 0.1)
    repeated = scores(model.fit(form(X.repeat(weights, 0)), y.repeat(weights)), X + 0.1)
    assert_allclose(weighted, repeated, atol=1e-7)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed", gram])
@pytest.mark.parametrize("Model", [SVC, SVR])
def test_zero_weight_removes_a_row_and_keeps_the_numbering(Model, kernel):
    X, y = blobs(classes=3)
    kept = np.flatnonzero(np.arange(90) % 4)
    X[0] = 1e30
    X, part = (gram(X), gram(X[kept])) if kernel == "precomputed" else (X, X[kept])
    weighted = Model(kernel=kernel).fit(X, y, np.arange(90) % 4 > 0)
    removed = Model(kernel=kernel).fit(part, y[kept])
    assert_array_equal(weighted.support_, kept[removed.support_])
    assert_array_equal(scores(weighted, X[kept]), scores(removed, part))
    if kernel in ("rbf", "linear"):
        assert_array_equal(weighted.support_vectors_, X[weighted.support_])


@pytest.mark.parametrize("gone", [0, 1, 2])
def test_class_without_weight_is_removed(gone):
    X, y = blobs(classes=3)
    expected = SVC(gamma=0.2).fit(X[y != gone], y[y != gone])
    for model in (
        SVC(gamma=0.2).fit(X, y, y != gone),
        SVC(gamma=0.2, class_weight={gone: 0}).fit(X, y),
    ):
        assert_array_equal(model.classes_, expected.classes_)
        assert_allclose(model.decision_function(X), expected.decision_function(X))


def test_class_weights_multiply_sample_weights():
    X, y = blobs()
    by_class = SVC(gamma=0.2, class_weight={"b": 3}).fit(X, np.array(["a", "b"])[y], 2)
    by_row = SVC(gamma=0.2).fit(X, y, 2 + 4 * y)
    assert_array_equal(by_class.class_weight_, [1, 3])
    assert_allclose(by_class.decision_function(X), by_row.decision_function(X))


@pytest.mark.parametrize("Model", [SVC, LinearSVC])
def test_class_weight_may_name_a_class_without_sample_weight(Model):
    X, y = blobs(classes=3)
    expected = Model(class_weight={1: 3}).fit(X, y, y > 0).decision_function(X)
    assert_allclose(
        Model(class_weight={0: 2, 1: 3}).fit(X, y, y > 0).decision_function(X), expected
    )
