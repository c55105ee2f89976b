"""Batched matrix products through libcublas. CuPy refuses cuBLAS calls during stream capture."""

import ctypes
from ctypes import c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.errors import BackendError
from mlp_accel.utils.arrays import CUPY_INSTALL_HINT

from .device import OUT_OF_MEMORY_MESSAGE, Device, Pointer, get_address

WORKSPACE_BYTES = 32 * 2**20  # NVIDIA's recommendation for Hopper
STATUS_ALLOC_FAILED = 3
GEMM_DEFAULT = -1
# cudaDataType_t by storage dtype. NumPy has no bfloat16, so it is stored as uint16.
DATA_TYPES = {"float32": 0, "float64": 1, "uint16": 14}
COMPUTE_TYPES = {"float32": 68, "bfloat16": 68, "float64": 70, "tf32": 77}  # cublasComputeType_t

_MATRIX = (c_void_p, c_int, c_int, c_longlong)  # address, data type, leading dimension, stride
SIGNATURES = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmStridedBatchedEx": (
        *(c_void_p, c_int, c_int, c_int, c_int, c_int),  # handle, transa, transb, m, n, k
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX),  # alpha, A, B, beta, C
        *(c_int, c_int, c_int),  # batch count, compute type, algorithm
    ),
}


class Matrices(NamedTuple):
    """One C-ordered matrix for each model of a group, `stride` elements apart."""

    pointer: Pointer
    shape: tuple[int, int]
    stride: int


def load_library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib  # a dependency of CuPy

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except (RuntimeError, OSError) as error:
        raise BackendError(f"cuBLAS was not found; {CUPY_INSTALL_HINT}") from error


class Cublas:
    def __init__(self, device: Device) -> None:
        self._library = load_library()
        for name, parameter_types in SIGNATURES.items():
            getattr(self._library, name).argtypes = parameter_types
        # Without a workspace, cuBLAS would allocate memory inside a graph.
        self._workspace = device.create_empty(WORKSPACE_BYTES, np.uint8)
        self._handle = c_void_p()
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._call("cublasSetStream_v2", self._handle, device.stream.ptr)
        self._call("cublasSetWorkspace_v2", self._handle, self._workspace.data.ptr, WORKSPACE_BYTES)

    def multiply(
        self,
        left: Matrices,
        right: Matrices,
        result: Matrices,
        transposes: str,
        matmul_dtype: str,
        slots: range,
    ) -> None:
        """Compute `result = left @ right` for the models in `slots`, in one call.

        `transposes` has one letter for each operand: T to transpose it, or N.
        """
        transposes_left, transposes_right = (letter == "T" for letter in transposes)
        m, k = left.shape[::-1] if transposes_left else left.shape
        right_k, n = right.shape[::-1] if transposes_right else right.shape
        if k != right_k or result.shape != (m, n):
            raise ValueError(f"{transposes} of {left.shape}, {right.shape} is not {result.shape}")

        def describe(matrices: Matrices, dtype: np.dtype) -> tuple[int, ...]:
            address = get_address(matrices.pointer, dtype)
            address += slots.start * matrices.stride * dtype.itemsize
            return address, DATA_TYPES[dtype.name], matrices.shape[1], matrices.stride

        result_dtype = np.dtype("float64" if matmul_dtype == "float64" else "float32")
        operand_dtype = np.dtype("uint16") if matmul_dtype == "bfloat16" else result_dtype
        scalar = c_double if matmul_dtype == "float64" else c_float
        # cuBLAS is column-major, so it computes the transposed product from swapped operands.
        self._call(
            "cublasGemmStridedBatchedEx",
            *(self._handle, transposes_right, transposes_left, n, m, k, ctypes.byref(scalar(1))),
            *(*describe(right, operand_dtype), *describe(left, operand_dtype)),
            *(ctypes.byref(scalar(0)), *describe(result, result_dtype)),
            *(len(slots), COMPUTE_TYPES[matmul_dtype], GEMM_DEFAULT),
        )

    def _call(self, name: str, *arguments: Any) -> None:
        status = getattr(self._library, name)(*arguments)
        if status == STATUS_ALLOC_FAILED:
            raise BackendError(OUT_OF_MEMORY_MESSAGE)
        if status:
            raise BackendError(f'{name} failed with status {status}; pass `backend="numba"`')
