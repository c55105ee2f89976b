"""Products that skip the zeros after a ReLU."""

import numpy as np
import pytest

from mlp_accel.backends.numba import cost_model, workspace
from mlp_accel.backends.numba.arena import Arena
from mlp_accel.backends.numba.layout import choose_training_layout, is_forward_row_major
from mlp_accel.backends.numba.matmul import Epilogue, plan_matmul
from mlp_accel.backends.numba.thread_pool import SCRATCH_BYTES
from mlp_accel.backends.numba.zero_skipping import ReluLayers, plan_zero_skipping_matmul
from mlp_accel.backends.registry import select_backend
from mlp_accel.core.blocks import ActivationBlock, DenseBlock, DropoutBlock, ResidualBlock
from mlp_accel.core.inputs import DenseInput
from mlp_accel.core.loss import LossSpec
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.kernels.cpu import loops
from mlp_accel.training.config import TrainingConfig
from tests.backends.cases import OPTIMIZERS, Case, assert_agrees_with_reference
from tests.kernels.helpers import store_matrix


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("b_row_major", [True, False])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(2, 1, 1), (7, 64, 17), (3, 65, 300), (20, 129, 97), (9, 2101, 420)]
)
def test_product_has_the_bits_of_the_dense_one(m, k, n, b_row_major, accumulate):
    random, arena = np.random.default_rng(0), Arena("float32")
    a, b, initial, saved = (
        random.normal(size=shape).astype("f") for shape in [(m, k), (k, n), (m, n), (m, n)]
    )
    a *= random.random((m, k)) < np.linspace(0, 1, m)[:, None]  # from all zeros to none
    a_matrix, saved_matrix = (store_matrix(arena, x, True)[0] for x in (a, saved))
    epilogue, results = Epilogue("backward", "relu", saved_matrix), []
    for plan, row_major in ((plan_zero_skipping_matmul, b_row_major), (plan_matmul, True)):
        (out, result), (b_matrix, _) = (
            store_matrix(arena, initial, True),
            store_matrix(arena, b, row_major),
        )
        calls = plan("float32", out, a_matrix, b_matrix, accumulate, epilogue)
        loops.run_program(arena.store_program(calls), arena.allocate(SCRATCH_BYTES, "uint8")[1])
        results.append(result)
    expected = (np.float64(a) @ b + accumulate * initial) * (saved > 0)
    np.testing.assert_allclose(results[0], expected, rtol=0, atol=2e-6 * k)
    np.testing.assert_array_equal(*results)


def test_nan_is_not_skipped():
    arena = Arena("float32")
    operands = (np.zeros((2, 9)), np.array([[0, np.nan], [0, 2]]), np.ones((2, 9)))
    (out, actual), (a, _), (b, _) = (store_matrix(arena, x, True) for x in operands)
    loops.run_program(arena.store_program(plan_zero_skipping_matmul("float32", out, a, b)), 0)
    np.testing.assert_array_equal(actual, operands[1] @ operands[2])


def test_relu_layers_follow_dropout_but_not_a_residual_sum():
    blocks = (
        DenseBlock(4, "relu"),
        DropoutBlock(0.1),
        ResidualBlock((DenseBlock(4, "relu"),)),
        DenseBlock(4),
        ActivationBlock("relu"),
        DenseBlock(2),
    )
    spec = NetworkSpec(DenseInput(3), blocks, LossSpec("softmax"))
    layers = ReluLayers.from_spec(spec)
    assert [layers.has_zeros(x, of_inputs=True) for x in spec.dense_layers] == [0, 1, 0, 1]
    assert [layers.has_zeros(x, of_inputs=False) for x in spec.dense_layers] == [1, 1, 0, 0]


@pytest.fixture
def skip_wherever_possible(monkeypatch):
    def clear_plans():
        choose_training_layout.cache_clear()
        is_forward_row_major.cache_clear()
        workspace._idle_workspaces.clear()

    clear_plans()
    monkeypatch.setattr(cost_model.CostModel, "estimate_skipping_gemm", lambda *_: -1e9)
    yield
    clear_plans()


@pytest.mark.usefixtures("skip_wherever_possible")
@pytest.mark.parametrize("batch_size", [3, 40, 101, 700])
@pytest.mark.parametrize("widths", [(54, 101, 7), (130, 201, 99, 3)])
def test_training_agrees_with_numpy(widths, batch_size):
    spec = NetworkSpec.from_widths(widths, "relu", "softmax", 0.1, "float64")
    config = TrainingConfig(epochs=2, batch_size=batch_size, optimizer=OPTIMIZERS[3], l2=0.1)
    assert_agrees_with_reference(select_backend("numba"), Case(spec, config, batch_size + 3))
