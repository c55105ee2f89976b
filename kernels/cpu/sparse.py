"""A dense layer on CSR features. Its work is proportional to the number of stored values."""

from collections.abc import Iterator

from ..tracing import Value
from .emitter import VectorEmitter
from .operation import Index, MatrixPointer, Operation, Pointer
from .runtime import BatchRows


def _iterate_entries(
    xp: VectorEmitter, rows: BatchRows, index_dtype: str, position: Value
) -> Iterator[tuple[Value, Value]]:
    """The column and value of each stored entry of a row."""
    indptr, indices = (
        xp.as_pointer(rows.arguments[name], index_dtype) for name in ("indptr", "indices")
    )
    values, row = xp.as_pointer(rows.arguments["features"]), rows[position]
    start, stop = (xp.convert(xp.load_scalar(indptr + (row + i)), "int64") for i in (0, 1))
    for entry in xp.range(stop, start=start):
        yield xp.convert(xp.load_scalar(indices + entry), "int64"), xp.load_scalar(values + entry)


def _axpy(xp: VectorEmitter, y: Value, alpha: Value | int, x: Value, length: Value) -> None:
    for offset, mask in xp.range_with_mask(length):
        xp.store(y + offset, xp.load(y + offset) + alpha * xp.load(x + offset, mask))


@Operation
def sparse_forward(
    xp: VectorEmitter,
    index_dtype: str,
    /,
    rows: BatchRows,
    output_width: Index,
    weights: MatrixPointer,
    biases: Pointer,
    out: MatrixPointer,
) -> None:
    """out = features @ weights + biases."""
    for position in xp.range(rows.count):
        for offset in xp.range(output_width, xp.lane_count):
            xp.store(out.at(position, offset), xp.load(biases + offset))
        for column, value in _iterate_entries(xp, rows, index_dtype, position):
            _axpy(xp, out.at(position), value, weights.at(column), output_width)


@Operation
def accumulate_sparse_gradient(
    xp: VectorEmitter,
    index_dtype: str,
    /,
    rows: BatchRows,
    input_width: Index,
    output_width: Index,
    gradient: MatrixPointer,
    deltas: MatrixPointer,
) -> None:
    """gradient += features.T @ deltas, with the biases' gradient in line `input_width`."""
    for position in xp.range(rows.count):
        _axpy(xp, gradient.at(input_width), 1, deltas.at(position), output_width)
        for column, value in _iterate_entries(xp, rows, index_dtype, position):
            _axpy(xp, gradient.at(column), value, deltas.at(position), output_width)
