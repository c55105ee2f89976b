"""Programs that predict any number of rows, one block at a time."""

from itertools import accumulate, chain

import numpy as np

from mlp_accel.core.inputs import SparseInput
from mlp_accel.core.spec import LayerInfo, NetworkSpec, ParameterInfo
from mlp_accel.kernels.cpu import data_movement, loops
from mlp_accel.kernels.cpu.operation import Call
from mlp_accel.kernels.cpu.target import UNIT
from mlp_accel.utils.integers import ceil_div

from .arena import Matrix
from .block import PlanContext, RowBlock
from .layout import is_forward_row_major
from .network import NetworkPlanner
from .parameters import ParameterStore, get_matrix_shape
from .signature import InputSignature

MAX_COPIED_WEIGHTS = 2**14  # larger matrices are read in place
COPY_SOURCE_WORD = 4  # in a call of `copy_matrix`: its length and address, then two words of `out`

type PlanKey = tuple[int, bool, SparseInput | None]  # block size, `logits`, CSR input


class PredictionPlan(PlanContext):
    program: int

    def _plan_loop(self, key: PlanKey) -> Call:
        block_size, logits, sparse_input = key
        layouts = (True,) * len(self.spec.dense_layers)
        row_major = bool(sparse_input) or is_forward_row_major(self.spec, block_size, layouts)
        block = RowBlock(self, block_size, row_major)
        NetworkPlanner(block).plan_outputs(logits)
        program = self.arena.store_program(block.slices[0].calls)
        return loops.for_each_block("float64", (), self.arguments, program, block_size, 0)


class StorePlan(PredictionPlan):
    """Reads constant parameters from a store with row-major weights."""

    def __init__(self, store: ParameterStore, arguments: int, key: PlanKey) -> None:
        super().__init__(store.spec, InputSignature(key[2]), arguments)
        self._store = store
        self.program = self.arena.store_program([self._plan_loop(key)])

    def get_parameter(self, info: ParameterInfo) -> Matrix:
        return self._store.regions[info.name]

    def get_weights(self, layer: LayerInfo, block: RowBlock, is_forward: bool) -> list[Matrix]:
        return [self._store.dense_matrices[layer.parameters[0].name]]


class ArrayPlan(PredictionPlan):
    """Reads the caller's arrays in each run: it copies small ones, and uses large ones in place."""

    def __init__(
        self, spec: NetworkSpec, arrays: tuple[np.ndarray, ...], arguments: int, key: PlanKey
    ) -> None:
        super().__init__(spec, InputSignature(key[2]), arguments)
        self.arrays = arrays
        self._addresses = [array.ctypes.data for array in arrays]
        self._indices = {info.name: index for index, info in enumerate(spec.parameters)}
        self._in_place_indices: list[int] = []
        self._copies: list[Call] = []
        self._copied_indices: list[int] = []
        loop = self._plan_loop(key)
        self._words = np.array([*chain(*self._copies), *loop, 0], np.int64)
        positions = accumulate(map(len, self._copies), initial=COPY_SOURCE_WORD)
        # The word that holds each copy's source, its array, and its byte offset in that array.
        self._sources = [
            (position, index, int(self._words[position]) - self._addresses[index])
            for position, index in zip(positions, self._copied_indices, strict=False)
        ]
        self.program = self._words.ctypes.data

    def bind(self, arrays: tuple[np.ndarray, ...]) -> bool:
        """Copy from `arrays` from now on. Returns False if an array that is read in place moved."""
        addresses, old = [array.ctypes.data for array in arrays], self._addresses
        if any(addresses[index] != old[index] for index in self._in_place_indices):
            return False
        self.arrays = ()  # so that an interrupted call is repeated
        for position, index, offset in self._sources:
            self._words[position] = addresses[index] + offset
        self.arrays = arrays
        return True

    def get_parameter(self, info: ParameterInfo) -> Matrix:
        if info.kind == "table":  # which is read one element at a time
            return self._read_in_place(info)
        out = self.arena.allocate_matrix(*get_matrix_shape(info), row_major=True)
        self._plan_copy(out, info)
        return out

    def get_weights(self, layer: LayerInfo, block: RowBlock, is_forward: bool) -> list[Matrix]:
        (weights, biases), k, width = layer.parameters, layer.input_width, layer.output_width
        copied_rows = k
        if k * width > MAX_COPIED_WEIGHTS:
            # Vector loads read past a row's end, which is safe in all but the array's last rows.
            copied_rows = min(k, ceil_div(UNIT.get_lane_count(self.dtype), width))
        out = self.arena.allocate_matrix(copied_rows + 1, width, row_major=True)
        self._plan_copy(out.slice_rows(0, copied_rows), weights, first_row=k - copied_rows)
        self._plan_copy(out.slice_rows(copied_rows, copied_rows + 1), biases)
        if copied_rows == k:
            return [out]
        return [self._read_in_place(weights).slice_rows(0, k - copied_rows), out]

    def _plan_copy(self, out: Matrix, info: ParameterInfo, first_row: int = 0) -> None:
        source = self._view_array(info).slice_rows(first_row, first_row + out.row_count)
        self._copies.append(data_movement.copy_matrix(self.dtype, (), out, source, *out.line_shape))
        self._copied_indices.append(self._indices[info.name])

    def _read_in_place(self, info: ParameterInfo) -> Matrix:
        self._in_place_indices.append(self._indices[info.name])
        return self._view_array(info)

    def _view_array(self, info: ParameterInfo) -> Matrix:
        index, (row_count, width) = self._indices[info.name], get_matrix_shape(info)
        itemsize = self.arrays[index].itemsize
        return Matrix(self._addresses[index], row_count, width, width, 1, itemsize)
