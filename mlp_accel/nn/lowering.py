"""From a list of layer objects to the `NetworkSpec` that the fused engines take."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, takewhile
from typing import Any, NamedTuple, Self

from mlp_accel.core import blocks
from mlp_accel.core.inputs import DenseInput, EmbeddingInput, Input
from mlp_accel.core.loss import LossSpec
from mlp_accel.core.precision import Precision
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import BackendError, InputError

from .activations import ACTIVATION_TYPES, Activation, PReLU, Sigmoid, Softmax
from .affine import Affine
from .base import Residual, iterate_leaves
from .dropout import Dropout
from .embedding import Embedding, PeriodicEmbedding
from .losses import (
    FUSED_LOSS_TYPES,
    BinaryCrossEntropy,
    CrossEntropy,
    Loss,
    SigmoidCrossEntropy,
    SoftmaxCrossEntropy,
)
from .normalization import NORMALIZATION_TYPES

EMBEDDING_TYPES = (Embedding, PeriodicEmbedding)
_OVERRIDABLE_METHODS = {"forward", "backward", "terms", "slopes", "output"}


class LayerStack(NamedTuple):
    """Layers and their loss, with a final Softmax or Sigmoid merged into the loss if possible."""

    body: Sequence[Any]
    loss: Any
    loss_scale: float  # the user's loss divided by `loss`
    output_width: int

    @classmethod
    def from_layers(cls, layers: Sequence[Any], output_width: int) -> Self:
        *body, loss = layers
        pair = get_exact_type(body[-1]), get_exact_type(loss)
        if pair[0] is Activation and body[-1].name == "sigmoid":
            pair = Sigmoid, pair[1]
        is_two_way = pair == (Softmax, BinaryCrossEntropy) and output_width == 2
        if pair == (Softmax, CrossEntropy) or is_two_way:
            return cls(body[:-1], SoftmaxCrossEntropy(), 1, output_width)
        if pair == (Sigmoid, BinaryCrossEntropy):
            return cls(body[:-1], SigmoidCrossEntropy(), 1 / output_width, output_width)
        return cls(body, loss, 1, output_width)

    @property
    def loss_spec(self) -> LossSpec | None:
        """None for a user's own loss."""
        return self.loss.to_spec() if get_exact_type(self.loss) in FUSED_LOSS_TYPES else None

    def lower(self, input_width: int, precision: Precision) -> NetworkSpec:
        """Raises `BackendError`, naming the layer, if no spec describes the layers."""
        embeddings = _get_leading_embeddings(self.body)
        lowered = tuple(_lower_layers(self.body[len(embeddings) :]))
        if (loss := self.loss_spec) is None:
            raise _create_fusion_error(self.loss)
        spec = NetworkSpec(_lower_input(embeddings, input_width), lowered, loss, precision)
        sized = (layer for layer in iterate_leaves(self.body) if hasattr(layer, "list_parameters"))
        infos = iter(spec.parameters)
        for layer in sized:
            for declared, info in zip(layer.list_parameters(), infos, strict=False):
                if declared.shape != info.shape:
                    raise InputError(
                        f"a layer with {info.shape[0]} outputs feeds one with {declared.shape[0]} "
                        f"inputs ({type(layer).__name__}); make them equal"
                    )
        return spec


def get_exact_type(layer: object) -> type | None:
    """None if the object overrides a method. A subclass also may compute something else."""
    return None if _OVERRIDABLE_METHODS & getattr(layer, "__dict__", {}).keys() else type(layer)


def infer_input_width(layers: Sequence[Any]) -> int | None:
    """The number of input columns, if the first layer that has a width determines it."""
    embeddings = _get_leading_embeddings(layers)
    for layer in iterate_leaves(layers[len(embeddings) :]):
        if (width := _get_widths(layer)) is not None:
            added = sum(each.to_record().output_width for each in embeddings)
            removed = sum(len(each.columns) for each in embeddings if type(each) is Embedding)
            return width[0] - added + removed
        if not _keeps_width(layer):
            break
    return None


def infer_output_width(layers: Sequence[Any]) -> int | None:
    """The width of the last layer's output; None if only running the layers can tell."""
    for layer in reversed(list(iterate_leaves(layers))):
        if (width := _get_widths(layer)) is not None:
            return width[1]
        if not _keeps_width(layer):
            break
    return None


def list_dropout_indices(layers: Sequence[Any]) -> list[int]:
    """For each `Dropout` in order, a distinct counter: its `layer_index` where a spec exists."""
    indices, counter = [], count()

    def visit(layers: Sequence[Any]) -> None:
        for group in _group_layers(layers):
            index = next(counter)
            if isinstance(group[0], Dropout):
                indices.append(index)
            elif isinstance(group[0], Residual):
                visit(group[0].layers)

    visit(layers[len(_get_leading_embeddings(layers)) :])
    return indices


def _get_widths(layer: Any) -> tuple[int, int] | None:
    layer_type = get_exact_type(layer)
    if layer_type is Affine:
        return len(layer.weights), len(layer.bias)
    if layer_type in NORMALIZATION_TYPES.values() or (layer_type is PReLU and layer.width > 1):
        return layer.width, layer.width
    return None


def _keeps_width(layer: Any) -> bool:
    return get_exact_type(layer) in (*ACTIVATION_TYPES, PReLU, Softmax, Dropout)


def _get_leading_embeddings(layers: Sequence[Any]) -> list[Any]:
    return list(takewhile(lambda layer: get_exact_type(layer) in EMBEDDING_TYPES, layers))


def _lower_input(layers: Sequence[Any], width: int) -> Input:
    if not layers:
        return DenseInput(width)
    records, remaining = [], list(range(width))  # the raw columns that reach the next layer
    for layer in layers:
        if max(layer.columns) >= len(remaining):
            raise _create_fusion_error(layer)
        columns = tuple(remaining[index] for index in layer.columns)
        records.append(replace(layer.to_record(), columns=columns))
        if type(layer) is Embedding:
            remaining = [column for column in remaining if column not in columns]
    return EmbeddingInput(width, tuple(records))


def _group_layers(layers: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Runs of `[Dropout] Affine [activation]`, which form one block, and other layers singly."""
    start = 0
    while start < len(layers):
        stop = start + 1
        if isinstance(layers[start], Dropout) and stop < len(layers):
            stop += isinstance(layers[stop], Affine)
        if isinstance(layers[stop - 1], Affine) and stop < len(layers):
            stop += isinstance(layers[stop], ACTIVATION_TYPES)
        yield layers[start:stop]
        start = stop


def _lower_layers(layers: Sequence[Any]) -> Iterator[blocks.Block]:
    for group in _group_layers(layers):
        for layer in group:
            if get_exact_type(layer) not in _FUSED_TYPES:
                raise _create_fusion_error(layer)
        first, last = group[0], group[-1]
        if affine := next((layer for layer in group if isinstance(layer, Affine)), None):
            activation = "identity" if last is affine else last.name
            yield blocks.DenseBlock(len(affine.bias), activation, getattr(first, "rate", 0.0))
        elif isinstance(first, Dropout):
            yield blocks.DropoutBlock(first.rate)
        elif isinstance(first, PReLU):
            yield blocks.PReLUBlock(first.width == 1)
        elif isinstance(first, Residual):
            yield blocks.ResidualBlock(tuple(_lower_layers(first.layers)))
        elif isinstance(first, ACTIVATION_TYPES):
            yield blocks.ActivationBlock(first.name)
        else:
            yield first.to_block()


_FUSED_TYPES = {Affine, Dropout, PReLU, Residual, *ACTIVATION_TYPES, *NORMALIZATION_TYPES.values()}


def _create_fusion_error(layer: Loss | object) -> BackendError:
    return BackendError(
        f"the fused engines cannot run {type(layer).__name__} at this position in the list; "
        'use `backend="numpy"` or "auto", which run any layer'
    )
