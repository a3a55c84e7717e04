"""Safe use of numba's compiler and LLVM beside other threads, forks and Ctrl-C."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from llvmlite.binding import ffi
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock

# The calls of signal handlers, such as Ctrl-C's, that are yet to be made.
_put_off: list[Callable[[], object]] = []

if sys.platform != "win32":
    # A child would inherit a lock that no thread of its own can release, so a fork waits for both.
    # The one registered last is taken first, which is the order that numba keeps.
    for _lock in (ffi.lib._lock._lock, global_compiler_lock._lock):
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


@contextmanager
def compiling() -> Iterator[None]:
    """Have the compiler alone, and undisturbed."""
    with jit_enabled(), _signals_put_off():
        yield


@contextmanager
def jit_enabled() -> Iterator[None]:
    """Override NUMBA_DISABLE_JIT, since code on bare pointers cannot run as Python."""
    settings: Any = config
    with global_compiler_lock._lock:
        disabled, settings.DISABLE_JIT = settings.DISABLE_JIT, 0
        try:
            yield
        finally:
            settings.DISABLE_JIT = disabled


@contextmanager
def _signals_put_off() -> Iterator[None]:
    """At an arbitrary line, an exception may be lost in LLVM's callbacks, or leave a lock held."""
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


def _put_off_call(handler: Callable[..., object], number: int, frame: Any) -> None:
    _put_off.append(partial(handler, number, frame))


def hear_signals() -> None:
    """Act on signals that were put off. A long compilation calls this between its functions."""
    while _put_off and threading.current_thread() is threading.main_thread():
        handle = _put_off.pop(0)
        handle()
