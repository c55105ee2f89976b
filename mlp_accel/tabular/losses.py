"""Chooses the loss and the number of outputs for a target."""

from typing import NamedTuple

import numpy as np

from mlp_accel.core.loss import CLASSIFICATION_LOSSES, LossSpec
from mlp_accel.errors import InputError

from .options import REGRESSION_LOSSES, Options
from .training_rows import RowSubset

# For each task, the default comes first.
TASK_LOSSES = {
    "classification": CLASSIFICATION_LOSSES,
    "multilabel": ("sigmoid",),
    "regression": REGRESSION_LOSSES,
}
# Above this skewness, squared error is dominated by the largest targets and predicts negative
# values for the small ones. The Poisson loss also estimates the mean, through a logarithm.
MIN_POISSON_SKEWNESS = 2.0
MIN_POISSON_VARIATION = 0.25  # deviation over mean; a target far from 0 needs centering instead


class OutputLayer(NamedTuple):
    loss: LossSpec
    width: int


def choose_loss(rows: RowSubset, holdout: RowSubset | None, options: Options) -> OutputLayer:
    target = rows.dataset.schema.target
    valid_names = TASK_LOSSES[target.task]
    name = options.loss_name or valid_names[0]
    if name not in valid_names:
        raise InputError(
            f'`loss="{name}"` does not suit a {target.task} target; '
            f"choose from {', '.join(valid_names)}, or change `task`"
        )
    if options.loss is None and target.task == "regression" and _suits_poisson(rows, holdout):
        name = "poisson"
    loss = LossSpec(name, options.quantiles)
    if name == "sigmoid" and len(target.classes) == 2:
        return OutputLayer(loss, 1)
    return OutputLayer(loss, len(target.classes or target.names) * loss.outputs_per_target)


def _suits_poisson(rows: RowSubset, holdout: RowSubset | None) -> bool:
    labels = rows.labels
    return bool(
        labels.min() >= 0
        and (holdout is None or holdout.labels.min() >= 0)
        and compute_skewness(labels).max() > MIN_POISSON_SKEWNESS
        and (labels.std(axis=0) > MIN_POISSON_VARIATION * labels.mean(axis=0)).all()
    )


def compute_skewness(labels: np.ndarray) -> np.ndarray:
    """Of each column; 0 for a constant one."""
    spread = labels.std(axis=0)
    return (((labels - labels.mean(axis=0)) / np.where(spread > 0, spread, 1)) ** 3).mean(axis=0)


def compute_constant_outputs(
    targets: np.ndarray, weights: np.ndarray | None, output_layer: OutputLayer
) -> np.ndarray:
    """The constant outputs of least loss: class frequencies, means, or quantiles."""
    loss, width = output_layer
    if targets.ndim == 1:
        counts = np.bincount(targets, weights, max(width, 2))
        return (counts / counts.sum())[-width:]
    if loss.name in ("quantile", "absolute_error"):
        levels = loss.constants or (0.5,)
        return np.quantile(targets, levels, 0, method="inverted_cdf", weights=weights).T.ravel()
    means: np.ndarray = np.average(targets, axis=0, weights=weights)
    if loss.name == "gaussian":
        variances = np.average((targets - means) ** 2, axis=0, weights=weights)
        return np.column_stack([means, variances]).ravel()
    return means
