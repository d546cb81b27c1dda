"""Prints each benchmark's ratio to its NumPy twin, and keeps a saved run's medians."""

from collections import defaultdict
from typing import Any

from bench.measure import save


def pytest_terminal_summary(terminalreporter: Any, config: Any, exitstatus: int) -> None:
    medians: dict[str, dict[str, float]] = defaultdict(dict)
    for run in config._benchmarksession.benchmarks:
        medians[run.group][run.params["library"]] = run.stats.median
    terminalreporter.section("fastml's median, and the NumPy reference's over it")
    for group, times in medians.items():
        ratio = f"{times['numpy'] / times['fastml']:8.1f}x" if len(times) == 2 else ""
        terminalreporter.line(f"{group:36} {times.get('fastml', 0):9.4f} s {ratio}")
    if config.getoption("benchmark_autosave") and exitstatus == 0:
        save("scaling", medians)
