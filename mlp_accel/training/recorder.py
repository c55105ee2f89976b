"""Reduces an engine's sums for each step to a history's means for each epoch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mlp_accel.backends.base import StepResults
from mlp_accel.utils.arrays import Array

from .batches import Chunk
from .config import TrainingConfig
from .history import History

# Takes the mean validation loss and a getter of the flat parameters; a higher result is better.
Scorer = Callable[[float, Callable[[], Array]], float]


@dataclass(frozen=True)
class AffineScorer:
    """A `Scorer` that is an affine function of the loss, so that an engine can compute it."""

    offset: float
    slope: float

    def __call__(self, loss: float, get_parameters: Callable[[], Array]) -> float:
        return self.offset + self.slope * loss


class Recorder:
    """Fills `history`. A `scorer` replaces accuracy on the validation rows."""

    def __init__(
        self, config: TrainingConfig, validation_weight: float | None, scorer: Scorer | None
    ) -> None:
        self.history = History()
        self._validation_weight, self._scorer = validation_weight, scorer
        self._loss_scale = config.loss_scale * config.report_scale
        self._scales = np.array([self._loss_scale, 1, config.l2 / 2])
        # The sums of the incomplete epoch's steps. They are added only when it is complete, so
        # that the rounding does not depend on the chunk boundaries.
        self._pending_sums: list[np.ndarray] = []
        self._pending_row_count = 0.0

    def get_score_factors(self, monitor: str) -> tuple[float, ...] | None:
        """Express the monitored score as an affine function of an engine's sums, if possible.

        Return the offset, then the factors of the mean training loss, the mean squared weights,
        the summed validation loss and the validation correct count.
        """
        if monitor == "loss":
            return 0.0, -self._loss_scale, -float(self._scales[2]), 0.0, 0.0
        assert self._validation_weight
        if monitor == "validation_loss":
            return 0.0, 0.0, 0.0, -self._loss_scale / self._validation_weight, 0.0
        if isinstance(self._scorer, AffineScorer):
            return self._scorer.offset, 0.0, 0.0, self._scorer.slope / self._validation_weight, 0.0
        return None if self._scorer else (0.0, 0.0, 0.0, 0.0, 1 / self._validation_weight)

    def record_chunk(self, first_step: int, chunk: Chunk, results: StepResults) -> None:
        """Weight each batch by its row count, and omit those whose total sample weight is 0."""
        sums, epoch_count = results.step_sums, len(chunk.epoch_ends)
        if chunk.rows_per_weight is not None:
            sums = sums * chunk.rows_per_weight
        if epoch_count:
            row_counts = chunk.segment_row_counts[:epoch_count, None]
            totals = np.add.reduceat(sums, chunk.segment_starts)[:epoch_count]
            if self._pending_sums:
                first_epoch = np.concatenate([*self._pending_sums, sums[: chunk.epoch_ends[0]]])
                totals[0], row_counts = np.add.reduceat(first_epoch, [0]), row_counts.copy()
                row_counts[0] += self._pending_row_count
                self._pending_sums, self._pending_row_count = [], 0.0
            means = totals * self._scales / np.maximum(row_counts, 1)
            self._record_epochs(first_step + chunk.epoch_ends, means)
            if self._validation_weight:
                self._record_validation(results, results.validation_sums / self._validation_weight)
        if len(chunk.segment_starts) > epoch_count:
            self._pending_sums.append(sums[chunk.segment_starts[-1] :].copy())
            self._pending_row_count += chunk.segment_row_counts[-1]

    def _record_epochs(self, iterations: np.ndarray, means: np.ndarray) -> None:
        history, (losses, accuracies, penalties) = self.history, means.T.tolist()
        history.iteration += iterations.tolist()
        history.loss += losses
        history.accuracy += accuracies
        history.penalty += penalties

    def _record_validation(self, results: StepResults, means: np.ndarray) -> None:
        losses, scores = means.T.tolist()
        if self._scorer:
            scores = [
                self._scorer(loss, partial(results.get_snapshot, index))
                for index, loss in enumerate(losses)
            ]
        self.history.validation_loss += [loss * self._loss_scale for loss in losses]
        self.history.validation_accuracy += scores
