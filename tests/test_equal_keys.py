import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastml._algebra.equal_keys import first_equal, repeated_share


@given(st.integers(0, 3000), st.integers(1, 5000), st.integers(0, 63), st.booleans())
def test_each_key_finds_its_first_place(count, kinds, shift, as_floats):
    keys = np.random.default_rng(count).integers(-kinds, kinds, count) << shift
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    assert_array_equal(first_equal(keys / 7 if as_floats else keys), firsts[inverse])


@pytest.mark.parametrize("count", [1000, 500_000])
@pytest.mark.parametrize("group", [1, 2, 10, 50, 25_000])
def test_the_share_of_repeats_is_seen_in_groups_of_any_size(count, group):
    random = np.random.default_rng(0)
    keys = random.normal(size=count)
    some = random.permutation(count)[: count // 10]
    keys[some] = keys[some[np.arange(len(some)) // group]]
    assert repeated_share(keys) == pytest.approx(1 - len(np.unique(keys)) / count, rel=0.15)
