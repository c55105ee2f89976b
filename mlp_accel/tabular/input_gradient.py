"""The derivative of a model's predictions in the values of its columns."""

from typing import TYPE_CHECKING

import numpy as np

from mlp_accel.nn.jacobian import compute_input_jacobian

from .ensemble import CHUNK_VALUES, compute_weighted_mean
from .output_decoder import drop_single_column

if TYPE_CHECKING:
    from .model import Model


def compute_input_gradient(model: "Model", values: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The result of `Model.input_gradient` for a chunk and the ensemble's outputs for it."""
    row_count = max(1, CHUNK_VALUES // (model.spec.output_width * model.encoder.width))
    starts = range(0, len(values), row_count)
    gradients = np.concatenate(
        [_differentiate_outputs(model, values[i:][:row_count]) for i in starts]
    )
    return drop_single_column(model.decoder.backpropagate(outputs, gradients))


def _differentiate_outputs(model: "Model", values: np.ndarray) -> np.ndarray:
    inputs = model.encoder.encode(values)
    jacobians = [
        compute_input_jacobian(spec, spec.split_parameters(parameters), inputs)
        for spec, parameters, _ in model.members
    ]
    mean = compute_weighted_mean(jacobians, [member.weight for member in model.members])
    return model.encoder.backpropagate(values, mean)
