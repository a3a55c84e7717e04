"""Safe use of numba's compiler and LLVM beside other threads, forks and Ctrl-C."""

from __future__ import annotations

import _imp
import importlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import FrameType

from symfit_core.solvers.numba_internals import COMPILER_LOCKS, jit_enabled

# The calls of signal handlers, such as Ctrl-C's, that are yet to be made, by signal.
_put_off: dict[int, Callable[[], object]] = {}
# The packages that a fit may import on its way.
_LAZY_PACKAGES = {
    "dask",
    "formulaic",
    "joblib",
    "matplotlib",
    "narwhals",
    "numba",
    "numpy",
    "pandas",
    "scipy",
    "sklearn",
    "symfit_core",
    "sympy",
    "threadpoolctl",
    "tqdm",
}


def _before_fork() -> None:
    """Wait for other threads' compilations and imports, whose locks no child could release."""
    awaited: set[str] = set()
    while True:
        for lock in COMPILER_LOCKS:
            lock.acquire()
        # No further import can begin while this is held.
        _imp.acquire_lock()
        importing = set(sys.modules["importlib._bootstrap"]._module_locks) - awaited
        names = [name for name in importing if name.partition(".")[0] in _LAZY_PACKAGES]
        if not names:
            return
        # The import may need the compiler.
        _after_fork()
        for name in names:
            with suppress(ImportError):
                importlib.import_module(name)
        awaited.update(names)


def _after_fork() -> None:
    _imp.release_lock()
    for lock in COMPILER_LOCKS:
        lock.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


@contextmanager
def compiling() -> Iterator[None]:
    """Hold the compiler's lock, with the JIT enabled and signals put off until the end."""
    with jit_enabled(), _signals_put_off():
        yield


@contextmanager
def _signals_put_off() -> Iterator[None]:
    """Defer signal handlers: an exception could be lost in LLVM, or leave a lock held."""
    is_main = threading.current_thread() is threading.main_thread()
    found = {number: signal.getsignal(number) for number in signal.valid_signals() if is_main}
    handlers = {
        number: handler
        for number, handler in found.items()
        if callable(handler) and getattr(handler, "func", None) is not _put_off_call
    }
    try:
        for number, handler in handlers.items():
            signal.signal(number, partial(_put_off_call, handler))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        hear_signals()


def _put_off_call(handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
    _put_off[number] = partial(handler, number, frame)


def hear_signals() -> None:
    """Act on signals that were put off. A long compilation calls this between its functions."""
    if _put_off and threading.current_thread() is threading.main_thread():
        # Each handler is called even if another raises, so none is left to disturb a later fit.
        with ExitStack() as calls:
            while _put_off:
                calls.callback(_put_off.popitem()[1])
