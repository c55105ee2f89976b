"""The launches that take one batch through a network on the cuBLAS strategy."""

from collections.abc import Callable
from math import prod
from typing import Any

from mlp_accel.core.spec import ParameterInfo
from mlp_accel.utils.integers import ceil_div

from .cublas import Matrices
from .device import Pointer
from .group import ModelGroup
from .layout import CHUNK_SIZE
from .program import CudaRecord

WARP_SIZE = 32
BLOCK_WARPS = 8
MIN_SLICE_ROWS = 64  # eight loads in flight for each thread
MAX_SLICES = 64


def count_row_slices(row_count: int) -> int:
    """Return the number of blocks among which an element-wise kernel divides the rows."""
    return min(ceil_div(row_count, MIN_SLICE_ROWS), MAX_SLICES)


def count_strips(row_count: int, width: int) -> int:
    """Return the blocks of an element-wise kernel; see elementwise.cuh."""
    return count_row_slices(row_count) * ceil_div(width, WARP_SIZE)


class BatchPlan:
    """A list of launches, and their buffers of `row_count` rows. The layer planners append to it.

    One cuBLAS call multiplies the matrices of `gemm_batch_count` slots.
    """

    def __init__(
        self, group: ModelGroup, row_count: int, gemm_batch_count: int, is_training: bool
    ) -> None:
        self.group, self.row_count, self.is_training = group, row_count, is_training
        self._gemm_batch_count = gemm_batch_count
        self._launches: list[Callable[[CudaRecord], None]] = []
        self._packed_operands: dict[int, Matrices] = {}  # by the address of the original

    def run(self, selector: CudaRecord) -> None:
        for launch in self._launches:
            launch(selector)

    def allocate(
        self, width: int, row_count: int | None = None, dtype: str | None = None
    ) -> Matrices:
        shape = row_count or self.row_count, width
        stride = ceil_div(prod(shape), 128) * 128  # every slot has the same alignment
        return Matrices(Pointer.from_array(self.group.allocate(stride, dtype)), shape, stride)

    def get_parameter_index(self, info: ParameterInfo) -> int:
        return self.group.layout[info].parameter_index

    def get_weights(self, info: ParameterInfo) -> Matrices:
        group = self.group
        row = 0 if self.is_training else group.record.average_row
        offset = row * group.layout.padded_count + group.layout[info].offset
        shape = info.shape[0], info.shape[1]
        return Matrices(Pointer.from_array(group.state, offset), shape, group.state.shape[1])

    def get_weight_gradient(self, info: ParameterInfo) -> Matrices:
        group = self.group
        pointer = Pointer.from_array(group.gradient, group.layout[info].gradient_offset)
        return Matrices(pointer, (info.shape[0], info.shape[1]), group.layout.gradient_count)

    def add_kernel(
        self, name: str, block_count: int, *arguments: Any, shared_bytes: int = 0
    ) -> None:
        """Append a kernel of layers.cu, which also receives the group and the batch selector."""
        group, grid = self.group, (block_count, self.group.slot_count)
        values = [
            group.create_matrix_record(x) if isinstance(x, Matrices) else x for x in arguments
        ]
        self._launches.append(
            lambda selector: group.program.launch(
                name, grid, group.record, selector, *values, shared_bytes=shared_bytes
            )
        )

    def add_strip_kernel(self, name: str, *arguments: Any) -> None:
        """Append an element-wise kernel over matrices with the shape of its last argument."""
        shared_bytes = 2 * BLOCK_WARPS * WARP_SIZE * self.group.state.dtype.itemsize
        block_count = count_strips(*arguments[-1].shape)
        self.add_kernel(name, block_count, *arguments, shared_bytes=shared_bytes)

    def add_warp_kernel(self, name: str, warp_count: int, *arguments: Any) -> None:
        self.add_kernel(name, ceil_div(warp_count, BLOCK_WARPS), *arguments)

    def add_product(
        self, left: Matrices, right: Matrices, result: Matrices, transposes: str
    ) -> None:
        group, count = self.group, self._gemm_batch_count
        cublas, matmul_dtype = group.context.cublas, group.spec.precision.matmul_dtype
        if matmul_dtype == "bfloat16":
            left, right = self._pack_operand(left), self._pack_operand(right)

        def multiply(selector: CudaRecord) -> None:
            for first_slot in range(0, group.slot_count, count):
                slots = range(first_slot, first_slot + count)
                cublas.multiply(left, right, result, transposes, matmul_dtype, slots)

        self._launches.append(multiply)

    def _pack_operand(self, operand: Matrices) -> Matrices:
        """Convert to bfloat16 once, since no operand changes between its two products."""
        address = operand.pointer.address
        if address not in self._packed_operands:
            row_count, width = operand.shape
            packed = self._packed_operands[address] = self.allocate(width, row_count, "uint16")
            block_count = ceil_div(row_count * width, CHUNK_SIZE)
            self.add_kernel("pack_operand", block_count, operand, packed.pointer, packed.stride)
        return self._packed_operands[address]
