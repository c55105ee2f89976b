"""Conversion between layer objects and PyTorch modules. Importing this requires PyTorch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from mlp_accel.errors import InputError
from mlp_accel.kernels.formulas import LEAKY_SLOPE
from mlp_accel.utils.arrays import to_host

from .activations import ACTIVATION_TYPES, Activation, PReLU, Softmax
from .affine import Affine
from .base import Residual, list_arrays
from .dropout import Dropout
from .losses import BinaryCrossEntropy, CrossEntropy, Loss, SquaredError
from .lowering import get_exact_type
from .normalization import BatchNorm, LayerNorm, RMSNorm


class TorchResidual(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


class TorchSine(nn.Module):
    def forward(self, x: Any) -> Any:
        return torch.sin(x)


# The module of each activation, and the values that its attributes must have.
_ACTIVATIONS: dict[str, tuple[Any, dict[str, Any]]] = {
    "identity": (nn.Identity, {}),
    "sigmoid": (nn.Sigmoid, {}),
    "tanh": (nn.Tanh, {}),
    "relu": (nn.ReLU, {}),
    "leaky_relu": (nn.LeakyReLU, {"negative_slope": LEAKY_SLOPE}),
    "selu": (nn.SELU, {}),
    "elu": (nn.ELU, {"alpha": 1.0}),
    "softplus": (nn.Softplus, {"beta": 1.0, "threshold": 20.0}),
    "gelu": (nn.GELU, {"approximate": "none"}),
    "gelu_tanh": (nn.GELU, {"approximate": "tanh"}),
    "silu": (nn.SiLU, {}),
    "mish": (nn.Mish, {}),
    "sine": (TorchSine, {}),
}
_ARRAY_NAMES = ("weight", "bias", "running_mean", "running_var")  # in the order of `list_arrays`


def convert_from_torch(module: Any, loss: Loss | None) -> list[Any]:
    """Copies of the module's layers, and a loss."""
    if not isinstance(module, nn.Module):
        raise InputError(f"`module` must be a torch.nn.Sequential, got {type(module).__name__}")
    parameters = [parameter for _, parameter in module.named_parameters(remove_duplicate=False)]
    if len(set(map(id, parameters))) < len(parameters):
        raise InputError("two layers of `module` share weights, which a Network cannot do")
    is_double = any(parameter.dtype == torch.float64 for parameter in parameters)
    layers = list(_import_module(module, "module", "float64" if is_double else "float32"))
    if loss is None:
        last = layers[-1] if layers else None
        is_sigmoid = getattr(last, "name", None) == "sigmoid"
        loss = CrossEntropy() if isinstance(last, Softmax) else SquaredError()
        loss = BinaryCrossEntropy() if is_sigmoid else loss
    return [*layers, loss]


def _import_module(module: Any, path: str, dtype: str) -> Iterator[Any]:
    if module._forward_hooks or module._forward_pre_hooks:
        raise InputError(f"{path} has forward hooks, which cannot be converted; remove them")
    if type(module) in (nn.Sequential, TorchResidual):
        children = [
            layer
            for index, child in enumerate(module)
            for layer in _import_module(child, f"{path}[{index}]", dtype)
        ]
        yield from [Residual(children)] if type(module) is TorchResidual else children
    elif type(module) is not nn.Flatten or module.start_dim != 1:  # rows are already flat
        if (layer := _create_layer(module, dtype)) is None:
            description = f"{type(module).__name__}({module.extra_repr()})"
            raise InputError(
                f"{path}, {description}, has no equivalent layer; replace or remove it"
            )
        for array, name in zip(list_arrays([layer]), _ARRAY_NAMES, strict=False):
            if (tensor := getattr(module, name, None)) is not None:
                array[...] = tensor.detach().cpu().double().numpy().T
        yield layer


def _create_layer(module: Any, dtype: str) -> Any:
    """A layer of the module's kind and size with default parameters, or None."""
    kind = type(module)
    for name, (module_type, attributes) in _ACTIVATIONS.items():
        if kind is module_type and attributes.items() <= vars(module).items():
            return Activation(name)
    if kind is nn.Linear:
        return Affine(module.in_features, module.out_features, dtype=dtype)
    if kind is nn.Dropout:
        return Dropout(module.p)
    if kind is nn.Softmax and module.dim in (1, -1, None):
        return Softmax()
    if kind is nn.PReLU:
        return PReLU(module.num_parameters, dtype)
    if kind in (nn.LayerNorm, nn.RMSNorm) and len(module.normalized_shape) == 1:
        epsilon = float(np.finfo(dtype).eps) if module.eps is None else module.eps
        layer_type = LayerNorm if kind is nn.LayerNorm else RMSNorm
        return layer_type(module.normalized_shape[0], epsilon, dtype)
    if kind is nn.BatchNorm1d and module.track_running_stats and module.momentum is not None:
        return BatchNorm(module.num_features, module.eps, module.momentum, dtype)
    return None


def convert_to_torch(layers: Sequence[Any], dtype: str) -> Any:
    return nn.Sequential(*(_export_layer(layer, dtype) for layer in layers)).eval()


def _export_layer(layer: Any, dtype: str) -> Any:
    if get_exact_type(layer) is Residual:
        return TorchResidual(*(_export_layer(child, dtype) for child in layer.layers))
    module = _create_module(layer).to(getattr(torch, dtype))
    for array, name in zip(list_arrays([layer]), _ARRAY_NAMES, strict=False):
        getattr(module, name).data.copy_(torch.tensor(to_host(array).T))
    return module


def _create_module(layer: Any) -> Any:
    kind = get_exact_type(layer)
    if kind in ACTIVATION_TYPES and layer.name in _ACTIVATIONS:
        module_type, attributes = _ACTIVATIONS[layer.name]
        return module_type(**attributes)
    if kind is Affine:
        return nn.Linear(*layer.weights.shape)
    if kind is Dropout:
        return nn.Dropout(layer.rate)
    if kind is Softmax:
        return nn.Softmax(dim=-1)
    if kind is PReLU:
        return nn.PReLU(layer.width)
    if kind in (LayerNorm, RMSNorm):
        return (nn.LayerNorm if kind is LayerNorm else nn.RMSNorm)(layer.width, layer.epsilon)
    if kind is BatchNorm:
        return nn.BatchNorm1d(layer.width, layer.epsilon, layer.momentum)
    name = layer.name if kind is Activation else type(layer).__name__
    raise InputError(f"the layer {name} has no equivalent PyTorch module; replace or remove it")
