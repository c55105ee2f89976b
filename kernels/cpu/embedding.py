"""Embeddings of input columns, on column-major matrices: each lane is one row.

`columns` is the address of int64 indices of input columns. Column `i` of them yields the lines
`i * units` to `(i + 1) * units` of the embedding's outputs.
"""

import math
from collections.abc import Iterator
from functools import reduce
from operator import add

from ..tracing import Value
from .emitter import VectorEmitter
from .operation import Index, MatrixPointer, Operation
from .runtime import BatchRows
from .target import UNIT
from .vector_math import compute_cospi, compute_sinpi, reduce_half_turns

MAX_PERIODIC_UNITS = 8  # in one call, so that the accumulators stay in registers


def _load_index(xp: VectorEmitter, indices: Value, position: Value) -> Value:
    return xp.load_scalar(xp.as_pointer(indices, "int64") + position)


@Operation
def select_columns(
    xp: VectorEmitter,
    /,
    out: MatrixPointer,
    inputs: MatrixPointer,
    columns: Index,
    column_count: Index,
    row_count: Index,
) -> None:
    for index in xp.range(column_count):
        column = inputs.at(_load_index(xp, columns, index))
        for row in xp.range(row_count, xp.lane_count):
            xp.store(out.at(index, row), xp.load(column + row))


def _iterate_codes(
    xp: VectorEmitter,
    rows: BatchRows,
    inputs: MatrixPointer,
    columns: Value,
    column_count: Value,
    row_offsets: Value,
) -> Iterator[tuple[Value, Value, Value]]:
    """The column's index, the row's position and the table's row, for each category code.

    An invalid code is clamped, and sets `has_invalid_input` in the runtime arguments.
    """
    for index in xp.range(column_count):
        column = inputs.at(_load_index(xp, columns, index))
        first, stop = (_load_index(xp, row_offsets, index + i) for i in (0, 1))
        max_code = xp.convert(stop - first - 1, xp.dtype)
        for position in xp.range(rows.count):
            value = xp.load_scalar(column + position)
            code = xp.convert(xp.minimum(xp.where(value > 0, value, 0), max_code), "int64")
            with xp.if_then(xp.equal(xp.convert(code, xp.dtype), value) ^ 1):
                rows.arguments["has_invalid_input"] = 1
            yield index, position, first + code


@Operation
def look_up_categories(
    xp: VectorEmitter,
    /,
    rows: BatchRows,
    inputs: MatrixPointer,
    columns: Index,
    column_count: Index,
    row_offsets: Index,
    units: Index,
    table: MatrixPointer,
    out: MatrixPointer,
) -> None:
    """`row_offsets` is the address of each column's first table row, then the table's length."""
    for index, position, row in _iterate_codes(
        xp, rows, inputs, columns, column_count, row_offsets
    ):
        for unit in xp.range(units):
            value = xp.load_scalar(table.at(row, unit))
            xp.store_scalar(out.at(index * units + unit, position), value)


@Operation
def accumulate_table_gradient(
    xp: VectorEmitter,
    /,
    rows: BatchRows,
    inputs: MatrixPointer,
    columns: Index,
    column_count: Index,
    row_offsets: Index,
    units: Index,
    table_gradient: MatrixPointer,
    gradient: MatrixPointer,
    used_rows: Index,
    used_flags: Index,
) -> None:
    """Add to `table_gradient`, and record each table row that is used, unless `used_rows` is 0.

    `used_rows` is the address of an int32 count followed by that many row indices. `used_flags` is
    the address of an int32 for each table row, which is 1 if the row is in that list.
    """
    used, flags = xp.as_pointer(used_rows, "int32"), xp.as_pointer(used_flags, "int32")
    for index, position, row in _iterate_codes(
        xp, rows, inputs, columns, column_count, row_offsets
    ):
        for unit in xp.range(units):
            total = table_gradient.at(row, unit)
            term = xp.load_scalar(gradient.at(index * units + unit, position))
            xp.store_scalar(total, xp.load_scalar(total) + term)
        with xp.if_then(used_rows > 0):
            count = xp.load_scalar(used)  # without a branch on the flag, which is unpredictable
            xp.store_scalar(used + (xp.convert(count, "int64") + 1), xp.convert(row, "int32"))
            xp.store_scalar(used, count + 1 - xp.load_scalar(flags + row))
            xp.store_scalar(flags + row, 1)


def _load_angle_coefficients(
    xp: VectorEmitter, frequencies: Value, phases: Value, k: Value
) -> tuple[Value, Value]:
    """In half turns, the angle is `2 * z * frequency + phase`."""
    phase = xp.load_scalar(phases + k) * (1 / math.pi)
    return xp.splat(xp.load_scalar(frequencies + k)), xp.splat(phase)


@Operation
def embed_periodically(
    xp: VectorEmitter,
    unit_count: str,
    /,
    inputs: MatrixPointer,
    columns: Index,
    column_count: Index,
    row_count: Index,
    frequency_count: Index,
    units: Index,
    frequencies: MatrixPointer,
    phases: MatrixPointer,
    weights: MatrixPointer,
    biases: MatrixPointer,
    out: MatrixPointer,
) -> None:
    """The first `unit_count` of each column's `units` outputs. A parameter's line is a column."""
    count = int(unit_count)
    # Several vectors of rows at once hide the latency of the polynomial.
    max_width = max(1, min(4, (UNIT.register_count - 1) // (count + 2)))
    vector_count = (row_count + (xp.lane_count - 1)) / xp.lane_count
    for index in xp.range(column_count):
        column = inputs.at(_load_index(xp, columns, index))
        for first, width in xp.split_evenly(vector_count, max_width):
            rows = [(first + i) * xp.lane_count for i in range(width)]
            doubled = [2 * xp.load(column + row) for row in rows]
            initial = [xp.splat(xp.load_scalar(biases.at(index, unit))) for unit in range(count)]
            sums = [[xp.create_variable(bias) for _ in rows] for bias in initial]
            for k in xp.range(frequency_count):
                frequency, phase = _load_angle_coefficients(
                    xp, frequencies.at(index), phases.at(index), k
                )
                angles = [reduce_half_turns(xp, z * frequency + phase) for z in doubled]
                cosines = [compute_cospi(xp, *angle) for angle in angles]
                for unit, totals in enumerate(sums):
                    weight = xp.splat(xp.load_scalar(weights.at(index, k * units + unit)))
                    for total, cosine in zip(totals, cosines, strict=True):
                        total.value += weight * cosine
            for unit, totals in enumerate(sums):
                for total, row in zip(totals, rows, strict=True):
                    xp.store(out.at(index * units + unit, row), total.value)


@Operation
def accumulate_periodic_gradients(
    xp: VectorEmitter,
    unit_count: str,
    /,
    inputs: MatrixPointer,
    columns: Index,
    column_count: Index,
    row_count: Index,
    frequency_count: Index,
    units: Index,
    frequencies: MatrixPointer,
    phases: MatrixPointer,
    weights: MatrixPointer,
    biases: MatrixPointer,
    gradient: MatrixPointer,
    gradient_offset: Index,
) -> None:
    """The backward pass of `embed_periodically`, which recomputes the angles.

    Each parameter's gradient is `gradient_offset` elements after the parameter.
    """
    count = int(unit_count)

    def load_rows(pointer: Value, mask: Value | None) -> Value:
        return xp.load(pointer) if mask is None else xp.where(mask, xp.load(pointer), 0)

    def accumulate(parameter: Value, term: Value) -> None:
        total = parameter + gradient_offset
        xp.store_scalar(total, xp.load_scalar(total) + term)

    for index in xp.range(column_count):
        column = inputs.at(_load_index(xp, columns, index))
        lines = [gradient.at(index * units + unit) for unit in range(count)]
        sums = [xp.create_variable(0) for _ in lines]
        for row, mask in xp.range_with_mask(row_count):
            for total, line in zip(sums, lines, strict=True):
                total.value += load_rows(line + row, mask)
        for unit, total in enumerate(sums):
            accumulate(biases.at(index, unit), xp.sum_lanes(total.value))

        for k in xp.range(frequency_count):
            frequency, phase = _load_angle_coefficients(
                xp, frequencies.at(index), phases.at(index), k
            )
            pointers = [weights.at(index, k * units + unit) for unit in range(count)]
            factors = [xp.splat(xp.load_scalar(pointer)) for pointer in pointers]
            frequency_sum, phase_sum, *sums = (xp.create_variable(0) for _ in range(count + 2))
            for row, mask in xp.range_with_mask(row_count):
                z = load_rows(column + row, mask)
                grads = [load_rows(line + row, mask) for line in lines]
                angle = reduce_half_turns(xp, z * (2 * frequency) + phase)
                cosine = compute_cospi(xp, *angle)
                for total, grad in zip(sums, grads, strict=True):
                    total.value += cosine * grad
                terms = [factor * grad for factor, grad in zip(factors, grads, strict=True)]
                product = compute_sinpi(xp, *angle) * reduce(add, terms)
                frequency_sum.value += product * z
                phase_sum.value += product
            accumulate(frequencies.at(index, k), xp.sum_lanes(frequency_sum.value) * -math.tau)
            accumulate(phases.at(index, k), -xp.sum_lanes(phase_sum.value))
            for pointer, total in zip(pointers, sums, strict=True):
                accumulate(pointer, xp.sum_lanes(total.value))
