"""Verify that an implementation trains correctly, then time it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from time import perf_counter
from timeit import timeit
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.backends.registry import BACKENDS
from mlp_accel.errors import BackendError, MlpAccelError
from mlp_accel.training.memory import check_memory

from .implementations import PEERS, adapt_workload, prepare_training
from .inputs import TrainingFunction, WorkloadInputs
from .workloads import Workload

VERIFIED_STEPS = 10
# Limits on the error relative to the change in the parameters; an untrained model has error 1.
# Adam turns a rounding error that flips the sign of a tiny gradient into a full-sized step.
MAX_RELATIVE_ERROR = {"float32": 0.03, "tf32": 0.15, "bfloat16": 0.3}


class BenchmarkCase(NamedTuple):
    """An implementation that is verified and compiled for one workload."""

    name: str
    workload: Workload  # as adapted to the implementation
    train: TrainingFunction
    relative_error: float
    compile_seconds: float


def prepare_case(
    name: str, workload: Workload, threads: int | None = None, device: str = "cpu"
) -> BenchmarkCase:
    """Raises `BackendError` if it cannot run, and `MlpAccelError` if it disagrees with NumPy."""
    spec, config = workload.spec, workload.config
    check_memory(spec, config, workload.row_count, workload.model_count, True)
    dropout = workload.dropout if name in BACKENDS else 0.0  # peers draw different masks
    inputs = WorkloadInputs(adapt_workload(name, workload, device), True, threads, device)
    short_workload = replace(workload, iterations=VERIFIED_STEPS, dropout=dropout)
    short = replace(inputs, workload=adapt_workload(name, short_workload, device), shuffle=False)
    expected = _train_reference(replace(short.workload, model_count=1))

    start = perf_counter()
    train_short = prepare_training(name, short)
    actual = train_short()
    compile_seconds = max(0.0, perf_counter() - start - timeit(train_short, number=1))
    error = _compute_relative_error(short, actual, expected)
    if not error <= MAX_RELATIVE_ERROR[workload.precision]:
        raise MlpAccelError(
            f"{name} differs from numpy by {error:.1%} of the change in the parameters on "
            f"{workload}, so it was not timed; please report this"
        )
    train = prepare_training(name, inputs)
    return BenchmarkCase(name, inputs.workload, train, error, compile_seconds)


def _compute_relative_error(
    inputs: WorkloadInputs, actual: np.ndarray, expected: np.ndarray
) -> float:
    """The largest error of any model over the expected change, in the trainable parameters."""
    table = inputs.workload.spec.parameters
    mask = np.repeat([info.kind != "statistic" for info in table], [info.size for info in table])
    change = np.linalg.norm((expected - inputs.parameters)[:, mask])
    return float(np.linalg.norm((actual - expected)[:, mask], axis=1).max() / change)


@lru_cache(2)
def _train_reference(workload: Workload) -> np.ndarray:
    return prepare_training("numpy", WorkloadInputs(workload, shuffle=False))()


def time_interleaved(
    functions: Sequence[Callable[[], object]], max_rounds: int = 5, max_seconds: float = 2.0
) -> list[float]:
    """The minimum seconds of each. They alternate, so machine noise affects all of them.

    A function is not repeated once its calls have taken `max_seconds` in total.
    """
    samples: list[list[float]] = [[] for _ in functions]
    for _ in range(max_rounds):
        for function, seconds in zip(functions, samples, strict=True):
            if sum(seconds) < max_seconds:
                seconds.append(timeit(function, number=1))
    return [min(seconds) for seconds in samples]


def time_cases(cases: Sequence[BenchmarkCase], **limits: Any) -> list[dict[str, Any]]:
    """A result for each case. An iteration is one step of every model in the workload."""
    results = []
    timings = time_interleaved([case.train for case in cases], **limits)
    for case, total_seconds in zip(cases, timings, strict=True):
        workload = case.workload
        seconds = total_seconds / workload.iterations
        results.append(
            {
                "name": case.name,
                "iterations": workload.iterations,
                "us_per_iteration": seconds * 1e6,
                "iterations_per_second": 1 / seconds,
                "samples_per_second": workload.model_count * workload.batch_size / seconds,
                "gflops": workload.flops_per_iteration / seconds / 1e9,
                "compile_seconds": case.compile_seconds,
                "relative_error": case.relative_error,
            }
        )
    return results


def measure_workload(
    workload: Workload, names: Sequence[str], threads: int | None = None, device: str = "cpu"
) -> list[dict[str, Any]]:
    """A result for each name. One that cannot run has only `name` and `skipped`, the reason."""
    cases, results = [], {}
    for name in names:
        try:
            cases.append(prepare_case(name, workload, threads, device))
        except BackendError as error:
            results[name] = {"name": name, "skipped": str(error)}
    timed: dict[str, Any] = {result["name"]: result for result in time_cases(cases)}
    speeds = {name: result["iterations_per_second"] for name, result in timed.items()}
    baselines = {
        "speedup_over_numpy": speeds.get("numpy"),
        "speedup_over_peers": max((speeds[name] for name in speeds if name in PEERS), default=None),
    }
    for name, result in timed.items():
        result |= {key: speed and speeds[name] / speed for key, speed in baselines.items()}
    return [(results | timed)[name] for name in names]
