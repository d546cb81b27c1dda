"""A table of targets or labels gives the models of its columns."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor

import fastml
from bench.synthetic import several_targets
from fastml import SVC, SVR, NuSVC, NuSVR
from tests.support import dense, scores


def targets(rows=120, features=5, count=3, seed=0):
    return several_targets(rows, features, count, seed)


@given(
    st.sampled_from(["rbf", "poly", "linear"]), st.sampled_from([(90, 5), (600, 5), (500, 120)]),
    st.integers(2, 4), st.booleans(), st.integers(0, 99),
)  # fmt: skip
def test_the_models_are_those_of_scikit_learns_wrappers(kernel, shape, count, sparse, seed):
    X, Y = targets(*shape, count, seed)
    X = sp.csr_array(X * (np.abs(X) > 1)) if sparse else X
    options = {"kernel": kernel, "tol": 1e-6, "C": 0.01}
    expected = MultiOutputRegressor(svm.SVR(**options)).fit(X, Y).predict(X)
    assert_allclose(SVR(**options).fit(X, Y).predict(X), expected, atol=1e-4)
    ours, theirs = SVC(**options).fit(X, Y > 0.2), OneVsRestClassifier(svm.SVC(**options))
    expected = theirs.fit(X, Y > 0.2).decision_function(X)
    assert_allclose(ours.decision_function(X), expected, atol=1e-4)
    assert_array_equal(ours.predict(X), ours.decision_function(X) > 0)
    assert_array_equal(ours.classes_, theirs.classes_)


@pytest.mark.parametrize(
    "model",
    [
        NuSVR(), NuSVC(nu=0.3), SVR(n_landmarks=20), SVC(n_landmarks=20, probability=True),
        SVC(probability=True, class_weight="balanced"), SVR(kernel="precomputed"),
        SVC(kernel=fastml.gram), SVR(kernel="linear", n_landmarks=20),
    ],
    ids=lambda model: str(model).partition("<")[0],
)  # fmt: skip
def test_each_column_has_its_own_weighted_fit(model):
    (X, Y), weights = targets(), np.arange(120) % 3
    X = fastml.gram(X) if model.kernel == "precomputed" else X
    Y = (Y > 0.3).astype(int) if hasattr(model, "decision_function") else Y
    joint = clone(model).set_params(tol=1e-8).fit(X, Y, weights)
    for target, y in enumerate(Y.T):
        single = clone(joint).fit(X, y, weights)
        assert_allclose(scores(joint, X)[:, target], scores(single, X), atol=1e-6)
        assert_allclose(joint.predict(X)[:, target], single.predict(X), atol=1e-6)
        if hasattr(single, "predict_proba"):
            assert_allclose(joint.predict_proba(X)[:, target], single.predict_proba(X)[:, 1], 1e-4)
            assert_allclose(joint.class_weight_[target], single.class_weight_)
    assert_array_equal(scores(pickle.loads(pickle.dumps(joint)), X), scores(joint, X))


def test_the_kernel_is_computed_once_for_all_targets():
    X, Y = targets(600, count=5)
    asked = []

    def kernel(left, right):
        asked.append(len(left) * len(right))
        return fastml.gram(left, right)

    SVR(kernel=kernel).fit(X, Y)
    assert sum(asked) < 1.05 * 600**2


@pytest.mark.parametrize("Model", [SVR, SVC])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame])
def test_attributes_files_and_threads(Model, form):
    X, Y = targets(700, 90)
    X, Y = form(X * (np.abs(X) > 1)), Y if Model is SVR else form(Y > 0)
    model = Model(n_jobs=2).fit(X, Y)
    K = fastml.gram(X, model.support_vectors_, gamma=model.gamma_)
    assert_allclose(K @ dense(model.dual_coef_).T + model.intercept_, scores(model, X), atol=1e-10)
    assert model.n_iter_.shape == (3,)
    assert_array_equal(scores(Model(n_jobs=1).fit(X, Y), X), scores(model, X))
    fastml.save(model, stream := io.BytesIO())
    assert_array_equal(fastml.load(io.BytesIO(stream.getvalue())).predict(X), model.predict(X))
    assert model.set_params(warm_start=True).fit(X, dense(Y)[:, 0]).predict(X).shape == (700,)


@pytest.mark.parametrize("probability", [False, True])
def test_a_label_that_never_changes_is_predicted_as_it_is(probability):
    X, Y = targets()
    Y = np.column_stack([np.zeros(120), Y[:, 0] > 0, np.ones(120)])
    with pytest.warns(UserWarning, match="Label [02] is [01] in every"):
        predicted = SVC(probability=probability).fit(X, Y).predict(X)
    assert_array_equal(predicted[:, ::2], Y[:, ::2])
    assert np.mean(predicted[:, 1] == Y[:, 1]) > 0.8


def test_bad_tables_are_refused():
    X, Y = targets()
    with pytest.raises(ValueError, match="row 0 of column 0 has 2"):
        SVC().fit(X, np.full((120, 2), 2))
    with pytest.raises(ValueError, match="No label"):
        SVC().fit(X, np.ones((120, 2)))
    with pytest.raises(ValueError, match="NaN"):
        SVR().fit(X, np.where(Y > 1, np.nan, Y))
    with pytest.raises(ValueError, match="120 and 119"):
        SVR().fit(X, Y[1:])


def test_a_limit_leaves_a_model_for_every_target():
    X, Y = targets(2000)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVR(max_time=1e-9).fit(X, Y)
    assert model.n_iter_.all()
