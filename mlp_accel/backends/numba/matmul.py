"""Matrix operations as lists of calls, blocked for the caches."""

from typing import NamedTuple

from mlp_accel.kernels.cpu import data_movement, elementwise
from mlp_accel.kernels.cpu.gemm import (
    MAX_SKIPPING_K,
    MAX_SKIPPING_WIDTH,
    dot_microkernel,
    gemm_microkernel,
    get_dot_tile_shape,
    zero_skipping_microkernel,
)
from mlp_accel.kernels.cpu.operation import Call
from mlp_accel.kernels.cpu.target import L1_CACHE_BYTES, UNIT
from mlp_accel.utils.integers import ceil_div, round_up

from .arena import Matrix

MAX_K = 576  # a tile's panel of B must stay in cache
# Rows that are a multiple of this apart, as a user's may be, share cache sets.
ALIASING_BYTES = 1024
MAX_ALIASING_K = 96


class Epilogue(NamedTuple):
    """An element-wise function of a result: the arguments of `elementwise.emit_activation`."""

    direction: str = "forward"
    activation: str = "identity"
    saved: Matrix | None = None

    @property
    def variant(self) -> tuple[str, str]:
        return self.direction, self.activation

    def slice_rows(self, start: int, stop: int) -> "Epilogue":
        return self._replace(saved=self.saved and self.saved.slice_rows(start, stop))

    def slice_columns(self, start: int, stop: int) -> "Epilogue":
        return self._replace(saved=self.saved and self.saved.slice_columns(start, stop))


NO_EPILOGUE = Epilogue()


def split_range(count: int, max_size: int, alignment: int = 1) -> list[tuple[int, int]]:
    """Near-equal (start, stop) pairs of about `max_size` or less, with aligned starts."""
    size = round_up(ceil_div(count, ceil_div(count, max_size)), alignment)
    return [(start, min(start + size, count)) for start in range(0, count, size)]


def plan_matmul(
    dtype: str,
    out: Matrix,
    a: Matrix,
    b: Matrix,
    accumulate: bool = False,
    epilogue: Epilogue = NO_EPILOGUE,
) -> list[Call]:
    """out = epilogue(a @ b), or epilogue(out + a @ b) with `accumulate`.

    For a row-major `out`, a column-major `b` requires a row-major `a` and no `accumulate`. The
    transposed rule holds for a column-major `out`.
    """
    if not out.row_major:
        out, a, b = out.T, b.T, a.T
    row_count, k = a.row_count, a.column_count
    assert (row_count, k, b.column_count) == (out.row_count, b.row_count, out.column_count)
    if not b.row_major:
        assert a.row_major and not accumulate
        height, _ = get_dot_tile_shape(UNIT.get_lane_count(dtype))
        max_rows = max(height, (L1_CACHE_BYTES * 2 // 3) // (k * a.itemsize) // height * height)
        calls = [
            dot_microkernel(
                dtype,
                (),
                out.slice_rows(*rows),
                a.slice_rows(*rows),
                b,
                rows[1] - rows[0],
                out.column_count,
                k,
            )
            for rows in split_range(row_count, max_rows, height)
        ]
        return calls + plan_epilogue(dtype, out, out, epilogue)
    vector_count = ceil_div(out.column_count, UNIT.get_lane_count(dtype))
    if row_count == 1 and a.row_major and vector_count > 1:  # its wide tile hides the latency
        return [plan_skipping_call(dtype, out, a, b, accumulate, epilogue)]
    is_aliasing = b.row_stride * b.itemsize % ALIASING_BYTES == 0
    return [
        gemm_microkernel(
            dtype,
            (epilogue if stop == k else NO_EPILOGUE).variant,
            out,
            a.slice_columns(start, stop).address,
            a.row_stride,
            a.column_stride,
            b.slice_rows(start, stop),
            row_count,
            vector_count,
            stop - start,
            accumulate or start > 0,
            epilogue.saved,
        )
        for start, stop in split_range(k, MAX_ALIASING_K if is_aliasing else MAX_K)
    ]


def plan_skipping_call(
    dtype: str, out: Matrix, a: Matrix, b: Matrix, accumulate: bool, epilogue: Epilogue
) -> Call:
    """One call of `zero_skipping_microkernel`, on row-major matrices."""
    lane_count, k = UNIT.get_lane_count(dtype), a.column_count
    vector_count = ceil_div(out.column_count, lane_count)
    max_k = get_max_skipping_k(vector_count)
    sizes = (
        out.row_count,
        vector_count,
        k,
        min(max_k, round_up(ceil_div(k, ceil_div(k, max_k)), lane_count)),
    )
    arguments = (out, a, b, *sizes, accumulate, epilogue.saved)
    return zero_skipping_microkernel(dtype, epilogue.variant, *arguments)


def get_max_skipping_k(vector_count: int) -> int:
    """The rows of a tile's columns of B that fill three quarters of the L1 cache."""
    tile_bytes = min(vector_count, MAX_SKIPPING_WIDTH) * UNIT.vector_bytes
    return min(MAX_SKIPPING_K, L1_CACHE_BYTES * 3 // 4 // tile_bytes)


def plan_epilogue(dtype: str, out: Matrix, source: Matrix, epilogue: Epilogue) -> list[Call]:
    """out = epilogue(source), as a separate pass."""
    if epilogue == NO_EPILOGUE and out == source:
        return []
    arguments = (out, source, epilogue.saved, *out.line_shape)
    return [elementwise.apply_activation(dtype, epilogue.variant, *arguments)]


def plan_transpose(dtype: str, out: Matrix, source: Matrix) -> Call:
    """Copy `source` to a matrix of the same shape and the other layout."""
    return data_movement.transpose_matrix(dtype, (), out, source, *source.line_shape)
