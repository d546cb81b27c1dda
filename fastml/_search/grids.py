"""A grid's settings, and their results in the layout of `GridSearchCV`."""

import warnings
from itertools import product

import numpy as np
from scipy.stats import rankdata

from fastml._arrays import UserInput
from fastml._search.tuner import Setting, Tuner

Axis = list[UserInput]


def grid_settings(axes: dict[str, Axis]) -> list[Setting]:
    """With the last axis changing fastest."""
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def grid_progress(tuner: Tuner) -> str:
    return f"{len(tuner.settings) - tuner.untried:,} of {len(tuner.settings):,} settings done"


def results_table(axes: dict[str, Axis], tuner: Tuner) -> dict[str, UserInput]:
    settings, scores = tuner.settings, tuner.values
    results: dict[str, UserInput] = {}
    for name, times in ("fit_time", tuner.fit_times), ("score_time", tuner.score_times):
        results[f"mean_{name}"], results[f"std_{name}"] = times.mean(axis=1), times.std(axis=1)
    for name, axis in axes.items():
        kind = object if any(isinstance(value, str) for value in axis) else None
        results[f"param_{name}"] = np.ma.array(
            [setting[name] for setting in settings], kind, mask=False
        )
    results["params"] = settings
    results.update(
        {f"split{fold}_test_score": column.copy() for fold, column in enumerate(scores.T)}
    )
    means = results["mean_test_score"] = tuner.scores
    with np.errstate(invalid="ignore"):
        results["std_test_score"] = scores.std(axis=1)
    ranks = rankdata(np.where(np.isnan(means), np.inf, -means), method="min")
    return {**results, "rank_test_score": ranks.astype(np.int32)}


def warn_of_edges(axes: dict[str, Axis], results: dict[str, UserInput]) -> None:
    """Warn if the best score is reached only at an end of some axis that has an inside."""
    best = [results["params"][place] for place in np.flatnonzero(results["rank_test_score"] == 1)]
    edges = []
    for name, axis in axes.items():
        numbers = sorted({value for value in axis if not isinstance(value, str)})
        for end, side in (
            zip(numbers[:: len(numbers) - 1], ("smallest", "largest"), strict=True)
            if len(numbers) > 2
            else ()
        ):
            if end != 0 and all(setting[name] == end for setting in best):
                edges.append(f"{name}={end:g} is the {side} tried")
    if edges:
        warnings.warn(
            f"The best setting lies on the grid's edge: {', and '.join(edges)}. "
            "A wider grid may do better.",
            stacklevel=3,
        )
