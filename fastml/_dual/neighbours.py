"""Working sets for a narrow kernel, whose worst violators are too far apart to act on each other.

Most of such a set is the neighbours of a few violators, and the rest keeps its sum in balance.
"""

import numpy as np

from fastml._arrays import Array
from fastml._dual._loops.selection import NEARLY_VIOLATING
from fastml._dual.active_set import ActiveSet

_SIZE = 1008  # not a power of two, whose rows would all fall in the same cache sets
_WORST_SHARE = 0.1  # its part from elsewhere
_MOST_CENTRES, _FAINTEST = 8, 1e-6  # the latter is a neighbour's kernel value


def select_neighbours(active: ActiveSet, size: int) -> Array:
    size, rows, least = min(size, _SIZE), active.kernel_rows, -NEARLY_VIOLATING * active.gap
    # So many variables are free that this takes no sample, and leaves the violations as they are.
    worst = active.select_worst(int(size * _WORST_SHARE), np.empty(0, np.int64))
    centres = worst[np.argsort(-active.excess(worst), kind="stable")]
    room = size - len(worst)
    is_taken = np.zeros(active.size, bool)
    for _ in range(_MOST_CENTRES):
        if room < _WORST_SHARE * size:
            break
        if not len(centres := centres[~is_taken[centres]]):  # all of the worst lie together
            centres = np.where(is_taken, -np.inf, active.excess()).argmax(0, keepdims=True)
            if active.excess(centres)[0] < least:
                break
        closeness = np.zeros(active.size)
        rows.add_uncached_product(rows.rows[centres[:1]], np.ones(1), closeness)
        near = np.flatnonzero(closeness > _FAINTEST)
        near = near[(active.excess(near) >= least) & ~is_taken[near]]
        if len(near) > room:
            near = near[np.argpartition(-closeness[near], room)[:room]]
        is_taken[near], room = True, room - len(near)
    is_taken[worst] = True
    return np.flatnonzero(is_taken)
