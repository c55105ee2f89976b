"""The boundaries of batches and epochs within a chunk, the steps of one engine call."""

from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from .config import TrainingConfig

HISTORY_ENTRY_COUNT = 500
MAX_CHUNK_STEPS = 2**13


class BatchSchedule(NamedTuple):
    """How a fit divides its rows into batches and epochs."""

    row_count: int
    batch_size: int
    epoch_steps: int  # the steps from one entry of the history to the next
    wraps: bool  # whether a batch continues into the next pass instead of ending short

    @classmethod
    def from_config(cls, config: TrainingConfig, row_count: int) -> Self:
        epoch_steps = config.count_steps_per_epoch(row_count)
        if config.iterations and not config.stopping:
            epoch_steps = max(epoch_steps, int(config.iterations) // HISTORY_ENTRY_COUNT)
        batch_size = config.get_batch_size(row_count)
        return cls(row_count, batch_size, epoch_steps, bool(config.iterations))

    def count_rows(self, step_count: Any) -> Any:
        """Return the rows used by the first `step_count` steps, an integer or an array."""
        if self.wraps:
            return step_count * self.batch_size
        epoch_count, batch_count = divmod(step_count, self.epoch_steps)
        return epoch_count * self.row_count + batch_count * self.batch_size


class Chunk(NamedTuple):
    """The batches of one engine call. The arrays are shared between fits: never modify them.

    A segment is an epoch, or the part of one that lies within the chunk.
    """

    batch_offsets: np.ndarray  # as in `StepBatch`
    epoch_ends: np.ndarray  # the step counts after which the history gains an entry
    segment_starts: np.ndarray  # the first step of each segment
    # (steps, 4), the batch's factors of `StepBatch.coefficients`: 1 / its total weight for scale
    # and l2, and 1 for rate and decay. All are 0 for a batch whose total weight is 0.
    factors: np.ndarray
    segment_row_counts: np.ndarray  # excluding batches whose total weight is 0
    step_weights: np.ndarray  # each step's factor in the mean of its segment
    batch_sizes: tuple[int, ...]  # the distinct sizes
    rows_per_weight: np.ndarray | None = None  # (steps, 1), if the rows have sample weights

    @property
    def step_count(self) -> int:
        return len(self.factors)

    def apply_weights(self, row_weights: np.ndarray) -> "Chunk":
        """Return a copy for `row_weights`, the sample weights of the chunk's rows in order."""
        batch_weights = np.add.reduceat(row_weights, self.batch_offsets[:-1], dtype=np.float64)
        factors, batch_sizes = _compute_factors(batch_weights), np.diff(self.batch_offsets)
        row_counts = np.add.reduceat(batch_sizes * factors[:, 1], self.segment_starts)
        rows_per_weight = batch_sizes * factors[:, 0]
        step_weights = _compute_step_weights(row_counts, self.segment_starts, self.step_count)
        return self._replace(
            factors=factors,
            segment_row_counts=row_counts,
            step_weights=step_weights * rows_per_weight,
            rows_per_weight=rows_per_weight[:, None],
        )

    def truncate(self, step_count: int) -> "Chunk":
        """Return the first `step_count` steps, which must end an epoch."""
        epoch_count = int(self.epoch_ends.searchsorted(step_count)) + 1
        return Chunk(
            self.batch_offsets[: step_count + 1],
            self.epoch_ends[:epoch_count],
            self.segment_starts[:epoch_count],
            self.factors[:step_count],
            self.segment_row_counts[:epoch_count],
            self.step_weights[:step_count],
            self.batch_sizes,
            None if self.rows_per_weight is None else self.rows_per_weight[:step_count],
        )


@lru_cache(maxsize=64)
def plan_chunk(schedule: BatchSchedule, epoch_offset: int, step_count: int, is_last: bool) -> Chunk:
    """Plan `step_count` steps that start `epoch_offset` steps into an epoch.

    With `is_last`, the last step ends the fit, and therefore an epoch.
    """
    row_offsets = schedule.count_rows(np.arange(epoch_offset, epoch_offset + step_count + 1))
    epoch_ends = np.arange(
        schedule.epoch_steps - epoch_offset, step_count + 1, schedule.epoch_steps
    )
    if is_last and (epoch_offset + step_count) % schedule.epoch_steps:
        epoch_ends = np.append(epoch_ends, step_count)
    batch_sizes = np.diff(row_offsets).astype(np.float64)
    segment_starts = np.concatenate([[0], epoch_ends[epoch_ends < step_count]])
    row_counts = np.add.reduceat(batch_sizes, segment_starts)
    return Chunk(
        row_offsets - row_offsets[0],
        epoch_ends,
        segment_starts,
        _compute_factors(batch_sizes),
        row_counts,
        _compute_step_weights(row_counts, segment_starts, step_count),
        tuple(map(int, np.unique(batch_sizes))),
    )


def _compute_step_weights(
    row_counts: np.ndarray, segment_starts: np.ndarray, step_count: int
) -> np.ndarray:
    return (1 / np.maximum(row_counts, 1)).repeat(np.diff(segment_starts, append=step_count))


def _compute_factors(batch_weights: np.ndarray) -> np.ndarray:
    factors = np.empty((len(batch_weights), 4))
    factors[:, 1] = factors[:, 3] = has_weight = batch_weights > 0
    factors[:, 0] = factors[:, 2] = has_weight / np.where(has_weight, batch_weights, 1)
    return factors
