"""Conversion between a fitted estimator's attributes and the parameters of a `NetworkSpec`."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mlp_accel.core.initializers import draw_parameter
from mlp_accel.core.spec import ACTIVATION_ALIASES, NetworkSpec
from mlp_accel.errors import InputError


def draw_initial_parameters(
    spec: NetworkSpec, activations: Sequence[str], random: np.random.RandomState
) -> np.ndarray:
    """Make the same draws as scikit-learn: uniform, for weights and biases alike."""
    flat = np.empty(spec.parameter_count, spec.dtype)
    for info in spec.parameters:
        if info.initializer not in ("weights", "biases"):
            info.view(flat)[...] = draw_parameter(info, "glorot", random)
    for index, layer in enumerate(spec.dense_layers):
        name = activations[min(index, len(activations) - 1)] if activations else ""
        factor = 2.0 if ACTIVATION_ALIASES.get(name, name) == "sigmoid" else 6.0
        bound = (factor / (layer.input_width + layer.output_width)) ** 0.5
        start, count = layer.parameters[0].offset, (layer.input_width + 1) * layer.output_width
        flat[start : start + count] = random.uniform(-bound, bound, count)  # weights, then biases
    return flat


def get_fitted_widths(attributes: Mapping[str, Any]) -> list[int]:
    """Return the layer widths, after checking `coefs_` and `intercepts_`, which users may edit."""
    shapes = [np.shape(matrix) for matrix in attributes["coefs_"]]
    bias_shapes = [np.shape(bias) for bias in attributes["intercepts_"]]
    if shapes and all(len(shape) == 2 for shape in shapes):
        widths = [shapes[0][0], *(output_width for _, output_width in shapes)]
        if shapes == list(pairwise(widths)) and bias_shapes == [shape[1:] for shape in shapes]:
            return widths
    raise InputError(
        f"`coefs_` of shapes {shapes} and `intercepts_` of shapes {bias_shapes} do not form a "
        "network; each layer requires (inputs, outputs) and (outputs,)"
    )


def create_parameter_attributes(spec: NetworkSpec, flat: np.ndarray) -> dict[str, Any]:
    """Return the fitted attributes that hold the parameters, as views of `flat`."""
    dense = [layer.parameters for layer in spec.dense_layers]
    attributes = {
        "coefs_": [weights.view(flat) for weights, _ in dense],
        "intercepts_": [biases.view(flat) for _, biases in dense],
        "n_layers_": len(dense) + 1,
        "n_outputs_": spec.output_width // spec.loss.outputs_per_target,
    }
    if len(spec.parameters) > 2 * len(dense):
        attributes["normalization_params_"] = [
            {info.name.rpartition(".")[2]: info.view(flat) for info in layer.parameters}
            for layer in spec.all_layers
            if layer.parameters and layer.parameters not in dense
        ]
    return attributes


def get_parameter_arrays(spec: NetworkSpec, attributes: Mapping[str, Any]) -> list[Any]:
    """Return the attributes' arrays in the order of `spec.parameters`, without copying them.

    If their number is wrong, so is that of the result, which a predictor then rejects.
    """
    coefs, intercepts = attributes["coefs_"], attributes["intercepts_"]
    arrays = [*coefs, *intercepts]
    if len(coefs) != len(intercepts):
        return arrays
    arrays[::2], arrays[1::2] = coefs, intercepts
    if not spec.is_dense_chain:
        by_layer: dict[str, Mapping[str, Any]] = {}
        normalizations = iter(attributes.get("normalization_params_", ()))
        for index, info in enumerate(spec.parameters):
            if info.initializer not in ("weights", "biases"):
                layer_name, _, name = info.name.rpartition(".")
                if layer_name not in by_layer:
                    by_layer[layer_name] = next(normalizations, {})
                arrays.insert(index, by_layer[layer_name].get(name, ()))
    return arrays
