"""Checks of a user's list of layers."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np

from mlp_accel.errors import InputError
from mlp_accel.utils.arrays import Array
from mlp_accel.utils.checks import check_number

from .base import Layer, ParameterLayer, Residual, is_user_layer, iterate_leaves, list_arrays
from .losses import Loss


def check_layers(layers: Sequence[Any]) -> None:
    if len(layers) < 2 or not isinstance(layers[-1], Loss):
        raise InputError("`layers` must be layers and then a loss, such as CrossEntropy()")
    leaves = list(iterate_leaves(layers[:-1]))
    for layer in leaves:
        has_methods = hasattr(layer, "forward") and hasattr(layer, "backward")
        if isinstance(layer, Loss | type) or not has_methods:
            raise InputError(f"{layer!r} is not a layer; give objects with forward and backward")
        if isinstance(layer, ParameterLayer) and not is_user_layer(layer):
            layer.check()
    if len(set(map(id, leaves))) < len(leaves):
        raise InputError("one layer object is in the list twice; create one for each position")
    if not list_arrays(leaves):
        raise InputError("no layer has parameters to train; add an Affine layer")


def check_trainable(layers: Sequence[Any]) -> None:
    arrays = [array for array in list_arrays(layers) if isinstance(array, np.ndarray)]
    if not all(array.flags.writeable for array in arrays):
        raise InputError("a layer's weights are read-only; give it a copy")
    if any(np.shares_memory(first, second) for first, second in combinations(arrays, 2)):
        raise InputError("two layers share weights, which cannot be trained; give each a copy")


def check_undeclared_parameters(layers: Sequence[Any], x: Array) -> Array:
    """Refuse a user's layer that holds weights but has no `params`, since it would stay frozen.

    `x` is a few rows of input, and the result is the output for them. An array counts as a weight
    if it survives a forward and backward pass, which would replace a cached input or mask.
    """
    for layer in layers:
        if isinstance(layer, Residual):
            check_undeclared_parameters(layer.layers, x)
        elif getattr(layer, "params", Layer.params) is Layer.params and is_user_layer(layer):
            probe = deepcopy(layer)
            probe.backward(np.ones_like(probe.forward(x.copy(), True)))
            before = dict(_iterate_weights(probe))
            probe.backward(np.ones_like(probe.forward(x.copy(), True)))
            if kept := [
                name for name, value in _iterate_weights(probe) if value is before.get(name)
            ]:
                raise InputError(
                    f"{type(layer).__name__} holds {kept[0]!r} but has no `params`, so it would "
                    "not be trained; list its arrays in `params` and their gradients in `grads`, "
                    "or set `params = []` if they are constants"
                )
        x = layer.forward(x, False)
    return x


def _iterate_weights(layer: object) -> Iterator[tuple[str, object]]:
    """The attributes, and items of attributes, that are float arrays or have parameters."""
    for name, value in getattr(layer, "__dict__", {}).items():
        items = value.items() if isinstance(value, dict) else [(None, value)]
        for key, item in enumerate(value) if isinstance(value, list | tuple) else items:
            is_array = isinstance(item, np.ndarray) and item.dtype.kind == "f"
            if is_array or len(getattr(item, "params", ())):
                yield name if key is None else f"{name}[{key!r}]", item


def get_rate_scales(
    layers: Sequence[Any], rates: Mapping[Any, float], learning_rate: float
) -> tuple[float, ...]:
    """`Optimizer.learning_rate_scales` for `rates`, whose keys are layers or their indices."""
    if not isinstance(rates, Mapping):
        raise InputError("`layer_learning_rates` must map layers, or their indices, to rates")
    scales = dict.fromkeys(map(id, iterate_leaves(layers)), 1.0)
    resolved = []
    for key, rate in rates.items():
        check_number("layer_learning_rates", rate)
        is_index = isinstance(key, Integral) and -len(layers) <= int(key) < len(layers)
        leaves = list(iterate_leaves([layers[key] if is_index else key]))
        if not (list_arrays(leaves) and all(id(leaf) in scales for leaf in leaves)):
            raise InputError(
                f"`layer_learning_rates` has the key {key!r}, which is not one of this network's "
                "layers with parameters"
            )
        resolved.append((leaves, rate / learning_rate))
    # A layer's own rate overrides that of the `Residual` around it.
    for leaves, scale in sorted(resolved, key=lambda entry: -len(entry[0])):
        scales |= dict.fromkeys(map(id, leaves), scale)
    return tuple(scales[id(leaf)] for leaf in iterate_leaves(layers) for _ in list_arrays([leaf]))
