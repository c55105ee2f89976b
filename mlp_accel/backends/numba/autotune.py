"""Choosing the thread count by measurement. No bit of the result depends on it.

Moving a block between cores costs several times more on some machines than on others, and the cost
changes when a virtual machine's cores migrate or become busy. So half or twice the current count is
periodically timed for a few milliseconds, and the faster count is kept.
"""

import math
from collections.abc import Generator
from typing import NamedTuple

# A block's FLOPs for each thread: below the first value, a thread never helps; above the second, it
# usually does; above the third, always.
MIN_FLOPS_PER_THREAD = 2 * 10**6
DEFAULT_FLOPS_PER_THREAD = 30 * 10**6
MAX_FLOPS_PER_THREAD = 300 * 10**6
MEASUREMENT_FLOPS = 200 * 10**6
MIN_PERIOD, MAX_PERIOD = 16, 256  # between candidates, in multiples of a measurement's FLOPs
MAX_TIME_RATIO = 0.95  # of a candidate that replaces the current count


def should_parallelize(block_flops: int) -> bool:
    return block_flops >= 2 * MIN_FLOPS_PER_THREAD


class TuningInterval(NamedTuple):
    thread_count: int
    flops: float


class ThreadCountTuner:
    """Run `interval.thread_count` threads for up to `interval.flops`, then call `record_time`."""

    def __init__(self, block_flops: int, step_flops: int, max_threads: int) -> None:
        self._max_count, self._count, self._min_count = (
            max(1, min(max_threads, block_flops // flops))
            for flops in (MIN_FLOPS_PER_THREAD, DEFAULT_FLOPS_PER_THREAD, MAX_FLOPS_PER_THREAD)
        )
        self._intervals = self._generate_intervals(max(MEASUREMENT_FLOPS, step_flops))
        self.interval = next(self._intervals)
        self._flops = self._seconds = 0.0

    def record_time(self, flops: float, seconds: float) -> None:
        self._flops += flops
        self._seconds += seconds
        self.interval = TuningInterval(self.interval.thread_count, self.interval.flops - flops)
        if self.interval.flops <= 0:
            self.interval = self._intervals.send(self._seconds / self._flops)
            self._flops = self._seconds = 0.0

    def _generate_intervals(self, measurement_flops: int) -> Generator[TuningInterval, float, None]:
        """Yields intervals, and is sent the seconds per FLOP of each."""
        if self._min_count == self._max_count:
            yield TuningInterval(self._count, math.inf)
        period, is_increasing = MIN_PERIOD, True
        while True:
            seconds_per_flop = yield TuningInterval(self._count, period * measurement_flops)
            if self._count in (self._min_count, self._max_count):
                is_increasing = self._count == self._min_count
            if is_increasing:
                candidate = min(2 * self._count, self._max_count)
            else:
                candidate = max(self._count // 2, self._min_count)
            yield TuningInterval(candidate, measurement_flops / 2)  # warms the caches
            candidate_seconds = yield TuningInterval(candidate, measurement_flops)
            if candidate_seconds < MAX_TIME_RATIO * seconds_per_flop:
                self._count, period = candidate, MIN_PERIOD
            else:
                is_increasing, period = not is_increasing, min(2 * period, MAX_PERIOD)
