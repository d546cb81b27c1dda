"""Finding repeated numbers without sorting them."""

import numpy as np

from fastml._algebra._loops.equal_keys import find_firsts
from fastml._arrays import Array


def first_equal(keys: Array) -> Array:
    """For each of some 64-bit numbers, the place of the first that has the same bits."""
    bits, firsts = 1 + len(keys).bit_length(), np.empty(len(keys), np.int64)
    find_firsts(keys.view(np.int64), np.zeros(1 << bits, np.int64), bits, firsts)
    return firsts
