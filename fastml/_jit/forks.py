"""Importing this makes a fork wait until no other thread compiles, or imports what a fit needs.

The child would inherit that thread's locks and half-made state, but not the thread.
"""

import importlib._bootstrap as import_system
import logging  # noqa: F401  (its own hook must come first, to lock after ours: Numba logs)
import os
import sys
import threading
from contextlib import ExitStack
from functools import cached_property

# Not every package: a program's own module may run for as long as the program does.
_AWAITED_PACKAGES = frozenset(
    {"fastml", "joblib", "llvmlite", "numba", "numpy", "pandas", "pyarrow", "scipy", "sklearn"}
)


class _HeldLocks(threading.local):
    def __init__(self) -> None:
        self.stack = ExitStack()


_HELD = _HeldLocks()


def _imports_in_other_threads() -> list[str]:
    return [
        name
        for name, reference in import_system._module_locks.copy().items()  # type: ignore[attr-defined]
        if name.partition(".")[0] in _AWAITED_PACKAGES
        and getattr(reference(), "owner", None) not in (None, threading.get_ident())
    ]


def _wait_for_imports() -> bool:
    """False if that would never end, because they need a module that this thread is importing."""
    try:
        while names := _imports_in_other_threads():
            with import_system._ModuleLockManager(names[0]):  # type: ignore[attr-defined]
                pass
    except import_system._DeadlockError:  # type: ignore[attr-defined]
        return False
    return True


def _hold_compiler() -> None:
    if compiler := sys.modules.get("numba.core.compiler_lock"):
        _HELD.stack.enter_context(compiler.global_compiler_lock)
    if llvm := sys.modules.get("llvmlite.binding.ffi"):  # finalisers take this lock alone
        _HELD.stack.enter_context(llvm.lib._lock)


def _release() -> None:
    _HELD.stack.close()


def _before_fork() -> None:
    while True:
        can_wait = _wait_for_imports()
        _hold_compiler()
        if not (can_wait and _imports_in_other_threads()):
            return
        _release()  # an import that began meanwhile may need the compiler


def _unlock_cached_properties() -> None:
    """Before Python 3.12, all instances share one lock, which a lost thread may have held."""
    modules = [module for name, module in sys.modules.items() if name.startswith("fastml.")]
    for module in filter(None, modules):
        for owner in [value for value in vars(module).values() if isinstance(value, type)]:
            for member in vars(owner).values():
                if isinstance(member, cached_property):
                    vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_release, after_in_child=_release)
    os.register_at_fork(after_in_child=_unlock_cached_properties)
