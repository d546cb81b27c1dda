"""Small pairs of classes, whose kernel rows are copied only when they are needed."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml import SVC
from fastml._multiclass import class_blocks, small_problems
from tests.support import blobs, kkt_gap


@pytest.mark.parametrize("shared_rows", [0, 2048])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_no_row_is_read_before_it_is_copied(kernel, shared_rows, monkeypatch):
    X, y = blobs(403, 5, 5, gap=5)
    made, fits, make = [], [], small_problems.SmallProblems._space
    monkeypatch.setattr(class_blocks, "_MOST_SHARED_ROWS", shared_rows)
    for leftover in 0.0, np.nan:

        def dirty(*args, leftover=leftover):
            made.append(space := make(*args))
            space.block.fill(leftover)
            return space

        monkeypatch.setattr(small_problems.SmallProblems, "_space", dirty)
        fits.append(SVC(C=100, kernel=kernel, coef0=1, n_jobs=1).fit(X, y))
    assert np.isnan(made[-1].block).mean() > 0.1
    assert_array_equal(fits[0].dual_coef_, fits[1].dual_coef_)
    assert kkt_gap(fits[1], X, y) <= 1e-3
