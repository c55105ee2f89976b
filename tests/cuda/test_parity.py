"""Each strategy against the NumPy reference."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mlp_accel
from mlp_accel.backends.base import ShuffledRows, StepBatch
from mlp_accel.backends.cupy import engine, fused_strategy, jobs, layer_planners, predictor
from mlp_accel.backends.registry import select_backend
from mlp_accel.core.blocks import DenseBlock
from mlp_accel.core.inputs import CategoryColumns, EmbeddingInput, PeriodicColumns
from mlp_accel.core.loss import LossSpec
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.precision import Precision
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.kernels import formulas
from mlp_accel.training.config import Stopping, TrainingConfig
from tests.backends.cases import (
    OPTIMIZERS,
    Case,
    assert_agrees_with_reference,
    assert_close,
    create_random_data,
    draw_cases,
)
from tests.cuda.conftest import BUILT_IN_FORMULAS

SMALL = NetworkSpec.from_widths([9, 20, 11, 3], "tanh", "softmax", dropout=0.2)
ADAM = Optimizer("adam", epsilon=1e-3)
CONFIG = TrainingConfig(epochs=2, batch_size=10, optimizer=ADAM, l2=0.1, weight_decay=0.5)
EMBEDDED = NetworkSpec(
    EmbeddingInput(
        6,
        (
            PeriodicColumns((4, 0), 3, 16, 0.5),
            CategoryColumns((3, 1, 5), 10, (2, 135, 900)),
            PeriodicColumns((2,), 6, 5, 0.5),
        ),
    ),
    (DenseBlock(20, "mish", 0.1), DenseBlock(3, dropout=0.1)),
    LossSpec("softmax"),
)


def draw_parameters(spec):
    random = np.random.default_rng(0)
    return [random.normal(0, info.shape[0] ** -0.5, info.shape) for info in spec.parameters]


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_random_networks_agree(gpu, data):
    case = data.draw(
        draw_cases("float32").filter(lambda case: case.rows * case.spec.flops_per_row < 1e7)
    )
    assert_agrees_with_reference(gpu, case)


@pytest.mark.parametrize("activation", BUILT_IN_FORMULAS.activations)
def test_activation_agrees_before_dropout_and_before_the_loss(gpu, strategy, activation):
    spec = NetworkSpec.from_layers((5, 17, 3), [activation] * 2, (0.1, 0.2), "squared_error")
    assert_agrees_with_reference(gpu, Case(spec, CONFIG, 23, weighted=True))


@pytest.mark.parametrize("name", BUILT_IN_FORMULAS.losses)
def test_loss_agrees(gpu, strategy, name):
    loss = LossSpec(name, {"quantile": (0.1, 0.5, 0.8), "huber": (0.3,)}.get(name, ()))
    spec = NetworkSpec.from_widths([5, 9, 18], "tanh", loss)
    assert_agrees_with_reference(gpu, Case(spec, CONFIG, 23, labels=False, weighted=True))


@pytest.mark.parametrize(
    "optimizer",
    [
        *OPTIMIZERS,
        replace(ADAM, group_lasso=3.0),
        replace(ADAM, clip_norm=0.05, ema_decay=0.9, learning_rate_scales=(0, 1, 2, 0.5, 1, 0)),
    ],
)
def test_optimizer_agrees(gpu, strategy, optimizer):
    config = replace(CONFIG, optimizer=optimizer, batch_size=2)
    assert_agrees_with_reference(gpu, Case(SMALL, config, 35 if optimizer.group_lasso else 5))


@pytest.mark.parametrize("batch_size", [7, 140])
@pytest.mark.parametrize("clip_norm", [None, 0.05])
def test_embeddings_agree(gpu, strategy, batch_size, clip_norm):
    scales = tuple(np.linspace(0.5, 3, len(EMBEDDED.parameters)).tolist())
    optimizer = replace(ADAM, clip_norm=clip_norm, ema_decay=0.8, learning_rate_scales=scales)
    config = replace(CONFIG, optimizer=optimizer, batch_size=batch_size)
    assert_agrees_with_reference(gpu, Case(EMBEDDED, config, batch_size + 3))


def test_registered_formulas_agree(gpu, monkeypatch):
    for table, name in ((formulas.ACTIVATIONS, "gpu_softsign"), (formulas.LOSSES, "gpu_quartic")):
        monkeypatch.setitem(table, name, None)  # removed again at teardown
        del table[name]
    mlp_accel.register_activation(
        "gpu_softsign",
        lambda xp, z: z / (1 + xp.abs(z)),
        lambda xp, z, grad: grad / (1 + xp.abs(z)) ** 2,
    )
    mlp_accel.register_loss(
        "gpu_quartic",
        lambda xp, z, target: (z - target) ** 4,
        lambda xp, z, target: 4 * (z - target) ** 3,
    )
    monkeypatch.setenv("MLP_ACCEL_GPU_STRATEGY", "fused")
    spec = NetworkSpec.from_widths([5, 9, 2], "gpu_softsign", "gpu_quartic")
    assert_agrees_with_reference(gpu, Case(spec, CONFIG, 23))


@pytest.mark.parametrize(
    ("widths", "batch_size"),
    [
        ((1, 1, 1), 1),
        ((3, *[4] * 31, 2), 5),
        ((600, 270, 10), 9),
        ((5, 512, 70), 3),
        ((2, 3), 2100),
    ],
)
def test_extreme_shapes_agree(gpu, strategy, widths, batch_size):
    spec = NetworkSpec.from_widths(widths, "tanh", "sigmoid", dropout=0.1)
    config = replace(CONFIG, epochs=1, batch_size=batch_size)
    assert_agrees_with_reference(gpu, Case(spec, config, batch_size + 2))


def test_result_is_bitwise_identical_across_tile_sizes(gpu, monkeypatch):
    spec = NetworkSpec.from_widths([20, 130, 70, 3], ["gelu", "sigmoid"], "softmax", 0.1)
    results = set()
    for row_capacity in list(fused_strategy.TILE_CAPACITIES):
        monkeypatch.setattr(fused_strategy, "TILE_CAPACITIES", {row_capacity: None})
        gpu.context.clear_groups()
        trainer = (
            Case(spec, replace(CONFIG, epochs=1, batch_size=75), 100).create_trainer(gpu).fit()
        )
        results.add((trainer.engine.get_state().tobytes(), repr(vars(trainer.history))))
    gpu.context.clear_groups()
    assert len(results) == 1


def test_result_is_bitwise_identical_across_call_boundaries(gpu, strategy):
    case = Case(SMALL, replace(CONFIG, epochs=3, batch_size=3), 40)
    expected, stepwise = case.create_trainer(gpu).fit(), case.create_trainer(gpu)
    while not stepwise.has_ended:
        request = stepwise.create_request(1)
        stepwise.record_results(request.engine.train(*request[1:]))
    assert stepwise.engine.get_state().tobytes() == expected.engine.get_state().tobytes()
    assert stepwise.history == expected.history


@pytest.mark.parametrize("is_sparse", [False, True])
def test_passes_over_a_table_are_chunked(gpu, monkeypatch, is_sparse):
    monkeypatch.setattr(jobs, "MAX_VALIDATION_LAUNCH_ROWS", 8)
    monkeypatch.setattr(jobs, "MIN_VALIDATION_CAPACITY", 1)
    monkeypatch.setattr(engine, "MAX_GRADIENT_BATCH_ROWS", 8)
    monkeypatch.setattr(predictor, "MAX_CHUNK_VALUES", 200)
    assert_agrees_with_reference(gpu, Case(SMALL, CONFIG, 31, weighted=True, sparse=is_sparse))


@pytest.mark.parametrize("row_count", [1, 2, 4, 5, 17, 569])
def test_device_row_order_equals_the_host_order(gpu, row_count):
    spec = NetworkSpec.from_widths([2, 1], [], "squared_error")
    data, device_engine = (
        create_random_data(spec, 2 * row_count),
        gpu.create_engine(spec, Optimizer("sgd")),
    )
    rows = ShuffledRows(data.row_indices[::2].copy(), 2**32 - 5, 2**33 + 3, 12)
    steps = StepBatch(rows, np.arange(13), np.zeros((12, 4)), np.arange(0), False, 0, 0)
    losses = device_engine.train(gpu.to_device(data), steps, None).step_sums[:, 0]
    np.testing.assert_allclose(losses, 0.5 * data.targets[np.asarray(rows), 0] ** 2, rtol=1e-6)


def test_sparse_gradient_with_several_inputs_for_each_warp(gpu, monkeypatch):
    monkeypatch.setattr(layer_planners, "SPARSE_GRADIENT_WARPS", 9)
    spec = NetworkSpec.from_widths([77, 40, 3], "tanh", "softmax")
    assert_agrees_with_reference(gpu, Case(spec, replace(CONFIG, batch_size=35), 80, sparse=True))


def test_sparse_rows_are_never_made_dense(emulator, device):
    spec = NetworkSpec.from_widths([2000, 2], [], "softmax")
    emulator.context.cublas  # noqa: B018  (allocates its workspace)
    device.max_allocation_bytes = 50 * 2000 * 4 - 1
    assert_agrees_with_reference(
        emulator, Case(spec, replace(CONFIG, batch_size=50), 50, sparse=True)
    )


def test_duplicate_sparse_entries_are_summed(gpu):
    predict, parameters = gpu.create_predictor(SMALL), draw_parameters(SMALL)
    matrix = scipy.sparse.csr_array((np.float32([1, 2, 4]), [3, 0, 3], [0, 3, 3]), shape=(2, 9))
    assert_close(predict(parameters, matrix), predict(parameters, matrix.toarray()), "float32")
    assert matrix.nnz == 3


def test_prediction_of_no_rows_is_empty(gpu):
    assert gpu.create_predictor(SMALL)(draw_parameters(SMALL), np.empty((0, 9))).shape == (0, 3)


def test_early_stopping_restores_the_same_epoch(gpu, strategy):
    config = TrainingConfig(
        epochs=60,
        batch_size=8,
        optimizer=OPTIMIZERS[1],
        learning_rate=0.02,
        stopping=Stopping(patience=3),
    )
    actual, expected = (
        Case(SMALL, config, 20).create_trainer(x).fit() for x in (gpu, select_backend("numpy"))
    )
    assert actual.converged
    assert actual.step_count == expected.step_count
    assert_close(actual.parameters, expected.parameters, "float32")


def test_only_the_training_loss_is_capped(gpu, strategy):
    def train(backend, max_loss_term):
        trainer = Case(SMALL, CONFIG, 20).create_trainer(backend)
        _, data, steps, validation = trainer.create_request(100)
        return trainer.engine.train(data, steps._replace(max_loss_term=max_loss_term), validation)

    capped, expected, uncapped = (
        train(gpu, 1),
        train(select_backend("numpy"), 1),
        train(gpu, np.inf),
    )
    assert_close(capped.step_sums, expected.step_sums, "float32")
    assert capped.step_sums[:, 0].sum() < uncapped.step_sums[:, 0].sum()
    np.testing.assert_array_equal(capped.validation_sums, uncapped.validation_sums)


@pytest.mark.parametrize(
    ("precision", "tf32_variable", "min_error", "max_error"),
    [
        ("float32", "", 0, 5e-7),
        ("float32", "1", 5e-5, 1e-3),
        ("tf32", "", 5e-5, 1e-3),
        ("bfloat16", "", 1e-3, 1e-2),
    ],
)
def test_error_corresponds_to_the_precision(
    gpu, strategy, monkeypatch, precision, tf32_variable, min_error, max_error
):
    monkeypatch.setenv("MLP_ACCEL_TF32", tf32_variable)
    spec = NetworkSpec.from_widths([256, 128, 64], "tanh", "squared_error", precision=precision)
    parameters = [np.float32(array) for array in draw_parameters(spec)]
    features = create_random_data(spec, 64).features
    weights, biases, output_weights, output_biases = map(np.float64, parameters)
    expected = np.tanh(features @ weights + biases) @ output_weights + output_biases
    difference = gpu.create_predictor(spec)(parameters, features) - expected
    assert min_error < np.linalg.norm(difference) / np.linalg.norm(expected) < max_error


def test_bfloat16_gradient_agrees(gpu, strategy):
    spec = replace(SMALL, precision=Precision("float32", "bfloat16"))
    trainers = (Case(spec, CONFIG, 40).create_trainer(x) for x in (gpu, select_backend("numpy")))
    actual, expected = (x.engine.compute_loss_and_gradient(x.data)[1] for x in trainers)
    # An unrounded operand would give about 2e-3.
    assert np.linalg.norm(actual - expected) < 3e-4 * np.linalg.norm(expected)
