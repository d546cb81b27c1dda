"""Large data: scaling curves, landmarks, a file beyond memory, and a cluster. Needs Linux."""

import argparse
import json
import pickle
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn import svm
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import fastml
from bench import datasets
from bench.measure import save, seconds, traced
from bench.race import kernel_fit, race
from bench.synthetic import checkerboard, curved

_BOARD = {"C": 10, "gamma": 8}
_ALLOWED = 1 << 30  # bytes, for the process that reads a larger file


def _signs(rows: int) -> tuple[Any, Any]:
    X, y = curved(rows, 20)
    return X, y > 0


def curves() -> dict[str, list[list[float]]]:
    """Rows, seconds and peak megabytes."""
    sizes = 10_000, 100_000, 1_000_000, 10_000_000
    fits = {
        "SVC, exact": (fastml.SVC(**_BOARD), checkerboard, (*sizes[:3], 5_000_000, sizes[3])),
        "SVC, 200 landmarks": (fastml.SVC(n_landmarks=200), _signs, sizes),
        "LinearSVC": (fastml.LinearSVC(), _signs, sizes),
        "GDRegressor": (fastml.GDRegressor(), _signs, sizes),
        "Perceptron, 5 epochs": (fastml.Perceptron(max_iter=5, tol=None), _signs, sizes),
    }
    results: dict[str, list[list[float]]] = {}
    for name, (model, make, counts) in fits.items():
        model.fit(*make(100_000))
        for rows in counts:
            results.setdefault(name, []).append([rows, *traced(partial(model.fit, *make(rows)))])
            assert model.converged_ or "Perceptron" in name
    return results


def board() -> dict[str, float]:
    times, answers = race(kernel_fit(*checkerboard(200_000), **_BOARD))
    assert np.mean(answers["fastml"] == answers["scikit-learn"]) >= 0.997
    return times


def landmarks(folder: Path | None) -> dict[str, list[list[Any]]]:
    """The method, the landmarks, seconds and test accuracy."""
    results: dict[str, list[list[Any]]] = {}
    real = [name for name in ("flights", "cod-rna") if datasets.load(name, folder)]
    for name in real or ["curve (synthetic)"]:
        X, X_test, y, y_test = train_test_split(
            *datasets.load(name, folder), test_size=0.2, random_state=0
        )
        gamma, models = 1 / X.shape[1], []
        for count in 100, 300, 1000:
            features = Nystroem(gamma=gamma, n_components=count, random_state=0)
            models.append(("fastml", count, fastml.SVC(gamma=gamma, n_landmarks=count)))
            models.append(("Nystroem + LinearSVC", count, make_pipeline(features, svm.LinearSVC())))
        for method, count, model in [*models, ("fastml, exact", None, fastml.SVC(gamma=gamma))]:
            if method.startswith("fastml"):
                model.fit(X[:20_000], y[:20_000])
            took = seconds(partial(model.fit, X, y))
            results.setdefault(name, []).append([method, count, took, model.score(X_test, y_test)])
    return results


def files() -> dict[str, Any]:
    """A memory map's extra memory, and the command on a file of over twice its allowance."""
    X, y = curved(2_000_000, 50)
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := f"{folder}/mapped.npy", X.astype(np.float32))
        X, mapped = np.load(path, mmap_mode="r"), {}
        for model in fastml.LinearSVC(loss="hinge"), fastml.LinearSVR(), fastml.GDRegressor():
            model.fit(X, y > 0)  # or the compiler's memory would be counted
            mapped[repr(model)] = traced(partial(model.fit, X, y > 0))[1]

        table = np.lib.format.open_memmap(
            path := f"{folder}/table.npy", "w+", float, (3_000_000, 101)
        )
        rng = np.random.default_rng(0)
        for block in np.split(table, 30):
            block[:] = rng.normal(size=block.shape)
            block[:, -1] = block[:, :10].sum(axis=1) + block[:, -1] > 0
        table.flush()
        run = partial(
            subprocess.run, capture_output=True, text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (_ALLOWED, _ALLOWED)),
        )  # fmt: skip
        command, started = [sys.executable, "-m", "fastml", "fit", path, "--json"], time.monotonic()
        done = run([*command, "--model", "linearsvc"])
        assert done.returncode == 0, done.stderr
        took = time.monotonic() - started
    return {
        "mapped": {"megabytes": X.nbytes / 1e6, "peaks": mapped},
        "streamed": {
            "rows": len(table), "bytes": table.nbytes, "allowed": _ALLOWED, "seconds": took,
            "accuracy": json.loads(done.stdout)["test"]["accuracy"],
        },
    }  # fmt: skip


def cluster() -> list[dict[str, Any]]:
    """Two workers of one thread, with one partition each. Bytes are those of the pickles."""
    import dask.array as da
    from distributed import Client

    from fastml._distributed.remote_objects import RemoteObjects

    fits = {
        "LinearSVC, 20 features": (fastml.LinearSVC(), _signs(4_000_000)),
        "SVC, 200 landmarks": (fastml.SVC(n_landmarks=200), _signs(1_000_000)),
        "SVC, exact, checkerboard": (fastml.SVC(**_BOARD), checkerboard(1_000_000)),
        "SVC, exact, 20 features": (fastml.SVC(), _signs(300_000)),
    }
    threads = {}
    for name, (model, (X, y)) in fits.items():
        model.fit(X[:20_000], y[:20_000])
        threads[name] = [
            seconds(partial(clone(model).set_params(n_jobs=n).fit, X, y)) for n in (1, 2)
        ]
    send, rounds, results = RemoteObjects._send, [], []

    def counted(objects: Any, message: Any, places: Any) -> Any:
        started, answers = time.perf_counter(), send(objects, message, places)
        took = time.perf_counter() - started
        rounds.append([took, len(pickle.dumps(message)) + len(pickle.dumps(answers)) / len(places)])
        return answers

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(**options), patch.object(RemoteObjects, "_send", counted):
        for name, (model, (X, y)) in fits.items():
            for rows in 20_000, len(y):  # the first compiles
                spread = da.from_array(X[:rows], (rows // 2, -1)).persist()
                spread.sum().compute()
                rounds.clear()
                took = seconds(partial(model.fit, spread, y[:rows]), patience=1e-9)
            times, sizes = np.array(rounds).T
            results.append({
                "fit": name, "rows": len(y), "seconds": took, "rounds": len(times),
                "round_seconds": times.mean(), "least_seconds": times.min(),
                "round_bytes": sizes.mean(), "threads": threads[name],
            })  # fmt: skip
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of real data; see data/README.md")
    parts = {
        "curves": curves,
        "board": board,
        "files": files,
        "cluster": cluster,
        "landmarks": None,
    }
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.only:
        save(name, results := (parts[name] or partial(landmarks, options.folder))())
        print(name, results, flush=True)


if __name__ == "__main__":
    main()
