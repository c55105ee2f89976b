from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mlp_accel.core.blocks import ParameterShape
from mlp_accel.core.initializers import draw_parameter
from mlp_accel.errors import InputError
from mlp_accel.serialization.pickling import VersionedState, export_class
from mlp_accel.utils.arrays import Array, get_array_module, to_host
from mlp_accel.utils.random import create_random_state

type Pullback = Callable[[Array], Array]  # from the gradient in an output to that in the input


@export_class
class Layer(VersionedState, ABC):
    """Base class of the layers. Any object with `forward` and `backward` is also a layer.

    Attributes
    ----------
    params : sequence of arrays
        The trainable arrays, which optimizers change in place.
    grads : sequence of arrays
        After `backward`, the gradient of the loss in each of `params`.
    """

    params: Sequence[Array] = ()
    grads: Sequence[Array] = ()

    @abstractmethod
    def forward(self, x: Array, is_train: bool = True) -> Array:
        """Compute the outputs of a batch, and keep what `backward` needs.

        Parameters
        ----------
        x : array of shape (rows, inputs)
            A NumPy or CuPy array.
        is_train : bool, default True
            Whether dropout and batch statistics apply.
        """

    @abstractmethod
    def backward(self, grad: Array) -> Array:
        """Set `grads`, and return the gradient in the input of the last `forward` call.

        Parameters
        ----------
        grad : array of shape (rows, outputs)
            The gradient of the loss in that call's output.
        """

    def _linearize(self) -> Pullback:
        """See `linearize`. An override skips `grads`, and work that repeated calls would share."""
        return self.backward


class ParameterLayer(Layer):
    """A library layer whose arrays are declared by a record of `core`."""

    params: list[Array]
    statistics: Sequence[Array] = ()  # the declared arrays that are not trainable; they come last

    @abstractmethod
    def list_parameters(self) -> tuple[ParameterShape, ...]:
        """The name, shape and treatment of each of `params` and `statistics`."""

    def check(self) -> None:
        """Check the arrays, which a user may have replaced."""
        arrays = [*self.params, *self.statistics]
        check_floating_point(self, arrays)
        actual, expected = ([each.shape for each in x] for x in (arrays, self.list_parameters()))
        if actual != expected:
            raise InputError(
                f"the arrays of {type(self).__name__} must have the shapes {expected}, got {actual}"
            )

    def _initialize(self, seed: int | None, dtype: Any) -> None:
        random, declarations = create_random_state(seed), self.list_parameters()
        arrays = [
            np.full(x.shape, draw_parameter(x, "glorot", random), dtype) for x in declarations
        ]
        trainable_count = sum(declared.kind != "statistic" for declared in declarations)
        self.params, self.statistics = arrays[:trainable_count], arrays[trainable_count:]
        self.check()

    def _move_to(self, xp: Any) -> None:
        """The arrays follow the data to its device."""
        if xp is not get_array_module(self.params[0]):
            self.params[:] = [xp.asarray(to_host(array)) for array in self.params]
            self.statistics = [xp.asarray(to_host(array)) for array in self.statistics]


def check_floating_point(layer: object, arrays: Sequence[Array]) -> None:
    if not all(hasattr(array, "dtype") and array.dtype.kind == "f" for array in arrays):
        raise InputError(f"the parameters of {type(layer).__name__} must be floating-point arrays")


def check_width(layer: object, x: Array, width: int) -> None:
    """Broadcasting would otherwise accept a single column."""
    if x.shape[-1] != width:
        raise InputError(f"{type(layer).__name__} takes {width} columns, got {x.shape[-1]}")


@export_class
class Residual(Layer):
    """`x + layers(x)`.

    For normalization before the branch, put it first in `layers`. For normalization after the
    sum, put it after this layer.

    Parameters
    ----------
    layers : sequence of layers
        The branch, whose output is as wide as its input.
    """

    def __init__(self, layers: Sequence[Any]) -> None:
        if not isinstance(layers, Sequence) or not layers:
            raise InputError(f"`layers` must be a list of one or more layers, got {layers!r}")
        self.layers = list(layers)

    @property
    def params(self) -> list[Array]:  # type: ignore[override]
        return [array for layer in self.layers for array in getattr(layer, "params", ())]

    @property
    def grads(self) -> list[Array]:  # type: ignore[override]
        return [array for layer in self.layers for array in getattr(layer, "grads", ())]

    def forward(self, x: Array, is_train: bool = True) -> Array:
        branch = x
        for layer in self.layers:
            branch = layer.forward(branch, is_train)
        if branch.shape != x.shape:
            raise InputError(f"the layers of a residual block must output {x.shape[-1]} units")
        return x + branch

    def backward(self, grad: Array) -> Array:
        branch = grad
        for layer in reversed(self.layers):
            branch = layer.backward(branch)
        return grad + branch

    def _linearize(self) -> Pullback:
        pull_back = linearize(self.layers)
        return lambda grad: grad + pull_back(grad)


def is_user_layer(layer: object) -> bool:
    return type(layer).__module__.partition(".")[0] != "mlp_accel"


def linearize(layers: Sequence[Any]) -> Pullback:
    """The input gradient of the layers' last `forward` calls, for many output gradients."""
    pullbacks = [
        layer.backward if is_user_layer(layer) or "backward" in vars(layer) else layer._linearize()
        for layer in reversed(layers)
    ]

    def pull_back(grad: Array) -> Array:
        for function in pullbacks:
            grad = function(grad)
        return grad

    return pull_back


def iterate_leaves(layers: Sequence[Any]) -> Iterator[Any]:
    """The layers in order, with each `Residual` replaced by its contents."""
    for layer in layers:
        if isinstance(layer, Residual):
            yield from iterate_leaves(layer.layers)
        else:
            yield layer


def list_arrays(layers: Sequence[Any]) -> list[Array]:
    """The parameters and statistics of `layers`, in the order of `NetworkSpec.parameters`."""
    arrays: list[Array] = []
    for layer in iterate_leaves(layers):
        arrays += getattr(layer, "params", ())
        arrays += layer.statistics if isinstance(layer, ParameterLayer) else ()
    return arrays
