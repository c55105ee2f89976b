from functools import partial
from timeit import timeit

import numpy as np
import pytest

from mlp_accel.bench.machine import describe_machine, limit_cores
from mlp_accel.bench.measure import time_interleaved

MIN_ROUND_SECONDS = 0.01


def pytest_addoption(parser):
    parser.addoption("--cores", type=int, help="limit every implementation to this many cores")
    parser.addoption("--shapes", type=int, default=40, help="the number of random shapes")
    parser.addoption("--first-shape", type=int, default=2000, help="the seed of the first shape")


def pytest_configure(config):
    config.core_count = limit_cores(config.getoption("cores"))
    config.summary_lines = []
    config.addinivalue_line("filterwarnings", "ignore::sklearn.exceptions.ConvergenceWarning")


def pytest_benchmark_update_machine_info(config, machine_info):
    machine_info.update(describe_machine(), cores=config.core_count)


@pytest.fixture(scope="session")
def report_line(request):
    """Adds a line to the summary that follows the tables."""
    return request.config.summary_lines.append


def repeat_call(function):
    """Warm `function` up. Return a function that repeats it for one round, and the call count."""
    seconds = timeit(function, number=1)
    if seconds < 0.5:  # the first call may have loaded kernels
        seconds = timeit(function, number=1)
    call_count = 1 + int(MIN_ROUND_SECONDS / seconds)
    return partial(timeit, function, number=call_count), call_count


@pytest.fixture(scope="session")
def compare_calls(report_line):
    """Times two calls alternately, after a warm-up, and reports their ratio."""

    def compare(title, ours, peer_name, peer):
        repeated_calls, call_counts = zip(*map(repeat_call, (ours, peer)), strict=True)
        our_ms, peer_ms = 1000 * np.divide(time_interleaved(repeated_calls), call_counts)
        report_line(
            f"{title}: {our_ms:,.4f} ms, {peer_name} {peer_ms:,.4f} ms: {peer_ms / our_ms:.2f}x"
        )

    return compare


def pytest_terminal_summary(terminalreporter, config):
    if config.summary_lines:
        terminalreporter.section(f"speedups, cores: {config.core_count}")
        for line in config.summary_lines:
            terminalreporter.line(line)
