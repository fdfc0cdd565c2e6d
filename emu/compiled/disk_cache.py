"""Numba's disk cache, made so that a damaged or unwritable one costs a compilation and nothing else."""

import hashlib
import pickle
from contextlib import suppress
from typing import Any

from numba.core import caching, serialize


class KernelCache(caching.FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file: Any = _CheckedFiles(self._cache_file)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def cache_for(function: Any) -> Any:
    """Numba caches beside the source or in the user's cache folder, and refuses if it can write to neither."""
    try:
        return KernelCache(function)
    except (RuntimeError, OSError):
        return caching.NullCache()


class _CheckedFiles:
    """Keeps a checksum and the key with each entry: damaged machine code would load, and give other bits."""

    def __init__(self, files: Any) -> None:
        self._files = files

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a damaged pickle can raise anything
            checksum, entry = self._files.load(key)
            if checksum == hashlib.sha256(entry).digest():
                saved_key, code = pickle.loads(entry)
                return code if saved_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        entry = serialize.dumps((key, code))
        checked = hashlib.sha256(entry).digest(), entry
        try:
            self._files.save(key, checked)
        except Exception:  # the index, which it reads first, may be damaged
            self.flush()
            self._files.save(key, checked)

    def flush(self) -> None:
        self._files.flush()
