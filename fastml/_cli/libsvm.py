"""`svm-train` and `svm-predict`."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.model_selection import KFold, StratifiedKFold

import fastml
from fastml._arrays import Array, Matrix
from fastml._cli.paths import require_new
from fastml._io.files import replacing
from fastml._models.libsvm import KERNELS, SVM_TYPES, LibsvmModel, serial_numbers

_ESTIMATORS = "SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"
_PARAMETERS = {
    "d": "degree", "g": "gamma", "r": "coef0", "c": "C", "n": "nu", "p": "epsilon",
    "m": "cache_size", "e": "tol",
}  # fmt: skip
_ONE_CLASS, _PRECOMPUTED = 2, 4
_NOISE_FOLDS, _OUTLIER = 5, 5  # as in LIBSVM; the second in standard deviations


def read_data(path: str) -> tuple[Matrix, Array]:
    """Column j is index j, as a precomputed kernel's serial numbers need."""
    X, y = fastml.load_svmlight_file(path, zero_based=True)
    if not len(y):
        raise ValueError(f"{path} has no rows of data.")
    rows = np.searchsorted(X.indptr, np.flatnonzero(~np.isfinite(X.data)), "right") - 1
    if len(rows := np.r_[rows, np.flatnonzero(~np.isfinite(y))]):
        raise ValueError(f"{path}: data row {rows.min() + 1} has NaN or infinity.")
    return sp.csr_array(X), y


def svm_train(flags: dict[str, Any], data: str, output: str | None = None) -> None:
    output = output or f"{Path(data).name}.model"
    require_new(output, data)
    X, y = read_data(data)
    flags["g"] = flags["g"] or 1 / max(1, X.shape[1] - 1)
    if flags["s"] < _ONE_CLASS:
        if (odd := (y % 1 != 0) | (np.abs(y) >= 2**31)).any():
            raise ValueError(
                f"{data}: data row {odd.argmax() + 1} has the label {y[odd][0]:g}, but classes are "
                "32-bit integers. For regression, add -s 3."
            )
        for label in sorted(flags["w"].keys() - set(y.tolist())):
            warnings.warn(f"No row has the class {label} of -w{label}.", stacklevel=1)
    if flags["w"] and flags["s"] > 0:
        warnings.warn("As in LIBSVM, -w applies only to C-SVC.", stacklevel=1)
    if flags["b"] and flags["s"] == _ONE_CLASS:
        raise ValueError("-b 1 is not available for a one-class SVM.")
    if flags["v"] is not None:
        if flags["v"] < 2:
            raise ValueError("-v needs at least 2 folds.")
        predicted = _cross_validate(flags, X, y, flags["v"])
        if flags["s"] <= _ONE_CLASS:
            print(f"Cross Validation Accuracy = {100 * np.mean(predicted == y):g}%")
        else:
            error, correlation = _regression_figures(y, predicted)
            print(f"Cross Validation Mean squared error = {error:g}")
            print(f"Cross Validation Squared correlation coefficient = {correlation:g}")
        return
    model = _train(flags, X, y)
    if flags["b"] and flags["s"] > _ONE_CLASS:  # the scale of a Laplace noise, without far outliers
        errors = np.abs(y - _cross_validate(flags, X, y, _NOISE_FOLDS))
        model.header["probA"] = [
            float(errors[errors <= _OUTLIER * np.sqrt(2) * errors.mean()].mean())
        ]
    model.write(output)
    if not flags["q"]:
        print(f"Total nSV = {model.vectors.shape[0]}")


def _train(flags: dict[str, Any], X: Matrix, y: Array) -> LibsvmModel:
    estimator, kernel_type = getattr(fastml, _ESTIMATORS[flags["s"]])(), list(KERNELS)[flags["t"]]
    options = {name: flags[letter] for letter, name in _PARAMETERS.items()}
    options |= {
        "kernel": KERNELS[kernel_type],
        "shrinking": bool(flags["h"]),
        "probability": bool(flags["b"]),
    }
    labels: list[int] = []
    if flags["s"] < _ONE_CLASS:  # LIBSVM numbers the classes as they appear, which decides ties
        labels = [int(label) for label in dict.fromkeys(y.tolist())]
        labels = [1, -1] if labels == [-1, 1] else labels
        y = np.argsort(labels)[np.searchsorted(sorted(labels), y)]
        if flags["s"] == 0:
            options["class_weight"] = {
                place: flags["w"].get(label, 1) for place, label in enumerate(labels)
            }
    estimator.set_params(
        **{name: options[name] for name in options.keys() & estimator.get_params()}
    )
    if flags["t"] == _PRECOMPUTED:
        if (serials := serial_numbers(X, X.shape[1])) is None:
            raise ValueError(
                "With -t 4, each line must start with 0:serial, and list that row's kernel values."
            )
        estimator.fit(X[:, serials].toarray(), y)
        X = X[:, [0]]
    else:
        estimator.fit(X, y)
    classes = len(estimator.classes_) if labels else 2
    sign, table = -1 if labels and classes == 2 else 1, estimator.dual_coef_
    header = {name: [options[name]] for name in ("degree", "gamma", "coef0")}
    header |= {
        "nr_class": [classes],
        "total_sv": [len(estimator.support_)],
        "rho": (-sign * estimator.intercept_).tolist(),
    }
    if labels:
        header["label"] = [labels[place] for place in estimator.classes_]
        if flags["b"]:
            header |= {"probA": estimator.probA_.tolist(), "probB": estimator.probB_.tolist()}
        header["nr_sv"] = estimator.n_support_.tolist()
    coefficients = sign * (table.toarray() if sp.issparse(table) else table)
    return LibsvmModel(
        SVM_TYPES[flags["s"]], kernel_type, header, coefficients, X[estimator.support_]
    )


def _cross_validate(flags: dict[str, Any], X: Matrix, y: Array, folds: int) -> Array:
    folds, classifies, predicted = min(folds, len(y)), flags["s"] < _ONE_CLASS, np.empty(len(y))
    stratified = classifies and np.unique(y, return_counts=True)[1].min() >= folds
    flags = flags | {"b": flags["b"] and classifies}
    for train, test in (StratifiedKFold if stratified else KFold)(
        folds, shuffle=True, random_state=0
    ).split(y, y):
        predicted[test] = _train(flags, X[train], y[train]).predict(X[test], bool(flags["b"]))[0]
    return predicted


def _regression_figures(y: Array, predicted: Array) -> tuple[float, float]:
    correlation = np.corrcoef(y, predicted)[0, 1] if np.ptp(y) and np.ptp(predicted) else np.nan
    return float(np.square(y - predicted).mean()), float(correlation) ** 2


def svm_predict(flags: dict[str, Any], data: str, model_file: str, output: str) -> None:
    require_new(output, data, model_file)
    model, (X, y) = LibsvmModel.read(model_file), read_data(data)
    if flags["b"] and "probA" not in model.header:
        raise ValueError(f"{model_file} has no probability estimates. Train it with -b 1.")
    predicted, chances = model.predict(X, bool(flags["b"]))
    with replacing(output) as stream:
        if chances.size:
            stream.write(" ".join(["labels", *map(str, model.header["label"])]).encode() + b"\n")
        np.savetxt(
            stream, np.column_stack([predicted, chances]), ["%.17g"] + ["%g"] * chances.shape[1]
        )
    if flags["q"]:
        return
    if model.svm_type.endswith("svr"):
        if flags["b"]:
            print(
                f"The error follows a Laplace distribution with sigma={model.header['probA'][0]:g}"
            )
        error, correlation = _regression_figures(y, predicted)
        print(f"Mean squared error = {error:g} (regression)")
        print(f"Squared correlation coefficient = {correlation:g} (regression)")
    else:
        right = np.count_nonzero(predicted == y)
        print(f"Accuracy = {100 * right / len(y):g}% ({right}/{len(y)}) (classification)")
