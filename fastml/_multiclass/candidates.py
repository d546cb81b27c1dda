"""Predicting one of many classes by testing a candidate, which needs only its own pairs.

A class that beats every other has the most votes. Its pairs hold its own support vectors and a few
of each other class's, so the test costs a fraction of all pairs. A candidate that loses hands over
to the class that beat it by the most.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._arrays import Array, row_blocks
from fastml._kernels.functions import LINEAR
from fastml._kernels.model import KernelModel, pair_of
from fastml._kernels.named import NamedOperator
from fastml._runtime.threads import ThreadPool

_LARGEST_SHARE = 0.55  # of the support vectors, in one candidate's pairs; a row tests about 1.5
_ROWS_PER_COPY = 400  # that repay copying all support vectors once more
_MOST_BYTES = 256 << 20
_TURNS, _FEWEST_ROWS = 3, 16  # the latter for each class, or Python's calls would cost more
_VALUES_AT_ONCE = 1 << 20


def rows_to_repay(model: KernelModel) -> float:
    """The smallest batch for which `Candidates` pay, which may be infinite."""
    (count, features), classes = model.support_vectors.shape, len(model.class_sizes)
    copies = 1 + np.count_nonzero(model.coefficients) / count
    size = 2 * 4 * copies * count * (features + classes)  # in float32, as given and packed
    pays = copies < _LARGEST_SHARE * classes and size <= _MOST_BYTES
    return max(_ROWS_PER_COPY * copies, _FEWEST_ROWS * classes) if pays else np.inf


class _Test(NamedTuple):
    """One class's pairs. `signs` turn their decisions into its leads."""

    sums: KernelModel
    pairs: Array
    signs: Array
    bounds: Array


class Candidates:
    """`error_bounds` gives those of a model's sums, from the sizes of their coefficients."""

    def __init__(
        self, model: KernelModel, error_bounds: Callable[[KernelModel, Array], Array]
    ) -> None:
        classes, table = len(model.class_sizes), model.coefficients_by_pair()
        self._intercepts = model.intercepts  # a user may edit them in place
        labels = np.repeat(np.arange(classes), model.class_sizes)
        self._tests, slots = [], np.arange(classes - 1)
        for own in range(classes):
            pairs, signs = pair_of(np.array(own), slots, classes), np.where(slots < own, -1, 1)
            used = np.union1d((terms := table[pairs]).indices, np.flatnonzero(labels == own))
            vectors, coefficients = model.support_vectors[used], terms[:, used].toarray()
            sizes, zeros = np.array([len(used)]), np.zeros(len(pairs))
            sums = KernelModel(model.kernel, vectors, coefficients, zeros, sizes)
            bounds = error_bounds(sums, np.abs(coefficients).sum(axis=1, dtype=np.float64))
            self._tests.append(_Test(sums, pairs, signs, bounds))
        by_class = np.split(model.support_vectors, model.class_sizes.cumsum()[:-1])
        means = np.array([vectors.mean(axis=0) for vectors in by_class])
        self._means, self._offsets = NamedOperator.of(LINEAR, means), (means * means).sum(1) / 2

    def winners(self, X: Array, pool: ThreadPool) -> Array:
        """For each row, a class that beats all others by more than the bound, or else -1."""
        # The first candidate is the class with the nearest mean.
        candidates = np.concatenate([
            (self._means.block_for(X[part]) - self._offsets).argmax(axis=1)
            for part in row_blocks(len(X), len(self._offsets))
        ])  # fmt: skip
        winners, classes = np.full(len(X), -1), len(self._tests)

        def test(task: tuple[int, Array]) -> None:
            own, rows = task
            sums, pairs, signs, bounds = self._tests[own]
            leads = signs * (sums.decisions(X[rows], ThreadPool(1)) + self._intercepts[pairs])
            winners[rows[(leads > bounds).all(axis=1)]] = own
            slots = leads.argmin(axis=1)
            candidates[rows] = slots + (slots >= own)

        for _ in range(_TURNS):
            if len(left := np.flatnonzero(winners < 0)) < _FEWEST_ROWS * classes:
                break
            tasks = []
            for own, (sums, *_) in enumerate(self._tests):
                rows = left[candidates[left] == own]
                parts = row_blocks(len(rows), len(sums.support_vectors), _VALUES_AT_ONCE)
                tasks += [(own, rows[part]) for part in parts]
            pool.each(test, tasks)
        return winners
