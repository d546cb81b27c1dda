"""The nu and one-class machines, probabilities, warm starts and l1_min_c."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss

import fastml
from fastml import SVC, SVR, LinearSVC, NuSVC, NuSVR, OneClassSVM, l1_min_c
from tests.support import blobs, scores, wave

MACHINES = [SVC, SVR, NuSVC, NuSVR, OneClassSVM]


@given(
    st.sampled_from(["NuSVC", "NuSVR", "OneClassSVM"]), st.sampled_from(["rbf", "poly"]),
    st.sampled_from([0.413, 0.6311]), st.sampled_from([70, 900]), st.booleans(), st.integers(0, 99),
)  # fmt: skip
def test_nu_machines_agree_with_scikit_learn(name, kernel, nu, rows, sparse, seed):
    X, y = (
        blobs(rows, 2 + seed % 2, gap=2.5, seed=seed) if name == "NuSVC" else wave(rows, seed=seed)
    )
    X = sp.csr_array(X) if sparse else X
    options = {"kernel": kernel, "nu": nu, "tol": 1e-8, "coef0": 1, "degree": 2}
    options |= {"decision_function_shape": "ovo"} if name == "NuSVC" else {}
    ours, theirs = (getattr(module, name)(**options).fit(X, y) for module in (fastml, svm))
    expected = scores(theirs, X)
    assert_allclose(scores(ours, X), expected, atol=2e-3 * max(1, np.abs(expected).max()))


def test_infeasible_nu_names_the_largest_feasible_one():
    X, y = blobs(100)[0], np.arange(100) < 7
    with pytest.raises(ValueError, match="infeasible") as caught:
        NuSVC().fit(X, y)
    largest = float(re.search(r"feasible nu is ([\d.]+),", str(caught.value))[1])
    assert largest == 0.14
    assert NuSVC(nu=largest).fit(X, y).converged_
    assert NuSVC(class_weight="balanced").fit(X, y).predict(X).any()


@pytest.mark.parametrize("nu", [1e-6, 1e-3, 0.02, 0.3, 0.99])
@pytest.mark.parametrize("rows", [40, 3000])
def test_one_class_calls_at_most_nu_outliers(rows, nu):
    X = blobs(rows)[0].round(1)
    model = OneClassSVM(nu=nu).fit(X)
    assert np.mean(model.predict(X) < 0) <= nu
    assert (model.predict(X + 30) < 0).all()
    assert_allclose(model.score_samples(X) - model.offset_, model.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("Model", [SVC, NuSVC])
@pytest.mark.parametrize(("rows", "classes"), [(300, 2), (2000, 2), (400, 4), (1500, 3)])
def test_probabilities_are_calibrated_and_decide_the_class(Model, rows, classes):
    (X, y), (probes, answers) = blobs(rows, classes, gap=2), blobs(3000, classes, gap=2, seed=1)
    model, plain = Model(probability=True).fit(X, y), Model().fit(X, y)
    chances = model.predict_proba(probes)
    peer = CalibratedClassifierCV(getattr(svm, Model.__name__)(), ensemble=False).fit(X, y)
    assert log_loss(answers, chances) < 1.05 * log_loss(answers, peer.predict_proba(probes))
    assert_allclose(chances.sum(axis=1), 1)
    assert_array_equal(model.predict(probes), chances.argmax(axis=1))
    assert_array_equal(model.decision_function(probes), plain.decision_function(probes))
    assert not hasattr(plain, "predict_proba")


def test_probabilities_with_a_class_of_one_row():
    X, y = blobs(41)
    y[0] = 2
    assert np.isfinite(SVC(probability=True).fit(X, y).predict_log_proba(X)).all()


@pytest.mark.parametrize("Model", MACHINES)
def test_warm_start_saves_steps_and_changes_no_model(Model):
    X, y = blobs(900, 2, gap=2)
    model = Model(tol=1e-8, warm_start=True).fit(X, y)
    cold = np.sum(model.n_iter_)
    assert np.sum(model.fit(X, y).n_iter_) < cold / 10
    model.set_params(**({"C": 7.0} if hasattr(model, "C") else {"nu": 0.43}))
    for rows in slice(None), slice(50, 701):
        expected = scores(clone(model).fit(X[rows], y[rows]), X)
        assert_allclose(scores(model.fit(X[rows], y[rows]), X), expected, atol=1e-5)


@pytest.mark.parametrize("loss", ["squared_hinge", "log"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_l1_min_c(form, loss):
    X, y = blobs(classes=3)
    assert l1_min_c(form(X), y, loss=loss) == pytest.approx(svm.l1_min_c(X, y, loss=loss))
    least = l1_min_c(form(X), y, fit_intercept=False)
    below, above = (
        LinearSVC("l1", C=f * least, fit_intercept=False).fit(X, y) for f in (0.99, 1.01)
    )
    assert above.coef_.any()
    assert not below.coef_.any()
