"""From `svm-train`'s flags to a model.

It goes to the solver directly, because the estimators import scikit-learn, which takes a second.
"""

import warnings

import numpy as np
import scipy.sparse as sp

from fastml._arrays import Array
from fastml._cli.libsvm_flags import Flags
from fastml._dual import machines
from fastml._dual.problem import Settings, cache_bytes
from fastml._kernels.functions import Kernel
from fastml._kernels.model import KernelFit
from fastml._kernels.training_set import TrainingSet, require_room_for_exact_fit
from fastml._model_files.libsvm import KERNELS, SVM_TYPES, LibsvmModel, serial_numbers
from fastml._multiclass.calibration import Calibration
from fastml._multiclass.exact import ExactProblem, Statement
from fastml._multiclass.pairs import ClassPairs, require_room_for_pairs
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool
from fastml._validation import parameters as rules
from fastml._validation.bounds import nu_bounds, weighted_bounds

C_SVC, NU_SVC, ONE_CLASS, EPSILON_SVR, NU_SVR = range(5)
_RULES = {
    "d": rules.integer_from(0),
    "g": rules.NON_NEGATIVE,
    "r": rules.FINITE,
    "m": rules.POSITIVE,
    "e": rules.POSITIVE,
}
_RULES_BY_TYPE = {
    C_SVC: {"c": rules.POSITIVE_OR_INFINITE},
    NU_SVC: {"n": rules.NU},
    ONE_CLASS: {"n": rules.NU},
    EPSILON_SVR: {"c": rules.POSITIVE, "p": rules.NON_NEGATIVE},
    NU_SVR: {"c": rules.POSITIVE, "n": rules.NU},
}


def check_flags(flags: Flags) -> None:
    for letter, rule in (_RULES | _RULES_BY_TYPE[flags["s"]]).items():
        if flags[letter] is not None and not rule.accepts(flags[letter]):
            raise ValueError(f"Option -{letter} must be {rule.description}; got {flags[letter]:g}.")
    if not all(map(rules.NON_NEGATIVE.accepts, flags["w"].values())):
        raise ValueError("A weight of -w must be finite, and must not be negative.")


def train(flags: Flags, X: sp.csr_array, y: Array) -> LibsvmModel:
    svm_type, kernel_type = SVM_TYPES[flags["s"]], list(KERNELS)[flags["t"]]
    header = {"degree": [flags["d"]], "gamma": [flags["g"]], "coef0": [flags["r"]]}
    if flags["s"] >= ONE_CLASS:
        pairs, costs = ClassPairs.single(len(y), svm_type), np.ones(len(y))
    else:
        classes = _weighted_classes(flags, y)
        if len(classes) == 1:
            header |= {"nr_class": [1], "total_sv": [0], "rho": [], "label": list(classes)}
            header |= {key: [] for key in ("probA", "probB") if flags["b"]} | {"nr_sv": [0]}
            return LibsvmModel(svm_type, kernel_type, header, np.empty((0, 0)), X[:0])
        names, weights = np.array(list(classes)), np.array(list(classes.values()))
        require_room_for_pairs(len(names), len(y), len(names) * len(y))
        order = np.argsort(names)
        labels = order[np.searchsorted(names[order], y[np.isin(y, names)])]
        pairs, costs = ClassPairs(labels, names), weights[labels]
    fit = _fit(flags, X, y, pairs, costs)
    model, sign = fit.model, pairs.sign
    header |= {
        "nr_class": [pairs.slots + 1],
        "total_sv": [len(fit.support)],
        "rho": (-sign * model.intercepts).tolist(),
    }
    if pairs.has_classes:
        header["label"] = pairs.names.tolist()
        if fit.sigmoids is not None:
            header["probA"], header["probB"] = (-fit.sigmoids.T).tolist()
        header["nr_sv"] = model.class_sizes.tolist()
    vectors = X[:, [0]] if kernel_type == "precomputed" else X
    coefficients = sign * model.coefficients
    return LibsvmModel(svm_type, kernel_type, header, coefficients, vectors[fit.support])


def _weighted_classes(flags: Flags, y: Array) -> dict[int, float]:
    """Those with a weight. LIBSVM numbers them as they appear, which decides ties."""
    names = [int(label) for label in dict.fromkeys(y.tolist())]
    names, given = [1, -1] if names == [-1, 1] else names, flags["w"] if flags["s"] == C_SVC else {}
    classes = {name: given.get(name, 1.0) for name in names if given.get(name) != 0}
    if not classes and len(names) > 1:
        raise ValueError("Every weight of -w is zero; at least one must be positive.")
    return classes or {names[0]: 1.0}


def _fit(flags: Flags, X: sp.csr_array, y: Array, pairs: ClassPairs, costs: Array) -> KernelFit:
    """`pairs` and `costs` leave out the rows of classes without weight."""
    kernel = Kernel(list(KERNELS.values())[flags["t"]], flags["g"], flags["d"], flags["r"])
    require_room_for_exact_fit(X, "fastml fit --n-landmarks needs little.")
    if kernel.kind == "precomputed":
        if (serials := serial_numbers(X, X.shape[1])) is None:
            raise ValueError(
                "With -t 4, each line must start with 0:serial, and list that row's kernel values."
            )
        X = X[:, serials].toarray()
    rows = np.flatnonzero(np.isin(y, pairs.names)) if pairs.has_classes else np.arange(len(y))
    machine, bounds = _machine(flags, pairs, costs)
    targets = y if flags["s"] > ONE_CLASS else np.full(len(rows), float(pairs.has_classes))
    problem = ExactProblem(machine, pairs, targets)
    settings = Settings(flags["e"], -1, bool(flags["h"]), cache_bytes(flags["m"]), verbose=False)
    calibration = None
    if flags["b"] and pairs.has_classes:
        class_weights = costs[pairs.order[pairs.sizes.cumsum() - 1]]
        calibration = Calibration(pairs, np.ones(len(rows)), class_weights, seed=0)
    with ThreadPool(None) as pool:
        training = TrainingSet.of(kernel, X, rows, pool, centred=machine.sums_to_zero)
        training.warn_if_asymmetric()
        fit = Statement(problem, bounds, calibration).fit(training, settings, pool)
    if fit.outcomes != {Outcome.CONVERGED}:
        warnings.warn(
            f"The solver stalled at the limit of float64 precision, with a gap of {fit.gap:.3g} "
            f"against -e {flags['e']:g}. This is the best model so far. Unscaled data, a large -c "
            "or a tiny -e make a fit hard; try svm-scale.",
            stacklevel=1,
        )
    return fit


def _machine(flags: Flags, pairs: ClassPairs, costs: Array) -> tuple[machines.Machine, Array]:
    """And its bounds."""
    kind, nu = flags["s"], flags["n"]
    if kind == NU_SVC:
        return machines.NuClassification(nu), nu_bounds(nu, costs, pairs.labels, pairs.names)
    if kind == ONE_CLASS:
        return machines.Novelty(nu), costs
    bounds = weighted_bounds(float(flags["c"]), costs)
    if kind == C_SVC:
        return machines.Classification(), bounds
    return machines.NuRegression(nu) if kind == NU_SVR else machines.Regression(flags["p"]), bounds
