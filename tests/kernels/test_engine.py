"""Behaviour that is specific to the Numba engine."""

import numpy as np
import pytest

from mlp_accel.backends.numba.predictor import choose_block_size
from mlp_accel.backends.registry import select_backend
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import InputError
from mlp_accel.kernels.cpu.target import UNIT
from mlp_accel.training.config import TrainingConfig
from mlp_accel.training.factory import create_trainer
from tests.backends.cases import create_random_data
from tests.kernels.helpers import evaluate_activation


def test_moments_never_become_subnormal_and_the_float_mode_is_restored():
    spec = NetworkSpec.from_widths((1, 1), [], "squared_error")
    data = create_random_data(spec, 1)
    data.features[:] = data.targets[:] = 0
    config = TrainingConfig(iterations=900, optimizer=Optimizer("adam"))
    trainer = create_trainer(select_backend("numba"), spec, config, data)
    trainer.engine.set_state(np.array([[0, 0], [1, 0], [1, 0]], "float32"))
    assert trainer.fit().engine.get_state()[1, 0] == 0  # 0.9**900 is 7e-42
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_reused_workspace_keeps_nothing_of_its_last_engine():
    backend, spec = select_backend("numba"), NetworkSpec.from_widths((5, 11, 3), "tanh", "softmax")
    config, data = TrainingConfig(epochs=3, batch_size=9), create_random_data(spec, 40)
    first = create_trainer(backend, spec, config, data, seed=0).fit()
    expected = first.engine.get_state()

    engine = backend.create_engine(spec, config.optimizer)
    engine.set_state(np.full_like(expected, np.nan))
    engine.compute_loss_and_gradient(data)
    workspace = engine._workspace
    assert workspace is not first.engine._workspace
    del engine
    second = create_trainer(backend, spec, config, data, seed=0).fit()
    assert second.engine._workspace is workspace
    np.testing.assert_array_equal(second.engine.get_state(), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["sigmoid", "softplus", "gelu", "mish"])
def test_interleaved_vectors_give_the_bits_of_single_ones(name, dtype):
    """Threads split a matrix at any vector, so an element may take either path."""
    x = np.random.default_rng(0).normal(0, 5, 1024).astype(dtype)
    interleaved, _ = evaluate_activation(name, x)
    single, _ = evaluate_activation(name, x, line_length=UNIT.get_lane_count(dtype))
    np.testing.assert_array_equal(interleaved, single)


@pytest.mark.parametrize(("row_count", "width"), [(1, 19), (3, 35), (300, 19)])
def test_prediction_rejects_a_nonfinite_feature_at_any_position(row_count, width):
    spec = NetworkSpec.from_widths((width, 5, 1), "relu", "squared_error")
    parameters = spec.split_parameters(np.zeros(spec.parameter_count, "float32"))
    predict = select_backend("numba").create_predictor(spec)
    features = np.full((row_count, width), 3e38, "float32")  # finite, although their sum is not
    np.testing.assert_array_equal(predict(parameters, features), 0)
    for index in range(0, features.size, 1 + features.size // 200):
        features[:] = 0
        features.flat[index] = (np.nan, np.inf, -np.inf)[index % 3]
        with pytest.raises(InputError, match="NaN"):
            predict(parameters, features)


def test_few_block_sizes_serve_every_row_count_with_little_padding():
    sizes = {row_count: choose_block_size(row_count, 256) for row_count in range(1, 5000)}
    assert max(sizes.values()) == 256
    assert len(set(sizes.values())) <= 16
    assert all(-count % size <= max(15, count / 4) for count, size in sizes.items())
