"""Detection of a non-finite or exploding loss."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlp_accel.errors import DivergenceError

from .history import History


class Divergence(NamedTuple):
    iteration: int
    symptom: str

    def create_error(self) -> DivergenceError:
        return DivergenceError(
            f"training diverged at iteration {self.iteration}: {self.symptom}; "
            "lower the learning rate or scale the inputs"
        )


class DivergenceDetector:
    """Finds a non-finite step loss, or an epoch loss of `max_growth` times the initial loss."""

    def __init__(self, max_growth: float | None) -> None:
        self._max_growth = math.inf if max_growth is None else max_growth
        self._loss_limit: float | None = None

    def check_steps(self, first_step: int, step_losses: np.ndarray) -> Divergence | None:
        is_finite = np.isfinite(step_losses)
        if is_finite.all():
            return None
        return Divergence(first_step + int(is_finite.argmin()) + 1, "the loss is not finite")

    def check_epochs(
        self, history: History, first_epoch: int, compute_initial_loss: Callable[[], float]
    ) -> Divergence | None:
        """`compute_initial_loss` costs a pass over the rows, so it is called only on suspicion."""
        if self._max_growth == math.inf:
            return None
        losses = history.loss[first_epoch:]
        if not max(losses, default=0) > self._max_growth:
            return None
        if self._loss_limit is None:
            self._loss_limit = self._max_growth * max(compute_initial_loss(), 1.0)
        for iteration, loss in zip(history.iteration[first_epoch:], losses, strict=True):
            if loss > self._loss_limit:
                return Divergence(iteration, f"the loss grew to {loss:.3g}")
        return None
