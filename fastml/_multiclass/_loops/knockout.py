"""Finding the class that beats every other, from about two pairs for each class.

Each source of decisions gives a pair's, without its intercept, and positive for its first class.
"""

from math import inf
from typing import NamedTuple

from fastml._algebra._loops.vectors import dot
from fastml._arrays import Array
from fastml._jit.decorators import native, with_compiled_methods
from fastml._jit.pointers import at
from fastml._kernels._loops.pair_sums import pair_of


@with_compiled_methods
class KnownSums(NamedTuple):
    sums: Array  # rows x pairs

    def pair_sum(self, row: int, pair: int, first: int, second: int) -> float:
        return float(self.sums[row, pair])


@with_compiled_methods
class KernelSums(NamedTuple):
    """`values` are rows x support vectors. The rest is as in `KernelModel`."""

    values: Array
    coefficients: Array
    class_starts: Array

    def pair_sum(self, row: int, pair: int, first: int, second: int) -> float:
        starts, count, total = self.class_starts, self.values.shape[1], 0.0
        for side in range(2):
            own, slot = (second, first) if side else (first, second - 1)
            values = at(self.values, row * count + starts[own])
            coefficients = at(self.coefficients, slot * count + starts[own])
            total += dot(values, coefficients, starts[own + 1] - starts[own])
        return total


@with_compiled_methods
class LinearSums(NamedTuple):
    X: Array
    weights: Array  # pairs x features

    def pair_sum(self, row: int, pair: int, first: int, second: int) -> float:
        width = self.X.shape[1]
        return float(dot(at(self.X, row * width), at(self.weights, pair * width), width))


@native
def find_clear_winners(
    source: KnownSums | KernelSums | LinearSums, intercepts: Array, bounds: Array, classes: int,
    winners: Array,
) -> None:  # fmt: skip
    """The class that leads every other by more than that pair's bound, or else -1."""
    sign = -1 if classes == 2 else 1  # for two classes, a model's sign is turned round
    for row in range(len(winners)):
        own, is_clear = 0, True
        # Only the last class standing can have beaten all. It then meets those before it.
        for turn in range(1, 2 * classes):
            other = turn if turn < classes else turn - classes
            if turn >= classes and (other == own or not is_clear):
                break
            first, second = min(own, other), max(own, other)
            pair = pair_of(first, second - 1, classes)
            decision = sign * (source.pair_sum(row, pair, first, second) + intercepts[pair])
            lead = decision if own < other else -decision
            if turn < classes and not lead > 0:
                own, lead, is_clear = other, -lead, True
            is_clear &= bool(bounds[pair] < lead < inf)
        winners[row] = own if is_clear else -1
