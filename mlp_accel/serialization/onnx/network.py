"""The ONNX nodes of a network: one mapping for each record type of a `NetworkSpec`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlp_accel.core import blocks, inputs
from mlp_accel.core.spec import LayerInfo, NetworkSpec, ParameterInfo
from mlp_accel.kernels.formulas import ACTIVATIONS, LEAKY_SLOPE, LOSSES
from mlp_accel.kernels.tracing import Value

from .graph import Graph

# Runtimes fuse these operators. Every other activation is traced from its formula.
_NATIVE_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "sigmoid": ("Sigmoid", {}),
    "relu": ("Relu", {}),
    "leaky_relu": ("LeakyRelu", {"alpha": LEAKY_SLOPE}),
    "selu": ("Selu", {}),
    "elu": ("Elu", {}),
}


class NetworkExporter:
    """The nodes compute in float32, since runtimes lack most activations in float64."""

    def __init__(self, graph: Graph, spec: NetworkSpec, parameters: np.ndarray) -> None:
        self._graph, self._spec, self._parameters = graph, spec, parameters.astype(np.float32)

    def add_network(self, features: Value) -> Value:
        """The result of the loss's output function."""
        if isinstance(self._spec.input, inputs.EmbeddingInput):
            features = self._add_embeddings(self._spec.input, features)
        return self._add_output_function(self._add_layers(self._spec.layers, features))

    def _get_arrays(self, infos: Sequence[ParameterInfo]) -> list[np.ndarray]:
        return [info.view(self._parameters) for info in infos]

    def _add_embeddings(self, stage: inputs.EmbeddingInput, features: Value) -> Value:
        graph, arrays = self._graph, iter(self._get_arrays(self._spec.input_parameters))
        parts = (
            [graph.select_columns(features, stage.numeric_columns)] if stage.numeric_columns else []
        )
        for embedding in stage.embeddings:
            columns = graph.select_columns(features, embedding.columns)
            parameters = [next(arrays) for _ in embedding.list_parameters()]
            vectors = _EMBEDDING_MAPPINGS[type(embedding)](self, embedding, columns, *parameters)
            parts.append(graph.add_node("Flatten", vectors))
        return graph.concatenate(parts)

    def _add_category_embedding(
        self, embedding: inputs.CategoryColumns, codes: Value, table: np.ndarray
    ) -> Value:
        rows = self._graph.cast(codes, "int64") + np.array(embedding.row_offsets, np.int64)
        return self._graph.add_node("Gather", table, rows)

    def _add_periodic_embedding(
        self, embedding: inputs.PeriodicColumns, numbers: Value, *parameters: np.ndarray
    ) -> Value:
        graph, (frequencies, phases, weights, biases) = self._graph, parameters
        by_column = graph.add_node("Unsqueeze", graph.add_node("Transpose", numbers), [2])
        cosines = graph.cos(by_column * (2 * math.pi * frequencies[:, None]) + phases[:, None])
        vectors = graph.add_node("MatMul", cosines, weights)  # (columns, rows, units)
        return graph.add_node("Transpose", vectors, perm=[1, 0, 2]) + biases

    def _add_layers(self, layers: Sequence[LayerInfo], x: Value) -> Value:
        for layer in layers:
            mapping = _BLOCK_MAPPINGS[type(layer.block)]
            x = mapping(self, layer, x, *self._get_arrays(layer.parameters))
        return x

    def _add_dense(self, layer: Any, x: Value, weights: np.ndarray, biases: np.ndarray) -> Value:
        operands = [self._round_operand(operand) for operand in (x, weights)]
        return self._add_activation(layer, self._graph.add_node("Gemm", *operands, biases))

    def _round_operand(self, operand: Any) -> Any:
        if self._spec.precision.matmul_dtype != "bfloat16":
            return operand
        rounded = self._graph.add_node("Cast", operand, to=self._graph.onnx.TensorProto.BFLOAT16)
        return self._graph.cast(rounded, "float32")

    def _add_activation(self, layer: Any, x: Value) -> Value:
        if native := _NATIVE_ACTIVATIONS.get(layer.block.activation):
            return self._graph.add_node(native[0], x, **native[1])
        output: Value = ACTIVATIONS[layer.block.activation].forward(self._graph, x)
        return output

    def _add_dropout(self, layer: LayerInfo, x: Value) -> Value:
        return x

    def _add_prelu(self, layer: LayerInfo, x: Value, slopes: np.ndarray) -> Value:
        return self._graph.add_node("PRelu", x, slopes)

    def _add_normalization(self, layer: Any, x: Value, *parameters: np.ndarray) -> Value:
        graph, epsilon = self._graph, float(layer.block.epsilon)
        if layer.block.kind == "rms":
            mean_square = graph.add_node("ReduceMean", x * x, [1])
            return x / graph.sqrt(mean_square + epsilon) * parameters[0]
        operator = {"layer": "LayerNormalization", "batch": "BatchNormalization"}[layer.block.kind]
        return graph.add_node(operator, x, *parameters, epsilon=epsilon)

    def _add_residual(self, layer: LayerInfo, x: Value) -> Value:
        return x + self._add_layers(layer.children, x)

    def _add_output_function(self, logits: Value) -> Value:
        graph, loss, width = self._graph, self._spec.loss, self._spec.output_width
        if loss.name == "softmax":
            return graph.add_node("Softmax", logits, axis=1)
        formula, extra = LOSSES[loss.name], []
        if formula.extra_count > 0:  # each output's constant; Identity makes it a `Value`
            constants = np.resize(np.array(loss.constants, np.float32), width)
            extra.append(graph.add_node("Identity", constants))
        if formula.extra_count > 1:  # each output's partner
            extra.append(graph.select_columns(logits, np.arange(width) ^ 1))
        output: Value = formula.output(graph, logits, *extra)
        return output


_EMBEDDING_MAPPINGS: dict[type, Callable[..., Value]] = {
    inputs.CategoryColumns: NetworkExporter._add_category_embedding,
    inputs.PeriodicColumns: NetworkExporter._add_periodic_embedding,
}
_BLOCK_MAPPINGS: dict[type, Callable[..., Value]] = {
    blocks.DenseBlock: NetworkExporter._add_dense,
    blocks.ActivationBlock: NetworkExporter._add_activation,
    blocks.DropoutBlock: NetworkExporter._add_dropout,
    blocks.PReLUBlock: NetworkExporter._add_prelu,
    blocks.NormalizationBlock: NetworkExporter._add_normalization,
    blocks.ResidualBlock: NetworkExporter._add_residual,
}
