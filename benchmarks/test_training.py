"""Training speed of every backend and peer, on the named workloads and on random shapes."""

from dataclasses import replace

import numpy as np
import psutil
import pytest

from mlp_accel.backends.registry import BACKENDS, select_backend
from mlp_accel.bench.implementations import DEFAULT_PEERS
from mlp_accel.bench.inputs import WorkloadInputs
from mlp_accel.bench.machine import compute_peak_fraction
from mlp_accel.bench.measure import prepare_case, time_cases
from mlp_accel.bench.workloads import (
    CPU_WORKLOADS,
    RESIDUAL_WORKLOADS,
    WORKLOADS,
    draw_random_workload,
)
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.errors import BackendError
from mlp_accel.training.factory import create_trainer


def prepare_or_skip(name, workload):
    try:
        return prepare_case(name, workload)
    except BackendError as error:
        pytest.skip(f"{name}: {error}")


@pytest.fixture
def compare_with_jax(pytestconfig):
    """Returns the speedup and a line of text. JAX always computes at full precision."""

    def compare(name, workload):
        peer = prepare_or_skip("jax", replace(workload, precision="float32"))
        ours, jax = time_cases([prepare_or_skip(name, workload), peer], max_seconds=4)
        speedup = jax["us_per_iteration"] / ours["us_per_iteration"]
        fraction = compute_peak_fraction(ours["gflops"], workload.dtype, pytestconfig.core_count)
        return speedup, (
            f"{speedup:.2f}x: {ours['us_per_iteration']:,.2f} µs an iteration ({fraction:.0%} of "
            f"peak), JAX {jax['us_per_iteration']:,.2f}: {workload}"
        )

    return compare


@pytest.mark.parametrize("name", ["estimator", *BACKENDS, *DEFAULT_PEERS["cpu"]])
@pytest.mark.parametrize("workload_name", CPU_WORKLOADS)
def test_workload(benchmark, workload_name, name):
    workload = WORKLOADS[workload_name]
    benchmark.group = f"{workload_name}: {workload}; {workload.iterations:,} iterations"
    benchmark.pedantic(prepare_or_skip(name, workload).train, rounds=3)
    benchmark.extra_info["iterations"] = workload.iterations


@pytest.mark.parametrize(
    ("workload_name", "precision"),
    [*((name, "float32") for name in CPU_WORKLOADS), ("mnist", "bfloat16"), ("wide", "bfloat16")],
)
def test_estimator_against_jax(compare_with_jax, report_line, workload_name, precision):
    workload = replace(WORKLOADS[workload_name], precision=precision)
    report_line(f"{workload_name}: {compare_with_jax('estimator', workload)[1]}")


@pytest.mark.parametrize("workload_name", RESIDUAL_WORKLOADS)
def test_residual_against_jax(compare_with_jax, report_line, workload_name):
    report_line(f"{workload_name}: {compare_with_jax('numba', WORKLOADS[workload_name])[1]}")


def test_random_shapes(pytestconfig, compare_with_jax, report_line):
    first_seed, results = pytestconfig.getoption("first_shape"), []
    for seed in range(first_seed, first_seed + pytestconfig.getoption("shapes")):
        speedup, line = compare_with_jax("numba", draw_random_workload(seed))
        results.append((speedup, f"  random-{seed}: {line}"))
    speedups = np.array([speedup for speedup, _ in results])
    report_line(
        f"{len(results)} random shapes: median {np.median(speedups):.2f}x JAX, "
        f"{(speedups >= 2).sum()} at 2x or more, {(speedups < 1).sum()} slower. The lowest:"
    )
    for _, line in sorted(results)[:10]:
        report_line(line)


def test_million_adam_steps(report_line):
    """Dead ReLU units have no gradient, so their moments decay towards subnormal numbers."""
    workload = replace(WORKLOADS["wdbc"], activation="relu", optimizer=Optimizer("adam"))
    config = replace(workload.config, iterations=1_100_000, learning_rate=0.03)
    backend, data = select_backend("numba"), WorkloadInputs(workload).data
    long_run, new_run = (
        create_trainer(backend, workload.spec, config, data, seed=0) for _ in range(2)
    )

    def measure_step_microseconds(trainer):
        step_count, seconds = trainer.step_count, trainer.seconds
        trainer.train_chunk()
        return (trainer.seconds - seconds) / (trainer.step_count - step_count) * 1e6

    def measure_memory_at(step_count):
        while long_run.step_count < step_count:
            long_run.train_chunk()
        return psutil.Process().memory_info().rss / 2**20

    early_memory, late_memory = measure_memory_at(50_000), measure_memory_at(1_000_000)
    samples = [[measure_step_microseconds(run) for run in (new_run, long_run)] for _ in range(10)]
    early, late = np.median(samples, axis=0)
    report_line(
        f"Adam: {early:.2f} µs a step at first, {late:.2f} after a million; "
        f"memory grew by {late_memory - early_memory:.1f} MiB"
    )
