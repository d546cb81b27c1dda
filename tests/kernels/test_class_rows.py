"""Pairs of classes share kernel rows, and get the models that they would get alone."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastml import SVC
from fastml._kernels.class_rows import ClassRows
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._runtime.threads import ThreadPool
from tests.support import blobs, exact_gram, kkt_gap


class Counting(NamedOperator):
    """Counts how often each row is computed against each class, known by its first row."""

    def row_writer(self, columns):
        write = super().row_writer(columns)

        def counted(rows, *arguments):
            self.counts.update((row, columns[0]) for row in rows)
            write(rows, *arguments)

        return counted


@pytest.mark.parametrize(("memory", "most"), [(1 << 20, 1), (8 * 90 * 7, 3), (0, 3)])
def test_a_row_meets_its_own_class_once_if_there_is_room(memory, most):
    X, labels = blobs(100, 4)
    labels[::10] = -1
    points = NamedOperator.of(kernel := Kernel("rbf", 0.3), X)._rows
    operator, rng = Counting(kernel, points, points), np.random.default_rng(0)
    members = [np.flatnonzero(labels == own) for own in range(4)]
    operator.counts, shared = Counter(), ClassRows(operator, labels, members, memory)
    for pair in zip(*np.triu_indices(4, 1), strict=True):
        columns = np.concatenate([np.flatnonzero(labels == own) for own in pair])
        rows, out = rng.permutation(columns), np.zeros((len(columns), len(columns)))
        places = rng.permutation(len(rows))
        shared.row_writer(columns)(rows, out, places, 0, ThreadPool(1))
        assert_allclose(out[places], exact_gram(X[rows], X[columns], "rbf", 0.3), atol=1e-13)
        assert shared.row_writer(columns[1:]) is None
    assert max(operator.counts.values()) == most


def topics(rows):
    rng, y = np.random.default_rng(0), np.arange(rows) % 4
    words = (rng.zipf(1.2, (rows, 120)) + (rng.random((rows, 120)) < 0.1) * 50 * y[:, None]) % 1500
    X = sp.csr_matrix((np.full(words.size, 0.03), (np.arange(words.size) // 120, words.ravel())))
    return X, y


@pytest.mark.parametrize(
    ("make", "cache_size"),
    [
        (lambda: blobs(1800, 4, 100, gap=0.25), 200),
        (lambda: blobs(1800, 4, 100, gap=0.25), 3),
        (lambda: topics(1600), 200),  # whole blocks
        (lambda: topics(1600), 8),  # too little room for those
    ],
)
def test_wide_and_sparse_classes_are_optimal_on_any_threads(make, cache_size):
    X, y = make()
    gamma = 0.5 if sp.issparse(X) else 0.01
    weights = (np.arange(len(y)) % 17 > 0).astype(float)
    make = partial(SVC, C=3, gamma=gamma, cache_size=cache_size)
    one, two = (make(n_jobs=n).fit(X, y, weights) for n in (1, 2))
    assert kkt_gap(one, X, y, weights) <= 1e-3
    for model in one, two:
        model.decision_function_shape = "ovo"
    assert_array_equal(one.decision_function(X[:200]), two.decision_function(X[:200]))
