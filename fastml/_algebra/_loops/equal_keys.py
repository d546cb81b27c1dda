"""A hash table with linear probing; see `fastml._algebra.equal_keys`."""

from fastml._arrays import Array
from fastml._jit.decorators import inlined, native
from fastml._jit.pointers import at, prefetch

GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)  # Knuth's multiplier, as an int64
_AHEAD = 16  # keys


@inlined
def _slot_of(key: int, bits: int) -> int:
    return ((key ^ key >> 32) * GOLDEN >> (64 - bits)) & ((1 << bits) - 1)


@native
def find_firsts(keys: Array, table: Array, bits: int, firsts: Array) -> None:
    """`table` has 2**bits zeros, more than there are keys. It gets one more than their places."""
    for place in range(len(keys)):
        prefetch(at(table, 0), _slot_of(keys[min(place + _AHEAD, len(keys) - 1)], bits))
        slot = _slot_of(keys[place], bits)
        while table[slot] and keys[table[slot] - 1] != keys[place]:
            slot = (slot + 1) & (len(table) - 1)
        table[slot] = table[slot] or place + 1
        firsts[place] = table[slot] - 1
