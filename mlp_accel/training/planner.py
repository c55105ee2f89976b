"""Builds the request for each chunk of a fit."""

from typing import Any

import numpy as np

from mlp_accel.backends.base import EarlyExit, ShuffledRows, StepBatch, TrainRequest
from mlp_accel.core.data import Data
from mlp_accel.utils.arrays import to_host

from .batches import BatchSchedule, Chunk, plan_chunk
from .config import TrainingConfig
from .early_stopping import EarlyStopping
from .pacing import ChunkSizer
from .sampler import CounterSampler, Sampler
from .schedule import LearningRateScheduler
from .session import EngineSession

NO_VALIDATION_STEPS = np.empty(0, np.int64)


class ChunkPlanner:
    """Plans one chunk at a time.

    A chunk ends where the stopping rule can first fire, unless the engine can apply the rule.
    """

    def __init__(
        self,
        session: EngineSession,
        config: TrainingConfig,
        sampler: Sampler,
        early_stopping: EarlyStopping | None,
        dropout_seed: int,
        keeps_snapshots: bool,
    ) -> None:
        self._session, self._config, self._early_stopping = session, config, early_stopping
        self._dropout_seed, self._keeps_snapshots = dropout_seed, keeps_snapshots
        data = session.data
        self._sample_weights = to_host(data.sample_weights)
        self._pending_steps: StepBatch | None = None
        self.sampler = sampler
        self.schedule = BatchSchedule.from_config(config, len(data))
        self.scheduler = LearningRateScheduler(config, self.schedule)
        self.total_steps = config.count_steps(len(data))
        # How many row indices the host computes for each step.
        needs_indices = self._sample_weights is not None or not isinstance(data, Data)
        is_deferred = isinstance(sampler, CounterSampler) and session.backend.draws_row_orders
        self.host_rows_per_step = (
            self.schedule.batch_size if needs_indices or not is_deferred else 0
        )
        self.sizer = ChunkSizer(
            self.schedule,
            session.engine.parameter_count,
            data.max_chunk_rows,
            keeps_snapshots,
            session.backend.supports_lockstep,
        )

    def create_request(self, first_step: int, step_budget: int | None) -> TrainRequest:
        """Bind the pending steps, or newly planned ones, to the session's engine and data."""
        session, data = self._session, self._session.data
        steps = self.get_pending_steps(first_step, step_budget)
        if not isinstance(data, Data):
            data = session.load_rows(data, self._expand_rows(steps.row_indices))
            steps = steps._replace(row_indices=data.row_indices)
        elif isinstance(steps.row_indices, ShuffledRows) and not session.backend.draws_row_orders:
            steps = steps._replace(row_indices=self._expand_rows(steps.row_indices))
        validation = session.validation if isinstance(session.validation, Data) else None
        return TrainRequest(session.engine, data, steps, validation)

    def get_pending_steps(self, first_step: int, step_budget: int | None) -> StepBatch:
        """Return the steps of the chunk that is not yet complete, and plan one if there is none."""
        if self._pending_steps is None:
            self._pending_steps = self._plan_steps(first_step, step_budget)
        return self._pending_steps

    def complete_chunk(self, step_count: int) -> Chunk:
        """Return the pending chunk, without any steps that the engine skipped by exiting early."""
        chunk, self._pending_steps = self._chunk, None
        if step_count < chunk.step_count:
            chunk = chunk.truncate(step_count)
            self.sampler.rewind(int(chunk.batch_offsets[-1]))
        return chunk

    def prefetch_indices(self, first_step: int, step_count: int) -> None:
        """Draw the rows of up to `step_count` steps that must follow the chunk at `first_step`."""
        next_step, count_rows = first_step + self._chunk.step_count, self.schedule.count_rows
        last_step = min(
            next_step + self.sizer.limit_steps(step_count), self._find_earliest_end(first_step)
        )
        self.sampler.prefetch(count_rows(last_step) - count_rows(next_step))

    def _plan_steps(self, first_step: int, step_budget: int | None) -> StepBatch:
        """Plan the steps that follow the first `first_step`, and draw their rows."""
        step_count = self.sizer.count_steps(
            first_step, self._find_earliest_end(first_step), step_budget
        )
        speculative_count = self._count_speculative_steps(first_step, step_budget)
        is_speculative = speculative_count > step_count
        step_count = max(step_count, speculative_count)
        is_last = first_step + step_count == self.total_steps
        epoch_offset = first_step % self.schedule.epoch_steps
        chunk = plan_chunk(self.schedule, epoch_offset, step_count, is_last)
        row_indices = self.sampler.take_indices(int(chunk.batch_offsets[-1]), is_speculative)
        if self._sample_weights is not None:
            expanded = self._expand_rows(row_indices)
            chunk = chunk.apply_weights(self._sample_weights.take(expanded))
            row_indices = row_indices if self._session.backend.draws_row_orders else expanded
        self._chunk: Chunk = chunk
        early_exit = None
        if is_speculative and self._early_stopping:
            state = self._early_stopping.create_exit_state()
            early_exit = EarlyExit(chunk.epoch_ends, chunk.step_weights, state)
        return StepBatch(
            row_indices,
            chunk.batch_offsets,
            self.scheduler.compute_coefficients(first_step, chunk),
            chunk.epoch_ends if isinstance(self._session.validation, Data) else NO_VALIDATION_STEPS,
            self._keeps_snapshots,
            self.scheduler.progress.step_count + first_step,
            self._dropout_seed,
            self._config.max_term,
            self.schedule.batch_size,
            early_exit,
            chunk.batch_sizes,
        )

    def _expand_rows(self, rows: Any) -> np.ndarray:
        return self._session.backend.expand_rows(rows) if isinstance(rows, ShuffledRows) else rows

    def _find_earliest_end(self, step: int) -> int:
        """Return the first step count at which training can end."""
        if self._early_stopping is None:
            return self.total_steps
        epoch_count = self._early_stopping.min_epochs_until_stop
        return min(self.total_steps, self.sizer.find_epoch_end(step, epoch_count))

    def _count_speculative_steps(self, first_step: int, step_budget: int | None) -> int:
        """Return the size of a chunk of whole epochs that the engine may end early, or 0."""
        stopping, epoch_steps = self._early_stopping, self.schedule.epoch_steps
        is_supported = self._session.backend.supports_early_exit and self.sampler.can_rewind
        if not (is_supported and stopping and stopping.score_factors) or first_step % epoch_steps:
            return 0
        step_count = self.sizer.count_steps(first_step, self.total_steps, step_budget)
        return step_count - step_count % epoch_steps
