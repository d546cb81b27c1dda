"""Pictures of data, models and errors.

Each function draws on `ax`, by default matplotlib's current axes, and returns it. A model may be a
pipeline that ends in an estimator. Column names are taken from a DataFrame.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from fastml._arrays import Array, MatrixLike, UserInput
from fastml._fonts import as_text

if TYPE_CHECKING:
    import pandas as pd
    from sklearn.base import BaseEstimator

__all__ = [
    "boundary", "confusion", "cost", "curve", "data", "decision_function", "predicted_vs_actual",
    "relative_error", "search",
]  # fmt: skip

_GRID = 250  # points along each axis
_MARKERS = "os^Dv<>ph*"
_MOST_CLASSES = 30  # more cannot be told apart
_MOST_WRITTEN = 150  # cells of a heat map that get their numbers


def data(X: MatrixLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """One feature against the target, or two features coloured by it.

    Parameters
    ----------
    X : array or DataFrame of one or two columns
        The rows.
    y : array of shape (n_samples,)
        Their classes or target values.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; None means the current axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from fastml import plot
    >>> X, y = [[0, 0], [0, 1], [2, 0], [2, 1]], ["a", "a", "b", "b"]
    >>> ax = plot.data(X, y, ax=plt.subplots()[1])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['a', 'b']
    """
    return _scatter(_axes(ax), X, y, np.unique(y))


def _scatter(ax: Axes, X: MatrixLike, y: ArrayLike, classes: Array) -> Axes:
    points, target, names = _points(X, (1, 2)), np.asarray(y).ravel(), _names(X)
    if points.shape[1] == 1:
        ax.scatter(points[:, 0], target, **_dots(len(target)))
        names.append(str(getattr(y, "name", None) or "y"))
    elif len(classes) > _MOST_CLASSES or (target.dtype.kind == "f" and (classes % 1).any()):
        ax.figure.colorbar(
            ax.scatter(points[:, 0], points[:, 1], c=target, **_dots(len(target))), ax=ax
        )
    else:
        groups = [
            ax.scatter(
                *points[target == name].T,
                color=f"C{k}",
                marker=_MARKERS[k % 10],
                **_dots(len(target)),
            )
            for k, name in enumerate(classes)
        ]
        for text in ax.legend(groups, list(map(str, classes)), fontsize="small").get_texts():
            text.set(**as_text(text.get_text()))
    return _labelled(ax, *names)


def cost(model: "BaseEstimator", *, ax: Axes | None = None, label: str | None = None) -> Axes:
    """The cost after each epoch.

    Parameters
    ----------
    model : GDRegressor or Perceptron
        A fitted model, whose `cost_history_` is drawn.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; None means the current axes.
    label : str, default=None
        The curve's name in the legend, to tell several apart.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from fastml import GDRegressor, plot
    >>> model = GDRegressor().fit([[0], [1], [2]], [1, 3, 5])
    >>> ax = plot.cost(model, ax=plt.subplots()[1])
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('epoch', 'cost')
    """
    ax, model = _axes(ax), _final(model)
    history = model.cost_history_
    first = int(hasattr(model, "mistakes_history_"))  # descent also records the cost at zero
    ax.plot(
        first + np.arange(len(history)),
        history,
        marker="." if len(history) < 50 else "",
        label=label,
    )
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if history.min() > 0 and history.max() > 100 * history.min():
        ax.set_yscale("log")
    if label:
        ax.legend()
    return _labelled(ax, "epoch", "cost")


def curve(model: "BaseEstimator", X: MatrixLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """A regressor of one feature over its data; for an SVR, with its tube and support vectors.

    Parameters
    ----------
    model : regressor
        A fitted model.
    X : array or DataFrame of one column
        The training rows.
    y : array of shape (n_samples,)
        Their target values.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; None means the current axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from fastml import SVR, plot
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 1, 0]
    >>> ax = plot.curve(SVR().fit(X, y), X, y, ax=plt.subplots()[1])
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('x', 'y')
    """
    points, target = _points(X, (1,)), np.asarray(y).ravel()
    ax, grid = data(X, y, ax=ax), np.linspace(points.min(), points.max(), _GRID)
    values = model.predict(_like(X, grid[:, None]))
    ax.plot(grid, values, color="black")
    if epsilon := getattr(_final(model), "epsilon", 0):
        ax.fill_between(grid, values - epsilon, values + epsilon, color="C1", alpha=0.2, zorder=0)
        _ring(
            ax, np.c_[points, target], model, np.abs(model.predict(X) - target) >= 0.999 * epsilon
        )
    return ax


def boundary(
    model: "BaseEstimator", X: MatrixLike, y: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """The regions of a model of two features; for a binary SVM, margins and support vectors too.

    Parameters
    ----------
    model : classifier or OneClassSVM
        A fitted model.
    X : array or DataFrame of two columns
        The training rows.
    y : array of shape (n_samples,), default=None
        Their classes. None colours the rows by their prediction.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; None means the current axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from fastml import SVC, plot
    >>> X, y = [[0, 0], [0, 1], [2, 0], [2, 1]], ["a", "a", "b", "b"]
    >>> ax = plot.boundary(SVC().fit(X, y), X, y, ax=plt.subplots()[1])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['a', 'b']
    """
    ax, (across, up, rows) = _axes(ax), _mesh(X)
    target = np.asarray(model.predict(X) if y is None else y).ravel()
    final, inside = _final(model), None
    classes = np.union1d(target, getattr(final, "classes_", [-1, 1] if y is None else target))
    scores = model.decision_function(rows)
    if scores.ndim == 1:
        scores = scores.reshape(across.shape)
        limit = np.abs(scores).max() + 1
        ax.contourf(across, up, scores, [-limit, 0, limit], colors=["C0", "C1"], alpha=0.12)
        _draw_levels(ax, across, up, scores, final)
        if _has_margin(final):
            inside = (
                np.where(target == final.classes_[1], 1, -1) * model.decision_function(X) <= 1.001
            )
    else:
        regions = np.searchsorted(classes, model.predict(rows)).reshape(across.shape)
        colours = [f"C{k}" for k in range(len(classes))]
        for k, colour in enumerate(colours):
            ax.contourf(across, up, regions == k, [0.5, 1.5], colors=[colour], alpha=0.15)
    _ring(ax, _points(X, (2,)), model, inside)
    return _scatter(ax, X, target, classes)


def decision_function(
    model: "BaseEstimator", X: MatrixLike, y: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """The value of a binary or one-class model of two features, over the range of X.

    Parameters
    ----------
    model : classifier of two classes, or OneClassSVM
        A fitted model.
    X : array or DataFrame of two columns
        Rows that span the region to draw.
    y : array of shape (n_samples,), default=None
        Their classes. If given, the rows are drawn too.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; None means the current axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from fastml import SVC, plot
    >>> X, y = [[0, 0], [0, 1], [2, 0], [2, 1]], ["a", "a", "b", "b"]
    >>> ax = plot.decision_function(SVC().fit(X, y), X, ax=plt.subplots()[1])
    >>> ax.figure.axes[-1].get_ylabel()  # of the colour bar
    'decision function'
    """
    ax, (across, up, rows) = _axes(ax), _mesh(X)
    if (scores := model.decision_function(rows)).ndim != 1:
        raise ValueError("This plot needs one decision function, so two classes. Try boundary.")
    limit = np.abs(scores).max()
    filled = ax.contourf(
        across,
        up,
        scores.reshape(across.shape),
        20,
        cmap="coolwarm",
        vmin=-limit,
        vmax=limit,
        alpha=0.6,
    )
    ax.figure.colorbar(filled, ax=ax, label="decision function")
    _draw_levels(ax, across, up, scores.reshape(across.shape), _final(model))
    return _labelled(ax, *_names(X)) if y is None else data(X, y, ax=ax)


def predicted_vs_actual(
    actual: ArrayLike, predicted: ArrayLike, *, ax: Axes | None = None, name: str | None = None
) -> Axes:
    """Each row against the line of perfect predictions.

    Parameters
    ----------
    actual : array of shape (n_samples,)
        The true values.
    predicted : array of shape (n_samples,)
        A model's values for the same rows.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; None means the current axes.
    name : str, default=None
        The target's name. None takes it from `actual`, if that is a Series.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from fastml import plot
    >>> _, ax = plt.subplots()
    >>> ax = plot.predicted_vs_actual([10, 20, 30], [11, 19, 33], ax=ax, name="price")
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('actual price', 'predicted price')
    """
    name = name or str(getattr(actual, "name", None) or "")
    ax, (actual, predicted) = _axes(ax), _paired(actual, predicted)
    ends = min(actual.min(), predicted.min()), max(actual.max(), predicted.max())
    ax.scatter(actual, predicted, **_dots(len(actual)))
    ax.plot(ends, ends, color="black", linewidth=1)
    if ends[0] > 0 and ends[1] > 50 * ends[0]:
        ax.set(xscale="log", yscale="log")
    return _labelled(ax, f"actual {name}".strip(), f"predicted {name}".strip())


def relative_error(
    actual: ArrayLike, predicted: ArrayLike, *, ax: Axes | None = None, band: float = 0.05
) -> Axes:
    """A histogram of (predicted - actual) / abs(actual). The end bars also hold all beyond them.

    Parameters
    ----------
    actual : array of shape (n_samples,)
        The true values. Rows where they are zero are left out.
    predicted : array of shape (n_samples,)
        A model's values for the same rows.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; None means the current axes.
    band : float, default=0.05
        Errors up to this size are shaded, and their share is in the legend.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from fastml import plot
    >>> ax = plot.relative_error([100, 200], [102, 240], ax=plt.subplots()[1])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['50.0% within 5%']
    """
    ax, (actual, predicted) = _axes(ax), _paired(actual, predicted)
    if not actual.any():
        raise ValueError("Every actual value is zero, so there are no relative errors.")
    errors = (predicted - actual)[actual != 0] / np.abs(actual[actual != 0])
    limit = band * np.ceil(max(4, np.quantile(np.abs(errors), 0.95) / band))
    inside = f"{np.mean(np.abs(errors) <= band):.1%} within {100 * band:g}%"
    ax.axvspan(-band, band, color="C2", alpha=0.2, label=inside)
    ax.hist(errors.clip(-limit, limit), 40, range=(-limit, limit))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend()
    return _labelled(ax, "relative error (the end bars hold all beyond)", "rows")


def search(model: "BaseEstimator", *, ax: Axes | None = None) -> Axes:
    """A heat map of the best score for each C and gamma.

    Parameters
    ----------
    model : SVCCV, SVRCV or TableModel
        A fitted search, or a table model that was tuned.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; None means the current axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from fastml import SVCCV, plot
    >>> X, y = [[k] for k in range(20)], [0] * 10 + [1] * 10
    >>> ax = plot.search(SVCCV().fit(X, y), ax=plt.subplots()[1])
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('gamma', 'C')
    """
    best: np.ufunc
    if hasattr(model, "cv_results_"):
        title, best = "mean test score", np.fmax
        trials = list(
            zip(model.cv_results_["params"], model.cv_results_["mean_test_score"], strict=True)
        )
    else:
        title, best, tuning = "cross-validated error", np.fmin, model.report_["tuning"]
        alike = {key: tuning["best"].get(key) for key in ("kernel", "log_target")}
        trials = [
            (t, t["error"])
            for t in tuning["trials"]
            if all(t.get(k) == v for k, v in alike.items())
        ]
    names = (
        "gamma" if "gamma" in trials[0][0] or "epsilon" not in trials[0][0] else "epsilon",
        "nu" if "nu" in trials[0][0] and "C" not in trials[0][0] else "C",
    )
    places = [[setting.get(name, "") for setting, _ in trials] for name in names]
    across, up = (sorted(set(values), key=lambda v: (isinstance(v, str), v)) for values in places)
    table = np.full((len(up), len(across)), np.nan)
    for column, row, (_, score) in zip(*places, trials, strict=True):
        cell = up.index(row), across.index(column)
        table[cell] = best(table[cell], score)
    ticks = [
        [value if isinstance(value, str) else f"{float(f'{value:.3g}'):g}" for value in axis]
        for axis in (across, up)
    ]
    ax = _heat_map(
        _axes(ax), table, ticks, "viridis" if best is np.fmax else "viridis_r", "{:.4g}", title
    )
    ax.invert_yaxis()
    return _labelled(ax, *names)


def confusion(counts: UserInput, classes: Sequence[object], *, ax: Axes | None = None) -> Axes:
    """A heat map of how often each class is predicted as each.

    Parameters
    ----------
    counts : array of shape (n_classes, n_classes)
        `counts[actual][predicted]`, as from `sklearn.metrics.confusion_matrix`.
    classes : sequence
        The classes' names, in the same order.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; None means the current axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from fastml import plot
    >>> ax = plot.confusion([[8, 2], [1, 9]], ["no", "yes"], ax=plt.subplots()[1])
    >>> [text.get_text() for text in ax.texts]
    ['8', '2', '1', '9']
    """
    ticks = [list(map(str, classes))] * 2
    ax = _heat_map(_axes(ax), np.asarray(counts, float), ticks, "Blues", "{:,.0f}", "rows")
    return _labelled(ax, "predicted", "actual")


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # starts a window system, so only when needed

    return pyplot.gca()


def _final(model: "BaseEstimator") -> "BaseEstimator":
    model = model[-1] if hasattr(model, "steps") else model
    return getattr(model, "best_estimator_", model)


def _has_margin(model: "BaseEstimator") -> bool:
    return hasattr(model, "classes_") and (hasattr(model, "C") or hasattr(model, "nu"))


def _draw_levels(ax: Axes, across: Array, up: Array, scores: Array, model: "BaseEstimator") -> None:
    for level in (-1, 0, 1) if _has_margin(model) else (0,):
        if scores.min() < level < scores.max():
            style = "--" if level else "-"
            ax.contour(across, up, scores, [level], colors="black", linewidths=1, linestyles=style)


def _points(X: UserInput, widths: tuple[int, ...]) -> Array:
    points = np.asarray(X.toarray() if sp.issparse(X) else X, float)
    points = points.reshape(len(points), -1)
    if points.shape[1] not in widths:
        raise ValueError(
            f"This plot needs {' or '.join(map(str, widths))} feature(s), but X has "
            f"{points.shape[1]}."
        )
    return points


def _paired(actual: ArrayLike, predicted: ArrayLike) -> tuple[Array, Array]:
    actual, predicted = np.asarray(actual, float).ravel(), np.asarray(predicted, float).ravel()
    if len(actual) != len(predicted) or not len(actual):
        raise ValueError(f"There are {len(actual)} actual values and {len(predicted)} predicted.")
    return actual, predicted


def _names(X: UserInput) -> list[str]:
    usual = ["x₁", "x₂"] if np.shape(X)[1:] == (2,) else [getattr(X, "name", None) or "x"]
    return list(map(str, getattr(X, "columns", usual)))


def _like(X: UserInput, rows: Array) -> "Array | pd.DataFrame":
    return type(X)(rows, columns=X.columns) if hasattr(X, "columns") else rows


def _mesh(X: MatrixLike) -> tuple[Array, Array, "Array | pd.DataFrame"]:
    points = _points(X, (2,))
    room = 0.1 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
    across, up = np.meshgrid(
        *np.linspace(points.min(axis=0) - room, points.max(axis=0) + room, _GRID).T
    )
    return across, up, _like(X, np.c_[across.ravel(), up.ravel()])


def _dots(rows: int) -> dict[str, Any]:
    many = rows > 500
    return {
        "s": 8 if many else 20,
        "alpha": 0.4 if many else 0.9,
        "linewidths": 0,
        "rasterized": many,
    }


def _ring(ax: Axes, points: Array, model: "BaseEstimator", otherwise: Array | None) -> None:
    """Circles the support vectors: the model's own if these are its training rows."""
    final = _final(model)
    rows = final.support_ if getattr(final, "shape_fit_", (0,))[0] == len(points) else otherwise
    if rows is not None:
        size = 4 * _dots(len(points))["s"]
        ax.scatter(
            points[rows, 0],
            points[rows, 1],
            s=size,
            facecolors="none",
            edgecolors="black",
            linewidths=0.7,
        )


def _heat_map(
    ax: Axes, table: Array, ticks: list[list[str]], colours: str, shape: str, title: str
) -> Axes:
    image = ax.imshow(table, colours, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=title)
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, ticks[0])) > 45 else {}
    if len(table) <= _MOST_CLASSES:
        ax.set_xticks(range(table.shape[1]), ticks[0], **as_text(*ticks[0]), **slant)
        ax.set_yticks(range(len(table)), ticks[1], **as_text(*ticks[1]))
    for row, column in np.argwhere(~np.isnan(table)) if table.size <= _MOST_WRITTEN else ():
        dark = np.dot(image.to_rgba(table[row, column])[:3], [0.3, 0.6, 0.1]) < 0.5
        text = shape.format(table[row, column])
        ax.text(
            column,
            row,
            text,
            ha="center",
            va="center",
            size="small",
            color="white" if dark else "black",
        )
    return ax


def _labelled(ax: Axes, across: str, up: str) -> Axes:
    ax.set_xlabel(across, **as_text(across))
    ax.set_ylabel(up, **as_text(up))
    return ax
