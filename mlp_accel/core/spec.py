"""The specification of a network, and the table of its parameters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, pairwise
from math import prod
from typing import Any, NamedTuple, Self

from mlp_accel.errors import InputError
from mlp_accel.utils.checks import check_boolean

from .blocks import (
    ActivationBlock,
    Block,
    DenseBlock,
    NormalizationBlock,
    ParameterShape,
    ResidualBlock,
)
from .inputs import DenseInput, EmbeddingInput, Input
from .loss import CLASSIFICATION_LOSSES, LossSpec
from .precision import Precision

ACTIVATION_ALIASES = {"logistic": "sigmoid"}
MAX_LAYERS = 1000


class ParameterInfo(NamedTuple):
    """One array within the flat parameter vector, in C order. See `ParameterShape`."""

    name: str
    shape: tuple[int, ...]
    offset: int
    has_decay: bool
    initializer: str
    initial_scale: float
    kind: str

    @property
    def size(self) -> int:
        return prod(self.shape)

    def view(self, flat: Any) -> Any:
        return flat[self.offset : self.offset + self.size].reshape(self.shape)


class LayerInfo(NamedTuple):
    """A block with its position, widths and parameters resolved."""

    block: Block
    layer_index: int  # in `NetworkSpec.all_layers`; it also separates the layers' dropout masks
    input_width: int
    output_width: int
    parameters: tuple[ParameterInfo, ...]
    children: tuple["LayerInfo", ...] = ()  # of a `ResidualBlock`


@dataclass(frozen=True)
class NetworkSpec:
    """An input stage, a sequence of blocks and a loss. It holds no parameter values."""

    input: Input
    blocks: tuple[Block, ...]
    loss: LossSpec
    precision: Precision = field(default_factory=Precision)

    def __post_init__(self) -> None:
        layer_count = len(self.all_layers)
        if not 1 <= layer_count <= MAX_LAYERS:
            raise InputError(f"a network must have 1 to {MAX_LAYERS} layers, got {layer_count}")
        if self.loss.name == "softmax" and self.output_width < 2:
            raise InputError("softmax requires at least two outputs; use sigmoid for one")
        if self.output_width % self.loss.outputs_per_target:
            raise InputError(
                f"the {self.loss.name} loss requires {self.loss.outputs_per_target} outputs for "
                f"each target, but the network has {self.output_width}"
            )

    @classmethod
    def from_widths(
        cls,
        widths: Sequence[int],
        activation: str | Sequence[str],
        loss: str | LossSpec,
        dropout: float = 0.0,
        dtype: str = "float32",
        precision: str = "float32",
        normalization: str | None = None,
        residual: bool = False,
    ) -> Self:
        """An MLP with activations (one, or one each) and dropout on the hidden layers.

        `normalization` goes between each hidden dense layer and its activation. With `residual`,
        a hidden layer as wide as the hidden layer before it computes `x + layer(norm(x))` instead.
        """
        hidden_count = len(widths) - 2
        names = [activation] if isinstance(activation, str) else list(activation)
        if len(names) not in (1, hidden_count):
            raise InputError(
                f"`activation` has {len(names)} values for {hidden_count} hidden layers; "
                "give one, or one for each layer"
            )
        check_boolean("residual", residual)
        if residual and all(before != after for before, after in pairwise(widths[1:-1])):
            raise InputError("`residual` requires two consecutive hidden layers of equal width")
        names = [ACTIVATION_ALIASES.get(name, name) for name in names]
        norm = () if normalization is None else (NormalizationBlock(normalization),)
        blocks: list[Block] = []
        for index in range(hidden_count):
            units, name = widths[index + 1], names[index % len(names)]
            rate = dropout if index else 0.0
            if residual and index and units == widths[index]:
                blocks.append(ResidualBlock((*norm, DenseBlock(units, name, rate))))
            elif norm:
                blocks += [DenseBlock(units, "identity", rate), *norm, ActivationBlock(name)]
            else:
                blocks.append(DenseBlock(units, name, rate))
        blocks.append(DenseBlock(widths[-1], "identity", dropout if hidden_count else 0.0))
        number_formats = Precision.from_names(dtype, precision)
        return cls(DenseInput(widths[0]), tuple(blocks), _as_loss(loss), number_formats)

    @classmethod
    def from_layers(
        cls,
        widths: Sequence[int],
        activations: Sequence[str],
        dropouts: Sequence[float],
        loss: str | LossSpec,
        dtype: str = "float32",
        precision: str = "float32",
    ) -> Self:
        """A chain of dense layers, each with its own activation and input dropout rate."""
        if not len(widths) - 1 == len(activations) == len(dropouts):
            raise InputError("each layer requires one activation and one dropout rate")
        blocks = tuple(map(DenseBlock, widths[1:], activations, dropouts))
        number_formats = Precision.from_names(dtype, precision)
        return cls(DenseInput(widths[0]), blocks, _as_loss(loss), number_formats)

    @cached_property
    def input_parameters(self) -> tuple[ParameterInfo, ...]:
        return _locate_parameters("input", self.input.list_parameters(), 0)

    @cached_property
    def layers(self) -> tuple[LayerInfo, ...]:
        """One for each of `blocks`."""
        offset, indices = sum(info.size for info in self.input_parameters), count()

        def resolve(blocks: Sequence[Block], width: int) -> Iterator[LayerInfo]:
            nonlocal offset
            for block in blocks:
                index, output_width = next(indices), block.get_output_width(width)
                infos = _locate_parameters(f"layer.{index}", block.list_parameters(width), offset)
                offset += sum(info.size for info in infos)
                children: tuple[LayerInfo, ...] = ()
                if isinstance(block, ResidualBlock):
                    children = tuple(resolve(block.blocks, width))
                    if not children or children[-1].output_width != width:
                        raise InputError(
                            f"the layers of a residual block must output {width} units"
                        )
                yield LayerInfo(block, index, width, output_width, infos, children)
                width = output_width

        return tuple(resolve(self.blocks, int(self.input.output_width)))

    @cached_property
    def all_layers(self) -> tuple[LayerInfo, ...]:
        """`layers` and their descendants, in pre-order."""

        def walk(layers: Sequence[LayerInfo]) -> Iterator[LayerInfo]:
            for layer in layers:
                yield layer
                yield from walk(layer.children)

        return tuple(walk(self.layers))

    @cached_property
    def dense_layers(self) -> tuple[LayerInfo, ...]:
        return tuple(layer for layer in self.all_layers if isinstance(layer.block, DenseBlock))

    @cached_property
    def parameters(self) -> tuple[ParameterInfo, ...]:
        """The parameter table, in the order of the flat vector."""
        of_layers = (info for layer in self.all_layers for info in layer.parameters)
        return *self.input_parameters, *of_layers

    @cached_property
    def parameter_count(self) -> int:
        return sum(info.size for info in self.parameters)

    @cached_property
    def dtype(self) -> str:
        return self.precision.parameter_dtype

    @cached_property
    def input_width(self) -> int:
        return int(self.input.width)

    @cached_property
    def output_width(self) -> int:
        return self.layers[-1].output_width

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """The width of the input, then of each dense layer's output."""
        return self.input_width, *(layer.output_width for layer in self.dense_layers)

    @property
    def is_classifier(self) -> bool:
        return self.loss.name in CLASSIFICATION_LOSSES

    @cached_property
    def flops_per_row(self) -> int:
        """Arithmetic in the dense layers of a training step. Raw inputs need no gradient."""
        products = [layer.input_width * layer.output_width for layer in self.dense_layers]
        skips_first = isinstance(self.blocks[0], DenseBlock) and not self.input_parameters
        return 2 * (3 * sum(products) - (products[0] if skips_first else 0))

    @cached_property
    def is_dense_chain(self) -> bool:
        """Whether it has only dense blocks, and no embeddings."""
        has_embeddings = isinstance(self.input, EmbeddingInput)
        return not has_embeddings and len(self.dense_layers) == len(self.all_layers)

    def split_parameters(self, flat: Any) -> list[Any]:
        """A view of `flat` for each entry of `parameters`."""
        return [info.view(flat) for info in self.parameters]

    def flatten_parameters(self, arrays: Sequence[Any]) -> Any:
        """The inverse of `split_parameters`, as a new NumPy array."""
        import numpy as np  # the command line imports this module before it needs NumPy

        flat = np.empty(self.parameter_count, self.dtype)
        for view, array in zip(self.split_parameters(flat), arrays, strict=True):
            view[...] = array
        return flat


def _as_loss(loss: str | LossSpec) -> LossSpec:
    return loss if isinstance(loss, LossSpec) else LossSpec(loss)


def _locate_parameters(
    prefix: str, declarations: Sequence[ParameterShape], offset: int
) -> tuple[ParameterInfo, ...]:
    infos = []
    for declared in declarations:
        infos.append(
            ParameterInfo(f"{prefix}.{declared.name}", declared.shape, offset, *declared[2:])
        )
        offset += prod(declared.shape)
    return tuple(infos)
