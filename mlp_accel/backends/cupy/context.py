"""A device with the programs and buffers that are loaded on it."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

from mlp_accel.kernels.cuda.source import Source

from .cublas import Cublas
from .device import Device
from .program import CudaProgram

MAX_CACHED_GROUPS = 64
MAX_CACHED_MEMORY_FRACTION = 1 / 16


class GpuContext(Device):
    """Each resource is created when it is first used."""

    def __init__(self, device_id: int) -> None:
        super().__init__(device_id)
        self.passed_self_tests: set[Hashable] = set()
        self._programs: dict[Source, CudaProgram] = {}
        self._groups: dict[Hashable, Any] = {}

    @cached_property
    def cublas(self) -> Cublas:
        return Cublas(self)

    def get_program(self, source: Source) -> CudaProgram:
        if source not in self._programs:
            self._programs[source] = CudaProgram(self, source)
        return self._programs[source]

    def get_group[Group](self, key: Hashable, create_group: Callable[[], Group]) -> Group:
        """An LRU cache of model groups, so that later calls reuse their buffers and graphs."""
        group: Group | None = self._groups.pop(key, None)
        if group is None:
            max_bytes = MAX_CACHED_MEMORY_FRACTION * self.memory_bytes
            while (
                len(self._groups) >= MAX_CACHED_GROUPS
                or sum(cached.byte_count for cached in self._groups.values()) > max_bytes
            ):
                del self._groups[next(iter(self._groups))]
            group = create_group()
        self._groups[key] = group
        return group

    def clear_groups(self) -> None:
        """Return the buffers of all cached groups to CuPy's memory pool."""
        self._groups.clear()
