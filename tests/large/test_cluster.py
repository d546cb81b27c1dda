"""Dask: a real cluster of worker processes on loopback, and Dask's own threads."""

import gc
import pickle
import time

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

import fastml
from bench.synthetic import checkerboard
from fastml import SVC, SVR, GDRegressor, LinearSVC, LinearSVR
from tests.support import DEALS, blobs, fails, kkt_gap, scores, succeeds, text_like, wave

distributed = pytest.importorskip("distributed", reason="needs the dask extra")
import dask  # noqa: E402
import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402

from fastml._distributed.examples import Partitions  # noqa: E402
from fastml._distributed.remote_objects import RemoteObjects, _Missing  # noqa: E402

CHUNKS = 150, 0, 1, 249, 200  # with rows sorted by class, the first holds one class
MODELS = [
    LinearSVC(), LinearSVC(loss="hinge", class_weight="balanced", penalize_intercept=False),
    LinearSVC(multi_class="crammer_singer"), LinearSVR(epsilon=0.1),
    LinearSVR(loss="squared_epsilon_insensitive", fit_intercept=False),
    GDRegressor(standardize=True), GDRegressor(optimizer="momentum", max_iter=30, tol=None),
    SVC(tol=1e-6, class_weight={0: 2}), SVC(kernel="linear", tol=1e-6), SVR(tol=1e-6),
    SVR(kernel="poly", degree=2, coef0=1, tol=1e-6), SVC(kernel="laplacian", tol=1e-6),
    SVC(n_landmarks=25, tol=1e-7), SVR(n_landmarks=25, tol=1e-7),
]  # fmt: skip


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, 60)
        yield client


def problem(model, classes=3):
    X, y = blobs(600, classes) if is_classifier(model) else wave(600)
    weights = np.random.default_rng(0).integers(0, 3, 600).astype(float)
    return X[np.argsort(y)], np.sort(y), weights


def assert_same_model(model, X, y, weights=None, *, spread):
    expected = scores(clone(model).fit(X, y, weights), X)
    assert_allclose(scores(clone(model).fit(*spread), X), expected, atol=2e-4)


@pytest.mark.filterwarnings("ignore:Gradient descent stopped")
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_model_is_that_of_one_machine(model):
    X, y, weights = problem(model)
    spread = da.from_array(X, (CHUNKS, 3)), da.from_array(y, 170), weights
    assert_same_model(model, X, y, weights, spread=spread)


@pytest.mark.parametrize("model", [MODELS[k] for k in (1, 5, 7, 13)], ids=repr)
def test_a_worker_may_die_in_mid_fit(model, client, monkeypatch):
    X, y, _ = problem(model, classes=2 if isinstance(model, LinearSVC) else 3)
    calls, send = [], RemoteObjects._send

    def send_after_a_death(self, message, places):
        calls.append(message)
        if len(calls) == (4 if isinstance(model, (GDRegressor, SVC)) else 11):
            holder = self._shards._workers[0]
            client.run(kill_me_soon, workers=[holder])
            while holder in client.nthreads() and isinstance(model, GDRegressor):
                pass  # its few steps would otherwise outrun the timer
            calls.append("killed")
        return send(self, message, places)

    def kill_me_soon():
        import os
        import threading

        threading.Timer(0.03, os._exit, [1]).start()

    monkeypatch.setattr(RemoteObjects, "_send", send_after_a_death)
    assert_same_model(model, X, y, spread=(da.from_array(X, (CHUNKS, 4)), da.from_array(y, 300)))
    assert "killed" in calls[:-1]


@pytest.mark.parametrize("Model", [SVC, SVR])
def test_a_small_sample_for_landmarks_is_solved_on_the_client(Model, monkeypatch):
    X, y = blobs(20_000, 3) if Model is SVC else wave(20_000)
    X, y, samples, fetched = X[np.argsort(y)], np.sort(y), [], Partitions.fetched
    y = np.array(["a", "b", "c"])[y] if Model is SVC else y
    monkeypatch.setattr(
        Partitions, "fetched", lambda *args: samples.append(fetched(*args)) or samples[-1]
    )
    spread = da.from_array(X, (6001, -1)), y
    assert_same_model(Model(n_landmarks=20, tol=1e-8), X, y, spread=spread)
    sample = samples[0]
    assert len(sample.y) == pytest.approx(len(y) / 6, abs=2)
    assert_array_equal(sample.classes[sample.y] if Model is SVC else sample.y, y[::6])


def test_few_rows_travel(client, monkeypatch):
    (X, y), sizes, send = checkerboard(60_000), [], RemoteObjects._send
    X = np.hstack([X, np.zeros((len(X), 98))])
    monkeypatch.setattr(
        RemoteObjects, "_send", lambda *args: sizes.append(answers := send(*args)) or answers
    )
    model = SVC(C=10, gamma=8).fit(da.from_array(X, (15_000, -1)), y)
    assert len(pickle.dumps(sizes)) < X.nbytes / 2
    assert kkt_gap(model, X[:, :2], y) <= 1e-3
    assert_array_equal(model.support_vectors_, X[model.support_])
    sizes.clear()
    LinearSVC().fit(da.from_array(X, (15_000, -1)), y)
    assert len(pickle.dumps(sizes)) < X.nbytes / 20


@pytest.mark.parametrize(
    ("model", "features", "form"),
    [
        (SVC(gamma=0.2), 3, np.asarray), (SVR(gamma=0.2), 3, np.float32),
        (SVC(gamma=0.02), 40, np.asarray), (SVC(kernel="poly", gamma=0.1), 3, np.asarray),
        (SVC(gamma=60), 2, np.asarray), (SVC(kernel="linear", C=0.1), 3, np.asarray),
        (SVC(gamma=1), 3000, sp.csr_array), (SVC(kernel="linear"), 3000, sp.csr_array),
    ],
    ids=repr,
)  # fmt: skip
def test_workers_make_the_products_of_rows_that_the_client_cannot_hold(
    model, features, form, monkeypatch
):
    monkeypatch.setattr("fastml._dual.band.FEWEST_ROWS", 2000)
    if form is sp.csr_array:
        X, y = text_like(2500, features, 20)
    else:
        X, y = blobs(2500, 2, features) if is_classifier(model) else wave(2500, features)
    X, weights = form(X), np.arange(2500) % 5 / 2
    blocks = [X[:900], X[900:]]
    spread = da.concatenate([da.from_delayed(dask.delayed(b), b.shape, b.dtype) for b in blocks])
    model = clone(model).set_params(cache_size=0.01).fit(spread, y, weights)
    assert kkt_gap(model, X.astype(float), y, weights) <= 1e-3


def test_unscaled_columns_are_rescued_as_on_one_machine():
    X, y = blobs(900)
    X = X * [1e4, 1, 1, 1e-2] + 1e5
    assert_same_model(SVC(kernel="linear", tol=1e-6), X, y, spread=(da.from_array(X, (300, -1)), y))


@pytest.mark.parametrize("memory_share", [0.3, 0], ids=["in memory", "mapped"])
@pytest.mark.parametrize("model", [MODELS[k] for k in (1, 7, 13)], ids=repr)
def test_spilling_costs_no_replays(model, memory_share, client, monkeypatch):
    X, y, _ = problem(model, classes=2 if isinstance(model, LinearSVC) else 3)
    answers, send = [], RemoteObjects._send

    def spill(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()

    def send_after_spilling(*args):
        if len(answers) < 60:
            client.run(spill)
        answers.extend(latest := send(*args))
        return latest

    def residents_after_setting(share):
        from fastml._distributed import residents

        residents._MEMORY_SHARE = share
        return [own.mapping is not None for own in residents._RESIDENTS.values()]

    client.run(residents_after_setting, memory_share)
    monkeypatch.setattr(RemoteObjects, "_send", send_after_spilling)
    assert_same_model(model, X, y, spread=(da.from_array(X, (CHUNKS, 4)), y))
    assert len(answers) > 20
    assert not any(isinstance(answer, _Missing) for answer in answers)
    gc.collect()
    deadline = time.monotonic() + 30
    while any(client.run(residents_after_setting, 0.3).values()):
        assert time.monotonic() < deadline, "the workers still hold the rows"


def test_an_adaptive_cluster_without_workers_is_waited_for(monkeypatch):
    monkeypatch.setattr("fastml._distributed.upload._SECONDS_TO_CONNECT", 1)
    options = {"n_workers": 0, "processes": False, "dashboard_address": None, "protocol": "tcp://"}
    with distributed.LocalCluster(host="127.0.0.1", **options) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="1500ms")
        words = "fit", DEALS, "--target", "price", "--tol", "1e-7", "--json"
        there = succeeds(*words, "--scheduler", cluster.scheduler_address)
    assert there["test"] == pytest.approx(succeeds(*words)["test"], rel=1e-5)


def test_a_scheduler_that_cannot_start_workers_says_so(monkeypatch):
    monkeypatch.setattr("fastml._distributed.upload._SECONDS_TO_START", 0.2)
    monkeypatch.setattr("fastml._distributed.upload._SECONDS_TO_CONNECT", 2)
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as empty:
        words = "fit", DEALS, "--target", "price", "--scheduler", empty.scheduler_address
        assert "dask worker" in fails(*words)


def test_data_frames_in_and_lazy_answers_out(client):
    X, y = blobs(300, 3)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.array(["x", "y", "z"])[y])
    table = dd.from_pandas(frame, npartitions=6).query("index < 100 or index >= 150")
    frame, names = table.compute(), list("abcd")
    model = SVC(tol=1e-6).fit(table[names], table["kind"])
    twin = clone(model).fit(frame[names], frame["kind"])
    assert model.feature_names_in_.tolist() == names
    answers = model.predict(table[names])
    assert isinstance(answers, da.Array)
    assert model.score(table[names], table["kind"]) == twin.score(frame[names], frame["kind"])
    model.fit(frame[names], frame["kind"] == "x")
    assert_array_equal(answers.compute(), twin.predict(frame[names]))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[names[::-1]])


@pytest.mark.parametrize(
    "model", [LinearSVC(tol=1e-6), SVC(tol=1e-6), SVC(kernel="linear", tol=1e-6)]
)
def test_wide_sparse_partitions(model):
    X, y = text_like(500, 3000, 20)
    blocks = [sp.csr_matrix(X[top : top + 250]) for top in (0, 250)]
    spread = da.concatenate([da.from_delayed(dask.delayed(b), b.shape, float) for b in blocks])
    assert_same_model(model, X, y, spread=(spread, y))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (SVC(probability=True), "probability"), (SVC(C=np.inf), "C=inf"),
        (SVC(kernel="precomputed"), "kernel"), (SVR(kernel=fastml.gram), "kernel"),
        (SVR(warm_start=True), "warm_start"), (LinearSVC("l1"), "penalty"),
        (GDRegressor(batch_size=5), "batch_size"), (fastml.NuSVC(), "NuSVC"),
        (fastml.OneClassSVM(n_landmarks=5), "OneClassSVM"), (fastml.SVRCV(), "SVR"),
        (fastml.Perceptron(), "Perceptron"), (fastml.NuSVR(kernel=fastml.gram), "NuSVR"),
    ],
)  # fmt: skip
def test_what_cannot_be_distributed_is_refused_without_reading_it(model, name):
    X = da.from_delayed(dask.delayed(pytest.fail)("the data was read"), (9, 9), float)
    with pytest.raises(ValueError, match=f"{name}.*compute"):
        model.fit(X, np.arange(9) % 2)


@pytest.mark.parametrize("Model", [LinearSVC, SVC])
def test_bad_partitions_get_the_usual_errors(Model):
    X, y = blobs(90)
    for arguments, message in [
        ((np.where(X > 2, np.nan, X), y), "NaN"), ((X, y[1:]), "inconsistent"),
        ((X, 0 * y), "1 class"),
        ((X, y, 0.0 * y), "zero"), ((X, y, y - 0.5), "negative"), ((X[:0], y[:0]), "empty"),
        ((X, None), "requires y"), ((X[:, 0], y), "2D"),
    ]:  # fmt: skip
        with pytest.raises(ValueError, match=message):
            Model().fit(da.from_array(arguments[0], 30), *arguments[1:])


def test_exact_fits_on_partitions_always_end():
    X, y = blobs(3000, gap=1)
    for options, message in [
        ({"max_iter": 50}, "max_iter=50"), ({"max_time": 1e-9}, "max_time"),
        ({"tol": 1e-30}, "stalled"),
    ]:  # fmt: skip
        with pytest.warns(ConvergenceWarning, match=message):
            assert SVC(**options).fit(da.from_array(X, (1000, -1)), y).score(X, y) > 0.55


def test_the_command_trains_on_a_cluster(cluster):
    words = "fit", DEALS, "--target", "price", "--drop", "cost", "--tol", "1e-6", "--json"
    here, there = succeeds(*words), succeeds(*words, "--scheduler", cluster.scheduler_address)
    assert there["test"] == pytest.approx(here["test"], rel=1e-4)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("dtype", ["category", "Int64", "string", "boolean"])
@pytest.mark.parametrize("Model", [LinearSVC, SVC])
def test_labels_of_any_pandas_type(Model, dtype):
    X, y = blobs(90)
    X, y = pd.DataFrame(X, columns=list("abcd")), pd.Series(y).astype(dtype)
    rows, expected = dd.from_pandas(X, 3), Model(tol=1e-8).fit(X, y)
    for table in rows, X:
        model = Model(tol=1e-8).fit(table, labels := dd.from_pandas(y, 4))
        assert_array_equal(model.predict(X), expected.predict(X))
        assert model.score(table, labels) == expected.score(X, y)
        with pytest.raises(ValueError, match="y contains NaN"):
            Model().fit(table, dd.from_pandas(y.mask(y.index == 50), 4))
    with pytest.raises(ValueError, match="Expected 2D"):
        Model().fit(rows["a"], labels)
