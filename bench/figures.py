"""Figures that both the tables and the charts derive from saved results."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import mode
from typing import Any

import numpy as np

Points = Sequence[Sequence[float]]


def ratio_to_peers(run: dict[str, Any]) -> float:
    times = dict(run["seconds"])
    ours = times.pop("fastml")
    return min(times.values()) / ours


def exponent(points: Points, column: int) -> float:
    """The slope of a column against the first, on logarithmic axes."""
    logs = np.log(points)
    return float(np.polyfit(logs[:, 0], logs[:, column], 1)[0])


def series(results: dict[str, dict[str, float]]) -> dict[str, dict[str, Points]]:
    """For each model and axis: the size, fastml's time and NumPy's, with the other axis fixed."""
    runs = defaultdict(list)
    for title, times in results.items():
        name, rows, features = re.split(", | x ", title)
        runs[name].append((int(rows), int(features), times["fastml"], times["numpy"]))

    def along(points: Points, axis: int) -> Points:
        fixed = mode(point[1 - axis] for point in points)
        return sorted((point[axis], *point[2:]) for point in points if point[1 - axis] == fixed)

    return {name: {"rows": along(p, 0), "features": along(p, 1)} for name, p in runs.items()}
