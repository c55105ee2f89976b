"""Padded matrices, and the arena that owns their memory and that of programs."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from mlp_accel.kernels.cpu.operation import Call
from mlp_accel.kernels.cpu.target import CACHE_LINE_BYTES, UNIT
from mlp_accel.utils.integers import round_up


class Matrix(NamedTuple):
    """A strided view of memory. Strides are in elements.

    A *line* is a row of a row-major matrix or a column of a column-major one, and is contiguous.
    Both dimensions are padded to full vectors. The padding holds arbitrary values, which never
    affect an element of the matrix.
    """

    address: int
    row_count: int
    column_count: int
    row_stride: int
    column_stride: int
    itemsize: int

    @property
    def row_major(self) -> bool:
        return self.column_stride == 1

    @property
    def line_stride(self) -> int:
        return self.row_stride if self.column_stride == 1 else self.column_stride

    @property
    def line_shape(self) -> tuple[int, int]:
        """The number of lines, and their length."""
        if self.column_stride == 1:
            return self.row_count, self.column_count
        return self.column_count, self.row_count

    @property
    def T(self) -> "Matrix":
        address, row_count, column_count, row_stride, column_stride, itemsize = self
        return Matrix(address, column_count, row_count, column_stride, row_stride, itemsize)

    @property
    def lines(self) -> "Matrix":
        """The matrix or its transpose, whichever is row-major."""
        return self if self.column_stride == 1 else self.T

    def slice_rows(self, start: int, stop: int) -> "Matrix":
        address, _, column_count, row_stride, column_stride, itemsize = self
        address += start * row_stride * itemsize
        return Matrix(address, stop - start, column_count, row_stride, column_stride, itemsize)

    def slice_columns(self, start: int, stop: int) -> "Matrix":
        address, row_count, _, row_stride, column_stride, itemsize = self
        address += start * column_stride * itemsize
        return Matrix(address, row_count, stop - start, row_stride, column_stride, itemsize)

    def move_to(self, address: int) -> "Matrix":
        return Matrix(address, *self[1:])


def create_padded_matrix(
    row_count: int, column_count: int, row_major: bool, dtype: str
) -> tuple[Matrix, int]:
    """A matrix at address 0, and the number of elements to allocate for it."""
    lane_count, itemsize = UNIT.get_lane_count(dtype), np.dtype(dtype).itemsize
    line_count, length = (row_count, column_count) if row_major else (column_count, row_count)
    stride = round_up(length, lane_count)
    if stride * itemsize % (8 * CACHE_LINE_BYTES) == 0:
        stride += CACHE_LINE_BYTES // itemsize  # otherwise the lines map to a few cache sets
    matrix = Matrix(0, line_count, length, stride, 1, itemsize)
    size = round_up(round_up(line_count, lane_count) * stride, CACHE_LINE_BYTES // itemsize)
    return matrix if row_major else matrix.T, size


class Arena:
    """Owns every array whose address a program holds."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.byte_count = 0
        self._arrays: list[np.ndarray] = []

    def allocate(self, count: int, dtype: str | np.dtype | None = None) -> tuple[np.ndarray, int]:
        """A zeroed array that is aligned to a cache line, and its address."""
        element_type = np.dtype(dtype or self.dtype)
        size = count * element_type.itemsize
        buffer = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
        self._arrays.append(buffer)
        self.byte_count += size
        address = buffer.ctypes.data
        offset = -address % CACHE_LINE_BYTES
        return buffer[offset : offset + size].view(element_type), address + offset

    def allocate_matrix(
        self, row_count: int, column_count: int, row_major: bool, ends_with_ones: bool = False
    ) -> Matrix:
        """With `ends_with_ones`, the last column is filled with 1."""
        matrix, size = create_padded_matrix(row_count, column_count, row_major, self.dtype)
        array, address = self.allocate(size)
        if ends_with_ones:
            array[(column_count - 1) * matrix.column_stride :: matrix.row_stride][:row_count] = 1
        return matrix.move_to(address)

    def store_integers(self, values: Sequence[int]) -> int:
        """Returns the address of an int64 copy."""
        array = np.array(values, np.int64)
        self._arrays.append(array)
        return int(array.ctypes.data)

    def store_program(self, calls: list[Call]) -> int:
        return self.store_integers([*chain.from_iterable(calls), 0])
