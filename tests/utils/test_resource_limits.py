"""Container limits, read from mock cgroup directories."""

import os

import joblib
import pytest

from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import InputError
from mlp_accel.training.config import TrainingConfig
from mlp_accel.training.memory import check_memory
from mlp_accel.utils import memory, threads

CGROUPS = {
    "v2": {
        "membership": "0::/",
        "memory.max": "1000",
        "memory.current": "700",
        "memory.stat": "anon 500\nactive_file 50\ninactive_file 150",
    },
    "v2, limit on an ancestor": {
        "membership": "0::/job/step",
        "job/step/memory.max": "max",
        "job/memory.max": "600",
        "job/memory.current": "100",
        "job/memory.stat": "anon 100",
    },
    "v1, mounted at the container's own group": {
        "membership": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/",
        "memory/memory.limit_in_bytes": "1000",
        "memory/memory.usage_in_bytes": "900",
        "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 400",
    },
}


@pytest.fixture(params=CGROUPS)
def cgroup(request, tmp_path, monkeypatch):
    for name, text in CGROUPS[request.param].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")


def test_available_memory_is_the_cgroup_limit_less_unreclaimable_usage(cgroup):
    assert memory.get_available_memory() == 500


def test_fit_that_exceeds_the_cgroup_limit_is_rejected(cgroup):
    spec = NetworkSpec.from_widths([3000, 3000, 1], "relu", "squared_error")
    with pytest.raises(InputError, match=r"0\.0 GiB is available"):
        check_memory(spec, TrainingConfig(epochs=1), 10)


def test_thread_limit_respects_the_cpu_quota(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    monkeypatch.setattr(threads, "_count_cores", threads._count_cores.__wrapped__)
    assert threads.get_thread_limit(16) == 3
