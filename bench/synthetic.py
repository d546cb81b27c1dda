"""Seeded synthetic data for the benchmarks and the demo."""

import numpy as np

from bench.reference import Array


def curved(rows: int, features: int) -> tuple[Array, Array]:
    """Gaussian rows, and a noisy target that is not linear in them."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, features))
    first, second = rng.normal(size=(2, features)) / np.sqrt(features)
    return X, np.sin(2 * X @ first) + X @ second / 2 + rng.normal(size=rows) / 4
