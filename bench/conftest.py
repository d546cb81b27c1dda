"""Prints each benchmark's ratio to its NumPy twin, after pytest-benchmark's own tables."""

from collections import defaultdict
from typing import Any


def pytest_terminal_summary(terminalreporter: Any, config: Any) -> None:
    medians: dict[str, dict[str, float]] = defaultdict(dict)
    for run in config._benchmarksession.benchmarks:
        medians[run.group][run.params["library"]] = run.stats.median
    terminalreporter.section("NumPy reference time / fastml time (medians)")
    for group, times in medians.items():
        if len(times) == 2:
            ratio = times["numpy"] / times["fastml"]
            terminalreporter.line(f"{group:48} {times['fastml']:9.4f} s {ratio:8.1f}x")
    terminalreporter.section("Time per row (medians)")
    for run in config._benchmarksession.benchmarks:
        if rows := run.extra_info.get("rows"):
            per_row = run.stats.median / rows * 1e9
            terminalreporter.line(f"{run.group:48} {run.stats.median:9.4f} s {per_row:7.0f} ns")
