"""Panels: parts of a parameter matrix whose gradient fits in a thread's scratch buffer."""

from collections.abc import Sequence
from typing import NamedTuple

from mlp_accel.core.spec import ParameterInfo
from mlp_accel.kernels.cpu.gemm import MAX_SKIPPING_WIDTH
from mlp_accel.kernels.cpu.operation import SCRATCH_ADDRESS
from mlp_accel.kernels.cpu.target import UNIT
from mlp_accel.utils.integers import ceil_div, round_up

from .arena import Matrix
from .block import GradientFactors, Task
from .matmul import plan_matmul, split_range
from .packed_matmul import get_block_width, get_number_format, plan_packed_matmul
from .parameters import ParameterStore
from .thread_pool import PANEL_BYTES
from .zero_skipping import plan_zero_skipping_matmul

MAX_LINE_BYTES = 1024  # so that a block's deltas for the panel stay in the L2 cache


class Panel(NamedTuple):
    parameters: tuple[ParameterInfo, ...]  # a dense layer's weights and biases, or one other
    lines: tuple[int, int]
    offsets: tuple[int, int]  # within each line

    @property
    def name(self) -> str:
        return self.parameters[0].name

    def select(self, store: ParameterStore) -> Matrix:
        """This panel of `store`, with its lines as rows."""
        matrix = _get_matrix(store, self.name)
        return matrix.lines.slice_rows(*self.lines).slice_columns(*self.offsets)

    def select_factors(self, factors: GradientFactors) -> tuple[Matrix, Matrix]:
        """`a` and `b`, such that the panel's gradient is `a @ b`."""
        return factors.a.slice_rows(*self.lines), factors.b.slice_columns(*self.offsets)

    def plan_gradient(
        self, store: ParameterStore, factors: list[GradientFactors]
    ) -> tuple[Matrix, Task]:
        """A matrix in the scratch buffer, and the calls that store this panel's gradient in it."""
        dtype, values = store.spec.dtype, self.select(store)
        stride = round_up(values.column_count, UNIT.get_lane_count(dtype))
        out = values._replace(address=SCRATCH_ADDRESS, row_stride=stride)
        calls: Task = []
        for pair in factors:
            a, b = self.select_factors(pair)
            if pair.packed_a is None:
                plan = plan_zero_skipping_matmul if pair.method == "skipping" else plan_matmul
                calls += plan(dtype, out, a, b, bool(calls))
                continue
            packed_a = pair.packed_a.slice_rows(*self.lines)
            calls += plan_packed_matmul(store.spec, out, packed_a, b, out if calls else None)
            if get_number_format(store.spec) == "bfloat16" and self.lines[1] == pair.a.row_count:
                last = (out.row_count - 1, out.row_count)  # the biases' gradient is not rounded
                calls += plan_matmul(dtype, out.slice_rows(*last), a.slice_rows(*last), b)
        return out, calls


def _get_matrix(store: ParameterStore, name: str) -> Matrix:
    return store.dense_matrices.get(name) or store.regions[name]


def split_into_panels(
    store: ParameterStore,
    parameters: tuple[ParameterInfo, ...],
    factors: Sequence[GradientFactors] = (),
    thread_count: int = 1,
) -> list[list[Panel]]:
    """The panels of each task. Those of one task share a packed block of `b`, if any."""
    dtype, matrix = store.spec.dtype, _get_matrix(store, parameters[0].name)
    tile_height, (line_count, length) = UNIT.get_tile_height(UNIT.max_tile_width), matrix.line_shape
    lane_count, max_length = UNIT.get_lane_count(dtype), MAX_LINE_BYTES // matrix.itemsize
    method, alignment = factors[0].method if factors else "gemm", lane_count
    if method == "packed":
        max_length = min(max_length, get_block_width(store.spec, factors[0].b.row_count))
        alignment *= UNIT.max_tile_width
    elif method == "skipping":
        max_length = MAX_SKIPPING_WIDTH * lane_count
    offset_ranges = split_range(length, max_length, alignment)
    tasks = []
    for start, stop in offset_ranges:
        max_lines = PANEL_BYTES // (round_up(stop - start, lane_count) * matrix.itemsize)
        line_ranges = split_range(line_count, max_lines // tile_height * tile_height, tile_height)
        panels = [Panel(parameters, lines, (start, stop)) for lines in line_ranges]
        task_size = ceil_div(len(panels), ceil_div(2 * thread_count - 1, len(offset_ranges)))
        bounds = split_range(len(panels), task_size if method in ("packed", "skipping") else 1)
        tasks += [panels[first:last] for first, last in bounds]
    return tasks
