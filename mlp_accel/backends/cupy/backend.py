"""The CuPy backend."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, partial
from typing import cast

import numpy as np

from mlp_accel.backends.base import (
    Backend,
    Engine,
    GroupCapacity,
    Predictor,
    ShuffledRows,
    StepResults,
    TrainRequest,
)
from mlp_accel.core.data import Data
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.utils.arrays import Array

from .context import GpuContext
from .datasets import upload_data
from .engine import CupyEngine, start_training
from .model import TENSOR_CORE_CAPABILITY, DeviceModel, resolve_precision
from .predictor import CupyPredictor, FallbackPredictor
from .strategies import get_forced_strategy

MODELS_PER_MULTIPROCESSOR = 2
# The models of a call also need their slots, snapshots and workspaces, which are several times
# the size of their state.
GROUP_MEMORY_FRACTION = 1 / 8


class CupyBackend(Backend):
    """Runs on the GPU with index `device_id`, from any thread.

    `get_cpu_backend` returns the backend that draws row orders on the host.
    """

    name = "cupy"
    supports_lockstep = True
    draws_row_orders = True

    def __init__(self, device_id: int, get_cpu_backend: Callable[[], Backend]) -> None:
        self.context = GpuContext(device_id)
        self.accelerates_bfloat16 = self.context.compute_capability >= TENSOR_CORE_CAPABILITY
        self._get_cpu_backend = get_cpu_backend

    @cached_property
    def with_fallback(self) -> "CupyBackend":
        """The backend that "auto" returns: the same GPU, with the CPU backend as its `fallback`."""
        backend = copy(self)
        backend.fallback = self._get_cpu_backend()
        return backend

    def describe_device(self) -> str:
        return self.context.description

    def create_engine(
        self, spec: NetworkSpec, optimizer: Optimizer, threads: int | None = None
    ) -> CupyEngine:
        return CupyEngine(self._create_model(spec, optimizer))

    def create_predictor(self, spec: NetworkSpec, threads: int | None = None) -> Predictor:
        create_model = partial(self._create_model, spec, Optimizer("sgd"))
        if self.fallback is None:
            return CupyPredictor(create_model())
        return FallbackPredictor(
            create_model, partial(self.fallback.create_predictor, spec, threads)
        )

    def to_device(self, data: Data) -> Data:
        with self.context.activate():
            return upload_data(self.context, data)

    def upload_array(self, array: np.ndarray) -> Array:
        with self.context.activate():
            return self.context.upload(array)

    def fetch_arrays(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        with self.context.activate():
            return self.context.download_all(arrays)

    def get_states(self, engines: Sequence[Engine]) -> list[np.ndarray]:
        return self.fetch_arrays([cast(CupyEngine, engine).model.state for engine in engines])

    def get_group_capacity(self) -> GroupCapacity:
        return GroupCapacity(
            MODELS_PER_MULTIPROCESSOR * self.context.multiprocessor_count,
            int(GROUP_MEMORY_FRACTION * self.context.memory_bytes),
        )

    def start_group(self, requests: Sequence[TrainRequest]) -> Callable[[], list[StepResults]]:
        return start_training(self.context, requests)

    def train_group(self, requests: Sequence[TrainRequest]) -> list[StepResults]:
        return self.start_group(requests)()

    def expand_rows(self, rows: ShuffledRows) -> np.ndarray:
        return self._get_cpu_backend().expand_rows(rows)

    def shuffle(self, random: np.random.RandomState, order: np.ndarray, passes: int) -> np.ndarray:
        return self._get_cpu_backend().shuffle(random, order, passes)

    def _create_model(self, spec: NetworkSpec, optimizer: Optimizer) -> DeviceModel:
        spec = resolve_precision(self.context, spec)
        with self.context.activate():
            return DeviceModel(self.context, spec, optimizer, get_forced_strategy())
