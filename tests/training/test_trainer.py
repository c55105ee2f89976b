import math
import pickle
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pytest

from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import DivergenceError, InputError
from mlp_accel.training import pacing
from mlp_accel.training.config import Stopping, TrainingConfig
from mlp_accel.training.factory import create_trainer
from mlp_accel.training.sampler import EpochSampler

SPEC = NetworkSpec.from_widths([4, 8, 1], "tanh", "squared_error", dtype="float64")
SGD = Optimizer("sgd")


def collect_steps(trainer):
    """Train to the end, and return each request's `StepBatch`."""
    batches = []
    while not trainer.has_ended:
        engine, data, steps, validation = trainer.create_request()
        trainer.record_results(engine.train(data, steps, validation))
        batches.append(steps)
    return batches


@pytest.mark.parametrize(
    "config",
    [
        TrainingConfig(epochs=9, batch_size=16, l2=0.1, schedule="cosine", warmup=5),
        TrainingConfig(iterations=37, batch_size=16, optimizer=SGD, schedule="invscaling"),
        TrainingConfig(epochs=5, batch_size=16, schedule=lambda step: 0.9**step),
        TrainingConfig(epochs=60, batch_size=16, learning_rate=0.1, stopping=Stopping(patience=2)),
    ],
)
@pytest.mark.parametrize("max_steps", [1, 3, 7])
def test_result_is_independent_of_chunk_boundaries(start, monkeypatch, config, max_steps):
    options = {"weights": np.linspace(0, 2, 70), "dropout": 0.2}
    expected = start(config, **options).fit()
    monkeypatch.setattr(pacing, "MAX_CHUNK_STEPS", max_steps)
    actual = start(config, **options).fit()
    assert actual.history == expected.history
    np.testing.assert_array_equal(actual.engine.get_state(), expected.engine.get_state())


@pytest.mark.parametrize("stopping", [None, Stopping(patience=2)])
def test_prefetching_does_not_change_the_result(start, stopping):
    config = TrainingConfig(epochs=40, batch_size=16, learning_rate=0.1, stopping=stopping)
    backend, data, validation = attrgetter("backend", "data", "validation")(start(config))
    actual, expected = (
        create_trainer(
            backend,
            SPEC,
            config,
            data,
            validation,
            seed=0,
            sampler=EpochSampler(data.row_indices, np.random.RandomState(0), backend),
        )
        for _ in range(2)
    )
    expected.fit()
    while not actual.has_ended:
        engine, data, steps, validation = actual.create_request(step_budget=3)
        assert len(steps.coefficients) <= 3
        actual.prefetch_indices(11)
        actual.record_results(engine.train(data, steps, validation))
    actual.finish()
    assert actual.history == expected.history
    np.testing.assert_array_equal(
        actual.create_checkpoint().row_order, expected.create_checkpoint().row_order
    )


def test_epoch_visits_each_row_once_and_ends_with_a_short_batch(start):
    (steps,) = collect_steps(start(TrainingConfig(epochs=2, batch_size=16)))
    assert np.diff(steps.batch_offsets).tolist() == [16, 16, 16, 2] * 2
    first, second = np.asarray(steps.row_indices).reshape(2, 50).tolist()
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second


def test_iterations_counts_full_batches(start):
    trainer = start(TrainingConfig(iterations=9, batch_size=16))
    (steps,) = collect_steps(trainer)
    assert np.diff(steps.batch_offsets).tolist() == [16] * 9
    assert trainer.history.iteration == [4, 8, 9]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"schedule": "cosine"}, [(1 + math.cos(math.pi * step / 6)) / 2 for step in range(6)]),
        ({"warmup": 2, "schedule": "linear"}, [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ({"warmup": 4}, [0.25, 0.5, 0.75, 1, 1, 1]),
        ({"warmup": 0.5}, [1 / 3, 2 / 3, 1, 1, 1, 1]),
        ({"warmup": 12}, [step / 12 for step in range(1, 7)]),
        ({"warmup": 2, "schedule": "cosine"}, [0.5, 1, 1, 0.853553, 0.5, 0.146447]),
        ({"schedule": lambda step: 1 if step < 2 else 0.1}, [1, 1, 0.1, 0.1, 0.1, 0.1]),
        ({"warmup": 2, "schedule": lambda step: np.float32(step)}, [0, 1, 2, 3, 4, 5]),
    ],
)
def test_schedule_scales_learning_rate_and_weight_decay(start, options, expected):
    config = TrainingConfig(epochs=6, optimizer=SGD, learning_rate=0.02, weight_decay=3, **options)
    (steps,) = collect_steps(start(config))
    np.testing.assert_allclose(steps.coefficients[:, 1] / 0.02, expected, atol=1e-6)
    np.testing.assert_allclose(steps.coefficients[:, 3] / 0.06, expected, atol=1e-6)


@pytest.mark.parametrize("multiplier", [-1, math.nan, math.inf, None, "1", [1]])
def test_invalid_schedule_result_is_rejected(start, multiplier):
    config = TrainingConfig(epochs=3, schedule=lambda step: multiplier if step == 2 else 1)
    with pytest.raises(InputError, match=r"`schedule` must return .* at step 2"):
        start(config).fit()


@pytest.mark.parametrize(
    "options",
    [
        {"warmup": -1},
        {"warmup": 1.0},
        {"warmup": 2.5},
        {"warmup": True},
        {"warmup": "10"},
        {"shuffle": "no"},
        {"stopping": 10},
        {"schedule": "step"},
        {"batch_size": 0},
        {"learning_rate": 0},
    ],
)
def test_invalid_setting_is_named(options):
    with pytest.raises(InputError, match=f"`{next(iter(options))}`"):
        TrainingConfig(epochs=1, **options)


def test_monitoring_accuracy_of_a_regression_is_rejected(start):
    with pytest.raises(InputError, match="requires a classification loss"):
        start(TrainingConfig(epochs=9, stopping=Stopping(monitor="validation_accuracy")))


def test_early_stopping_restores_the_best_epoch(start):
    config = TrainingConfig(
        epochs=500, batch_size=10, learning_rate=0.05, stopping=Stopping(patience=3)
    )
    trainer = start(config).fit()
    losses = trainer.history.validation_loss
    assert trainer.converged
    assert len(losses) == np.argmin(losses) + 1 + 4
    assert trainer.engine.evaluate(trainer.validation)[0] / 20 == pytest.approx(min(losses))


@pytest.mark.parametrize(("ties_stall", "epoch_count"), [(True, 4), (False, 20)])
def test_ties_stall_decides_whether_an_equal_score_improves(start, ties_stall, epoch_count):
    stopping = Stopping(patience=2, ties_stall=ties_stall)
    config = TrainingConfig(epochs=20, schedule=lambda step: 0, stopping=stopping)
    assert len(start(config).fit().history) == epoch_count


def test_zero_weight_batches_change_neither_parameters_nor_loss(start):
    config = TrainingConfig(
        epochs=3, batch_size=10, optimizer=SGD, l2=1, weight_decay=1, shuffle=False
    )
    weights = np.ones(70)
    weights[10:50] = 0
    actual = start(config, weights=weights).fit()
    first_batch = actual.data.select(slice(10))
    expected = create_trainer(actual.backend, SPEC, config, first_batch, seed=0).fit()
    np.testing.assert_allclose(actual.parameters, expected.parameters)
    np.testing.assert_allclose(actual.history.loss, expected.history.loss)


@pytest.mark.parametrize(("growth", "symptom"), [(1000, "grew to"), (None, "not finite")])
def test_divergence_raises_early_and_keeps_the_previous_epochs(start, growth, symptom):
    trainer = start(
        TrainingConfig(epochs=10**6, optimizer=SGD, learning_rate=2, max_loss_growth=growth)
    )
    with pytest.raises(DivergenceError, match=symptom):
        trainer.fit()
    assert 0 < len(trainer.history) < 1000
    assert np.isfinite(trainer.history.loss).all()


def test_large_initial_loss_is_not_divergence(start):
    template = start(TrainingConfig(epochs=3))
    arguments = template.backend, SPEC, template.config, template.data
    trainer = create_trainer(*arguments, init=template.get_parameters() * 1e4).fit()
    assert min(trainer.history.loss) > 1000


def test_on_epoch_is_called_for_every_epoch_and_can_stop_training(start):
    step_counts = []

    def on_epoch(trainer):
        step_counts.append(trainer.step_count)
        return len(step_counts) == 3

    assert start(TrainingConfig(epochs=9, batch_size=16)).fit(on_epoch=on_epoch).finished
    assert step_counts == [4, 8, 12]


def test_history_and_stopping_pickle_under_public_names(start):
    objects = start(TrainingConfig(epochs=2)).fit().history, Stopping(3, monitor="loss")
    pickled = pickle.dumps(objects)
    assert b"mlp_accel." not in pickled
    assert pickle.loads(pickled) == objects


AVERAGED = TrainingConfig(epochs=6, optimizer=Optimizer(ema_decay=0.3), learning_rate=0.05)


def test_result_is_the_moving_average_of_the_steps(start):
    plain = start(replace(AVERAGED, optimizer=Optimizer()))
    expected, snapshots = plain.get_parameters(), []
    plain.fit(on_epoch=lambda trainer: snapshots.append(trainer.get_parameters()))
    for step, parameters in enumerate(snapshots):
        expected += max(9 / (step + 10), 0.7) * (parameters - expected)
    trainer = start(AVERAGED).fit()
    np.testing.assert_allclose(trainer.parameters, expected)
    loss, _ = trainer.evaluate(trainer.validation)
    assert loss / 20 == pytest.approx(trainer.history.validation_loss[-1])


def test_checkpoint_resumes_the_moving_average_and_the_row_order(start):
    config = replace(AVERAGED, batch_size=16, warmup=15)
    first, second = (start(replace(config, epochs=3)) for _ in range(2))
    second.resume(first.fit().create_checkpoint(), first.parameters)
    np.testing.assert_array_equal(second.fit().parameters, start(config).fit().parameters)
