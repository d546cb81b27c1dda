"""How a pool's threads wait: in compiled code, where they can join in a loop, and then asleep."""

import threading
from contextlib import suppress
from queue import SimpleQueue

import numpy as np

from fastml._arrays import Array, address_of, aligned_empty
from fastml._runtime._loops import sharing

PATIENCE = 25_000  # waits, about 5 ms; a thread that is woken can wait as long for a core
_PARTS_PER_CHECK = 64  # after which the first thread returns to Python, to see Ctrl-C


class IdleThreads:
    """Each thread has a *place*, which is its line in the table of `sharing`."""

    def __init__(self, most: int) -> None:
        self.table = aligned_empty((most, sharing.LINE), np.int64)
        self.table.fill(0)
        self.table[:, sharing.DEFERRED + sharing.DEFERS] = 1
        self._deferred: dict[int, object] = {}  # by place, the arguments that must stay alive
        self.helpers: set[int] = set()  # that are free for a job in Python
        self._address, self._asleep = address_of(self.table), set[int]()
        self._calls: list[SimpleQueue[None]] = []
        self._place_of: dict[int, int] = {}
        self._lock, self._scratch_bytes, self._scratch = threading.Lock(), 0, list[Array]()
        self._shares_loops = self.is_dismissed = False
        self.take_place(self.add_place())

    def add_place(self) -> int:
        with self._lock:
            self._give_scratch(place := self.places, self._scratch_bytes)
            self._calls.append(SimpleQueue())
        return place

    def take_place(self, place: int) -> None:
        self._place_of[threading.get_ident()] = place

    @property
    def places(self) -> int:
        return len(self._calls)

    @property
    def place(self) -> int:
        """This thread's, or -1."""
        return self._place_of.get(threading.get_ident(), -1)

    def wait(self, place: int) -> None:
        """Until this thread is called, or sooner."""
        calls, self.table[place, sharing.IS_CALLED] = self._calls[place], 0
        if self._shares_loops and calls.empty():
            most_parts = -1 if place else _PARTS_PER_CHECK
            if not sharing.serve(self.table[: self.places], place, PATIENCE, most_parts):
                return
        self._asleep.add(place)
        calls.get()
        self._asleep.discard(place)

    def call(self, place: int) -> None:
        self._calls[place].put(None)
        self.table[place, sharing.IS_CALLED] = 1

    def call_helpers(self, count: int) -> None:
        with suppress(KeyError):
            for _ in range(count):
                self.call(self.helpers.pop())

    def dismiss(self) -> None:
        """Every place is called, because Ctrl-C may have left a helper out of the other records."""
        self.is_dismissed = True
        for place in range(self.places):
            self.call(place)

    def line_for(self, helpers: int, scratch_bytes: int) -> int:
        """The address at which this thread can post a loop, or 0. Wakes up to `helpers` for it."""
        if not self._shares_loops:
            sharing.serve(self.table, 0, 0, 0)  # compiled here, where a failure can be raised
            self._shares_loops = True
        if scratch_bytes > self._scratch_bytes:
            self._grow_scratch(scratch_bytes)
        with suppress(KeyError):
            for _ in range(helpers - max(0, len(self.helpers) - len(self._asleep))):
                self.call(self._asleep.pop())
        return 0 if (place := self.place) < 0 else self._address + place * self.table.strides[0]

    def defer(self, line: int, arguments: object) -> int:
        """The second line of this thread, which must be free. Keeps the arguments alive."""
        self._deferred[self.place] = arguments
        return line + sharing.DEFERRED * self.table.itemsize

    def finish(self) -> None:
        if self._deferred and (place := self.place) in self._deferred:
            sharing.finish(self.table, place)
            del self._deferred[place]

    def _grow_scratch(self, size: int) -> None:
        with self._lock:
            if size > self._scratch_bytes:
                size = max(size, 2 * self._scratch_bytes)
                for place in range(self.places):
                    self._give_scratch(place, size)
                self._scratch_bytes = size

    def _give_scratch(self, place: int, size: int) -> None:
        """Its last array is kept too, since it may be in use."""
        if size:
            self._scratch.append(scratch := aligned_empty((size,), np.uint8))
            self.table[place, sharing.SCRATCH] = address_of(scratch)
