"""How many threads a fit may use."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import LibController

# Job schedulers, joblib's processes and Dask's workers all state their limit in these.
_VARIABLES = (
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def thread_count(asked: int | None = None) -> int:
    """The threads to use: those asked for, or else as many as the usual limits allow."""
    if asked == 1:
        return 1
    # numba's own variable is meant for compiled code such as ours, so it overrides the others.
    asked = asked or _variable("NUMBA_NUM_THREADS")
    if asked:
        return min(asked, usable_cores())
    limits = [limit for limit in map(_variable, _VARIABLES) if limit]
    if not limits and _is_one_of_many_workers():
        return 1
    return min([usable_cores(), *limits, *(pool.num_threads for pool in _thread_pools())])


@cache
def usable_cores() -> int:
    """How many cores this process may keep busy, given its affinity and a container's quota."""
    # joblib takes longer to import than a small fit, which never asks for threads.
    import joblib

    return int(joblib.cpu_count())


def _variable(name: str) -> int | None:
    # OpenMP allows a list, with a number for each depth of nesting.
    text = os.environ.get(name, "").partition(",")[0].strip()
    return int(text) if text.isdecimal() else None


@cache
def _thread_pools() -> list[LibController]:
    """The loaded BLAS and OpenMP libraries, which `threadpoolctl.threadpool_limits` restrains."""
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController().lib_controllers
    serial = "disabled", "sequential"
    return [pool for pool in pools if getattr(pool, "threading_layer", None) not in serial]


def _is_one_of_many_workers() -> bool:
    """Whether joblib or Dask runs this call beside others, in a way that sets no variable."""
    from joblib.parallel import get_active_backend

    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker() is not None
    return bool(get_active_backend()[0].nesting_level)


if sys.platform != "win32":
    # A forked worker is often pinned to cores of its own.
    os.register_at_fork(after_in_child=usable_cores.cache_clear)
