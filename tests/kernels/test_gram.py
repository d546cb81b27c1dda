import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import pairwise_kernels

from bench import reference
from fastml import gram
from tests.support import KERNELS, exact_gram, text_like

FORMS = pytest.mark.parametrize("form", [np.asarray, sp.csr_array], ids=["dense", "sparse"])


@given(
    st.sampled_from(KERNELS), st.integers(1, 40), st.integers(1, 600), st.integers(1, 150),
    st.sampled_from([0.02, 0.2, 1.0]), st.booleans(), st.booleans(), st.integers(0, 7),
)  # fmt: skip
def test_any_shape_and_form(kernel, rows, columns, features, density, sparse_x, sparse_y, degree):
    rng = np.random.default_rng(rows * columns)
    X, Y = (
        rng.normal(size=(n, features)) * (rng.uniform(size=(n, features)) < density)
        for n in (rows, columns)
    )
    expected = exact_gram(X, Y, kernel, 0.1, degree, 0.5)
    X, Y = sp.csc_array(X) if sparse_x else X, sp.coo_matrix(Y) if sparse_y else Y
    result = gram(X, Y, kernel, gamma=0.1, degree=degree, coef0=0.5)
    assert_allclose(result, expected, rtol=0, atol=2e-14 * max(1, np.abs(expected).max()))


@FORMS
@pytest.mark.parametrize("features", [5, 300])
@pytest.mark.parametrize("kernel", KERNELS)
def test_square_matrix_is_symmetric_and_agrees_with_both_oracles(kernel, features, form):
    X = text_like(700, features, 12)[0].toarray()
    K = gram(form(X), kernel=kernel, coef0=1.0)
    assert_array_equal(K, K.T)
    assert_array_equal(K, gram(form(X), kernel=kernel, coef0=1.0, n_jobs=1))
    matern = Matern(np.sqrt(features), nu=1.5)
    theirs = matern(X) if kernel == "matern32" else pairwise_kernels(X, metric=kernel)
    assert_allclose(K, theirs, atol=1e-13)
    assert_allclose(K, reference.gram(X, kernel=kernel, coef0=1.0), atol=1e-13)
    if kernel in ("rbf", "laplacian", "matern32"):
        assert_array_equal(K.diagonal(), 1)


@FORMS
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "matern32"])
def test_distances_keep_their_digits_far_from_the_origin(kernel, form):
    X = text_like(60, 200, 5)[0].toarray()
    X[:, 0] += np.where(np.arange(60) % 2, 1.7e9, -1.7e9)
    assert_allclose(
        gram(form(X), kernel=kernel, gamma=0.3), exact_gram(X, X, kernel, 0.3), rtol=1e-13
    )


@pytest.mark.parametrize("offset", [0, 1, 3, 1e8])
def test_wide_distances_keep_their_digits_by_either_formula(offset):
    Y = np.random.default_rng(0).normal(size=(90, 70)) + offset
    X = np.vstack([Y + 1e-7, 3 * Y, 1e9 * Y, 1e200 * Y[:1], np.full(70, 1e308)])
    assert_allclose(gram(X, Y), exact_gram(X, Y, "rbf", 1 / 70), rtol=1e-12, atol=1e-300)
    assert gram(X, Y).max() <= 1


def test_exponential_and_tanh_over_their_whole_range():
    x = np.geomspace(1e-200, 700, 5000)[:, None]
    decay = gram(x, [[0.0]], "laplacian", gamma=1)
    assert (np.abs(decay / np.exp(-x) - 1) <= 3e-16 * (2 + x)).all()
    assert_allclose(gram(x, [[1], [-1]], "sigmoid", gamma=1), np.tanh(x * [1, -1]), rtol=1e-15)
    assert_array_equal(gram([[0.0]], [[1e3], [1e200]]), [[0, 0]])


@pytest.mark.parametrize("rows", [131, 1709])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_every_tile_of_a_triangle_is_mirrored(form, rows):
    X = form(sp.random_array((rows, 300), density=0.03, rng=0).toarray())
    matrix = gram(X, kernel="poly", n_jobs=3)
    assert (matrix == matrix.T).all()
    assert_allclose(matrix, gram(X, X.copy(), kernel="poly"), rtol=1e-13)


def test_hashed_features_need_no_memory_per_feature():
    X = sp.csr_array(([1.0, 2, 3], [5, 2**40, 2**40], [0, 2, 3, 3]), shape=(3, 2**41))
    assert_array_equal(gram(X, kernel="linear"), [[5, 6, 0], [6, 9, 0], [0, 0, 0]])


def test_result_beyond_memory_is_refused():
    with pytest.raises(MemoryError, match="3,000,000 x 3,000,000"):
        gram(np.zeros((3_000_000, 1)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"Y": [[1.0, 2, 3]]}, "2 features, but Y has 3"),
        ({"Y": [[np.nan, 1]]}, "Y contains NaN"),
        ({"kernel": "precomputed"}, "'kernel' parameter"),
        ({"gamma": -1}, "'gamma' parameter"),
        ({"kernel": "poly", "degree": 2000}, "overflow"),
        ({"kernel": "linear", "Y": [[1e308, 1e308]]}, "overflow"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        gram([[1.0, 2]], **arguments)
