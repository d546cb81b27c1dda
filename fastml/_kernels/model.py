"""A fitted kernel machine, as an immutable record, and its decision values.

Pairs of classes run (0, 1), (0, 2), ..., (1, 2), ... As in LIBSVM, the support vectors are sorted
by class, and one of class i has its coefficient against class j in *slot* j, or j - 1 if j > i.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise, starmap
from typing import ClassVar, cast

import numpy as np
import scipy.sparse as sp

from fastml._algebra._loops.matrices import add_intercepts
from fastml._algebra.linear_scores import LinearScores
from fastml._arrays import (
    Array,
    Matrix,
    MatrixLike,
    UserInput,
    count_rows,
    frozen,
    nonzero_places,
    row_blocks,
    take_rows,
)
from fastml._kernels._loops import pair_sums
from fastml._kernels.functions import LINEAR, Kernel, is_named, require_finite
from fastml._kernels.named import NamedOperator
from fastml._kernels.operator import VALUES_AT_ONCE, KernelOperator
from fastml._kernels.points import packed, padded
from fastml._kernels.supplied import CallableOperator, precomputed_columns
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import CALLING_THREAD, ThreadPool

_FEWEST_ROWS = 24  # per block, to repay reading the support vectors
_WORTH_SPLITTING = 0.5  # of the cost of one product for all pairs
_WORTH_EXPANDING = 0.25  # of the cost of all kernel values, which `predict` may cut by other means
DECISIONS_AT_ONCE = 1 << 21  # 16 MB; a row has one for each pair of classes
_MANY_PAIRS, _CYCLES_PER_PAIR = 45, 10
_BLOCK_ROWS, _BLOCK_DECISIONS = 12, 1 << 18  # for one thread


@dataclass(frozen=True, eq=False)
class KernelModel:
    """For each pair of classes, f(x) = sum of coefficient x K(support vector, x) + intercept.

    Without classes, `class_sizes` has one entry, and each target or label counts as such a pair.
    """

    kernel: Kernel
    support_vectors: UserInput  # for a precomputed kernel, their numbers
    coefficients: Array  # slots x support vectors, unless `has_row_per_pair`
    intercepts: Array
    class_sizes: Array
    on_landmarks: bool = False
    weights: Matrix | None = None  # a linear kernel's, as pairs x features
    has_known_sums: ClassVar[bool] = False  # for the rows that it will be asked about

    def __post_init__(self) -> None:
        classes, count = len(self.class_sizes), count_rows(self.support_vectors)
        pairs, weights = math.comb(classes, 2) or max(1, len(self.coefficients)), self.weights
        if not (
            self.coefficients.shape == (pairs if self.has_row_per_pair else classes - 1, count)
            and self.intercepts.shape == (pairs,)
            and self.class_sizes.sum() == count
            and self.class_sizes.min() >= 0
            and self.kernel.degree >= 0
            and (weights is None or weights.shape == (pairs, self.support_vectors.shape[1]))
        ):
            raise ValueError(
                "The model is damaged: its support vectors, their numbers by class, the dual "
                "coefficients and the intercepts do not agree."
            )
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray) or sp.issparse(value):
                object.__setattr__(self, name, frozen(value))

    @property
    def has_row_per_pair(self) -> bool:
        return self.on_landmarks or len(self.class_sizes) == 1

    def decisions(self, X: MatrixLike, pool: ThreadPool) -> Array:
        """Rows x pairs, for validated rows."""
        require_finite(add_intercepts(out := self._sums(X, pool), self.intercepts))
        return out

    def answers(self, answer: Callable[[Array], Array], X: MatrixLike, pool: ThreadPool) -> Array:
        """What `answer` makes of the rows' decisions, which are never all held at once.

        With many pairs it is much of the work, so each thread then takes whole blocks.
        """
        rows, pairs, answers = count_rows(X), len(self.intercepts), {}
        by_blocks = rows > _BLOCK_ROWS and pairs >= _MANY_PAIRS and self.is_sum_by_class
        if not by_blocks and rows * pairs <= DECISIONS_AT_ONCE:
            return answer(self.decisions(X, pool))

        def work(share: slice, own: ThreadPool, size: int) -> None:
            for part in row_blocks(share.stop - share.start, pairs, size):
                some = slice(top := share.start + part.start, share.start + part.stop)
                answers[top] = answer(self.decisions(take_rows(X, some), own))

        if by_blocks and self._operator.thread_safe:
            size = min(max(_BLOCK_DECISIONS, _BLOCK_ROWS * pairs), DECISIONS_AT_ONCE)
            cycles = self._cycles_for_all_pairs + self.coefficients.shape[1] * self._operator.cycles
            pool.over_rows(partial(work, own=CALLING_THREAD, size=size), rows, cycles, _BLOCK_ROWS)
        else:
            work(slice(0, rows), pool, DECISIONS_AT_ONCE)
        return np.concatenate([answers[top] for top in sorted(answers)])

    @cached_property
    def is_sum_by_class(self) -> bool:
        """Whether all pairs share one set of kernel values, in which each class has its part."""
        is_special = self.has_row_per_pair or self.has_known_sums or self.weights is not None
        is_shared = len(self.intercepts) > 1 and self.coefficients.size
        return bool(is_shared and not (is_special or self.is_expanded or self._pair_models))

    @cached_property
    def is_expanded(self) -> bool:
        """Whether each pair's sum is one polynomial that is much quicker to evaluate."""
        if self.has_known_sums or not self.coefficients.size or not self._operator.expansion:
            return False
        cycles = len(self.intercepts) * self._operator.expansion.row_cycles
        return cycles <= _WORTH_EXPANDING * self._operator.column_count * self._operator.cycles

    @cached_property
    def class_starts(self) -> Array:
        return np.append(0, np.cumsum(self.class_sizes, dtype=np.int64))

    @cached_property
    def contiguous_coefficients(self) -> Array:
        return frozen(np.ascontiguousarray(self.coefficients))

    def with_kernel_values(
        self, use: Callable[[Array, slice], None], cycles: float, X: UserInput, pool: ThreadPool
    ) -> None:
        """Call `use` on blocks of rows x support vectors. It takes so many cycles for each row."""
        if self._operator.takes_directly(X):
            use(self._operator.block_for(X), slice(0, len(X)))
            return
        for part, operator in self._operator.with_rows(X):
            _use_in_blocks(use, cycles, part, operator, pool)

    def coefficients_by_pair(self) -> sp.csr_array:
        if self.has_row_per_pair:
            return sp.csr_array(self.coefficients)
        labels = np.repeat(np.arange(classes := len(self.class_sizes)), self.class_sizes)
        return by_pair(self.coefficients, labels, classes)

    def _sums(self, X: MatrixLike, pool: ThreadPool) -> Array:
        if self.weights is not None:
            return self._linear_scores(X)
        out = np.zeros((count_rows(X), len(self.intercepts)))
        if self.is_expanded:
            cast(NamedOperator, self._operator).add_polynomials_for(X, self._polynomials, out, pool)
        elif self.coefficients.size and len(self.intercepts) == 1:
            self._operator.add_product_for(X, self._padded_coefficients, out.reshape(-1), pool)
        elif self.coefficients.size and self._pair_models:
            for pair, model in enumerate(self._pair_models):
                out[:, pair] = model._sums(X, pool)[:, 0]
        elif self.coefficients.size:
            add = partial(self._add_decisions, out)
            self.with_kernel_values(add, self._cycles_for_all_pairs, X, pool)
        return out

    def _add_decisions(self, out: Array, values: Array, rows: slice) -> None:
        if self.has_row_per_pair:
            out[rows] += self._coefficient_products.block_for(values)
        else:
            pair_sums.add_decisions(values, self._packed_coefficients, self.class_starts, out[rows])

    @property
    def _cycles_for_all_pairs(self) -> float:
        return self.coefficients.size / 8 + _CYCLES_PER_PAIR * len(self.intercepts)

    @cached_property
    def _linear_scores(self) -> LinearScores:
        assert self.weights is not None
        return LinearScores(self.weights)

    @cached_property
    def _operator(self) -> KernelOperator:
        kind, vectors = self.kernel.kind, self.support_vectors
        if is_named(kind):
            return NamedOperator.of(self.kernel, vectors)
        return CallableOperator(kind if callable(kind) else precomputed_columns, vectors, vectors)

    @cached_property
    def _pair_models(self) -> "list[KernelModel]":
        """One for each pair, if a narrow kernel lets their products skip enough. Else none."""
        slots, count = self.coefficients.shape
        if self.has_row_per_pair or slots * self._operator.cost_share > _WORTH_SPLITTING:
            return []
        models, table = [], self.coefficients_by_pair()
        for pair in range(len(self.intercepts)):
            own = table[[pair]]
            vectors, sizes = self.support_vectors[own.indices], np.array([own.nnz])
            models.append(KernelModel(self.kernel, vectors, own.data[None], np.zeros(1), sizes))
        cost = sum(m.coefficients.size * m._operator.cost_share for m in models)
        return models if cost < _WORTH_SPLITTING * count else []

    @cached_property
    def _polynomials(self) -> Array:
        """Pairs x terms."""
        expansion, table = self._operator.expansion, self.coefficients_by_pair()
        assert expansion
        columns, spans = table.indices.astype(np.int64), starmap(slice, pairwise(table.indptr))
        return np.array(
            [expansion.coefficients(columns[own], table.data[own], CALLING_THREAD) for own in spans]
        )

    @cached_property
    def _padded_coefficients(self) -> Array:
        return padded(self.coefficients[0], self._operator.dtype)

    @cached_property
    def _packed_coefficients(self) -> Array:
        table = self.contiguous_coefficients
        return packed(table, np.arange(len(table)), CALLING_THREAD)

    @cached_property
    def _coefficient_products(self) -> KernelOperator:
        """A matrix product without BLAS's threads, which rounds alike for any batch."""
        return NamedOperator.of(LINEAR, self.contiguous_coefficients)


def _use_in_blocks(
    use: Callable[[Array, slice], None], cycles: float, rows: slice, operator: KernelOperator,
    pool: ThreadPool,
) -> None:  # fmt: skip
    """The operator has only these rows."""
    first, count, columns = rows.start, rows.stop - rows.start, operator.column_count
    height = max(_FEWEST_ROWS, VALUES_AT_ONCE // columns)

    def work(share: slice) -> None:
        space = np.empty((min(height, share.stop - share.start), columns), operator.dtype)
        for top in range(share.start, share.stop, height):
            stop = min(top + height, share.stop)
            operator.fill(np.arange(top, stop), None, values := space[: stop - top], CALLING_THREAD)
            use(values, slice(first + top, first + stop))

    if operator.thread_safe:
        pool.over_rows(work, count, columns * operator.cycles + cycles)
    else:
        work(slice(0, count))


@dataclass(frozen=True)
class KernelFit:
    """What a solver returns. With two classes, the model is positive for the second."""

    model: KernelModel
    support: Array  # the support vectors' numbers among the training rows
    iterations: Array  # for each pair
    gap: float  # the largest of any pair
    outcomes: frozenset[Outcome]
    sigmoids: Array | None = None  # each pair's slope and offset, for its first class's log-odds


def pair_of(own: Array, slot: Array, classes: int) -> Array:
    """The pair in which a row of class `own` has its coefficient in `slot`."""
    i, j = np.minimum(own, slot), np.maximum(own, slot + 1)
    return i * (2 * classes - i - 1) // 2 + j - i - 1


def by_pair(coefficients: Array, labels: Array, classes: int) -> sp.csr_array:
    """From slots x rows to pairs x rows."""
    slots, rows = np.divmod(nonzero_places(coefficients), max(1, coefficients.shape[1]))
    classes = max(2, classes)
    places = pair_of(labels[rows], slots, classes), rows
    return sp.csr_array((coefficients[slots, rows], places), (math.comb(classes, 2), len(labels)))
