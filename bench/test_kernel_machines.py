"""The Gram matrix, SVC and SVR against their NumPy twins, as rows and features grow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastml
from bench import reference
from bench.synthetic import curved

pytestmark = [
    pytest.mark.parametrize("library", ["fastml", "numpy"]),
    pytest.mark.parametrize(
        ("rows", "features"), [(500, 10), (2000, 10), (8000, 10), (2000, 100), (2000, 1000)]
    ),
]


def test_gram(benchmark, library, rows, features):
    X, _ = curved(rows, features)
    benchmark.group = f"gram, {rows} x {features}"
    gram = fastml.gram if library == "fastml" else reference.gram
    K = benchmark.pedantic(gram, (X,), rounds=5, warmup_rounds=1)
    assert_allclose(K[:20], reference.gram(X[:20], X), atol=1e-12)


@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_fit(benchmark, name, library, rows, features):
    X, y = curved(rows, features)
    y = np.sign(y) if name == "SVC" else y
    benchmark.group = f"{name}, {rows} x {features}"
    model, twin = getattr(fastml, name)(gamma="auto"), getattr(reference, name.lower())
    fits = {"fastml": lambda: model.fit(X, y), "numpy": lambda: twin(reference.gram(X), y)}
    benchmark.pedantic(fits[library], rounds=3, warmup_rounds=1)

    coefficients, intercept = fits["numpy"]()
    ours = getattr(fits["fastml"](), "decision_function", model.predict)(X[:200])
    assert_allclose(ours, reference.gram(X[:200], X) @ coefficients + intercept, atol=0.01)
