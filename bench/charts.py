"""The pictures of the benchmarks page."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bench.figures import exponent, ratio_to_peers, series


def race(results: list[dict[str, Any]]) -> Figure:
    ax = (figure := Figure((9, 4), layout="constrained")).subplots()
    for run in results:
        marker = "x" if "synthetic" in run["data"] else "o"
        label = "synthetic data" if marker == "x" else "real data"
        ax.semilogx(ratio_to_peers(run), run["job"], marker, color="C0", alpha=0.7, label=label)
    ax.axvline(1, color="black", linewidth=1)
    ax.set_xticks(ticks := [1, 2, 5, 10, 20, 50], [f"{tick}x" for tick in ticks])
    ax.set_xlabel("The fastest peer's time over fastml's; one mark for each data set")
    marks = dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(marks.values(), marks.keys(), loc="outside upper right", ncols=2)
    ax.invert_yaxis()
    ax.grid(alpha=0.3)
    return figure


def scaling(results: dict[str, dict[str, float]]) -> Figure:
    models, figure = series(results), Figure((15, 5.5), layout="constrained")
    columns = figure.subplots(2, len(models), sharey=True).T
    for column, (name, axes) in zip(columns, models.items(), strict=True):
        for ax, (axis, points) in zip(column, axes.items(), strict=True):
            for place, library in (2, "NumPy"), (1, "fastml"):
                label = f"{library} ({exponent(points, place):.1f})"
                ax.loglog(*np.array(points).T[[0, place]], "o-", color=f"C{place - 1}", label=label)
            ax.set_xticks(sizes := [point[0] for point in points], map(str, sizes))
            ax.set_xticks([], minor=True)
            ax.set_xlabel(axis)
            ax.legend()
        column[0].set_title(name)
    figure.supylabel("seconds")
    return figure


def curves(results: dict[str, list[list[float]]]) -> Figure:
    time, memory = (figure := Figure((10, 4), layout="constrained")).subplots(1, 2)
    for name, points in results.items():
        rows, seconds, peaks = np.array(points).T
        time.loglog(rows, seconds, "o-", label=f"{name} ({exponent(points[1:], 1):.2f})")
        memory.loglog(rows, peaks, "o-")
    time.set(xlabel="rows", ylabel="seconds")
    memory.set(xlabel="rows", ylabel="peak MB")
    time.legend(fontsize="small")
    return figure


def landmarks(results: dict[str, list[list[Any]]]) -> Figure:
    figure = Figure((10, 3.5), layout="constrained")
    axes = figure.subplots(1, len(results), squeeze=False)[0]
    for ax, (name, runs) in zip(axes, results.items(), strict=True):
        for method in dict.fromkeys(run[0] for run in runs):
            seconds, right = np.array([run[2:] for run in runs if run[0] == method]).T
            ax.semilogx(seconds, 100 * right, "o-", label=method)
        ax.set(title=name, xlabel="seconds", ylabel="test accuracy, %")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
