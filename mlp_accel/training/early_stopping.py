"""The state of a `Stopping` rule during a fit."""

import math
from operator import add, neg

import numpy as np

from mlp_accel.kernels.stopping import apply_stopping_rule

from .config import Stopping
from .history import History


class EarlyStopping:
    """Applies a `Stopping` rule to a growing history. A higher score is better."""

    def __init__(self, rule: Stopping, score_factors: tuple[float, ...] | None = None) -> None:
        self.rule = rule
        self.score_factors = score_factors  # see `Recorder.get_score_factors`
        self.best_score = -math.inf
        self.best_epoch: int | None = None  # an index into the history
        self.bad_epoch_count = 0

    @property
    def min_epochs_until_stop(self) -> int:
        return max(1, int(self.rule.patience) + 1 - self.bad_epoch_count)

    def update(self, history: History, first_epoch: int) -> bool:
        """Process the epochs from `first_epoch` on, and return whether the last ends training."""
        scores, rule = self._get_scores(history, first_epoch), self.rule
        self.best_score, self.bad_epoch_count, best_index = apply_stopping_rule(
            scores, self.best_score, self.bad_epoch_count, rule.tolerance, rule.ties_stall
        )
        if best_index >= 0:
            self.best_epoch = first_epoch + best_index
        return bool(scores) and self.bad_epoch_count > rule.patience

    def create_exit_state(self) -> np.ndarray:
        """Return `EarlyExit.state`, in the order that kernels/stopping.py defines."""
        assert self.score_factors is not None
        counters = self.best_score, self.bad_epoch_count, self.rule.patience, self.rule.tolerance
        return np.array(counters + self.score_factors, np.float64)

    def _get_scores(self, history: History, first_epoch: int) -> list[float]:
        if self.rule.monitor == "validation_accuracy":
            return history.validation_accuracy[first_epoch:]
        if self.rule.monitor == "validation_loss":
            return list(map(neg, history.validation_loss[first_epoch:]))
        return list(map(neg, map(add, history.loss[first_epoch:], history.penalty[first_epoch:])))
