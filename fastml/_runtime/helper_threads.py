"""Threads that help a caller who could do all of the work alone.

`ThreadPoolExecutor` will not do: it refuses work once the main thread has ended, and raises where
a thread cannot start.
"""

import sys
import threading
from _thread import LockType
from collections.abc import Callable
from queue import SimpleQueue

# Whoever takes the lock first decides: a helper runs the job, and the caller withdraws it.
_Offer = tuple[Callable[[], None], LockType]


class HelperThreads:
    def __init__(self) -> None:
        self._offers: SimpleQueue[_Offer | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._starting = threading.Lock()
        self._may_start = not sys.is_finalizing()  # by then, `Thread.start` waits for ever

    def __del__(self) -> None:
        self._offers.put(None)

    def start(self, wanted: int) -> int:
        """Have `wanted` threads running, or as many as the system allows. Returns how many."""
        with self._starting:  # a helper's job may ask for helpers too
            while self._may_start and len(self._threads) < wanted:
                self._start_one()
        return min(wanted, len(self._threads))

    def _start_one(self) -> None:
        name = f"fastml_{len(self._threads)}"
        thread = threading.Thread(target=_serve, args=(self._offers,), name=name, daemon=True)
        try:
            thread.start()
        except RuntimeError:
            self._may_start = False
        else:
            self._threads.append(thread)

    def run(self, job: Callable[[], None], helpers: int) -> None:
        """Call `job`, which must not raise, here and on any helpers that are free meanwhile."""
        claims = [threading.Lock() for _ in range(helpers)]
        for claim in claims:
            self._offers.put((job, claim))
        job()
        for claim in claims:
            claim.acquire()

    def close(self) -> None:
        self._offers.put(None)
        for thread in self._threads:
            thread.join()


def _serve(offers: SimpleQueue[_Offer | None]) -> None:
    while offer := offers.get():
        job, claim = offer
        if claim.acquire(blocking=False):
            job()
            claim.release()
        del offer, job  # or an idle thread would keep the job's arrays alive
    offers.put(None)  # for the next helper
