"""Operations on runs of values, given as pointers."""

from fastml._arrays import Array
from fastml._jit.decorators import helper, inlined
from fastml._jit.pointers import Pointer, lanes
from fastml._jit.simd import VECTOR_BYTES, filled, keep_scalar, load, multiply_add, store, total


@helper
def dot(a: Pointer, b: Pointer, count: int) -> float:
    width = lanes(a, VECTOR_BYTES)
    whole, sums = count - count % width, filled(a, 0.0, VECTOR_BYTES)
    for k in range(0, whole, width):
        sums = multiply_add(load(a, k, VECTOR_BYTES), load(b, k, VECTOR_BYTES), sums)
    result = total(sums)
    for k in range(whole, count):
        result += a[k] * b[k]
    return result


@inlined
def copy(source: Pointer, target: Pointer, count: int) -> None:
    step = lanes(source, VECTOR_BYTES)
    whole = count - count % step
    for i in range(0, whole, step):
        store(target, i, load(source, i, VECTOR_BYTES))
    for i in range(whole, count):
        keep_scalar()
        target[i] = source[i]


@inlined
def list_nonzero(values: Array | Pointer, start: int, stop: int, places: Pointer) -> int:
    """Without a branch, which could not be predicted. Returns how many places it has listed."""
    count = 0
    for place in range(start, stop):
        places[count] = place
        count += values[place] != 0
    return count


@helper
def add_multiple(target: Pointer, factor: float, source: Pointer, count: int) -> None:
    for k in range(count):
        target[k] += factor * source[k]
