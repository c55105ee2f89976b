"""The number of threads that a job may use."""

import os
import sys
from functools import cache
from numbers import Integral
from typing import Any

from mlp_accel.errors import InputError


def get_core_count() -> int:
    """Return the number of usable cores, within the affinity mask and a container's CPU quota."""
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return _count_cores(len(affinity))


def check_threads(threads: int | None, name: str = "threads") -> None:
    if threads is not None and (not isinstance(threads, Integral) or threads == 0):
        raise InputError(f"`{name}` must be a nonzero integer or None, got {threads!r}")


def get_thread_limit(requested: int | None) -> int:
    """Resolve a requested thread count, which never exceeds `get_core_count()`.

    As in joblib, -1 means all threads, -2 all but one, and None defers to `parallel_config`.
    "All" respects the BLAS thread limit, through which threadpoolctl, joblib's workers and
    OMP_NUM_THREADS state theirs.
    """
    check_threads(requested)
    if requested is not None and requested > 0:
        return 1 if requested == 1 else min(int(requested), get_core_count())
    allowed = min([get_core_count(), *(blas.num_threads for blas in _find_blas_libraries())])
    job_count = int(requested or _get_joblib_job_count() or -1)
    return min(job_count, allowed) if job_count > 0 else max(1, allowed + 1 + job_count)


@cache
def _count_cores(affinity_count: int) -> int:
    """Cached for each size of the affinity mask, because joblib reads files in each call."""
    if affinity_count == 1:
        return 1
    from joblib import cpu_count

    return int(cpu_count())


def _get_joblib_job_count() -> int | None:
    if "joblib" not in sys.modules:  # then no `parallel_config` is active
        return None
    from joblib.parallel import get_active_backend

    job_count: int | None = get_active_backend()[1]
    return job_count


@cache
def _find_blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
