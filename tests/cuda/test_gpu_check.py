"""The parts of the GPU check that can be tested without a GPU."""

import json
import sys

import pytest

from benchmarks import gpu_check
from benchmarks.gpu import parts
from benchmarks.gpu.scheduler import Job, run_jobs


def create_job(code, part="tests", **options):
    return Job(part, "job", (sys.executable, "-u", "-c", f"import time\n{code}"), **options)


@pytest.mark.parametrize(
    ("ending", "status"), [("pass", "passed"), ("raise SystemExit(3)", "failed")]
)
def test_results_are_kept_when_a_job_exits(ending, status):
    job = create_job(f"print('RESULT {{bad'); print('RESULT {{\"a\": 1}}'); print('log'); {ending}")
    run_jobs([job], 1, 60, lambda: None)
    assert (job.status, job.results, job.output) == (status, [{"a": 1}], ["log"])


def test_results_are_kept_when_a_timed_section_hangs():
    code = "print('RESULT {\"a\": 1}'); print('READY'); input(); time.sleep(600)"
    hanging, later = create_job(code, is_timed=True, timing_timeout=0.1), create_job("")
    run_jobs([hanging, later], 1, 60, lambda: None)
    assert (hanging.status, hanging.results, later.status) == ("timed out", [{"a": 1}], "passed")


def test_time_limit_stops_running_jobs():
    jobs = [create_job("time.sleep(600)"), create_job("")]
    run_jobs(jobs, 1, 0.2, lambda: None)
    assert [job.status for job in jobs] == ["timed out", "not started"]


def test_other_jobs_are_suspended_during_a_timed_section(tmp_path):
    done_path = str(tmp_path / "done")
    background = create_job(f"import os\nwhile not os.path.exists({done_path!r}): time.sleep(0.01)")
    code = f"""
import os, psutil
print('READY'); input()
others = [p for p in psutil.Process().parent().children() if {done_path!r} in p.cmdline()[-1]]
print([p.status() for p in others if p.pid != os.getpid()])
open({done_path!r}, 'w').close()"""
    timed = create_job(code, is_timed=True)
    run_jobs([background, timed], 2, 60, lambda: None)
    assert (timed.output, background.status) == (["['stopped']"], "passed")


def test_job_starts_after_the_parts_it_depends_on(tmp_path):
    path = str(tmp_path / "done")
    dependent = create_job(f"open({path!r})", after=["speed"])
    first = create_job(f"time.sleep(0.2); open({path!r}, 'w')", part="speed")
    run_jobs([dependent, first], 2, 60, lambda: None)
    assert dependent.status == "passed"


@pytest.mark.parametrize(("jax_us", "is_met"), [(31, True), (29, False), (None, None)])
def test_target_is_compared_with_the_fastest_peer(jax_us, is_met):
    timings = {name: 500 for group in parts.PEER_GROUPS for name in group}
    timings |= {"cupy": 10, "jax": jax_us}
    results = [
        {"workload": "gpu-wdbc", "precision": "float32", "name": name, "us_per_iteration": us}
        for name, us in timings.items()
        if us
    ]
    (row,) = gpu_check.compare_with_peers([Job("speed", "job", (), results=results)], "cupy")
    assert (row["speedup"], row["is_met"]) == ((jax_us or 500) / 10, is_met)


def test_worker_results_and_errors_reach_the_report(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    entries = parts.list_entries(["tiny"], ["float32"], ["cupy", "numpy"])
    job = parts.create_timed_job("cpu", "job", entries, parts.CheckOptions(iterations=20))
    assert not gpu_check.run_check([job], "cupy", tmp_path / "report.json", 120)
    (saved,) = json.loads((tmp_path / "report.json").read_text())["jobs"]
    failure, success = saved["results"]
    assert (saved["status"], success["name"], success["iterations"]) == ("failed", "numpy", 20)
    assert failure["error"].startswith("BackendError")
