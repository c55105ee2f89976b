"""Losses and streaming scores. `outputs` are the networks' mean outputs, after the loss's link."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mlp_accel.core.loss import LossSpec
from mlp_accel.kernels.formulas import LOSSES

from .encoding import Encoding
from .io.schema import Target

MIN_OUTPUT = 1e-30  # the lower bound on a probability or rate before its logarithm is taken
NEGATIVE_LABELS = frozenset({"0", "f", "false", "n", "neg", "negative", "no", "none", "normal"})
MAX_MINORITY_FRACTION = 1 / 3
LOW_RECALL = 0.25


def compute_class_probabilities(outputs: np.ndarray, target: Target, loss_name: str) -> np.ndarray:
    """One-vs-all outputs are normalized to sum to 1; multi-label outputs are unchanged."""
    if loss_name == "softmax" or target.task == "multilabel":
        return outputs
    if outputs.shape[1] < len(target.classes):
        return np.hstack([1 - outputs, outputs])
    outputs = np.maximum(outputs, MIN_OUTPUT)
    return outputs / outputs.sum(axis=1, keepdims=True)


def select_point_outputs(outputs: np.ndarray, loss: LossSpec) -> np.ndarray:
    """One output for each target: a Gaussian's mean, or the quantile nearest to the median."""
    distances = [abs(level - 0.5) for level in loss.constants if loss.name == "quantile"]
    return outputs[:, int(np.argmin(distances or [0])) :: loss.outputs_per_target]


def compute_row_losses(outputs: np.ndarray, targets: np.ndarray, loss: LossSpec) -> np.ndarray:
    """The training loss of each row, at the logits that would give these outputs."""
    logits = outputs.astype(np.float64)
    if loss.name in ("softmax", "sigmoid", "poisson", "gamma"):
        logits = np.log(np.maximum(logits, MIN_OUTPUT))
    if loss.name == "sigmoid":
        resolution = np.finfo(outputs.dtype).epsneg
        logits -= np.log(np.maximum(1 - outputs.astype(np.float64), resolution))
    if targets.ndim == 1:
        targets = targets[:, None] == (np.arange(logits.shape[1]) if logits.shape[1] > 1 else 1)
    elif loss.name in ("poisson", "gamma"):  # new rows may have targets that training rejects
        targets = np.maximum(targets, MIN_OUTPUT)
    extras = [np.resize(loss.constants, logits.shape[1])] if loss.constants else []
    if loss.name == "gaussian":
        logits[:, 1::2] = np.log(np.maximum(logits[:, 1::2], MIN_OUTPUT))
        extras.append(logits[:, np.arange(logits.shape[1]) ^ 1])
    targets = np.repeat(targets, loss.outputs_per_target, axis=1)
    return np.asarray(LOSSES[loss.name].loss(np, logits, targets, *extras)).sum(axis=1)


def choose_positive_index(target: Target, training_labels: np.ndarray) -> int | None:
    """The index of the positive class, or None unless there are two classes.

    It is the second, unless the first is a clear minority and a word such as "fraud".
    """
    if len(target.classes) != 2:
        return None
    first = target.classes[0]
    is_word = isinstance(first, str) and first.casefold() not in NEGATIVE_LABELS
    return 0 if is_word and np.mean(training_labels == 0) < MAX_MINORITY_FRACTION else 1


def describe_missed_positives(summary: Mapping[str, Any]) -> str | None:
    """A warning for a two-class model whose accuracy conceals a low validation recall."""
    scores = summary["validation"] or summary["train"]
    recall = scores.get("positive_recall")
    if recall is None or recall >= LOW_RECALL:
        return None
    return (
        f"The model finds {recall:.1%} of the {scores['positive_count']:,} rows of class "
        f"{scores['positive_class']!r}. To find more, choose a `threshold` when you evaluate and "
        'predict, or train with `class_weight="balanced"`.'
    )


class ScoreAccumulator:
    """Accumulates the loss, and the accuracy or RMSE, over batches in constant memory.

    With a `positive_index`, it also accumulates the precision and recall of that class.
    """

    def __init__(
        self, target: Target, loss: LossSpec, encoding: Encoding, positive_index: int | None = None
    ) -> None:
        self._target, self._loss, self._encoding = target, loss, encoding
        self._positive_index = positive_index
        self._row_count = self._positive_count = 0
        self._weight_sum = self._loss_sum = self._correct_sum = self._squared_error_sum = 0.0
        self._confusion = np.zeros((2, 2))  # weights, by actual and predicted class

    def add(
        self, outputs: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray | None = None
    ) -> None:
        weights = np.ones(len(labels)) if sample_weights is None else sample_weights
        self._row_count += len(labels)
        self._weight_sum += float(weights.sum())
        targets = self._encoding.transform_targets(labels)
        self._loss_sum += float((compute_row_losses(outputs, targets, self._loss) * weights).sum())
        if self._target.task == "regression":
            outputs = select_point_outputs(outputs, self._loss)
            errors = self._encoding.inverse_transform_targets(outputs) - labels
            self._squared_error_sum += float(((errors**2).mean(axis=1) * weights).sum())
        elif self._target.task == "multilabel":
            self._correct_sum += float(weights[((outputs > 0.5) == labels).all(axis=1)].sum())
        else:
            probabilities = compute_class_probabilities(outputs, self._target, self._loss.name)
            predicted = probabilities.argmax(axis=1)
            self._correct_sum += float(weights[predicted == labels].sum())
            if self._positive_index is not None:
                self._positive_count += int((labels == self._positive_index).sum())
                self._confusion += np.bincount(labels * 2 + predicted, weights, 4).reshape(2, 2)

    def summarize(self) -> dict[str, Any]:
        scores = {"rows": self._row_count, "loss": self._loss_sum / self._weight_sum}
        if self._target.task == "regression":
            return scores | {"rmse": (self._squared_error_sum / self._weight_sum) ** 0.5}
        scores["accuracy"] = self._correct_sum / self._weight_sum
        if (index := self._positive_index) is None:
            return scores
        true_positives = float(self._confusion[index, index])
        actual, predicted = (float(self._confusion.sum(axis)[index]) for axis in (1, 0))
        return scores | {
            "positive_class": self._target.classes[index],
            "positive_count": self._positive_count,
            "positive_precision": true_positives / predicted if predicted else 0.0,
            "positive_recall": true_positives / actual if actual else None,
        }
