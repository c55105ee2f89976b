"""The graph's inputs, and the ONNX nodes that compute what `Encoder.encode` does."""

import math
from collections.abc import Iterator

import numpy as np

from mlp_accel.kernels.tracing import Value
from mlp_accel.tabular.encoder import Encoder, apply_soft_limit, compute_knot_slopes
from mlp_accel.tabular.encoder_tables import CategoryLayout
from mlp_accel.tabular.io.names import make_unique_names
from mlp_accel.tabular.io.scalars import parse_missing_numbers
from mlp_accel.tabular.io.schema import Schema
from mlp_accel.tabular.io.vocabulary import UNKNOWN_CODE

from .graph import Graph
from .text_lookup import add_text_lookup

OUTPUT_NAMES = ("prediction", "probabilities")


def add_encoding(graph: Graph, schema: Schema, encoder: Encoder) -> Value:
    """Declare the graph's inputs, and return the networks' float32 input matrix."""
    numbers, texts = _add_inputs(graph, schema)
    parts: list[Value] = []
    if numbers is not None:
        is_missing = _add_missing_test(graph, schema, numbers)
        origins = np.array([c.origin for c in schema.features if c.kind != "category"], np.float64)
        numbers = graph.cast(numbers - origins, encoder.dtype)
        numbers = graph.where(is_missing, encoder.tables.numeric.fills, numbers)
        parts += _add_numeric_inputs(graph, encoder, numbers, is_missing)
    for layout in encoder.category_layouts:
        index = layout.feature_index
        if numbers is not None and layout.levels:
            position = np.searchsorted(encoder.tables.numeric.columns, index)
            levels, is_absent = (graph.select_columns(x, position) for x in (numbers, is_missing))
            slots = _add_level_lookup(graph, layout, levels, is_absent)
        else:
            slots = add_text_lookup(graph, layout, texts[index], schema)
        parts += _add_category_inputs(graph, layout, slots)
    return graph.concatenate(parts)


def _add_inputs(graph: Graph, schema: Schema) -> tuple[Value | None, dict[int, Value]]:
    """A float64 matrix of the numeric columns, and each category column by feature index."""
    features = schema.features
    if all(column.kind == "number" for column in features):
        dtype = "float64" if any(column.origin for column in features) else "float32"
        return graph.cast(graph.add_input("input", dtype, len(features)), "float64"), {}
    names = make_unique_names([*OUTPUT_NAMES, *(column.name for column in features)])
    numbers, texts = [], {}
    for index, name in enumerate(names[len(OUTPUT_NAMES) :]):
        if features[index].kind == "category":
            texts[index] = graph.add_input(name, object)
        else:
            numbers.append(graph.add_node("Unsqueeze", graph.add_input(name, "float64"), [1]))
    return graph.concatenate(numbers) if numbers else None, texts


def _add_missing_test(graph: Graph, schema: Schema, numbers: Value) -> Value:
    is_missing = graph.add_node("IsNaN", numbers)
    for token in sorted(parse_missing_numbers(schema.missing_tokens)):
        is_token = graph.add_node("Equal", numbers, np.float64(token))
        is_missing = graph.add_node("Or", is_missing, is_token)
    return is_missing


def _add_numeric_inputs(
    graph: Graph, encoder: Encoder, numbers: Value, is_missing: Value
) -> Iterator[Value]:
    tables, height = encoder.tables.numeric, float(encoder.bin_height)
    scaled = graph.cast((numbers - tables.centers) * tables.scales, "float32")
    yield apply_soft_limit(graph, scaled, encoder.soft_limit) if encoder.soft_limit else scaled
    if len(tables.bin_sources):
        offsets = graph.select_columns(numbers, tables.bin_sources) - tables.bin_centers
        yield graph.add_node(
            "Clip", graph.cast(offsets * tables.bin_slopes, "float32"), -height, height
        )
    if len(tables.periods):
        days = graph.select_columns(numbers, tables.period_sources)
        fractions = graph.add_node("Mod", days, tables.periods, fmod=1) / tables.periods
        angles = graph.cast(fractions, "float32") * (2 * math.pi)
        yield from (graph.sin(angles), graph.cos(angles))
    if len(tables.indicator_sources):
        yield graph.cast(graph.select_columns(is_missing, tables.indicator_sources), "float32")
    if len(tables.knot_sources):  # the first value, plus the rise within each segment
        sources = graph.select_columns(numbers, tables.knot_sources[:, None])
        distances = graph.add_node(
            "Max", sources - tables.knots[:, :-1], tables.knots.dtype.type(0)
        )
        distances = graph.add_node("Min", distances, np.diff(tables.knots))
        rises = distances * compute_knot_slopes(tables.knots, tables.knot_values)
        total_rise = graph.add_node("ReduceSum", rises, [2], keepdims=0)
        yield graph.cast(total_rise + tables.knot_values[:, 0], "float32")


def _add_level_lookup(
    graph: Graph, layout: CategoryLayout, numbers: Value, is_missing: Value
) -> Value:
    missing_slot, unseen_slot, *slots = layout.record.compute_slots(
        np.array([np.nan, UNKNOWN_CODE, *range(len(layout.levels))])
    ).tolist()
    table = dict(zip(np.array(layout.levels, np.float32).tolist(), slots, strict=True))
    level_slots = graph.look_up(graph.cast(numbers, "float32"), table, unseen_slot)
    return graph.where(is_missing, np.int64(missing_slot), level_slots)


def _add_category_inputs(graph: Graph, layout: CategoryLayout, slots: Value) -> Iterator[Value]:
    record, column = layout.record, graph.add_node("Unsqueeze", slots, [1])
    if record.is_embedded:
        yield graph.cast(column, "float32")
    elif record.slot_count:
        all_slots = np.arange(record.slot_count, dtype=np.int64)
        yield graph.cast(graph.add_node("Equal", column, all_slots), "float32")
    if record.statistics:
        yield graph.add_node("Gather", layout.create_statistics_matrix("float32"), slots)
