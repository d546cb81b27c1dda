"""Objects that live beside a partition on its worker, and outlive the worker's death.

Dask computes a lost partition again, but not the solver's state beside it. So the client keeps the
steps that made that state, which are small, and plays them again where it is missing.
"""

import threading
import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dask.sizeof import sizeof

from fastml._distributed.pinning import Shards

Step = tuple[Callable[..., Any], tuple[Any, ...]]  # called with the object, then the arguments


class Shard:
    """One partition's arrays, and the residents. Only the arrays are ever spilled or sent."""

    def __init__(self, *arrays: Any) -> None:
        self.arrays, self.lock = arrays, threading.Lock()
        self.residents: dict[str, tuple[Any, int]] = {}  # each with the steps that it has taken

    def __reduce__(self) -> Any:
        return Shard, self.arrays

    def __sizeof__(self) -> int:  # so that workers account for the rows
        return int(sum(map(sizeof, self.arrays)))


class _Missing:
    """The answer of a shard whose resident has not taken the steps that the request assumes."""


@dataclass
class _Message:
    """With `makers`, the resident is made afresh. Otherwise it must have taken `taken` steps."""

    key: str
    living: frozenset[str]
    makers: Sequence[Step]
    taken: int
    steps: Sequence[Step]
    question: Step | None

    def answer(self, shard: Shard, place: int) -> Any:
        with shard.lock:
            for key in shard.residents.keys() - self.living:
                del shard.residents[key]
            resident, taken = shard.residents.get(self.key, (None, -1))
            if not self.makers and taken != self.taken:
                return _Missing()
            shard.residents.pop(self.key, None)  # a step that fails may leave it half changed
            if self.makers:
                resident = shard.arrays, place
                for function, args in self.makers:
                    resident = function(resident, *args)
            for function, args in [*self.steps, *filter(None, [self.question])]:
                answer = function(resident, *args)
            shard.residents[self.key] = resident, self.taken + len(self.steps)
            return answer


class Residents:
    """One object on each shard. The first maker gets (arrays, place)."""

    def __init__(self, shards: Shards, makers: Sequence[Step], family: Any | None = None) -> None:
        self._shards, self._makers, self._key = shards, makers, uuid.uuid4().hex
        self._family = weakref.WeakSet() if family is None else family
        self._family.add(self)
        self._steps: list[Step] = []
        self._sent: int | None = None

    def __len__(self) -> int:
        return len(self._shards)

    def derive(self, function: Callable[..., Any], *args: Any) -> "Residents":
        """What the function makes of these objects, which must never change."""
        return Residents(self._shards, [*self._makers, (function, args)], self._family)

    def tell(self, function: Callable[..., Any], *args: Any) -> None:
        """A change, which goes out with the next question. Its arguments must never change."""
        self._steps.append((function, args))

    def change(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """A change that has an answer."""
        self.tell(function, *args)
        return self._exchange(None)

    def ask(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        return self._exchange((function, args))

    def _exchange(self, question: Step | None) -> list[Any]:
        living = frozenset(relative._key for relative in self._family)
        message = everything = _Message(self._key, living, self._makers, 0, self._steps, question)
        if self._sent is not None:
            message = _Message(
                self._key, living, (), self._sent, self._steps[self._sent :], question
            )
        answers = self._send(message, range(len(self)))
        if lost := [place for place, answer in enumerate(answers) if isinstance(answer, _Missing)]:
            for place, answer in zip(lost, self._send(everything, lost), strict=True):
                answers[place] = answer
        self._sent = len(self._steps)
        return answers

    def _send(self, message: _Message, places: Sequence[int]) -> list[Any]:
        return self._shards.run(message.answer, places)
