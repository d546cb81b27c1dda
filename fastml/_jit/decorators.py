"""The project's one compilation policy."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

from numba import config, njit, types
from numba.extending import overload

from fastml._jit import forks  # noqa: F401
from fastml._jit.disk_cache import DiskCache, code_digest
from fastml._jit.pipeline import Pipeline

Compiled = Callable[..., Any]

# No reference counting: the loops allocate nothing, and threads would fight over the counters.
# No fastmath: vectors are explicit, so NaN keeps its meaning and sums keep their order.
_OPTIONS: dict[str, object] = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "pipeline_class": Pipeline,
}
_CALLED_BY_ALL = "_runtime", "_algebra"
# Each package of loops, and those whose functions it compiles in besides `_jit` and these.
_CALLS_INTO = {
    "_runtime": (),
    "_algebra": (),
    "_io": (),
    "_linear": (),
    "_kernels": (),
    "_shapley": ("_kernels",),
    "_dual": ("_kernels",),
    "_multiclass": ("_kernels", "_dual"),
}


@cache
def _digest_for(package: str) -> str | None:
    """Numba misses edits to callees in other files, so cached code is keyed on all of those."""
    own = package.split(".")[1]
    owners = dict.fromkeys((*_CALLED_BY_ALL, *_CALLS_INTO[own], own))
    return code_digest(__package__, *(f"fastml.{owner}._loops" for owner in owners))


def native(function: Compiled) -> Compiled:
    """Compile a loop that Python calls: on first use, without the GIL, cached on disk."""
    if config.DISABLE_JIT:
        return _refuse
    digest = _digest_for(function.__module__.rpartition(".")[0])
    function.__qualname__ += f"_{digest}"  # Numba names its cache files after the function
    compiled = njit(function, nogil=True, **_OPTIONS)
    if digest:  # or else an upgrade would go unnoticed
        compiled._cache = DiskCache(function)
    return compiled


def cache_is_writable(loop: Compiled) -> bool:
    cache = getattr(loop, "_cache", None)
    return isinstance(cache, DiskCache) and cache.is_writable


def _refuse(*_: object, **__: object) -> NoReturn:
    # As for a missing extension module. A ValueError would be taken for a fault in the data.
    raise ImportError(
        "fastml cannot run while NUMBA_DISABLE_JIT is set, because its loops use vector "
        "instructions that exist only in compiled code. Unset NUMBA_DISABLE_JIT."
    )


def helper(function: Compiled) -> Compiled:
    """Compile a function that only other compiled code calls."""
    return njit(function, no_cpython_wrapper=True, **_OPTIONS)


def inlined(function: Compiled) -> Compiled:
    """A helper that LLVM must inline, so that constant arguments fold away in hot loops."""
    return njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def by_form(dense: Compiled, sparse: Compiled) -> Compiled:
    """One inlined helper with two bodies, chosen by whether its first argument is an array."""

    def chosen(*args: object) -> NoReturn:
        raise NotImplementedError("for compiled code only")

    def choose(X: types.Type, *_: types.Type) -> Compiled:
        return dense if isinstance(X, types.Array) else sparse

    choose.__signature__ = inspect.signature(dense)  # type: ignore[attr-defined]
    overload(chosen, jit_options={**_OPTIONS, "forceinline": True}, strict=False)(choose)
    return chosen
