"""Large exact fits: the band, skipped tiles, the forecast and what `max_time` leaves."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

import fastml
from bench.synthetic import checkerboard
from fastml import SVC, SVR
from fastml._dual import band, forecast, progress
from fastml._dual.problem import Problem
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._runtime.threads import ThreadPool
from tests.support import blobs, exact_gram, kkt_gap, scores, wave

NARROW_KERNELS = ["rbf", "laplacian", "matern32"]


@pytest.fixture
def bands(monkeypatch):
    """Small problems start from a band. Lists the rows of each that did."""
    sizes, cut = [], band._cut
    monkeypatch.setattr(band, "FEWEST_ROWS", 2000)
    monkeypatch.setattr(band, "_cut", lambda *args: sizes.append(len(args[1])) or cut(*args))
    return sizes


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_start_from_a_band_meets_tol_on_every_row(classes, weighted, form, bands):
    X, y = blobs(6000, classes, 3, gap=1) if classes else wave(6000, 2)
    X, y = X[np.argsort(y)], np.sort(y)
    weights = np.random.default_rng(0).lognormal(size=6000) ** weighted
    model = (SVC if classes else SVR)(gamma=0.2).fit(form(X), y, weights)
    assert len(bands) == max(1, classes * (classes - 1) // 2)
    assert kkt_gap(model, X, y, weights) <= 1e-3


@pytest.mark.parametrize(
    ("name", "options"), [("NuSVC", {"nu": 0.7}), ("NuSVR", {}), ("OneClassSVM", {"nu": 0.3})]
)
def test_machines_with_a_mass_start_from_a_band(name, options, bands):
    X, y = wave(5000, 2) if name == "NuSVR" else blobs(5000, 2, 3, gap=1)
    ours, theirs = (
        getattr(library, name)(gamma=0.2, tol=1e-5, **options).fit(X, y)
        for library in (fastml, svm)
    )
    assert bands
    assert_allclose(scores(ours, X[:300]), scores(theirs, X[:300]), atol=2e-3)


def test_a_sample_that_misses_a_rare_class_does_no_harm(bands):
    X, y = blobs(4000, 2, 3)
    y[np.flatnonzero(y)[2:]] = 0
    assert kkt_gap(SVC(gamma=0.2).fit(X, y), X, y) <= 1e-3


def test_noisy_rows_take_under_two_passes_and_say_so(capsys):
    X, y = blobs(40_000, 2, 3, gap=1)
    SVC(gamma=0.2, verbose=True).fit(X, y)
    assert 0.5 < float(re.search(r"([\d.]+) passes", capsys.readouterr().out)[1]) < 2


def test_threads_do_not_change_a_large_fit():
    X, y = blobs(24_000, 2, 3, gap=1)
    one, two = (SVC(gamma=0.2, n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    assert_array_equal(one.dual_coef_, two.dual_coef_)


def test_progress_lines_tell_the_time_left(bands, capsys, monkeypatch):
    monkeypatch.setattr("fastml._runtime.progress._SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(forecast.Forecaster, "_seconds_per_value", 1e-6)
    SVC(gamma=0.2, verbose=True).fit(*blobs(6000, 2, 3, gap=1))
    assert re.search(r"about \d+ s left", capsys.readouterr().out)


def test_a_long_fit_warns_once_at_its_start(bands, monkeypatch):
    monkeypatch.setattr(forecast, "_SURELY_QUICK", 0)
    X, y = blobs(9000, 3, 3, gap=1)
    SVC(gamma=0.2).fit(X, y)  # any warning would be an error
    monkeypatch.setattr(forecast.Forecaster, "_seconds_per_value", progress.LONG_FIT / 1e7)
    with pytest.warns(UserWarning, match=r"about \d+ minutes.*n_landmarks=1000 would") as caught:
        SVC(gamma=0.2).fit(X, y)
    assert len(caught) == 1


@pytest.mark.parametrize("options", [{}, {"probability": True}])
@pytest.mark.parametrize("classes", [2, 3])
def test_without_time_for_a_pass_a_sample_is_fitted(classes, options, bands, monkeypatch, tmp_path):
    X, y = blobs(9000, classes, 3)
    whole = SVC(gamma=0.2, **options).fit(X, y)
    monkeypatch.setattr(forecast.Forecaster, "_seconds_per_value", 1e-3)
    with pytest.warns(ConvergenceWarning, match="fitted to a sample"):
        model = SVC(gamma=0.2, max_time=100, **options).fit(X, y)
    assert (model.converged_, model.gap_) == (False, np.inf)
    assert model.score(X, y) > whole.score(X, y) - 0.02
    fastml.save(model, tmp_path / "model")
    assert_array_equal(fastml.load(tmp_path / "model").predict(X), model.predict(X))


@settings(max_examples=12)
@given(
    st.sampled_from(NARROW_KERNELS), st.sampled_from([1, 2, 7]), st.booleans(), st.integers(0, 99)
)
def test_skipped_tiles_stay_within_the_error_bound(kind, features, rough, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 40, (8300, features))
    X[:, 2:] = X[:, 2:] > 30  # as one-hot columns are, constant in many boxes
    operator, pool = NamedOperator.of(Kernel(kind, 20.0), X), ThreadPool(1)
    operator = operator.in_float32() if rough else operator
    assert operator.near_share < 0.5
    rows, weights, probes = np.arange(8300), rng.normal(size=8300), np.arange(0, 8300, 41)
    expected = exact_gram(X[probes], X, kind, 20.0) @ weights
    bound = (operator.value_errors(probes) + operator.skipped_value) * np.abs(weights).sum()
    for multiply in (
        lambda sums: operator.add_product(rows, rows, weights, sums, pool),
        lambda sums: operator.add_product(rows, None, weights, sums, pool),
        lambda sums: operator._add_symmetric_product(rows, weights, sums, pool),
    ):
        multiply(sums := np.zeros(8300))
        assert (
            np.abs(sums[probes] - expected) <= np.minimum(bound, 1e-2 if rough else 1e-11)
        ).all()


@pytest.mark.parametrize(("kind", "classes"), [("rbf", 2), ("laplacian", 2), ("rbf", 3)])
def test_a_narrow_kernel_is_exact_in_training_and_prediction(kind, classes):
    X, y = checkerboard(6000)
    y = (y + (np.random.default_rng(0).uniform(size=6000) < 0.2)) % classes
    model = SVC(kernel=kind, C=3, gamma=900, decision_function_shape="ovo").fit(X, y)
    assert len(model.support_) > 4096
    assert kkt_gap(model, X, y) <= 1e-3
    probes = checkerboard(300, seed=1)[0]
    twin = svm.SVC(kernel="precomputed", C=3, decision_function_shape="ovo")
    twin.fit(exact_gram(X, X, kind, 900), y)
    answers = model.decision_function(probes)
    assert_allclose(answers, twin.decision_function(exact_gram(probes, X, kind, 900)), atol=5e-3)
    assert_array_equal(model.decision_function(probes[:1]), answers[:1])


@settings(max_examples=60)
@given(st.integers(2, 300), st.booleans(), st.floats(0.01, 1.2), st.integers(0, 99))
def test_the_cut_fills_each_sides_worst_rows_and_ranks_the_rest(rows, both_ways, share, seed):
    rng = np.random.default_rng(seed)
    slopes, bounds = rng.normal(size=rows), rng.lognormal(size=rows)
    rises = np.arange(rows) % 2 == 0
    high, low = bounds * (rises | both_ways), -bounds * (~rises | both_ways)
    total, widths = share * min(high.sum(), -low.sum()), [3, 5]
    problem = Problem(np.arange(rows), slopes, low, high)
    found = band._cut(problem, slopes, (total, total), widths, ThreadPool(1))

    sizes, distances = np.zeros((2, rows)), np.full((2, rows), np.inf)
    for side, (sign, room) in enumerate([(1, high), (-1, -low)]):
        ranked = np.argsort(-sign * slopes)
        ranked = ranked[room[ranked] > 0]
        ends = room[ranked].cumsum()
        sizes[side, ranked] = np.clip(total - (ends - room[ranked]), 0, room[ranked])
        distances[side, ranked] = abs(np.arange(len(ranked)) - sum(ends <= total)) / widths[side]
    assume(abs(share - 1) > 1e-6)  # where rounding decides
    if share > 1 or sizes.all(axis=0).any():
        assert found is None
    else:
        assert_allclose(found[0], sizes[0] - sizes[1], atol=1e-9)
        assert_allclose(found[1], distances.min(axis=0), rtol=1e-6)
