"""Several targets or labels on the same rows: a problem for each, and one model for all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastml._arrays import MatrixLike, stacked, take_rows
from fastml._dual.decomposition import solvers_at_once
from fastml._dual.problem import Settings
from fastml._kernels.model import KernelFit, KernelModel
from fastml._kernels.training_set import TrainingSet
from fastml._multiclass.exact import Statement
from fastml._runtime.memory import affordable
from fastml._runtime.threads import ThreadPool

_CERTAIN = 20.0  # log-odds, for a label that never changes


def fit_targets(
    statements: Sequence[Statement], training: TrainingSet, settings: Settings, pool: ThreadPool
) -> list[KernelFit]:
    """Side by side, sharing kernel values where that is cheaper and they fit in the cache."""
    operator = training.operator.for_several_problems(affordable(settings.cache_bytes))
    training, settings = replace(training, operator=operator), replace(settings, side_by_side=True)
    fits: dict[int, KernelFit] = {}

    def work(target: int, share: ThreadPool) -> None:
        fits[target] = statements[target].fit(training, settings, share)

    pool.share_out(
        work, range(len(statements)), solvers_at_once(operator, len(training.numbers), settings)
    )
    return [fits[target] for target in range(len(statements))]


def constant_label(like: KernelFit, is_set: bool) -> KernelFit:
    """For a label that all rows have, or none."""
    model, weights = like.model, like.model.weights
    constant = replace(
        model,
        support_vectors=take_rows(model.support_vectors, slice(0)),
        coefficients=np.empty((1, 0)),
        intercepts=np.array([1.0 if is_set else -1.0]),
        class_sizes=np.zeros(2, np.int32),
        weights=None if weights is None else 0 * weights,
    )
    sigmoids = None if like.sigmoids is None else np.array([[_CERTAIN, 0.0]])
    return KernelFit(constant, like.support[:0], np.zeros(1, int), 0.0, like.outcomes, sigmoids)


def joined(fits: Sequence[KernelFit], X: MatrixLike) -> KernelFit:
    """One model on all their support vectors, which are rows of X."""
    support, first = np.unique(np.concatenate([fit.support for fit in fits])), fits[0].model
    coefficients = np.zeros((len(fits), len(support)))
    for row, fit in zip(coefficients, fits, strict=True):
        row[np.searchsorted(support, fit.support)] = fit.model.coefficients[0]
    vectors = support if first.kernel.kind == "precomputed" else take_rows(X, support)
    is_named_table = isinstance(first.kernel.kind, str) and np.ndim(vectors) == 2
    weights = [fit.model.weights for fit in fits if fit.model.weights is not None]
    model = KernelModel(
        first.kernel,
        vectors.astype(np.float64, copy=False) if is_named_table else vectors,
        coefficients,
        np.concatenate([fit.model.intercepts for fit in fits]),
        np.array([len(support)], np.int32),
        first.on_landmarks,
        stacked(weights) if weights else None,
    )
    sigmoids = [fit.sigmoids for fit in fits if fit.sigmoids is not None]
    return KernelFit(
        model,
        support,
        np.concatenate([fit.iterations for fit in fits]),
        max(fit.gap for fit in fits),
        frozenset().union(*(fit.outcomes for fit in fits)),
        np.concatenate(sigmoids) if sigmoids else None,
    )
