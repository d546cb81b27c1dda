"""The loop of `class_probabilities`."""

from math import e, log2

from fastml._algebra._loops.algebra import factor_and_solve
from fastml._arrays import Array
from fastml._jit.decorators import native
from fastml._jit.exponential import exp2
from fastml._jit.pointers import at, lanes
from fastml._jit.simd import VECTOR_BYTES, if_greater, larger, load, smaller, store

LEAST = 1e-7  # for a pair, as in LIBSVM; it keeps logarithms finite
_LOG2_E = log2(e)


@native
def couple(log_odds: Array, chances: Array, form: Array, out: Array) -> None:
    """`chances` is scratch of two rows, each a vector longer than the pairs. `form` is square."""
    wins, losses, classes = at(chances[0], 0), at(chances[1], 0), len(form)
    for row in range(len(out)):
        p = at(out, row * classes)
        for pair in range(log_odds.shape[1]):
            wins[pair] = at(log_odds[row], 0)[pair]
        for pair in range(0, log_odds.shape[1], lanes(wins, VECTOR_BYTES)):
            x = load(wins, pair, VECTOR_BYTES)
            odds = exp2(abs(x), -_LOG2_E)
            more, less = smaller(1 - LEAST, 1.0 / (odds + 1.0)), larger(LEAST, odds / (odds + 1.0))
            store(wins, pair, if_greater(x, 0.0, more, less))
            store(losses, pair, if_greater(x, 0.0, less, more))
        for i in range(classes):
            p[i] = 1.0  # for now, the diagonal
        pair = 0
        for i in range(classes):
            own = p[i]
            for j in range(i + 1, classes):
                # Added ones make the form definite, and keep its minimum.
                form[j, i] = 1 - wins[pair] * losses[pair]
                own, p[j] = own + losses[pair] ** 2, p[j] + wins[pair] ** 2
                pair += 1
            form[i, i], p[i] = own, 1.0
        factor_and_solve(form, classes, p)
