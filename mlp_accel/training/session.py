"""An engine and its data on one backend."""

import logging
from collections.abc import Sequence

import numpy as np

from mlp_accel.backends.base import Backend, Engine
from mlp_accel.core.data import BatchSource, Data
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import BackendError
from mlp_accel.utils.integers import ceil_div


def select_fallback(backend: Backend, error: BackendError) -> Backend:
    """Return the backend that replaces one that `auto` chose, or raise `error`."""
    if backend.fallback is None:
        raise error
    logging.getLogger("mlp_accel").warning(
        "Training on the CPU, because the %s backend failed: %s", backend.name, error
    )
    return backend.fallback


class EngineSession:
    """Owns an engine, and can recreate it on another backend until training has begun."""

    def __init__(
        self,
        backend: Backend,
        spec: NetworkSpec | None,
        optimizer: Optimizer,
        threads: int | None,
        sources: tuple[BatchSource, BatchSource | None],
        parameters: np.ndarray,
        engine: Engine | None = None,
    ) -> None:
        self._spec, self._optimizer, self._threads = spec, optimizer, threads
        self.data, self.validation = sources
        self._initial_state = [parameters]
        if engine is not None or optimizer.has_average:  # a new engine's moments are zero
            self._initial_state = self.create_state(parameters)
        try:
            self.move_to_backend(backend, engine)
        except BackendError as error:
            self.move_to_backend(select_fallback(backend, error))

    def move_to_backend(self, backend: Backend, engine: Engine | None = None) -> None:
        """Load the initial state and the data into `engine`, by default a new one."""
        if engine is None:
            assert self._spec is not None
            engine = backend.create_engine(self._spec, self._optimizer, self._threads)
        engine.set_state(self._initial_state)
        if isinstance(self.data, Data):
            self.data = backend.to_device(self.data)
        if isinstance(self.validation, Data):
            self.validation = backend.to_device(self.validation)
        self.backend, self.engine = backend, engine

    def create_state(self, parameters: np.ndarray) -> list[np.ndarray]:
        """Return an engine state with zero moments, whose moving average equals `parameters`."""
        state = [parameters, *[np.zeros_like(parameters)] * self._optimizer.moment_count]
        if self._optimizer.has_average:
            state[-1] = parameters
        return state

    def set_initial_state(self, state: Sequence[np.ndarray]) -> None:
        self._initial_state = list(state)
        self.engine.set_state(state)

    def select_result(self, state: np.ndarray) -> np.ndarray:
        """Return the row of an engine state that predicts: the moving average, if there is one."""
        result: np.ndarray = state[-1 if self._optimizer.has_average else 0]
        return result

    def load_rows(self, source: BatchSource, row_indices: np.ndarray) -> Data:
        return self.backend.to_device(source.load(row_indices))

    def evaluate(
        self, source: BatchSource, parameters: np.ndarray | None = None
    ) -> tuple[float, float]:
        """Apply `Engine.evaluate` to any source, with `parameters` in place of the current ones."""
        if parameters is not None:
            current = self.engine.get_state()[0]
            self.engine.set_state([parameters])
            try:
                return self.evaluate(source)
            finally:
                self.engine.set_state([current])
        if isinstance(source, Data):
            return self.engine.evaluate(source)
        parts = np.array_split(source.row_indices, ceil_div(len(source), source.max_chunk_rows))
        sums = [self.engine.evaluate(self.load_rows(source, part)) for part in parts]
        loss, correct_count = np.sum(sums, axis=0).tolist()
        return loss, correct_count

    def compute_initial_loss(self) -> float:
        loss, _ = self.evaluate(self.data, self._initial_state[0])
        return loss / self.data.compute_total_weight()
