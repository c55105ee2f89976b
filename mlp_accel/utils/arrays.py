"""Distinguish NumPy, CuPy and SciPy sparse arrays without importing CuPy or SciPy."""

import sys
from typing import Any

import numpy as np

from mlp_accel.errors import BackendError, InputError

type Array = Any  # a NumPy or CuPy array

DLPACK_CUDA_DEVICE_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged
CUPY_INSTALL_HINT = 'install the extra for your driver, ".[cuda13]" or ".[cuda12]"'


def get_array_module(array: Array) -> Any:
    """Return `cupy` for a CuPy array, and `numpy` for any other object."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy and isinstance(array, cupy.ndarray) else np


def is_sparse(array: Array) -> bool:
    """Return whether `array` is a SciPy sparse matrix or array."""
    sparse = sys.modules.get("scipy.sparse")
    return bool(sparse and sparse.issparse(array))


def to_host(array: Array) -> Array:
    """Copy a CuPy array to host memory. Any other object is returned unchanged."""
    return array if get_array_module(array) is np else array.get()


def import_cupy() -> Any:
    """Return the `cupy` module, or raise `BackendError` with the installation step."""
    try:
        import cupy
    except ImportError as error:
        reason = "is not installed" if error.name == "cupy" else f"cannot be imported ({error})"
        raise BackendError(f"CuPy {reason}; {CUPY_INSTALL_HINT}") from error
    return cupy


def as_array(values: Any) -> Any:
    """Convert a CUDA array of PyTorch, JAX or cuDF to CuPy, with no copy to the host.

    DLPack orders CuPy's current stream after the producer's pending work. Any object that is not
    in CUDA memory is returned unchanged.
    """
    is_cudf = type(values).__module__.partition(".")[0] == "cudf" and hasattr(values, "to_cupy")
    if get_array_module(values) is not np or not (is_cudf or _is_cuda_dlpack_array(values)):
        return values
    cupy = import_cupy()
    if getattr(values, "requires_grad", False):  # PyTorch does not export such a tensor
        values = values.detach()
    try:
        return values.to_cupy() if is_cudf else cupy.from_dlpack(values)
    except (BufferError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"a GPU {type(values).__name__} cannot be converted to a CuPy array ({error}); "
            "pass float32 or float64 values without nulls, on the current device"
        ) from None


def _is_cuda_dlpack_array(values: Any) -> bool:
    if isinstance(values, np.ndarray) or not hasattr(type(values), "__dlpack_device__"):
        return False
    try:
        return values.__dlpack_device__()[0] in DLPACK_CUDA_DEVICE_TYPES
    except (BufferError, TypeError):  # Arrow raises these for strings and nulls
        return False
