"""See `fastml._algebra.places`. Values are moved as 64-bit integers, so one loop serves all."""

from fastml._arrays import Array
from fastml._jit.pointers import at
from fastml._runtime._loops.sharing import Part, shared


@shared
def move(part: Part, vector: Array, places: Array, values: Array, to_vector: bool) -> None:
    whole, some = at(vector, 0), at(values, 0)
    for k in range(part[0], part[1]):
        if to_vector:
            whole[at(places, 0)[k]] = some[k]
        else:
            some[k] = whole[at(places, 0)[k]]
