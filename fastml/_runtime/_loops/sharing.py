"""Threads that share the rows of a compiled loop, without Python's lock and without sleeping.

Each thread of a pool has a line in the pool's *table*. It posts a loop there, and works on it. Idle
threads watch all lines, and claim ever shorter parts of the rows that are left. The poster waits
only for parts that have been claimed, so a helper that is asleep or busy delays nothing.

A loop can also be *deferred*: it is posted in a second line, and its poster goes on with other work
until it calls `finish`. Idle threads turn to such loops last.
"""

from types import FunctionType

from numba.extending import is_jitted

from fastml._arrays import Array
from fastml._jit.concurrency import (
    atomic_add,
    atomic_load,
    give_way,
    pause,
    raise_if_any,
    replace_if,
    run_task,
    task_maker,
)
from fastml._jit.decorators import Compiled, helper, inlined, native
from fastml._jit.pointers import Pointer, at, at_address, on_stack

# In integers: where a thread's second line starts, where that keeps its loop's arguments, and the
# length of it all. The first line's last eight, a cache line, are its owner's alone.
DEFERRED, _KEPT, LINE = 24, 16, 256
_LINE_BYTES, _KEPT_BYTES = 8 * DEFERRED, 8 * (LINE - DEFERRED - _KEPT)
_UNCLAIMED, _PARTS, _START, _STOP, _UNIT, _SUMS, _SUMS_BYTES, _TASK, _ARGUMENTS = range(9)
_UNFINISHED, _FAILURE, DEFERS = 9, 10, 11
IS_CALLED, SCRATCH, WAITS = range(16, 19)  # the last is for the benchmarks
_WAITS_PER_YIELD = 64

# Its first row, its end, and an address: of its thread's scratch, or of its own sums.
Part = tuple[int, int, int]
# A plain tuple, which Numba recognises soonest:
# - the address of the poster's line, or 0 to work alone;
# - into how many parts the units that are left would be cut;
# - the start and the end of the rows, and how many make a *unit*;
# - the address of the first unit's sums and the bytes to the next, or else of scratch and 0.
Job = tuple[int, int, int, int, int, int, int]


@inlined
def _run_a_part(line: Pointer, scratch: Pointer) -> bool:
    """Whether any units were unclaimed. Until a claim succeeds, the line may get another job."""
    left = atomic_load(line, _UNCLAIMED)
    if left == 0:
        return False
    count = max(1, left // atomic_load(line, _PARTS))
    if replace_if(line, _UNCLAIMED, left, left - count):
        unit, stop, apart = line[_UNIT], line[_STOP], line[_SUMS_BYTES]
        end = (stop - line[_START] + unit - 1) // unit - left + count
        step = 1 if apart else count
        for first in range(end - count, end, step):
            start = line[_START] + first * unit
            address = line[_SUMS] + first * apart if apart else scratch[0]
            part = start, min(stop, start + step * unit), address
            failure = run_task(line[_TASK], line[_ARGUMENTS], part)
            if failure:
                line[_FAILURE] = failure
        atomic_add(line, _UNFINISHED, -count)
    return True


@inlined
def _wait(own: Pointer) -> None:
    own[WAITS] += 1
    pause()
    if own[WAITS] % _WAITS_PER_YIELD == 0:  # there may be more threads than cores
        give_way()


@inlined
def _work_off(line: Pointer, own: Pointer) -> int:
    """Returns what `run_task` does."""
    while atomic_load(line, _UNFINISHED):
        if not _run_a_part(line, at(own, SCRATCH)):
            _wait(own)
    return line[_FAILURE]


@helper
def _run(job: Job, task: int, arguments: int, size: int) -> int:
    address, parts, start, stop, unit, sums, apart = job
    line, units = at_address(address, address), (stop - start + unit - 1) // unit
    if address == 0:
        line = on_stack(line, _LINE_BYTES)
        line[SCRATCH] = sums
    line[_PARTS], line[_START], line[_STOP], line[_UNIT] = parts, start, stop, unit
    line[_SUMS], line[_SUMS_BYTES], line[_TASK], line[_ARGUMENTS] = sums, apart, task, arguments
    if line[DEFERS]:
        if size > _KEPT_BYTES:
            raise AssertionError("This loop has too many arguments to be deferred.")
        line[_ARGUMENTS] = address + 8 * _KEPT
        for word in range(size // 8):
            line[_KEPT + word] = at_address(arguments, arguments)[word]
    line[_UNFINISHED], line[_FAILURE] = units, 0
    atomic_add(line, _UNCLAIMED, units)
    return 0 if line[DEFERS] else _work_off(line, line)


@native
def finish(table: Array, own: int) -> None:
    """See `ThreadPool.finish`."""
    raise_if_any(_work_off(at(table, own * LINE + DEFERRED), at(table, own * LINE)))


@native
def serve(table: Array, own: int, patience: int, most_parts: int) -> bool:
    """Work on posted loops until called. Returns whether it was idle for `patience` waits."""
    line, idle, parts = at(table, own * LINE), 0, 0
    while idle < patience and parts != most_parts and not atomic_load(line, IS_CALLED):
        before = parts
        for first in range(0, 2 * DEFERRED, DEFERRED):
            for other in range(first, len(table) * LINE, LINE):
                parts += parts == before and _run_a_part(at(table, other), at(line, SCRATCH))
        idle = idle + 1 if parts == before else 0
        if idle:
            _wait(line)
    return idle == patience


def _post(job: Job, arguments: tuple[object, ...]) -> None:
    task, stored, size = as_task(arguments)  # type: ignore[name-defined]  # noqa: F821
    raise_if_any(_run(job, task, stored, size))


def _posting(loop: Compiled, compiled: Compiled) -> Compiled:
    # Numba could not cache a closure, so `as_task` is a global of a copy of the function.
    post = FunctionType(_post.__code__, globals() | {"as_task": task_maker(compiled)})
    post.__module__ = loop.__module__
    post.__qualname__ = f"{loop.__module__.rpartition('.')[2]}_{loop.__qualname__}"
    post.__name__ = loop.__name__
    return post


def shared(loop: Compiled) -> Compiled:
    """The form that `ThreadPool.run` takes of a function whose first argument is a `Part`."""
    compiled = loop if is_jitted(loop) else helper(loop)  # it is, if other loops call it too
    posting = native(_posting(loop, compiled))
    vars(posting)["for_one_part"] = compiled
    return posting


def shared_by_loops(loop: Compiled) -> Compiled:
    """As `shared`, for compiled code to call with a `ThreadPool.job` and a tuple of arguments."""
    return helper(_posting(loop, helper(loop)))
