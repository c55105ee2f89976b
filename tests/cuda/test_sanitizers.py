"""Faults that a comparison of results can miss: data races and out-of-bounds accesses."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.gpu.smoke_test import CASES
from mlp_accel.kernels.cuda import source
from tests.cuda.emulator.build import find_sanitizer_runtime

SANITIZER_EXIT_STATUS = 66
BARRIERS = [
    (path.name, line_number)
    for path in sorted(Path(source.__file__).parent.glob("*.cu*"))
    for line_number, line in enumerate(path.read_text().splitlines(), start=1)
    if "__syncthreads" in line
]


@pytest.fixture
def run_sanitized(cache_directory):
    def run_variants(sanitizer, variants):
        """Return the exit status of each variant, and the sanitizer's report."""
        options = f"exitcode={SANITIZER_EXIT_STATUS}:halt_on_error=1:detect_leaks=0:symbolize=0"
        environment = {
            **os.environ,
            "LD_PRELOAD": find_sanitizer_runtime(sanitizer),
            f"{sanitizer.upper()}_OPTIONS": options,
            "OPENBLAS_NUM_THREADS": "1",  # TSan is disabled in the fork of a threaded process
        }
        command = [sys.executable, "-m", "tests.cuda.run_sanitized", sanitizer, cache_directory]
        result = subprocess.run(
            [*command, json.dumps(variants)],
            cwd=Path(__file__).parents[2],
            env=environment,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert result.returncode == 0, result.stderr
        return [int(status) for status in result.stdout.split()], result.stderr

    return run_variants


def test_asan_reports_only_an_injected_overrun_of_shared_memory(run_sanitized):
    overrun = "get_shared_memory<double>());", "get_shared_memory<double>() + 9);"
    variants = [{"case": name} for name in CASES]
    variants.append({"case": "fused_clipped", "source_edit": overrun})
    statuses, report = run_sanitized("asan", variants)
    assert statuses == [0] * len(CASES) + [SANITIZER_EXIT_STATUS], report
    assert "use-after-poison" in report


def test_tsan_reports_only_the_removal_of_each_barrier(run_sanitized):
    variants = [{"case": name} for name in CASES]
    variants += [{"case": "fused", "skipped_barrier": barrier} for barrier in BARRIERS]
    statuses, report = run_sanitized("tsan", variants)
    assert statuses[: len(CASES)] == [0] * len(CASES), report
    assert BARRIERS
    barrier_statuses = dict(zip(BARRIERS, statuses[len(CASES) :], strict=True))
    assert barrier_statuses == dict.fromkeys(BARRIERS, SANITIZER_EXIT_STATUS)


@pytest.mark.parametrize("case", CASES)
def test_result_is_bitwise_identical_across_block_and_warp_orders(emulator, device, case):
    results = []
    for device.is_reversed in (False, True):
        results.append([(x.engine.get_state().tobytes(), x.history) for x in CASES[case](emulator)])
    assert results[0] == results[1]


def test_smoke_test_launches_every_kernel(emulator, device):
    for run_case in CASES.values():
        run_case(emulator)
    programs = (source.SourceOptions(name) for name in ("steps", "fused", "layers"))
    kernel_names = {name for options in programs for name in source.get_source(options).kernels}
    assert {launch.name for launch in device.launches} == {*kernel_names, "gemm"}
