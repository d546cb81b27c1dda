"""Long products of the polynomial kernel on few features, by the multinomial theorem.

A weighted sum of (gamma x.y + coef0)^degree over the columns y is one polynomial in x. Finding its
coefficients and then its values costs rows + columns, not their product. Both are in float64.
"""

import math
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from fastml._arrays import Array, aligned_empty
from fastml._kernels._loops import monomials as loops
from fastml._kernels._loops.transforms import POWER
from fastml._kernels.points import DensePoints, Points
from fastml._runtime.threads import ThreadPool

_FEWEST_POINTS = 2000  # fewer do not repay the compilation
_MOST_TERMS = 1 << 16  # their coefficients stay in the second cache
_DEGREES = range(2, 19)  # whose factorials are exact
_CYCLES_PER_OPERATION, _CYCLES_PER_VARIABLE = 0.2, 3  # for a row
_COLUMN_COST = 2  # in rows
_FIXED_CYCLES = 50_000  # in Python
_WORTHWHILE = 0.7  # of the cost of the kernel values


class Expansion:
    """For sums over some of these points."""

    def __init__(self, points: Points) -> None:
        self._points, self._formula = points, (formula := points.formula)
        degree = formula.degree
        self._variables = variables = points.shape[1] + (formula.coef0 != 0)
        self.terms = math.comb(variables + degree - 1, degree)
        self._prefixes = math.comb(variables + degree - 2, degree - 1)

    @classmethod
    def if_possible(cls, points: Points) -> "Expansion | None":
        formula = points.formula
        if not (
            formula.transform == POWER
            and formula.degree in _DEGREES
            and formula.coef0 >= 0  # or the terms could be far larger than any kernel value
            and points.shape[0] >= _FEWEST_POINTS
            and isinstance(points, DensePoints)
            and points.compiled.dtype == points.dtype  # and so not quantised
        ):
            return None
        return own if (own := cls(points)).terms <= _MOST_TERMS else None

    @cached_property
    def row_cycles(self) -> float:
        operations = self.terms + self._formula.degree * self._prefixes
        return _CYCLES_PER_OPERATION * operations + _CYCLES_PER_VARIABLE * self._variables

    def cost(self, rows: int, columns: int) -> float:
        """Of a product, in kernel values. It is 0 if those would be about as quick."""
        cycles = _FIXED_CYCLES + (rows + _COLUMN_COST * columns) * self.row_cycles
        cost = cycles / self._points.cycles
        return cost if cost < _WORTHWHILE * rows * columns else 0.0

    def coefficients(self, columns: Array, weights: Array, pool: ThreadPool) -> Array:
        """Of the polynomial K(x, columns) @ weights."""
        points, monomials = self._points.compiled, self._monomials
        weights = weights.astype(np.float64)

        def work(first: int, stop: int, sums: Array) -> None:
            stage = aligned_empty((self._variables, loops.COLUMNS_AT_ONCE), np.float64)
            own = columns[first:stop], weights[first:stop]
            loops.add_moments(points, *own, monomials, stage, sums)

        cycles = _COLUMN_COST * self.row_cycles
        with np.errstate(over="ignore", invalid="ignore"):  # callers check their sums
            moments = pool.sum_over_rows(work, len(columns), cycles, (self.terms,))
            return np.asarray(moments * self._multinomials)

    def add_values(
        self, points: Points, rows: Array, coefficients: Array, sums: Array, pool: ThreadPool
    ) -> None:
        """Of polynomials x terms, to rows x polynomials. No row's rounding depends on another."""
        arguments = points.compiled, rows, self._monomials, coefficients, sums
        cycles, unit = len(coefficients) * self.row_cycles, loops.ROWS_AT_ONCE
        pool.run(loops.add_values, arguments, len(rows), cycles, unit, 8 * self._variables * unit)

    @cached_property
    def _monomials(self) -> loops.Monomials:
        """Each side gets the root of gamma, so that neither overflows before the kernel does."""
        formula, variables = self._formula, self._variables
        prefixes = list(combinations_with_replacement(range(variables), formula.degree - 1))
        roots = math.sqrt(formula.gamma), math.sqrt(formula.coef0)
        return loops.Monomials(np.array(prefixes), variables, *roots)

    @cached_property
    def _multinomials(self) -> Array:
        """In how many orders each monomial's variables can be multiplied."""
        prefixes, degree = self._monomials.prefixes, self._formula.degree
        repeats = np.ones(len(prefixes))
        orders = repeats * math.factorial(degree)
        for place in range(1, degree - 1):
            repeats = np.where(prefixes[:, place] == prefixes[:, place - 1], repeats + 1, 1)
            orders /= repeats
        counts = self._variables - prefixes[:, -1]
        multinomials = np.repeat(orders, counts)
        multinomials[counts.cumsum() - counts] /= repeats + 1  # these repeat the prefix's last
        return multinomials
