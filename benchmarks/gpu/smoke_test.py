"""Short fits that reach every GPU kernel and barrier, for a sanitizer to observe.

Each fit is compared with the NumPy backend.
"""

import gc
import json
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import perf_counter
from unittest.mock import patch

import numpy as np
import scipy.sparse

from mlp_accel.backends.base import Backend
from mlp_accel.backends.registry import select_backend
from mlp_accel.core import blocks
from mlp_accel.core.data import Data
from mlp_accel.core.inputs import CategoryColumns, EmbeddingInput, PeriodicColumns
from mlp_accel.core.loss import LossSpec
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import BackendError
from mlp_accel.parallel.executors import fit_trainers
from mlp_accel.training.config import Stopping, TrainingConfig
from mlp_accel.training.factory import create_trainer
from mlp_accel.training.trainer import Trainer

VALIDATION_ROWS = 5
MAX_RELATIVE_ERRORS = {"float32": 1e-3, "bfloat16": 0.1}  # of the change in the parameters
ADAM = Optimizer("adam", epsilon=1e-2, ema_decay=0.5)
EMBEDDINGS = EmbeddingInput(4, (CategoryColumns((0, 1), 9, (3, 90)), PeriodicColumns((2,), 5, 6)))
# The wide layer makes a warp of the fused step take several rows of a tile at once.
DENSE_BLOCKS = blocks.DenseBlock(130, "gelu", 0.1), blocks.DenseBlock(3, dropout=0.2)
GENERAL_BLOCKS = (
    blocks.DenseBlock(35, "gelu", 0.1),
    blocks.ResidualBlock((blocks.NormalizationBlock("layer"), blocks.PReLUBlock(is_shared=True))),
    blocks.NormalizationBlock("batch"),
    blocks.PReLUBlock(is_shared=False),
    blocks.DenseBlock(3),
)
SOFTMAX = LossSpec("softmax")


def create_data(spec: NetworkSpec, row_count: int, is_sparse: bool) -> Data:
    random = np.random.default_rng(0)
    features = random.normal(size=(row_count, spec.input_width))
    features[:, :2] = random.integers(3, size=(row_count, 2))
    return Data.from_arrays(
        scipy.sparse.csr_array(np.maximum(features, 0)) if is_sparse else features,
        random.integers(spec.output_width, size=row_count),
        random.random(row_count),
        input_width=spec.input_width,
        output_width=spec.output_width,
        loss=spec.loss,
        dtype=spec.dtype,
    )


def fit_and_compare(
    backend: Backend,
    strategy: str,
    spec: NetworkSpec,
    optimizer: Optimizer,
    batch_size: int,
    step_count: int = 2,
    model_count: int = 1,
    is_sparse: bool = False,
) -> list[Trainer]:
    """Fit `model_count` models for one epoch, which ends with a short batch."""
    data = create_data(spec, VALIDATION_ROWS + batch_size * step_count - 1, is_sparse)
    parts = data.select(slice(VALIDATION_ROWS, None)), data.select(slice(VALIDATION_ROWS))
    config = TrainingConfig(
        epochs=1, batch_size=batch_size, optimizer=optimizer, l2=0.1, stopping=Stopping()
    )
    with patch.dict(os.environ, MLP_ACCEL_GPU_STRATEGY=strategy):
        trainers = [
            create_trainer(backend, spec, config, *parts, seed=i) for i in range(model_count)
        ]
    fit_trainers(trainers, workers=1)
    for seed, trainer in enumerate(trainers):
        reference = create_trainer(select_backend("numpy"), spec, config, *parts, seed=seed)
        initial = reference.engine.get_state()[0]
        expected = reference.fit().parameters
        error = np.linalg.norm(trainer.parameters - expected) / np.linalg.norm(expected - initial)
        if not error < MAX_RELATIVE_ERRORS[spec.precision.matmul_dtype]:
            raise BackendError(f"the {strategy} strategy has a relative error of {error:.1e}")
    return trainers


EMBEDDED_SPEC = NetworkSpec(EMBEDDINGS, DENSE_BLOCKS, SOFTMAX)
SPARSE_SPEC = NetworkSpec.from_widths([9, 7, 3], "gelu", SOFTMAX, precision="bfloat16")
CASES: dict[str, Callable[[Backend], list[Trainer]]] = {
    "fused": partial(
        fit_and_compare,
        strategy="fused",
        spec=EMBEDDED_SPEC,
        optimizer=ADAM,
        batch_size=35,
        model_count=2,
    ),
    "fused_clipped": partial(
        fit_and_compare,
        strategy="fused",
        spec=EMBEDDED_SPEC,
        optimizer=replace(ADAM, clip_norm=0.1),
        batch_size=5,
    ),
    "cublas": partial(
        fit_and_compare,
        strategy="cublas",
        spec=NetworkSpec(EMBEDDINGS, GENERAL_BLOCKS, SOFTMAX),
        optimizer=ADAM,
        batch_size=11,
        model_count=2,
    ),
    "cublas_sparse": partial(
        fit_and_compare,
        strategy="cublas",
        spec=SPARSE_SPEC,
        optimizer=replace(ADAM, group_lasso=1),
        batch_size=2,
        step_count=17,
        is_sparse=True,
    ),
}


def main() -> None:
    start_time = perf_counter()
    try:
        backend = select_backend("cupy")
    except BackendError as error:
        sys.exit(str(error))
    device = backend.describe_device()
    print(json.dumps({"device": device, "startup_seconds": perf_counter() - start_time}))
    # Within CuPy's memory pool, a sanitizer cannot tell where an array ends.
    sys.modules["cupy"].cuda.set_allocator(None)
    gc.disable()  # without the pool, freeing an array would invalidate a stream capture
    for name, run_case in CASES.items():
        start_time = perf_counter()
        run_case(backend)
        print(json.dumps({f"{name}_seconds": perf_counter() - start_time}))


if __name__ == "__main__":
    main()
