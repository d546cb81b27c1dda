"""The project's one compilation policy."""

import hashlib
import inspect
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from numba import njit, types
from numba.extending import overload

Compiled = Callable[..., Any]

# No reference counting: the loops allocate nothing, and threads would fight over the counters.
# No fastmath: vectors are explicit, so NaN keeps its meaning and sums keep their order.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _source_digest() -> str:
    digest = hashlib.sha256()
    for source in sorted(files(__package__).iterdir(), key=lambda entry: entry.name):
        if source.name.endswith(".py"):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:10]


_DIGEST = _source_digest()


def native(function: Compiled) -> Compiled:
    """Compile a loop that Python calls: on first use, without the GIL, cached on disk."""
    # Numba names cache files after the function and misses edits to callees in other files.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # no writable cache folder
        return njit(function, nogil=True, **_OPTIONS)


def helper(function: Compiled) -> Compiled:
    """Compile a function that only other compiled code calls."""
    return njit(function, no_cpython_wrapper=True, **_OPTIONS)


def inlined(function: Compiled) -> Compiled:
    """A helper that LLVM must inline, so that constant arguments fold away in hot loops."""
    return njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def by_form(dense: Compiled, sparse: Compiled) -> Compiled:
    """One inlined helper with two bodies, chosen by whether its first argument is an array."""

    def chosen(*args: Any) -> Any:
        raise NotImplementedError("for compiled code only")

    def choose(X: Any, *_: Any) -> Compiled:
        return dense if isinstance(X, types.Array) else sparse

    choose.__signature__ = inspect.signature(dense)  # type: ignore[attr-defined]
    overload(chosen, jit_options={**_OPTIONS, "forceinline": True}, strict=False)(choose)
    return chosen
