"""The `Engine` of the CuPy backend."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from mlp_accel.backends.base import Engine, StepBatch, StepResults, TrainRequest
from mlp_accel.core.data import Data
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.kernels.cuda.emitter import ACCUMULATE_RULE

from .context import GpuContext
from .datasets import has_sparse_features, upload_data
from .execution import PendingResults
from .jobs import VALIDATION_ONLY, Job
from .model import DeviceModel, count_row_values, remove_dropout
from .strategies import start_jobs

MAX_GRADIENT_BATCH_VALUES = 2**24  # rows x units of one batch of a full-batch gradient
MAX_GRADIENT_BATCH_ROWS = 2**14


class CupyEngine(Engine):
    def __init__(self, model: DeviceModel) -> None:
        self.model, self._context = model, model.context
        self.parameter_count = model.spec.parameter_count

    def train(self, data: Data, steps: StepBatch, validation: Data | None) -> StepResults:
        return start_training(self._context, [TrainRequest(self, data, steps, validation)])()[0]

    def evaluate(self, data: Data) -> tuple[float, float]:
        with self._context.activate():
            job = Job(
                self._inference_model, None, VALIDATION_ONLY, upload_data(self._context, data)
            )
            get_results = start_jobs(self._context, [job])
        loss, correct_count = get_results()[0].validation_sums[0].tolist()
        return loss, correct_count

    def compute_loss_and_gradient(self, data: Data) -> tuple[float, np.ndarray]:
        context, total_weight = self._context, data.compute_total_weight()
        with context.activate():
            model, data = self._gradient_model, upload_data(context, data)
            model.state.fill(0)
            context.write(model.state[0], self.model.state[0])
            job = Job(model, data, self._divide_into_batches(data, 1 / total_weight), None)
            (results,) = start_jobs(context, [job])()
            return float(results.step_sums[:, 0].sum()) / total_weight, model.state[1].get()

    def get_state(self) -> np.ndarray:
        with self._context.activate():
            state: np.ndarray = self.model.state.get()
        return state

    def set_state(self, state: Sequence[np.ndarray] | np.ndarray) -> None:
        with self._context.activate():
            for index, values in zip(range(len(self.model.state)), state, strict=False):
                values = values.astype(self.model.spec.dtype, copy=False)
                self._context.write(self.model.state[index], values)

    @cached_property
    def _inference_model(self) -> DeviceModel:
        """A view of the parameters, without the optimizer's state."""
        model = self.model
        strategy, state = model.structure.forced_strategy, model.state[:1]
        return DeviceModel(self._context, model.spec, Optimizer("sgd"), strategy, state=state)

    @cached_property
    def _gradient_model(self) -> DeviceModel:
        """A copy whose training steps only sum the gradient, in row 1 of its state."""
        spec, strategy = remove_dropout(self.model.spec), self.model.structure.forced_strategy
        return DeviceModel(self._context, spec, Optimizer("sgd"), strategy, ACCUMULATE_RULE)

    def _divide_into_batches(self, data: Data, gradient_scale: float) -> StepBatch:
        unit_count = count_row_values(self.model.spec, has_sparse_features(data))
        batch_size = min(MAX_GRADIENT_BATCH_VALUES // unit_count or 1, MAX_GRADIENT_BATCH_ROWS)
        offsets = np.append(np.arange(0, len(data), batch_size, dtype=np.int64), len(data))
        return VALIDATION_ONLY._replace(
            row_indices=data.row_indices,
            batch_offsets=offsets,
            coefficients=np.tile([gradient_scale, 0, 0, 0], (len(offsets) - 1, 1)),
        )


def start_training(context: GpuContext, requests: Sequence[TrainRequest]) -> PendingResults:
    """Enqueue the requests, and return a function that waits for their results."""
    with context.activate():
        jobs = [
            Job(
                cast(CupyEngine, engine).model,
                upload_data(context, data),
                steps,
                None if validation is None else upload_data(context, validation),
            )
            for engine, data, steps, validation in requests
        ]
        return start_jobs(context, jobs)
