"""What SVC and NuSVC share: one machine for each pair of classes, votes and probabilities."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from fastml._arrays import Array, MatrixLike, UserInput, take_rows
from fastml._dual.machines import Machine
from fastml._estimators.kernel_machine import KernelMachine
from fastml._estimators.lazy import Classifier, by_partition
from fastml._kernels.model import KernelFit, KernelModel
from fastml._migrations import State
from fastml._multiclass.calibration import Calibration
from fastml._multiclass.exact import ExactProblem, Statement
from fastml._multiclass.pairs import ClassPairs, require_room_for_pairs
from fastml._multiclass.probabilities import class_probabilities, pair_probabilities
from fastml._multiclass.screening import quick_winners
from fastml._multiclass.targets import constant_label
from fastml._multiclass.voting import votes
from fastml._runtime.threads import ThreadPool
from fastml._validation import parameters as rules
from fastml._validation.kernels import kernel_input
from fastml._validation.labels import (
    CLASS_WEIGHT,
    ClassWeight,
    class_weights,
    label_totals,
    weighted_classes,
)


def _wants_probabilities(model: "KernelClassifier") -> bool:
    if not model._calibrates:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class KernelClassifier(Classifier, KernelMachine):
    _rules: ClassVar[dict[str, rules.Rule]] = {
        **KernelMachine._rules,
        "probability": rules.BOOLEAN.otherwise(rules.one_of(rules.UNSET)),
        "class_weight": CLASS_WEIGHT,
        "decision_function_shape": rules.one_of("ovr").otherwise(rules.one_of("ovo")),
        "break_ties": rules.BOOLEAN,
        "random_state": rules.RANDOM_STATE,
    }
    probability: bool
    class_weight: ClassWeight
    decision_function_shape: str
    break_ties: bool
    classes_: Array
    class_weight_: Array

    @by_partition
    def decision_function(self, X: MatrixLike) -> Array:
        """Shape (rows,) for two classes, where positive means the second.

        For more, shape (rows, classes) with "ovr" and (rows, pairs) with "ovo". With several
        labels, a column for each.
        """
        return self._from_decisions(X, self._decision_values)

    @by_partition
    def predict(self, X: MatrixLike) -> Array:
        """For each row the class with the most votes, or with `probability` the likeliest."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        model, X = self._model_and_rows(X)
        is_by_votes = not (self._is_multilabel or self._calibrates)
        with ThreadPool(self.n_jobs) as pool:
            winners = quick_winners(model, X, pool) if is_by_votes else None
            if winners is None:
                winners = model.answers(self._winners, X, pool)
            elif winners[winners.argmin()] < 0:  # quicker to call than `min`
                unclear = np.flatnonzero(winners < 0)
                winners[unclear] = model.answers(self._winners, take_rows(X, unclear), pool)
        return winners if winners.ndim == 2 else np.asarray(self.classes_).take(winners)

    @available_if(_wants_probabilities)
    @by_partition
    def predict_proba(self, X: MatrixLike) -> Array:
        """Shape (rows, classes). Needs `probability=True`."""
        self._current_model()
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._from_decisions(X, self._probabilities)

    @available_if(_wants_probabilities)
    @by_partition
    def predict_log_proba(self, X: MatrixLike) -> Array:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    @property
    def _calibrates(self) -> bool:
        return rules.is_set(self.probability)

    @property
    def _is_multilabel(self) -> bool:
        return len(self._model.class_sizes) == 1

    def _from_decisions(self, X: MatrixLike, answer: Callable[[Array], Array]) -> Array:
        model, X = self._model_and_rows(X)
        with ThreadPool(self.n_jobs) as pool:
            return model.answers(answer, X, pool)

    def _model_and_rows(self, X: MatrixLike) -> tuple[KernelModel, UserInput]:
        model = self._current_model()
        X = kernel_input(self, model.kernel.kind, X, fitting=False)
        pairs = len(model.intercepts)
        if len(self.classes_) != (
            count := pairs if self._is_multilabel else len(model.class_sizes)
        ):
            raise ValueError(f"classes_ must have {count} entries.")
        if (np.asarray(self.probA_).size, np.asarray(self.probB_).size) not in (
            (0, 0),
            (pairs, pairs),
        ):
            raise ValueError(f"probA_ and probB_ must have {pairs} value(s) each, one per pair.")
        return model, X

    def _decision_values(self, decisions: Array) -> Array:
        if decisions.shape[1] == 1:
            return decisions.ravel()
        if self.decision_function_shape == "ovo" or self._is_multilabel:
            return decisions
        return np.ascontiguousarray(votes(decisions, with_confidence=True))

    def _winners(self, decisions: Array) -> Array:
        if self._calibrates and len(self.probA_):
            chances = self._probabilities(decisions)
            return (
                (chances > 0.5).astype(np.intp) if self._is_multilabel else chances.argmax(axis=1)
            )
        if self._is_multilabel:
            return (decisions > 0).astype(np.intp)
        if decisions.shape[1] == 1:
            return (decisions[:, 0] >= 0).astype(np.intp)
        return votes(decisions, with_confidence=bool(self.break_ties)).argmax(axis=1)

    def _probabilities(self, decisions: Array) -> Array:
        if self._is_multilabel:
            return pair_probabilities(self.probB_ - self.probA_ * decisions)
        for_first_class = -decisions if decisions.shape[1] == 1 else decisions
        return class_probabilities(
            -(self.probA_ * for_first_class + self.probB_), len(self.classes_)
        )

    def _state_problem(self, y: Array, rows: Array, weights: Array, pool: ThreadPool) -> Statement:
        self.classes_, self.class_weight_, labels, costs = weighted_classes(
            self.class_weight, y, rows, weights
        )
        require_room_for_pairs(len(self.classes_), len(rows), len(self.classes_) * len(rows))
        pairs = ClassPairs(labels, self.classes_, pool)
        machine, bounds = self._machine(costs, labels)
        calibration = self._calibration(pairs, weights) if self._calibrates else None
        return Statement(ExactProblem(machine, pairs, pool.full(len(rows), 1)), bounds, calibration)

    def _solve_columns(
        self, X: MatrixLike, columns: list[Array], weights: Array, pool: ThreadPool
    ) -> list[KernelFit]:
        totals = label_totals(columns, weights)
        if len(constant := np.flatnonzero(~totals.all(axis=1))) == len(columns):
            raise ValueError("No label of y is 0 in some rows and 1 in others.")
        varying = [y.astype(np.intp) for y, own in zip(columns, totals, strict=True) if own.all()]
        fits, both = super()._solve_columns(X, varying, weights, pool), np.arange(2)
        like = fits[0]
        for label in constant.tolist():
            is_set, totals[label] = bool(totals[label, 1]), 1
            fits.insert(label, constant_label(like, is_set))
            warnings.warn(f"Label {label} is {is_set:d} in every training row.", stacklevel=4)
        self.classes_ = np.arange(len(columns))
        self.class_weight_ = np.array(
            [class_weights(self.class_weight, both, t, both) for t in totals]
        )
        return fits

    @abstractmethod
    def _machine(self, costs: Array, labels: Array) -> tuple[Machine, Array]:
        """The machine and its bounds, for rows of these total weights."""

    def _calibration(self, pairs: ClassPairs, weights: Array) -> Calibration:
        return Calibration(pairs, weights, self.class_weight_, self._seed())

    def __getstate__(self) -> State:
        state = super().__getstate__()
        for name in state.keys() & {"classes_", "probA_", "probB_"}:  # they may have been assigned
            state[name] = np.asarray(state[name], None if name == "classes_" else np.float64)
        return state

    def _store(self, fit: KernelFit, shape: tuple[int, ...]) -> None:
        super()._store(fit, shape)
        sigmoids = np.empty((0, 2)) if fit.sigmoids is None else fit.sigmoids
        self.probA_: Array = -sigmoids[:, 0]
        self.probB_: Array = -sigmoids[:, 1]
