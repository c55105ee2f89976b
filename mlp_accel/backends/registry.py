"""Select a backend. Each one is imported only when it is used."""

from __future__ import annotations

import logging
import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

from mlp_accel.errors import BackendError
from mlp_accel.utils.checks import check_choice

if TYPE_CHECKING:
    from mlp_accel.core.spec import NetworkSpec

    from .base import Backend
    from .cupy.backend import CupyBackend

_CPU_BACKEND_CLASSES = {"numpy": "NumpyBackend", "numba": "NumbaBackend"}
BACKENDS = (*_CPU_BACKEND_CLASSES, "cupy")
BACKEND_CHOICES = ("auto", *BACKENDS)

_logger = logging.getLogger("mlp_accel")
_gpu_backends: dict[int, CupyBackend] = {}  # by device index
_gpu_lock = Lock()


class JobSize(NamedTuple):
    """The size of a training job, from which `auto` estimates its time on each device."""

    spec: NetworkSpec
    batch_size: int
    step_count: int
    model_count: int = 1


def resolve_backend_name(name: str | None) -> str:
    """Return `name` if it is given, else MLP_ACCEL_BACKEND, else "auto"."""
    setting = "backend"
    if name is None:
        name, setting = os.environ.get("MLP_ACCEL_BACKEND") or "auto", "MLP_ACCEL_BACKEND"
    check_choice(setting, name, BACKEND_CHOICES)
    return name


def select_backend(
    name: str | None = None, job_size: JobSize | None = None, features: object = None
) -> Backend:
    """Return the named backend, or raise `BackendError`. Only "auto" falls back to another.

    "auto" selects the GPU if `features` is in its memory, or if it should be faster for
    `job_size`. The GPU is the calling thread's current one.
    """
    name = resolve_backend_name(name)
    if name == "cupy":
        return _load_gpu_backend()
    if name != "auto":
        return _load_cpu_backend(name)
    if _should_use_gpu(job_size, features):
        try:
            return _load_gpu_backend().with_fallback
        except BackendError as error:
            _logger.warning("Running on the CPU, because the GPU cannot be used: %s", error)
    return select_cpu_backend()


@cache
def select_cpu_backend() -> Backend:
    """Return the Numba backend, or else log a warning once and return the NumPy backend."""
    try:
        return _load_cpu_backend("numba")
    except BackendError as error:
        _logger.warning("Running on the much slower numpy backend, because %s", error)
        return _load_cpu_backend("numpy")


def _should_use_gpu(job_size: JobSize | None, features: object) -> bool:
    from mlp_accel.utils.arrays import get_array_module, is_sparse

    from .cupy.estimate import is_gpu_faster

    if get_array_module(features).__name__ == "cupy":
        return True
    # A job size overstates the arithmetic of sparse rows.
    if job_size is None or is_sparse(features) or not is_gpu_faster(job_size):
        return False
    return find_spec("cupy") is not None


@cache
def _load_cpu_backend(name: str) -> Backend:
    try:
        module = import_module(f".{name}", __package__)
        backend: Backend = getattr(module, _CPU_BACKEND_CLASSES[name])()
    except (ImportError, OSError) as error:  # llvmlite raises OSError for its shared library
        raise BackendError(
            f"the {name} backend cannot be loaded ({error}); reinstall {name}"
        ) from None
    backend.describe_device()
    return backend


def _load_gpu_backend() -> CupyBackend:
    from mlp_accel.utils.arrays import import_cupy

    import_cupy()  # fails before the backend's own modules are imported
    from .cupy.backend import CupyBackend
    from .cupy.device import get_current_device_id

    device_id = get_current_device_id()
    with _gpu_lock:
        if device_id not in _gpu_backends:
            _gpu_backends[device_id] = CupyBackend(device_id, select_cpu_backend)
        return _gpu_backends[device_id]
