"""The records that go into the dual solver and come out of it."""

from dataclasses import dataclass

from fastml._arrays import Array
from fastml._outcome import Outcome


@dataclass
class Problem:
    """The dual of `fastml._native.variables` on some of the kernel's rows, with sum(a) = 0."""

    rows: Array
    linear: Array
    low: Array
    high: Array
    epsilon: float = 0.0


@dataclass
class Settings:
    tol: float
    max_iter: int  # -1 for no limit
    shrinking: bool
    cache_bytes: int
    verbose: bool


@dataclass
class Solution:
    """The model f(x) = sum of coefficients[i] K(rows[i], x) + intercept, and how it was reached."""

    rows: Array
    coefficients: Array
    intercept: float
    steps: int
    gap: float
    outcome: Outcome
