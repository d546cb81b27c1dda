"""Many tiny classification problems in one call; in Python, each would cost more than it takes."""

from typing import Any

from fastml._native.jit import native
from fastml._native.memory import at, lanes
from fastml._native.selection import intercept, survey
from fastml._native.smo import optimise
from fastml._native.variables import Variables
from fastml._native.vectors import VECTOR_BYTES


@native
def solve_each(
    matrix: Any, rows: Any, variables: Variables, starts: Any, tol: float, steps_per_row: int,
    block: Any, work: Any, counting: Any, moved: Any, results: Any,
) -> None:  # fmt: skip
    """Problem k has the variables `starts[k] : starts[k + 1]`, on those `rows` of `matrix`.

    `counting` is 0, 1, 2, ... `results[k]` gets the intercept, the steps and the exact gap.
    """
    width, moves, gains, losses = lanes(matrix, VECTOR_BYTES), work[0], work[1], work[2]
    for k in range(len(results)):
        start, stop = starts[k], starts[k + 1]
        size, own = stop - start, at(rows, start)
        pitch = (size + width - 1) // width * width
        for i in range(size):
            source, line = at(matrix, own[i] * matrix.shape[1]), at(block, i * pitch)
            for j in range(size):
                line[j] = source[own[j]]
        alpha, gradient, low, high, epsilon = variables
        local = Variables(
            alpha[start:stop], gradient[start:stop], low[start:stop], high[start:stop], epsilon
        )
        steps, count, _ = optimise(
            block, local, counting[:size], work[3:], 0.0, tol, steps_per_row * size, moved, moves
        )
        slopes = at(gradient, start)
        for i in range(count):
            line, move = at(block, moved[i] * pitch), moves[i]
            for j in range(size):
                slopes[j] -= move * line[j]
        top, bottom, _, _ = survey(local, gains, losses)
        results[k, 0], results[k, 1], results[k, 2] = intercept(local), steps, top - bottom
