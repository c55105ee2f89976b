"""The encoder for the Numba backend: one compiled call, whatever the columns."""

import numpy as np

from mlp_accel.errors import InputError
from mlp_accel.kernels.cpu.table_inference import encode_rows
from mlp_accel.utils.arrays import Array

from .encoder import MAX_LIMIT_RATIO, MISSING_VALUE_MESSAGE, Encoder
from .encoding import Encoding


class CompiledEncoder(Encoder):
    def __init__(self, encoding: Encoding, dtype: str) -> None:
        super().__init__(encoding, dtype)
        numeric, category, levels_by_feature = self.tables
        self._row_shape = (len(encoding.features),)
        levels = [levels_by_feature.get(i, np.empty(0, dtype)) for i in range(*self._row_shape)]
        bin_offsets = np.searchsorted(numeric.bin_sources, np.arange(len(numeric.columns) + 1))
        self._arguments = (
            np.array([self.soft_limit or 0, MAX_LIMIT_RATIO, self.bin_height, 1], dtype),
            *numeric._replace(bin_sources=bin_offsets),
            *category,
            np.cumsum([0, *map(len, levels)]),
            np.concatenate(levels),
        )

    def encode(self, values: Array, row_indices: Array | None = None) -> Array:
        values = values if row_indices is None else values[row_indices]
        values = np.ascontiguousarray(values, self.dtype)
        if values.shape[1:] != self._row_shape:  # the kernel checks no bounds
            raise InputError(f"expected rows of shape {self._row_shape}, got {values.shape[1:]}")
        inputs = np.empty((len(values), self.width), self.dtype)
        if not encode_rows(values, inputs, *self._arguments):
            raise InputError(MISSING_VALUE_MESSAGE)
        return inputs
