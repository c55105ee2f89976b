"""The jobs of each part of the GPU check."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from mlp_accel.bench.workloads import GPU_WORKLOADS, RESIDUAL_WORKLOADS

from .scheduler import Job

PYTHON = (sys.executable, "-u", "-m")
SMOKE_TEST = (*PYTHON, "benchmarks.gpu.smoke_test")
GPU_STRATEGIES = ("fused", "cublas")
# Peers in one group share a process. Those in a CUDA graph compile slowly, so they are apart.
PEER_GROUPS = (
    ("torch-graph", "torch-compile"),
    ("jax-graph", "jax-graph-unrolled"),
    ("jax", "jax-unrolled"),
)
ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or JAX takes most of the GPU's memory
    "TORCHINDUCTOR_COMPILE_THREADS": "1",  # the jobs already occupy every core
    "MLP_ACCEL_TF32": "0",
}
# Substrings of the names of kernels that belong to cuBLAS and CuPy.
LIBRARY_KERNELS = ("gemm", "gemv", "cublas", "cutlass", "nvjet", "splitK", "cupy_")


class CheckOptions(NamedTuple):
    device: str = "cuda"
    workloads: Sequence[str] = tuple(GPU_WORKLOADS)
    precisions: Sequence[str] = ("float32",)
    iterations: int | None = None  # an upper limit

    @property
    def backend(self) -> str:
        return "cupy" if self.device == "cuda" else "numba"


def create_timed_job(
    part: str, name: str, entries: list[dict[str, Any]], options: CheckOptions, **arguments: Any
) -> Job:
    arguments = {"device": options.device, "iterations": options.iterations, **arguments}
    command = (*PYTHON, "benchmarks.gpu.worker", json.dumps({"entries": entries, **arguments}))
    return Job(part, name, command, dict(ENVIRONMENT), is_timed=True)


def list_entries(
    workloads: Sequence[str], precisions: Sequence[str], names: Sequence[str]
) -> list[dict[str, Any]]:
    keys = ("workload", "precision", "name")
    return [dict(zip(keys, row, strict=True)) for row in product(workloads, precisions, names)]


def create_smoke_jobs(options: CheckOptions) -> Iterator[Job]:
    yield Job("smoke", "smoke test", SMOKE_TEST, ENVIRONMENT)


def create_test_jobs(options: CheckOptions) -> Iterator[Job]:
    for directory in ("tests/cuda", "tests/backends", "tests/nn"):
        arguments = ("-q", "--tb=short", "--continue-on-collection-errors", "-k", options.backend)
        yield Job("tests", directory, (*PYTHON, "pytest", *arguments, directory), ENVIRONMENT)


def create_speed_jobs(options: CheckOptions) -> Iterator[Job]:
    for names, workload in product([(options.backend,), *PEER_GROUPS], options.workloads):
        entries = list_entries([workload], options.precisions, names)
        yield create_timed_job("speed", f"{workload}, {names[0]}", entries, options)


def create_scenario_jobs(options: CheckOptions) -> Iterator[Job]:
    """Each public call on the GPU, and on all the cores of the CPU."""
    groups = ["default-recipe"], ["search", "early-stopping"], ["predict-1", "predict-1000000"]
    for backend, scenarios in product(dict.fromkeys([options.backend, "numba"]), groups):
        entries = [{"scenario": scenario, "name": backend} for scenario in scenarios]
        yield create_timed_job("scenarios", f"{scenarios[0]}, {backend}", entries, options)


def create_strategy_jobs(options: CheckOptions) -> Iterator[Job]:
    for strategy in GPU_STRATEGIES:
        # The fused step does not support networks as wide as gpu-wide.
        workloads = [x for x in options.workloads if (strategy, x) != ("fused", "gpu-wide")]
        entries = list_entries(workloads, options.precisions, [options.backend])
        iterations = min(1000, options.iterations or 1000)
        job = create_timed_job("strategies", strategy, entries, options, iterations=iterations)
        job.environment = ENVIRONMENT | {"MLP_ACCEL_GPU_STRATEGY": strategy}
        yield job


def create_thread_jobs(options: CheckOptions) -> Iterator[Job]:
    entries = list_entries(["default", "mnist", "wide"], ["float32"], ["numba"])
    entries.append({"scenario": "search", "name": "numba"})
    for threads in (1, 4, 16):
        name = f"{threads} threads"
        yield create_timed_job("threads", name, entries, options, device="cpu", threads=threads)


def create_cpu_jobs(options: CheckOptions) -> Iterator[Job]:
    """Beside JAX on one core. Each job has its own core, so that they compile in parallel."""
    groups = [
        *(list_entries([name], ["float32"], ["estimator", "jax"]) for name in ("wdbc", "default")),
        *(
            list_entries([name], ["float32", "bfloat16"], ["estimator", "jax"])
            for name in ("mnist", "wide")
        ),
        *(list_entries([name], ["float32"], ["numba", "jax"]) for name in RESIDUAL_WORKLOADS),
    ]
    for index, entries in enumerate(groups):
        arguments = {"device": "cpu", "threads": 1, "core_offset": 4 + index}
        job = create_timed_job("cpu", entries[0]["workload"], entries, options, **arguments)
        job.environment = ENVIRONMENT | {"JAX_PLATFORMS": "cpu"}
        yield job


def create_sanitizer_jobs(options: CheckOptions) -> Iterator[Job]:
    search_path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
    program = shutil.which("compute-sanitizer", path=search_path) or "compute-sanitizer"
    common = [program, "--error-exitcode", "1", "--target-processes", "application-only"]
    common += ["--report-api-errors", "no"]  # CuPy queries device attributes that may not exist
    exclusions = [x for name in LIBRARY_KERNELS for x in ("--kernel-name-exclude", f"kns={name}")]
    # The memory tools must instrument cuBLAS too, or its writes would be unknown to them.
    tools = {"memcheck": [], "initcheck": [], "racecheck": exclusions, "synccheck": exclusions}
    for tool, filters in tools.items():
        command = (*common, "--tool", tool, *filters, *SMOKE_TEST)
        # An instrumented kernel can keep running long after its process is suspended.
        yield Job(
            "sanitizers", tool, command, ENVIRONMENT, after=("speed", "scenarios", "strategies")
        )


# In order of priority.
PARTS = {
    "smoke": create_smoke_jobs,
    "tests": create_test_jobs,
    "speed": create_speed_jobs,
    "scenarios": create_scenario_jobs,
    "strategies": create_strategy_jobs,
    "sanitizers": create_sanitizer_jobs,
    "threads": create_thread_jobs,
    "cpu": create_cpu_jobs,
}
