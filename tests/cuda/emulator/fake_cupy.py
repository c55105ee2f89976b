"""The subset of CuPy that mlp_accel uses. As in CuPy, host and device arrays cannot be mixed."""

import ctypes
from configparser import ConfigParser
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from .device import Event, Kernel, Stream

_parser = ConfigParser()
_parser.read(Path(__file__).with_name("cupy_names.ini"))
CUPY_NAMES = {namespace: set(names.split()) for namespace, names in _parser["names"].items()}


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class CUDADriverError(CUDARuntimeError):
    pass


class CompileException(Exception):
    pass


def _check_name(namespace, name):
    if name not in CUPY_NAMES[namespace]:
        raise AttributeError(f"{namespace} has no attribute {name!r}")


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """`create_fake_cupy` derives a class whose `emulator` is one `EmulatedDevice`."""

    emulator = None

    def __init__(self, memory):
        self.memory = memory
        self.device = SimpleNamespace(id=self.emulator.current_id)

    @classmethod
    def unwrap(cls, value):
        if isinstance(value, tuple | list):
            return type(value)(map(cls.unwrap, value))
        if isinstance(value, np.ndarray) and value.ndim:
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        return value.memory if isinstance(value, DeviceArray) else value

    @classmethod
    def wrap(cls, value):
        if isinstance(value, tuple | list) and any(isinstance(x, np.ndarray) for x in value):
            return tuple(map(cls.wrap, value))
        return cls(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value

    @classmethod
    def call(cls, function, *args, **kwargs):
        keywords = {name: cls.unwrap(value) for name, value in kwargs.items()}
        return cls.wrap(function(*cls.unwrap(args), **keywords))

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        _check_name("cupy", ufunc.__name__)
        return self.call(getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        _check_name(function.__module__.replace("numpy", "cupy"), function.__name__)
        return self.call(function, *args, **kwargs)

    def __getattr__(self, name):
        _check_name("cupy.ndarray", name)
        value = getattr(self.memory, name)
        return partial(self.call, value) if callable(value) else self.wrap(value)

    def __getitem__(self, key):
        return type(self)(np.asarray(self.memory[_unwrap_index(key)]))

    def __setitem__(self, key, values):
        self.memory[_unwrap_index(key)] = self.unwrap(values)

    def __len__(self):
        return len(self.memory)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    @property
    def data(self):
        address = self.memory.ctypes.data
        return SimpleNamespace(
            ptr=address,
            copy_from_device_async=lambda src, size: ctypes.memmove(address, src.ptr, size),
        )

    def get(self, stream=None, out=None):
        self.emulator.count_operation("synchronization")
        self.emulator.counts["downloaded_bytes"] += self.memory.nbytes
        if out is None:
            return self.memory.copy()
        _copy_checked(out, self.memory)
        return out

    def set(self, arr):
        self.emulator.counts["uploaded_bytes"] += arr.nbytes
        _copy_checked(self.memory, arr)


def _unwrap_index(key):
    """CuPy accepts host arrays as indices."""
    if isinstance(key, tuple):
        return tuple(map(_unwrap_index, key))
    return key.memory if isinstance(key, DeviceArray) else key


def _copy_checked(target, source):
    assert isinstance(source, np.ndarray)
    assert (target.shape, target.dtype) == (source.shape, source.dtype)
    assert target.flags.c_contiguous
    target[...] = source


class FakeModule(ModuleType):
    """Forwards to NumPy only the names that CuPy defines."""

    def __init__(self, name, numpy_module, array_type):
        super().__init__(name)
        self._numpy_module, self._array_type = numpy_module, array_type

    def __getattr__(self, name):
        _check_name(self.__name__, name)
        value = getattr(self._numpy_module, name)
        is_function = callable(value) and not isinstance(value, type)
        return partial(self._array_type.call, value) if is_function else value


class FakeDevice:
    def __init__(self, emulator, device=None):
        self._emulator, self._previous_ids = emulator, []
        self.id = emulator.current_id if device is None else device
        self.compute_capability = str(emulator.compute_capability)
        self.attributes = {
            "MaxSharedMemoryPerBlockOptin": emulator.shared_bytes,
            "MultiProcessorCount": emulator.multiprocessor_count,
        }

    @property
    def mem_info(self):
        return self._emulator.max_allocation_bytes, self._emulator.max_allocation_bytes

    def __enter__(self):
        self._previous_ids.append(self._emulator.current_id)
        self._emulator.thread_state.device_id = self.id

    def __exit__(self, *error):
        self._emulator.thread_state.device_id = self._previous_ids.pop()


class FakeRawModule:
    def __init__(self, emulator, *, code, options):
        self._emulator, self._code = emulator, code

    def compile(self):
        self._emulator.count_operation("compilation")
        self._library = self._emulator.load_module(self._code)

    def get_function(self, name):
        return Kernel(self._emulator, self._library, name)


def create_fake_cupy(emulator):
    """Return a `cupy` module whose arrays and kernels are on `emulator`."""
    array_type = type("ndarray", (DeviceArray,), {"emulator": emulator})

    def allocate(fill_byte, shape, dtype=float):
        emulator.count_operation("allocation")
        if np.prod(shape, dtype=float) * np.dtype(dtype).itemsize > emulator.max_allocation_bytes:
            raise OutOfMemoryError
        memory = np.empty(shape, dtype)
        ctypes.memset(memory.ctypes.data, fill_byte, memory.nbytes)
        return array_type(memory)

    def asarray(values, dtype=None):
        if isinstance(values, DeviceArray):
            return values if dtype in (None, values.dtype) else values.astype(dtype)
        values = np.asarray(values, dtype, order="C")
        if values.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {values.dtype}")
        array = allocate(0, values.shape, values.dtype)
        array.set(values)
        return array

    def from_dlpack(producer):
        assert producer.__dlpack_device__() == (2, emulator.current_id)
        # The protocol numbers the legacy default stream 1. The "capsule" here is a NumPy array.
        return array_type(producer.__dlpack__(stream=emulator.current_stream.ptr or 1))

    cupy = FakeModule("cupy", np, array_type)
    cupy.__spec__ = ModuleSpec("cupy", None)
    cupy.linalg = FakeModule("cupy.linalg", np.linalg, array_type)
    cupy.__version__, cupy.ndarray = "emulated", array_type
    cupy.asarray, cupy.from_dlpack = asarray, from_dlpack
    cupy.empty = partial(allocate, 0xFF)  # NaN exposes reads of uninitialized memory
    cupy.zeros = partial(allocate, 0)
    cupy.RawModule = partial(FakeRawModule, emulator)
    cupy.cuda = SimpleNamespace(
        Device=partial(FakeDevice, emulator),
        Event=partial(Event, emulator),
        Stream=partial(Stream, emulator),
        get_current_stream=lambda: emulator.current_stream,
        compiler=SimpleNamespace(CompileException=CompileException),
        driver=SimpleNamespace(CUDADriverError=CUDADriverError),
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        runtime=SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            driverGetVersion=lambda: 13000,
            getDevice=lambda: emulator.current_id,
            getDeviceProperties=lambda device: {"name": b"Emulator"},
        ),
    )
    return cupy
