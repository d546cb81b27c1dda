"""The kernel operator of rows that lie on a cluster's workers.

A long product goes to the workers, which each multiply their own rows. A round trip costs more than
a short product or a block, so the client fetches the rows of those and keeps them for the next.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from fastml._arrays import Array, Matrix, MatrixLike, mixed_order, row_blocks
from fastml._distributed.examples import Partitions
from fastml._distributed.held_rows import HeldRows
from fastml._distributed.partition_products import PartitionProducts, PointForm
from fastml._kernels.boxes import negligible_value
from fastml._kernels.functions import Kernel, RowScales
from fastml._kernels.named import suits_float32
from fastml._kernels.operator import KernelOperator
from fastml._kernels.tables import dense_if_narrow
from fastml._kernels.training_set import TrainingSet
from fastml._runtime.threads import ThreadPool

_WORTH_A_ROUND_TRIP = 1e8  # cycles
_MESSAGE_ENTRIES = 1 << 21  # of columns
_TASK_CYCLES, _FEWEST_SENT = 5e9, 8192  # for one worker; columns that repay its sorting of rows
_DENSE_LINEAR = 1024  # features; up to so many, the solver may ask for `feature_rows`


class PartitionedOperator(KernelOperator):
    thread_safe = False

    def __init__(self, held: HeldRows, form: PointForm, centre: Array | None) -> None:
        """`centre` is a typical dense row."""
        parts, self._held, self._centre = held.examples.parts, held, centre
        self._products = parts.derive(PartitionProducts, form)
        descriptions = self._products.ask(PartitionProducts.describe)
        scales, by_products, *shares = zip(*descriptions, strict=True)
        self._form = replace(form, by_products=all(by_products))
        self._scales = _joined(scales, held.used)
        self.cycles, self._cost_share, self._near_share = np.mean(shares, axis=1).tolist()
        self.dtype, self.column_count = form.dtype, len(held.used)
        if form.kernel.kind == "linear" and form.is_dense and self.column_count <= held.room:
            self.features = held.examples.design.features

    @classmethod
    def of(
        cls, kernel: Kernel, examples: Partitions, used: Array, cache_bytes: int
    ) -> "PartitionedOperator":
        """On the rows `used`. Linear rows are centred, as `LinearOperator` describes."""
        sample, is_linear = dense_if_narrow(examples.sample()), kernel.kind == "linear"
        is_dense = isinstance(sample, np.ndarray)
        is_dense |= is_linear and sample.shape[1] <= _DENSE_LINEAR
        centre = sample.astype(np.float64).mean(axis=0) if is_dense else None
        form = PointForm(kernel, np.dtype(np.float64), is_dense, centre if is_linear else None)
        return cls(HeldRows(examples, used, cache_bytes), form, centre)

    def fill(self, rows: Array, columns: Array | None, out: Array, pool: ThreadPool) -> None:
        operator, places = self._held.operator_with(self._form, rows, self._listed(columns))
        operator.fill(places[0], places[1], out, pool)

    def add_product(
        self, rows: Array, columns: Array | None, weights: Array, sums: Array, pool: ThreadPool
    ) -> None:
        held, columns = self._held, self._listed(columns)
        if not len(rows) or not len(columns):
            return
        cycles = len(rows) * self.cycles * self._cost_share  # for each column
        is_short = cycles * len(columns) < _WORTH_A_ROUND_TRIP or self._form.kernel.kind == "linear"
        if is_short and held.may_hold(len(rows) + len(columns)):
            operator, places = held.operator_with(self._form, rows, columns)
            operator.add_product(places[0], places[1], weights, sums, pool)
            return
        (masks, answer_places), order = held.masks_of(rows), mixed_order(len(columns))
        step = max(_FEWEST_SENT, _TASK_CYCLES * self._products.at_once / cycles)
        step = min(step, _MESSAGE_ENTRIES / held.row_entries)
        for part in row_blocks(len(columns), 1, 1 + int(step)):
            pool.checkpoint()
            table = self._form.table(held.vectors(columns[order[part]]))
            question = self._form, masks, table, weights[order[part]]
            answers = self._products.ask(PartitionProducts.product, *question)
            sums += np.concatenate(answers)[answer_places]

    def with_rows(self, X: MatrixLike) -> Iterator[tuple[slice, KernelOperator]]:
        """This fetches every row."""
        return self.training_set(self._listed(None)).operator.with_rows(X)

    def value_errors(self, rows: Array) -> Array:
        return self._roundings[rows] * np.finfo(self.dtype).eps

    @property
    def skipped_value(self) -> float:
        return negligible_value(self.dtype) if self._form.kernel.formula.is_stationary else 0.0

    @property
    def near_share(self) -> float:
        return float(self._near_share)

    def seconds_per_value(self, rows: Array, columns: Array, pool: ThreadPool) -> float:
        """A worker's thread is taken to be as fast as one here."""
        operator, (rows, columns) = self._held.operator_with(self._form, rows, columns)
        return operator.seconds_per_value(rows, columns, ThreadPool(1)) / self._products.at_once

    def in_float32(self) -> KernelOperator | None:
        return self._float32_copy

    def feature_rows(self, rows: Array, pool: ThreadPool) -> Matrix:
        return self._form.table(self._held.vectors(rows))

    def training_set(self, rows: Array) -> TrainingSet:
        """Of these rows alone, on the client."""
        form, numbers = self._form, np.arange(len(rows))
        vectors = self._held.vectors(rows).astype(np.float64, copy=False)
        if form.centre is None:
            return TrainingSet.of(form.kernel, vectors, numbers, ThreadPool(1), centred=False)
        return TrainingSet(form.kernel, vectors, numbers, form.operator(form.table(vectors)))

    @cached_property
    def _roundings(self) -> Array:
        return self._form.kernel.roundings(self._scales)

    @cached_property
    def _float32_copy(self) -> KernelOperator | None:
        kernel = self._form.kernel
        if kernel.kind == "linear":
            return None
        centre = self._centre if kernel.formula.is_stationary else None
        form = PointForm(kernel, np.dtype(np.float32), self._form.is_dense, centre)
        copy = PartitionedOperator(self._held, form, centre)
        return copy if suits_float32(kernel, copy._scales.norms, copy._roundings) else None


def _joined(scales: tuple[RowScales, ...], used: Array) -> RowScales:
    cancellations = [np.broadcast_to(own.cancellation, len(own.norms)) for own in scales]
    return scales[0]._replace(
        norms=np.concatenate([own.norms for own in scales])[used],
        summation=max(own.summation for own in scales),
        cancellation=np.concatenate(cancellations)[used],
    )
