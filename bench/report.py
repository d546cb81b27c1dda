"""Writes docs/benchmarks.md and its pictures from the saved results."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from statistics import geometric_mean
from string import Template
from typing import Any

from bench import charts
from bench.figures import exponent, ratio_to_peers, series
from bench.measure import RESULTS, load

DOCS = Path(__file__).parent.parent / "docs"
_WEAK = 2  # times the fastest peer
_WORKERS, _ROWS, _BYTES_PER_SECOND = 100, 1e9, 1.25e9


def short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{float(f'{value:.2g}'):g}"


def table(heading: str, rows: Iterable[Sequence[object]]) -> str:
    names = heading.split(" | ")
    lines = [names, *([short(c) if isinstance(c, float) else c for c in row] for row in rows)]
    top, *body = ("| " + " | ".join(map(str, line)) + " |" for line in lines)
    return "\n".join([top, "|---" * len(names) + "|", *body])


def setting() -> str:
    names = defaultdict(list)
    for path in sorted(RESULTS.glob("*.json")):
        run = load(path.stem)
        versions = ", ".join(map(" ".join, run["versions"].items()))
        names[f"{run['machine']}, with {versions}"].append(f"`{path.stem}`")
    texts = [f"Measured on {text}: {', '.join(own)}." for text, own in names.items()]
    return "\n\n".join(textwrap.fill(text, 100, break_on_hyphens=False) for text in texts)


def race(results: list[dict[str, Any]]) -> dict[str, str]:
    rows = []
    for job in dict.fromkeys(result["job"] for result in results):
        runs = [result for result in results if result["job"] == job]
        rows.append(
            [f"**{job}**", *[""] * 5, f"**{short(geometric_mean(map(ratio_to_peers, runs)))}x**"]
        )
        for run in runs:
            times = run["seconds"]
            others = {name: times[name] for name in times.keys() - {"fastml", "scikit-learn"}}
            rows.append([
                run["data"], "{:,} x {:,}".format(*run["shape"]), times["fastml"],
                times["scikit-learn"], ", ".join(others), *(others.values() or [""]),
                f"{short(ratio_to_peers(run))}x" + ("" if run["right"] else ", **wrong**"),
            ])  # fmt: skip
    weakest = sorted(results, key=ratio_to_peers)
    weakest = weakest[: max(3, sum(ratio_to_peers(run) < _WEAK for run in weakest))]
    named = [f"{run['job']}, {run['data']} ({short(ratio_to_peers(run))}x)" for run in weakest]
    return {
        "race": table(
            "Job (geometric mean) and data | Shape of the set | fastml, s | scikit-learn, s | "
            "Other peer | Its time, s | Ratio", rows,
        ),
        "weakest": textwrap.fill(f"The lowest ratios above: {'; '.join(named)}.", 100),
    }  # fmt: skip


def scaling(results: dict[str, dict[str, float]]) -> dict[str, str]:
    rows = []
    for name, axes in series(results).items():
        ratios = [numpy / ours for points in axes.values() for _, ours, numpy in points]
        slopes = [
            f"{exponent(points, 1):.1f} ({exponent(points, 2):.1f})" for points in axes.values()
        ]
        rows.append([name, f"{short(min(ratios))}x to {short(max(ratios))}x", *slopes])
    return {"scaling": table("Model | Ratio | Exponent in rows (NumPy's) | In features", rows)}


def limits(results: dict[str, Any]) -> dict[str, str]:
    shares = [
        [s["loop"], f"{short(s['rate'])} {s['unit']}", s["limit"], f"{s['rate'] / s['limit']:.0%}"]
        for s in results["shares"]
    ]
    targets = results["targets"]
    fits = [[fit, *(times[fit] for times in targets.values())] for fit in targets["scikit-learn"]]
    first = [[f"`{name}`", *times] for name, times in results["first_use"].items()]
    costs = [
        f"{short(ratio)}x as long with {name}" for name, ratio in results["probability"].items()
    ]
    return {
        "shares": table("Loop | Rate | Limit | Share", shares),
        "targets": table(" | ".join(["Fit", *targets]), fits),
        "first_use": table("Estimator | New install | Next process", first),
        "probability": " and ".join(costs),
    }


def efficiency(results: list[dict[str, Any]]) -> dict[str, str]:
    rows = [
        [
            run["data"],
            run["passes"] or "",
            f"{run['peak_share']:.0%}" if run["peak_share"] else "",
            f"{run['serial_share']:.0%}",
            f"{run['smo_share']:.0%}" if run["smo_share"] else "",
        ]
        for run in results
    ]
    heads = "Data | Passes | Share of the peak | Time on one thread | Work in SMO"
    return {"efficiency": table(heads, rows)}


def long_fits(results: list[dict[str, Any]]) -> dict[str, str]:
    rows = [
        [run["data"], f"{run['rows']:,}", run["seconds"], f"{run['serial_share']:.0%}"]
        for run in results
    ]
    return {"long_fits": table("Data | Rows | Seconds | Time on one thread", rows)}


def fast_paths(results: list[dict[str, Any]]) -> dict[str, str]:
    rows = [
        [
            run["path"],
            run["job"],
            run["seconds"],
            run["general"],
            f"{short(run['general'] / run['seconds'])}x",
        ]
        for run in results
    ]
    return {"fast_paths": table("Path | Fit | Seconds | Without it | Gain", rows)}


def curves(results: dict[str, list[list[float]]]) -> dict[str, str]:
    sizes, rows = sorted({point[0] for points in results.values() for point in points}), []
    for name, points in results.items():
        cells = {size: f"{short(took)} s, {short(peak)} MB" for size, took, peak in points}
        rows.append(
            [name, *(cells.get(size, "") for size in sizes), f"{exponent(points[1:], 1):.2f}"]
        )
    return {"curves": table(" | ".join(["Rows", *map(short, sizes), "Exponent"]), rows)}


def board(times: dict[str, float]) -> dict[str, str]:
    each = ", ".join(f"{name} {short(took)} s" for name, took in times.items())
    return {
        "board": f"fastml is {short(ratio_to_peers({'seconds': times}))}x the fastest peer:\n{each}"
    }


def landmarks(results: dict[str, list[list[Any]]]) -> dict[str, str]:
    rows = [
        [
            runs[0][0],
            runs[0][1] or "",
            *(f"{short(took)} s, {right:.2%}" for *_, took, right in runs),
        ]
        for runs in zip(*results.values(), strict=True)
    ]
    return {"landmarks": table(" | ".join(["Method", "Landmarks", *results]), rows)}


def boosting(results: list[dict[str, Any]]) -> dict[str, str]:
    rows = []
    for (data, shape), runs in groupby(results, itemgetter("data", "shape")):
        rows.append(["**{}**, {:,} x {:,}".format(data, *shape), *[""] * 3])
        rows += [[r["method"], r["seconds"], r["peak"], f"{r['score']:.2%}"] for r in runs]
    return {"boosting": table("Training rows and model | Seconds | Peak MB | Test score", rows)}


def files(results: dict[str, Any]) -> dict[str, str]:
    mapped, run = results["mapped"], results["streamed"]
    return {
        "mapped_size": short(mapped["megabytes"]),
        "mapped": table("Estimator | MB", [[f"`{k}`", v] for k, v in mapped["peaks"].items()]),
        "streamed": textwrap.fill(
            f"`fastml fit --model linearsvc`, allowed {short(run['allowed'] / 1e9)} GB by "
            f"`RLIMIT_DATA`, reads, tests and refits a synthetic `.npy` file of {run['rows']:,} "
            f"rows and {short(run['bytes'] / 1e9)} GB in {short(run['seconds'])} s.", 100,
        ),
    }  # fmt: skip


def cluster(results: list[dict[str, Any]]) -> dict[str, str]:
    measured, estimated = [], []
    for run in results:
        fit, rounds, least, size = (
            run[k] for k in ("fit", "rounds", "least_seconds", "round_bytes")
        )
        measured.append([
            fit, float(run["rows"]), run["seconds"], *run["threads"], rounds,
            1e3 * run["round_seconds"], 1e3 * least, size / 1e3,
        ])  # fmt: skip
        parts = (
            (run["round_seconds"] - least) * (_ROWS / _WORKERS) / (run["rows"] / 2),
            least * _WORKERS / 2,
            size * _WORKERS / _BYTES_PER_SECOND,
        )
        estimated.append([fit, *parts, "" if "exact" in fit else rounds * sum(parts)])
    return {
        "cluster": table(
            "Fit | Rows | Seconds | One thread, no Dask | Two threads | Rounds | Mean round, ms | "
            "Quickest, ms | kB per worker and round", measured,
        ),
        "estimate": table("Fit | Work, s a round | Scheduler | Network | Whole fit, s", estimated),
    }  # fmt: skip


def freight(results: dict[str, Any]) -> dict[str, str]:
    rows = [
        [flags, f"{run['test']['mae']:.1f}", f"{run['test']['within_5_percent']:.1%}",
         f"{(run['new_rows'] or run['test'])['mae']:.1f}", run["seconds"]]
        for flags, run in results["at_random"].items()
    ]  # fmt: skip
    later = [
        [name, *(f"{mae:,.1f}" for mae in (run["default"][0], run["tuned"][0], run["trees"])),
         run["default"][1], run["tuned"][1]]
        for name, run in results["by_time"].items()
    ]  # fmt: skip
    return {
        "freight": table(
            "Model flags | MAE | Within 5% | MAE without repeated rows | Seconds", rows
        ),
        "later_rows": table("Table | MAE | Tuned | 200 extra trees | Seconds | Tuned", later),
        "another_cut": f"{results['on_another_cut']:.1f}",
    }


def targets(results: dict[str, Any]) -> dict[str, str]:
    ten = [
        [run["features"], *(x for one, ten in (run["SVR"], run["SVC"]) for x in (one, ten / one))]
        for run in results["ten_targets"]
    ]
    ridge = [
        [float(run["rows"]), run["targets"], run["landmarks"] or "", run["passes"], *run["fastml"],
         *run.get("sklearn", ["", ""]), f"{run['difference']:.0e}" if "sklearn" in run else ""]
        for run in results["ridge"]
    ]  # fmt: skip
    return {
        "ten_targets": table("Features | `SVR`, s | Ten targets | `SVC`, s | Ten labels", ten),
        "ridge": table(
            "Rows | Targets | Landmarks | Passes | Seconds | MB | scikit-learn, s | MB | "
            "Largest difference", ridge,
        ),
    }  # fmt: skip


def explanations(results: list[dict[str, Any]]) -> dict[str, str]:
    rows = [
        [run["features"], 1e3 * run["fastml"], run["shap"] / run["fastml"],
         run["shap_sklearn"] / run["fastml"], f"{run['error']:.0e}"]
        for run in results
    ]  # fmt: skip
    titles = (
        "Features | fastml, ms | shap, times that | shap on scikit-learn's model | shap's error"
    )
    return {"explanations": table(titles, rows)}


def page() -> str:
    texts = {"setting": setting()}
    large = curves, board, landmarks, boosting, files, cluster
    for part in (
        race,
        scaling,
        limits,
        efficiency,
        long_fits,
        fast_paths,
        *large,
        freight,
        targets,
        explanations,
    ):
        texts |= part(load(part.__name__)["results"])
    return Template(Path(__file__).with_name("page.md").read_text("utf-8")).substitute(texts)


if __name__ == "__main__":
    text = page()
    for draw in charts.race, charts.scaling, charts.curves, charts.landmarks:
        draw(load(draw.__name__)["results"]).savefig(
            DOCS / "pictures" / f"bench-{draw.__name__}.png", dpi=80
        )
    (DOCS / "benchmarks.md").write_text(text, "utf-8")
