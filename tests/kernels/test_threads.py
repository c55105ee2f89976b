"""One fit on several threads, and several fits at once."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from mlp_accel.backends.numba import autotune, thread_pool
from mlp_accel.backends.registry import select_backend
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import InputError
from mlp_accel.training.config import TrainingConfig
from mlp_accel.training.factory import create_trainer
from mlp_accel.utils import threads
from tests.backends.cases import create_random_data


@pytest.fixture
def started_workers(monkeypatch):
    """Simulate eight cores, parallelize even small jobs, and list the workers that start."""
    monkeypatch.setattr(threads, "get_core_count", lambda: 8)
    for name in ("MIN_FLOPS_PER_THREAD", "DEFAULT_FLOPS_PER_THREAD", "MEASUREMENT_FLOPS"):
        monkeypatch.setattr(autotune, name, 1)
    monkeypatch.setattr(autotune, "MIN_PERIOD", 2)
    started, run_worker = [], thread_pool.loops.run_worker
    monkeypatch.setattr(
        thread_pool.loops,
        "run_worker",
        lambda *arguments: (started.append(1), run_worker(*arguments)),
    )
    return started


def fit_network(thread_count, widths=(150, 300, 70, 5), batch_size=100, sparse=False, **options):
    spec = NetworkSpec.from_widths(widths, "relu", "softmax", dropout=0.1, **options)
    data = create_random_data(spec, 3 * batch_size + 7, weighted=True, sparse=sparse)
    config = TrainingConfig(epochs=8, batch_size=batch_size, l2=0.1)
    backend = select_backend("numba")
    trainer = create_trainer(backend, spec, config, data, data, seed=0, threads=thread_count).fit()
    return trainer.engine.get_state().tobytes(), trainer.history


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"batch_size": 3},
        {"batch_size": 700},
        {"sparse": True},
        {"widths": (9, 20, 3)},
        {"widths": (300, 520, 3), "batch_size": 130},  # packed
        {"widths": (33, 70, 3), "precision": "bfloat16"},
        {"widths": (9, 20, 20, 3), "normalization": "batch"},
        {"widths": (9, 20, 20, 3), "normalization": "layer", "residual": True},
    ],
    ids=str,
)
def test_result_is_bitwise_identical_across_thread_counts(started_workers, shape):
    expected = fit_network(1, **shape)
    assert not started_workers
    assert fit_network(2, **shape) == fit_network(5, **shape) == expected
    assert started_workers


@pytest.mark.parametrize("best", [1, 2, 4, 16])
def test_tuner_mostly_uses_the_fastest_thread_count(best):
    flops = 100 * 10**6
    tuner, thread_counts = autotune.ThreadCountTuner(flops, flops, max_threads=16), []
    for _ in range(3000):
        thread_counts.append(tuner.interval.thread_count)
        tuner.record_time(flops, seconds=1 + abs(np.log(thread_counts[-1] / best)))
    assert np.mean(np.abs(np.log2(np.array(thread_counts[1000:]) / best)) < 0.6) > 0.97


def test_no_worker_outlives_its_fit(started_workers):
    before = threading.active_count()
    fit_network(3)
    assert started_workers
    assert threading.active_count() == before


def test_concurrent_fits_are_independent(started_workers):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit_network, [4] * 8)) == [fit_network(1)] * 8


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_forked_child_can_fit_after_its_parent(started_workers):
    expected = fit_network(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fit_network, (2,)).get(timeout=60) == expected


def test_limits_are_respected():
    cores = threads.get_core_count()
    assert threads.get_thread_limit(1000) == cores
    with threadpool_limits(1):
        assert threads.get_thread_limit(None) == threads.get_thread_limit(-1) == 1
    assert Parallel(cores)([delayed(threads.get_thread_limit)(None)]) == [1]
    with pytest.raises(InputError, match="threads"):
        threads.get_thread_limit(0)


def test_predictor_is_thread_safe():
    spec, random = NetworkSpec.from_widths((30, 50, 3), "tanh", "softmax"), np.random.default_rng(0)
    parameters = spec.split_parameters(random.normal(size=spec.parameter_count).astype("float32"))
    tables = [random.normal(size=(rows, 30)).astype("float32") for rows in range(1, 3000, 37)]
    predict = select_backend("numba").create_predictor(spec)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda table: predict(parameters, table), tables))
    for table, result in zip(tables, results, strict=True):
        np.testing.assert_array_equal(result, predict(parameters, table))
