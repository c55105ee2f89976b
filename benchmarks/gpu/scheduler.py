"""Runs jobs as processes: untimed work in parallel, and timed work with all the rest suspended.

A timed job compiles, prints `READY` and waits for a line on standard input. Any job reports a
result by printing `RESULT` and a JSON object, so a crash or a hang loses only later results.
"""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep
from typing import Any

READY, RESULT = "READY", "RESULT "
ROOT = Path(__file__).parents[2]
POLL_SECONDS = 0.05
SETTLE_SECONDS = 0.1  # for the kernels that suspended processes have already launched
PRIORITY_SECONDS = 60  # how long a job that is still compiling holds back later timed jobs
MAX_OUTPUT_LINES = 80


@dataclass(eq=False)
class Job:
    part: str
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    is_timed: bool = False
    after: Sequence[str] = ()  # the parts that must end before it starts
    timeout: float = 150  # seconds, not counting those spent suspended or ready
    timing_timeout: float = 40  # seconds in the timed section

    status: str = "not started"
    seconds: float = 0.0
    results: list[dict[str, Any]] = field(default_factory=list)
    output: list[str] = field(default_factory=list)

    @property
    def is_alive(self) -> bool:
        return self.status in ("running", "ready", "timing")

    def start(self, log_path: Path) -> None:
        self._log_path = log_path
        try:
            with log_path.open("wb") as log:
                self._process = subprocess.Popen(
                    self.command,
                    cwd=ROOT,
                    env={**os.environ, **self.environment},
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    bufsize=0,
                    start_new_session=True,  # so that signals reach its children too
                )
            self.status = "running"
        except OSError as error:
            self.status, self.output = "missing", [str(error)]

    def send_signal(self, signal_number: int) -> None:
        if self.is_alive:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal_number)

    def start_timing(self) -> None:
        self.status, self.timeout = "timing", self.seconds + self.timing_timeout
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"\n")

    def poll(self, elapsed_seconds: float) -> None:
        self.seconds += elapsed_seconds * (self.status != "ready")
        return_code = self._process.poll()
        lines = self._log_path.read_text(errors="replace").splitlines()
        self.results = []
        for line in lines:
            if line.startswith(RESULT):
                with suppress(ValueError):  # the line is not complete yet
                    self.results.append(json.loads(line.removeprefix(RESULT)))
        self.output = [x for x in lines if not x.startswith((RESULT, READY))][-MAX_OUTPUT_LINES:]
        if return_code is not None:
            self.stop("failed" if return_code else "passed")
        elif self.seconds > self.timeout:
            self.stop("timed out")
        elif self.status == "running" and READY in lines:
            self.status = "ready"

    def stop(self, status: str) -> None:
        if self.is_alive:
            self.send_signal(signal.SIGKILL)
            self._process.stdin.close()
            self._process.wait()
            self.status = status


def run_jobs(
    jobs: Sequence[Job], worker_count: int, time_limit: float, on_change: Callable[[], object]
) -> None:
    """Run `jobs` in order of priority. Calls `on_change` after each new result or status."""
    deadline = monotonic() + time_limit

    def poll_jobs(active: Sequence[Job]) -> None:
        start = monotonic()
        sleep(POLL_SECONDS)
        before = [(job.status, len(job.results)) for job in active]
        elapsed_seconds = monotonic() - start
        for job in active:
            job.poll(elapsed_seconds)
        if before != [(job.status, len(job.results)) for job in active]:
            on_change()

    def time_exclusively(job: Job) -> None:
        others = [other for other in jobs if other is not job]
        for other in others:
            other.send_signal(signal.SIGSTOP)
        sleep(SETTLE_SECONDS)
        job.start_timing()
        while job.is_alive and monotonic() < deadline:
            poll_jobs([job])
        job.stop("timed out")
        for other in others:
            other.send_signal(signal.SIGCONT)

    with tempfile.TemporaryDirectory() as log_directory, ExitStack() as cleanup:
        cleanup.callback(on_change)
        for job in jobs:
            cleanup.callback(job.stop, "timed out")
        while monotonic() < deadline:
            unfinished = [job for job in jobs if job.is_alive or job.status == "not started"]
            if not unfinished:
                break
            for index, job in enumerate(jobs):
                if (
                    job.status == "not started"
                    and sum(other.status == "running" for other in jobs) < worker_count
                    and not any(other.part in job.after for other in unfinished)
                ):
                    job.start(Path(log_directory, f"{index}.log"))
            poll_jobs([job for job in jobs if job.is_alive])
            if job := _select_timed_job(jobs):
                time_exclusively(job)


def _select_timed_job(jobs: Sequence[Job]) -> Job | None:
    """The first ready job, unless a job of an earlier part is likely to be ready soon."""
    compiling_part = None
    for job in jobs:
        if job.status == "ready" and compiling_part in (None, job.part):
            return job
        if job.is_timed and job.status == "running" and job.seconds < PRIORITY_SECONDS:
            compiling_part = compiling_part or job.part
    return None
