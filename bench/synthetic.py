"""Seeded synthetic data for the benchmarks and the demo."""

import numpy as np
import scipy.sparse as sp

from bench.reference import Array


def curved(rows: int, features: int) -> tuple[Array, Array]:
    """Gaussian rows, and a noisy target that is not linear in them."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, features))
    first, second = rng.normal(size=(2, features)) / np.sqrt(features)
    return X, np.sin(2 * X @ first) + X @ second / 2 + rng.normal(size=rows) / 4


def several_targets(rows: int, features: int, targets: int, seed: int = 0) -> tuple[Array, Array]:
    """Gaussian rows, and noisy targets that each bend along a direction of their own."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    signal = X @ rng.normal(size=(features, targets)) / features**0.5
    return X, np.sin(signal) + rng.normal(size=(rows, targets)) / 5


def checkerboard(rows: int, seed: int = 0) -> tuple[Array, Array]:
    """Uniform points on a board of 4 x 4 unit squares, labelled by their square's colour."""
    X = np.random.default_rng(seed).uniform(0, 4, (rows, 2))
    return X, np.floor(X).sum(axis=1).astype(int) % 2


def text_like(rows: int, features: int, entries: int, seed: int = 0) -> tuple[sp.csr_array, Array]:
    """CSR rows with a few common features and many rare ones, and labels from a plane."""
    rng = np.random.default_rng(seed)
    columns = (features * rng.uniform(size=rows * entries) ** 4).astype(np.int32)
    places = np.repeat(np.arange(rows, dtype=np.int32), entries), columns
    X = sp.csr_array((rng.normal(size=len(columns)) / entries**0.5, places), (rows, features))
    return X, (X @ rng.normal(size=features) + rng.normal(size=rows) / 3 > 0).astype(int)


def quoting_texts(rows: int, features: int, entries: int) -> tuple[sp.csr_array, Array]:
    """As `text_like`, but every fiftieth row all but repeats another, under the other label."""
    X, y = text_like(rows, features, entries)
    quoted = np.arange(rows // 50)
    replies = X[quoted] + 0.03 * X[-1 - quoted]
    kept = slice(rows - len(quoted))
    return sp.vstack([X[kept], replies], format="csr"), np.append(y[kept], 1 - y[quoted])


def images(rows: int, side: int, classes: int) -> tuple[Array, Array]:
    """Squares of 256 greys from 0 to 1. Each class has its own mixture of a few patterns."""
    rng = np.random.default_rng(0)
    y = rng.permutation(rows) % classes
    mixtures = rng.normal(size=(classes, 12))[y] + rng.normal(size=(rows, 12))
    shades = mixtures @ rng.normal(size=(12, side**2)) + 2 * rng.normal(size=(rows, side**2))
    return np.rint(np.clip(100 + 15 * shades, 0, 255)) / 255, y


def fingerprints(rows: int, features: int, entries: int) -> tuple[sp.csr_array, Array]:
    """As `text_like`, with every entry 1, and labels from a plane."""
    X, rng = text_like(rows, features, entries)[0], np.random.default_rng(1)
    X.data[:] = 1
    signal = X @ rng.normal(size=features)
    return X, (signal + signal.std() * rng.normal(size=rows) / 3 > np.median(signal)).astype(int)
