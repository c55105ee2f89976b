"""Networks with every record type and optimizer option, on every backend."""

from dataclasses import replace

import numpy as np
import pytest

from mlp_accel.core.blocks import (
    ActivationBlock,
    DenseBlock,
    DropoutBlock,
    NormalizationBlock,
    PReLUBlock,
    ResidualBlock,
)
from mlp_accel.core.inputs import CategoryColumns, DenseInput, EmbeddingInput, PeriodicColumns
from mlp_accel.core.loss import LossSpec
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.precision import Precision
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.training.config import TrainingConfig
from mlp_accel.training.factory import create_trainer
from tests.backends.cases import (
    OPTIMIZERS,
    Case,
    assert_agrees_with_reference,
    assert_gradient_matches_finite_differences,
    create_random_data,
)

FLOAT64 = Precision.from_names("float64")
EMBEDDINGS = EmbeddingInput(
    5, (PeriodicColumns((4, 0), 3, 5, 0.5), CategoryColumns((3, 1), 2, (4, 30)))
)
HIDDEN = DenseBlock(5, "tanh")
STACKS = {
    "layer_norm": (
        DenseInput(3),
        (DenseBlock(5), NormalizationBlock("layer"), ActivationBlock("gelu")),
    ),
    "rms_norm": (DenseInput(3), (NormalizationBlock("rms"), HIDDEN)),
    "batch_norm": (DenseInput(3), (HIDDEN, NormalizationBlock("batch", 1e-3, 0.2))),
    "prelu": (DenseInput(3), (DenseBlock(5), PReLUBlock(False), DenseBlock(4), PReLUBlock(True))),
    "dropout": (
        DenseInput(3),
        (HIDDEN, DropoutBlock(0.2), DropoutBlock(0.3), ActivationBlock("tanh")),
    ),
    "residual": (
        DenseInput(3),
        (
            HIDDEN,
            ResidualBlock(
                (NormalizationBlock(), DenseBlock(9, "gelu"), DenseBlock(5, dropout=0.2))
            ),
            NormalizationBlock(),
        ),
    ),
    "embeddings": (EMBEDDINGS, (DenseBlock(6, "gelu", 0.1),)),
    "codes_only": (EmbeddingInput(1, (CategoryColumns((0,), 17, (9,)),)), ()),
}


def create_spec(name, precision=FLOAT64):
    stage, blocks = STACKS[name]
    return NetworkSpec(stage, (*blocks, DenseBlock(3)), LossSpec("softmax"), precision)


def draw_blocks(random, width, depth=0):
    """Random blocks whose input has `width` units, and the width of their output."""
    blocks = []
    for _ in range(random.integers(1, 4)):
        match random.integers(7 if depth < 2 else 6):
            case 0 | 1:
                width = int(random.choice([3, 8, 15, 17, 32, 50, 70]))
                activation = str(random.choice(["identity", "tanh", "gelu", "relu"]))
                blocks.append(DenseBlock(width, activation, float(random.choice([0, 0, 0.2]))))
            case 2:
                blocks.append(
                    NormalizationBlock(str(random.choice(["layer", "rms", "batch"])), 1e-2)
                )
            case 3:
                blocks.append(ActivationBlock(str(random.choice(["tanh", "gelu"]))))
            case 4:
                blocks.append(PReLUBlock(bool(random.integers(2))))
            case 5:
                blocks.append(DropoutBlock(0.25))
            case _:
                branch, branch_width = draw_blocks(random, width, depth + 1)
                projection = [DenseBlock(width)] if branch_width != width else []
                blocks.append(ResidualBlock((*branch, *projection)))
    return blocks, width


def draw_case(seed):
    random = np.random.default_rng(seed)
    stage = EMBEDDINGS if random.random() < 0.3 else DenseInput(int(random.integers(3, 40)))
    first, width = draw_blocks(random, stage.output_width)
    second, _ = draw_blocks(random, width)
    losses = [
        ("softmax",),
        ("quantile", (0.2, 0.9)),
        ("huber", (0.5,)),
        ("gaussian",),
        ("squared_error",),
    ]
    loss = LossSpec(*losses[random.integers(len(losses))])
    last = [NormalizationBlock("rms")] if random.random() < 0.2 else []
    spec = NetworkSpec(stage, (*first, *second, DenseBlock(4, "tanh"), *last), loss, FLOAT64)
    scales = random.choice([0.0, 0.5, 1.0, 3.0], len(spec.parameters)).tolist()
    optimizer = replace(
        OPTIMIZERS[random.choice([0, 1, 3, 3])],
        clip_norm=[None, 0.05][random.integers(2)],
        ema_decay=[None, 0.9][random.integers(2)],
        learning_rate_scales=[(), tuple(scales)][random.integers(2)],
    )
    batch_size = int(random.choice([1, 4, 13, 32, 100, 300, 600]))
    config = TrainingConfig(
        epochs=2,
        batch_size=batch_size,
        optimizer=optimizer,
        learning_rate=0.002,
        l2=0.1,
        weight_decay=0.5,
        max_loss_growth=None,
    )
    return Case(spec, config, 2 * batch_size + 3, weighted=bool(random.integers(2)))


@pytest.mark.parametrize("name", STACKS)
def test_gradient_of_every_parameter_matches_finite_differences(backend, name):
    assert_gradient_matches_finite_differences(backend, create_spec(name))


@pytest.mark.parametrize("name", STACKS)
def test_each_record_type_agrees_in_float32(fused_backend, name):
    config = TrainingConfig(epochs=2, batch_size=37, optimizer=OPTIMIZERS[3], weight_decay=0.1)
    assert_agrees_with_reference(fused_backend, Case(create_spec(name, Precision()), config, 90))


@pytest.mark.parametrize("seed", range(40))
def test_random_stacks_agree(fused_backend, seed):
    assert_agrees_with_reference(fused_backend, draw_case(seed))


def test_group_lasso_agrees(fused_backend):
    spec = NetworkSpec.from_widths([9, 20, 3], "tanh", "softmax", dtype="float64")
    config = TrainingConfig(
        epochs=5, batch_size=4, optimizer=replace(OPTIMIZERS[3], group_lasso=3.0)
    )
    assert_agrees_with_reference(fused_backend, Case(spec, config, 40))


def fit_linear_model(backend, optimizer, step_count):
    """The initial parameters, their gradient, and the parameters after full-batch steps."""
    spec = NetworkSpec.from_widths([4, 2], [], "squared_error", dtype="float64")
    data = create_random_data(spec, 10)
    config = TrainingConfig(epochs=step_count, optimizer=optimizer, learning_rate=0.1)
    trainer = create_trainer(backend, spec, config, data, seed=0)
    initial = trainer.engine.get_state()[0]
    inputs = np.c_[data.features, np.ones(10)]
    gradient = inputs.T @ (inputs @ initial.reshape(5, 2) - data.targets) / 10
    return initial, gradient.ravel(), trainer.fit().parameters


@pytest.mark.parametrize("clip_norm", [0.01, 100.0])
def test_clipping_limits_the_global_norm(backend, clip_norm):
    initial, gradient, trained = fit_linear_model(backend, Optimizer("sgd", clip_norm=clip_norm), 1)
    expected = -0.1 * gradient * min(1, clip_norm / np.linalg.norm(gradient))
    np.testing.assert_allclose(trained - initial, expected, rtol=1e-5)


def test_rate_scales_multiply_the_step_and_zero_freezes(backend):
    optimizer = Optimizer("sgd", learning_rate_scales=(0.0, 3.0))
    initial, gradient, trained = fit_linear_model(backend, optimizer, 1)
    np.testing.assert_array_equal(trained[:8], initial[:8])
    np.testing.assert_allclose(trained[8:], initial[8:] - 0.3 * gradient[8:])


def test_result_is_the_moving_average(backend):
    average, *_ = fit_linear_model(backend, Optimizer("sgd"), 1)
    for step in range(6):
        decay = min(0.3, (1 + step) / (10 + step))
        average = (
            decay * average + (1 - decay) * fit_linear_model(backend, Optimizer("sgd"), step + 1)[2]
        )
    np.testing.assert_allclose(
        fit_linear_model(backend, Optimizer("sgd", ema_decay=0.3), 6)[2], average
    )


def test_embedding_rows_outside_the_batches_do_not_change(backend):
    spec = create_spec("embeddings")
    data = create_random_data(spec, 6)
    config = TrainingConfig(epochs=3, batch_size=4, l2=0.1, weight_decay=0.5)
    trainer = create_trainer(backend, spec, config, data, seed=0)
    table = next(info for info in spec.parameters if info.kind == "table")
    initial = table.view(trainer.engine.get_state()[0])
    changed_rows = np.flatnonzero((table.view(trainer.fit().parameters) != initial).any(axis=1))
    assert set(changed_rows) == {*data.features[:, 3], *(4 + data.features[:, 1])}


def test_bfloat16_rounds_both_operands_to_nearest_even(backend):
    spec = NetworkSpec.from_widths([2, 1], [], "squared_error", precision="bfloat16")
    # bfloat16 has 8 significant bits, so its spacing above 1 is 2**-7.
    features = np.float32([[1 + 2**-8, 0], [1 + 3 * 2**-8, 0], [0, 1]])
    parameters = [np.float32([[1], [1 + 2**-8 + 2**-12]]), np.float32([2**-20])]
    outputs = backend.create_predictor(spec)(parameters, features)
    assert outputs.ravel().tolist() == [1 + 2**-20, 1 + 2**-6 + 2**-20, 1 + 2**-7 + 2**-20]
