"""The derivative of a network's predictions in its inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mlp_accel.core.data import as_features, as_parameters
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.utils.arrays import Array, is_sparse, to_host

from .base import linearize
from .building import build_layers
from .losses import FUSED_LOSS_TYPES, Loss, NamedLoss
from .lowering import get_exact_type

CHUNK_ROWS = 256  # so that the activations stay in the cache for all backward passes
OUTPUT_STEP = 1e-5  # of the central difference of an output function, in float64


def compute_input_jacobian(
    spec: NetworkSpec, parameters: Sequence[Array], features: Any
) -> np.ndarray:
    """(rows, outputs, inputs): the derivative of what a `Predictor` returns. It is 0 in codes."""
    layers = build_layers(spec, as_parameters(spec, parameters))
    loss = NamedLoss(spec.loss.name, spec.loss.constants)
    return compute_layer_jacobian(layers, loss, as_features(features, spec.input_width, spec.dtype))


def compute_layer_jacobian(layers: Sequence[Any], loss: Loss, features: Array) -> np.ndarray:
    """The same for layer objects, with one backward pass for each output."""
    jacobian = None
    for start in range(0, max(features.shape[0], 1), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        x = features[rows].toarray() if is_sparse(features) else to_host(features[rows])
        for layer in layers:
            x = layer.forward(x, False)
        output_gradients = _differentiate_output(loss, x)
        for index, gradient in enumerate(map(linearize(layers), output_gradients)):
            if jacobian is None:
                shape = features.shape[0], len(output_gradients), gradient.shape[1]
                jacobian = np.empty(shape, gradient.dtype)
            jacobian[rows, index] = gradient
    assert jacobian is not None
    return jacobian


def squeeze_jacobian(jacobian: np.ndarray) -> np.ndarray:
    """The shape that users get: (rows, inputs) if there is one output."""
    return jacobian[:, 0] if jacobian.shape[1] == 1 else jacobian


def _differentiate_output(loss: Loss, logits: np.ndarray) -> np.ndarray:
    """(outputs, rows, logits). Except for softmax, by differences: `Loss` has no derivative."""
    precise = logits.astype(np.float64)
    if get_exact_type(loss) in FUSED_LOSS_TYPES and getattr(loss, "name", None) == "softmax":
        probabilities, identity = loss.output(precise), np.eye(logits.shape[1])
        gradients = probabilities.T[:, :, None] * (identity[:, None] - probabilities)
        return np.asarray(gradients, logits.dtype)
    columns = []
    for index in range(logits.shape[1]):
        above, below = precise.copy(), precise.copy()
        step = np.maximum(OUTPUT_STEP, 1e-9 * np.abs(precise[:, index]))
        above[:, index] += step
        below[:, index] -= step
        distance = (above[:, index] - below[:, index])[:, None]
        columns.append((loss.output(above) - loss.output(below)) / distance)
    return np.stack(columns, axis=2).transpose(1, 0, 2).astype(logits.dtype)
