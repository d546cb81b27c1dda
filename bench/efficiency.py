"""How far kernel fits are from their limits: in kernel values, speed and threads."""

import argparse
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
from joblib import cpu_count
from sklearn.utils import resample
from threadpoolctl import threadpool_limits

import fastml
from bench import datasets
from bench.measure import save, seconds
from bench.race import JOBS
from bench.synthetic import checkerboard
from fastml._dual import working_set
from fastml._dual._loops import rounds, smo
from fastml._dual._loops.halves import optimise_in_halves
from fastml._kernels._loops import boxed, dense, sparse, tiles
from fastml._multiclass._loops import small_problems
from fastml._runtime import helper_threads
from fastml._runtime._loops import sharing
from fastml._runtime.idle_threads import IdleThreads

_LONG_FITS = {  # the rows that are drawn, and the settings of an SVC
    "flights": (200_000, {}),
    "flights 2001": (120_000, {}),
    "covtype": (200_000, {"C": 32, "gamma": 32}),
    "checkerboard (synthetic)": (5_000_000, {"C": 10, "gamma": 8}),
    "curve, large C (synthetic)": (60_000, {"C": 100}),
    "curve, 200 features (synthetic)": (25_000, {"C": 10}),
}
_SYNTHETIC: dict[str, Callable[[int], Any]] = {
    "checkerboard (synthetic)": checkerboard,
    "curve, large C (synthetic)": partial(datasets.curve_signs, features=10),
    "curve, 200 features (synthetic)": partial(datasets.curve_signs, features=200),
}


def _values(rows: Any, columns: int, out: tiles.Output) -> int:
    return int((out.places + 1).sum()) if out.use == tiles.STORE_TRIANGLE else len(rows) * columns


def _cached_rows(blocks: Any, problems: Any, _: Any, chosen: Any, *__: Any) -> tuple[int, Any]:
    """Of a pair in compiled rounds. Whole blocks are counted as sweeps."""
    if not isinstance(workspace := blocks.parts[0], rounds.Workspace):
        return 0, None
    size = int(problems.spans[chosen[0], :, 1].sum())
    return size * int(workspace.lists[rounds._IS_CACHED, :size].sum()), workspace.points


# Each loop that makes kernel values, and from its arguments their number and any dense points.
_LOOPS: dict[tuple[Any, str], Callable[..., tuple[int, Any]]] = {
    (dense, "shared_sweep"): lambda _, points, norms, rows, panels, out: (
        _values(rows, panels.columns, out), points,
    ),
    (sparse, "sweep"): lambda _, left, rows, right, index, sizes, out: (
        _values(rows, len(index.columns), out), None,
    ),
    (boxed, "add_products"): lambda _, reach, boxes, chosen, own, loose, others: (
        len(loose.rows) * int(np.diff(boxes.starts)[chosen].sum()), loose.points,
    ),
    (small_problems, "solve_each"): _cached_rows,
}  # fmt: skip


def _peak() -> float:
    """Of BLAS on one thread, in float32 operations a second."""
    matrix = np.ones((2000, 2000), np.float32)
    with threadpool_limits(1):
        return 2 * len(matrix) ** 3 / seconds(partial(np.matmul, matrix, matrix.copy()))


def _tiles(fit: Callable[[], object]) -> Any:
    """The values, operations and seconds of the loops that Python calls. Float64 counts double."""
    totals, solve_each = np.zeros(3), small_problems.solve_each

    def counted(loop: Callable[..., None], size: Callable[..., Any], *args: Any) -> None:
        started = time.perf_counter()
        loop(*args)
        took = time.perf_counter() - started
        if loop is not solve_each:  # a shared loop: its job, and then its arguments
            (_, _, start, *_), args = args
            if start:  # the first batch has counted all rows
                totals[2] += took
                return
        values, points = size(*args)
        operations = 0 if points is None else values * points.shape[1] * points.itemsize / 2
        totals[:] += values, operations, took

    with ExitStack() as patches:
        for (module, name), size in _LOOPS.items():
            wrapper = partial(counted, getattr(module, name), size)
            patches.enter_context(patch.object(module, name, wrapper))
        fit()
    return totals


def _share_on_one_thread(fit: Callable[[], object]) -> float:
    """From the processor time less the busy waiting, as if one thread or all of them worked."""
    tables, waits = [], 100_000

    def recorded(places: int) -> IdleThreads:
        tables.append((idle := IdleThreads(places)).table)
        return idle

    empty = IdleThreads(cpu_count()).table
    per_wait = seconds(partial(sharing.serve, empty, 0, waits, -1), warm=True) / waits
    wall, processor = time.perf_counter(), time.process_time()
    with patch.object(helper_threads, "IdleThreads", recorded):
        for _ in range(3):
            fit()
    waiting = per_wait * sum(int(table[:, sharing.WAITS].sum()) for table in tables)
    threads = (time.process_time() - processor - waiting) / (time.perf_counter() - wall)
    return (cpu_count() - threads) / max(1, cpu_count() - 1)


def _share_in_smo(fit: Callable[[], object]) -> float:
    """Of the time of a fit on one thread."""
    times = []

    def timed(loop: Callable[..., object], *args: object) -> object:
        started, result = time.perf_counter(), loop(*args)
        times.append(time.perf_counter() - started)
        return result

    # Compiled callers look the loop up in its own module, so that must stay as it is.
    whole = SimpleNamespace(**vars(smo) | {"optimise": partial(timed, smo.optimise)})
    halved = partial(timed, optimise_in_halves)
    with patch.multiple(working_set, smo=whole, optimise_in_halves=halved):
        started, _ = time.perf_counter(), fit()
        return sum(times) / (time.perf_counter() - started)


def efficiency(folder: Path | None) -> list[dict[str, Any]]:
    results, rates, peaks = [], [], []
    for data, given in JOBS["Kernel fit"][2].items():
        if (examples := datasets.load(data, folder)) is None:
            continue
        options = dict(given)
        model = getattr(fastml, options.pop("name", "SVC"))(**options).fit(*examples)
        serial = _share_on_one_thread(partial(model.fit, *examples))
        values, operations, took = _tiles(partial(model.set_params(n_jobs=1).fit, *examples))
        rates.append(operations and operations / took)
        peaks.append(_peak())
        results.append({
            "data": data, "passes": values / (len(examples[1]) * len(model.support_)),
            "serial_share": serial, "smo_share": _share_in_smo(partial(model.fit, *examples)),
        })  # fmt: skip
    # The machine's speed drifts, so its peak is the best of all timings.
    return [
        own | {"peak_share": rate / max(peaks)} for own, rate in zip(results, rates, strict=True)
    ]


def long_fits(folder: Path | None) -> list[dict[str, Any]]:
    results = []
    for data, (rows, options) in _LONG_FITS.items():
        examples = _SYNTHETIC[data](rows) if data in _SYNTHETIC else datasets.load(data, folder)
        if examples is None:
            continue
        X, y = resample(*examples, replace=False, n_samples=rows, random_state=0)
        took = seconds(fit := partial(fastml.SVC(**options).fit, X, y), warm=True)
        share = _share_on_one_thread(fit)
        results.append({"data": data, "rows": rows, "seconds": took, "serial_share": share})
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of real data; see data/README.md")
    warnings.simplefilter("ignore")
    data_folder = parser.parse_args().folder
    save("efficiency", efficiency(data_folder))
    save("long_fits", long_fits(data_folder))
