"""Every use of numba's and llvmlite's private parts. No other file may import them.

They can change in any release, so the project's dependencies allow only the tested versions.
"""

from __future__ import annotations

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FunctionType
from typing import TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from llvmlite.binding import ffi
from numba import types
from numba.core import config
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.ccallback import CFunc
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import lower_constant
from numba.core.typing.templates import Signature
from numba.extending import is_jitted, models, register_model

__all__ = [
    "COMPILER_LOCKS",
    "BaseContext",
    "CachedFunction",
    "PointerRecord",
    "Signature",
    "compile_callees",
    "constant_of",
    "jit_enabled",
    "jitted_helper",
    "lower_constant",
    "method_call",
    "pipeline_with",
    "struct_holding",
    "target_processor",
]

# numba's lock and llvmlite's, in the order in which numba takes them.
COMPILER_LOCKS = global_compiler_lock._lock, ffi.lib._lock._lock
# numba puts its settings into the module at run time.
_SETTINGS = vars(config)
_CHECKSUM_BYTES = hashlib.sha256().digest_size

# What numba files a function under: its signature, the processor, and a hash of its bytecode.
_CacheKey = tuple[object, object, object]
Function = TypeVar("Function", bound=Callable[..., object])
# Division by 0 gives infinity or NaN, and nothing is allocated.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


@contextmanager
def jit_enabled() -> Iterator[None]:
    """Override NUMBA_DISABLE_JIT, since code on bare pointers cannot run as Python."""
    with global_compiler_lock._lock:
        disabled = _SETTINGS["DISABLE_JIT"]
        _SETTINGS["DISABLE_JIT"] = 0
        try:
            yield
        finally:
            _SETTINGS["DISABLE_JIT"] = disabled


def target_processor() -> tuple[str, str]:
    """LLVM's name and list of features for the processor that numba is set to compile for."""
    name = _SETTINGS["CPU_NAME"] or llvm.get_host_cpu_name()
    features = _SETTINGS["CPU_FEATURES"]
    return name, get_host_cpu_features() if features is None else features


class PointerRecord(types.Record):
    """A numba record of equally long fields. They may be pointers, which numpy has no type for."""

    def __init__(self, fields: Mapping[str, types.Type], length: int) -> None:
        super().__init__(
            [
                (name, {"type": kind, "offset": length * i})
                for i, (name, kind) in enumerate(fields.items())
            ],
            length * len(fields),
            aligned=True,
        )

    @property
    def dtype(self) -> np.dtype[np.void]:
        """Plain bytes of the record's size."""
        return np.dtype((np.void, self.size))


register_model(PointerRecord)(models.RecordModel)


def constant_of(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Type, value: object
) -> ir.Value:
    """A Python object of some numba type as a constant in compiled code."""
    return context.get_constant_generic(builder, kind, value)


def struct_holding(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Type, member: ir.Value
) -> ir.Value:
    """The value of a numba type whose model is a struct of one member."""
    return builder.insert_value(context.get_constant_undef(kind), member, 0)


def method_call(
    context: BaseContext,
    builder: ir.IRBuilder,
    method: tuple[type[types.Type], str],
    signature: Signature,
    args: Sequence[ir.Value],
) -> ir.Value:
    """Emit a call of a method from `overload_method`, given as its type's class and its name."""
    return context.get_function(method, signature)(builder, args)


def pipeline_with(prelude: Callable[[FunctionType], None]) -> type[Compiler]:
    """numba's usual pipeline, which first calls `prelude` with the function to be compiled."""

    class Pipeline(Compiler):
        def compile_extra(self, function: FunctionType) -> CompileResult:
            prelude(function)
            return super().compile_extra(function)

    return Pipeline


def jitted_helper(function: Function, pipeline: type[Compiler], fastmath: set[str]) -> Function:
    """`numba.njit` for a function that only compiled code calls, and so needs no wrappers."""
    options = _OPTIONS | {"no_cfunc_wrapper": True, "no_cpython_wrapper": True}
    # The declared signature of `njit` lacks these options.
    njit: Callable[..., object] = numba.njit
    with jit_enabled():
        helper = njit(function, pipeline_class=pipeline, fastmath=fastmath or False, **options)
    return cast(Function, helper)


def compile_callees(
    function: FunctionType, signature_of: Callable[[Callable[..., object]], Signature]
) -> None:
    """Compile each jitted function that this one names, for one signature and for no other."""
    for name in function.__code__.co_names:
        callee = function.__globals__.get(name)
        if callee is not None and is_jitted(callee) and not callee.signatures:
            callee.compile(signature_of(callee.py_func))
            callee.disable_compile()


class CachedFunction(CFunc):
    """A `numba.cfunc` with a pipeline and a cache of our own.

    If the cache has nothing, `on_miss` is first called with whether the result can be kept.
    """

    _cache: object

    def __init__(
        self,
        function: Callable[..., object],
        signature: Signature,
        pipeline: type[Compiler],
        on_miss: Callable[[bool], None],
    ) -> None:
        prototype = signature.args, signature.return_type
        super().__init__(function, prototype, {}, dict(_OPTIONS), pipeline)
        self._on_miss = on_miss
        self._is_kept = False
        # Where nothing can be written there is no cache, and every process compiles for itself.
        with suppress(RuntimeError):
            self._cache = _Cache(function)
            self._is_kept = True

    def load_or_compile(self) -> int:
        """Make the function ready, and give its address."""
        if self.address is None:
            self.compile()
        assert self.address is not None
        return self.address

    def _compile_uncached(self) -> CompileResult:
        self._on_miss(self._is_kept)
        return super()._compile_uncached()  # type: ignore[misc]


class _Cache(FunctionCache):
    """numba's cache, in its usual place, for which a damaged or stale file is just a miss."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._cache_file = _CheckedFile(self._cache_path, name, None)

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        # numba would first import its whole array library, a quarter of a short script's time.
        return self._load_overload(signature, context)

    def save_overload(self, signature: Signature, result: CompileResult) -> None:
        with suppress(OSError):
            self._save_overload(signature, result)


class _CheckedFile(IndexDataCacheFile):
    """A file for each processor and version, led by a checksum: a damaged one would crash."""

    def _path(self, key: _CacheKey) -> Path:
        _, processor, _ = key
        setting = repr((processor, numba.__version__, sys.implementation.cache_tag))
        digest = hashlib.sha256(setting.encode()).hexdigest()[:16]
        return Path(self._index_path).with_suffix(f".{digest}.nbc")

    def load(self, key: _CacheKey) -> object:
        with suppress(OSError):
            stored = self._path(key).read_bytes()
            content = stored[_CHECKSUM_BYTES:]
            if stored[:_CHECKSUM_BYTES] == _checksum(content):
                return pickle.loads(content)
        return None

    def save(self, key: _CacheKey, data: object) -> None:
        content = self._dump(data)
        with self._open_for_write(str(self._path(key))) as file:
            file.write(_checksum(content) + content)


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(_SOURCE_DIGEST + content).digest()


def _source_digest() -> bytes:
    """A function is compiled with its callees, so a change anywhere in the folder outdates it."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


# It is read on import. After an upgrade under a running process, the files hold other code.
_SOURCE_DIGEST = _source_digest()
