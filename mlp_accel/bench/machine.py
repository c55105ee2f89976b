"""The machine that a benchmark runs on."""

import os
import platform
from contextlib import suppress
from importlib import metadata
from typing import Any

from threadpoolctl import threadpool_limits

from mlp_accel import __version__
from mlp_accel.backends.registry import BACKENDS, select_backend
from mlp_accel.errors import BackendError
from mlp_accel.utils.threads import get_thread_limit

PACKAGES = ("numpy", "numba", "jax", "torch", "scikit-learn", "onnxruntime", "polars")


def limit_cores(threads: int | None, offset: int = 0) -> int:
    """Pin this process to some cores, the only limit that JAX respects. Returns their number.

    They are counted from the last core, after skipping `offset` cores.
    """
    core_count = get_thread_limit(threads)
    threadpool_limits(core_count)
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0), reverse=True)
        os.sched_setaffinity(0, [cores[(offset + i) % len(cores)] for i in range(core_count)])
    return core_count


def compute_peak_fraction(gflops: float, dtype: str, core_count: int) -> float:
    """`gflops` over the peak of the cores in `dtype`. Reduced precision can exceed 1."""
    from mlp_accel.backends.numba.peak import measure_peak_flops

    return gflops * 1e9 / (measure_peak_flops(dtype) * core_count)


def describe_machine() -> dict[str, Any]:
    devices, versions = {}, {"python": platform.python_version(), "mlp_accel": __version__}
    for name in BACKENDS:
        with suppress(BackendError):
            devices[name] = select_backend(name).describe_device()
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {"system": platform.platform(), "devices": devices, "versions": versions}
