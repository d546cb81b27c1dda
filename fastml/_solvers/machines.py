"""Classification and regression, each stated as dual problems."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fastml._arrays import Array
from fastml._kernels.matrix import KernelMatrix
from fastml._solvers.dual import DualSolver, Watcher, memory_needed
from fastml._solvers.duplicates import Duplicates
from fastml._solvers.hard_margin import HardMargin
from fastml._solvers.problem import Problem, Settings, Solution
from fastml._solvers.progress import Progress
from fastml._solvers.small_pairs import solve_small_pairs
from fastml._threads import Team

_ROWS_WORTH_THREADS = 500  # smaller pairs spend their time in Python, where threads only queue


def solve_pairs(
    kernel: KernelMatrix, labels: Array, bounds: Array, names: Sequence[object],
    settings: Settings, team: Team,
) -> list[Solution]:  # fmt: skip
    """One classifier per pair of classes, positive for the pair's first.

    With y = +1 or -1:  maximise y.a - a.K.a / 2,  0 <= y a <= bounds,  sum(a) = 0.
    Infinite bounds ask for a hard margin; rows with a bound of zero take no part.
    """
    pairs = list(combinations(range(len(names)), 2))

    def title_of(pair: tuple[int, int]) -> str:
        return f"classes {names[pair[0]]!r} and {names[pair[1]]!r}"

    batch_progress = Progress("") if settings.verbose else None
    solutions = solve_small_pairs(kernel, labels, bounds, len(names), settings, team)
    if batch_progress:
        for pair, solution in solutions.items():
            batch_progress.title = title_of(pair)
            batch_progress.finish(solution)
    if len(solutions) == len(pairs):
        return list(solutions.values())

    duplicates = Duplicates(kernel, labels, bounds)
    used = np.flatnonzero(duplicates.bounds)
    members = [used[labels[used] == label] for label in range(len(names))]
    hard = bool(np.isinf(bounds).any())

    def solve(pair: tuple[int, int], share: Team) -> None:
        sides = members[pair[0]], members[pair[1]]
        title = title_of(pair)
        rows, signs = np.concatenate(sides), np.ones(len(sides[0]) + len(sides[1]))
        signs[len(sides[0]) :] = -1
        margin = HardMargin(kernel, sides, title, share) if hard else None
        box = signs * (margin.bound if margin else duplicates.bounds[rows])
        problem = Problem(rows, signs, np.minimum(box, 0), np.maximum(box, 0))
        solutions[pair] = _solve(kernel, problem, settings, share, duplicates, title, margin)

    def size(pair: tuple[int, int]) -> int:
        return len(members[pair[0]]) + len(members[pair[1]])

    queue = sorted((pair for pair in pairs if pair not in solutions), key=size, reverse=True)
    at_once = 1
    if kernel.thread_safe and size(queue[0]) >= _ROWS_WORTH_THREADS:
        at_once = settings.cache_bytes // memory_needed(kernel, size(queue[0]), settings)
    team.share_out(solve, queue, at_once)
    return [solutions[pair] for pair in pairs]


def solve_regression(
    kernel: KernelMatrix, y: Array, bounds: Array, epsilon: float, settings: Settings, team: Team
) -> Solution:
    """maximise y.a - epsilon |a|_1 - a.K.a / 2,  |a| <= bounds,  sum(a) = 0"""
    duplicates = Duplicates(kernel, y, bounds)
    rows = np.flatnonzero(duplicates.bounds)
    # Only the intercept sees an offset in the targets, and without it they keep their digits.
    offset = float(np.partition(y[rows], len(rows) // 2)[len(rows) // 2])
    box = duplicates.bounds[rows]
    problem = Problem(rows, y[rows] - offset, -box, box, epsilon)
    solution = _solve(kernel, problem, settings, team, duplicates, "regression", None)
    solution.intercept += offset
    return solution


def _solve(
    kernel: KernelMatrix, problem: Problem, settings: Settings, team: Team,
    duplicates: Duplicates, title: str, margin: HardMargin | None,
) -> Solution:  # fmt: skip
    progress = Progress(title) if settings.verbose else None
    watchers: list[Watcher] = [watcher for watcher in (margin, progress) if watcher]
    solution = DualSolver(kernel, problem, settings, team, watchers).solve()
    if margin:
        margin.check(solution.coefficients)
    duplicates.share_out(solution)
    if progress:
        progress.finish(solution)
    return solution
