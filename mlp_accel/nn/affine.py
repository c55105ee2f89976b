from functools import partial
from typing import Any, Self

import numpy as np

from mlp_accel.core.blocks import DenseBlock, ParameterShape
from mlp_accel.core.initializers import draw_parameter
from mlp_accel.errors import InputError
from mlp_accel.kernels.formulas import round_to_bfloat16
from mlp_accel.serialization.pickling import export_class
from mlp_accel.utils.arrays import Array, get_array_module
from mlp_accel.utils.checks import check_integer
from mlp_accel.utils.random import create_random_state

from .base import ParameterLayer, Pullback, check_floating_point


@export_class
class Affine(ParameterLayer):
    """`x @ weights + bias`. `params` is `[weights, bias]`.

    Parameters
    ----------
    inputs : int
        The width of the input.
    outputs : int
        The width of the output.
    init : {"glorot", "he", "lecun", "positive"}, default "glorot"
        The distribution of the initial weights.
    seed : int, optional
        The seed of the initial weights.
    dtype : dtype, default "float64"
        The type of the parameters.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        init: str = "glorot",
        seed: int | None = None,
        dtype: Any = "float64",
    ) -> None:
        check_integer("inputs", inputs)
        check_integer("outputs", outputs)
        random, declarations = (
            create_random_state(seed),
            DenseBlock(outputs).list_parameters(inputs),
        )
        self.params = [
            np.full(x.shape, draw_parameter(x, init, random), dtype) for x in declarations
        ]
        self.check()

    @classmethod
    def from_weights(cls, weights: Array, bias: Array) -> Self:
        """Create a layer that uses and trains the given arrays, without copying them.

        Parameters
        ----------
        weights : array of shape (inputs, outputs)
            The weight matrix.
        bias : array of shape (outputs,)
            The bias vector.
        """
        layer = cls.__new__(cls)
        layer.params = [weights, bias]
        layer.check()
        return layer

    @property
    def weights(self) -> Array:
        return self.params[0]

    @weights.setter
    def weights(self, weights: Array) -> None:
        self.params[0] = weights

    @property
    def bias(self) -> Array:
        return self.params[1]

    @bias.setter
    def bias(self, bias: Array) -> None:
        self.params[1] = bias

    def list_parameters(self) -> tuple[ParameterShape, ...]:
        return DenseBlock(len(self.bias)).list_parameters(len(self.weights))

    def check(self) -> None:
        check_floating_point(self, self.params)
        if self.weights.ndim != 2 or self.bias.shape != self.weights.shape[1:]:
            raise InputError(
                "weights must have shape (inputs, outputs) and bias (outputs,), "
                f"got {self.weights.shape} and {self.bias.shape}"
            )

    def forward(self, x: Array, is_train: bool = True) -> Array:
        self._move_to(get_array_module(x))
        self._x = x
        return self._multiply(x, self.weights) + self.bias

    def backward(self, grad: Array) -> Array:
        self.store_gradients(grad)
        return self._multiply(grad, self.weights.T)

    def store_gradients(self, grad: Array) -> None:
        """Set `grads` without computing the input gradient, which a first layer does not need.

        Parameters
        ----------
        grad : array of shape (rows, outputs)
            As in `backward`.
        """
        self.grads = [self._multiply(self._x.T, grad), grad.sum(axis=0)]

    def _linearize(self) -> Pullback:
        return partial(self._multiply, right=self.weights.T)

    def _multiply(self, left: Array, right: Array) -> Array:
        return left @ right


class Bfloat16Affine(Affine):
    """Rounds both operands of each product to bfloat16. Sparse products stay in float32."""

    def _multiply(self, left: Array, right: Array) -> Array:
        if not isinstance(left, np.ndarray):
            return left @ right
        left, right = (round_to_bfloat16(x.view(np.uint32)).view(np.float32) for x in (left, right))
        return left @ right
