"""The element-wise formulas, applied to matrices."""

from .. import formulas
from ..tracing import Value
from .emitter import VectorEmitter
from .operation import Float, Index, MatrixPointer, Operation
from .runtime import BatchRows

INTERLEAVED_VECTORS = 4


def emit_activation(
    xp: VectorEmitter, direction: str, name: str, value: Value, saved: Value
) -> Value:
    """An activation's output, or its gradient from the values at the pointer `saved`.

    `direction` is "forward", "backward", or "multiply" if `saved` points to the derivatives.
    """
    formula = formulas.ACTIVATIONS[name]
    if direction == "forward":
        return xp.as_float_vector(formula.forward(xp, value))
    if direction == "multiply":
        return value * xp.load(saved)
    return xp.as_float_vector(formula.backward(xp, xp.load(saved), value))


@Operation
def apply_activation_with_derivative(
    xp: VectorEmitter,
    name: str,
    /,
    out: MatrixPointer,
    derivatives: MatrixPointer,
    source: MatrixPointer,
    line_count: Index,
    length: Index,
) -> None:
    """For an activation that saves its input. LLVM shares the terms that both formulas have."""
    formula = formulas.ACTIVATIONS[name]
    for line in xp.range(line_count):
        for wide, offset in xp.range_interleaved(length, INTERLEAVED_VECTORS):
            z = wide.load(source.at(line, offset))
            wide.store(out.at(line, offset), wide.as_float_vector(formula.forward(wide, z)))
            wide.store(derivatives.at(line, offset), formula.backward(wide, z, wide.splat(1)))


@Operation
def apply_activation(
    xp: VectorEmitter,
    direction: str,
    name: str,
    /,
    out: MatrixPointer,
    source: MatrixPointer,
    saved: MatrixPointer,
    line_count: Index,
    length: Index,
) -> None:
    for line in xp.range(line_count):
        for wide, offset in xp.range_interleaved(length, INTERLEAVED_VECTORS):
            value = wide.load(source.at(line, offset))
            result = emit_activation(wide, direction, name, value, saved.at(line, offset))
            wide.store(out.at(line, offset), result)


@Operation
def add_matrices(
    xp: VectorEmitter,
    /,
    out: MatrixPointer,
    a: MatrixPointer,
    b: MatrixPointer,
    line_count: Index,
    length: Index,
) -> None:
    for line in xp.range(line_count):
        for offset in xp.range(length, xp.lane_count):
            total = xp.load(a.at(line, offset)) + xp.load(b.at(line, offset))
            xp.store(out.at(line, offset), total)


@Operation
def apply_dropout(
    xp: VectorEmitter,
    layout: str,
    /,
    rows: BatchRows,
    layer_index: Index,
    threshold: Index,
    scale: Float,
    out: MatrixPointer,
    source: MatrixPointer,
    width: Index,
) -> None:
    def create_counters(first: Value, is_per_lane: bool) -> Value:
        counters = xp.splat(xp.convert(first, "int32"))
        return counters + xp.get_lane_indices() if is_per_lane else counters

    row_major = layout == "row_major"
    words = (rows.arguments["seed"], rows.arguments["step"], layer_index, threshold)
    seed, step, layer, limit = (xp.convert(word, "int32") for word in words)
    for row in xp.range(rows.count, 1 if row_major else xp.lane_count):
        positions = create_counters(rows.start + row, not row_major)
        key = formulas.dropout_key(seed, step, layer, positions)
        for column in xp.range(width, xp.lane_count if row_major else 1):
            index = (row, column) if row_major else (column, row)
            value, units = xp.load(source.at(*index)), create_counters(column, row_major)
            xp.store(out.at(*index), formulas.dropout(xp, value, key, units, limit, scale))
