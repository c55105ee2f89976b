"""The settings of a fit, other than the network and the data, with their range checks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral, Real

from mlp_accel.core.optimizer import Optimizer
from mlp_accel.errors import InputError
from mlp_accel.serialization.pickling import VersionedState, export_class
from mlp_accel.utils.checks import (
    check_boolean,
    check_choice,
    check_integer,
    check_number,
    suggest_constructor_keywords,
)
from mlp_accel.utils.integers import ceil_div

SCHEDULES = ("constant", "cosine", "linear")
MONITORS = ("validation_loss", "validation_accuracy", "loss")

# Maps a step, counted from 0, to the factor by which the learning rate is multiplied.
type ScheduleFunction = Callable[[int], float]


@export_class
@suggest_constructor_keywords
@dataclass(frozen=True)
class Stopping(VersionedState):
    """An early-stopping rule.

    Training stops after more than `patience` consecutive epochs in which the monitored value
    does not improve on its best by `tolerance`.

    Parameters
    ----------
    patience : int, default=10
        The number of consecutive epochs without improvement that are allowed.
    tolerance : float, default=0.0
        The minimum change of the monitored value that counts as an improvement.
    monitor : {"validation_loss", "validation_accuracy", "loss"}, default="validation_loss"
        The monitored value. A validation monitor requires validation rows, and restores the
        weights of the best epoch. "validation_accuracy" requires a classification loss.
    ties_stall : bool, default=True
        Whether a change of exactly `tolerance` counts as no improvement.
    slows_first : bool, default=False
        Whether to divide the learning rate by 5 instead of stopping, until it is at most 1e-6.
    """

    patience: int = 10
    tolerance: float = 0.0
    monitor: str = "validation_loss"
    ties_stall: bool = True
    slows_first: bool = False

    def __post_init__(self) -> None:
        check_integer("patience", self.patience, minimum=0)
        check_number("tolerance", self.tolerance)
        check_choice("monitor", self.monitor, MONITORS)
        check_boolean("ties_stall", self.ties_stall)
        check_boolean("slows_first", self.slows_first)

    @property
    def uses_validation(self) -> bool:
        """Whether the monitored value is measured on validation rows."""
        return self.monitor != "loss"


@dataclass(frozen=True)
class TrainingConfig:
    """How to train a network. Exactly one of `epochs` and `iterations` is required.

    An epoch ends with a short batch. With `iterations`, every batch is full, and may span two
    passes over the rows.
    """

    epochs: int | None = None
    iterations: int | None = None
    batch_size: int | None = None  # None, or more than the row count: all rows
    optimizer: Optimizer = field(default_factory=Optimizer)
    learning_rate: float = 0.001  # applies to the batch's mean gradient
    schedule: str | ScheduleFunction = "constant"  # one of SCHEDULES, or "invscaling"
    warmup: float = 0  # of the linear warm-up: a number of steps, or a fraction of all steps
    cycle_epochs: int | None = None  # the schedule's length, if it spans several resumed fits
    power: float = 0.5  # "invscaling" divides an epoch's rate by (rows seen + 1) ** power
    l2: float = 0.0  # adds l2 / 2 times the squared weights to the batch's summed loss
    weight_decay: float = 0.0  # each step multiplies the weights by 1 - rate * weight_decay
    stopping: Stopping | None = None
    shuffle: bool = True
    loss_scale: float = 1.0  # multiplies the loss and its gradient
    report_scale: float = 1.0  # multiplies the history's losses, but not the gradient
    max_term: float = math.inf  # caps each output's term of the history's training loss
    # Training has diverged if an epoch's loss exceeds the untrained network's by this factor.
    max_loss_growth: float | None = 1000.0

    def __post_init__(self) -> None:
        if (self.epochs is None) == (self.iterations is None):
            raise InputError("pass exactly one of `epochs` and `iterations`")
        for name in ("epochs", "iterations", "batch_size"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name))
        check_number("learning_rate", self.learning_rate, allow_zero=False)
        if not callable(self.schedule):
            check_choice("schedule", self.schedule, (*SCHEDULES, "invscaling"))
        _check_warmup(self.warmup)
        for name in ("power", "l2", "weight_decay"):
            check_number(name, getattr(self, name))
        if not isinstance(self.stopping, Stopping | None):
            raise InputError(
                f"`stopping` must be None or a rule such as Stopping(patience=10), "
                f"got {self.stopping!r}"
            )
        check_boolean("shuffle", self.shuffle)

    def check_monitor(self, is_classifier: bool) -> None:
        """Reject a stopping rule on accuracy for a loss that defines none."""
        if self.stopping and self.stopping.monitor == "validation_accuracy" and not is_classifier:
            raise InputError(
                '`monitor="validation_accuracy"` requires a classification loss; '
                'pass `monitor="validation_loss"` for a regression'
            )

    def get_batch_size(self, row_count: int) -> int:
        return int(min(self.batch_size or row_count, row_count))

    def count_steps_per_epoch(self, row_count: int) -> int:
        return ceil_div(row_count, self.get_batch_size(row_count))

    def count_steps(self, row_count: int) -> int:
        if self.epochs is None:
            return int(self.iterations or 0)
        return int(self.epochs) * self.count_steps_per_epoch(row_count)


def _check_warmup(warmup: object) -> None:
    limit = math.inf if isinstance(warmup, Integral) else 1
    if isinstance(warmup, bool) or not (isinstance(warmup, Real) and 0 <= float(warmup) < limit):
        raise InputError(
            f"`warmup` must be an integer number of steps or a fraction in [0, 1), got {warmup!r}"
        )
