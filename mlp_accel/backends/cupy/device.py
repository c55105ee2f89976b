"""One GPU: its limits, its memory and the stream on which the backend runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from threading import RLock
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.errors import BackendError, InputError
from mlp_accel.utils.arrays import CUPY_INSTALL_HINT, Array, import_cupy, to_host
from mlp_accel.utils.integers import round_up

ERROR_MEMORY_ALLOCATION, ERROR_INSUFFICIENT_DRIVER = 2, 35  # CUDA's error codes
MIN_COMPUTE_CAPABILITY = 75
MAX_STAGED_BYTES = 2**24  # a larger upload would hold too much pinned memory
OUT_OF_MEMORY_MESSAGE = (
    "the GPU has too little free memory; use smaller layers or batches, fewer rows, "
    'or `backend="numba"`'
)


class Pointer(NamedTuple):
    """A typed address in device memory, which is cheaper to create than an array view."""

    address: int
    dtype: np.dtype
    owner: Array  # keeps the memory allocated

    @classmethod
    def from_array(cls, array: Array, offset: int = 0) -> "Pointer":
        """The address of element `offset` of a C-contiguous device array."""
        address = get_address(array, array.dtype) + offset * array.dtype.itemsize
        return cls(address, array.dtype, array)


def get_address(array: Array, dtype: np.dtype) -> int:
    """Check the type and layout of a pointer argument, which neither CuPy nor cuBLAS does."""
    if array.dtype != dtype:
        raise TypeError(f"expected device memory of dtype {dtype}, got {array.dtype}")
    if isinstance(array, Pointer):
        return array.address
    if isinstance(array, np.ndarray) or not array.flags.c_contiguous:
        raise TypeError("expected a C-contiguous device array")
    return int(array.data.ptr)


def get_current_device_id() -> int:
    """Return the calling thread's current GPU, or raise `BackendError` if none is usable."""
    runtime = import_cupy().cuda.runtime
    try:
        return int(runtime.getDevice())
    except runtime.CUDARuntimeError as error:
        raise BackendError(_describe_missing_device(runtime, error)) from None


class Device:
    """The GPU with index `device_id`. All other methods require the `activate` context."""

    def __init__(self, device_id: int) -> None:
        self.cupy = cupy = import_cupy()
        self.id = device_id
        self._lock = RLock()
        with self._translate_errors(), cupy.cuda.Device(device_id):
            device = cupy.cuda.Device(device_id)
            name = cupy.cuda.runtime.getDeviceProperties(device_id)["name"].decode()
            self.compute_capability = int(device.compute_capability)
            if self.compute_capability < MIN_COMPUTE_CAPABILITY:
                raise BackendError(
                    f"the GPU is too old: {name} is sm_{self.compute_capability}, and the cupy "
                    f'backend requires sm_{MIN_COMPUTE_CAPABILITY}; pass `backend="numba"`'
                )
            self.description = f"{name}, CuPy {cupy.__version__}"
            self.shared_bytes: int = device.attributes["MaxSharedMemoryPerBlockOptin"]
            self.multiprocessor_count: int = device.attributes["MultiProcessorCount"]
            self.memory_bytes: int = device.mem_info[1]
            # Stream capture supports programmatic dependent launch from CUDA 12.3.
            self.supports_overlap: bool = (
                self.compute_capability >= 90 and cupy.cuda.runtime.driverGetVersion() >= 12030
            )
            self.stream = cupy.cuda.Stream(non_blocking=True)
            self._download_stream = cupy.cuda.Stream(non_blocking=True)
            self._handover_event = cupy.cuda.Event(disable_timing=True)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Lock the device, make its stream current, and translate CUDA errors.

        The work is ordered after the earlier work of the caller's stream, and before its later
        work, without blocking the host.
        """
        cuda = self.cupy.cuda
        with self._translate_errors(), self._lock, cuda.Device(self.id):
            caller_stream = cuda.get_current_stream()
            if caller_stream.ptr == self.stream.ptr:
                yield
                return
            self.stream.wait_event(caller_stream.record(self._handover_event))
            try:
                with self.stream:
                    yield
            finally:
                caller_stream.wait_event(self.stream.record(self._handover_event))

    def contains(self, array: object) -> bool:
        """Return whether `array` is in this GPU's memory. An array on another GPU is an error."""
        if not isinstance(array, self.cupy.ndarray):
            return False
        if array.device.id != self.id:
            raise InputError(
                f"an array is on GPU {array.device.id}, but the current GPU is {self.id}; "
                f"copy the array, or make the call within `cupy.cuda.Device({array.device.id})`"
            )
        return True

    def create_empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.cupy.empty(shape, dtype)

    def create_zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.cupy.zeros(shape, dtype)

    def upload(self, array: Array) -> Array:
        """Return `array` in device memory. The caller may modify a host array afterwards."""
        if array is None or self.contains(array):
            return array
        array = np.ascontiguousarray(array)
        if array.nbytes <= MAX_STAGED_BYTES:
            return self.cupy.asarray(array)  # asynchronous, through pinned memory
        target = self.create_empty(array.shape, array.dtype)
        target.set(array)
        self.stream.synchronize()
        return target

    def write(self, target: Array, values: Array) -> None:
        """Copy host or device `values` into `target`, which has the same shape and dtype."""
        source = self.upload(values)
        if (source.shape, source.dtype) != (target.shape, target.dtype):
            raise ValueError(f"cannot write {source.dtype} {source.shape} to {target.shape}")
        target.data.copy_from_device_async(self.cupy.ascontiguousarray(source).data, source.nbytes)

    def download_all(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        """Return host copies of the device arrays, with one transfer. Host arrays pass through."""
        sizes = [round_up(array.nbytes, 8) if self.contains(array) else 0 for array in arrays]
        *offsets, total_size = accumulate(sizes, initial=0)
        staging = self.create_empty(total_size, np.uint8)
        for array, offset, size in zip(arrays, offsets, sizes, strict=True):
            if size:
                source = self.cupy.ascontiguousarray(array)
                staging[offset:].data.copy_from_device_async(source.data, array.nbytes)
        host_bytes = staging.get() if total_size else b""
        return [
            np.ndarray(array.shape, array.dtype, host_bytes, offset).copy()
            if size
            else to_host(array)
            for array, offset, size in zip(arrays, offsets, sizes, strict=True)
        ]

    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        """Return a function that waits only for the work enqueued so far, and copies `array`."""
        event = self.stream.record(self.cupy.cuda.Event(disable_timing=True))

        def finish_download() -> np.ndarray:
            with self._translate_errors(), self.cupy.cuda.Device(self.id):
                event.synchronize()
                result: np.ndarray = array.get(stream=self._download_stream)
            return result

        return finish_download

    def capture_graph(self, launch_kernels: Callable[[], None]) -> Any:
        """Record the launches as a CUDA graph without running them. They must not allocate."""
        self.stream.begin_capture()
        try:
            launch_kernels()
        except BaseException:
            with suppress(RuntimeError):  # otherwise the stream would keep capturing
                self.stream.end_capture()
            raise
        return self.stream.end_capture()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        cuda = self.cupy.cuda
        try:
            yield
        except cuda.memory.OutOfMemoryError:
            raise BackendError(OUT_OF_MEMORY_MESSAGE) from None
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
            if error.status == ERROR_MEMORY_ALLOCATION:
                raise BackendError(OUT_OF_MEMORY_MESSAGE) from None
            raise BackendError(f'the GPU failed ({error}); pass `backend="numba"`') from error


def _describe_missing_device(runtime: Any, error: Any) -> str:
    if error.status != ERROR_INSUFFICIENT_DRIVER:
        return f"no usable GPU was found ({error}); check nvidia-smi and CUDA_VISIBLE_DEVICES"
    version = runtime.driverGetVersion()
    if not version:
        return 'no NVIDIA driver was found; install one, or pass `backend="numba"`'
    return (
        f"the NVIDIA driver supports only CUDA {version // 1000}.{version % 1000 // 10}, "
        f"which is too old for this CuPy; update the driver, or {CUPY_INSTALL_HINT}"
    )
