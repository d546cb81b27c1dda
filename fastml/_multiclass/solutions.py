"""The solutions of all pairs while they are found, and the fitted model that they make."""

from dataclasses import dataclass, field

import numpy as np

from fastml._arrays import Array, Matrix, MatrixLike, all_finite
from fastml._dual.problem import Solution
from fastml._kernels.functions import Kernel, require_finite
from fastml._kernels.linear import LinearOperator
from fastml._kernels.model import KernelFit, KernelModel, by_pair
from fastml._kernels.training_set import TrainingSet
from fastml._multiclass.pairs import ClassPairs
from fastml._runtime.outcome import LIMITS, Outcome
from fastml._runtime.threads import ThreadPool

_OUTCOMES = list(Outcome)
_FIRST_GAP = 2.0  # of a pair of classes whose variables are all zero


@dataclass
class Solutions:
    """`coefficients` is slots x rows or, on landmarks, pairs x landmarks. Most others are by pair.

    The arrays may have further axes in front, for folds and values of C; `at` takes those away.
    """

    pairs: ClassPairs
    coefficients: Array
    intercepts: Array
    steps: Array
    gaps: Array  # infinite until the pair is begun, and if it is solved for only some rows
    outcome_codes: Array
    unbeaten: Array  # by row: 1 if its class is known to win each of its pairs there
    weights: dict[int, Array] = field(default_factory=dict)  # see `Solution.weights`

    @classmethod
    def blank(cls, pairs: ClassPairs, height: int, *axes: int) -> "Solutions":
        by_pair = *axes, len(pairs)
        return cls(
            pairs,
            np.zeros((*axes, height, len(pairs.labels))),
            intercepts=np.zeros(by_pair),
            steps=np.zeros(by_pair, np.int64),
            gaps=np.full(by_pair, np.inf),
            outcome_codes=np.full(by_pair, _OUTCOMES.index(Outcome.MAX_TIME), np.int8),
            unbeaten=np.zeros((*axes, len(pairs.labels)), np.uint8),
        )

    def at(self, *place: int) -> "Solutions":
        arrays = self.coefficients, self.intercepts, self.steps, self.gaps, self.outcome_codes
        coefficients, intercepts, steps, gaps, codes = (array[place] for array in arrays)
        return Solutions(
            self.pairs, coefficients, intercepts, steps, gaps, codes, self.unbeaten[place]
        )

    def set_outcome(self, pairs: int | Array, outcome: Outcome) -> None:
        self.outcome_codes[pairs] = _OUTCOMES.index(outcome)

    @property
    def outcomes(self) -> frozenset[Outcome]:
        codes = np.bincount(self.outcome_codes.ravel()).nonzero()[0]
        return frozenset(_OUTCOMES[code] for code in codes.tolist())

    @property
    def cut_short(self) -> Array:
        """Whether each pair has met a limit."""
        return np.array([outcome in LIMITS for outcome in _OUTCOMES])[self.outcome_codes]

    @property
    def gap(self) -> float:
        if (gap := float(self.gaps.max())) == np.inf:
            not_begun = (self.gaps == np.inf) & (self.steps == 0)
            gap = float(np.where(not_begun, _FIRST_GAP, self.gaps).max())
        return max(0.0, gap)

    def record(self, pair: int, solution: Solution) -> None:
        """All but the coefficients, whose places only the caller knows."""
        self.intercepts[pair], self.steps[pair] = solution.intercept, solution.steps
        self.gaps[pair] = solution.gap
        self.set_outcome(pair, solution.outcome)
        self.weights.pop(pair, None)
        if solution.weights is not None:
            self.weights[pair] = solution.weights

    def exact_fit(
        self, training: TrainingSet, pool: ThreadPool, sigmoids: Array | None = None
    ) -> KernelFit:
        """For solutions on the rows of the training set's operator."""
        pairs, support = self.pairs, self.support()
        weights, intercepts = None, self.intercepts
        if isinstance(training.operator, LinearOperator):
            table = by_pair(self.coefficients[:, support], pairs.labels[support], len(pairs.names))
            weights, intercepts = training.operator.primal_weights(
                table, support, self.weights, intercepts
            )
        model = self.model(
            training.kernel, training.vectors(support, pool), support, intercepts, weights
        )
        return self.fit(model, training.numbers[support], sigmoids)

    def support(self) -> Array:
        """By class."""
        order = self.pairs.order
        return order[np.asarray(self.coefficients.any(axis=0))[order]]

    def model(
        self, kernel: Kernel, vectors: MatrixLike, support: Array, intercepts: Array,
        weights: Matrix | None, *, on_landmarks: bool = False,
    ) -> KernelModel:  # fmt: skip
        pairs, sign = self.pairs, self.pairs.sign
        require_finite(all_finite(intercepts))
        return KernelModel(
            kernel,
            vectors,
            sign * self.coefficients.take(support, axis=1),
            sign * intercepts,
            np.bincount(pairs.labels[support], minlength=len(pairs.names)).astype(np.int32),
            on_landmarks,
            None if weights is None else sign * weights,
        )

    def fit(self, model: KernelModel, support_numbers: Array, sigmoids: Array | None) -> KernelFit:
        return KernelFit(
            model, support_numbers, self.steps.copy(), self.gap, self.outcomes, sigmoids
        )
