"""Races fastml against the peers that are installed, and checks that the answers agree."""

import argparse
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import sklearn.datasets
from joblib import cpu_count
from sklearn import linear_model, svm
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import GridSearchCV

import fastml
from bench import datasets
from bench.measure import save, seconds

# Each library's name, what to time, and what turns its result into numbers to compare.
Entries = Iterator[tuple[str, Callable[[], Any], Callable[[Any], Any]]]
_PEER_CACHE = {"cache_size": 2000}


def _machines(name: str, X: Any, **options: float) -> Iterator[tuple[str, Any, Any]]:
    yield "fastml", getattr(fastml, name)(**options), X
    yield "scikit-learn", getattr(svm, name)(**options, **_PEER_CACHE), X
    if find_spec("sklearnex"):
        model = getattr(import_module("sklearnex.svm"), name)(**options, **_PEER_CACHE)
        yield "intelex", model, X.toarray() if sp.issparse(X) and X.shape[1] <= 1000 else X


def kernel_fit(X: Any, y: Any, name: str = "SVC", **options: float) -> Entries:
    for library, model, rows in _machines(name, X, **options):
        probes = rows[:: 1 + len(y) // 1000]
        yield library, partial(model.fit, rows, y), lambda fitted, at=probes: fitted.predict(at)


def prediction(X: Any, y: Any, rows: int, **options: float) -> Entries:
    batches = np.split(X[:: len(y) // 5000][: max(rows, 200)], max(1, 200 // rows))
    for library, model, _ in _machines("SVC", X, **options):
        predict = model.fit(X, y).predict
        yield library, lambda predict=predict: list(map(predict, batches)), np.concatenate


def gram_matrix(X: Any, y: Any) -> Entries:
    yield "fastml", partial(fastml.gram, X[:5000]), np.ravel
    yield "scikit-learn", partial(pairwise_kernels, X[:5000], metric="rbf"), np.ravel


def linear_fit(X: Any, y: Any, loss: str = "squared_hinge") -> Entries:
    def objective(weights: Any, intercept: Any) -> Any:
        weights = np.ravel(weights)
        losses = np.maximum(0, 1 - y * (X @ weights + intercept)) ** (1 + (loss != "hinge"))
        return (weights @ weights + np.square(intercept).sum()) / 2 + losses.sum()

    for library, module in ("fastml", fastml), ("scikit-learn", svm):
        model = module.LinearSVC(loss=loss, random_state=0)
        yield library, partial(model.fit, X, y), lambda m: objective(m.coef_, m.intercept_)
    if find_spec("liblinear") and loss != "hinge":  # with the hinge it stops far from the optimum
        tools, wide = import_module("liblinear.liblinearutil"), X.shape[1] > len(y)
        flags = f"{'-s 1' if wide else '-s 2 -e 0.0001'} -B 1 -m {cpu_count()} -q"
        train = partial(tools.train, tools.problem(y, sp.csr_matrix(X)), flags)
        yield "LIBLINEAR", train, lambda m: objective(*m.get_decfun(m.get_labels().index(1)))


def small_linear_fit(X: Any, y: Any) -> Entries:
    for library, module in ("fastml", fastml), ("scikit-learn", svm):
        yield library, partial(module.LinearSVC().fit, X, y), lambda fitted: fitted.predict(X)


def perceptron_fit(X: Any, y: Any) -> Entries:
    """Shuffled orders differ, so the check is one epoch in the given order."""
    rows = X[:2000].toarray() if sp.issparse(X) else X[:2000]
    for library, module in ("fastml", fastml), ("scikit-learn", linear_model):
        model = module.Perceptron(max_iter=10, tol=None)
        plain = module.Perceptron(max_iter=1, tol=None, shuffle=False).fit(rows, y[:2000])
        yield library, partial(model.fit, X, y), lambda _, plain=plain: plain.coef_.ravel()


def search(X: Any, y: Any) -> Entries:
    some = np.random.default_rng(1).choice(len(y), 5000, replace=False)
    Cs, gammas = np.logspace(-1, 2, 6), np.logspace(-2, -0.5, 4)
    searches = {
        "fastml": fastml.SVCCV(Cs=Cs, gammas=gammas),
        "scikit-learn": GridSearchCV(svm.SVC(**_PEER_CACHE), {"C": Cs, "gamma": gammas}, n_jobs=-1),
    }
    for library, model in searches.items():
        yield (
            library,
            partial(model.fit, X[some], y[some]),
            lambda m: m.cv_results_["mean_test_score"],
        )


def file_load(X: Any, y: Any) -> Entries:
    with tempfile.TemporaryDirectory() as folder:
        sklearn.datasets.dump_svmlight_file(X, y, path := f"{folder}/rows")
        for library, module in ("fastml", fastml), ("scikit-learn", sklearn.datasets):
            yield library, partial(module.load_svmlight_file, path), lambda read: read[0].data


def _within(limit: float, share: float = 1.0) -> Callable[[Any, Any], bool]:
    return lambda ours, theirs: bool(np.mean(np.abs(ours - theirs) <= limit) >= share)


# Each job's contest, its test of fastml's numbers against scikit-learn's, and its data and options.
_SAME_PREDICTIONS = _within(0.02, 0.997)
JOBS: dict[str, tuple[Callable[..., Entries], Callable[[Any, Any], bool], dict[str, Any]]] = {
    "Kernel fit": (kernel_fit, _SAME_PREDICTIONS, {
        "magic": {}, "cod-rna": {}, "a9a": {"gamma": 0.008}, "w8a": {"C": 10, "gamma": 0.05},
        "news": {"C": 10, "gamma": 1}, "letter": {"C": 10}, "usps": {"C": 10},
        "california": {"name": "SVR", "C": 10}, "curve (synthetic)": {},
        "surface (synthetic)": {"name": "SVR"},
    }),
    "Small kernel fit": (kernel_fit, _SAME_PREDICTIONS, {"iris": {}, "digits": {}}),
    "Predict 5,000 rows": (partial(prediction, rows=5000), _SAME_PREDICTIONS, {
        "letter": {"C": 10}, "usps": {"C": 10}, "curve (synthetic)": {},
    }),
    "Predict 200 single rows": (partial(prediction, rows=1), _SAME_PREDICTIONS, {
        "letter": {"C": 10}, "usps": {"C": 10}, "curve (synthetic)": {},
    }),
    "Gram matrix, 5,000 rows": (gram_matrix, _within(1e-10), {"usps": {}, "curve (synthetic)": {}}),
    "LinearSVC fit": (linear_fit, lambda ours, theirs: bool(ours <= 1.0001 * theirs), {
        "flights": {}, "cod-rna": {"loss": "hinge"}, "a9a": {}, "news": {}, "tall (synthetic)": {},
    }),
    "Small LinearSVC fit": (small_linear_fit, _SAME_PREDICTIONS, {"iris": {}, "digits": {}}),
    "Perceptron, 10 epochs": (perceptron_fit, _within(1e-8), {
        "flights": {}, "w8a": {}, "tall (synthetic)": {},
    }),
    "Search, 24 settings": (search, _within(2e-3), {
        "magic": {}, "letter": {}, "curve (synthetic)": {},
    }),
    "Load LIBSVM text": (file_load, _within(0), {"news": {}, "curve (synthetic)": {}}),
}  # fmt: skip


def race(entries: Entries) -> tuple[dict[str, float], dict[str, Any]]:
    times, answers = {}, {}
    for library, call, numbers in entries:
        last: list[Any] = [None]

        def keep(call: Callable[[], Any] = call, last: list[Any] = last) -> None:
            last[0] = call()

        times[library] = seconds(keep, warm=library == "fastml")
        answers[library] = numbers(last[0])
    return times, answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of real data; see data/README.md")
    folder, results = parser.parse_args().folder, []
    if folder and not folder.is_dir():
        parser.error(f"{folder} is not a folder")
    warnings.simplefilter("ignore")
    for job, (contest, agrees, sets) in JOBS.items():
        for name, options in sets.items():
            if (data := datasets.load(name, folder)) is None:
                continue
            times, answers = race(contest(*data, **options))
            right = agrees(answers["fastml"], answers["scikit-learn"])
            facts = {"job": job, "data": name, "shape": data[0].shape, "options": options}
            results.append(facts | {"seconds": times, "right": right})
            figures = ", ".join(f"{library} {took:.3g} s" for library, took in times.items())
            print(f"{job}, {name}: {figures}{'' if right else '  WRONG'}", flush=True)
    save("race", results)
    raise SystemExit(not all(result["right"] for result in results))


if __name__ == "__main__":
    main()
