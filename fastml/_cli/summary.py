"""A report as sections of words and tables, for the terminal and for the page."""

import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

Report = dict[str, Any]  # as JSON holds it
WARNING, COLUMNS, NEXT_STEP = "Warning", "Columns", "Next step"
_MOST_CONFUSED = 30  # classes in a confusion table
_MOST_COLUMNS = 60  # listed one by one; beyond, those treated alike share a line
_SCORE_TITLES = {
    "rows": "rows", "mae": "MAE", "rmse": "RMSE", "r2": "R²", "within_5_percent": "within 5%",
    "within_10_percent": "within 10%", "accuracy": "accuracy", "outliers": "outliers",
    "known_outliers": "known outliers", "auc": "AUC", "recall": "recall", "precision": "precision",
}  # fmt: skip
_NO_SHARES = "rows", "mae", "rmse", "r2", "auc"


class Section(NamedTuple):
    """A table that `is_numeric` has a heading row, and is flush right after its first column."""

    title: str
    rows: list[list[str]]
    is_numeric: bool = False


def _number(value: object) -> str:
    if not isinstance(value, float):
        return "-" if value is None else f"{value:,}" if type(value) is int else str(value)
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def _score(key: str, value: float | None) -> str:
    return _number(value) if key in _NO_SHARES or value is None else f"{value:.1%}"


def effect_of_nu(nu: float) -> str:
    return f"--nu {nu:g} flags up to {100 * nu:g}% of the training rows; a lower one flags fewer."


def _settings(values: dict[str, object]) -> str:
    return ", ".join(
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in values.items()
    )


def sections(report: Report) -> Iterator[Section]:
    baseline = "always the commonest" if "classes" in report else "always the median"
    if report.get("beats_baseline") is False:
        key = "accuracy" if "classes" in report else "mae"
        ours, theirs = (_score(key, report[part][key]) for part in ("test", "baseline"))
        verdict = (
            f"The model is no better than {baseline}: {_SCORE_TITLES[key]} {ours} against {theirs}."
        )
        yield Section(WARNING, [[verdict]])
    if "columns" in report:
        yield Section(COLUMNS, _column_rows(report["columns"]))
    yield Section("Model" if "model" in report else "Data", list(_overview(report)))
    if "test" in report:
        keys = list(report["test"])
        rows = [["", *(_SCORE_TITLES[key] for key in keys)]]
        for part, title in (
            ("test", "model"),
            ("new_rows", "model, on new rows only"),
            ("baseline", baseline),
        ):
            if scores := report.get(part):
                rows.append([title, *(_score(key, scores[key]) for key in keys)])
        yield Section(f"Test, split {report['split']}" if "split" in report else "Test", rows, True)
    if classes := report.get("classes"):
        rows = [
            [
                each["class"],
                *(f"{each[key]:.1%}" for key in ("precision", "recall", "f1")),
                _number(each["rows"]),
            ]
            for each in classes
        ]
        yield Section("Classes", [["", "precision", "recall", "F1", "rows"], *rows], True)
        if len(names := [each["class"] for each in classes]) <= _MOST_CONFUSED:
            rows = [
                [name, *map(_number, row)]
                for name, row in zip(names, report["confusion"], strict=True)
            ]
            yield Section("Confusion: actual down, predicted across", [["", *names], *rows], True)
    if interval := report.get("interval"):
        rows = [
            [
                "all" if band is interval else f"{_number(band['from'])} to {_number(band['to'])}",
                _number(band["rows"]), f"{band['coverage']:.1%}", _number(band["median_width"]),
            ]
            for band in (interval, *interval["by_size"])
        ]  # fmt: skip
        title = f"{100 * interval['level']:g}% intervals"
        yield Section(title, [["target", "rows", "coverage", "median width"], *rows], True)
    if "next_step" in report:
        yield Section(NEXT_STEP, [[report["next_step"]]])


def ranking_section(effects: dict[str, float]) -> Section:
    total, largest = sum(effects.values()) or 1.0, list(effects.items())[:_MOST_COLUMNS]
    rows = [[name, _number(effect), f"{effect / total:.1%}"] for name, effect in largest]
    return Section("What moves the predictions", [["column", "mean effect", "share"], *rows], True)


def _column_rows(notes: dict[str, str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for name, note in notes.items():
        groups.setdefault(note, []).append(name)
    if len(notes) <= _MOST_COLUMNS:
        return list(map(list, notes.items()))
    return [
        [", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3), note]
        for note, names in groups.items()
    ]


def _overview(report: Report) -> Iterator[list[str]]:
    if "model" in report:
        yield ["estimator", ", ".join(filter(None, (report["model"], report.get("reason"))))]
    if "nu" in report:
        yield ["outliers", effect_of_nu(report["nu"])]
    if report.get("outlier_class"):
        yield ["known outliers", f"rows where {report['target']} is {report['outlier_class']}"]
    elif report.get("target"):
        yield ["target", report["target"] + ", as its logarithm" * report["log_target"]]
    for key, title in ("tuning", "tuned"), ("chosen", "chosen"):
        if search := report.get(key):
            ending = ", stopped by --max-time" * search["reached_max_time"]
            best = dict(search["best"])
            if "classes" in report:
                best.pop("log_target", None)
            yield [title, f"{_settings(best)} (of {len(search['trials'])} tried{ending})"]
    for key in "parameters", "fitted":
        if key in report:
            yield [key, _settings(report[key])]
    rows = report.get("rows", {})
    if "all" in rows:
        lost = f", of which {rows['without_target']:,} are left out for want of a usable target"
        yield ["rows", f"{rows['all']:,}" + lost * (rows["without_target"] > 0)]
    if rows.get("test") or rows.get("calibration"):
        parts = (
            f"{rows[part]:,} {part}" for part in ("training", "calibration", "test") if rows[part]
        )
        yield ["split", ", ".join(parts)]
    if "test_also_in_training" in rows:
        yield [
            "repeats",
            f"{rows['test_also_in_training']:,} test rows have an identical training row",
        ]
    if "final_fit" in rows:
        yield ["final fit", f"on {rows['final_fit']:,} rows; {report['seconds']:.1f} s in all"]
    if "saved_to" in report:
        yield ["saved to", report["saved_to"] or "nowhere: add -o FILE to keep the model"]


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def as_text(report: Report) -> str:
    blocks = []
    for section in sections(report):
        # A cell's control characters must not reach the terminal.
        rows = [
            ["".join(c if c.isprintable() else "?" for c in cell) for cell in row]
            for row in section.rows
        ]
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        lines = [section.title]
        for row in rows:
            gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
            cells = (
                gap + cell if section.is_numeric and place else cell + gap
                for place, (cell, gap) in enumerate(zip(row, gaps, strict=True))
            )
            lines.append(("  " + "  ".join(cells)).rstrip())
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
