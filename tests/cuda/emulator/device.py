"""The emulated device: its limits, streams, graphs and kernel launches."""

import ctypes
from collections import Counter
from ctypes import POINTER, c_char_p, c_int, c_void_p
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from threading import local
from typing import NamedTuple

import numpy as np

from .build import build_library

SHARED_BYTES = {
    70: 96 << 10,
    75: 64 << 10,
    80: 163 << 10,
    86: 99 << 10,
    90: 227 << 10,
    120: 99 << 10,
}
MAX_PARAMETER_BYTES = 4096


class LaunchRecord(NamedTuple):
    name: str
    grid: tuple[int, int]


@dataclass
class EmulatedDevice:
    cache_directory: Path  # for compiled kernels
    compute_capability: int = 90
    multiprocessor_count: int = 4
    max_allocation_bytes: int = 2**31
    sanitizer: str | None = None
    is_reversed: bool = False  # the execution order of blocks, warps and lanes
    skipped_barrier: tuple[str, int] = ("", 0)  # a file name and a line number
    source_edit: tuple[str, str] = ("", "")  # a replacement that injects a fault
    launches: list[LaunchRecord] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)

    def __post_init__(self):
        self.streams = []
        self.default_stream = Stream(self)
        self.thread_state = local()

    @property
    def shared_bytes(self):
        return SHARED_BYTES[self.compute_capability]

    @property
    def stream_stack(self):
        return vars(self.thread_state).setdefault("streams", [self.default_stream])

    @property
    def current_stream(self):
        return self.stream_stack[-1]

    @property
    def current_id(self):
        return getattr(self.thread_state, "device_id", 0)

    def count_operation(self, name):
        """Count an operation that CUDA does not permit during stream capture."""
        assert self.current_stream.graph is None, f"{name} during stream capture"
        self.counts[name] += 1

    def load_module(self, code):
        return build_library(code.replace(*self.source_edit), self.sanitizer, self.cache_directory)

    def launch_overlapping(self, kernel, grid, thread_count, arguments, shared_bytes, stream):
        assert self.compute_capability >= 90
        assert stream is self.current_stream
        kernel(grid, (thread_count,), arguments, shared_mem=shared_bytes)


class Graph:
    def __init__(self, device):
        self.device, self.actions = device, []

    def launch(self):
        self.device.count_operation("graph_launch")
        for action in self.actions:
            action()


class Event:
    def __init__(self, device, block=False, disable_timing=False):
        self.device, self.stream = device, None

    def synchronize(self):
        self.device.count_operation("synchronization")


class Stream:
    """Work runs immediately, unless the stream is capturing."""

    def __init__(self, device, non_blocking=False):
        self.device, self.ptr, self.graph = device, len(device.streams), None
        self.awaited_streams = []
        device.streams.append(self)

    def __enter__(self):
        self.device.stream_stack.append(self)
        return self

    def __exit__(self, *error):
        self.device.stream_stack.pop()

    def submit(self, action):
        if self.graph is None:
            action()
        else:
            self.graph.actions.append(action)

    def synchronize(self):
        self.device.count_operation("synchronization")

    def record(self, event):
        event.stream = self
        return event

    def wait_event(self, event):
        assert self.graph is None
        self.awaited_streams.append(event.stream)

    def begin_capture(self):
        assert self.ptr != 0, "the default stream cannot capture"
        self.device.count_operation("capture")
        self.graph = Graph(self.device)

    def end_capture(self):
        graph, self.graph = self.graph, None
        return graph


class Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", c_void_p),
        ("arguments", POINTER(c_void_p)),
        *((name, c_int) for name in ("grid_x", "grid_y", "thread_count", "shared_bytes")),
        ("is_reversed", c_int),
        ("skipped_file", c_char_p),
        ("skipped_line", c_int),
    )


class Kernel:
    """A `cupy.RawKernel` that checks the driver's limits and the size of each argument."""

    def __init__(self, device, library, name):
        self._device, self._library, self._name = device, library, name
        self.max_dynamic_shared_size_bytes = 48 << 10
        get_sizes = library[f"get_sizes_{name}"]
        get_sizes.restype, library.run_kernel.restype = POINTER(c_int), c_char_p
        self._sizes = list(takewhile(bool, map(get_sizes().__getitem__, count())))
        assert sum(self._sizes) <= MAX_PARAMETER_BYTES

    def __call__(self, grid, block, args, *, shared_mem=0):
        (grid_x, grid_y), (thread_count,) = grid, block
        assert type(args) is tuple
        assert 0 < grid_x < 2**31
        assert 0 < grid_y < 2**16
        assert thread_count in range(32, 1025, 32)
        assert shared_mem <= min(self.max_dynamic_shared_size_bytes, self._device.shared_bytes)
        assert all(isinstance(x, np.generic | np.ndarray) and x.size == 1 for x in args)
        assert [x.nbytes for x in args] == self._sizes
        values = [np.array(x) for x in args]
        self._device.current_stream.submit(lambda: self._run(grid, block, shared_mem, values))

    def _run(self, grid, block, shared_bytes, values):
        device = self._device
        device.launches.append(LaunchRecord(self._name, grid))
        file_name, line = device.skipped_barrier
        launch = Launch(
            ctypes.cast(self._library[f"call_{self._name}"], c_void_p),
            (c_void_p * len(values))(*(value.ctypes.data for value in values)),
            *(*grid, *block, shared_bytes, device.is_reversed, file_name.encode(), line),
        )
        error_message = self._library.run_kernel(ctypes.byref(launch))
        assert error_message is None, f"{self._name}: {error_message.decode()}"
