"""Before a compiled program first runs a user's model, it trains a small one beside NumPy.

The test network has the job's formulas and precision, but its own shape, rows and weights: real
ones can amplify rounding until no tolerance separates a right result from a wrong one.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mlp_accel.backends.base import StepBatch
from mlp_accel.backends.numpy import NumpyEngine
from mlp_accel.core import blocks
from mlp_accel.core.data import Data
from mlp_accel.core.initializers import initialize_parameters
from mlp_accel.core.inputs import CategoryColumns, DenseInput, EmbeddingInput, PeriodicColumns
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import BackendError

from .context import GpuContext
from .datasets import upload_data
from .execution import enqueue_jobs
from .group import GroupKey, ModelGroup
from .jobs import Job, create_group_key
from .model import DeviceModel, list_activations

FEATURE_COUNT, HIDDEN_WIDTH, LEVEL_COUNT = 7, 36, 5
BATCH_OFFSETS = np.array([0, 20, 40, 60, 71], np.int64)
# A large epsilon keeps Adam from turning the rounding noise of a zero gradient into a full step.
OPTIMIZER = Optimizer("adam", epsilon=0.1, ema_decay=0.5)
# Relative errors of a sum, and of the change in a parameter array. The latter allows a unit near a
# kink of its activation to fall on either side.
TOLERANCES = {
    "float64": (1e-9, 1e-6),
    "float32": (1e-4, 0.05),
    "tf32": (0.01, 0.3),
    "bfloat16": (0.02, 0.3),
}


def verify_strategy(context: GpuContext, strategy: type[ModelGroup], key: GroupKey) -> None:
    """Raise `BackendError` unless the program that runs `key` agrees with NumPy."""
    spec = key.structure.spec
    identity = (
        strategy.get_source_options(key),
        spec.precision,
        key.is_sparse or key.is_validation_sparse,
    )
    if identity not in context.passed_self_tests:
        for test_spec, optimizer in _list_cases(context, strategy, key):
            _compare_training(context, strategy, test_spec, optimizer, is_sparse=identity[2])
        context.passed_self_tests.add(identity)


def _list_cases(
    context: GpuContext, strategy: type[ModelGroup], key: GroupKey
) -> Iterator[tuple[NetworkSpec, Optimizer]]:
    spec = key.structure.spec
    hidden = [blocks.DenseBlock(HIDDEN_WIDTH, name) for name in list_activations(spec)[::-1]]
    output = blocks.DenseBlock(2 * spec.loss.outputs_per_target, dropout=0.2)
    plain = replace(spec, input=DenseInput(FEATURE_COUNT), blocks=(*hidden, output))
    embeddings = CategoryColumns((0,), 3, (LEVEL_COUNT,)), PeriodicColumns((1,), 3, 6)
    embedded = replace(plain, input=EmbeddingInput(FEATURE_COUNT, embeddings))
    branch = *map(blocks.NormalizationBlock, blocks.NORMALIZATIONS), blocks.PReLUBlock()
    general = replace(embedded, blocks=(*hidden, blocks.ResidualBlock(branch), output))

    def uses_same_program(candidate: NetworkSpec) -> bool:
        candidate_key = key._replace(structure=key.structure._replace(spec=candidate))
        return not strategy.find_unsupported_feature(context, candidate_key) and (
            strategy.get_source_options(candidate_key) == strategy.get_source_options(key)
        )

    is_sparse = key.is_sparse or key.is_validation_sparse
    test_spec = plain if is_sparse else next(filter(uses_same_program, (general, embedded)), plain)
    yield test_spec, OPTIMIZER
    yield test_spec, replace(OPTIMIZER, clip_norm=0.1, group_lasso=0.1)


def _create_data(spec: NetworkSpec, is_sparse: bool, random: np.random.RandomState) -> Data:
    row_count = int(BATCH_OFFSETS[1])
    features = random.uniform(-1, 1, (row_count, FEATURE_COUNT)).astype(spec.dtype)
    features[:, 0] = random.randint(LEVEL_COUNT, size=row_count)
    if is_sparse:
        from scipy.sparse import csr_matrix

        features = csr_matrix(np.where(abs(features) > 0.5, features, 0))
    # Positive rows that sum to 1 are valid targets of every built-in loss.
    targets = random.dirichlet([1, 1], row_count).repeat(spec.loss.outputs_per_target, axis=1)
    weights = random.uniform(0.5, 1.5, row_count).astype(spec.dtype)
    return Data(features, targets.astype(spec.dtype), weights, np.arange(row_count, dtype=np.int32))


def _compare_training(
    context: GpuContext,
    strategy: type[ModelGroup],
    spec: NetworkSpec,
    optimizer: Optimizer,
    is_sparse: bool,
) -> None:
    random = np.random.RandomState(0)
    data, initial = (
        _create_data(spec, is_sparse, random),
        initialize_parameters(spec, "glorot", random),
    )
    state = np.stack([initial, 0 * initial, 0 * initial, initial]).astype(spec.dtype)
    # Two equal segments: the first is launched directly, and the second as a graph.
    steps = StepBatch(
        row_indices=random.randint(len(data), size=BATCH_OFFSETS[-1], dtype=np.int32),
        batch_offsets=BATCH_OFFSETS,
        coefficients=np.tile([1 / len(data), 0.01, 1e-3, 1e-4], (len(BATCH_OFFSETS) - 1, 1)),
        validation_steps=np.array([2, 4], np.int64),
        keep_snapshots=False,
        first_step=14,
        dropout_seed=1,
    )
    reference = NumpyEngine.from_spec(spec, optimizer)
    reference.set_state(state)
    expected = reference.train(data, steps, data)

    model = DeviceModel(context, spec, optimizer, state=context.upload(state))
    device_data = upload_data(context, data)
    job = Job(model, device_data, steps, device_data)
    key = create_group_key(job)._replace(dropout_layers=model.dropout_layers)
    (actual,) = enqueue_jobs(strategy(context, key, 1), [job])()

    sum_tolerance, change_tolerance = TOLERANCES[spec.precision.matmul_dtype]
    comparisons = [
        ("training loss", actual.step_sums[:, 0], expected.step_sums[:, 0]),
        ("weight norm", actual.step_sums[:, 2], expected.step_sums[:, 2]),
        ("validation loss", actual.validation_sums[:, 0], expected.validation_sums[:, 0]),
    ]
    for name, actual_sums, expected_sums in comparisons:
        _check_close(name, actual_sums, expected_sums, sum_tolerance, floor=1)
    # Each array separately, or the largest change would hide an error in the others.
    changes = model.state.get()[0] - initial, reference.get_state()[0] - initial
    floor = 0.02 * float(np.linalg.norm(changes[1]))
    for info in spec.parameters:
        actual_change, expected_change = map(info.view, changes)
        _check_close(
            f"update of {info.name}", actual_change, expected_change, change_tolerance, floor
        )


def _check_close(
    name: str, actual: np.ndarray, expected: np.ndarray, tolerance: float, floor: float
) -> None:
    if not np.isfinite(expected).all():  # a registered formula is undefined on the test data
        return
    if not np.linalg.norm(actual - expected) <= tolerance * (np.linalg.norm(expected) + floor):
        raise BackendError(
            f"the GPU failed its self-test: the {name} differs from NumPy's; "
            'pass `backend="numba"`, and please report this'
        )
