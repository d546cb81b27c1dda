import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from fastml import SVC, gram
from tests.support import blobs, text_like


@pytest.mark.parametrize("form", [sp.csr_array, sp.csr_array.toarray], ids=["sparse", "dense"])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed", gram])
def test_pickles_name_no_internals_and_predict_alike(kernel, form):
    X, y = form(text_like(90, 200, 8)[0]), np.arange(90) % 3
    X = gram(X) if kernel == "precomputed" else X
    model = SVC(kernel=kernel).fit(X, y)
    expected, stored = model.decision_function(X), pickle.dumps(model)
    assert b"fastml._" not in stored
    for twin in (pickle.loads(stored), copy.deepcopy(model)):
        assert_array_equal(twin.decision_function(X), expected)


@pytest.mark.parametrize("name", ["support_vectors_", "dual_coef_", "n_support_", "intercept_"])
def test_damaged_pickle_is_refused(name):
    model = SVC().fit(*blobs(classes=3))
    setattr(model, name, getattr(model, name)[1:])
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))


def test_pickle_from_a_newer_release_is_refused():
    with pytest.raises(ValueError, match="newer fastml"):
        SVC().__setstate__({"_fastml_format": 99})
