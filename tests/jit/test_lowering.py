"""The project's own LLVM code must mean what Python does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numba import njit
from numpy.testing import assert_array_equal

from fastml._jit.decorators import _OPTIONS

compiled = njit(**_OPTIONS)
bounds = st.integers(-20, 20)


@compiled
def _digest_of_ranges(start, stop, step):
    digest = last = 0
    for last in range(start, stop, step):
        digest = (31 * digest + last) % 1009
        for inner in range(last, stop):
            digest += inner
    for k in range(stop):
        if k == start:
            break
    else:
        digest = -digest
    return digest, last


@given(bounds, bounds, bounds.filter(bool), st.sampled_from([np.int64, np.int32]))
def test_ranges(start, stop, step, integer):
    expected = _digest_of_ranges.py_func(start, stop, step)
    assert _digest_of_ranges(*map(integer, (start, stop, step))) == expected


def test_a_step_of_zero_is_an_error():
    with pytest.raises(ValueError, match="must not be zero"):
        _digest_of_ranges(0, 5, 0)


@compiled
def _move_elements(cube, i, j, k):
    taken = cube[i, j, k]
    cube[i, j, k] = len(cube) + 2.5
    cube[-1][j][k] += cube[0][j, -1]
    return taken


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("order", "CF")
@given(arrays.array_shapes(min_dims=3, max_dims=3, max_side=4), st.data())
def test_array_elements(dtype, order, shape, data):
    cube = np.arange(np.prod(shape), dtype=dtype).reshape(shape, order=order)
    index, expected = [data.draw(st.integers(-side, side - 1)) for side in shape], cube.copy()
    assert _move_elements(cube, *index) == _move_elements.py_func(expected, *index)
    assert_array_equal(cube, expected)


@compiled
def _assigned_in_one_place(count, turn):
    total = 0
    for k in range(count):
        if k == turn:
            kept = 10 * k
        if k > turn:
            total += kept
    while True:
        doubled = 2 * total
        if doubled >= count:
            return doubled
        total += 1


@given(st.integers(0, 9), st.integers(0, 9))
def test_a_variable_keeps_its_value_beyond_the_branch_that_set_it(count, turn):
    assert _assigned_in_one_place(count, turn) == _assigned_in_one_place.py_func(count, turn)


@compiled
def _rare_forms(bounds, scalar):
    total = scalar[()]
    for k in range(0, 10, *bounds):
        total += k**2 + total**3 % 7
    return total


def test_starred_bounds_powers_and_an_array_without_axes():
    assert _rare_forms((3,), np.array(2)) == _rare_forms.py_func((3,), np.array(2))


def test_a_square_is_one_product():
    square = compiled(lambda x: x**2)
    assert square(-1.5) == 2.25
    assert square.inspect_llvm(square.signatures[0]).count("fmul") == 1


def test_only_a_signed_index_is_checked_for_its_sign():
    element = compiled(lambda values, place: values[place])
    assert [element(np.arange(3.0), kind(2)) for kind in (np.int64, np.uint64)] == [2, 2]
    loops = [code.split("\n}")[0] for code in element.inspect_llvm().values()]
    assert ["select" in loop for loop in loops] == [True, False]
