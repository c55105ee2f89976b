"""Metrics over all thresholds of one class's scores: ROC AUC, average precision and cost."""

from typing import Literal

import numpy as np


class ScoreDistribution:
    """The sorted scores of some rows, with their cumulative weights."""

    def __init__(self, scores: np.ndarray, weights: np.ndarray | None) -> None:
        if weights is None:
            self.scores, self.weights = np.sort(scores), np.ones(len(scores))
        else:
            order = scores.argsort()
            self.scores, self.weights = scores[order], weights[order]
        self._cumulative_weights = np.concatenate([[0], self.weights.cumsum()])
        self.total_weight = float(self._cumulative_weights[-1])

    def sum_weights_below(self, limits: np.ndarray, side: Literal["left", "right"]) -> np.ndarray:
        """For each limit, the weight of the scores < it ("left") or <= it ("right")."""
        return self._cumulative_weights[self.scores.searchsorted(limits, side)]


def split_scores(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray | None
) -> tuple[ScoreDistribution, ScoreDistribution]:
    """The distributions of the positive rows and of the negative rows."""
    positives, negatives = (
        ScoreDistribution(scores[mask], None if weights is None else weights[mask])
        for mask in (is_positive, ~is_positive)
    )
    return positives, negatives


def compute_roc_auc(positives: ScoreDistribution, negatives: ScoreDistribution) -> float | None:
    """The probability that a positive row has the higher score of a pair; a tie counts half."""
    if not (positives.total_weight and negatives.total_weight):
        return None
    lower = negatives.sum_weights_below(positives.scores, "left")
    lower_or_equal = negatives.sum_weights_below(positives.scores, "right")
    mean = np.average(lower + lower_or_equal, weights=positives.weights) / 2
    return float(mean / negatives.total_weight)


def compute_average_precision(
    positives: ScoreDistribution, negatives: ScoreDistribution
) -> float | None:
    """The mean, over the positive rows, of the precision at that row's score."""
    if not positives.total_weight:
        return None
    true_positives, false_positives = (
        rows.total_weight - rows.sum_weights_below(positives.scores, "left")
        for rows in (positives, negatives)
    )
    true_positives = np.maximum(true_positives, positives.weights)  # despite cancellation
    precisions = true_positives / (true_positives + false_positives)
    return float(np.average(precisions, weights=positives.weights))


def find_min_cost_threshold(
    positives: ScoreDistribution,
    negatives: ScoreDistribution,
    false_positive_cost: float,
    false_negative_cost: float,
) -> float:
    """The threshold in [0, 1) of least total cost, if scores above it are predicted positive."""
    scores = np.concatenate(
        [np.zeros(1, positives.scores.dtype), positives.scores, negatives.scores]
    )
    limits = np.unique(scores[scores < 1])
    false_negatives = positives.sum_weights_below(limits, "right")
    false_positives = negatives.total_weight - negatives.sum_weights_below(limits, "right")
    costs = false_positive_cost * false_positives + false_negative_cost * false_negatives
    index = int(costs.argmin())
    lower, upper = limits[index], np.append(limits, limits.dtype.type(1))[index + 1]
    # Every value in [lower, upper) gives the same predictions, so return a short decimal.
    midpoint = (float(lower) + float(upper)) / 2
    candidates = (round(midpoint, digits) for digits in range(1, 18))
    return next((value for value in candidates if lower < value < upper), float(lower))
