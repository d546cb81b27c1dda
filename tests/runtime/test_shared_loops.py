"""Compiled loops whose rows the threads of a pool share."""

import math
import threading
import time

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastml._algebra.places import put, take
from fastml._kernels._loops.linear import add_dots
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._kernels.points import DensePoints, Formula, stored_in
from fastml._linear.design import Design
from fastml._linear.losses import MarginLoss
from fastml._runtime import idle_threads
from fastml._runtime._loops import sharing
from fastml._runtime.threads import CALLING_THREAD, ThreadPool
from tests.support import exact_gram, text_like, wait_until


def count_visits(pool, rows, cycles=1e5, fewest=1):
    """Each visit adds the row's number plus one."""
    X, sums = np.arange(1.0, rows + 1)[:, None], np.zeros(rows)
    X.flags.writeable = False
    pool.run(add_dots, (X, np.arange(rows), np.eye(1, 32)[0], sums), rows, cycles, fewest)
    return sums / X[:, 0]


@settings(max_examples=60, deadline=None)
@given(st.integers(1, 9), st.integers(0, 3000), st.integers(0, 8), st.integers(1, 200))
def test_every_row_is_visited_once(threads, rows, digits, fewest):
    with ThreadPool(threads) as pool:
        for _ in range(5):
            assert_array_equal(count_visits(pool, rows, 10.0**digits, fewest), np.ones(rows))


def test_another_thread_takes_parts():
    idle, rows = idle_threads.IdleThreads(2), 1 << 20
    idle.take_place(idle.add_place())  # this thread posts in the second line
    line, stop = idle.line_for(0, 0), threading.Event()
    X, sums, found = np.ones((rows, 1)), np.zeros(rows), []
    X.flags.writeable = False

    def help_out():
        while not stop.is_set():
            # It returns without having been idle only after a part.
            found.append(not sharing.serve(idle.table, 0, 1000, 1))

    (helper := threading.Thread(target=help_out)).start()
    try:
        posts, deadline = 0, time.monotonic() + 60
        while not any(found) and time.monotonic() < deadline:
            add_dots((line, 64, 0, rows, 64, 0, 0), (X, np.arange(rows), np.eye(1, 32)[0], sums))
            posts += 1
    finally:
        stop.set()
        helper.join()
    assert any(found)
    assert_array_equal(sums, posts)


@pytest.mark.parametrize("threads", [2, 5])
def test_all_threads_may_post_loops_at_once(threads):
    sizes = np.random.default_rng(0).integers(1, 500, 2000).tolist()
    with ThreadPool(threads) as pool:
        visits = pool.map(lambda rows: count_visits(pool, rows), sizes)
    assert_array_equal(np.concatenate(visits), np.ones(sum(sizes)))


def test_a_thread_from_outside_the_pool_works_alone():
    results = []

    def work():
        results.append(count_visits(pool, 1000))
        results.append(np.array(pool.map(abs, [-1] * 1000)))

    with ThreadPool(2) as pool:
        count_visits(pool, 1000)
        (other := threading.Thread(target=work)).start()
        results.append(count_visits(pool, 1000))
        other.join()
    assert_array_equal(results, np.ones((3, 1000)))


def test_idle_helpers_fall_asleep_and_wake_for_either_kind_of_work():
    everyone = threading.Barrier(3, timeout=60)
    with ThreadPool(3) as pool:
        count_visits(pool, 1000)
        idle = pool._helpers.idle
        wait_until(lambda: idle._asleep == {1, 2})
        waits = idle.table[1:, sharing.WAITS].copy()
        count_visits(pool, 1000)
        wait_until(lambda: (idle.table[1:, sharing.WAITS] > waits).all())
        assert sorted(pool.map(lambda _: everyone.wait(), range(3))) == [0, 1, 2]


def test_watching_helpers_are_called_to_tasks_and_dismissed(monkeypatch):
    monkeypatch.setattr(idle_threads, "PATIENCE", 2**62)
    everyone, before = threading.Barrier(3, timeout=60), set(threading.enumerate())
    with ThreadPool(3) as pool:
        for _ in range(50):
            count_visits(pool, 1000)
            assert sorted(pool.map(lambda _: everyone.wait(), range(3))) == [0, 1, 2]
    assert set(threading.enumerate()) <= before


def test_a_failure_reaches_the_caller_and_not_the_next_loop():
    points, rows = DensePoints(Formula(0, 99, 1.0, 0.0, 1), np.ones((3000, 8))), np.arange(3000)
    with ThreadPool(3) as pool:
        with pytest.raises(NotImplementedError, match="no branch"):
            points.sweep_all(points, rows, stored_in(np.empty((3000, 3000))), pool)
        assert_array_equal(count_visits(pool, 1000), 1)


def test_a_long_loop_returns_to_python_between_batches():
    checks = []
    with ThreadPool(2) as pool:
        pool.between_tasks = lambda: checks.append(1)
        assert_array_equal(count_visits(pool, 1000, cycles=1e7), 1)
    assert len(checks) >= 1000 * 1e7 / 2 / 1.5e8  # a twentieth of a second for each thread


def test_a_helper_that_falls_asleep_between_batches_is_woken():
    waits = []

    def once_asleep():
        idle = pool._helpers.idle
        wait_until(lambda: idle._asleep == {1})
        waits.append(idle.table[1, sharing.WAITS])

    with ThreadPool(2) as pool:
        pool.between_tasks = once_asleep
        assert_array_equal(count_visits(pool, 20, cycles=6e7), 1)
    assert len(set(waits[1:])) == len(waits[1:]) == 4  # it is woken after each check but the first


@pytest.mark.parametrize(("threads", "tasks"), [(2, 3), (5, 2), (6, 4)])
def test_tasks_that_are_shared_out_may_post_loops_and_share_out_again(threads, tasks):
    sizes, visits = np.random.default_rng(0).integers(1, 500, (tasks, 3, 40)), []

    def inner(own, share):
        visits.extend(share.map(lambda rows: count_visits(share, rows, 1e6), own.tolist()))

    with ThreadPool(threads) as pool:
        pool.share_out(lambda own, share: share.share_out(inner, own, 3), sizes, tasks)
        assert not pool._helpers.engaged
        assert pool._helpers.idle.places <= threads
    assert_array_equal(np.concatenate(visits), np.ones(sizes.sum()))


@pytest.mark.parametrize("rows", [1, 999, 40_000, 700_001])
def test_sums_are_right_and_alike_on_any_threads(rows):
    targets, totals = np.random.default_rng(rows).normal(size=rows), []
    for threads in 1, 2, 7:
        with ThreadPool(threads) as pool:
            design = Design(np.ones((rows, 1)), pool)
            (padded := design.per_row(float))[:rows] = targets
            loss = MarginLoss(design, padded, 1.0, one_sided=False, squared=True)
            totals += [loss.value_and_gap()[0] for _ in range(20)]
    assert totals == [totals[0]] * 60
    assert totals[0] == pytest.approx(math.fsum(targets**2), rel=1e-12)


def test_scratch_grows_for_longer_rows_while_other_loops_run():
    tables = [sp.csr_array(text_like(700, 5000, entries)[0]) for entries in (3, 30, 300, 900)]
    rows = np.arange(700)

    def block(X, pool):
        return NamedOperator.of(Kernel("rbf", 1.0), X).block(rows, rows.copy(), pool)[:, :700]

    with ThreadPool(4) as pool:
        blocks = pool.map(lambda X: block(X, pool), tables * 3, 2)
    for X, values in zip(tables * 3, blocks, strict=True):
        assert_array_equal(values, block(X, CALLING_THREAD))
    assert_allclose(blocks[1], exact_gram(*[tables[1].toarray()] * 2, "rbf", 1.0), atol=1e-12)


def test_a_tile_has_room_for_long_rows_wherever_its_part_starts():
    X = np.zeros((512, 3000))
    X[64:192] = np.random.default_rng(0).uniform(size=(128, 3000))  # across two aligned tiles
    points = NamedOperator.of(Kernel("rbf", 1e-3), sp.csr_array(X))._rows
    assert points._entries_in_a_tile(np.arange(512)) >= 128 * 3000


def deferred_visit(pool, sums):
    X, rows = np.ones((len(sums), 1)), np.arange(len(sums))
    X.flags.writeable = False
    pool.run(add_dots, (X, rows, np.eye(1, 32)[0], sums), len(sums), 1e4, 1, may_defer=True)


def test_helpers_do_a_deferred_loop_while_its_poster_does_other_work():
    sums = np.zeros(1000)
    with ThreadPool(2) as pool, pool.deferring():
        deferred_visit(pool, sums)
        assert_array_equal(count_visits(pool, 500), 1)
        wait_until(sums.all)
    assert_array_equal(sums, 1)


def test_a_deferred_loop_is_finished_by_the_next_or_at_the_end(monkeypatch):
    monkeypatch.setattr(sharing, "serve", lambda *_: True)  # no helper joins in
    sums = np.zeros(1000)
    with ThreadPool(2) as pool:
        with pool.deferring():
            for visits in range(3):
                with pool.deferring():
                    deferred_visit(pool, sums)
                assert_array_equal(sums, visits)
        assert_array_equal(sums, 3)
        deferred_visit(pool, sums)
        assert_array_equal(sums, 4)


@settings(max_examples=30, deadline=None)
@given(st.integers(1, 9), st.integers(1, 60_000))
def test_deferred_loops_visit_every_row_once_even_after_a_failure(threads, rows):
    def visit_and_fail():
        with pool.deferring():
            for _ in range(5):
                deferred_visit(pool, sums)
            raise KeyError

    sums = np.zeros(rows)
    with ThreadPool(threads) as pool, pytest.raises(KeyError):
        visit_and_fail()
    assert_array_equal(sums, 5)


@settings(max_examples=20, deadline=None)
@given(st.integers(0, 900_000), st.sampled_from([np.int64, np.float64]))
def test_places_are_read_and_written_as_by_numpy(count, dtype):
    rng = np.random.default_rng(count)
    vector, places = rng.normal(0, 99, 10**6).astype(dtype), rng.permutation(10**6)[:count]
    expected = vector.copy()
    expected[places] *= 2
    with ThreadPool(3) as pool:
        put(vector, places, 2 * take(vector, places, pool), pool)
    assert_array_equal(vector, expected)
