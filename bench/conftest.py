"""Prints each benchmark's ratio to its NumPy twin, keeps a saved run, and compares with one."""

from collections import defaultdict
from typing import Any

import pytest

from bench.measure import save

_SLOWER = 1.25  # times the saved run's quickest round


def _slower(config: Any) -> dict[str, float]:
    session = config._benchmarksession
    ratios = {
        run.group: run.stats.min / saved[run.fullname]["stats"]["min"]
        for saved in session.compared_mapping.values()
        for run in session.benchmarks
        if run.fullname in saved
    }
    return {group: ratio for group, ratio in ratios.items() if ratio > _SLOWER}


def pytest_collection_finish(session: Any) -> None:
    benchmarks = session.config._benchmarksession
    if benchmarks.compare and not benchmarks.compared_mapping:
        pytest.exit("There is no saved run to compare with. Run make bench first.", 2)


def pytest_sessionfinish(session: Any) -> None:
    if _slower(session.config):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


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
    if config._benchmarksession.compared_mapping:
        slower = _slower(config)
        terminalreporter.section(f"{len(slower)} took over {_SLOWER} times as long as when saved")
        for group, ratio in slower.items():
            terminalreporter.line(f"{group:36} {ratio:9.2f} times")
