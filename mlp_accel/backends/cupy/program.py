"""Compile and launch kernels. CuPy checks no argument, so each is checked against the source."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlp_accel.errors import BackendError
from mlp_accel.kernels.cuda.source import COMPILER_OPTIONS, Declaration, Source
from mlp_accel.utils.arrays import CUPY_INSTALL_HINT

from .device import Device, get_address

DEFAULT_SHARED_BYTES = 48 * 2**10  # a kernel must opt in to more
SCALAR_DTYPES = {
    "int": "int32",
    "unsigned": "uint32",
    "long long": "int64",
    "double": "float64",
    "unsigned short": "uint16",
}


class CudaRecord(ctypes.Structure):
    """A C struct of the source. It keeps the arrays that it points to allocated."""

    referents: dict[str, Any]


class RecordTypes:
    """The structs that a program declares. Using them requires no compilation."""

    def __init__(self, source: Source) -> None:
        self.source = source
        scalars = {**SCALAR_DTYPES, "Real": source.dtype}
        self._dtypes = {type_name: np.dtype(dtype) for type_name, dtype in scalars.items()}
        self._structs: dict[str, type[CudaRecord]] = {}
        self._fields: dict[str, dict[str, Declaration]] = {}
        for name, fields in source.records.items():
            layout = [(field.name, self._get_ctype(field)) for field in fields]
            self._structs[name] = struct = type(name, (CudaRecord,), {"_fields_": layout})
            self._dtypes[name] = np.dtype(f"V{ctypes.sizeof(struct)}")
            self._fields[name] = {field.name: field for field in fields}

    def get_dtype(self, type_name: str) -> np.dtype:
        return self._dtypes[type_name]

    def create_record(self, type_name: str, /, **values: Any) -> CudaRecord:
        """Create a struct. An omitted field is zero or null."""
        fields = self._fields[type_name]
        converted = {name: self._convert(fields[name], value) for name, value in values.items()}
        record = self._structs[type_name](**converted)
        record.referents = values
        return record

    def pack_records(self, type_name: str, records: Sequence[CudaRecord]) -> np.ndarray:
        """Return the bytes of an array of structs."""
        if any(type(record).__name__ != type_name for record in records):
            raise TypeError(f"expected records of type {type_name}")
        return np.frombuffer(b"".join(map(bytes, records)), np.uint8)

    def convert_argument(self, parameter: Declaration, value: Any) -> np.ndarray | np.generic:
        """Return a kernel argument in a form that CuPy passes bit for bit."""
        if parameter.is_pointer:
            return np.uint64(self._convert(parameter, value))
        dtype = self._dtypes[parameter.type_name]
        if parameter.type_name in self._structs:
            return self.pack_records(parameter.type_name, [value]).view(dtype)
        scalar: np.generic = dtype.type(value)
        return scalar

    def _convert(self, field: Declaration, value: Any) -> Any:
        if not field.is_pointer:
            return value
        if value is None:
            return 0
        is_packed = field.type_name in self._structs
        return get_address(value, np.dtype("uint8") if is_packed else self._dtypes[field.type_name])

    def _get_ctype(self, field: Declaration) -> Any:
        if field.is_pointer:
            return ctypes.c_uint64
        item: Any = self._structs.get(field.type_name)
        item = item or np.ctypeslib.as_ctypes_type(self._dtypes[field.type_name])
        return item * field.length if field.length else item


class CudaProgram(RecordTypes):
    """A compiled source. CuPy caches the machine code on disk."""

    def __init__(self, device: Device, source: Source) -> None:
        super().__init__(source)
        self._device = device
        self.constants = source.constants
        cuda = device.cupy.cuda
        module = device.cupy.RawModule(code=source.text, options=COMPILER_OPTIONS)
        try:
            module.compile()
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError):
            raise
        except (cuda.compiler.CompileException, RuntimeError, OSError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise BackendError(
                f"the GPU kernels did not compile ({reason}); {CUPY_INSTALL_HINT}"
            ) from error
        self._kernels = {name: module.get_function(name) for name in source.kernels}
        self._shared_limits = dict.fromkeys(self._kernels, DEFAULT_SHARED_BYTES)

    def launch(
        self,
        name: str,
        grid: tuple[int, int],
        *arguments: Any,
        shared_bytes: int = 0,
        overlaps_previous: bool = False,
    ) -> None:
        """Launch a kernel with the block size that it declares.

        With `overlaps_previous` it may start early, and must call `wait_for_previous_kernel`.
        """
        kernel, device = self._kernels[name], self._device
        thread_count, parameters = self.source.kernels[name]
        if shared_bytes > self._shared_limits[name]:
            kernel.max_dynamic_shared_size_bytes = self._shared_limits[name] = device.shared_bytes
        pairs = zip(parameters, arguments, strict=True)
        values = tuple(self.convert_argument(*pair) for pair in pairs)
        if overlaps_previous and device.supports_overlap:
            launch_overlapping(kernel, grid, thread_count, values, shared_bytes, device.stream)
        else:
            kernel(grid, (thread_count,), values, shared_mem=shared_bytes)


def launch_overlapping(
    kernel: Any,
    grid: tuple[int, int],
    thread_count: int,
    arguments: Sequence[np.ndarray | np.generic],
    shared_bytes: int,
    stream: Any,
) -> None:
    """Programmatic dependent launch, for which CuPy's own launch has no option."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise BackendError(f"cuda-bindings is not installed; {CUPY_INSTALL_HINT}") from error

    attribute, config = driver.CUlaunchAttribute(), driver.CUlaunchConfig()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    config.gridDimX, config.gridDimY, config.gridDimZ = *grid, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = thread_count, 1, 1
    config.sharedMemBytes, config.hStream = shared_bytes, driver.CUstream(stream.ptr)
    config.attrs, config.numAttrs = [attribute], 1
    arrays = [np.asarray(argument) for argument in arguments]
    addresses = np.array([array.ctypes.data for array in arrays], np.uint64)
    function = driver.CUfunction(kernel.kernel.ptr)
    (status,) = driver.cuLaunchKernelEx(config, function, addresses.ctypes.data, 0)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise BackendError(f'cuLaunchKernelEx failed with {status!r}; pass `backend="numba"`')
