"""Models that step together."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from mlp_accel.backends.cupy import cublas_strategy, fused_strategy, strategies
from mlp_accel.backends.cupy.group import GroupKey
from mlp_accel.backends.cupy.model import ModelStructure
from mlp_accel.backends.registry import select_backend
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.precision import Precision
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import DivergenceError
from mlp_accel.parallel.executors import fit_trainers
from mlp_accel.training.config import Stopping, TrainingConfig
from mlp_accel.training.factory import create_trainer
from tests.backends.cases import Case, assert_close, create_random_data

SPEC = NetworkSpec.from_widths([6, 12, 2], "tanh", "squared_error")
CONFIG = TrainingConfig(
    epochs=10, batch_size=8, optimizer=Optimizer("sgd"), stopping=Stopping(patience=1)
)


def create_folds(backend, learning_rates):
    """Each trainer has its own rates, group lasso, seed and rows."""
    data = backend.to_device(create_random_data(SPEC, 60))
    return [
        create_trainer(
            backend,
            NetworkSpec.from_widths([6, 12, 2], "tanh", "squared_error", dropout=0.1 * fold),
            replace(CONFIG, learning_rate=rate, optimizer=Optimizer("sgd", group_lasso=fold / 9)),
            data.select(slice(10 + 7 * fold, None)),
            data.select(slice(fold, 10)),
            seed=fold,
        )
        for fold, rate in enumerate(learning_rates)
    ]


def test_each_model_is_bitwise_identical_to_training_it_alone(gpu, strategy):
    learning_rates = [0.001, 0.3, 0.05, 0.1]
    trainers = create_folds(gpu, learning_rates)
    assert fit_trainers(trainers) == [None] * 4
    references = create_folds(select_backend("numpy"), learning_rates)
    for trainer, alone, reference in zip(
        trainers, create_folds(gpu, learning_rates), references, strict=True
    ):
        assert trainer.parameters.tobytes() == alone.fit().parameters.tobytes()
        assert trainer.history == alone.history
        assert_close(trainer.parameters, reference.fit().parameters, "float32")
    assert len({len(trainer.history) for trainer in trainers}) > 2


def test_divergence_affects_neither_other_models_nor_later_fits(gpu, strategy):
    expected = [trainer.fit().parameters for trainer in create_folds(gpu, [0.01, 0.02, 0.03])]
    trainers = create_folds(gpu, [0.01, 1e30, 0.03])
    assert [type(x) for x in fit_trainers(trainers)] == [type(None), DivergenceError, type(None)]
    np.testing.assert_array_equal([trainer.parameters for trainer in trainers[::2]], expected[::2])
    trainers = create_folds(gpu, [0.01, 0.02, 0.03])
    fit_trainers(trainers)
    np.testing.assert_array_equal([trainer.parameters for trainer in trainers], expected)


def test_unlike_models_can_share_a_call(gpu):
    config = TrainingConfig(epochs=2, batch_size=8)
    cases = [
        Case(SPEC, config, 20),
        Case(SPEC, config, 20, sparse=True),
        Case(replace(SPEC, precision=Precision.from_names("float64")), config, 30),
        Case(NetworkSpec.from_widths([3, 40, 9, 4], "relu", "softmax"), CONFIG, 11),
        Case(SPEC, config, 25),
    ]
    trainers = [case.create_trainer(gpu) for case in cases]
    fit_trainers(trainers)
    for trainer, case in zip(trainers, cases, strict=True):
        assert trainer.parameters.tobytes() == case.create_trainer(gpu).fit().parameters.tobytes()


def count_operations(backend, device, model_count, epoch_count, epoch_steps=3):
    """Count the device's operations in a fit that validates, and keeps the best epoch."""
    config = replace(CONFIG, epochs=epoch_count, batch_size=2, stopping=Stopping(patience=100))
    data = backend.to_device(create_random_data(SPEC, 2 * epoch_steps + 4))
    parts = data.select(slice(4, None)), data.select(slice(4))
    trainers = [create_trainer(backend, SPEC, config, *parts, seed=i) for i in range(model_count)]
    device.counts.clear()
    device.launches.clear()
    assert fit_trainers(trainers) == [None] * model_count
    return device.counts.copy(), Counter(launch.name for launch in device.launches)


def test_launches_and_synchronizations_do_not_grow_with_the_model_count(
    emulator, device, strategy, monkeypatch
):
    monkeypatch.setattr(cublas_strategy, "MAX_GEMM_BATCH_COUNT", 7)
    few_counts, few_launches = count_operations(emulator, device, 2, epoch_count=4)
    many_counts, many_launches = count_operations(emulator, device, 7, epoch_count=4)
    assert many_launches == few_launches
    assert 0 < many_counts["synchronization"] == few_counts["synchronization"]


def test_fused_step_is_two_launches(emulator, device):
    short, long = (count_operations(emulator, device, 3, 1, steps)[1] for steps in (5, 15))
    assert long - short == {"backpropagate_rows": 10, "update_tiles": 10}


def test_an_epoch_needs_no_synchronization_and_downloads_no_weights(emulator, device, strategy):
    count_operations(emulator, device, 2, epoch_count=2)  # creates the buffers and graphs
    short, long = (count_operations(emulator, device, 2, epochs)[0] for epochs in (2, 7))
    assert long["synchronization"] == short["synchronization"]
    assert long["allocation"] == short["allocation"]
    assert long["graph_launch"] - short["graph_launch"] == 5
    sum_bytes = 2 * 5 * (3 + 1) * 3 * 8  # models x epochs x (steps + validation) x 3 doubles
    assert long["downloaded_bytes"] - short["downloaded_bytes"] == sum_bytes


@pytest.mark.parametrize(("width", "batch_size", "expected"), [(64, 32, 16), (1024, 1024, 1)])
def test_only_small_products_are_batched(width, batch_size, expected):
    spec = NetworkSpec.from_widths([width, width, 2], "relu", "softmax")
    key = GroupKey(ModelStructure(spec, "adam", False, False, ""), batch_size, False, False, 0)
    assert cublas_strategy.select_gemm_batch_count(key) == expected


def test_models_beyond_the_launch_limit_reuse_one_group(emulator, device, monkeypatch):
    expected = [trainer.fit().parameters for trainer in create_folds(emulator, [0.01] * 4)]
    max_flops = 2 * CONFIG.batch_size * SPEC.flops_per_row
    for module in (strategies, fused_strategy):
        monkeypatch.setattr(module, "MAX_LAUNCH_FLOPS", max_flops)
    trainers = create_folds(emulator, [0.01] * 4)
    fit_trainers(trainers)
    assert max(launch.grid[1] for launch in device.launches) == 2
    np.testing.assert_array_equal([trainer.parameters for trainer in trainers], expected)
