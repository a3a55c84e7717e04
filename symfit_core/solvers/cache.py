"""The files in which compiled solvers wait for the next process."""

from __future__ import annotations

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_CHECKSUM_BYTES = 32


class SolverCache(FunctionCache):
    """numba's cache, in its usual place, for which a damaged or stale file is just a miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._cache_file = _CheckedFile(self._cache_path, name, None)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The compiled function, or None."""
        # numba would first import its whole array library, a quarter of a short script's time.
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        """Keep the compiled function, if the disk allows."""
        with suppress(OSError):
            self._save_overload(signature, result)


class _CheckedFile(IndexDataCacheFile):
    """A file for each processor and version, led by a checksum: a damaged one would crash."""

    def _path(self, key: Any) -> Path:
        _, processor, _ = key
        setting = repr((processor, numba.__version__, sys.implementation.cache_tag))
        digest = hashlib.sha256(setting.encode()).hexdigest()[:16]
        return Path(self._index_path).with_suffix(f".{digest}.nbc")

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            stored = self._path(key).read_bytes()
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == _checksum(content):
                return pickle.loads(content)
        return None

    def save(self, key: Any, data: Any) -> None:
        content = self._dump(data)
        with self._open_for_write(str(self._path(key))) as file:
            file.write(_checksum(content) + content)


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(_source_digest() + content).digest()


@cache
def _source_digest() -> bytes:
    """A function is compiled with its callees, so a change anywhere in the folder outdates it."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()
