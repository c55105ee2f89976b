"""Every backend against the NumPy reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlp_accel.backends.registry import select_backend
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.precision import DTYPES
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.training import pacing
from mlp_accel.training.config import TrainingConfig
from tests.backends.cases import (
    OPTIMIZERS,
    Case,
    assert_agrees_with_reference,
    assert_same_change,
    draw_cases,
)


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=80)
@given(data=st.data())
def test_random_networks_agree(fused_backend, dtype, data):
    assert_agrees_with_reference(fused_backend, data.draw(draw_cases(dtype)))


@pytest.mark.parametrize(
    ("widths", "batch"),
    [
        ((1, 1, 1), 1),
        ((1500, 33, 3), 40),
        ((20, 700, 300), 1),
        ((300, 520, 270, 10), 130),
        ((300, 520, 10), 1100),
        ((3, *[4] * 30, 2), 5),
    ],
)
def test_extreme_shapes_agree(fused_backend, widths, batch):
    spec = NetworkSpec.from_widths(widths, "tanh", "sigmoid", dropout=0.1, dtype="float64")
    config = TrainingConfig(epochs=2, batch_size=batch, optimizer=OPTIMIZERS[3], l2=0.1)
    assert_agrees_with_reference(fused_backend, Case(spec, config, rows=2 * batch + 3))


@pytest.mark.parametrize("batch", [2, 4, 5])  # the short last batches have 1, 3 and 4 rows
def test_batches_of_a_few_rows_agree(fused_backend, batch):
    spec = NetworkSpec.from_widths([300, 7, 70, 3], "tanh", "softmax", 0.2, "float64")
    config = TrainingConfig(epochs=2, batch_size=batch, optimizer=OPTIMIZERS[3], l2=0.1)
    assert_agrees_with_reference(fused_backend, Case(spec, config, rows=3 * batch - 1))


@pytest.mark.parametrize(
    ("widths", "batch_size", "precision", "tolerance"),
    [
        ((54, 100, 7), 200, "float32", 2e-3),
        ((784, 256, 128, 10), 128, "float32", 2e-3),
        ((512, 1024, 1024, 10), 512, "float32", 2e-3),
        ((201, 130, 65, 3), 77, "bfloat16", 2e-2),
    ],
)
def test_float32_relu_agrees_at_real_sizes(fused_backend, widths, batch_size, precision, tolerance):
    spec = NetworkSpec.from_widths(widths, "relu", "softmax", precision=precision)
    config = TrainingConfig(
        epochs=1, batch_size=batch_size, optimizer=Optimizer("sgd", 0.9), learning_rate=0.02
    )
    case = Case(spec, config, rows=3 * batch_size)
    trainer, reference = (
        case.create_trainer(fused_backend),
        case.create_trainer(select_backend("numpy")),
    )
    initial = reference.engine.get_state()[0]
    actual, expected = (each.fit().parameters - initial for each in (trainer, reference))
    for info in spec.parameters:
        difference = np.linalg.norm(info.view(actual - expected))
        assert difference < tolerance * np.linalg.norm(info.view(expected)), info.name


def test_comparison_rejects_an_untrained_or_half_trained_network():
    spec = NetworkSpec.from_widths([30, 50, 2], "sigmoid", "softmax")
    config = TrainingConfig(epochs=1, optimizer=Optimizer("sgd"), learning_rate=1e-4)
    trainer = Case(spec, config, 100).create_trainer(select_backend("numpy"))
    initial = trainer.engine.get_state()[0]
    trained = trainer.fit().parameters
    for wrong in (initial, (initial + trained) / 2):
        with pytest.raises(AssertionError):
            assert_same_change(spec, initial, wrong, trained)


def test_result_is_bitwise_identical_for_one_seed(backend):
    case = Case(
        NetworkSpec.from_widths([9, 20, 3], "relu", "softmax", 0.2),
        TrainingConfig(epochs=5, batch_size=7),
        50,
    )
    first, second = (case.create_trainer(backend).fit() for _ in range(2))
    assert first.engine.get_state().tobytes() == second.engine.get_state().tobytes()
    assert first.history == second.history


@pytest.mark.parametrize("rows", [401, 455, 469])
def test_result_is_bitwise_identical_across_chunk_sizes(backend, monkeypatch, rows):
    case = Case(
        NetworkSpec.from_widths([30, 50, 50, 2], "relu", "softmax"),
        TrainingConfig(epochs=4, batch_size=100),
        rows,
    )
    in_one_chunk = case.create_trainer(backend).fit()
    monkeypatch.setattr(pacing, "CHUNK_SECONDS", 0)
    monkeypatch.setattr(pacing, "FIRST_CHUNK_WORK", 0)
    stepwise = case.create_trainer(backend).fit()
    assert in_one_chunk.engine.get_state().tobytes() == stepwise.engine.get_state().tobytes()
    assert in_one_chunk.history == stepwise.history


@pytest.mark.parametrize("rows", [1, 2, 3, 16, 17, 569, 70_000])
def test_shuffle_matches_numpy(backend, rows):
    random, reference = np.random.RandomState(3), np.random.RandomState(3)
    expected = np.arange(rows, dtype=np.int32) * 2
    for order in backend.shuffle(random, expected.copy(), 3):
        reference.shuffle(expected)
        np.testing.assert_array_equal(order, expected)
    assert random.random() == reference.random()
