"""The per-step coefficients of the update: learning-rate schedules and Adam's bias correction."""

import math
from functools import lru_cache, partial
from numbers import Integral, Real

import numpy as np

from mlp_accel.errors import InputError
from mlp_accel.utils.cache import SharedCache

from .batches import MAX_CHUNK_STEPS, BatchSchedule, Chunk
from .config import ScheduleFunction, TrainingConfig
from .resume_state import TrainingProgress

LEARNING_RATE_DIVISOR = 5.0
MIN_LEARNING_RATE = 1e-6

_SHARED_COEFFICIENTS = SharedCache(16)


class LearningRateScheduler:
    """Computes `StepBatch.coefficients`. `progress` is the training that preceded this fit."""

    def __init__(self, config: TrainingConfig, schedule: BatchSchedule) -> None:
        self.learning_rate = config.learning_rate
        self.progress = TrainingProgress()
        self._config, self._schedule = config, schedule
        self._cycle_steps = config.count_steps(schedule.row_count)
        if config.cycle_epochs:
            self._cycle_steps = config.cycle_epochs * schedule.epoch_steps
        self._warmup_steps = int(
            config.warmup
            if isinstance(config.warmup, Integral)
            else round(config.warmup * self._cycle_steps)
        )
        optimizer = config.optimizer
        # The bias correction is exactly 1 once the powers of both betas are below 2**-53.
        max_beta = max(optimizer.beta1, optimizer.beta2) if optimizer.rule == "adam" else 0
        self._bias_corrected_steps = -40 / math.log(max_beta) if max_beta else 0

    def reduce_learning_rate(self) -> bool:
        """Divide the learning rate, and return False if it was already at its minimum."""
        if self.learning_rate <= MIN_LEARNING_RATE:
            return False
        self.learning_rate /= LEARNING_RATE_DIVISOR
        return True

    def compute_coefficients(self, first_step: int, chunk: Chunk) -> np.ndarray:
        """Return the coefficients of a chunk that follows `first_step` steps of this fit.

        Fits with equal settings share one array, which a GPU then uploads once.
        """
        if chunk.rows_per_weight is not None or callable(self._config.schedule):
            return self._compute_coefficients(first_step, chunk)
        settings = (
            self._config,
            self._warmup_steps,
            self._schedule,
            self.progress,
            self.learning_rate,
        )
        compute = partial(self._compute_coefficients, first_step, chunk)
        return _SHARED_COEFFICIENTS.get((settings, first_step, chunk.step_count), compute)

    def _compute_coefficients(self, first_step: int, chunk: Chunk) -> np.ndarray:
        config, rate, step_count = self._config, self.learning_rate, chunk.step_count
        constants = config.loss_scale, rate, config.l2, rate * config.weight_decay
        coefficients = chunk.factors * np.array(constants, np.float64)
        if config.schedule != "constant":
            steps = np.arange(first_step, first_step + step_count)
            coefficients[:, 1::2] *= self._compute_multipliers(steps)[:, None]
        global_step = self.progress.step_count + first_step
        if global_step < self._warmup_steps:
            ramp = (global_step + 1 + np.arange(step_count)) / self._warmup_steps
            coefficients[:, 1::2] *= np.minimum(ramp, 1)[:, None]
        if global_step < self._bias_corrected_steps:
            page, start = divmod(global_step, MAX_CHUNK_STEPS)
            betas = config.optimizer.beta1, config.optimizer.beta2
            coefficients[:, 1] *= _compute_bias_corrections(*betas, page)[start:][:step_count]
        return coefficients

    def _compute_multipliers(self, steps: np.ndarray) -> np.ndarray:
        config, progress, (row_count, _, epoch_steps, _) = (
            self._config,
            self.progress,
            self._schedule,
        )
        if callable(config.schedule):
            return _call_schedule(config.schedule, steps + progress.step_count)
        if config.schedule == "invscaling":
            return (progress.row_count + steps // epoch_steps * row_count + 1.0) ** -config.power
        positions = steps
        length: int | np.ndarray = self._cycle_steps
        if config.cycle_epochs:
            positions = (steps + progress.epoch_count * epoch_steps) % length
        if self._warmup_steps:  # the decay starts where the warm-up ends
            cycle_starts = progress.step_count + steps - positions
            delays = np.clip(self._warmup_steps - cycle_starts, 0, length - 1)
            positions, length = np.maximum(positions - delays, 0), length - delays
        if config.schedule == "linear":
            return 1 - positions / length
        return 0.5 + 0.5 * np.cos(positions * (np.pi / length))


def _call_schedule(function: ScheduleFunction, steps: np.ndarray) -> np.ndarray:
    multipliers = list(map(function, steps.tolist()))
    for step, multiplier in zip(steps.tolist(), multipliers, strict=True):
        is_number = isinstance(multiplier, float | Real) or getattr(multiplier, "shape", 0) == ()
        if not (is_number and 0 <= multiplier < math.inf):
            raise InputError(
                f"`schedule` must return a finite number >= 0, got {multiplier!r} at step {step}"
            )
    return np.array(multipliers, np.float64)


@lru_cache(maxsize=8)
def _compute_bias_corrections(beta1: float, beta2: float, page: int) -> np.ndarray:
    """Cover two pages of MAX_CHUNK_STEPS steps, which hold any chunk that starts in the first."""
    steps = np.arange(page * MAX_CHUNK_STEPS, (page + 2) * MAX_CHUNK_STEPS) + 1.0
    correction1, correction2 = (
        -np.expm1(steps * (math.log(beta) if beta else -math.inf)) for beta in (beta1, beta2)
    )
    return np.sqrt(correction2) / correction1
