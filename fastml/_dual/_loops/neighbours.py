"""The selection of `fastml._dual.neighbours`."""

from math import inf
from typing import NamedTuple

from fastml._arrays import Array
from fastml._dual._loops.selection import Ranking, intercept, list_largest
from fastml._dual._loops.variables import Variables
from fastml._jit.concurrency import atomic_add
from fastml._jit.decorators import as_helper, native
from fastml._jit.pointers import at, lanes
from fastml._jit.simd import (
    VECTOR_BYTES,
    filled,
    first_lane,
    if_greater,
    lanes_above,
    load,
    store,
    total,
)
from fastml._kernels._loops import boxed
from fastml._kernels._loops.dense import pack
from fastml._runtime._loops.sharing import Part, shared

CENTRES, _FAINTEST = 3, 1e-6  # of a set; the latter is a neighbour's kernel value
_URGENT = 0.3  # of the worst violation; a set around a milder one does not repay its block
_add_products = as_helper(boxed.add_products)


class Lists(NamedTuple):
    """List k is `items[k, : sizes[k]]`."""

    items: Array
    sizes: Array


class Search(NamedTuple):
    """For the variables that are nearest to each list of centres, and nearly violate the level.

    `closeness` and `scratch` have an item for each task. Each set is claimed from `claimed[0]`.
    """

    gains: Array
    losses: Array
    level: float
    slack: float
    closeness: Array
    scratch: Array
    claimed: Array


@shared
def list_worst(
    part: Part, variables: Variables, sides: tuple[Ranking, Ranking], worst: Lists, sample: Array,
    scratch: Array, level: Array,
) -> None:  # fmt: skip
    """Two tasks list the worst risers and fallers. The third finds the intercept of a sample."""
    alpha, gradient, low, high, epsilon = variables
    for task in range(part[0], part[1]):
        if task < len(sides):
            worst.sizes[task] = list_largest(
                sides[task], sides[0].values, sides[1].values, worst.items[task], scratch[task]
            )
            continue
        for k in range(sample.shape[1]):
            v = k * len(alpha) // sample.shape[1]
            sample[0, k], sample[1, k] = alpha[v], gradient[v]
            sample[2, k], sample[3, k] = low[v], high[v]
        level[0] = intercept(Variables(sample[0], sample[1], sample[2], sample[3], epsilon))


@native
def rank(
    worst: Lists, gains: Array, losses: Array, level: float, ranked: Array, excess: Array
) -> tuple[int, int, int]:
    """Put both lists in `ranked`, by falling `excess` over the level. Spoils the lists.

    `excess` has a second row as scratch, and room for a vector more. Returns their length, the
    best riser and the best faller.
    """
    count, unsorted = 0, at(excess[1], 0)
    for side in range(2):
        for k in range(worst.sizes[side]):
            v = at(worst.items, 0)[count] = worst.items[side, k]
            unsorted[count], ranked[count] = max(gains[v] - level, level - losses[v]), -1
            count += 1
    store(unsorted, count, filled(excess, -inf, VECTOR_BYTES))
    riser = faller = worst.items[0, 0]
    for k in range(count):  # counting has no branch to mispredict
        v, own, above = at(worst.items, 0)[k], unsorted[k], filled(excess, 0.0, VECTOR_BYTES)
        for first in range(0, count, lanes(excess, VECTOR_BYTES)):
            above = above + if_greater(load(unsorted, first, VECTOR_BYTES), own, 1.0, 0.0)
        place = int(total(above))
        while ranked[place] >= 0:  # a tie
            place += 1
        ranked[place], excess[0, place] = v, own
        riser = v if gains[v] > gains[riser] else riser
        faller = v if losses[v] < losses[faller] else faller
    return count, riser, faller


@shared
def find_first_neighbours(part: Part, block: Array, firsts: Array) -> None:
    """In a kernel block with padded rows. A point is its own neighbour."""
    for row in range(part[0], part[1]):
        firsts[row] = row
        for column in range(0, row, lanes(block, VECTOR_BYTES)):
            near = lanes_above(load(at(block[row], 0), column, VECTOR_BYTES), _FAINTEST)
            if near:
                firsts[row] = min(row, column + first_lane(near))
                break


@native
def deal_clusters(points: Array, excess: Array, firsts: Array, centres: Lists) -> int:
    """Each point joins its first neighbour's cluster. `firsts` becomes the number of its set.

    Returns the number of sets, each of which gets the points that began its first clusters.
    """
    urgent = 0
    for k in range(len(firsts)):
        urgent += (firsts[k] == k) & (excess[k] >= _URGENT * excess[0])
    count, clusters = min(len(centres.sizes), max(1, urgent)), 0
    for k in range(len(firsts)):
        if firsts[k] < k:
            firsts[k] = firsts[firsts[k]]
            continue
        own = firsts[k] = clusters % count
        if clusters < count * CENTRES:
            centres.items[own, clusters // count] = points[k]
            centres.sizes[own] = clusters // count + 1
        clusters += 1
    return count


@native
def list_closest(search: Search, task: int, near: Lists, own: int) -> None:
    """Fill the list `own` from the task's closeness."""
    gains, losses, level, slack, closeness, scratch, _ = search
    ranking = Ranking(closeness[task], 1.0, _FAINTEST, CENTRES + 1.0, level, slack)
    near.sizes[own] = list_largest(ranking, gains, losses, near.items[own], scratch[task])


@shared
def list_neighbours(
    part: Part, search: Search, centres: Lists, near: Lists, product: boxed.Product
) -> None:
    """A variable's closeness to a set is the sum of its kernel values with the set's centres."""
    formula, reach, boxes, chosen, points, panels, ones = product
    for task in range(part[0], part[1]):
        sums = boxed.Side(not ones.is_summed, ones.weights, search.closeness[task])
        while True:
            own = atomic_add(at(search.claimed, 0), 0, 1)
            if own >= len(near.sizes):
                break
            for v in range(len(sums.sums)):
                at(sums.sums, 0)[v] = 0.0
            loose = boxed.Loose(points, centres.items[own][: centres.sizes[own]], panels[own])
            pack((0, 1, 0), points, loose.rows, loose.panels)
            _add_products((0, len(chosen), 0), formula, reach, boxes, chosen, sums, loose, ones)
            list_closest(search, task, near, own)


@native
def fill_sets(
    pair: tuple[int, int], near: Lists, ranked: Array, numbers: Array, quota: int, is_taken: Array,
    sets: Lists,
) -> int:  # fmt: skip
    """The worst pair, the neighbours, and `quota` ranked variables. None goes to two sets.

    The sets start empty, and `near` is spoilt. Returns how many are not left empty.
    """
    items, sizes = sets
    for v in pair:
        items[0, sizes[0]] = v
        sizes[0], is_taken[v] = sizes[0] + 1 - is_taken[v], True
    for own in range(len(near.sizes)):
        size = sizes[own]
        for k in range(near.sizes[own]):
            v = items[own, size] = near.items[own, k]
            size, is_taken[v] = size + 1 - is_taken[v], True
        sizes[own], near.sizes[own] = size, 0
    for k in range(len(ranked)):
        v, own = ranked[k], numbers[k]
        if near.sizes[own] < quota:
            items[own, sizes[own]] = v
            sizes[own], is_taken[v] = sizes[own] + 1 - is_taken[v], True
        near.sizes[own] += 1
    count = 0
    for own in range(len(near.sizes)):
        for k in range(sizes[own] * (count < own)):
            items[count, k] = items[own, k]
        sizes[count] = sizes[own]
        count += sizes[own] > 0
    return count
