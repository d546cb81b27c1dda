"""Threads that help a caller who could do all of the work alone.

`ThreadPoolExecutor` will not do: it refuses work once the main thread has ended, and raises where
a thread cannot start.
"""

import sys
import threading
import weakref
from _thread import LockType
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from fastml._runtime.idle_threads import IdleThreads


class AbandonedError(Exception):
    """Ends a thread's work after another thread has failed or been interrupted."""


@dataclass
class _Offer:
    job: Callable[[], None] | None
    claim: LockType  # whoever takes it first decides: a helper runs the job, or it is withdrawn
    caller: int  # its place among the threads


class HelperThreads:
    """At most `most` of them. The thread that makes this has place 0."""

    def __init__(self, most: int) -> None:
        self.engaged: set[int] = set()  # threads that have a long task of their own
        self._most = most
        self._offers: deque[_Offer] = deque()
        self._threads: list[threading.Thread] = []
        self._starting = threading.Lock()
        self._may_start = not sys.is_finalizing()  # by then, `Thread.start` waits for ever
        self.idle = IdleThreads(1 + most)
        weakref.finalize(self, self.idle.dismiss).atexit = False

    @property
    def spare(self) -> int:
        """How many threads, started or not, are not engaged."""
        return max(0, 1 + self._most - len(self.engaged))

    def start(self, wanted: int) -> int:
        """Have `wanted` threads running, or as many as the system allows. Returns how many."""
        with self._starting:  # a helper's job may ask for helpers too
            while self._may_start and len(self._threads) < min(wanted, self._most):
                self._start_one()
        return min(wanted, len(self._threads))

    def _start_one(self) -> None:
        place, name = self.idle.add_place(), f"fastml_{len(self._threads)}"
        work = self._offers, self.idle, place
        thread = threading.Thread(target=_serve, args=work, name=name, daemon=True)
        try:
            thread.start()
        except RuntimeError:
            self._may_start = False
        else:
            self._threads.append(thread)

    def run(self, job: Callable[[], None], helpers: int, then_helps: bool = False) -> None:
        """Call `job`, which must not raise, here and on any helpers that are free meanwhile.

        With `then_helps`, a caller that is not engaged takes others' offers while it waits.
        """
        place = self.idle.place
        offers = [_Offer(job, threading.Lock(), place) for _ in range(helpers * (place >= 0))]
        self._offers.extend(offers)
        self.idle.call_helpers(len(offers))
        job()
        then_helps = then_helps and threading.get_ident() not in self.engaged
        for offer in offers:
            while not offer.claim.acquire(blocking=False):
                if self.idle.is_dismissed:  # Ctrl-C may have struck the thread that has the claim
                    raise AbandonedError
                if then_helps:
                    _take_offer_or_wait(self._offers, self.idle, place)
                    self.idle.helpers.discard(place)
                else:
                    self.idle.wait(place)
            offer.job = None  # or a late helper would keep the job's arrays alive

    def close(self) -> None:
        self.idle.dismiss()
        for thread in self._threads:
            thread.join()


def _serve(offers: deque[_Offer], idle: IdleThreads, place: int) -> None:
    idle.take_place(place)
    while not idle.is_dismissed:
        _take_offer_or_wait(offers, idle, place)


def _take_offer_or_wait(offers: deque[_Offer], idle: IdleThreads, place: int) -> None:
    idle.helpers.add(place)  # before looking, so that no offer goes unseen
    if not offers:
        idle.wait(place)
        return
    idle.helpers.discard(place)
    try:
        offer = offers.popleft()
    except IndexError:  # another helper was quicker
        return
    if offer.claim.acquire(blocking=False):
        assert offer.job
        offer.job()
        offer.claim.release()
        idle.call(offer.caller)
