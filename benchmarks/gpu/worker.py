"""One timed job: `python -m benchmarks.gpu.worker JSON`, with the arguments of `run_worker`."""

import json
import os
import sys
import traceback
from dataclasses import replace
from typing import Any

from mlp_accel.bench.machine import limit_cores
from mlp_accel.bench.measure import BenchmarkCase, prepare_case, time_cases, time_interleaved
from mlp_accel.bench.workloads import WORKLOADS

from .scheduler import READY, RESULT

LIMITS = {"max_rounds": 3, "max_seconds": 0.7}


def print_result(labels: dict[str, Any], **values: Any) -> None:
    print(RESULT + json.dumps(labels | values), flush=True)


def prepare_entry(labels: dict[str, Any], device: str, threads: int, iterations: int | None) -> Any:
    """A `BenchmarkCase` for a workload, or a function for a scenario, after one warm-up call."""
    if "scenario" in labels:
        from .scenarios import SCENARIOS  # imports scikit-learn, which other jobs do not need

        function = SCENARIOS[labels["scenario"]](labels["name"])
        function()
        return function
    workload = replace(WORKLOADS[labels["workload"]], precision=labels["precision"])
    workload = replace(workload, iterations=min(workload.iterations, iterations or sys.maxsize))
    case = prepare_case(labels["name"], workload, threads, device)
    case.train()
    return case


def run_worker(
    entries: list[dict[str, Any]],
    device: str,
    threads: int | None = None,
    core_offset: int = 0,
    iterations: int | None = None,
) -> int:
    """Returns the number of entries that failed."""
    core_count, groups = limit_cores(threads, core_offset), {}
    for labels in entries:
        try:
            prepared = prepare_entry(labels, device, core_count, iterations)
            key = labels.get("workload") or labels["scenario"]
            groups.setdefault(key, []).append((labels | {"cores": core_count}, prepared))
        except Exception as error:
            traceback.print_exc()
            print_result(labels, error=f"{type(error).__name__}: {error}"[:500])
    print(f"\n{READY}", flush=True)
    sys.stdin.readline()
    for group in groups.values():
        all_labels, prepared = zip(*group, strict=True)
        if isinstance(prepared[0], BenchmarkCase):
            results = time_cases(prepared, **LIMITS)
        else:
            results = [{"seconds": seconds} for seconds in time_interleaved(prepared, **LIMITS)]
        for labels, result in zip(all_labels, results, strict=True):
            print_result(labels, **result)
    return len(entries) - sum(map(len, groups.values()))


if __name__ == "__main__":
    # Every other job is suspended until this one exits, so skip the slow interpreter shutdown.
    os._exit(int(run_worker(**json.loads(sys.argv[1])) > 0))
