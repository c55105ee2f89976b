"""From a `NetworkSpec` to layer objects: the NumPy backend's planner for each record type."""

from collections.abc import Iterator, Sequence
from functools import singledispatch
from typing import Any

from mlp_accel.core import blocks
from mlp_accel.core.inputs import CategoryColumns, EmbeddingInput, PeriodicColumns
from mlp_accel.core.spec import LayerInfo, NetworkSpec
from mlp_accel.utils.arrays import Array

from .activations import Activation, PReLU
from .affine import Affine, Bfloat16Affine
from .base import Layer, ParameterLayer, Residual
from .dropout import Dropout
from .embedding import Embedding, PeriodicEmbedding
from .normalization import NORMALIZATION_TYPES


def build_layers(spec: NetworkSpec, parameters: Sequence[Array]) -> list[Layer]:
    """Layers that use the arrays `parameters` in place, without the loss."""
    arrays = iter(parameters)
    return [*_build_input(spec, arrays), *_build_all(spec.layers, spec, arrays)]


def _build_input(spec: NetworkSpec, arrays: Iterator[Array]) -> Iterator[Layer]:
    if not isinstance(spec.input, EmbeddingInput):
        return
    # A layer addresses the columns of its own input. An `Embedding` removes its code columns.
    remaining = list(range(spec.input.width))
    for record in spec.input.embeddings:
        columns = tuple(map(remaining.index, record.columns))
        layer: Any
        if isinstance(record, CategoryColumns):
            layer = Embedding.__new__(Embedding)
            layer.levels = record.level_counts
            remaining = [column for column in remaining if column not in record.columns]
        elif isinstance(record, PeriodicColumns):
            layer = PeriodicEmbedding.__new__(PeriodicEmbedding)
            layer.frequencies, layer.frequency_scale = (
                record.frequency_count,
                record.frequency_scale,
            )
        layer.columns, layer.width = columns, record.units
        yield _bind_arrays(layer, arrays)


def _build_all(
    infos: Sequence[LayerInfo], spec: NetworkSpec, arrays: Iterator[Array]
) -> list[Layer]:
    return [layer for info in infos for layer in _build(info.block, info, spec, arrays)]


def _bind_arrays(layer: ParameterLayer, arrays: Iterator[Array]) -> Layer:
    declarations = layer.list_parameters()
    layer.params = [next(arrays) for declared in declarations if declared.kind != "statistic"]
    layer.statistics = [next(arrays) for declared in declarations if declared.kind == "statistic"]
    return layer


@singledispatch
def _build(
    block: blocks.Block, info: LayerInfo, spec: NetworkSpec, arrays: Iterator[Array]
) -> list[Layer]:
    raise NotImplementedError(type(block).__name__)


@_build.register(blocks.DenseBlock)
def _build_dense(
    block: blocks.DenseBlock, info: LayerInfo, spec: NetworkSpec, arrays: Iterator[Array]
) -> list[Layer]:
    affine_type = Bfloat16Affine if spec.precision.matmul_dtype == "bfloat16" else Affine
    dropout = [Dropout(block.dropout, seed=0)] if block.dropout else []
    affine = affine_type.from_weights(next(arrays), next(arrays))
    return [*dropout, affine, Activation(block.activation)]


@_build.register(blocks.ActivationBlock)
def _build_activation(block: blocks.ActivationBlock, *_: Any) -> list[Layer]:
    return [Activation(block.activation)]


@_build.register(blocks.DropoutBlock)
def _build_dropout(block: blocks.DropoutBlock, *_: Any) -> list[Layer]:
    return [Dropout(block.rate, seed=0)]


@_build.register(blocks.PReLUBlock)
def _build_prelu(
    block: blocks.PReLUBlock, info: LayerInfo, spec: NetworkSpec, arrays: Iterator[Array]
) -> list[Layer]:
    return [_bind_arrays(PReLU(1 if block.is_shared else info.input_width), arrays)]


@_build.register(blocks.NormalizationBlock)
def _build_normalization(
    block: blocks.NormalizationBlock, info: LayerInfo, spec: NetworkSpec, arrays: Iterator[Array]
) -> list[Layer]:
    layer = NORMALIZATION_TYPES[block.kind](info.input_width, block.epsilon)
    layer.momentum = block.momentum
    return [_bind_arrays(layer, arrays)]


@_build.register(blocks.ResidualBlock)
def _build_residual(
    block: blocks.ResidualBlock, info: LayerInfo, spec: NetworkSpec, arrays: Iterator[Array]
) -> list[Layer]:
    return [Residual(_build_all(info.children, spec, arrays))]


def list_dropout_indices(spec: NetworkSpec) -> list[int]:
    """The `layer_index` of each `Dropout` that `build_layers` creates, in order."""
    return [
        info.layer_index
        for info in spec.all_layers
        if isinstance(info.block, blocks.DropoutBlock) or getattr(info.block, "dropout", None)
    ]
