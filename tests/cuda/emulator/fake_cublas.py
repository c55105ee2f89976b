"""libcublas as C functions, with the prototypes of cublas_api.h and column-major matrices."""

import traceback
from ctypes import CFUNCTYPE, POINTER, c_char, c_int, c_longlong, c_size_t, c_void_p

import numpy as np

from .device import LaunchRecord

STATUS_INVALID_VALUE = 7
HANDLE = 0x7F00_0000_0001  # like a real handle, it does not fit in an int
R_32F, R_64F, R_16BF = 0, 1, 14
STORAGE_DTYPES = {R_32F: np.float32, R_64F: np.float64, R_16BF: np.uint16}
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
SUPPORTED_TYPES = {  # compute type, operand type, result type
    (COMPUTE_32F, R_32F, R_32F),
    (COMPUTE_32F, R_16BF, R_32F),
    (COMPUTE_32F_FAST_TF32, R_32F, R_32F),
    (COMPUTE_64F, R_64F, R_64F),
}
MATRIX = (c_void_p, c_int, c_int, c_longlong)  # address, data type, leading dimension, stride


def _export_function(function, *parameter_types):
    def call_with_status(*arguments):
        try:
            function(*arguments)
        except Exception:
            traceback.print_exc()
            return STATUS_INVALID_VALUE
        return 0

    return CFUNCTYPE(c_int, *parameter_types)(call_with_status)


def _view_matrices(address, data_type, leading_dimension, stride, batch_count, shape):
    assert leading_dimension >= shape[0]
    dtype = np.dtype(STORAGE_DTYPES[data_type])
    shape, strides = (batch_count, *shape), np.array([stride, 1, leading_dimension])
    size = 1 + int(strides @ (np.array(shape) - 1))
    memory = (c_char * (size * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memory, strides=tuple(strides * dtype.itemsize))


def _read_operand(matrices, compute_type):
    if matrices.dtype == np.uint16:
        return (matrices.astype(np.uint32) << 16).view(np.float32)
    if compute_type == COMPUTE_32F_FAST_TF32:
        rounded = ((matrices.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
        return np.where(np.isnan(matrices), matrices, rounded)
    return matrices


class FakeCublas:
    def __init__(self, device):
        self._device, self._stream, self._workspace = device, device.default_stream, None
        self.cublasCreate_v2 = _export_function(self._create_handle, POINTER(c_void_p))
        self.cublasSetStream_v2 = _export_function(self._set_stream, c_void_p, c_void_p)
        self.cublasSetWorkspace_v2 = _export_function(
            self._set_workspace, c_void_p, c_void_p, c_size_t
        )
        self.cublasGemmStridedBatchedEx = _export_function(
            self._multiply_batched,
            *(c_void_p, *[c_int] * 5, c_void_p, *MATRIX, *MATRIX, c_void_p, *MATRIX, *[c_int] * 3),
        )

    def _create_handle(self, handle):
        self._device.count_operation("cublas_handle")
        handle[0] = HANDLE

    def _set_stream(self, handle, stream):
        self._stream, self._workspace = self._device.streams[stream or 0], None

    def _set_workspace(self, handle, workspace, size):
        self._workspace = workspace

    def _multiply_batched(self, handle, transa, transb, m, n, k, alpha, *arguments):
        a, b, beta, c = arguments[:4], arguments[4:8], arguments[8], arguments[9:13]
        batch_count, compute_type, algorithm = arguments[13:]
        assert (handle, algorithm, a[1]) == (HANDLE, -1, b[1])
        assert (compute_type, a[1], c[1]) in SUPPORTED_TYPES
        assert self._workspace is not None
        assert self._stream is self._device.current_stream
        alpha, beta = (_view_matrices(x, c[1], 1, 0, 1, (1, 1)).item() for x in (alpha, beta))
        a = _view_matrices(*a, batch_count, (k, m) if transa else (m, k))
        b = _view_matrices(*b, batch_count, (n, k) if transb else (k, n))
        c = _view_matrices(*c, batch_count, (m, n))

        def run():
            self._device.launches.append(LaunchRecord("gemm", (1, batch_count)))
            left, right = _read_operand(a, compute_type), _read_operand(b, compute_type)
            with np.errstate(all="ignore"):
                product = (left.mT if transa else left) @ (right.mT if transb else right)
                c[...] = alpha * product + (beta * c if beta else 0)

        self._stream.submit(run)
