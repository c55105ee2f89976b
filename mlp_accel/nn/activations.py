from functools import partial
from operator import mul
from typing import Any

import numpy as np

from mlp_accel.core.blocks import ParameterShape, PReLUBlock
from mlp_accel.kernels import formulas
from mlp_accel.serialization.pickling import export_class
from mlp_accel.utils.arrays import Array, get_array_module
from mlp_accel.utils.checks import check_choice, check_integer

from .base import Layer, ParameterLayer, Pullback, check_width
from .namespace import FormulaNamespace


class _FormulaActivation(Layer):
    name: str  # a key of `formulas.ACTIVATIONS`

    def forward(self, x: Array, is_train: bool = True) -> Array:
        formula = formulas.ACTIVATIONS[self.name]
        with np.errstate(over="ignore"):  # exp may reach infinity on the way to a finite result
            output = formula.forward(FormulaNamespace(x), x)
        self._saved = x if formula.saves_input else output
        return output

    def backward(self, grad: Array) -> Array:
        with np.errstate(over="ignore"):
            backward = formulas.ACTIVATIONS[self.name].backward
            return backward(FormulaNamespace(grad), self._saved, grad)

    def _linearize(self) -> Pullback:
        return partial(mul, self.backward(get_array_module(self._saved).ones_like(self._saved)))


@export_class
class Activation(_FormulaActivation):
    """An activation chosen by name.

    Parameters
    ----------
    name : str
        A built-in name such as "gelu", or one given to `register_activation`.
    """

    def __init__(self, name: str) -> None:
        check_choice("activation", name, formulas.ACTIVATIONS)
        self.name = name


@export_class
class Identity(_FormulaActivation):
    """`x`."""

    name = "identity"


@export_class
class Sigmoid(_FormulaActivation):
    """`1 / (1 + exp(-x))`."""

    name = "sigmoid"


@export_class
class Tanh(_FormulaActivation):
    """The hyperbolic tangent."""

    name = "tanh"


@export_class
class ReLU(_FormulaActivation):
    """`max(x, 0)`."""

    name = "relu"


@export_class
class LeakyReLU(_FormulaActivation):
    """`x` where it is positive, and otherwise `0.01 * x`."""

    name = "leaky_relu"


@export_class
class SELU(_FormulaActivation):
    """The scaled exponential linear unit."""

    name = "selu"


@export_class
class ELU(_FormulaActivation):
    """`x` where it is positive, and otherwise `exp(x) - 1`."""

    name = "elu"


@export_class
class Softplus(_FormulaActivation):
    """`log(1 + exp(x))`."""

    name = "softplus"


@export_class
class SiLU(_FormulaActivation):
    """`x * sigmoid(x)`."""

    name = "silu"


@export_class
class Mish(_FormulaActivation):
    """`x * tanh(softplus(x))`."""

    name = "mish"


@export_class
class Sine(_FormulaActivation):
    """`sin(x)`."""

    name = "sine"


@export_class
class GELU(_FormulaActivation):
    """`x` times the standard normal distribution function of `x`.

    Parameters
    ----------
    approximate : {"none", "tanh"}, default "none"
        Whether to use the exact function or its tanh approximation.
    """

    def __init__(self, approximate: str = "none") -> None:
        check_choice("approximate", approximate, ("none", "tanh"))
        self.name = "gelu" if approximate == "none" else "gelu_tanh"


ACTIVATION_TYPES = (
    Activation, GELU, Identity, Sigmoid, Tanh, ReLU, LeakyReLU, SELU, ELU, Softplus, SiLU, Mish,
    Sine,
)  # fmt: skip


@export_class
class PReLU(ParameterLayer):
    """A leaky ReLU whose slopes are learned, from 0.25. `params` is `[slopes]`.

    Parameters
    ----------
    width : int, default 1
        The number of units, for one slope each; or 1, for a slope shared by all.
    dtype : dtype, default "float64"
        The type of the slopes.
    """

    def __init__(self, width: int = 1, dtype: Any = "float64") -> None:
        check_integer("width", width)
        self.width = width
        self._initialize(0, dtype)

    def list_parameters(self) -> tuple[ParameterShape, ...]:
        return PReLUBlock(self.width == 1).list_parameters(self.width)

    def forward(self, x: Array, is_train: bool = True) -> Array:
        xp = get_array_module(x)
        self._move_to(xp)
        if self.width > 1:
            check_width(self, x, self.width)
        self._x = x
        return formulas.prelu(xp, x, self.params[0])

    def backward(self, grad: Array) -> Array:
        xp = get_array_module(grad)
        input_grad, terms = formulas.prelu_backward(xp, self._x, grad, self.params[0])
        self.grads = [terms.reshape(-1, self.width).sum(axis=0)]
        return input_grad


def log_softmax(x: Array) -> Array:
    xp = get_array_module(x)
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))


@export_class
class Softmax(Layer):
    """Maps each row to probabilities that sum to 1."""

    def forward(self, x: Array, is_train: bool = True) -> Array:
        self._output = output = get_array_module(x).exp(log_softmax(x))
        return output

    def backward(self, grad: Array) -> Array:
        return self._output * (grad - (grad * self._output).sum(axis=-1, keepdims=True))
