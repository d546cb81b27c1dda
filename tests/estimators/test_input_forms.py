import copy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastml import SVC, SVR, LinearSVC, gram
from tests.support import blobs, dense, scores, text_like


def with_int64_indices(X):
    X = sp.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def unsorted_split_and_frozen(X):
    """Each entry stored as two halves, features backwards, and nothing writable."""
    rows, features = X.shape
    data, indices = np.tile(X[:, ::-1] / 2, 2).ravel(), np.tile(np.arange(features)[::-1], 2 * rows)
    X = sp.csr_matrix((data, indices, 2 * features * np.arange(rows + 1)), shape=X.shape)
    for part in (X.data, X.indices, X.indptr):
        part.flags.writeable = False
    return X


def misaligned(X):
    moved = np.ndarray(X.shape, X.dtype, bytearray(X.nbytes + 1), offset=1)
    moved[:] = X
    return moved


FORMS = {
    "list": lambda X: X.tolist(),
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "misaligned": misaligned,
    "frame": pd.DataFrame,
    "sparse frame": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "int64 indices": with_int64_indices,
    "unsorted": unsorted_split_and_frozen,
    "sparse int8": lambda X: sp.csr_array(X.astype(np.int8)),
    **{t: lambda X, t=t: X.astype(t) for t in ("int8", "float16", "float32", ">f8", "g", "O")},
    **{f: getattr(sp, f"{f}_array") for f in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")},
}


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("model", [SVC(), SVR(), SVC(kernel="linear")], ids=str)
def test_every_form_fits_and_predicts_like_every_other(model, form):
    X = np.round(3 * text_like(60, 100, 8)[0].toarray())
    y, given = np.arange(60) % 3, FORMS[form](X)
    original = copy.deepcopy(given)
    expected = scores(model.set_params(tol=1e-10).fit(X, y), X)
    assert_allclose(scores(model, given), expected, atol=1e-11)
    model.fit(given, y)
    assert_allclose(scores(model, X), expected, atol=1e-7)
    assert_allclose(scores(model, given), expected, atol=1e-7)
    assert_array_equal(dense(given), dense(original))


def test_read_only_memory_maps(tmp_path):
    X, y = blobs(600)
    for name, array in ("X", X), ("y", y), ("w", np.ones(600)):
        np.save(tmp_path / name, array)
    mapped = [np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in "Xyw"]
    assert_array_equal(SVR().fit(*mapped).predict(mapped[0]), SVR().fit(X, y).predict(X))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_hashed_features_are_never_made_dense(kernel):
    X, y = text_like(500, 400, 10)
    wide = sp.csr_array((X.data, X.indices.astype(np.int64) << 30, X.indptr), shape=(500, 2**40))
    model = SVC(kernel=kernel, gamma=0.5, tol=1e-8)
    expected = model.fit(X, y).decision_function(X)
    assert_allclose(model.fit(wide, y).decision_function(wide), expected, atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_data_without_variance(form):
    X = form(np.zeros((6, 100)))
    assert_allclose(SVR(epsilon=0).fit(X, [1, 2, 3, 3, 4, 9]).predict(X), 3)
    assert_array_equal(SVC().fit(X, [0, 1, 1, 1, 1, 0]).predict(X), 1)


@pytest.mark.parametrize("form", [np.asarray, lambda X: sp.csr_array(X @ np.eye(4, 120))])
def test_model_without_support_vectors(form):
    X = form(blobs(10)[0])
    model = SVR(epsilon=5).fit(X, np.arange(10.0))
    assert model.dual_coef_.shape == (1, 0)
    assert_allclose(model.predict(X), 4.5)


@pytest.mark.parametrize("classes", [2, 30])
def test_prediction_does_not_depend_on_the_batch(classes):
    model = SVC().fit(*blobs(600, classes))
    probes = blobs(6000, seed=1)[0]
    singly = [model.decision_function(probes[row : row + 1]) for row in range(0, 6000, 101)]
    assert_allclose(np.concatenate(singly), model.decision_function(probes)[::101], atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("Model", "classes"), [(SVC, 2), (SVC, 3), (SVR, 3)])
def test_precomputed_and_callable_equal_the_named_kernel(Model, classes, dtype):
    (X, y), probes = blobs(1500, classes), blobs(50, seed=1)[0]
    expected = scores(Model(gamma=0.25, tol=1e-6).fit(X, y), probes)
    precomputed = Model(kernel="precomputed", tol=1e-6).fit(gram(X).astype(dtype), y)
    assert_allclose(scores(precomputed, gram(probes, X).astype(dtype)), expected, atol=1e-4)
    called = Model(kernel=lambda A, B: gram(A, B).astype(dtype), tol=1e-6).fit(X, y)
    assert_allclose(scores(called, probes), expected, atol=1e-4)


def test_callable_sees_bounded_blocks_and_then_only_support_vectors():
    (X, y), calls = blobs(3000, gap=4), []

    def kernel(A, B):
        calls.append((A, B))
        return gram(A, B)

    model = SVC(kernel=kernel).fit(X, y)
    assert max(len(A) * len(B) for A, B in calls) < 3000**2 / 10
    model.predict(X[:3])
    assert_array_equal(calls[-1][1], X[model.support_])


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series])
def test_callable_on_rows_that_are_not_numbers(form):
    def shared_letters(A, B):
        return [[len(set(a) & set(b)) for b in B] for a in A]

    model = SVC(kernel=shared_letters).fit(form(["ab", "abc", "xy", "xyz"]), [0, 0, 1, 1])
    assert model.predict(form(["cab", "yx"])).tolist() == [0, 1]


@pytest.mark.parametrize("form", [pd.DataFrame, sp.csr_matrix, sp.csr_array])
def test_callable_gets_the_users_form(form):
    X, y = blobs()

    def kernel(A, B):
        assert type(A) is type(B) is form
        return A @ B.T

    expected = SVC(kernel="linear", tol=1e-8).fit(X, y).decision_function(X)
    model = SVC(kernel=kernel, tol=1e-8).fit(form(X), y)
    assert_allclose(model.decision_function(form(X)), expected, atol=1e-6)


@pytest.mark.parametrize("model", [LinearSVC(), SVC(kernel="linear"), SVC()], ids=repr)
@pytest.mark.parametrize("form", [sp.csr_array, sp.csr_matrix, with_int64_indices])
def test_one_sparse_row_scores_as_it_does_in_a_batch(model, form):
    X, y = text_like(200, 300, 8)[0], np.arange(200) % 4
    expected = model.fit(X, y).decision_function(X)
    for row in range(5):
        assert_array_equal(model.decision_function(form(X[[row]])), expected[[row]])
    (spoiled := form(X[[0]])).data[0] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        model.predict(spoiled)
