"""Label smoothing, and the calibration of a classifier's probabilities on validation rows."""

from typing import NamedTuple

import numpy as np

from mlp_accel.core.spec import NetworkSpec

from .ensemble import Member

MIN_PROBABILITY = 1e-30
INVERSE_TEMPERATURE_RANGE = 0.1, 4.0
BIAS_PENALTY = 2.0  # an L2 penalty on the summed loss, which keeps the biases of rare classes small
NEWTON_STEPS = 10


class Calibration(NamedTuple):
    """The logits become `inverse_temperature * logits + biases`."""

    inverse_temperature: float
    biases: np.ndarray

    def apply_to_member(self, member: Member) -> Member:
        """Multiply the calibration into the output layer."""
        parameters = member.parameters.copy()
        weights, biases = (info.view(parameters) for info in member.spec.layers[-1].parameters)
        weights *= self.inverse_temperature
        biases[:] = biases * self.inverse_temperature + self.biases
        return member._replace(parameters=parameters)

    def apply_to_outputs(self, outputs: np.ndarray, loss: str) -> np.ndarray:
        logits = _compute_logits(outputs, loss) * self.inverse_temperature
        if loss == "sigmoid":
            return _compute_softmax(logits)[1].reshape(outputs.shape)
        return _compute_softmax(logits + self.biases[:, None]).T


def smooth_labels(labels: np.ndarray, smoothing: float, spec: NetworkSpec) -> np.ndarray:
    """Spread `smoothing` over the classes by their frequencies, which inflates none of them."""
    frequencies = np.bincount(labels, minlength=spec.output_width) / len(labels)
    targets = np.tile((smoothing * frequencies).astype(spec.dtype), (len(labels), 1))
    targets[np.arange(len(labels)), labels] += 1 - smoothing
    return targets


def fit_calibration(
    outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, loss: str
) -> Calibration:
    """Minimize the log loss of validation rows, whose `weights` have a mean of about 1.

    Sigmoid outputs are pooled as one binary problem, and get no biases.
    """
    logits = _compute_logits(outputs, loss)
    if loss == "sigmoid":
        if labels.ndim == 1 and outputs.shape[1] > 1:
            labels = labels[:, None] == np.arange(outputs.shape[1])
        labels, weights = labels.ravel().astype(int), np.repeat(weights, outputs.shape[1])
    class_counts = np.bincount(labels, weights, len(logits))
    # One extra row with a uniform label keeps a few rows without errors from implying certainty.
    label_logit = logits[labels, np.arange(len(labels))] @ weights + logits.mean()
    label_logit *= weights.sum() / (weights.sum() + 1)
    factor, biases = 1.0, np.zeros(len(logits))
    for _ in range(NEWTON_STEPS):
        probabilities = _compute_softmax(factor * logits + biases[:, None])
        means = (probabilities * logits).sum(axis=0)
        curvature = (probabilities * (logits - means) ** 2).sum(axis=0) @ weights
        step = (label_logit - means @ weights) / max(curvature, 1e-9)
        factor = float(np.clip(factor + step, factor / 1.5, factor * 1.5))
        factor = float(np.clip(factor, *INVERSE_TEMPERATURE_RANGE))
        if loss == "softmax":
            expected_counts = _compute_softmax(factor * logits + biases[:, None]) @ weights
            gradient = expected_counts - class_counts + BIAS_PENALTY * biases
            biases -= gradient / (np.maximum(expected_counts, class_counts) + BIAS_PENALTY)
    return Calibration(factor, biases if loss == "softmax" else np.zeros(outputs.shape[1]))


def _compute_logits(outputs: np.ndarray, loss: str) -> np.ndarray:
    """(classes, rows), in which order NumPy reduces over few classes fastest."""
    probabilities = np.ascontiguousarray(outputs.T, np.float64)
    if loss == "sigmoid":
        resolution = np.finfo(outputs.dtype).epsneg
        probabilities = np.stack([np.maximum(1 - outputs.ravel(), resolution), outputs.ravel()])
    logits = np.log(np.maximum(probabilities, MIN_PROBABILITY), dtype=np.float64)
    return logits - logits.max(axis=0)


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(axis=0))
    return exponentials / exponentials.sum(axis=0)
