import signal
import threading
import weakref
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from mlp_accel.backends.base import GroupCapacity, ShuffledRows
from mlp_accel.backends.numba import workspace
from mlp_accel.backends.numpy import NumpyBackend
from mlp_accel.backends.registry import select_backend
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.errors import BackendError, DivergenceError
from mlp_accel.parallel import executors, lockstep
from mlp_accel.parallel.executors import fit_trainers, run_tasks
from mlp_accel.parallel.tasks import PendingTask
from mlp_accel.training import pacing
from mlp_accel.training.config import Stopping, TrainingConfig


class LockstepBackend(NumpyBackend):
    """Has the interface of a GPU backend, and counts the calls that would synchronize."""

    supports_lockstep = draws_row_orders = True

    def __init__(self, model_count=100):
        self.capacity = GroupCapacity(model_count, 2**30)
        self.groups, self.call_counts = [], Counter()

    def get_group_capacity(self):
        return self.capacity

    def create_engine(self, *arguments):
        engine = super().create_engine(*arguments)
        engine.fetch_state = engine.get_state
        engine.get_state = partial(self.count_call, "get_state", engine.fetch_state)
        return engine

    def count_call(self, name, function):
        self.call_counts[name] += 1
        return function()

    def get_states(self, engines):
        self.call_counts["get_states"] += 1
        return [engine.fetch_state() for engine in engines]

    def expand_rows(self, rows):
        return self.count_call("expand_rows", partial(np.asarray, rows))

    def train_group(self, requests):
        self.groups.append([request.steps for request in requests])
        return [
            engine.train(
                data, steps._replace(row_indices=np.asarray(steps.row_indices)), validation
            )
            for engine, data, steps, validation in requests
        ]


def create_config(learning_rate):
    return TrainingConfig(
        epochs=40,
        batch_size=16,
        optimizer=Optimizer("sgd"),
        learning_rate=learning_rate,
        stopping=Stopping(2),
    )


@pytest.mark.parametrize("backend_type", [NumpyBackend, LockstepBackend])
@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("weights", [None, np.linspace(1, 2, 70)], ids=["unweighted", "weighted"])
def test_divergence_is_isolated_to_one_model(start, monkeypatch, backend_type, workers, weights):
    monkeypatch.setattr(lockstep, "MIN_THREADED_ROWS", 1)
    rates, backend = [0.001, 0.3, 1e6, 0.1], backend_type()
    trainers = [start(create_config(rate), backend=backend, weights=weights) for rate in rates]
    errors = fit_trainers(trainers, workers)
    assert [isinstance(error, DivergenceError) for error in errors] == [False, False, True, False]
    assert len({len(trainer.history) for trainer in trainers}) > 2
    for index in (0, 1, 3):
        expected = start(create_config(rates[index]), weights=weights).fit()
        np.testing.assert_array_equal(trainers[index].parameters, expected.parameters)


@pytest.mark.parametrize(("backend", "max_count"), [(NumpyBackend(), 4), (LockstepBackend(5), 9)])
def test_number_of_live_models_is_bounded(start, backend, max_count):
    live_trainers, counts = weakref.WeakSet(), []

    def start_task(seed):
        live_trainers.add(trainer := start(TrainingConfig(epochs=2), seed=seed, backend=backend))
        return PendingTask([trainer], lambda errors: counts.append(len(live_trainers)))

    run_tasks((partial(start_task, seed) for seed in range(32)), workers=2)
    assert len(counts) == 32
    assert max(counts) <= max_count
    if backend.supports_lockstep:
        assert list(map(len, backend.groups)) == [5] * 6 + [2]


@pytest.mark.parametrize("ema_decay", [None, 0.9])
def test_batched_fits_share_one_workspace_and_equal_separate_fits(start, monkeypatch, ema_decay):
    monkeypatch.setattr(pacing, "MAX_CHUNK_STEPS", 7)  # so that each fit has many chunks
    config = replace(create_config(0.03), optimizer=Optimizer("adam", ema_decay=ema_decay))
    create = partial(start, config, dropout=0.1, backend=select_backend("numba"))
    expected = [create(seed=seed).fit() for seed in range(6)]  # these keep their workspaces
    created_keys, create_workspace = [], workspace.Workspace
    monkeypatch.setattr(
        workspace, "Workspace", lambda key: created_keys.append(key) or create_workspace(key)
    )
    trainers = [create(seed=seed) for seed in range(6)]
    assert not any(fit_trainers(trainers, workers=1))
    assert len(created_keys) <= 1
    for actual, separate in zip(trainers, expected, strict=True):
        np.testing.assert_array_equal(actual.engine.get_state(), separate.engine.get_state())
        assert actual.history == separate.history


@pytest.mark.parametrize(("max_work", "max_count"), [(10**10, 8), (1, 1)])
def test_batch_is_bounded_by_its_size_and_its_work(start, monkeypatch, max_work, max_count):
    monkeypatch.setattr(executors, "MAX_BATCH_SIZE", 8)
    monkeypatch.setattr(executors, "MAX_BATCH_WORK", max_work)
    live_trainers, counts = weakref.WeakSet(), []

    def start_task():
        live_trainers.add(trainer := start(TrainingConfig(epochs=1)))
        return PendingTask([trainer], lambda errors: counts.append(len(live_trainers)))

    run_tasks([start_task] * 20, workers=1)
    assert (len(counts), max(counts)) == (20, max_count)


@pytest.mark.parametrize("model_count", [1, 12])
def test_host_work_does_not_grow_with_the_model_count(start, model_count):
    backend, config = LockstepBackend(), replace(create_config(0.01), epochs=3)
    trainers = [start(config, seed=seed, backend=backend) for seed in range(model_count)]
    assert not any(fit_trainers(trainers))
    assert backend.call_counts == {"get_states": 1}
    (group,) = backend.groups
    assert all(isinstance(steps.row_indices, ShuffledRows) for steps in group)
    assert len({id(steps.coefficients) for steps in group}) == 1


def test_each_model_is_charged_its_share_of_a_launch(start, monkeypatch):
    backend = LockstepBackend()
    monkeypatch.setattr(lockstep, "perf_counter", lambda: 8.0 * len(backend.groups))
    trainers = [start(TrainingConfig(epochs=count), backend=backend) for count in (1, 3)]
    fit_trainers(trainers)
    assert [trainer.seconds for trainer in trainers] == pytest.approx([2, 6])


def test_step_budget_grows_despite_a_fixed_cost_for_each_model(start, monkeypatch):
    backend, model_count = LockstepBackend(), 100
    monkeypatch.setattr(
        lockstep, "perf_counter", lambda: 0.0015 * model_count * len(backend.groups)
    )
    monkeypatch.setattr(pacing, "MAX_FIRST_CHUNK_STEPS", 2)
    fit_trainers([start(TrainingConfig(epochs=12), backend=backend) for _ in range(model_count)])
    assert [len(group[0].coefficients) for group in backend.groups] == [2, 5, 5]


def raise_backend_error(*arguments):
    raise BackendError("out of GPU memory")


@pytest.mark.parametrize("method", ["create_engine", "to_device", "train_group"])
@pytest.mark.parametrize("is_grouped", [False, True])
def test_automatic_backend_falls_back_to_the_cpu(start, caplog, method, is_grouped):
    backend, config = LockstepBackend(), create_config(0.1)
    setattr(backend, method, raise_backend_error)

    def fit():
        trainer = start(config, backend=backend)
        fit_trainers([trainer]) if is_grouped else trainer.fit()
        return trainer

    with pytest.raises(BackendError, match="out of GPU memory"):
        fit()
    backend.fallback = NumpyBackend()
    trainer = fit()
    assert trainer.backend is backend.fallback
    assert caplog.text.count("out of GPU memory") == 1
    np.testing.assert_array_equal(trainer.parameters, start(config).fit().parameters)


def test_error_in_one_task_cancels_the_others(start, monkeypatch):
    monkeypatch.setattr("mlp_accel.utils.threads.get_core_count", lambda: 2)
    endless_trainer, results = start(TrainingConfig(epochs=10**9)), []

    def fail():
        raise KeyError("invalid task")

    with pytest.raises(KeyError, match="invalid task"):
        run_tasks([partial(PendingTask, [endless_trainer], results.append), fail], workers=2)
    assert not results


def test_sigint_interrupts_the_wait_when_system_calls_restart(start):
    """polars installs its SIGINT handler with SA_RESTART."""
    trainers = [start(TrainingConfig(epochs=10**9)) for _ in range(2)]
    handled, first_call, handled_in_time = threading.Event(), threading.Lock(), []

    def handle_signal(*arguments):
        handled.set()
        raise KeyboardInterrupt

    def on_progress(trainer):
        if first_call.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            handled_in_time.append(handled.wait(60))  # the timeout only prevents a hang
            assert handled.is_set()

    previous_handler = signal.signal(signal.SIGINT, handle_signal)
    signal.siginterrupt(signal.SIGINT, False)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit_trainers(trainers, 2, on_progress)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert all(handled_in_time)
    assert not any(trainer.finished for trainer in trainers)


def test_next_stages_of_tasks_share_launches(start):
    backend, results = LockstepBackend(model_count=4), {}

    def start_stage(seed, remaining_count):
        trainer = start(TrainingConfig(epochs=1), seed=seed, backend=backend)

        def finish(_):
            assert trainer.finished
            return start_stage(seed, remaining_count - 1) if remaining_count else seed

        return PendingTask([trainer], finish)

    run_tasks([partial(start_stage, seed, 2) for seed in range(4)], results.__setitem__, workers=1)
    assert results == {seed: seed for seed in range(4)}
    assert list(map(len, backend.groups)) == [4, 4, 4]
