"""The number of steps in each engine call. It affects speed and latency, never the result."""

import sys

from .batches import MAX_CHUNK_STEPS, BatchSchedule

CHUNK_SECONDS = 0.1  # an engine call cannot be interrupted, so this is the latency of Ctrl-C
# A shared chunk may last this long for each model, so that the host's work for each model stays
# a small part of it. Otherwise that fixed cost could shrink the step budget to 1.
CHUNK_SECONDS_PER_MODEL = 0.003
# Rows x parameters in the first chunk, before a speed has been measured.
FIRST_CHUNK_WORK = 10**9
MAX_FIRST_CHUNK_STEPS = 2**11
MAX_CHUNK_ROWS = 2**18  # larger index arrays page-fault, which costs as much as shuffling them
MAX_SNAPSHOT_VALUES = 2**22
# On a GPU each call costs a synchronization, so the limits on work and sizes are this much higher.
DEVICE_SCALE = 64


class ChunkSizer:
    """Limits a chunk by its expected duration, its memory and its number of epochs."""

    def __init__(
        self,
        schedule: BatchSchedule,
        parameter_count: int,
        max_source_rows: int,
        keeps_snapshots: bool,
        is_on_device: bool,
    ) -> None:
        scale = DEVICE_SCALE if is_on_device else 1
        self._epoch_steps = schedule.epoch_steps
        self._max_row_steps = min(scale * MAX_CHUNK_ROWS, max_source_rows) // schedule.batch_size
        self.step_work = schedule.batch_size * parameter_count
        self.step_budget = count_first_steps(self.step_work, is_on_device)
        self.max_epochs = sys.maxsize
        if keeps_snapshots:
            self.max_epochs = max(1, MAX_SNAPSHOT_VALUES // parameter_count)

    def count_steps(self, first_step: int, last_step: int, step_budget: int | None) -> int:
        """Return the size of a chunk that starts at `first_step` and ends by `last_step`."""
        step_count = self.limit_steps(self.step_budget if step_budget is None else step_budget)
        last_step = min(last_step, self.find_epoch_end(first_step, self.max_epochs))
        return min(max(1, step_count), last_step - first_step)

    def limit_steps(self, step_count: int) -> int:
        return min(step_count, MAX_CHUNK_STEPS, self._max_row_steps)

    def find_epoch_end(self, step: int, epoch_count: int) -> int:
        """Return the step count after `epoch_count` more epochs, including the current one."""
        return (step // self._epoch_steps + epoch_count) * self._epoch_steps

    def record_duration(self, step_count: int, seconds: float) -> None:
        self.step_budget = count_affordable_steps(step_count, seconds)


def count_first_steps(step_work: int, is_on_device: bool) -> int:
    """Return the first chunk's step budget. `step_work` is rows x parameters of one step."""
    work = FIRST_CHUNK_WORK * (DEVICE_SCALE if is_on_device else 1)
    return min(work // step_work, MAX_FIRST_CHUNK_STEPS)


def count_affordable_steps(step_count: int, seconds: float, model_count: int = 1) -> int:
    """Return the next chunk's step budget, after `step_count` steps took `seconds`."""
    target_seconds = CHUNK_SECONDS + CHUNK_SECONDS_PER_MODEL * (model_count - 1)
    return int(step_count * target_seconds / max(seconds, 1e-9))
