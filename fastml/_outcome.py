"""How an iterative solver ended."""

import enum


class Outcome(enum.Enum):
    CONVERGED = "converged"
    MAX_ITER = "reached max_iter"
    STALLED = "stalled"
