"""The backend's private, padded layout of the parameters."""

from functools import cached_property

import numpy as np

from mlp_accel.core.spec import NetworkSpec, ParameterInfo
from mlp_accel.kernels.cpu.state_copy import copy_state
from mlp_accel.kernels.cpu.target import CACHE_LINE_BYTES
from mlp_accel.utils.integers import round_up

from .arena import Arena, Matrix, create_padded_matrix


def get_matrix_shape(info: ParameterInfo) -> tuple[int, int]:
    """A vector is one row. Otherwise, the first axis indexes the rows."""
    row_count = info.shape[0] if len(info.shape) > 1 else 1
    return row_count, info.size // row_count


class ParameterStore:
    """Copies of a network's parameters in one layout: the values, then the optimizer's state.

    `regions` maps each parameter's name to its first copy. In `dense_matrices`, under the name of
    its weights, a dense layer is one matrix with the biases as its last row; the layer's input ends
    with a column of ones. A copy holds those matrices, then from `others_offset` the other
    parameters, and from `tables_offset` the embedding tables.
    """

    def __init__(
        self, spec: NetworkSpec, weights_row_major: tuple[bool, ...], copy_count: int = 1
    ) -> None:
        self.spec, self.weights_row_major = spec, weights_row_major
        self.copy_stride, self.itemsize = 0, np.dtype(spec.dtype).itemsize
        self._offsets: dict[str, Matrix] = {}  # `regions`, relative to the start of a copy
        matrices = {}
        for layer, row_major in zip(spec.dense_layers, weights_row_major, strict=True):
            (weights, biases), k = layer.parameters, layer.input_width
            matrix, size = create_padded_matrix(k + 1, layer.output_width, row_major, spec.dtype)
            matrix = matrices[weights.name] = self._reserve(matrix, size)
            self._offsets[weights.name] = matrix.slice_rows(0, k)
            self._offsets[biases.name] = matrix.slice_rows(k, k + 1)
        self.others = [info for info in spec.parameters if info.name not in self._offsets]
        self.others_offset = self.copy_stride
        self._reserve_others([info for info in self.others if info.kind != "table"])
        self.tables_offset = self.copy_stride
        self._reserve_others([info for info in self.others if info.kind == "table"])
        # Loads and stores that are a multiple of 4 KiB apart alias, which stalls the processor.
        self.copy_stride += 5 * CACHE_LINE_BYTES // self.itemsize
        array, self.address = Arena(spec.dtype).allocate(copy_count * self.copy_stride)
        self.array = array.reshape(copy_count, self.copy_stride)
        self.regions, self.dense_matrices = (
            {name: matrix.move_to(self.address + matrix.address) for name, matrix in each.items()}
            for each in (self._offsets, matrices)
        )
        self._table = np.array(
            [(info.offset, *self._offsets[info.name][:5]) for info in spec.parameters], np.int64
        ).reshape(-1, 6)
        self._table[:, 1] //= self.itemsize

    @cached_property
    def step_gradient(self) -> "ParameterStore":
        """For the gradients that a step does not fuse with the update. Its tables stay zero."""
        return ParameterStore(self.spec, self.weights_row_major)

    @cached_property
    def gradient(self) -> "ParameterStore":
        """For a gradient that is returned to the caller."""
        return ParameterStore(self.spec, self.weights_row_major)

    def select_copy(self, matrix: Matrix, copy_index: int) -> Matrix:
        return matrix.move_to(matrix.address + copy_index * self.copy_stride * self.itemsize)

    def unpack(self, copies: np.ndarray | None = None) -> np.ndarray:
        """The flat vector of each row of `copies`, which is `array` by default."""
        copies = self.array if copies is None else copies
        flat = np.empty((len(copies), self.spec.parameter_count), self.spec.dtype)
        copy_state(self._table, flat, copies, False)
        return flat

    def pack(self, flat: np.ndarray, first_copy: int = 0) -> None:
        """Set consecutive copies from the rows of `flat`, a C-ordered matrix."""
        copies = self.array[first_copy:][: len(flat)]
        assert flat.shape == (len(copies), self.spec.parameter_count)  # the kernel checks no bounds
        copy_state(self._table, flat, copies, True)

    def _reserve(self, matrix: Matrix, size: int) -> Matrix:
        offset = self.copy_stride
        self.copy_stride += round_up(size, CACHE_LINE_BYTES // self.itemsize)
        return matrix.move_to(offset * self.itemsize)

    def _reserve_others(self, infos: list[ParameterInfo]) -> None:
        for info in infos:
            matrix, _ = create_padded_matrix(*get_matrix_shape(info), True, self.spec.dtype)
            self._offsets[info.name] = self._reserve(matrix, matrix.row_count * matrix.row_stride)
