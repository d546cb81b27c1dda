"""A start for a large problem, from the solution of a sample of its rows.

On noisy data nearly all support vectors sit at their bound, and the sample's model shows which.
Those are fixed there, and the rows far from the margin at zero. Only the *band* between them is
solved. The solver then checks every row, which is the one pass that is left to make. The sample is
solved in the same way, from a sample of its own.
"""

import math
from dataclasses import replace

import numpy as np

from fastml._arrays import Array, nonzero_places, scattered
from fastml._dual._loops import band as loops
from fastml._dual.context import Context
from fastml._dual.forecast import Forecaster
from fastml._dual.problem import Problem
from fastml._dual.solver import DualSolver, float32_operator
from fastml._dual.starts import with_total
from fastml._kernels.operator import KernelOperator
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool

FEWEST_ROWS = 16_000  # below, ordinary shrinking is as quick
_THINNING = 8  # the sample's fit then costs a few per cent of the whole
_SAMPLE_GAP, _BAND_GAP = 0.05, 0.005  # of the slopes' deviation
_WIDEST = 0.9  # share of the rows, beyond which a band spares too little
# A band of six widths seldom misses a row. If it is this small a share of all rows, it is solved
# before the pass, which then need not be corrected for the variables that move.
_SURE_WIDTHS, _NARROW = 6, 0.15
_ROUNDING = 1e-9
_CYCLES = 8  # for a row in a compiled pass


def solver_for(problem: Problem, context: Context) -> DualSolver:
    """A solver that starts from the band's solution, where that is worth finding.

    Raises `TooManyRowsError` if the pass would end after the deadline.
    """
    if not _is_worthwhile(problem, context):
        return DualSolver(problem, context)
    operator = float32_operator(context.operator, problem) or context.operator
    return _Bands(context, operator, Forecaster(problem, operator, context)).solver_for(problem)


def _is_worthwhile(problem: Problem, context: Context) -> bool:
    """Not under `max_iter`, which must not be spent on a guess."""
    large = len(problem.rows) >= FEWEST_ROWS and context.operator.features == math.inf
    settings = context.settings
    return large and problem.is_cold and settings.shrinking and settings.max_iter < 0


class _Bands:
    def __init__(self, context: Context, operator: KernelOperator, forecaster: Forecaster) -> None:
        self._context, self._operator, self._forecaster = context, operator, forecaster

    def solver_for(self, problem: Problem) -> DualSolver:
        found = self._start(problem) if len(problem.rows) >= FEWEST_ROWS else None
        if found is None:
            return DualSolver(problem, self._context)
        alpha, distances = found
        with self._forecaster.with_overtime():
            band = self._context.pool.places_where(
                lambda part: distances[part] <= _SURE_WIDTHS, len(alpha)
            )
            if is_narrow := len(band) < _NARROW * len(alpha):
                alpha[band] = self._solve_band(problem, alpha, distances, band)
            return self._solver_from(replace(problem, start=alpha), distances, is_solved=is_narrow)

    def _start(self, problem: Problem) -> tuple[Array, Array] | None:
        """See `_cut`. None if the sample tells too little."""
        if (sample := _sample_of(problem, self._context.pool)) is None:
            return None
        with self._forecaster.with_time_in_reserve():
            guide = self.solver_for(sample).solve_roughly(_SAMPLE_GAP)
        self._forecaster.learn(sample, guide)
        widths = _half_widths(sample, guide.alpha)
        is_narrow = 0 < 2 * sum(widths) <= _WIDEST * len(problem.rows)
        if guide.outcome is not Outcome.CONVERGED or not is_narrow:
            return None
        slopes = self._context.pool.elementwise(lambda own: own - guide.intercept, problem.linear)
        self._subtract_product(problem.rows, sample.rows, guide.alpha, slopes)
        totals = _totals(guide.alpha if problem.start is None else problem.start)
        return _cut(problem, slopes, totals, widths, self._context.pool)

    def _solve_band(self, problem: Problem, alpha: Array, distances: Array, band: Array) -> Array:
        """The variables at the places `band`, with the others held at `alpha`."""
        linear, rows = problem.linear[band], problem.rows[band]
        fixed = self._context.pool.places_where(
            lambda part: (alpha[part] != 0) & (distances[part] > _SURE_WIDTHS), len(alpha)
        )
        self._subtract_product(rows, problem.rows[fixed], alpha[fixed], linear)
        low, high = problem.low[band], problem.high[band]
        inner = replace(problem, rows=rows, linear=linear, low=low, high=high, start=alpha[band])
        return self._solver_from(inner, distances[band]).solve_roughly(_BAND_GAP).alpha

    def _solver_from(
        self, problem: Problem, distances: Array, *, is_solved: bool = False
    ) -> DualSolver:
        solver = DualSolver(problem, self._context, None if is_solved else distances <= 1)
        solver.descend_in_bands(distances)
        return solver

    def _subtract_product(self, rows: Array, columns: Array, alpha: Array, slopes: Array) -> None:
        used = nonzero_places(alpha)
        self._context.add_product(self._operator, rows, columns[used], -alpha[used], slopes)


def _totals(alpha: Array) -> tuple[float, float]:
    """Of the positive and of the negative variables."""
    return float(np.maximum(alpha, 0).sum()), float(np.maximum(-alpha, 0).sum())


def _sample_of(problem: Problem, pool: ThreadPool) -> Problem | None:
    """Each row stands for those left out, so that the sample estimates the same function."""

    def drawn(part: slice) -> tuple[Array, Array, Array, Array]:
        chances = problem.bounds(part) / sure_size  # heavy rows are likelier
        some = np.flatnonzero(scattered(np.arange(part.start, part.stop)) < chances)
        chances, some = np.minimum(1, chances[some]), part.start + some
        low, high = problem.low[some] / chances, problem.high[some] / chances
        return problem.rows[some], problem.linear[some], low, high

    count = len(problem.rows)
    total = sum(pool.in_parts(lambda part: problem.bounds(part).sum(), count))
    sure_size = _THINNING * (total / count)
    rows, linear, low, high = map(pool.concatenate, zip(*pool.in_parts(drawn, count), strict=True))
    sample = replace(problem, rows=rows, linear=linear, low=low, high=high)
    if problem.start is None:
        return sample if high.any() and low.any() and np.ptp(linear) else None
    above, below = _totals(problem.start)
    start = with_total(None, high, above)
    start -= with_total(None, -low * (start == 0), below)
    has_room = np.allclose(_totals(start), (above, below), rtol=_ROUNDING, atol=0)
    return replace(sample, start=start) if has_room else None


def _half_widths(sample: Problem, alpha: Array) -> list[int]:
    """The sample's error in placing the margin, in rows, for positive and for negative variables.

    Each free variable places the margin among its share of the support vectors, with an error that
    is the root of their number.
    """
    widths = []
    for sizes, bounds in (alpha, sample.high), (-alpha, -sample.low):
        support = np.count_nonzero(sizes > 0)
        free = np.count_nonzero((sizes > 0) & (sizes < bounds))
        widths.append(int(_THINNING * math.sqrt(support * (1 + free))))
    return widths


def _cut(
    problem: Problem, slopes: Array, totals: tuple[float, float], widths: list[int],
    pool: ThreadPool,
) -> tuple[Array, Array] | None:  # fmt: skip
    """Feasible variables, and each row's distance from the margin in half widths.

    The worst violators of each side are at their bound, until they add up to that side's total.
    None if a side has too few rows for that, or the two need the same row.
    """
    count, sides = len(slopes), (problem.high, problem.low)
    mask = (1 << count.bit_length()) - 1
    ranked = [pool.nonzero_places(bounds) for bounds in sides]
    for sign, keys in zip((1, -1), ranked, strict=True):
        pool.run(loops.make_keys, (slopes.view(np.int64), sign, mask, keys), len(keys), _CYCLES)
    pool.each(np.ndarray.sort, ranked)
    alpha, distances = pool.full(count, 0), pool.full(count, np.inf, np.float32)
    for keys, bounds, total, width in zip(ranked, sides, totals, widths, strict=True):
        if (cut := loops.fill_to_total(keys, mask, bounds, total, _ROUNDING, alpha)) < 0:
            return None
        arguments = keys, mask, cut, max(1, width), distances
        pool.run(loops.lower_distances, arguments, len(keys), _CYCLES)
    return alpha, distances
