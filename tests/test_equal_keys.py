import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastml._algebra.equal_keys import first_equal


@given(st.integers(0, 3000), st.integers(1, 5000), st.integers(0, 63), st.booleans())
def test_each_key_finds_its_first_place(count, kinds, shift, as_floats):
    keys = np.random.default_rng(count).integers(-kinds, kinds, count) << shift
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    assert_array_equal(first_equal(keys / 7 if as_floats else keys), firsts[inverse])
