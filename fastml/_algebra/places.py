"""Reading and writing listed places of a vector, on the threads of a pool.

The vectors are contiguous and writable, with 64-bit numbers. No place is negative.
"""

import numpy as np

from fastml._algebra._loops.places import move
from fastml._arrays import Array
from fastml._runtime.threads import ThreadPool

_CYCLES = 4  # for one of many rising places


def take(vector: Array, places: Array, pool: ThreadPool, out: Array | None = None) -> Array:
    """vector[places]"""
    out = np.empty(len(places), vector.dtype) if out is None else out
    _move(vector, places, out, False, pool)
    return out


def put(vector: Array, places: Array, values: Array, pool: ThreadPool) -> None:
    """vector[places] = values, for distinct places and values of the vector's type."""
    _move(vector, places, values, True, pool)


def _move(vector: Array, places: Array, values: Array, to_vector: bool, pool: ThreadPool) -> None:
    assert vector.itemsize == values.itemsize == 8
    assert len(values) == len(places)
    arguments = vector.view(np.int64), places, values.view(np.int64), to_vector
    pool.run(move, arguments, len(places), _CYCLES)
