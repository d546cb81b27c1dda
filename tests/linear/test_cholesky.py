import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml._algebra.cholesky import Cholesky
from fastml._runtime.threads import ThreadPool


@pytest.mark.parametrize("size", [1, 67, 322, 389, 900])
def test_a_factor_solves_its_system_alike_on_any_threads(size):
    random = np.random.default_rng(size)
    root, right_side = random.normal(size=(size, size + 9)), random.normal(size=size)
    matrix, solutions = root @ root.T, []
    for threads in 1, 3:
        with ThreadPool(threads) as pool:
            solutions.append(Cholesky(matrix.copy(), pool).solve(right_side))
    assert_array_equal(*solutions)
    assert_allclose(solutions[0], np.linalg.solve(matrix, right_side), atol=1e-9)
