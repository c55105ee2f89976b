"""The typed records of a network's layers.

Each backend has one planner, and ONNX export one mapping, for each record type.
"""

from dataclasses import dataclass
from typing import NamedTuple

from mlp_accel.kernels.formulas import ACTIVATIONS
from mlp_accel.utils.checks import check_choice, check_integer, check_number

NORMALIZATIONS = ("layer", "rms", "batch")


class ParameterShape(NamedTuple):
    """A record's declaration of one parameter array."""

    name: str
    shape: tuple[int, ...]
    has_decay: bool  # whether L2 and weight decay apply
    # "weights" and "biases" follow the scheme that `init` names. "constant", "normal" and
    # "uniform" take `initial_scale` as their value, standard deviation or bound.
    initializer: str
    initial_scale: float = 0.0
    # "dense": every step updates it. "table": a step updates only the rows that its batch reads,
    # and leaves it out of the reported penalty. "statistic": the forward pass updates it.
    kind: str = "dense"


class Block:
    """Base class of the records. By default a block keeps the width and has no parameters."""

    def get_output_width(self, input_width: int) -> int:
        return input_width

    def list_parameters(self, input_width: int) -> tuple[ParameterShape, ...]:
        return ()


@dataclass(frozen=True)
class DenseBlock(Block):
    """`activation(dropout(x) @ weights + biases)`."""

    units: int
    activation: str = "identity"
    dropout: float = 0.0

    def __post_init__(self) -> None:
        check_integer("layers", self.units)
        check_choice("activation", self.activation, ACTIVATIONS)
        check_number("dropout", self.dropout, below=1)

    def get_output_width(self, input_width: int) -> int:
        return int(self.units)

    def list_parameters(self, input_width: int) -> tuple[ParameterShape, ...]:
        return (
            ParameterShape("weights", (input_width, int(self.units)), True, "weights"),
            ParameterShape("biases", (int(self.units),), False, "biases"),
        )


@dataclass(frozen=True)
class ActivationBlock(Block):
    """An activation that does not directly follow a dense layer."""

    activation: str

    def __post_init__(self) -> None:
        check_choice("activation", self.activation, ACTIVATIONS)


@dataclass(frozen=True)
class DropoutBlock(Block):
    """Dropout that does not directly precede a dense layer."""

    rate: float

    def __post_init__(self) -> None:
        check_number("dropout", self.rate, below=1)


@dataclass(frozen=True)
class PReLUBlock(Block):
    """A leaky ReLU with a learned slope: one for each unit, or one shared by all."""

    is_shared: bool = True

    def list_parameters(self, input_width: int) -> tuple[ParameterShape, ...]:
        shape = (1 if self.is_shared else input_width,)
        return (ParameterShape("slopes", shape, False, "constant", 0.25),)


@dataclass(frozen=True)
class NormalizationBlock(Block):
    """`(x - mean) / sqrt(variance + epsilon) * scales + shifts`, as PyTorch defines it.

    "layer" takes the statistics over a row's units; "rms" also, with no mean and no shifts.
    "batch" takes them over the rows of a training batch, ignoring sample weights, and otherwise
    uses the running statistics. A training batch of n > 1 rows moves those by `momentum` towards
    its mean and its variance times n / (n - 1).
    """

    kind: str = "layer"
    epsilon: float = 1e-5
    momentum: float = 0.1

    def __post_init__(self) -> None:
        check_choice("normalization", self.kind, NORMALIZATIONS)
        check_number("epsilon", self.epsilon, allow_zero=False)
        check_number("momentum", self.momentum, below=1 + 1e-12)

    def list_parameters(self, input_width: int) -> tuple[ParameterShape, ...]:
        shape = (input_width,)
        parameters = (
            ParameterShape("scales", shape, False, "constant", 1.0),
            ParameterShape("shifts", shape, False, "constant"),
            ParameterShape("running_mean", shape, False, "constant", 0.0, "statistic"),
            ParameterShape("running_variance", shape, False, "constant", 1.0, "statistic"),
        )
        return parameters[: {"rms": 1, "layer": 2, "batch": 4}[self.kind]]


@dataclass(frozen=True)
class ResidualBlock(Block):
    """`x + blocks(x)`. The nested blocks own the parameters."""

    blocks: tuple[Block, ...]
