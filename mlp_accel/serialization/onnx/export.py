"""Assembles the encoding, the ensemble and the outputs into an ONNX file."""

import json
from typing import TYPE_CHECKING

import numpy as np

from mlp_accel import __version__
from mlp_accel.kernels.tracing import Value
from mlp_accel.tabular.ensemble import compute_weighted_mean
from mlp_accel.tabular.metrics import MIN_OUTPUT
from mlp_accel.utils.files import FilePath, atomic_write

from .encoding import add_encoding
from .graph import Graph
from .network import NetworkExporter

if TYPE_CHECKING:
    from mlp_accel.tabular.model import Model


def export_model(model: "Model", path: FilePath) -> None:
    graph = Graph()
    mean = _add_ensemble(graph, model, add_encoding(graph, model.schema, model.encoder))
    if model.spec.is_classifier:
        _add_classification_outputs(graph, model, mean)
    else:
        _add_regression_outputs(graph, model, mean)
    metadata = {"columns": model.columns, "classes": model.classes}
    content = graph.serialize(
        {key: json.dumps(value, default=str) for key, value in metadata.items()}, __version__
    )
    with atomic_write(path) as stream:
        stream.write(content)


def _add_ensemble(graph: Graph, model: "Model", features: Value) -> Value:
    """Follows `Ensemble.average`."""
    outputs = [
        NetworkExporter(graph, m.spec, m.parameters).add_network(features) for m in model.members
    ]
    weights = [float(member.weight) for member in model.members]
    mean: Value = compute_weighted_mean(outputs, weights)
    if model.spec.loss.name == "gaussian":
        indices = np.arange(model.spec.output_width)
        spread = compute_weighted_mean([(x - mean) ** 2 for x in outputs], weights)
        mean = mean + graph.where(indices % 2 == 1, graph.select_columns(spread, indices ^ 1), 0)
    return mean


def _add_regression_outputs(graph: Graph, model: "Model", mean: Value) -> None:
    decoder, mean = model.decoder, graph.cast(mean, "float64")

    def add_output(name: str, matrix: Value, width: int) -> None:
        if width == 1:
            graph.add_output(name, graph.select_columns(matrix, 0), "float64")
        else:
            graph.add_output(name, matrix, "float64", width)

    values = graph.select_columns(mean, decoder.output_indices) * decoder.scales + decoder.centers
    if model.encoding.target_minimum is not None:
        bounds = model.encoding.get_lower_bounds(len(decoder.output_indices))
        values = graph.add_node("Max", values, np.asarray(bounds, np.float64))
    add_output("prediction", values, len(decoder.output_indices))
    if decoder.has_std:
        variances = graph.select_columns(mean, decoder.output_indices + 1)
        add_output("std", graph.sqrt(variances) * decoder.scales, len(decoder.output_indices))


def _add_classification_outputs(graph: Graph, model: "Model", probabilities: Value) -> None:
    labels, width = model.decoder.labels, model.spec.output_width
    if not len(labels):
        graph.add_output("prediction", graph.cast(probabilities > 0.5, "int64"), "int64", width)
    else:
        if width < len(labels):
            probabilities = graph.concatenate([1 - probabilities, probabilities])
        elif model.spec.loss.name == "sigmoid":  # one-vs-all outputs are scaled to sum to 1
            probabilities = graph.maximum(probabilities, MIN_OUTPUT)
            probabilities = probabilities / graph.add_node("ReduceSum", probabilities, [1])
        if labels.dtype.kind not in "biuf":  # ONNX has no dates, and no integers beyond 64 bits
            labels = np.array(list(map(str, labels)), object)
        indices = graph.add_node("ArgMax", probabilities, axis=1, keepdims=0)
        graph.add_output("prediction", graph.add_node("Gather", labels, indices), labels.dtype)
    graph.add_output("probabilities", probabilities, "float32", len(model.classes))
