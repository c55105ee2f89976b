"""Computes the full report of metrics from a model's outputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlp_accel.core.loss import LossSpec

from .encoding import Encoding
from .io.schema import Target
from .metrics import ScoreAccumulator
from .output_decoder import OutputDecoder
from .score_curves import (
    compute_average_precision,
    compute_roc_auc,
    find_min_cost_threshold,
    split_scores,
)

MAX_CONFUSION_CLASSES = 1000
CHUNK_VALUES = 2**20  # bounds the float64 temporaries of the loss


@dataclass(frozen=True)
class Evaluator:
    """`threshold` is that of `Model.predict`, and `costs` that of `Model.evaluate`."""

    target: Target
    loss: LossSpec
    encoding: Encoding
    positive_index: int | None = None  # required with two classes
    threshold: float | None = None
    costs: tuple[float, float] | None = None

    def compute_metric(
        self, metric: str, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
    ) -> float | None:
        """One entry of `compute_report`; None if these rows leave it undefined."""
        is_streamed = metric in ("loss", "rmse", "accuracy") and self.threshold is None
        compute = self.compute_scores if is_streamed else self.compute_report
        value: float | None = compute(outputs, labels, weights)[metric]
        return value

    def compute_scores(
        self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
    ) -> dict[str, Any]:
        """The row count, the loss, and the accuracy or RMSE."""
        accumulator = ScoreAccumulator(self.target, self.loss, self.encoding)
        chunk_rows = max(1, CHUNK_VALUES // outputs.shape[1])
        for start in range(0, len(labels), chunk_rows):
            rows = slice(start, start + chunk_rows)
            accumulator.add(outputs[rows], labels[rows], None if weights is None else weights[rows])
        return accumulator.summarize()

    def compute_report(
        self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
    ) -> dict[str, Any]:
        """The keys of `mlp-accel evaluate --json`, except `unlabelled`."""
        report = self.compute_scores(outputs, labels, weights)
        decoder = OutputDecoder(self.target, self.encoding, self.loss)
        if self.target.task == "regression":
            predictions = decoder.compute_point_predictions(outputs)
            return report | _compute_regression_metrics(predictions, labels, weights)
        probabilities = decoder.compute_probabilities(outputs)
        if self.target.task == "multilabel":
            predicted = decoder.compute_predictions(outputs, self.threshold)
        else:
            predicted = decoder.compute_class_indices(outputs, self.threshold)
        report |= self._compute_class_metrics(probabilities, predicted, labels, weights)
        if self.positive_index is None:
            return report
        index, confusion = self.positive_index, report["confusion_matrix"]
        report = (
            self._compute_positive_metrics(index, probabilities, labels, weights, report) | report
        )
        if self.costs:
            report |= self._compute_costs(
                self.costs, probabilities[:, 1], labels, weights, confusion
            )
        return report

    def _compute_class_metrics(
        self,
        probabilities: np.ndarray,
        predicted: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None,
    ) -> dict[str, Any]:
        """The overall values are unweighted means over the classes that occur or are predicted."""
        per_class: list[dict[str, Any]] = []
        for index, scores in enumerate(probabilities.T):
            is_actual, is_predicted = (
                values == index if values.ndim == 1 else values[:, index] == 1
                for values in (labels, predicted)
            )
            roc_auc = compute_roc_auc(*split_scores(scores, is_actual, weights))
            metrics = _compute_decision_metrics(is_actual, is_predicted, weights)
            per_class.append(metrics | {"roc_auc": roc_auc, "support": int(is_actual.sum())})
        is_correct = (predicted == labels).reshape(len(labels), -1).all(axis=1)
        report: dict[str, Any] = {"accuracy": float(np.average(is_correct, weights=weights))}
        for name in ("precision", "recall", "f1", "roc_auc"):
            values = [metrics[name] for metrics in per_class if metrics[name] is not None]
            report[name] = sum(values) / len(values) if values else None
        report["classes"] = list(self.target.classes or self.target.names)
        report["per_class"] = dict(zip(map(str, report["classes"]), per_class, strict=True))
        if 0 < (class_count := len(self.target.classes)) <= MAX_CONFUSION_CLASSES:
            counts = np.bincount(labels * class_count + predicted, weights, class_count**2)
            report["confusion_matrix"] = counts.reshape(class_count, class_count).tolist()
        return report

    def _compute_positive_metrics(
        self,
        index: int,
        probabilities: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None,
        report: dict[str, Any],
    ) -> dict[str, Any]:
        label = self.target.classes[index]
        metrics = report["per_class"][str(label)]
        distributions = split_scores(probabilities[:, index], labels == index, weights)
        return {
            "positive_class": label,
            **{f"positive_{name}": metrics[name] for name in ("precision", "recall", "f1")},
            "average_precision": compute_average_precision(*distributions),
            "threshold": 0.5 if self.threshold is None else self.threshold,
        }

    def _compute_costs(
        self,
        costs: tuple[float, float],
        second_probabilities: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None,
        confusion: list[list[float]],
    ) -> dict[str, Any]:
        # The cost of misclassifying a row of each class. A threshold always selects the second.
        class_costs = costs if self.positive_index == 1 else costs[::-1]
        distributions = split_scores(second_probabilities, labels == 1, weights)
        threshold = find_min_cost_threshold(*distributions, *class_costs)
        predicted = (second_probabilities > threshold).astype(int)
        row_costs = np.take(class_costs, labels) * (predicted != labels)
        is_actual, is_predicted = labels == self.positive_index, predicted == self.positive_index
        metrics = _compute_decision_metrics(is_actual, is_predicted, weights)
        total_cost = class_costs[0] * confusion[0][1] + class_costs[1] * confusion[1][0]
        return {
            "cost": float(total_cost / np.sum(confusion)),
            "best_threshold": threshold,
            "best_cost": float(np.average(row_costs, weights=weights)),
            "best_precision": metrics["precision"],
            "best_recall": metrics["recall"],
        }


def _compute_regression_metrics(
    predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
) -> dict[str, Any]:
    """R² is None if a target is constant."""
    errors, deviations = predictions - labels, labels - np.average(labels, 0, weights)
    r2 = None
    if np.ptp(labels, axis=0).all():
        ratios = np.average(errors**2, 0, weights) / np.average(deviations**2, 0, weights)
        r2 = float(1 - ratios.mean())
    return {"mae": float(np.average(abs(errors), 0, weights).mean()), "r2": r2}


def _compute_decision_metrics(
    is_actual: np.ndarray, is_predicted: np.ndarray, weights: np.ndarray | None
) -> dict[str, Any]:
    """Each value is None if the class neither occurs nor is predicted."""
    actual, predicted, correct = (
        float(np.count_nonzero(mask) if weights is None else weights[mask].sum())
        for mask in (is_actual, is_predicted, is_actual & is_predicted)
    )
    if not actual + predicted:
        return dict.fromkeys(("precision", "recall", "f1"))
    return {
        "precision": correct / predicted if predicted else 0.0,
        "recall": correct / actual if actual else 0.0,
        "f1": 2 * correct / (actual + predicted),
    }
