"""Calibrates and weights trained networks by their out-of-fold outputs.

The networks of fold k get the calibration and weights that were fitted on the other folds. So
their score on fold k, which is the reported validation, is not inflated by that fit.
"""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple, Self

import numpy as np

from .calibration import Calibration, fit_calibration
from .ensemble import compute_weighted_mean
from .metrics import MIN_OUTPUT, compute_row_losses
from .problem import TabularProblem
from .runner import FoldNetwork

MAX_FOLD_VALUES = 2**16  # rows x outputs that are used of each fold
MAX_OTHER_FOLDS = 20  # bounds the time for an ensemble with hundreds of folds
WEIGHT_STEPS = 4  # of the greedy weighting, for each recipe


class OutOfFold(NamedTuple):
    """Validation rows, and the outputs for them of networks that did not train on them."""

    outputs: np.ndarray  # (recipes, checkpoints, rows, outputs)
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_networks(cls, problem: TabularProblem, networks: Sequence[FoldNetwork]) -> Self:
        """The networks have one fold, which has validation rows."""
        rows = problem.rows.get_validation_rows(networks[0].fold)
        assert rows
        stride = 1 + rows.row_count * problem.output_width // MAX_FOLD_VALUES
        rows = rows.select(slice(None, None, stride))
        weights = problem.weights.compute(rows)
        return cls(
            np.array(
                [[problem.predict_outputs([m], rows) for m in n.checkpoints] for n in networks]
            ),
            problem.encoding.transform_targets(rows.labels),
            np.ones(rows.row_count) if weights is None else weights,
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        outputs, targets, weights = zip(*parts, strict=True)
        return cls(
            np.concatenate(outputs, axis=2), np.concatenate(targets), np.concatenate(weights)
        )


class _Choice(NamedTuple):
    checkpoint_index: int
    calibration: Calibration | None
    outputs: np.ndarray
    loss: float


class Blender:
    """Chooses a checkpoint and a calibration for each recipe, and compares mixtures of them.

    The last epoch can beat the best one after calibration, if it was merely overconfident.
    """

    def __init__(self, problem: TabularProblem, sample: OutOfFold) -> None:
        self._targets, self._row_weights, self._loss = sample.targets, sample.weights, problem.loss
        self._is_classifier = problem.recipe.spec.is_classifier
        self._choices = [
            min(map(self._calibrate, count(), checkpoints), key=lambda choice: choice.loss)
            for checkpoints in sample.outputs
        ]
        self._outputs = np.array([self._select_scored_outputs(c.outputs) for c in self._choices])

    def select_greedily(self, step_count: int, start_with_all: bool = False) -> list[int]:
        """Repeatedly add to the mixture the recipe that lowers its loss most, with replacement."""
        indices = list(range(len(self._outputs))) if start_with_all else []
        for _ in range(step_count):
            indices.append(int(self._compute_extended_losses(indices).argmin()))
        return indices

    def select_distinct(self, recipe_count: int) -> list[int]:
        """As `select_greedily`, without replacement."""
        indices: list[int] = []
        for _ in range(min(recipe_count, len(self._outputs))):
            losses = self._compute_extended_losses(indices)
            losses[indices] = np.inf
            indices.append(int(losses.argmin()))
        return indices

    def compute_weights(self) -> np.ndarray:
        recipe_count = len(self._outputs)
        step_count = WEIGHT_STEPS * recipe_count if recipe_count > 1 else 0
        counts = np.bincount(self.select_greedily(step_count, start_with_all=True))
        return np.asarray(counts / counts.sum())

    def apply(self, networks: Sequence[FoldNetwork], weights: np.ndarray) -> list[FoldNetwork]:
        """Calibrate and weight one network of each recipe."""
        blended, mixture_calibration = [], self._calibrate_mixture(weights)
        for network, choice, weight in zip(networks, self._choices, weights, strict=True):
            member = network.checkpoints[choice.checkpoint_index]
            for calibration in filter(None, (choice.calibration, mixture_calibration)):
                member = calibration.apply_to_member(member)
            blended.append(network._replace(member=member._replace(weight=float(weight))))
        return blended

    def _compute_extended_losses(self, indices: list[int]) -> np.ndarray:
        """For each recipe, the loss of the mean of it and the recipes at `indices`."""
        total, size = self._outputs[indices].sum(axis=0), len(indices) + 1
        return np.array([self._compute_loss((total + outputs) / size) for outputs in self._outputs])

    def _calibrate_mixture(self, weights: np.ndarray) -> Calibration | None:
        """The mean of calibrated probabilities is underconfident."""
        if not self._is_classifier or len(weights) == 1:
            return None
        outputs = compute_weighted_mean([c.outputs for c in self._choices], weights.tolist())
        return fit_calibration(outputs, self._targets, self._row_weights, self._loss.name)

    def _calibrate(self, checkpoint_index: int, outputs: np.ndarray) -> _Choice:
        name, calibration = self._loss.name, None
        if self._is_classifier:
            calibration = fit_calibration(outputs, self._targets, self._row_weights, name)
            outputs = calibration.apply_to_outputs(outputs, name)
        loss = self._compute_loss(self._select_scored_outputs(outputs))
        return _Choice(checkpoint_index, calibration, outputs, loss)

    def _select_scored_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """The softmax loss depends only on the probability of the label."""
        if self._loss.name == "softmax":
            return np.asarray(outputs[np.arange(len(outputs)), self._targets])
        return outputs

    def _compute_loss(self, outputs: np.ndarray) -> float:
        if self._loss.name == "softmax":
            return float(-np.log(np.maximum(outputs, MIN_OUTPUT)) @ self._row_weights)
        return float(compute_row_losses(outputs, self._targets, self._loss) @ self._row_weights)


def blend_networks(problem: TabularProblem, networks: Sequence[FoldNetwork]) -> list[FoldNetwork]:
    """`networks` has each recipe on each fold. The result is in the order of the folds."""
    recipe = networks[0].recipe
    networks = sorted(networks, key=lambda network: network.fold)
    by_fold = [
        [network for network in networks if network.fold == fold]
        for fold in range(problem.rows.model_count)
    ]
    is_calibrated = recipe.spec.is_classifier and (len(networks) > 1 or recipe.label_smoothing > 0)
    has_choices = len(by_fold[0]) > 1 or networks[0].last_member is not None
    if not (recipe.config.stopping and (is_calibrated or has_choices)) and len(by_fold[0]) == 1:
        return networks
    samples = {
        fold: OutOfFold.from_networks(problem, fold_networks)
        for fold, fold_networks in enumerate(by_fold)
        if problem.rows.get_validation_rows(fold)
    }
    blended = []
    for fold, fold_networks in enumerate(by_fold):
        others = [sample for other, sample in samples.items() if other != fold]
        blender = Blender(
            problem, OutOfFold.concatenate(others[:MAX_OTHER_FOLDS] or [*samples.values()])
        )
        blended += blender.apply(fold_networks, blender.compute_weights())
    return blended
