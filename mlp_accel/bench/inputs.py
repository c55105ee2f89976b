"""The data and initial parameters that every implementation of a workload starts from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from mlp_accel.core.data import Data
from mlp_accel.core.initializers import initialize_parameters
from mlp_accel.utils.integers import ceil_div

from .workloads import CATEGORY_COUNT, Workload

# Trains from the initial parameters. Returns the trained ones, (model_count, parameter_count).
TrainingFunction = Callable[[], np.ndarray]
SEED = 0


@dataclass(frozen=True)
class WorkloadInputs:
    workload: Workload
    shuffle: bool = True
    threads: int | None = None
    device: str = "cpu"  # of the peers; a backend implies its device

    @cached_property
    def data(self) -> Data:
        workload = self.workload
        input_width, *_, output_width = workload.widths
        data = create_synthetic_data(
            workload.row_count, input_width, output_width, workload.loss, workload.dtype
        )
        if workload.embedding != "category":
            return data
        features, columns = data.features.copy(), list(workload.embedded_columns)
        features[:, columns] = np.floor(features[:, columns] * CATEGORY_COUNT) % CATEGORY_COUNT
        return replace(data, features=features)

    @cached_property
    def parameters(self) -> np.ndarray:
        """Dense layers get the values that a scikit-learn MLP draws with `random_state=SEED`."""
        spec, random = self.workload.spec, np.random.RandomState(SEED)
        flat = initialize_parameters(spec, "glorot", np.random.RandomState(SEED))
        gain, bound = 2 if self.workload.activation == "sigmoid" else 6, 0.0
        for info in spec.parameters:
            if info.initializer == "weights":
                bound = (gain / sum(info.shape)) ** 0.5
            if info.initializer in ("weights", "biases"):
                info.view(flat)[...] = random.uniform(-bound, bound, info.shape)
        return flat

    def draw_batch_indices(self) -> np.ndarray:
        """(iterations, model_count, batch_size) row indices, which peers get before the timing.

        Each model reads the same sequence of epochs, starting from a different one.
        """
        workload = self.workload
        epoch_count = ceil_div(workload.iterations, workload.batch_count) + workload.model_count
        epochs = np.tile(self.data.row_indices, (epoch_count, 1))
        if self.shuffle:
            epochs = np.random.default_rng(SEED).permuted(epochs, axis=1)
        offsets = np.arange(workload.model_count) * workload.batch_count
        batch_numbers = np.arange(workload.iterations)[:, None] + offsets
        return epochs.reshape(-1, workload.batch_size)[batch_numbers]


@lru_cache(2)
def create_synthetic_data(
    row_count: int,
    input_width: int,
    output_width: int,
    loss: str = "softmax",
    dtype: str = "float32",
) -> Data:
    """Normal features, with targets from a noisy linear function of them."""
    random = np.random.default_rng(SEED)
    features = random.standard_normal((row_count, input_width), np.float32)
    signal = features @ random.normal(0, input_width**-0.5, (input_width, output_width))
    signal += random.normal(0, 0.5, signal.shape)
    targets: np.ndarray = signal
    if loss in ("softmax", "sigmoid"):
        targets = signal.argmax(axis=1) if output_width > 1 else signal > 0
    elif loss == "poisson":
        targets = random.poisson(np.exp(signal / 2))
    return Data.from_arrays(
        features,
        targets,
        input_width=input_width,
        output_width=output_width,
        loss=loss,
        dtype=dtype,
    )
