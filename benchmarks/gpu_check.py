"""Everything that needs a real GPU or many cores: tests, compute-sanitizer and benchmarks.

The report is rewritten after each result, so a crash, a hang or the time limit loses nothing
that was already measured.
"""

import argparse
import json
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.gpu.parts import PARTS, PEER_GROUPS, CheckOptions
from benchmarks.gpu.scheduler import Job, run_jobs
from mlp_accel.backends.registry import select_backend
from mlp_accel.bench.machine import describe_machine
from mlp_accel.bench.workloads import GPU_WORKLOADS
from mlp_accel.core.precision import PRECISIONS
from mlp_accel.errors import BackendError
from mlp_accel.utils.files import atomic_write
from mlp_accel.utils.threads import get_thread_limit

# Over the fastest peer at equal precision, on an H100 or H200.
TARGET_SPEEDUPS = {
    "gpu-wdbc": 3,
    "gpu-wdbc-x132": 5,
    "gpu-ensemble-x5": 3,
    "gpu-ensemble-x32": 3,
    "gpu-mnist": 2,
    "gpu-large-batch": 2,
    "gpu-wide": 1.2,
}
JOB_FIELDS = ("part", "name", "status", "seconds", "results", "output")


def compare_with_peers(jobs: Sequence[Job], backend: str) -> list[dict[str, Any]]:
    """A row for each workload and precision. `is_met` is None unless every peer was timed."""
    timings: dict[tuple[str, str], dict[str, float]] = {}
    for result in (result for job in jobs if job.part == "speed" for result in job.results):
        row = timings.setdefault((result["workload"], result["precision"]), {})
        if "us_per_iteration" in result:
            row[result["name"]] = result["us_per_iteration"]
    comparisons = []
    for (workload, precision), row in timings.items():
        peers = {name: us for name, us in row.items() if name != backend}
        fastest = min(peers, key=peers.__getitem__, default=None)
        speedup = peers[fastest] / row[backend] if fastest and backend in row else None
        is_complete = speedup and len(peers) == sum(map(len, PEER_GROUPS))
        comparisons.append(
            {
                "workload": workload,
                "precision": precision,
                "fastest_peer": fastest,
                "speedup": speedup,
                "target": TARGET_SPEEDUPS[workload],
                "is_met": speedup >= TARGET_SPEEDUPS[workload] if is_complete else None,
            }
        )
    return comparisons


def print_job(job: Job) -> None:
    print(f"{job.part}: {job.name}: {job.status} in {job.seconds:.0f} s")
    for result in job.results:
        labels = (result.get(key) for key in ("workload", "scenario", "precision", "name"))
        if "us_per_iteration" in result:
            value = f"{result['us_per_iteration']:,.2f} us an iteration"
        else:
            value = result.get("error") or f"{result['seconds']:.4g} s"
        print(f"    {' '.join(filter(None, labels))}: {value}")
    if job.status != "passed":
        print(*(f"    | {line[:200]}" for line in job.output[-6:]), sep="\n")
    sys.stdout.flush()


def run_check(jobs: Sequence[Job], backend: str, output_path: Path, time_limit: float) -> bool:
    """Whether every job passed and every target was met."""
    report: dict[str, Any] = {"passed": False, "machine": describe_machine()}
    printed: set[Job] = set()

    def save_report() -> None:
        for job in jobs:
            if not (job in printed or job.is_alive or job.status == "not started"):
                print_job(job)
                printed.add(job)
        report["speed"] = compare_with_peers(jobs, backend)
        report["jobs"] = [{key: getattr(job, key) for key in JOB_FIELDS} for job in jobs]
        are_targets_met = all(row["is_met"] for row in report["speed"])
        report["passed"] = are_targets_met and all(job.status == "passed" for job in jobs)
        with atomic_write(output_path) as stream:
            stream.write(json.dumps(report, indent=1).encode())

    save_report()
    print(json.dumps(report["machine"]), flush=True)
    run_jobs(jobs, get_thread_limit(None), time_limit, save_report)
    for row in report["speed"]:
        print(json.dumps(row))
    if unstarted := [job.name for job in jobs if job.status == "not started"]:
        print(f"Not started within {time_limit:g} s: {'; '.join(unstarted)}")
    return bool(report["passed"])


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--time-limit", type=float, default=270, help="seconds in total")
    parser.add_argument("--part", action="append", choices=PARTS, help="default: all")
    parser.add_argument("--workload", action="append", choices=GPU_WORKLOADS, help="default: all")
    parser.add_argument("--precision", action="append", choices=PRECISIONS, help="default: float32")
    parser.add_argument("--iterations", type=int, help="an upper limit for each fit")
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses without a GPU"
    )
    flags = parser.parse_args(arguments)
    workloads, precisions = flags.workload or list(GPU_WORKLOADS), flags.precision or ["float32"]
    options = CheckOptions(flags.device, workloads, precisions, flags.iterations)
    parts = [name for name in PARTS if name in (flags.part or PARTS)]
    if not set(parts) <= {"threads", "cpu"}:
        try:
            select_backend(options.backend)
        except BackendError as error:
            parser.exit(1, f"{error}\nOnly --part threads and --part cpu run without a GPU.\n")
    jobs = [job for name in parts for job in PARTS[name](options)]
    has_passed = run_check(jobs, options.backend, flags.output, flags.time_limit)
    print(f"{'Passed' if has_passed else 'Not passed'}; the report is in {flags.output}")
    return int(not has_passed)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the jobs are stopped
    sys.exit(main())
