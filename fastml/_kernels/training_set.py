"""The rows of an exact fit, with the operator that the solver sees them through."""

import warnings
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from fastml._arrays import Array, Matrix, UserInput, count_rows, thinned
from fastml._kernels.functions import Kernel, is_named
from fastml._kernels.linear import LinearOperator
from fastml._kernels.named import NamedOperator
from fastml._kernels.operator import KernelOperator
from fastml._kernels.supplied import PROBED_ROWS, CallableOperator, PrecomputedOperator
from fastml._kernels.tables import fastest_form, gathered_rows
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import CALLING_THREAD, ThreadPool

_ASYMMETRY = 1e-4  # of the largest value; float32 rounding stays below it
_BYTES_PER_ROW = 250  # of the solver's vectors


def require_room_for_exact_fit(X: Matrix, advice: str) -> None:
    # A float64 copy or else the support vectors, and a float32 copy that is also packed or indexed.
    size = X.size * (20 if sp.issparse(X) else 16) + _BYTES_PER_ROW * X.shape[0]
    require_memory(size, f"An exact kernel fit on {X.shape[0]:,} x {X.shape[1]:,} values", advice)


@dataclass(frozen=True)
class TrainingSet:
    """Row i of the operator is row `numbers[i]` of X."""

    kernel: Kernel
    X: UserInput
    numbers: Array
    operator: KernelOperator

    @classmethod
    def of(
        cls, kernel: Kernel, X: UserInput, numbers: Array, pool: ThreadPool, *, centred: bool
    ) -> "TrainingSet":
        """`centred` allows what `LinearOperator` describes."""
        if kernel.kind == "precomputed":
            return cls(kernel, X, numbers, PrecomputedOperator(X, numbers))
        used = X if len(numbers) == count_rows(X) else gathered_rows(X, numbers, pool)
        if callable(kernel.kind):
            return cls(kernel, X, numbers, CallableOperator(kernel.kind, used, used))
        if kernel.kind == "linear":
            return cls(kernel, X, numbers, LinearOperator.for_training(used, pool, centred=centred))
        return cls(kernel, X, numbers, NamedOperator.of(kernel, fastest_form(used), pool))

    def vectors(self, rows: Array, pool: ThreadPool) -> UserInput:
        """These rows of the operator, as a `KernelModel` keeps them."""
        numbers = self.numbers[rows]
        return (
            numbers if self.kernel.kind == "precomputed" else gathered_rows(self.X, numbers, pool)
        )

    def warn_if_asymmetric(self) -> None:
        if is_named(kind := self.kernel.kind):
            return
        rows = np.arange(len(self.numbers))
        sample = thinned(rows, PROBED_ROWS) if callable(kind) else thinned(rows)
        values = self.operator.block(sample, sample, CALLING_THREAD)[:, : len(sample)]
        if np.abs(values - values.T).max() > _ASYMMETRY * np.abs(values).max():
            warnings.warn(
                "The kernel matrix is not symmetric, so the fitted model is not a true SVM.",
                stacklevel=2,
            )
