"""What each fast path gains over the general solver alone, on synthetic data."""

import copy
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_blobs, make_classification

from bench.datasets import curve_signs
from bench.measure import save, seconds
from bench.synthetic import curved, fingerprints, images, quoting_texts, text_like
from fastml import SVC, SVCCV, KernelRidge, LinearSVC, NuSVC
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._nystrom.ridge_system import RidgeSystem
from fastml._runtime.threads import ThreadPool

_SECONDS_PER_PATH = 3.0
_SMALL, _GENERAL = "fastml._multiclass.small_limits", "fastml._dual.decomposition"
_ANY_SMALL = [f"{_SMALL}.WHOLE_ROWS", f"{_SMALL}._MOST_ROWS_OF_MANY"]
_LOSS = "fastml._linear.losses.MarginLoss"
_ONE_CALL = "fastml._linear.small_problems._MOST_CYCLES"
_LONGEST_STRETCH = "fastml._dual.extrapolation._LONGEST"
_LANDMARK_PAIRS = "fastml._nystrom.small_pairs._MOST_ROWS"
_SEARCH = SVCCV(Cs=[0.5, 2, 8, 32], gammas=[0.02, 0.06])
_IN_A_SEARCH = "Compiled rounds in a search", _SEARCH, [f"{_GENERAL}._MOST_COMPILED"]
# Each path, a model that takes it, the limits that switch it off at zero; rows, features, classes.
PATHS = [
    ("One block", SVC(C=10), ["fastml._multiclass.exact.WHOLE_ROWS"], 150, 8, 3),
    ("One block", SVC(C=10), ["fastml._multiclass.exact.WHOLE_ROWS"], 600, 16, 2),
    ("Whole blocks", SVC(C=10), _ANY_SMALL, 3000, 16, 30),
    ("Whole blocks", NuSVC(nu=0.3), _ANY_SMALL, 3000, 16, 30),
    ("Compiled rounds", SVC(C=10), _ANY_SMALL, 10_000, 16, 16),
    ("Compiled rounds", SVC(C=10), _ANY_SMALL, 6000, 100, 12),
    (*_IN_A_SEARCH, 8000, 4, 2),
    (*_IN_A_SEARCH, 5000, 16, 2),
    ("Small pairs on landmarks", SVC(n_landmarks=300), [_LANDMARK_PAIRS], 3000, 16, 5),
    ("Sections", SVC(C=100), ["fastml._dual.sections._MOST_SECTIONS"], 100_000, 8, 2),
    ("Neighbours", SVC(C=10, gamma=16), ["fastml._dual.active_set._NARROW_KERNEL"], 40_000, 5, 2),
    ("Extrapolation across rounds", SVC(C=100), [_LONGEST_STRETCH], 50_000, 16, 2),
    ("Newton's method in one call", LinearSVC(loss="hinge"), [_ONE_CALL], 150, 8, 3),
    ("Newton's method in one call", LinearSVC(), [_ONE_CALL], 10_000, 30, 2),
    ("Steps prepared while scoring", LinearSVC(), [f"{_LOSS}._looks_ahead"], 500_000, 40, 2),
]


def _in_turns(
    work: Callable[[], object], *patches: AbstractContextManager[object]
) -> dict[str, float]:
    """Calls with and without the patches alternate, because the machine's speed drifts."""

    def timed(some: tuple[AbstractContextManager[object], ...]) -> float:
        with ExitStack() as stack:
            for own in some:
                stack.enter_context(own)
            started = time.perf_counter()
            work()
            return time.perf_counter() - started

    times: list[tuple[float, float]] = []
    while len(times) < 4 or np.sum(times[1:]) < _SECONDS_PER_PATH:
        times.append((timed(()), timed(patches)))
    fast, general = np.median(times[1:], axis=0).tolist()  # the first pair may compile
    return {"seconds": fast, "general": general}


def _with_and_without(work: Callable[[], object], limits: list[str]) -> dict[str, float]:
    return _in_turns(work, *(patch(limit, 0) for limit in limits))


def few_sparse_rows() -> dict[str, object]:
    operator = NamedOperator.of(Kernel("rbf", 1.0), text_like(8000, 100_000, 150)[0])
    with ThreadPool(None) as pool:
        product = partial(
            operator.add_product, np.arange(64), np.arange(8000), np.ones(8000), np.zeros(64), pool
        )
        times = _with_and_without(product, ["fastml._kernels.named._FEW_ROWS_PER_BYTE"])
    return {
        "path": "Few sparse rows",
        "job": "One product, 64 x 8,000 rows of 150 entries",
        **times,
    }


def one_row() -> dict[str, object]:
    X, y = make_classification(5000, 10, flip_y=0.2, random_state=0)

    def timed() -> float:
        predict = SVC().fit(X, y).predict
        return seconds(lambda: [predict(X[:1]) for _ in range(1000)], warm=True)

    fast = timed()
    with patch("fastml._kernels.named._DIRECT_CYCLES", 0):
        job = "1,000 calls of `predict` on one row, 10 features"
        return {"path": "Few rows to predict", "job": job, "seconds": fast, "general": timed()}


def candidates() -> dict[str, object]:
    X, y = make_classification(
        30_000, 16, n_informative=14, n_classes=20, class_sep=2, random_state=0
    )

    def timed() -> float:
        return seconds(partial(SVC(C=10).fit(X[:10_000], y[:10_000]).predict, X), warm=True)

    fast = timed()
    with patch("fastml._multiclass.candidates._LARGEST_SHARE", 0):
        job = "`predict`, 30,000 rows, 16 features, 20 classes"
        return {"path": "Candidates", "job": job, "seconds": fast, "general": timed()}


def knockout(kernel: str) -> dict[str, object]:
    X, y = make_blobs(4000, 64, centers=200, cluster_std=8, random_state=0)
    predict = partial(SVC(kernel=kernel).fit(X[:3000], y[:3000]).predict, X[3000:])
    times = _in_turns(
        predict, patch("fastml._multiclass.screening.gains_from_knockout", lambda *_: False)
    )
    job = f"`predict`, 1,000 rows, 200 classes, {kernel} kernel"
    return {"path": "Knockout", "job": job, **times}


def texts() -> dict[str, object]:
    fit = partial(SVC(C=10, gamma=1.0).fit, text_like(6000, 100_000, 150)[0], np.arange(6000) % 10)
    job = "`SVC`, 6,000 rows of 150 entries, 10 classes"
    return {"path": "Whole blocks", "job": job, **_with_and_without(fit, _ANY_SMALL)}


def whole_matrix() -> dict[str, object]:
    fit = partial(SVC(C=10, gamma=1.0).fit, *text_like(8000, 100_000, 150))
    times = _in_turns(fit, patch("fastml._dual.cache._TELLING_SHARE", 2))
    return {"path": "Whole matrix", "job": "`SVC`, 8,000 rows of 150 entries, 2 classes", **times}


def late_cache() -> dict[str, object]:
    X, y = make_classification(10_000, 400, n_informative=398, flip_y=0.05, random_state=0)
    X *= np.random.default_rng(0).uniform(size=X.shape) < 0.1
    fit = partial(SVC(C=10).fit, sp.csr_array(X), y)
    times = _with_and_without(fit, [f"{_GENERAL}.SET_PER_FREE"])
    return {"path": "A late cache", "job": "`SVC`, 10,000 rows of 40 entries, 2 classes", **times}


def primal_problem(rows: int) -> dict[str, object]:
    data = make_classification(rows, 20, n_informative=18, flip_y=0.05, random_state=0)
    without = patch("fastml._dual.solver.steps_before_primal", lambda *_: None)
    times = _in_turns(partial(SVC(kernel="linear").fit, *data), without)
    job = f"`SVC`, {rows:,} rows, 20 features, linear kernel"
    return {"path": "The primal problem", "job": job, **times}


def primal_problem_of_texts() -> dict[str, object]:
    fit = partial(SVC(kernel="linear").fit, *text_like(30_000, 100_000, 100))
    times = _in_turns(fit, patch("fastml._dual.primal._WIDE", np.inf))
    job = "`SVC`, 30,000 rows of 100 entries, linear kernel"
    return {"path": "The primal problem", "job": job, **times}


def expansion() -> list[dict[str, object]]:
    """Each prediction is a model's first, and so finds the polynomial too."""
    X, y = make_classification(100_000, 12, n_informative=10, flip_y=0.2, random_state=0)
    model, rows = SVC(kernel="poly", coef0=1), X[:5000]
    jobs = {
        "`SVC`, 100,000 rows, 12 features, degree 3": partial(model.fit, X, y),
        "`predict`, 5,000 rows, that model": lambda: copy.deepcopy(model).predict(rows),
    }
    limits = ["fastml._kernels.expansion._MOST_TERMS"]
    return [
        {"path": "Expanding the polynomial kernel", "job": job, **_with_and_without(work, limits)}
        for job, work in jobs.items()
    ]


def sparse_columns() -> dict[str, object]:
    fit = partial(LinearSVC(penalty="l1", C=2).fit, *text_like(6000, 100_000, 150))
    times = _with_and_without(fit, ["fastml._linear.lasso._Problem._is_sparse"])
    job = "`LinearSVC`, 6,000 rows of 150 entries, L1 penalty"
    return {"path": "Sparse columns", "job": job, **times}


def urgent_rows() -> dict[str, object]:
    fit = partial(LinearSVC(C=100).fit, *quoting_texts(10_000, 100_000, 150))
    times = _with_and_without(fit, ["fastml._linear.coordinate._URGENCY"])
    job = "`LinearSVC`, 10,000 rows of 150 entries, 2% near repeats, C=100"
    return {"path": "Urgent rows", "job": job, **times}


def binary_rows() -> dict[str, object]:
    fit = partial(SVC().fit, *fingerprints(30_000, 1000, 30))
    times = _with_and_without(fit, ["fastml._kernels.points.SparsePoints._is_binary"])
    return {"path": "Binary rows", "job": "`SVC`, 30,000 rows of 30 entries, 2 classes", **times}


def quantised_rows() -> dict[str, object]:
    fit = partial(SVC(C=10).fit, *images(12_000, 28, 4))
    times = _with_and_without(fit, ["fastml._kernels.quantised.IS_FASTER"])
    return {"path": "Quantised rows", "job": "`SVC`, 12,000 rows of 784 greys, 4 classes", **times}


def halves(rows: int, features: int, C: int) -> dict[str, object]:
    fit = partial(SVC(C=C).fit, *curve_signs(rows, features))
    times = _in_turns(fit, patch("fastml._dual.halves._FEWEST_STEPS", np.inf))
    return {"path": "Halves", "job": f"`SVC`, {rows:,} rows, {features} features, C={C:,}", **times}


def ridge_factorisation() -> dict[str, object]:
    fit = partial(KernelRidge(alpha=1e-3, kernel="rbf").fit, *curved(5000, 10))
    times = _in_turns(fit, patch.object(RidgeSystem, "bytes_to_factor", np.inf))
    job = "`KernelRidge`, 5,000 rows, 10 features, alpha=0.001"
    return {"path": "Factoring the kernel matrix", "job": job, **times}


def _in_python_tasks(
    pool: ThreadPool, loop: Callable[..., None], arguments: object, rows: int, cycles: float,
    fewest: int = 48, may_defer: bool = False,
) -> None:  # fmt: skip
    """`ThreadPool.run`, for loops without scratch, with a call from Python for each part."""
    pool.over_rows(
        lambda part: loop((0, 1, part.start, part.stop, rows + 1, 0, 0), arguments),
        rows, cycles, fewest,
    )  # fmt: skip


def shared_loops() -> dict[str, object]:
    fit = partial(SVC().fit, *make_classification(20_000, 10, flip_y=0.1, random_state=0))
    times = _in_turns(fit, patch.object(ThreadPool, "run", _in_python_tasks))
    return {"path": "Shared loops", "job": "`SVC`, 20,000 rows, 10 features, 2 classes", **times}


def fast_paths() -> list[dict[str, object]]:
    results = []
    for path, model, limits, rows, features, classes in PATHS:
        X, y = make_classification(
            rows, features, n_informative=features - 2, n_classes=classes, flip_y=0.05,
            random_state=0,
        )  # fmt: skip
        fit = partial(model.fit, X / X.std(), y)
        job = f"`{type(model).__name__}`, {rows:,} rows, {features} features, {classes} classes"
        results.append({"path": path, "job": job, **_with_and_without(fit, limits)})
    others = (
        partial(halves, 10_000, 6, 10_000), partial(halves, 30_000, 10, 100),
        late_cache, whole_matrix, binary_rows, quantised_rows, few_sparse_rows, one_row, candidates,
        partial(knockout, "poly"), partial(knockout, "linear"), shared_loops,
        partial(primal_problem, 3000), partial(primal_problem, 100_000), primal_problem_of_texts,
        sparse_columns, urgent_rows, ridge_factorisation,
    )  # fmt: skip
    return [*results[:3], texts(), *results[3:], *expansion(), *(other() for other in others)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    save("fast_paths", fast_paths())
