"""What holds for every linear model."""

import copy
import inspect
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml import GDRegressor, LinearSVC, LinearSVR, Perceptron
from tests.estimators.test_input_forms import FORMS, with_int64_indices
from tests.support import blobs, dense, run_python, scores, text_like

EACH = pytest.mark.parametrize("Model", [Perceptron, GDRegressor, LinearSVC, LinearSVR])
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:The penalty on the intercept"
)


def expected_failures(estimator):
    if isinstance(estimator, Perceptron) or getattr(estimator, "batch_size", None):
        check, reason = "check_sample_weight_equivalence_on_{}_data", "a weight scales the step"
        return {check.format(form): reason for form in ("dense", "sparse")}
    return {}


@parametrize_with_checks(
    [
        Perceptron(), Perceptron(average=True, penalty="elasticnet"), GDRegressor(),
        GDRegressor(standardize=True, batch_size=8, max_iter=300), LinearSVC(),
        LinearSVC(loss="hinge"), LinearSVC(penalty="l1"), LinearSVC(multi_class="crammer_singer"),
        LinearSVR(),
    ],
    expected_failed_checks=expected_failures,
)  # fmt: skip
def test_estimator_checks(estimator, check):
    if "sample_weight_equivalence" in check.func.__name__:
        estimator = clone(estimator).set_params(tol=1e-10)
    check(estimator)


@pytest.mark.parametrize(
    ("Ours", "Theirs"),
    [(Perceptron, linear_model.Perceptron), (LinearSVC, svm.LinearSVC), (LinearSVR, svm.LinearSVR)],
)
def test_has_scikit_learns_parameters_and_defaults(Ours, Theirs):
    ours = inspect.signature(Ours).parameters
    for name, theirs in inspect.signature(Theirs).parameters.items():
        assert (ours[name].default, ours[name].kind) == (theirs.default, theirs.kind)


@EACH
def test_every_parameter_is_checked(Model):
    for name in Model().get_params():
        with pytest.raises(ValueError, match=f"'{name}' parameter of {Model.__name__}"):
            Model(**{name: [-1]}).fit(*blobs())


@EACH
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model(Model, form):
    X = np.round(3 * text_like(60, 21, 8)[0].toarray())
    y, given = np.arange(60) % 3, FORMS[form](X)
    original, expected = copy.deepcopy(given), scores(Model().fit(X, y), X)
    assert_allclose(scores(Model().fit(given, y), given), expected, atol=1e-6)
    assert_array_equal(dense(given), dense(original))


@EACH
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "Scale the data")]
)
def test_bad_values_in_the_last_entry(Model, form, value, message):
    X, y = blobs(features=11)
    X[-2:, -1] = value
    with pytest.raises(ValueError, match=message):
        Model().fit(form(X), y)


@EACH
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, with_int64_indices])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_input_is_not_copied(Model, form, dtype):
    X, y = blobs(20_000, features=200, gap=8)
    X, size = form(X.astype(dtype)), X.size * np.dtype(dtype).itemsize
    model = Model(max_iter=20).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.45 * size


@EACH
@pytest.mark.parametrize(
    "data", [blobs(40_000, 3, 12), text_like(6000, 9000, 60)], ids=["tall", "text"]
)
def test_threads_and_concurrent_fits_change_no_bit(Model, data):
    def fitted(n_jobs):
        return Model(n_jobs=n_jobs, max_iter=30).fit(*data).coef_

    with ThreadPoolExecutor(2) as pool:
        for coef in pool.map(fitted, [2, 5, None]):
            assert_array_equal(coef, fitted(1))


@EACH
def test_progress_and_pickles(Model, capsys):
    X, y = blobs()
    model = Model(verbose=True).fit(X, y)
    assert f"{model.n_iter_:,}" in capsys.readouterr().out
    stored = pickle.dumps(model)
    assert b"fastml._" not in stored
    assert_array_equal(scores(pickle.loads(stored), X), scores(model, X))


def test_ctrl_c_stops_endless_fits():
    output = run_python("""
        import _thread, signal, threading
        from fastml import GDRegressor, Perceptron
        from tests.support import blobs
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X, y = blobs(100_000, 3, gap=0)
        for model in Perceptron(), GDRegressor(), GDRegressor(batch_size=1):
            model.set_params(tol=None, max_iter=2).fit(X, y)
            threading.Timer(0.3, _thread.interrupt_main).start()
            try:
                model.set_params(max_iter=10**12).fit(X, y)
            except KeyboardInterrupt:
                print(model.n_iter_)
    """)
    assert output.split() == ["2"] * 3
