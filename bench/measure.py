"""Timing, peak memory, and results saved with the machine that they come from."""

import json
import platform
import statistics
import time
import tracemalloc
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from joblib import cpu_count
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

RESULTS = Path(__file__).parent / "results"
_PACKAGES = (
    "fastml", "numpy", "numba", "scipy", "scikit-learn", "scikit-learn-intelex",
    "liblinear-multicore", "dask",
)  # fmt: skip


def seconds(call: Callable[[], Any], *, warm: bool = False, patience: float = 2.0) -> float:
    """The median of up to seven calls, or of as many as start within `patience` seconds."""
    if warm:
        call()
    time.sleep(0.2)  # BLAS threads spin for a while after their last call
    times: list[float] = []
    while len(times) < 7 and sum(times) < patience:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def traced(call: Callable[[], Any]) -> tuple[float, float]:
    """Seconds and peak megabytes. The compiled loops allocate nothing, so Python sees it all."""
    tracemalloc.start()
    took = seconds(call, patience=1e-9)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return seconds(call) if took < 3 else took, peak  # tracing slows short fits


def save(name: str, results: Any) -> None:
    installed = {
        package.name.replace("_", "-"): package.version for package in metadata.distributions()
    }
    vectors = "AVX-512" if get_host_cpu_features().get("avx512f") else "no AVX-512"
    setting = {
        "machine": f"{cpu_count()} cores of {get_host_cpu_name()} ({vectors}), {platform.system()}",
        "versions": {"Python": platform.python_version()}
        | {package: installed[package] for package in _PACKAGES if package in installed},
    }
    RESULTS.mkdir(exist_ok=True)
    draft = RESULTS / f"{name}.tmp"
    draft.write_text(json.dumps({**setting, "results": results}, indent=1, default=float) + "\n")
    draft.replace(RESULTS / f"{name}.json")


def load(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text())
