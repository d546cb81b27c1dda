"""Fits as the interpreter shuts down, and in children forked at awkward moments."""

import os
import signal
import sys
import threading
import time
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module

import numba
import pytest
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

from fastml._jit import decorators as jit
from fastml._jit import forks
from fastml._runtime.helper_threads import HelperThreads
from tests.support import run_python

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_the_first_import_and_fits_after_the_main_thread_has_ended():
    output = run_python("""
        import atexit, threading
        def fit():
            from fastml import SVC
            from tests.support import blobs
            X, y = blobs(4000)
            print(SVC(n_jobs=2).fit(X, y).intercept_ == SVC(n_jobs=1).fit(X, y).intercept_)
        threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()
        atexit.register(fit)
    """)
    assert output.split() == ["[", "True]"] * 2


def test_no_thread_is_started_while_modules_are_torn_down(monkeypatch):
    monkeypatch.setattr(sys, "is_finalizing", lambda: True)
    assert HelperThreads(2).start(2) == 0


def succeeds_in_a_child(check):
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@contextmanager
def paused_elsewhere(work):
    """Enters once another thread has come to the `pause()` in `work(pause)`."""
    paused = threading.Event()
    thread = threading.Thread(target=work, args=[lambda: (paused.set(), time.sleep(0.2))])
    thread.start()
    assert paused.wait(60)
    yield
    thread.join()


@needs_fork
@pytest.mark.parametrize("lock", [global_compiler_lock, ffi.lib._lock], ids=["Numba", "LLVM"])
def test_a_child_compiles_although_another_thread_held_a_lock(lock):
    def hold(pause):
        with lock:
            pause()

    with paused_elsewhere(hold):
        assert succeeds_in_a_child(lambda: numba.njit(lambda x: x + 1)(1) == 2)
    with paused_elsewhere(hold):  # the parent has let go too
        pass


@needs_fork
def test_a_child_imports_what_another_thread_was_importing(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("import sys\nsys.pause()\nWHOLE = True")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(forks, "_AWAITED_PACKAGES", {"slow_module"})

    def load(pause):
        monkeypatch.setattr(sys, "pause", pause, raising=False)
        import_module("slow_module")

    with paused_elsewhere(load):
        assert succeeds_in_a_child(lambda: import_module("slow_module").WHOLE)
    del sys.modules["slow_module"]


@needs_fork
def test_a_child_reads_a_property_that_another_thread_was_computing(monkeypatch):
    class Lazy:
        def __init__(self, compute):
            self.compute = compute

        @cached_property
        def value(self):
            return self.compute()

    monkeypatch.setattr(jit, "Lazy", Lazy, raising=False)
    with paused_elsewhere(lambda pause: Lazy(pause).value):
        assert succeeds_in_a_child(lambda: Lazy(lambda: True).value)
