"""Threads that belong to one call, so that concurrent callers and forked children share nothing."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from fastml._arrays import Array, address_of, aligned_empty, round_up, row_blocks
from fastml._runtime.clock import now
from fastml._runtime.helper_threads import AbandonedError, HelperThreads
from fastml._runtime.thread_count import thread_count

Task = TypeVar("Task")
Result = TypeVar("Result")

# Work is counted in rough processor cycles.
_WORTH_A_THREAD = 300_000  # waking a thread costs about a third of this
_WORTH_STARTING = 2_500_000  # counting the cores, and starting and joining a thread
_FEWEST_ROWS = 48  # per task, to repay reading whatever all rows are compared with
_LONGEST_TASK = 20_000_000  # Ctrl-C is seen between tasks
_LONGEST_CALL = 120_000_000  # of a shared loop, for each thread; at its end, all wait for the last
_BATCH_SHARE = 0.65  # of the rows left; a core at half the speed of another is then not waited for
_SHORTEST_PART = 12_000  # of a compiled loop; claiming one costs about a fiftieth of this
_FINER = 8  # times as many parts in a deferred loop, so that helpers soon turn to an urgent one
_NUMPY_PART = 1 << 17  # numbers; with fewer, threads would queue for Python's lock
_MOST_HELPERS = 4095
_OVERTIME = 2.0  # seconds

_MOST_GROUPS, _SUMS_AT_ONCE = 16, 1 << 17  # partial sums, and the numbers in all of them
_MOST_UNITS, _SHORT_TASK = 64, 4_000_000  # the same for a shared loop, and each one's cycles
_APART = 16  # numbers between two threads' sums, or they would fight over a cache line
_CYCLES_PER_SUM = 30  # of work, to repay clearing and adding one number of a partial sum


def _shortening_slices(rows: int, threads: int, shortest: int, longest: int) -> list[slice]:
    """Batches of a slice for each thread, ever shorter, as in Hummel, Schonberg and Flynn (1992).

    Cores differ in speed, and rows in cost. Threads that end on short tasks end together.
    """
    slices, top = [], 0
    while top < rows:
        step = math.ceil((rows - top) / threads)
        if threads > 1 and step * (1 - _BATCH_SHARE) >= shortest:
            step = math.ceil(step * _BATCH_SHARE)
        stop = min(rows, top + threads * (step := min(step, longest)))
        slices += [slice(first, min(first + step, stop)) for first in range(top, stop, step)]
        top = stop
    return slices


class ThreadPool:
    """The calling thread and its helpers, which start only when there is enough work.

    Where helpers cannot start, and once the pool is closed, the calling thread does their part.
    """

    def __init__(
        self, n_jobs: int | None, seconds: float | None = None, stop: threading.Event | None = None
    ) -> None:
        self.deadline = math.inf if seconds is None else now() + float(seconds)
        self._n_jobs, self._size, self._deferring = n_jobs, 0, 0
        self._stop, self._closed, self._cycles_so_far = stop, False, 0.0
        self._helpers: HelperThreads | None = None
        self.between_tasks: Callable[[], None] | None = None  # called on any of the threads

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        if self._helpers is not None:
            self._helpers.close()
        self._stop = self._helpers = None

    @property
    def size(self) -> int:
        if not self._size:  # resolved late: counting usable cores reads system files
            self._size = thread_count(self._n_jobs)
        return self._size

    @property
    def threads_at_hand(self) -> int:
        return self.size

    @property
    def out_of_time(self) -> bool:
        return now() >= self.deadline

    @property
    def last_start(self) -> float:
        """After this, the rest of many problems get not even their first step."""
        return self.deadline + _OVERTIME

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """Another deadline, for a while."""
        usual, self.deadline = self.deadline, deadline
        try:
            yield
        finally:
            self.deadline = usual

    def checkpoint(self) -> None:
        if self._stop is not None and self._stop.is_set():
            raise AbandonedError
        if self.between_tasks is not None:
            self.between_tasks()

    def over_rows(
        self,
        work: Callable[[slice], None],
        rows: int,
        cycles_per_row: float,
        fewest: int = _FEWEST_ROWS,
    ) -> None:
        """Call `work` on slices that cover the rows. No row's result may depend on its slice."""
        cycles = rows * cycles_per_row
        self._cycles_so_far += cycles
        if cycles < 2 * _WORTH_A_THREAD or self._cycles_so_far < _WORTH_STARTING or rows == 1:
            work(slice(0, rows))
            return
        threads = min(self.threads_at_hand, int(cycles / _WORTH_A_THREAD))
        shortest, longest = (
            max(fewest, math.ceil(task / cycles_per_row))
            for task in (_WORTH_A_THREAD, _LONGEST_TASK)
        )
        self.each(work, _shortening_slices(rows, threads, shortest, longest))

    def run(
        self, loop: Callable[..., None], arguments: tuple[object, ...], rows: int,
        cycles_per_row: float, fewest: int = _FEWEST_ROWS, scratch_bytes: int = 0,
        may_defer: bool = False,
    ) -> None:  # fmt: skip
        """As `over_rows`, for a `shared` loop. Its parts cost far less to hand out.

        For `may_defer`, see `deferring`.
        """
        cycles, units = rows * cycles_per_row, -(-rows // fewest)
        is_alone = self._n_jobs == 1 or cycles < 2 * _SHORTEST_PART
        line = 0 if is_alone else self._line_for(cycles, units, scratch_bytes)
        if may_defer:
            self.finish()
        if not (line or scratch_bytes) and cycles < _LONGEST_CALL:
            loop((0, 1, 0, rows, rows + 1, 0, 0), arguments)
            return
        top, cycles_per_row = 0, max(1.0, cycles_per_row)
        unit = fewest * math.ceil(_SHORTEST_PART / (fewest * cycles_per_row))
        longest = round_up(math.ceil(_LONGEST_CALL / cycles_per_row), unit)
        own = aligned_empty((1 if line and rows <= longest else 1 + scratch_bytes,), np.uint8)
        while top < rows:
            self.checkpoint()
            if top:  # helpers may have fallen asleep, or come free
                line = self._line_for(cycles, units, scratch_bytes)
            threads = self.threads_at_hand if line else 1
            parts, stop = 2 * threads if line else 1, min(rows, top + threads * longest)
            if may_defer and stop == rows and line and self._is_deferring and self._helpers:
                line, parts = self._helpers.idle.defer(line, arguments), parts * _FINER
            loop((line, parts, top, stop, unit, address_of(own), 0), arguments)
            top = stop

    def job(self, tasks: int, cycles: float) -> tuple[int, ...]:
        """For compiled code that posts so many tasks again and again, with these cycles in all."""
        return self._line_for(cycles, tasks, 0), tasks, 0, tasks, 1, 0, 0

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """Meanwhile, helpers go on with a loop that `may_defer` after `run` has returned.

        It is finished by `finish`, before the next such loop, and when the outermost block ends.
        So the block must call nothing that reads such a loop's results at once.
        """
        if self._n_jobs == 1 or self._is_deferring:
            yield
            return
        self._deferring = threading.get_ident()
        try:
            yield
        finally:
            self._deferring = 0
            self.finish()

    @property
    def _is_deferring(self) -> bool:
        return self._deferring == threading.get_ident()

    def finish(self) -> None:
        """Work on this thread's deferred loop, if it has one, and wait until that is done."""
        if self._helpers:
            self._helpers.idle.finish()

    def add_up(
        self, loop: Callable[..., None], arguments: tuple[object, ...], rows: int,
        cycles_per_row: float, size: int,
    ) -> Array:  # fmt: skip
        """As `sum_over_rows`, for a `shared` loop that adds to the `size` numbers of its part."""
        cycles = rows * cycles_per_row
        groups = max(1, min(_MOST_UNITS, int(cycles / (_SHORTEST_PART + _CYCLES_PER_SUM * size))))
        unit = max(1, min(math.ceil(rows / groups), int(_SHORT_TASK / cycles_per_row)))
        sums = np.zeros((groups, size + _APART))
        for top in range(0, rows, step := groups * unit):
            self.checkpoint()
            line = self._line_for(cycles, groups, 0)
            parts, stop = 2 * self.threads_at_hand if line else 1, min(rows, top + step)
            loop((line, parts, top, stop, unit, address_of(sums), sums.strides[0]), arguments)
        return sums[0, :size] if groups == 1 else np.add.reduce(sums)[:size]

    def _line_for(self, cycles: float, units: int, scratch_bytes: int) -> int:
        """Where to post a shared loop, or 0. Only a long one starts or wakes helpers."""
        self._cycles_so_far += cycles
        if units < 2 or self._cycles_so_far < _WORTH_STARTING or self.threads_at_hand < 2:
            return 0
        helpers = self._start_helpers(min(int(cycles / _WORTH_A_THREAD), units - 1))
        return self._helpers.idle.line_for(helpers, scratch_bytes) if self._helpers else 0

    def sum_over_rows(
        self, work: Callable[[int, int, Array], None], rows: int, cycles_per_row: float,
        shape: tuple[int, ...],
    ) -> Array:  # fmt: skip
        """The total of what `work(start, stop, sums)` adds up, grouped alike for any pool."""
        size, cycles = math.prod(shape), rows * cycles_per_row
        groups = min(
            _MOST_GROUPS,
            cycles / max(_WORTH_A_THREAD, _CYCLES_PER_SUM * size),
            max(2, _SUMS_AT_ONCE / size),
        )
        groups = 1 << max(0, int(groups).bit_length() - 1)
        space = aligned_empty((groups, round_up(size, 8) + _APART), np.float64)
        space.fill(0)
        step = max(_FEWEST_ROWS, int(_LONGEST_TASK / cycles_per_row))

        def add_group(group: int) -> None:
            sums, end = space[group, :size].reshape(shape), rows * (group + 1) // groups
            for start in range(rows * group // groups, end, step):
                self.checkpoint()
                work(start, min(start + step, end), sums)

        if groups == 1:
            add_group(0)
        else:
            self.each(add_group, range(groups))
        for group in range(1, groups):
            space[0] += space[group]
        return space[0, :size].reshape(shape)

    def share_out(
        self, work: Callable[[Task, "ThreadPool"], object], tasks: Sequence[Task], most: int
    ) -> None:
        """Run at most `most` tasks at once, on equal shares of the time. Other threads help them.

        `work` returns True if its time ran out. It is called again, to go on, if others left some.
        """
        wanted = min(most, len(tasks))
        at_once = 1 + (wanted > 1 and self._start_helpers(min(wanted, self.size) - 1))
        unfinished: list[Task] = []

        def with_share(place: int) -> None:
            seconds = (self.deadline - now()) * min(1, at_once / (len(tasks) - place))
            if at_once > 1:
                with _Share(self, at_once, seconds) as share:
                    cut_short = work(tasks[place], share)
            else:
                with self.until(now() + seconds):
                    cut_short = work(tasks[place], self)
            if cut_short:
                unfinished.append(tasks[place])

        if at_once > 1:
            self._each(with_share, range(len(tasks)), at_once - 1, then_helps=True)
        else:
            for place in range(len(tasks)):
                with_share(place)
        if unfinished and not self.out_of_time:
            self.share_out(work, unfinished, most)

    def each(self, work: Callable[[Task], None], tasks: Sequence[Task], most: int = 0) -> None:
        """Call `work` on every task, in no fixed order. The first failure stops the rest."""
        self._each(work, tasks, self._start_helpers(min(most or len(tasks), len(tasks)) - 1))

    def _each(
        self, work: Callable[[Task], None], tasks: Sequence[Task], helpers: int,
        then_helps: bool = False,
    ) -> None:  # fmt: skip
        if not helpers or self._helpers is None:
            for task in tasks:
                self.checkpoint()
                work(task)
            return
        stop = self._stop = self._stop or threading.Event()
        remaining = iter(tasks)
        failures: list[BaseException] = []

        def drain() -> None:
            try:
                for task in remaining:
                    self.checkpoint()
                    work(task)
            except BaseException as failure:
                failures.append(failure)
                stop.set()

        try:
            self._helpers.run(drain, helpers, then_helps)
        except BaseException:
            stop.set()
            raise
        if failures:
            raise next((f for f in failures if not isinstance(f, AbandonedError)), failures[0])

    def map(
        self, work: Callable[[Task], Result], tasks: Sequence[Task], most: int = 0
    ) -> list[Result]:
        """As `each`, with the results in the order of the tasks."""
        results: dict[int, Result] = {}
        places = range(len(tasks))
        self.each(lambda place: results.update({place: work(tasks[place])}), places, most)
        return [results[place] for place in places]

    def in_parts(self, work: Callable[[slice], Result], count: int) -> list[Result]:
        """For NumPy on long vectors. The parts stay in the cache, and are the same for any pool."""
        if count <= _NUMPY_PART:
            return [work(slice(0, count))]
        return self.map(work, row_blocks(count, 1, _NUMPY_PART))

    def elementwise(self, function: Callable[..., Array], *vectors: Array) -> Array:
        """`function(*vectors)`, where each element of the result depends on its own place alone."""
        if (count := len(vectors[0])) <= _NUMPY_PART:
            return function(*vectors)
        out = np.empty(count, function(*(vector[:1] for vector in vectors)).dtype)
        self.in_parts(lambda own: np.copyto(out[own], function(*(v[own] for v in vectors))), count)
        return out

    def places_where(self, condition: Callable[[slice], Array], count: int) -> Array:
        """`np.flatnonzero` of a mask that is made `in_parts`."""
        found = self.in_parts(lambda own: own.start + condition(own).nonzero()[0], count)
        return self.concatenate(found) if len(found) > 1 else found[0]

    def concatenate(self, vectors: Sequence[Array]) -> Array:
        """Of one type."""
        starts = [0, *accumulate(map(len, vectors))]
        if starts[-1] <= _NUMPY_PART:
            return np.concatenate(vectors)
        out = np.empty(starts[-1], vectors[0].dtype)
        self.each(
            lambda k: np.copyto(out[starts[k] : starts[k + 1]], vectors[k]), range(len(vectors))
        )
        return out

    def full(self, count: int, value: float, dtype: DTypeLike = np.float64) -> Array:
        """`np.full`. The first write to each page is slow, and so the threads share those."""
        out = np.empty(count, dtype)
        self.in_parts(lambda own: out[own].fill(value), count)
        return out

    def nonzero_places(self, vector: Array) -> Array:
        is_mask = vector.dtype == bool
        return self.places_where(
            lambda own: vector[own] if is_mask else vector[own] != 0, len(vector)
        )

    def largest_magnitude(self, vector: Array) -> float:
        return float(max(self.in_parts(lambda own: np.abs(vector[own]).max(), len(vector))))

    def _start_helpers(self, wanted: int) -> int:
        """Returns how many of them there are to be had."""
        if wanted < 1 or self._closed or self.size < 2:
            return 0
        self._helpers = self._helpers or HelperThreads(min(self._size - 1, _MOST_HELPERS))
        return self._helpers.start(wanted)


class _Share(ThreadPool):
    """The pool of one task of `share_out`. Its helpers are the threads that have no such task.

    Its `size`, by which memory is planned, is its fair share of them.
    """

    def __init__(self, whole: ThreadPool, at_once: int, seconds: float) -> None:
        super().__init__(None, seconds, whole._stop)
        assert whole._helpers
        self._size, self._helpers = whole.size // at_once, whole._helpers
        self._is_nested = threading.get_ident() in self._helpers.engaged
        self._helpers.engaged.add(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        if self._helpers and not self._is_nested:
            self._helpers.engaged.discard(threading.get_ident())
        self._stop = self._helpers = None

    @property
    def threads_at_hand(self) -> int:
        return 1 + self._helpers.spare if self._helpers else 1

    def _start_helpers(self, wanted: int) -> int:
        if wanted < 1 or not self._helpers or not self._helpers.spare:
            return 0
        engaged = len(self._helpers.engaged)  # each of which may want as many
        return max(0, min(wanted, 1 + self._helpers.start(engaged * (1 + wanted) - 1) - engaged))


CALLING_THREAD = ThreadPool(1)
