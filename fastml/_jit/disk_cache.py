"""Numba's disk cache, made so that its worst fault costs one compilation.

This builds on Numba's private classes, which is why Numba's version has an upper bound.
"""

import hashlib
import marshal
import pickle
import pkgutil
from collections.abc import Callable, Hashable
from contextlib import suppress
from importlib.abc import InspectLoader
from importlib.util import find_spec
from pathlib import Path
from typing import Self, cast

from numba import config
from numba.core import caching
from numba.core.base import BaseContext
from numba.core.runtime import rtsys

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_REPEATABLE_MARSHAL = 2  # later formats depend on reference counts


def code_digest(*packages: str) -> str | None:
    """A hash of the packages' source, or else bytecode. None if their modules cannot be listed."""
    digest = hashlib.sha256()
    for package in packages:
        folders = getattr(find_spec(package), "submodule_search_locations", None) or ()
        if not (names := sorted(module.name for module in pkgutil.iter_modules(folders))):
            return None
        for name in names:
            if spec := find_spec(f"{package}.{name}"):
                loader = cast(InspectLoader, spec.loader)
                code = loader.get_source(spec.name) or loader.get_code(spec.name)
                digest.update(marshal.dumps((name, code), _REPEATABLE_MARSHAL))
    return digest.hexdigest()[:10]


class _CheckedFiles(caching.IndexDataCacheFile):
    """Files that end in a checksum. One that fails it counts as missing, and is written again."""

    def save(self, key: Hashable, data: object) -> None:
        super().save(key, (key, data))

    def load(self, key: Hashable) -> object:
        # Two processes may give one file name to different signatures.
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == key else None

    def _load_index(self) -> object:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: object) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> object:
        # Even a sound file may name a class that has moved.
        with suppress(OSError, ImportError, AttributeError):
            stored = Path(self._data_path(name)).read_bytes()
            content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
            if checksum == self._checksum(name, content):
                return pickle.loads(content)
        return None

    def _save_data(self, name: str, data: object) -> None:
        content = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(content + self._checksum(name, content))

    def _checksum(self, name: str, content: bytes) -> bytes:
        return hashlib.sha256(f"{self._version} {name} ".encode() + content).digest()


class _NeedsNoSourceFile(caching._CacheLocator):
    """The digest in the file names tells fresh code from stale, so the source is never read."""

    def get_source_stamp(self) -> None:
        return None

    @classmethod
    def from_function(cls, function: Callable[..., object], source: str) -> Self | None:
        locator = cls(function, source)
        try:
            locator.ensure_cache_path()
        except OSError:
            return None
        return locator


class _InChosenFolder(_NeedsNoSourceFile, caching.UserProvidedCacheLocator):
    @classmethod
    def from_function(cls, function: Callable[..., object], source: str) -> Self | None:
        return super().from_function(function, source) if config.CACHE_DIR else None


class _InUsersFolder(_NeedsNoSourceFile, caching.UserWideCacheLocator):
    pass


class _ReadOnly(_NeedsNoSourceFile, caching.InTreeCacheLocator):
    """The last resort, where no folder is writable."""

    @classmethod
    def from_function(cls, function: Callable[..., object], source: str) -> Self:
        return cls(function, source)


class _CompiledCode(caching.CompileResultCacheImpl):
    _locator_classes = _InChosenFolder, caching.InTreeCacheLocator, _InUsersFolder, _ReadOnly


class _InSeveralFolders:
    """Reads from any of them, and writes to the last."""

    def __init__(self, folders: list[_CheckedFiles]) -> None:
        self._folders, self.save, self.flush = folders, folders[-1].save, folders[-1].flush

    def load(self, key: Hashable) -> object:
        return next(filter(None, (folder.load(key) for folder in self._folders)), None)


class DiskCache(caching.FunctionCache):
    """For a function with a `code_digest` in its name.

    It writes to the first folder that is writable, and also reads those that come before it.
    """

    _impl_class = _CompiledCode

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        kinds = list(_CompiledCode._locator_classes)
        kinds = kinds[not config.CACHE_DIR : 1 + kinds.index(type(self._impl.locator))]
        paths = [kind(function, function.__code__.co_filename).get_cache_path() for kind in kinds]
        name = self._impl.filename_base
        self._cache_file = _InSeveralFolders([_CheckedFiles(path, name, None) for path in paths])

    @property
    def is_writable(self) -> bool:
        return not isinstance(self._impl.locator, _ReadOnly)

    def load_overload(self, signature: object, context: BaseContext) -> object:
        """Numba would first load its whole compiler, which takes longer than most fits."""
        rtsys.initialize(context)  # its symbols must be known before any code is linked
        return self._load_overload(signature, context)

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError):  # the folder is full, or no longer writable
            super().save_overload(signature, compiled)
