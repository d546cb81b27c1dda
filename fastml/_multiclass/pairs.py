"""The binary problems of one model, and the one driver that runs them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastml._arrays import Array, row_blocks
from fastml._runtime.clock import now
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import CALLING_THREAD, ThreadPool

MOST_SINGLE_ROW_CLASSES = 2048  # two million pairs; more than this is a regression target
_BYTES_PER_PAIR = 160  # for its place in the rows, and its results
_PAIRS_AT_ONCE = 4096  # that share the time left


def _by_class(labels: Array, classes: int, pool: ThreadPool) -> tuple[Array, Array]:
    """The rows that have a class, in its order. Also a zero, and where each class ends."""
    bounds = np.arange(-1, classes, dtype=np.min_scalar_type(-1 - classes))

    def sort(part: slice) -> tuple[Array, Array]:
        short = labels[part].astype(bounds.dtype)  # NumPy then sorts by counting
        order = short.argsort(kind="stable")
        ends = short.searchsorted(bounds, "right", order)
        return part.start + order[ends[0] :], ends - ends[0]

    if len(parts := pool.in_parts(sort, len(labels))) == 1:
        return parts[0]
    runs = [order[ends[own] : ends[own + 1]] for own in range(classes) for order, ends in parts]
    return pool.concatenate(runs), np.sum([ends for _, ends in parts], axis=0)


class ClassPairs:
    """One against one, in the order of `fastml._kernels.model`. A negative label takes no part.

    A pair's function is positive for its first class. A model without classes is one such pair,
    with every row on its first side. `order` lists the rows by class. `spans[pair, side]` is a
    class's first place in it, its number of rows, and its slot.
    """

    def __init__(self, labels: Array, names: Array, pool: ThreadPool = CALLING_THREAD) -> None:
        self.labels, self.names, self.slots = labels, names, max(1, len(names) - 1)
        classes = np.arange(self.slots + 1)
        self.order, ends = _by_class(labels, len(classes), pool)
        self.sizes = ends[1:] - ends[:-1]
        self.classes = np.array((classes[:, None] < classes).nonzero()).T
        self.spans = np.empty((len(self.classes), 2, 3), np.int64)
        self.spans[..., 0] = ends[self.classes]
        self.spans[..., 1] = self.sizes[self.classes]
        self.spans[..., 2] = self.classes[:, ::-1] - (1, 0)
        self.lengths = self.spans[:, 0, 1] + self.spans[:, 1, 1]

    @classmethod
    def single(cls, rows: int, title: str) -> "ClassPairs":
        return cls(np.zeros(rows, np.intp), np.array([title]))

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def has_classes(self) -> bool:
        return len(self.names) > 1

    @property
    def sign(self) -> int:
        """Of a fitted model against its pairs: for two classes, scikit-learn turns it round."""
        return -1 if len(self.names) == 2 else 1

    def title(self, pair: int) -> str:
        if not self.has_classes:
            return str(self.names[0])
        first, second = self.names[self.classes[pair]].tolist()
        return f"classes {first!r} and {second!r}"

    def members(self) -> list[Array]:
        """Each class's rows."""
        return np.split(self.order, self.sizes.cumsum()[:-1])

    def rows_of(self, pair: int, pool: ThreadPool = CALLING_THREAD) -> Array:
        (first, count, _), (other, other_count, _) = self.spans[pair].tolist()
        return pool.concatenate(
            [self.order[first : first + count], self.order[other : other + other_count]]
        )

    def signs_of(self, pair: int, rows: Array) -> Array:
        return np.where(self.labels[rows] == self.classes[pair, 0], 1.0, -1.0)

    def cells(self, pair: int, rows: Array) -> tuple[Array, Array]:
        """Where these rows of the pair lie in a table of slots x rows."""
        first, second = self.classes[pair].tolist()
        return np.where(self.labels[rows] == first, second - 1, first), rows

    def clear(self, pair: int, table: Array) -> None:
        """Set all of the pair's cells to zero."""
        for first, count, slot in self.spans[pair].tolist():
            table[slot][self.order[first : first + count]] = 0


class ClassCosts(NamedTuple):
    """For rows that lie in parts: all `names` in y, and each one's C, which may be zero."""

    names: Array
    costs: Array

    @property
    def kept(self) -> Array:
        return self.names[self.costs > 0]

    def signs(self, pairs: ClassPairs, pair: int) -> Array:
        """For each of `names`: 1 or -1 in this pair of the kept classes, and otherwise 0."""
        signs = np.zeros(len(self.names))
        signs[np.flatnonzero(self.costs)[pairs.classes[pair]]] = 1, -1
        return signs


def require_room_for_pairs(classes: int, rows: int, coefficients: int) -> None:
    if classes > MOST_SINGLE_ROW_CLASSES and rows < 2 * classes:
        raise ValueError(
            f"y has {classes:,} classes in {rows:,} rows, which looks like a regression target: "
            f"use SVR. Over {MOST_SINGLE_ROW_CLASSES:,} classes need two rows each on average, "
            "because every pair of classes gets a machine of its own."
        )
    require_memory(
        _BYTES_PER_PAIR * math.comb(classes, 2) + 3 * 8 * coefficients,
        f"A machine for each pair of {classes:,} classes",
        "LinearSVC needs only one for each class. For a numeric target, use SVR.",
    )


def solve_pairs(
    solve: Callable[[int, ThreadPool], bool], pairs: Sequence[int] | Array, pool: ThreadPool,
    at_once: int = 1,
) -> None:  # fmt: skip
    """Call `solve(pair, pool)` with a share of the threads and of the time that is left.

    It returns whether its time ran out, and is then called again if others have left some. Every
    pair gets at least a step, unless even that takes well past the deadline.
    """
    last_start = pool.last_start

    def unless_late(pair: int, share: ThreadPool) -> bool:
        return now() < last_start and solve(pair, share)

    for part in row_blocks(len(pairs), 1, _PAIRS_AT_ONCE):
        if now() < last_start:
            pool.share_out(unless_late, list(map(int, pairs[part])), at_once)
