"""Converts an ensemble's mean outputs to probabilities, labels and regression values."""

import numpy as np

from mlp_accel.core.spec import LossSpec
from mlp_accel.errors import InputError
from mlp_accel.utils.checks import check_number

from .encoding import Encoding
from .io.schema import Target
from .labels import create_label_array
from .metrics import compute_class_probabilities, select_point_outputs


class OutputDecoder:
    """In regression, `predict` returns `outputs[:, output_indices] * scales + centers`.

    Attributes
    ----------
    labels : ndarray
        The classes; empty unless the task is classification.
    output_names : list of str
        A name for each column of a regression's predictions.
    has_std : bool
        Whether the model also predicts a standard deviation for each of those columns.
    """

    def __init__(self, target: Target, encoding: Encoding, loss: LossSpec) -> None:
        self._target, self._encoding, self._loss = target, encoding, loss
        self.labels = create_label_array(target.classes)
        self.has_std = loss.name == "gaussian" and not encoding.predicts_variance

        suffixes = [""]
        if loss.name == "gaussian" and encoding.predicts_variance:
            suffixes = ["", "_variance"]
        elif loss.name == "quantile" and len(loss.constants) > 1:
            suffixes = [f"_q{level:g}" for level in loss.constants]
        self.output_names = [name + suffix for name in target.names for suffix in suffixes]
        first_outputs = np.arange(len(target.names)) * loss.outputs_per_target
        self.output_indices = np.add.outer(first_outputs, range(len(suffixes))).ravel()
        self.scales = np.repeat(encoding.target_scale or [1.0] * len(target.names), len(suffixes))
        self.centers = np.repeat(encoding.target_center or [0.0] * len(target.names), len(suffixes))

    def check_threshold(self, threshold: float | None) -> None:
        if threshold is not None:
            check_number("threshold", threshold, below=1)
            if self._target.task == "regression":
                raise InputError("`threshold` does not apply to a regression model; omit it")

    def compute_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return compute_class_probabilities(outputs, self._target, self._loss.name)

    def compute_class_indices(self, outputs: np.ndarray, threshold: float | None) -> np.ndarray:
        """Indices into `labels`. `threshold` must be None unless there are two classes."""
        probabilities = self.compute_probabilities(outputs)
        if threshold is None:
            return probabilities.argmax(axis=1)
        return (probabilities[:, 1] > threshold).astype(int)

    def compute_point_predictions(self, outputs: np.ndarray) -> np.ndarray:
        """(rows, targets): a Gaussian's mean, or the quantile that is nearest to the median."""
        return self._encoding.inverse_transform_targets(select_point_outputs(outputs, self._loss))

    def compute_std(self, outputs: np.ndarray) -> np.ndarray:
        """The standard deviations of a Gaussian model, in the units of the targets."""
        return drop_single_column(np.sqrt(outputs[:, 1::2]) * (self._encoding.target_scale or 1))

    def compute_predictions(
        self, outputs: np.ndarray, threshold: float | None = None
    ) -> np.ndarray:
        """The result of `Model.predict` for these outputs."""
        if self._target.task == "regression":
            values = outputs[:, ::2] if self.has_std else outputs
            if self._encoding.target_scale:
                values = values * self.scales + self.centers
            return drop_single_column(self._encoding.clip_targets(values))
        class_count = len(self.labels)
        if class_count == 2 or (class_count and threshold is None):
            return self.labels.take(self.compute_class_indices(outputs, threshold))
        return (outputs > (0.5 if threshold is None else threshold)).astype(int)

    def backpropagate(self, outputs: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Turn the outputs' gradients, (rows, outputs, features), into the predictions'."""
        if self._target.task == "regression":
            values = outputs[:, self.output_indices] * self.scales + self.centers
            slopes = self.scales * (self._encoding.clip_targets(values) == values)
            return np.asarray(gradients[:, self.output_indices] * slopes[..., None])
        if self._loss.name == "softmax" or self._target.task == "multilabel":
            return gradients
        if outputs.shape[1] == 1:
            return np.concatenate([-gradients, gradients], axis=1)
        # One-vs-all outputs are divided by their sum.
        corrections = self.compute_probabilities(outputs)[..., None] * gradients.sum(
            1, keepdims=True
        )
        return np.asarray((gradients - corrections) / outputs.sum(axis=1)[:, None, None])


def drop_single_column(values: np.ndarray) -> np.ndarray:
    """Remove axis 1, which indexes the targets or outputs, if its length is 1."""
    return values[:, 0] if values.shape[1] == 1 else values
