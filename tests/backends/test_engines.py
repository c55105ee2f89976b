"""Every backend against references that share no formula with it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from mlp_accel.core.data import Data
from mlp_accel.core.loss import LossSpec
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.precision import DTYPES
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import DivergenceError
from mlp_accel.kernels.formulas import ACTIVATIONS, LOSSES
from mlp_accel.training.config import TrainingConfig
from mlp_accel.training.factory import create_trainer
from tests.backends.cases import (
    assert_gradient_matches_finite_differences,
    create_random_data,
    predict,
)

BUILT_IN_ACTIVATIONS, BUILT_IN_LOSSES = tuple(ACTIVATIONS), tuple(LOSSES)


@pytest.mark.parametrize(
    ("activation", "loss"),
    [
        *((name, "softmax") for name in BUILT_IN_ACTIVATIONS),
        *(("tanh", name) for name in BUILT_IN_LOSSES),
        ("tanh", LossSpec("quantile", (0.1, 0.8))),
        ("tanh", LossSpec("huber", (0.3,))),
    ],
    ids=str,
)
def test_gradient_matches_finite_differences(backend, activation, loss):
    spec = NetworkSpec.from_widths([3, 4, 2, 4], activation, loss, dtype="float64")
    assert_gradient_matches_finite_differences(backend, spec)


def generate_textbook_steps(optimizer, rate):
    """Send it a gradient, and it yields the change, as the method's own paper defines it."""
    mean = square = 0.0
    step, change = 0, None
    while True:
        gradient, step = (yield change), step + 1
        if optimizer.name == "sgd":
            mean = optimizer.momentum * mean + gradient
            change = -rate * (gradient + optimizer.momentum * mean if optimizer.nesterov else mean)
        elif optimizer.name == "rmsprop":
            square = 0.9 * square + 0.1 * gradient**2
            change = -rate * gradient / np.sqrt(square)
        else:
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            change = -rate * mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.999**step))


@pytest.mark.parametrize(
    "optimizer",
    [
        Optimizer("sgd"),
        Optimizer("sgd", momentum=0.9),
        Optimizer("sgd", momentum=0.9, nesterov=True),
        Optimizer("rmsprop", epsilon=1e-30),
        Optimizer("adam", epsilon=1e-30),
    ],
    ids=lambda optimizer: optimizer.rule,
)
def test_optimizer_follows_its_definition(backend, optimizer):
    spec = NetworkSpec.from_widths([4, 2], [], "squared_error", dtype="float64")
    data = create_random_data(spec, 10)
    config = TrainingConfig(
        epochs=8, optimizer=optimizer, learning_rate=0.05, l2=2.0, weight_decay=0.3
    )
    trainer = create_trainer(backend, spec, config, data, seed=0)
    matrix = trainer.engine.get_state()[0].reshape(5, 2)
    inputs, is_weight = np.c_[data.features, np.ones(10)], np.c_[[1, 1, 1, 1, 0]]
    steps = generate_textbook_steps(optimizer, 0.05)
    next(steps)
    for _ in range(8):
        gradient = (inputs.T @ (inputs @ matrix - data.targets) + 2.0 * matrix * is_weight) / 10
        matrix = matrix + steps.send(gradient) - 0.05 * 0.3 * matrix * is_weight
    np.testing.assert_allclose(trainer.fit().engine.get_state()[0], matrix.ravel(), atol=1e-12)


IDENTITY_WEIGHTS = [np.eye(2), np.zeros(2)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("loss_name", ["softmax", "sigmoid", "squared_error", "poisson", "gamma"])
def test_extreme_logits_stay_finite(backend, loss_name, dtype):
    spec = NetworkSpec.from_widths((2, 2), [], loss_name, dtype=dtype)
    engine = backend.create_engine(spec, Optimizer("sgd"))
    engine.set_state([spec.flatten_parameters(IDENTITY_WEIGHTS)])
    logits = np.array([[1e4, -1e4], [-1e4, 1e4], [-100, -800], [89, 710], [-1e12, 1e12]], dtype)
    targets = np.tile([1, 2 if loss_name == "gamma" else 0], (5, 1))
    data = Data.from_arrays(
        logits, targets, input_width=2, output_width=2, loss=loss_name, dtype=dtype
    )
    loss, gradient = engine.compute_loss_and_gradient(backend.to_device(data))
    outputs = predict(backend, spec, engine, logits)
    assert np.isfinite([loss, *gradient, *outputs.ravel()]).all()
    if loss_name == "softmax":
        assert loss == pytest.approx((2e4 + 621 + 2e12) / 5)
        np.testing.assert_allclose(outputs[:2], [[1, 0], [0, 1]], atol=1e-30)


def apply_activation(backend, activation, z):
    spec = NetworkSpec.from_layers((2, 2), (activation,), (0.0,), "squared_error", z.dtype.name)
    return backend.create_predictor(spec)(IDENTITY_WEIGHTS, z)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("activation", "exact"),
    [
        ("sigmoid", lambda z: 1 / (1 + np.exp(-z))),
        ("tanh", np.tanh),
        (
            "selu",
            lambda z: 1.0507009873554805 * np.where(z > 0, z, 1.6732632423543772 * np.expm1(z)),
        ),
        ("softplus", lambda z: np.log1p(np.exp(z))),
    ],
)
def test_activations_have_small_relative_error(backend, activation, exact, dtype):
    # With 22 significant bits, the GPU's product with the identity matrix is exact too.
    fractions, exponents = np.frexp(np.geomspace(1e-20, 20, 4000))
    magnitudes = np.ldexp(np.round(fractions * 2**22), exponents - 22).astype(dtype)
    z = np.c_[magnitudes, -magnitudes]
    rtol = (16 if activation == "softplus" else 8) * np.finfo(dtype).eps
    outputs = apply_activation(backend, activation, z)
    np.testing.assert_allclose(outputs, exact(z.astype(np.longdouble)), rtol=rtol)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("activation", "exact"),
    [
        ("gelu", lambda z: z * special.ndtr(z)),
        ("mish", lambda z: z * np.tanh(np.logaddexp(z, 0))),
        ("sine", np.sin),
    ],
)
def test_activations_have_small_error_relative_to_the_input(backend, activation, exact, dtype):
    magnitudes = np.geomspace(1e-6, 1e4, 4000).astype(dtype)
    z = np.c_[magnitudes, -magnitudes]
    errors = np.abs(apply_activation(backend, activation, z) - exact(z.astype(np.float64)))
    assert (errors <= 8 * np.finfo(dtype).eps * np.abs(z)).all()


@pytest.mark.parametrize(
    ("activation", "loss"),
    [
        *((name, "softmax") for name in BUILT_IN_ACTIVATIONS),
        *(("relu", name) for name in BUILT_IN_LOSSES),
    ],
)
def test_nan_propagates_to_the_loss(backend, activation, loss):
    spec = NetworkSpec.from_widths([3, 4, 2, 4], activation, loss, dtype="float64")
    engine = backend.create_engine(spec, Optimizer("sgd"))
    engine.set_state([np.r_[np.nan, np.ones(spec.parameter_count - 1)]])
    assert np.isnan(
        engine.evaluate(backend.to_device(create_random_data(spec, 3, weighted=True)))[0]
    )


def test_sample_weight_equals_repeating_the_row(backend):
    spec = NetworkSpec.from_widths([3, 5, 3], "relu", "softmax", dtype="float64")
    data, counts = create_random_data(spec, 6), np.array([2, 0, 1, 3, 1, 1])
    config = TrainingConfig(epochs=10, l2=0.5)
    weighted, repeated = (
        create_trainer(backend, spec, config, each, seed=0).fit()
        for each in (
            replace(data, sample_weights=counts * 1.0),
            data.select(np.repeat(range(6), counts)),
        )
    )
    np.testing.assert_allclose(weighted.engine.get_state(), repeated.engine.get_state(), atol=1e-12)
    np.testing.assert_allclose(weighted.history.accuracy, repeated.history.accuracy)


def test_divergence_stops_training(backend):
    spec = NetworkSpec.from_widths([3, 5, 1], "relu", "squared_error")
    config = TrainingConfig(iterations=10**9, optimizer=Optimizer("sgd"), learning_rate=50.0)
    with pytest.raises(DivergenceError, match=r"iteration \d\d?:"):
        create_trainer(backend, spec, config, create_random_data(spec, 20), seed=0).fit()
