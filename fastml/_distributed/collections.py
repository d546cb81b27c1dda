"""From Dask arrays and DataFrames to validated partitions, and back to lazy predictions."""

import copy
from collections.abc import Callable
from itertools import pairwise, starmap
from typing import TYPE_CHECKING

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fastml._arrays import Array, MatrixLike, UserInput, is_dask, is_uniform
from fastml._distributed.examples import Partitions, as_part
from fastml._distributed.graphs import blocks_in_one_graph, persisted_blocks
from fastml._distributed.pinning import Shards
from fastml._distributed.remote_objects import RemoteObjects
from fastml._distributed.residents import Shard
from fastml._linear.examples import Part
from fastml._runtime.threads import ThreadPool

if TYPE_CHECKING:
    import pandas as pd


def _ends(blocks: list[Delayed]) -> Array:
    return np.cumsum([0, *dask.compute(*map(dask.delayed(_count_rows), blocks))])


def blank_row(X: UserInput) -> "Array | pd.DataFrame":
    """One row of zeros with X's columns, for the checks that need no data."""
    if X.ndim != 2:
        raise ValueError(f"Expected 2D input, but X is a Dask collection of {X.ndim} dimension(s).")
    if not isinstance(X, da.Array):
        return type(X._meta)(0.0, [0], X.columns)
    if np.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    return np.zeros((1, X.shape[1]))


def _cut(start: int, stop: int, *blocks: UserInput) -> Array:
    """A categorical or nullable column's NumPy type shows only in its values."""
    arrays = []
    for block in blocks:
        by_position = block.iloc if hasattr(block, "iloc") else block
        if len(rows := by_position[max(0, start) : max(0, stop)]):
            arrays.append(np.asanyarray(rows))
        start, stop = start - len(block), stop - len(block)
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [[]])


def _aligned(vector: UserInput, blocks: list[Delayed], name: str, ends: Array) -> list[object]:
    """Pieces of y or the weights, or of their blocks, for the rows between each two of `ends`."""
    if vector is None or np.isscalar(vector):
        return [vector] * (len(ends) - 1)
    spans = list(pairwise(ends.tolist()))
    if not is_dask(vector):
        vector = np.asanyarray(vector)
        _require_same_length(name, ends[-1], len(vector))
        return [vector[start:stop] for start, stop in spans]
    own = _ends(blocks)
    _require_same_length(name, ends[-1], own[-1])

    def piece(start: int, stop: int) -> Delayed:
        first, last = int(own.searchsorted(start, "right")) - 1, int(own.searchsorted(stop))
        return dask.delayed(_cut)(start - own[first], stop - own[first], *blocks[first:last])

    return list(starmap(piece, spans))


def _require_same_length(name: str, rows: int, length: int) -> None:
    if length != rows:
        raise ValueError(f"X and {name} have inconsistent numbers of samples: {rows} and {length}.")


def _count_rows(block: UserInput) -> int:
    return int(block.shape[0])


def _shard(read: Callable[..., Part], X: MatrixLike, y: ArrayLike, weights: ArrayLike) -> Shard:
    if weights is not None and not np.any(weights):
        return Shard()
    part = read(X, y, weights)
    return Shard(part.X, part.y, None if weights is None else _own(part.weights), part.classes)


def _own(weights: Array) -> Array:
    return weights.copy() if is_uniform(weights) else weights


def _has_rows(shard: Shard) -> bool:
    return bool(shard.arrays)


def partitions(
    X: MatrixLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    read: Callable[..., Part],
    pool: ThreadPool,
) -> tuple[Partitions, int]:
    """Those that have rows with weight, and the number of all rows. `read` validates each."""
    blocks, y_blocks, weight_blocks = persisted_blocks(X, y, sample_weight)
    ends = _ends(blocks)
    if not ends[-1]:
        raise ValueError("X is empty: found 0 samples, while a minimum of 1 is required.")
    pieces = (
        _aligned(y, y_blocks, "y", ends),
        _aligned(sample_weight, weight_blocks, "sample_weight", ends),
    )
    make, used = dask.delayed(_shard), np.flatnonzero(np.diff(ends))
    shards = dask.persist(*(make(read, blocks[k], pieces[0][k], pieces[1][k]) for k in used))
    kept = np.flatnonzero(dask.compute(*map(dask.delayed(_has_rows), shards)))
    if not len(kept):
        raise ValueError("Every sample_weight is zero; at least one must be positive.")
    parts = RemoteObjects(Shards([shards[k] for k in kept]), [(as_part, (ends[used[kept]],))])
    return Partitions(parts, pool), int(ends[-1])


def computed_together(*vectors: MatrixLike) -> list[UserInput]:
    """Each Dask collection among them as an array, with their rows still paired."""
    (computed,) = dask.compute(blocks_in_one_graph(*vectors))
    return [
        _cut(0, sum(map(len, blocks)), *blocks) if blocks else vector
        for vector, blocks in zip(vectors, computed, strict=True)
    ]


def _answer(model: BaseEstimator, method: str, block: UserInput, empty: Array) -> Array:
    return getattr(model, method)(block) if block.shape[0] else empty


def lazily(model: BaseEstimator, method: str, X: UserInput) -> da.Array:
    """A method's answers for each partition, as a Dask array."""
    empty = getattr(model, method)(blank_row(X))[:0]
    snapshot = copy.deepcopy(model)  # a later fit must not change these answers
    snapshot.n_jobs = 1
    delayed, blocks = dask.delayed(snapshot, traverse=False), blocks_in_one_graph(X)[0]
    lengths = [np.nan] * len(blocks) if hasattr(X, "columns") else X.chunks[0]
    return da.concatenate([
        da.from_delayed(
            dask.delayed(_answer)(delayed, method, block, empty), (length, *empty.shape[1:]),
            meta=empty,
        )
        for block, length in zip(blocks, lengths, strict=True)
    ])  # fmt: skip
