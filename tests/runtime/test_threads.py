"""How many threads there are, and doing without them."""

import gc
import itertools
import linecache
import sys
import threading
import time
import warnings
from contextlib import suppress

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastml
from fastml._linear import prefetcher
from fastml._runtime import thread_count as counting
from fastml._runtime.progress_bar import ProgressBar
from fastml._runtime.thread_count import thread_count
from fastml._runtime.threads import ThreadPool, _shortening_slices
from tests.support import blobs, wait_until


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(counting, "cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)


def allow_threads(monkeypatch, most):
    """Returns the threads that have started, and those that were refused."""
    started, refused, start = [], [], threading.Thread.start

    def start_or_refuse(thread):
        if sum(other.is_alive() for other in started) >= most:
            refused.append(thread)
            raise RuntimeError("can't start new thread")
        started.append(thread)
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_refuse)
    return started, refused


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_the_environment_limits_only_the_default(eight_cores, monkeypatch, variable):
    expected = {"3": 3, " 3 ": 3, "4,2": 4, "64": 8, "0": 8, "-2": 8, "": 8, "many": 8, "1.5": 8}
    for value, count in expected.items():
        monkeypatch.setenv(variable, value)
        assert [ThreadPool(n_jobs).size for n_jobs in (None, 12, -1, -2, -20)] == [
            count,
            12,
            8,
            7,
            1,
        ]


def test_the_lower_of_two_limits_holds(eight_cores, monkeypatch):
    for openmp, numba in "25", "52":
        monkeypatch.setenv("OMP_NUM_THREADS", openmp)
        monkeypatch.setenv("NUMBA_NUM_THREADS", numba)
        assert thread_count(None) == 2


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_joblib_workers_that_know_no_share_take_one_thread(eight_cores, backend):
    calls = [joblib.delayed(thread_count)(n_jobs) for n_jobs in (None, 3)]
    with joblib.parallel_config(backend=backend):
        assert joblib.Parallel(2)(calls) == [1, 3]
        assert joblib.Parallel(1)(calls) == [8, 3]


def test_loky_workers_take_their_share():
    def counts_with_eight_cores():
        from fastml._runtime import thread_count as counting

        counting.cpu_count = lambda: 8
        nested = joblib.Parallel(2)([joblib.delayed(counting.thread_count)(None)])
        return counting.thread_count(None), *nested

    with joblib.parallel_config(backend="loky", inner_max_num_threads=3):
        assert joblib.Parallel(2)([joblib.delayed(counts_with_eight_cores)()]) == [(3, 1)]


@pytest.mark.parametrize("most", [0, 1])
def test_threads_that_cannot_start_change_no_bit(monkeypatch, most):
    X, y = blobs(3000, 4)
    tall = blobs(40_000)
    monkeypatch.setattr(prefetcher, "_BEYOND_CACHES", 0)

    def results(n_jobs):
        yield fastml.SVC(n_jobs=n_jobs).fit(X, y).decision_function(X)
        yield fastml.Perceptron(n_jobs=n_jobs, random_state=0).fit(*tall).coef_
        yield fastml.gram(X[:1500], n_jobs=n_jobs)

    expected = list(results(1))
    _, refused = allow_threads(monkeypatch, most)
    for result, alone in zip(results(4), expected, strict=True):
        assert_array_equal(result, alone)
        assert refused
        refused.clear()


def test_time_is_shared_among_the_threads_that_there_are(monkeypatch):
    monkeypatch.setattr("fastml._runtime.threads.now", lambda: 0.0)
    allow_threads(monkeypatch, 0)
    deadlines = []
    with ThreadPool(2, seconds=10) as pool:
        pool.share_out(lambda _, share: deadlines.append(share.deadline), "ab", 2)
    assert deadlines == [5, 10]


def test_a_progress_bar_needs_no_thread(monkeypatch, capsys):
    _, refused = allow_threads(monkeypatch, 0)
    with warnings.catch_warnings(action="error"), ProgressBar(total=2) as bar:
        bar.update(2)
    assert "2/2" in capsys.readouterr().err
    assert not refused


def test_helpers_work_beside_the_caller():
    everyone = threading.Barrier(3, timeout=60)
    places = []
    with ThreadPool(3) as pool:
        pool.each(lambda _: places.append(everyone.wait()), range(3))
    assert sorted(places) == [0, 1, 2]


@pytest.mark.parametrize("on_the_caller", [True, False])
@pytest.mark.parametrize("threads", [2, 5])
def test_every_thread_helps_the_last_task(threads, on_the_caller):
    both, everyone = threading.Barrier(2, timeout=60), threading.Barrier(threads, timeout=60)
    caller, places = threading.current_thread(), []

    def work(_, share):
        both.wait()
        assert share.size == threads // 2
        if (threading.current_thread() is caller) == on_the_caller:
            wait_until(lambda: share.threads_at_hand == threads)
            places.extend(share.map(lambda _: everyone.wait(), range(threads)))

    with ThreadPool(threads) as pool:
        pool.share_out(work, "ab", 2)
    assert sorted(places) == list(range(threads))


def test_a_closed_pool_works_on_the_calling_thread(monkeypatch):
    with ThreadPool(3) as pool, pytest.raises(ZeroDivisionError):
        pool.each(lambda task: 1 / task, range(3))
    started, _ = allow_threads(monkeypatch, 8)
    visits = np.zeros(1000)
    pool.over_rows(lambda rows: np.add.at(visits, rows, 1), 1000, 1e6)
    pool.share_out(lambda row, _: np.add.at(visits, row, 1), range(1000), 3)
    assert_array_equal(visits, 2)
    assert not started


@pytest.mark.parametrize("seed", range(20))
def test_slices_cover_the_rows_once_and_never_grow(seed):
    rng = np.random.default_rng(seed)
    rows, threads, shortest = (int(2 ** rng.uniform(0, most)) for most in (17, 6, 9))
    longest = shortest * int(rng.integers(1, 70))
    slices = _shortening_slices(rows, threads, shortest, longest)
    assert_array_equal(np.concatenate([np.arange(s.start, s.stop) for s in slices]), range(rows))
    lengths = [s.stop - s.start for s in slices]
    assert lengths == sorted(lengths, reverse=True)
    assert lengths[0] <= longest
    assert sum(length < shortest for length in lengths) <= threads


def test_a_core_at_half_speed_holds_up_the_other_very_little():
    ends = np.zeros(2)
    for part in _shortening_slices(30_000, 2, 100, 30_000):
        ends[ends.argmin()] += (part.stop - part.start) * (1 + ends.argmin())
    assert ends.max() < 1.02 * 20_000


def test_a_pool_that_is_dropped_unclosed_leaks_no_thread(monkeypatch):
    started, _ = allow_threads(monkeypatch, 8)
    ThreadPool(2).each(abs, range(2))
    gc.collect()
    (helper,) = started
    helper.join(60)
    assert not helper.is_alive()


def test_results_come_in_the_order_of_their_tasks():
    last_has_ended = threading.Event()

    def square(number):
        assert number or last_has_ended.wait(60)
        if number == 5:
            last_has_ended.set()
        return number * number

    with ThreadPool(2) as pool:
        assert pool.map(square, range(6)) == [0, 1, 4, 9, 16, 25]


def short_tasks(pool, tasks):
    pool.each(abs, range(tasks))


def tasks_that_the_caller_helps(pool, tasks):
    caller = threading.current_thread()

    def work(_, share):
        time.sleep(0.0003)
        if threading.current_thread() is not caller:
            time.sleep(0.001)
            share.each(time.sleep, [0.0005] * 4)

    pool.share_out(work, range(tasks), tasks)


def interrupt_a_pool(step, use):
    """At this line of those that the calling thread runs in the pool's own code."""
    lines, pool = itertools.count(), ThreadPool(4)

    def interrupt(frame, event, _):
        if "_runtime" not in frame.f_code.co_filename:
            return None
        # Between a block and the end of its `with`, a real signal is not handled.
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and "with " not in line and next(lines) == step:
            raise KeyboardInterrupt
        return interrupt

    def work():
        with suppress(KeyboardInterrupt), pool:
            sys.settrace(interrupt)
            for tasks in itertools.cycle([2, 3, 4]):
                use(pool, tasks)
                time.sleep(0.001)  # so that the helpers sleep again

    (caller := threading.Thread(target=work, daemon=True)).start()
    caller.join(20)
    assert not caller.is_alive(), step


@pytest.mark.parametrize("use", [short_tasks, tasks_that_the_caller_helps])
def test_ctrl_c_anywhere_in_the_bookkeeping_leaves_no_helper_waiting(monkeypatch, request, use):
    started, _ = allow_threads(monkeypatch, 8)
    request.addfinalizer(gc.enable)
    gc.disable()  # or an older pool's finaliser could swallow the interrupt
    for step in range(300):
        interrupt_a_pool(step, use)
        for thread in started:
            thread.join(10)
            assert not thread.is_alive(), step
    assert len(started) > 600


@pytest.mark.parametrize("count", [1, 131_072, 131_073, 400_000])
def test_long_vectors_in_parts_match_numpy_on_any_threads(count):
    a, b = np.random.default_rng(count).normal(size=(2, count))
    sums = set()
    for threads in 1, 3:
        with ThreadPool(threads) as pool:
            assert_array_equal(pool.elementwise(np.less, a, b), a < b, strict=True)
            places = pool.places_where(lambda own: a[own] < b[own], count)
            assert_array_equal(places, np.flatnonzero(a < b))
            assert_array_equal(pool.concatenate([a, a[:0], b[1:]]), np.append(a, b[1:]))
            assert_array_equal(
                pool.full(count, 2, np.int8), np.full(count, 2, np.int8), strict=True
            )
            assert pool.largest_magnitude(a) == abs(a).max()
            sums.add(sum(pool.in_parts(lambda own: a[own].sum(), count)))
    assert list(sums) == [pytest.approx(a.sum())]
