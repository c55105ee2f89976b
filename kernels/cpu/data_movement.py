"""Operations that copy elements: gathers from the user's arrays, transposes and fills.

Internal matrices are padded to full vectors. The user's arrays are not, so accesses to them are
masked. A gather of rows also sums them, as a check for values that are not finite.
"""

import math
from contextlib import nullcontext
from functools import reduce
from operator import add

from ..tracing import Value
from .emitter import VectorEmitter
from .operation import Index, MatrixPointer, Operation, Pointer
from .runtime import BatchRows
from .target import UNIT

PREFETCH_ROWS = 4  # the hardware prefetcher cannot predict shuffled rows
PREFETCH_GROUPS = 2


def _flag_unless_finite(xp: VectorEmitter, rows: BatchRows, total: Value) -> None:
    with xp.if_then((xp.abs(xp.sum_lanes(total)) < math.inf) ^ 1):
        rows.arguments["has_invalid_input"] = 1


@Operation
def gather_rows(
    xp: VectorEmitter, source: str, /, rows: BatchRows, width: Index, out: MatrixPointer
) -> None:
    """Copy rows of the features or targets. The rest of each row's last vector is set to 1."""
    matrix, total = xp.as_pointer(rows.arguments[source]), xp.create_variable(0)
    for position in xp.range(rows.count):
        row = matrix + rows[position] * width
        later_row = matrix + rows[xp.minimum(position + PREFETCH_ROWS, rows.count - 1)] * width
        row_total = xp.create_variable(0)
        for offset, mask in xp.range_with_mask(width):
            xp.prefetch(later_row + offset)
            values = xp.load(row + offset, mask)
            row_total.value += values
            padded = values if mask is None else xp.where(mask, values, 1)
            xp.store(out.at(position, offset), padded)
        total.value += row_total.value
    _flag_unless_finite(xp, rows, total.value)


@Operation
def gather_rows_transposed(
    xp: VectorEmitter, source: str, /, rows: BatchRows, width: Index, out: MatrixPointer
) -> None:
    """`gather_rows` into a column-major matrix. The last row also fills the padding lanes."""
    matrix, total = xp.as_pointer(rows.arguments[source]), xp.create_variable(0)
    for first in xp.range(rows.count, xp.lane_count):
        positions = [xp.minimum(first + lane, rows.count - 1) for lane in range(xp.lane_count)]
        pointers = [matrix + rows[position] * width for position in positions]
        later_rows = [
            matrix
            + rows[xp.minimum(position + PREFETCH_GROUPS * xp.lane_count, rows.count - 1)] * width
            for position in positions
        ]
        for offset, mask in xp.range_with_mask(width):
            for row in later_rows:
                xp.prefetch(row + offset)
            tile = [xp.load(row + offset, mask) for row in pointers]
            total.value += reduce(add, tile)
            for index, vector in enumerate(transpose_tile(xp, tile)):
                with nullcontext() if mask is None else xp.if_then(offset + index < width):
                    xp.store(out.at(offset + index, first), vector)
    _flag_unless_finite(xp, rows, total.value)


@Operation
def gather_column(
    xp: VectorEmitter, source: str, source_dtype: str, /, rows: BatchRows, out: Pointer
) -> None:
    """Copy the rows' sample weights, class indices or scalar targets."""
    column = xp.as_pointer(rows.arguments[source], source_dtype)
    for position in xp.range(rows.count):
        value = xp.load_scalar(column + rows[position])
        xp.store_scalar(out + position, xp.convert(value, xp.dtype))


@Operation
def store_outputs(
    xp: VectorEmitter, /, rows: BatchRows, width: Index, source: MatrixPointer
) -> None:
    """Copy row-major predictions to the `outputs` array of the runtime arguments."""
    outputs = xp.as_pointer(rows.arguments["outputs"]) + rows.start * width
    for position in xp.range(rows.count):
        for offset, mask in xp.range_with_mask(width):
            values, start = xp.load(source.at(position, offset)), position * width + offset
            if mask is None:
                xp.store(outputs + start, values)
                continue
            # A masked store is slow, and the next rows overwrite what a full one spills into.
            is_last = rows.count * width < start + xp.lane_count
            for case in xp.switch(xp.where(is_last, xp.as_index(1), 0), (0, 1)):
                xp.store(outputs + start, values, mask if case else None)


@Operation
def copy_matrix(
    xp: VectorEmitter,
    /,
    out: MatrixPointer,
    source: MatrixPointer,
    line_count: Index,
    length: Index,
) -> None:
    """`source` need not be padded."""
    for line in xp.range(line_count):
        for offset, mask in xp.range_with_mask(length):
            xp.store(out.at(line, offset), xp.load(source.at(line, offset), mask))


@Operation
def transpose_matrix(
    xp: VectorEmitter,
    /,
    out: MatrixPointer,
    source: MatrixPointer,
    line_count: Index,
    length: Index,
) -> None:
    """Both dimensions of both matrices must be padded to full vectors."""
    for line in xp.range(line_count, xp.lane_count):
        for offset in xp.range(length, xp.lane_count):
            corner = source.at(line, offset)
            tile = [xp.load(corner + index * source.stride) for index in range(xp.lane_count)]
            corner = out.at(offset, line)
            for index, vector in enumerate(transpose_tile(xp, tile)):
                xp.store(corner + index * out.stride, vector)


def transpose_tile(xp: VectorEmitter, tile: list[Value]) -> list[Value]:
    """Transpose within 16-byte groups, then the groups, so each shuffle is one instruction."""

    def deinterleave_all(vectors: list[Value], group: int, run: int) -> list[Value]:
        for _ in range(len(vectors).bit_length() - 1):
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            results = [xp.deinterleave(a, b, group, run) for a, b in pairs]
            vectors = [evens for evens, _ in results] + [odds for _, odds in results]
        return vectors

    tile, group = list(tile), 16 * xp.lane_count // UNIT.vector_bytes
    for start in range(0, xp.lane_count, group):
        tile[start : start + group] = deinterleave_all(tile[start : start + group], group, 1)
    for start in range(group):
        tile[start::group] = deinterleave_all(tile[start::group], xp.lane_count, group)
    return tile


@Operation
def fill_ones(xp: VectorEmitter, /, out: MatrixPointer, line_count: Index) -> None:
    """Set the first element of each line to 1."""
    for line in xp.range(line_count):
        xp.store_scalar(out.at(line), 1)


@Operation
def fill_zeros(xp: VectorEmitter, /, out: Pointer, count: Index) -> None:
    for offset in xp.range(count, xp.lane_count):
        xp.store(out + offset, xp.splat(0))
