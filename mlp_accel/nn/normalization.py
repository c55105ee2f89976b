from typing import Any, ClassVar

from mlp_accel.core.blocks import NormalizationBlock, ParameterShape
from mlp_accel.serialization.pickling import export_class
from mlp_accel.utils.arrays import Array, get_array_module
from mlp_accel.utils.checks import check_integer

from .base import ParameterLayer, check_width


class Normalization(ParameterLayer):
    kind: ClassVar[str]
    momentum = NormalizationBlock.momentum

    def __init__(
        self, width: int, epsilon: float = NormalizationBlock.epsilon, dtype: Any = "float64"
    ) -> None:
        check_integer("width", width)
        self.width, self.epsilon = width, epsilon
        self._initialize(0, dtype)

    def to_block(self) -> NormalizationBlock:
        """The record that describes this layer to the fused engines."""
        return NormalizationBlock(self.kind, self.epsilon, self.momentum)

    def list_parameters(self) -> tuple[ParameterShape, ...]:
        return self.to_block().list_parameters(self.width)

    def forward(self, x: Array, is_train: bool = True) -> Array:
        xp = get_array_module(x)
        self._move_to(xp)
        check_width(self, x, self.width)
        centered, variance, self._axis = self._center(x, is_train)
        self._inverse_deviation = 1 / xp.sqrt(variance + self.epsilon)
        self._normalized = centered * self._inverse_deviation
        scaled = self._normalized * self.params[0]
        return scaled if self.kind == "rms" else scaled + self.params[1]

    def backward(self, grad: Array) -> Array:
        self.grads = [(grad * self._normalized).sum(axis=0), grad.sum(axis=0)][: len(self.params)]
        grad = grad * self.params[0]
        if self._axis is not None:
            projection = (grad * self._normalized).mean(axis=self._axis, keepdims=True)
            if self.kind != "rms":
                grad = grad - grad.mean(axis=self._axis, keepdims=True)
            grad = grad - self._normalized * projection
        return grad * self._inverse_deviation

    def _center(self, x: Array, is_train: bool) -> tuple[Array, Array, int | None]:
        """The centered input, its variance, and the axis of the statistics (None if constant)."""
        centered = x if self.kind == "rms" else x - x.mean(axis=1, keepdims=True)
        return centered, (centered * centered).mean(axis=1, keepdims=True), 1


@export_class
class LayerNorm(Normalization):
    """Standardize each row, then scale and shift each unit. `params` is `[scales, shifts]`.

    Parameters
    ----------
    width : int
        The number of units.
    epsilon : float, default 1e-5
        Added to the variance.
    dtype : dtype, default "float64"
        The type of the parameters.
    """

    kind = "layer"


@export_class
class RMSNorm(Normalization):
    """Divide each row by its root mean square, then scale each unit. `params` is `[scales]`.

    Parameters
    ----------
    width : int
        The number of units.
    epsilon : float, default 1e-5
        Added to the mean square.
    dtype : dtype, default "float64"
        The type of the parameters.
    """

    kind = "rms"


@export_class
class BatchNorm(Normalization):
    """Standardize each unit over a training batch, then scale and shift it.

    Outside training it uses the running statistics. `params` is `[scales, shifts]`, and
    `statistics` is `[running_mean, running_variance]`. Sample weights do not affect the statistics.

    Parameters
    ----------
    width : int
        The number of units.
    epsilon : float, default 1e-5
        Added to the variance.
    momentum : float, default 0.1
        The weight of each batch in the running statistics.
    dtype : dtype, default "float64"
        The type of the parameters.
    """

    kind = "batch"

    def __init__(
        self,
        width: int,
        epsilon: float = NormalizationBlock.epsilon,
        momentum: float = NormalizationBlock.momentum,
        dtype: Any = "float64",
    ) -> None:
        self.momentum = momentum
        super().__init__(width, epsilon, dtype)

    def _center(self, x: Array, is_train: bool) -> tuple[Array, Array, int | None]:
        running_mean, running_variance = self.statistics
        if not is_train:
            return x - running_mean, running_variance, None
        mean = x.mean(axis=0)
        centered = x - mean
        variance = (centered * centered).mean(axis=0)
        if len(x) > 1:
            unbiased = variance * (len(x) / (len(x) - 1))
            running_mean += self.momentum * (mean - running_mean)
            running_variance += self.momentum * (unbiased - running_variance)
        return centered, variance, 0


NORMALIZATION_TYPES: dict[str, type[Normalization]] = {
    layer.kind: layer for layer in (LayerNorm, RMSNorm, BatchNorm)
}
