"""Combines sample weights and class weights into the weights of the training loss."""

from collections.abc import Mapping

import numpy as np

from mlp_accel.errors import InputError

from .training_rows import RowSubset


class LossWeights:
    """Weights any rows as the training rows are weighted, whose mean weight is 1."""

    def __init__(self, training: RowSubset, class_weight: str | Mapping[str, float] | None) -> None:
        self._class_weights = None
        if class_weight is not None:
            self._class_weights = _compute_class_weights(training, class_weight)
        self._scale = 1.0
        if (weights := self.compute(training)) is not None:
            self._scale = 1 / weights.mean()

    def compute(self, rows: RowSubset) -> np.ndarray | None:
        """None if all rows have the same weight."""
        weights = rows.sample_weights
        if self._class_weights is not None:
            weights = self._class_weights[rows.labels] * (1 if weights is None else weights)
        return None if weights is None else weights * self._scale


def _compute_class_weights(rows: RowSubset, class_weight: str | Mapping[str, float]) -> np.ndarray:
    target = rows.dataset.schema.target
    if target.task != "classification":
        raise InputError(f"`class_weight` does not suit a {target.task} target; use `weight`")
    if isinstance(class_weight, str):  # "balanced"
        totals = np.bincount(rows.labels, rows.sample_weights, len(target.classes))
        return 1 / np.where(totals > 0, totals, totals.mean())
    weights = np.ones(len(target.classes))
    for label, weight in class_weight.items():
        code = target.vocabulary.get_code(label)
        if code < 0:
            names = ", ".join(map(repr, target.classes[:10]))
            raise InputError(f"`class_weight` names {label!r}, but the classes include {names}")
        weights[code] = weight
    return weights
