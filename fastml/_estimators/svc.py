"""The support vector classifier."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin

from fastml._arrays import Array, row_blocks
from fastml._estimators import parameters as rules
from fastml._estimators.base import KernelMachine
from fastml._estimators.kernel_choice import count_rows, take_rows
from fastml._estimators.labels import (
    CLASS_WEIGHT,
    class_weights,
    encode_labels,
    require_two_classes,
)
from fastml._estimators.validation import weighted_bounds
from fastml._native.one_vs_one import tally
from fastml._solvers.machines import solve_pairs
from fastml._solvers.problem import Settings, Solution
from fastml._threads import Team

_DECISIONS_AT_ONCE = 1 << 21


class SVC(ClassifierMixin, KernelMachine):
    """C-support vector classification, a stand-in for `sklearn.svm.SVC`.

    More than two classes are handled one against one.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a margin violation. `np.inf` asks for a hard margin.
    kernel : {"rbf", "linear", "poly", "sigmoid", "laplacian", "precomputed"} or callable
        A callable takes two sets of rows and returns their kernel matrix.
    degree : int, default=3
        Of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        "scale" is 1 / (features x variance of X), and "auto" is 1 / features.
    coef0 : float, default=0.0
        The constant in the polynomial and sigmoid kernels.
    shrinking : bool, default=True
        Whether to set aside settled rows for a while. It changes only the speed.
    tol : float, default=1e-3
        The largest violation of the optimality conditions, as in LIBSVM.
    cache_size : float, default=200
        Megabytes for kernel values.
    class_weight : dict or "balanced", default=None
        Multiplies `C` for each class.
    verbose : bool, default=False
        Print progress.
    max_iter : int, default=-1
        The most updates for each pair of classes, or -1 for no limit.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        One column per class, or one per pair of classes.
    break_ties : bool, default=False
        Break tied votes by the decision values, not in favour of the first class.
    random_state : int, RandomState or None, default=None
        Has no effect: fits are deterministic.
    n_jobs : int or None, default=None
        Threads. None and -1 mean all usable cores, -2 all but one. The model does not depend on it.

    Attributes
    ----------
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_,
    n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        With scikit-learn's shapes and signs.
    """

    __module__ = "fastml"
    _rules: ClassVar[dict[str, rules.Rule]] = {
        **KernelMachine._rules,
        "C": rules.POSITIVE_OR_INFINITE,
        "class_weight": CLASS_WEIGHT,
        "decision_function_shape": rules.one_of("ovr").otherwise(rules.one_of("ovo")),
        "break_ties": rules.BOOLEAN,
        "random_state": rules.RANDOM_STATE,
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Mapping[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs

    def decision_function(self, X: Any) -> Array:
        """Shape (rows,) for two classes, where positive means the second.

        For more, shape (rows, classes) with "ovr" and (rows, pairs) with "ovo".
        """
        X = self._read_for_prediction(X)
        if len(self.classes_) == 2:
            return self._decide(X, np.ravel)
        if self.decision_function_shape == "ovo":
            return self._decide(X, np.asarray)
        return self._decide(X, lambda decisions: self._votes(decisions, True))

    def predict(self, X: Any) -> Array:
        """The class with the most votes, for each row."""
        X = self._read_for_prediction(X)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        return self.classes_.take(self._decide(X, self._winners))

    def _decide(self, X: Any, reduce: Callable[[Array], Array]) -> Array:
        """`reduce` of the pairs' decisions, taken in blocks because pairs can be many."""
        rows, pairs = count_rows(X), len(self.intercept_)
        with Team(self.n_jobs) as team:
            if rows * pairs <= _DECISIONS_AT_ONCE:
                return reduce(self._expansion.decisions(X, rows, team))
            return np.concatenate([
                reduce(self._expansion.decisions(take_rows(X, part), part.stop - part.start, team))
                for part in row_blocks(rows, pairs, _DECISIONS_AT_ONCE)
            ])  # fmt: skip

    def _winners(self, decisions: Array) -> Array:
        if len(self.classes_) == 2:
            return (decisions[:, 0] >= 0).astype(np.intp)
        return self._votes(decisions, bool(self.break_ties)).argmax(axis=1)

    def _votes(self, decisions: Array, with_confidence: bool) -> Array:
        classes = (1 + math.isqrt(1 + 8 * decisions.shape[1])) // 2
        scores = np.zeros((len(decisions), classes))
        tally(decisions, with_confidence, scores)
        return scores

    def _fit(
        self, X: Any, rows: Array, y: Array, weights: Array, settings: Settings, team: Team
    ) -> Sequence[Solution]:
        classes, labels = encode_labels(y[rows])
        by_class = class_weights(self.class_weight, classes, np.bincount(labels, weights), y)
        kept = by_class > 0
        require_two_classes(np.count_nonzero(kept))
        bounds = weighted_bounds(float(self.C), weights * by_class[labels])
        self.classes_, self.class_weight_ = classes[kept], by_class[kept]
        labels = np.where(kept, np.cumsum(kept) - 1, -1)[labels]

        kernel = self._choice.training_matrix(X, rows, weights)
        solutions = solve_pairs(kernel, labels, bounds, self.classes_.tolist(), settings, team)
        if len(solutions) == 1:  # scikit-learn turns the sign round for two classes
            solutions[0].coefficients *= -1
            solutions[0].intercept *= -1
        self._store(
            X, rows, kernel, solutions, *_libsvm_layout(solutions, labels, len(self.classes_))
        )
        self.n_iter_ = np.array([solution.steps for solution in solutions])
        return solutions


def _libsvm_layout(
    solutions: Sequence[Solution], labels: Array, classes: int
) -> tuple[Array, Array, Array]:
    """The support rows in order of class, their coefficients, and their number in each class.

    A support vector of class i has its coefficient against class j in row j, or j - 1 if j > i.
    """
    rows = np.concatenate([solution.rows for solution in solutions])
    support = np.unique(rows)
    support = support[np.argsort(labels[support], kind="stable")]
    column_of = np.empty(len(labels), np.intp)
    column_of[support] = np.arange(len(support))
    coefficients = np.zeros((classes - 1, len(support)))
    i, j = np.repeat(
        list(combinations(range(classes), 2)), [len(s.rows) for s in solutions], axis=0
    ).T
    lines = np.where(labels[rows] == i, j - 1, i)
    coefficients[lines, column_of[rows]] = np.concatenate([s.coefficients for s in solutions])
    return support, coefficients, np.bincount(labels[support], minlength=classes)
