import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from fastml import SVC, SVR, LinearSVC, gram
from tests.support import blobs

X, y = blobs(20)
BOTH = pytest.mark.parametrize("Model", [SVC, SVR])


def spoiled(array, value):
    array = array.astype(float)
    array.flat[3] = value
    return array


@BOTH
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spoiled(X, np.nan), y), "X contains NaN"),
        ((sp.csr_array(spoiled(X, np.inf)), y), "X contains infinity"),
        ((np.ma.masked_greater(X, 1), y), "masked"),
        ((X, np.ma.masked_equal(y, 1)), "y has missing"),
        ((X, y, np.ma.masked_equal(y, 0)), "sample_weight has missing"),
        ((X, np.array(["NaT", *y[1:]], "m8[s]")), "y has missing"),
        ((pd.DataFrame({"when": pd.to_datetime([None, *range(19)])}), y), "X has missing"),
        ((X, spoiled(y, np.nan)), "y contains NaN"),
        ((X[:0], y[:0]), "0 sample"),
        ((X[:, :0], y), "0 feature"),
        ((X[:, 0], y), "2D"),
        ((X * 1j, y), "Complex"),
        ((X, y[1:]), "20 and 19"),
        ((X, np.c_[y, y][..., None]), "dim 3"),
        ((X * 1e200, y), "too large or too small"),
        ((X * 1e-200, y), "too large or too small"),
        ((X, y, np.ones(19)), "sample_weight has shape"),
        ((X, y, spoiled(y, -1)), "negative, but row 3"),
        ((X, y, spoiled(y, np.nan)), "sample_weight contains NaN"),
        ((X, y, np.zeros(20)), "sample_weight is zero"),
        ((X, y, np.full(20, 1e305)), "too large to add up"),
    ],
)
def test_bad_training_data(Model, arguments, message):
    with pytest.raises(ValueError, match=message):
        Model().fit(*arguments)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (SVC(), (X, np.ones(20)), "got 1 class"),
        (SVC(), (X, y, y), "got 1 class"),
        (SVC(), (X, X[:, 0]), "Unknown label type"),
        (SVC(class_weight={0: -1}), (X, y), r"class_weight\[0\]"),
        (SVC(class_weight={0: 1, "1": 2}), (X, y), "not in class_weight"),
        (SVR(), (X, ["a"] * 20), "numeric target"),
        (SVR(), (X, [None] + [1.0] * 19), "NaN"),
        (SVR(C=1e305), (X, y), "C times each weight"),
        (SVR(C=np.inf), (X, y), "no hard margin"),
        (SVC(kernel="precomputed"), (X, y), "square.*20x4"),
        (SVC(kernel="poly", gamma=1e200), (X, y), "overflow"),
        (SVC(kernel="linear"), (X * 1e200, y), "overflow"),
        (SVC(kernel=lambda A, B: A), (X, y), "must return shape"),
        (SVC(kernel=lambda A, B: A @ B.T * np.nan), (X, y), "returned NaN"),
    ],
)
def test_faults_of_one_estimator_or_kernel(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)


BAD_VALUES = {
    "C": [0, -1, np.nan, "1", 10**400], "kernel": ["RBF", None], "degree": [-1, 2.5, 2**70],
    "gamma": [-1, "big", np.inf], "coef0": [np.nan], "tol": [0, np.inf], "cache_size": [0],
    "max_iter": [-2, 1.5], "n_jobs": [0, 1.5], "shrinking": ["no"], "verbose": [-1],
    "epsilon": [-1], "class_weight": ["auto", [1, 2]], "decision_function_shape": ["ova"],
    "break_ties": [None], "random_state": ["seed"], "max_time": [0, "1"],
    "warm_start": [1], "probability": ["yes"], "n_landmarks": [0, 2.5],
}  # fmt: skip


@BOTH
def test_every_parameter_is_checked(Model):
    for name in Model().get_params():
        for value in BAD_VALUES[name]:
            with pytest.raises(ValueError, match=f"'{name}' parameter of {Model.__name__}"):
                Model(**{name: value}).fit(X, y)


def corrupt(form, part, change):
    matrix = form(X)
    setattr(matrix, part, change(getattr(matrix, part).copy()))
    return matrix


def put(place, value):
    def change(array):
        array[place] = value
        return array

    return change


@pytest.mark.parametrize(
    "matrix",
    [
        *(
            corrupt(form, part, change)
            for form in (sp.csr_array, sp.csc_matrix, sp.bsr_array)
            for part, change in [
                ("indices", put(0, 10**9)),
                ("indices", put(0, -1)),
                ("indices", lambda indices: indices + 0.5),
                ("indptr", put(1, 10**9)),
                ("indptr", put(-1, 10**9)),
                ("indptr", put(0, -5)),
                ("indptr", lambda indptr: indptr[:-1]),
                ("data", lambda data: data[:-1]),
            ]
        ),
        corrupt(sp.coo_array, "row", put(0, 10**9)),
        corrupt(sp.lil_array, "rows", put(0, [0, 1, 2, 10**9])),
        corrupt(sp.lil_array, "data", put(0, [1.0] * 1000)),
    ],
)
def test_malformed_sparse_structure(matrix):
    for call in (
        lambda: SVC().fit(matrix, y),
        lambda: SVR().fit(X, y).predict(matrix),
        lambda: LinearSVC().fit(X, y).predict(matrix),
        lambda: gram(matrix),
    ):
        with pytest.raises(ValueError, match="malformed"):
            call()


@BOTH
def test_bad_rows_at_prediction(Model):
    with pytest.raises(NotFittedError):
        Model().predict(X)
    model = Model(kernel="poly").fit(X, y)
    for rows, message in (
        (X[:, 1:], "3 features"),
        (spoiled(X, np.nan), "NaN"),
        (X[:0], "0 sample"),
        (X * 1e200, "overflow"),
    ):
        with pytest.raises(ValueError, match=message):
            model.predict(rows)
    with pytest.raises(ValueError, match="expecting 20 features"):
        Model(kernel="precomputed").fit(gram(X), y).predict(gram(X, X[:5]))


def test_column_names_are_remembered_until_the_next_fit():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = SVC().fit(frame, y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("dcba")])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_failed_fit_and_changed_parameters_leave_the_model_whole():
    model = SVC().fit(X, y)
    expected = model.decision_function(X)
    with pytest.raises(ValueError, match="class"):
        model.set_params(kernel="linear").fit(X[:, :2], np.zeros(20))
    assert_array_equal(model.decision_function(X), expected)


def test_tampered_feature_count_cannot_reach_compiled_code():
    model = SVC().fit(X, y)
    model.n_features_in_ = 400
    with pytest.raises(ValueError, match="features"):
        model.predict(np.ones((2, 400)))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_asymmetric_matrix_gets_a_warning():
    with pytest.warns(UserWarning, match="not symmetric"):
        SVC(kernel="precomputed").fit(np.random.default_rng(0).normal(size=(20, 20)), y)


def test_a_subclass_cannot_slip_a_bad_default_past_the_checks():
    class Careless(SVC):
        def __init__(self, C=-1.0):
            super().__init__(C=C)

    with pytest.raises(ValueError, match="'C' parameter of Careless"):
        Careless().fit(*blobs())
