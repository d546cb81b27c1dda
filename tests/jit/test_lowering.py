"""The project's own LLVM code must mean what Python does."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numba import TypingError, njit, types
from numpy.testing import assert_array_equal

from fastml._jit.decorators import _OPTIONS, helper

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


@compiled
def _divided(number, divisor):
    return number // 8, number % 8, number // 1, number % 1, number // 6, number % divisor


@given(st.integers(-(2**63), 2**63 - 1), bounds.filter(bool))
def test_division_rounds_down(number, divisor):
    assert _divided(number, divisor) == _divided.py_func(number, divisor)


@compiled
def _widened_late(count):
    first, second, third = 0, 0, 0
    for _ in range(count):
        first, second, third = second + 1, third * 2, third + 0.25
    _, _ = (first, second), third
    return first


@pytest.mark.parametrize("count", range(5))
def test_a_type_reaches_variables_that_were_read_before_it_was_known(count):
    assert _widened_late(count) == _widened_late.py_func(count)


@helper
def _plus_a_quarter(number):
    return number + 0.25


def test_a_statement_that_widens_its_own_operand_sees_the_wider_type():
    @compiled
    def quarters(count):
        total = 0
        for _ in range(count):
            total = _plus_a_quarter(total)
        return total

    assert quarters(3) == 0.75


@helper
def _count_call(calls):
    calls[0] += 1
    return calls[0]


def test_a_call_whose_result_is_ignored_is_still_made():
    @compiled
    def ignoring(calls):
        _ = _count_call(calls)

    ignoring(calls := np.zeros(1))
    assert calls[0] == 1


def test_ignored_values_may_have_any_types_also_where_numba_renames_their_variable():
    @compiled
    def ignoring(count):
        _, total = 1, 2
        _, step = 1, 3
        for k in range(count):
            _, total = (k, k), total + step
        return total

    assert ignoring(4) == 14


def test_a_variable_of_two_types_is_refused():
    @compiled
    def reused(values):
        own = values
        for k in range(2):
            own = (k, k)
        return own

    with pytest.raises(TypingError, match="Cannot unify"):
        reused(np.zeros(1))


class _Record(NamedTuple):
    flag: bool
    table: np.ndarray
    inner: tuple


@helper
def _read(record):
    if not record.flag:
        raise ValueError("not flagged")
    small, (whole, half), nothing = record.inner
    return record.table[-1, 1] + small + whole + half, nothing


@compiled
def _unpacked(record, scale=2):
    table = record.table
    return _read(record)[0] * scale, table.shape, table.strides, table.size, table.itemsize


@pytest.mark.parametrize("dtype", [np.float64, np.int8])
def test_records_reach_a_helper_whole(dtype):
    table = np.arange(24, dtype=dtype).reshape(4, 6)[::2, 1::2]
    record = _Record(True, table, (np.int8(-3), (np.int64(2**40), 0.5), None))
    layout = table.shape, table.strides, table.size, table.itemsize
    assert _unpacked(record) == (2 * (15 - 3 + 2**40 + 0.5), *layout)
    assert _unpacked(record, 1)[0] == 15 - 3 + 2**40 + 0.5
    with pytest.raises(ValueError, match="not flagged"):
        _unpacked(record._replace(flag=False))


def test_an_integer_that_is_too_large_is_an_error():
    assert _divided(9, 2)[0] == 1
    with pytest.raises(OverflowError):
        _divided.overloads[types.int64, types.int64].entry_point(2**63, 2)
