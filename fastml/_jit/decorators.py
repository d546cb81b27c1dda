"""The project's one compilation policy."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, NoReturn, TypeVar

from numba import config, njit, types
from numba.extending import overload, overload_method, register_jitable

from fastml._jit import forks  # noqa: F401
from fastml._jit.disk_cache import DiskCache, code_digest
from fastml._jit.pipeline import Pipeline

Compiled = Callable[..., Any]
_Plain = TypeVar("_Plain", bound=Compiled)

# No reference counting: the loops allocate nothing, and threads would fight over the counters.
# No fastmath: vectors are explicit, so NaN keeps its meaning and sums keep their order.
_OPTIONS: dict[str, object] = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "pipeline_class": Pipeline,
}
_METHODS: set[str] = set()  # the names that `with_compiled_methods` has registered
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


def as_helper(loop: Compiled) -> Compiled:
    """A `native` or `shared` loop for compiled callers, which need no machine code of it alone."""
    return getattr(loop, "for_one_part", None) or helper(getattr(loop, "py_func", loop))


def also_compiled(function: _Plain) -> _Plain:
    """A function that Python runs as it is, and that compiled code may call too."""
    register_jitable(**_OPTIONS)(function)
    return function


def with_compiled_methods(record: _Plain) -> _Plain:
    """Let compiled code call a `NamedTuple`'s public methods.

    Numba knows them by name, so those of one name must have the same parameters in all records.
    """
    for name, method in vars(record).items():
        if inspect.isfunction(method) and not name.startswith("_") and name not in _METHODS:
            _METHODS.add(name)
            choose = wraps(method)(lambda own, *_, name=name: getattr(own.instance_class, name))
            overload_method(types.BaseNamedTuple, name, jit_options=_OPTIONS, strict=False)(choose)
    return record


def by_form(dense: Compiled, sparse: Compiled) -> Compiled:
    """One inlined helper with two bodies, chosen by whether its first argument is an array."""

    def chosen(*args: object) -> NoReturn:
        raise NotImplementedError("for compiled code only")

    def choose(X: types.Type, *_: types.Type) -> Compiled:
        return dense if isinstance(X, types.Array) else sparse

    choose.__signature__ = inspect.signature(dense)  # type: ignore[attr-defined]
    overload(chosen, jit_options={**_OPTIONS, "forceinline": True}, strict=False)(choose)
    return chosen
