"""Finding repeated numbers without sorting them all."""

import numpy as np

from fastml._algebra._loops.equal_keys import GOLDEN, find_firsts
from fastml._arrays import Array

_SORTED_KEYS = 100_000  # the least in a sample


def first_equal(keys: Array) -> Array:
    """For each of some 64-bit numbers, the place of the first that has the same bits."""
    bits, firsts = 1 + len(keys).bit_length(), np.empty(len(keys), np.int64)
    find_firsts(keys.view(np.int64), np.zeros(1 << bits, np.int64), bits, firsts)
    return firsts


def repeated_share(keys: Array) -> float:
    """Of the keys, about the share that equal an earlier one.

    Many keys are sampled twice. Sampling by value keeps groups of repeats whole, but may miss a few
    large groups. Sampling by place finds those.
    """
    samples, step = [keys], max(1, len(keys) // _SORTED_KEYS)
    if step > 1:
        hashes = (keys.view(np.int64) * GOLDEN).view(np.uint64)
        samples = [keys[::step], keys.compress(hashes < (1 << 64) // step)]
    repeats = max(np.count_nonzero(own[1:] == own[:-1]) for own in map(np.sort, samples))
    return int(repeats) * step / len(keys)
