"""Matrix products that skip the zeros of A.

After a ReLU, half or more of the activations are zero, and so are the same elements of their
gradient. Skipping them changes no bit of the result.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from mlp_accel.core.blocks import DropoutBlock
from mlp_accel.core.spec import LayerInfo, NetworkSpec
from mlp_accel.kernels.cpu import data_movement
from mlp_accel.kernels.cpu.gemm import MAX_SKIPPING_K, MAX_SKIPPING_WIDTH
from mlp_accel.kernels.cpu.operation import Call
from mlp_accel.kernels.cpu.target import UNIT
from mlp_accel.utils.integers import round_up

from .arena import Matrix
from .matmul import NO_EPILOGUE, Epilogue, plan_skipping_call, plan_transpose, split_range
from .thread_pool import PACKING_ADDRESS, PACKING_BYTES

MIN_PACKING_ROWS = 8  # fewer rows read a row-major B in place
MAX_PACKED_K = PACKING_BYTES // (MAX_SKIPPING_WIDTH * UNIT.vector_bytes) & -MAX_SKIPPING_K


class ReluLayers(NamedTuple):
    """The indices of the layers whose inputs, and whose outputs, come from a ReLU."""

    by_inputs: frozenset[int] = frozenset()
    by_outputs: frozenset[int] = frozenset()

    @classmethod
    def from_spec(cls, spec: NetworkSpec) -> Self:
        if spec.precision.matmul_dtype == "bfloat16":  # it has its own microkernel
            return cls()
        by_outputs = (layer.layer_index for layer in spec.all_layers if _ends_with_relu(layer))
        return cls(frozenset(_find_relu_inputs(spec.layers, False)), frozenset(by_outputs))

    def has_zeros(self, layer: LayerInfo, of_inputs: bool) -> bool:
        """Whether a dense layer's inputs, or else its deltas, are masked by a ReLU."""
        return layer.layer_index in (self.by_inputs if of_inputs else self.by_outputs)


def _ends_with_relu(layer: LayerInfo) -> bool:
    return getattr(layer.block, "activation", None) == "relu"


def _find_relu_inputs(layers: Sequence[LayerInfo], is_relu: bool) -> Iterator[int]:
    for layer in layers:
        if is_relu:
            yield layer.layer_index
        yield from _find_relu_inputs(layer.children, is_relu)
        is_relu = is_relu if isinstance(layer.block, DropoutBlock) else _ends_with_relu(layer)


def plan_zero_skipping_matmul(
    dtype: str,
    out: Matrix,
    a: Matrix,
    b: Matrix,
    accumulate: bool = False,
    epilogue: Epilogue = NO_EPILOGUE,
) -> list[Call]:
    """As `plan_matmul`, where only `b` may be column-major.

    Each panel of `b` is first made contiguous, so that its rows spread over the L1 cache's sets.
    """
    lane_count, k = UNIT.get_lane_count(dtype), b.row_count
    max_width = MAX_SKIPPING_WIDTH * lane_count
    if b.row_major and (a.row_count < MIN_PACKING_ROWS or b.row_stride <= max_width + lane_count):
        return [plan_skipping_call(dtype, out, a, b, accumulate, epilogue)]
    calls = []
    for columns in split_range(out.column_count, max_width, lane_count):
        for start, stop in split_range(k, MAX_PACKED_K, MAX_SKIPPING_K):
            source = b.slice_rows(start, stop).slice_columns(*columns)
            stride = round_up(source.column_count, lane_count)
            panel = source._replace(address=PACKING_ADDRESS, row_stride=stride, column_stride=1)
            if b.row_major:
                calls.append(data_movement.copy_matrix(dtype, (), panel, source, *panel.line_shape))
            else:
                calls.append(plan_transpose(dtype, panel, source))
            operands = out.slice_columns(*columns), a.slice_columns(start, stop), panel
            fused = epilogue.slice_columns(*columns) if stop == k else NO_EPILOGUE
            calls.append(plan_skipping_call(dtype, *operands, accumulate or start > 0, fused))
    return calls
