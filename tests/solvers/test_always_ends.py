"""Ill-conditioned problems, time limits, and columns of unlucky scale."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from tests.support import blobs, scores, wave


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("rows", [100, 1500])
@pytest.mark.parametrize(("C", "scales"), [(1e10, 1), (1, [1e3, 1e4, 1e5, 1e6])])
def test_linear_kernel_reaches_the_least_hinge_loss(C, scales, rows, form):
    """The penalty is negligible here, so a linear program is the oracle."""
    X, y = blobs(rows, gap=1)
    signs = 2.0 * y - 1
    constraints = sp.hstack([-signs[:, None] * np.c_[X, np.ones(rows)], -sp.eye(rows)])
    bounds = [(None, None)] * 5 + [(0, None)] * rows
    least = linprog(
        np.r_[np.zeros(5), np.ones(rows)], constraints, -np.ones(rows), bounds=bounds
    ).fun
    model = SVC(kernel="linear", C=C).fit(form(X * scales), y)
    assert model.converged_
    assert np.maximum(0, 1 - signs * model.decision_function(X * scales)).sum() < least * 1.0005


@pytest.mark.parametrize(
    "model",
    [
        SVC(C=100), SVR(C=100), NuSVC(), NuSVR(), OneClassSVM(), SVC(probability=True),
        fastml.LinearSVC(loss="hinge"), fastml.LinearSVR(), fastml.Perceptron(),
        fastml.GDRegressor(batch_size=8, tol=None),
    ],
    ids=repr,
)  # fmt: skip
def test_max_time_gives_a_usable_model_and_a_warning(model):
    X, y = blobs(3000, 3)
    with pytest.warns(ConvergenceWarning, match="max_time=1e-09.*gap"):
        model = clone(model).set_params(max_time=1e-9).fit(X, y)
    assert not model.converged_
    assert model.gap_ > 0
    assert np.isfinite(scores(model, X)).all()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("Model", [SVC, SVR, NuSVR])
def test_timestamps_change_no_model(Model, kernel, form):
    X, y = blobs(700) if Model is SVC else wave(700)
    X, model = np.round(X * 1024) / 1024, Model(kernel=kernel, gamma=0.2, tol=1e-7)
    expected, far = scores(model.fit(X, y), X), form(X + 1.7e9)
    assert_allclose(scores(model.fit(far, y), far), expected, atol=1e-4)


@pytest.mark.parametrize(("fault", "change"), [("scale", np.multiply), ("offset", np.add)])
def test_warning_names_the_column_that_spoils_gamma(fault, change):
    X, y = blobs()
    X[:, 2] = change(X[:, 2], 1e6)
    with pytest.warns(UserWarning, match=f"{fault} of column 'when'"):
        SVC().fit(pd.DataFrame(X, columns=["a", "b", "when", "d"]), y)
