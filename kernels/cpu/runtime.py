"""The runtime arguments: the values that change between runs of one planned program."""

import numpy as np

from ..tracing import Operand, Value
from .emitter import VectorEmitter

_ADDRESSES = [
    "features",  # a C-ordered matrix, or the values of a CSR matrix
    "indptr",  # CSR only
    "indices",  # CSR only
    "targets",
    "sample_weights",
    "outputs",
    "row_indices",  # int32 indices of the batch's rows; 0 selects consecutive rows
]
_COUNTERS = [
    "row_count",  # of the batch
    "block_start",  # the position of the current block in the batch
    "step",
    "seed",
    "has_invalid_input",  # set by the gathers and by the embedding of categories
]
_COEFFICIENTS = ["scale", "rate", "l2", "decay", "max_loss_term", "clip_factor"]
_SUMS = ["loss", "correct_count", "squared_weights"]

ARGUMENTS_DTYPE = np.dtype(
    [(name, "int64") for name in _ADDRESSES + _COUNTERS]
    + [(name, "float64") for name in _COEFFICIENTS + _SUMS]
)


class RuntimeArguments:
    """Emits accesses to a record of `ARGUMENTS_DTYPE`."""

    def __init__(self, xp: VectorEmitter, address: Value) -> None:
        self._xp, self._address = xp, address

    def __getitem__(self, name: str) -> Value:
        return self._xp.load_scalar(self._get_field_pointer(name))

    def __setitem__(self, name: str, value: Operand) -> None:
        self._xp.store_scalar(self._get_field_pointer(name), value)

    def load_float(self, name: str) -> Value:
        """A field, converted to the network's dtype."""
        return self._xp.convert(self[name], self._xp.dtype)

    def _get_field_pointer(self, name: str) -> Value:
        offset = 8 * (ARGUMENTS_DTYPE.names or ()).index(name)
        return self._xp.as_pointer(self._address + offset, ARGUMENTS_DTYPE[name].name)


class BatchRows:
    """A range of the current block's rows. Indexing maps a position in it to a row of the data."""

    def __init__(self, xp: VectorEmitter, address: Value, offset: Value, max_count: Value) -> None:
        self._xp = xp
        self.arguments = arguments = RuntimeArguments(xp, address)
        self.start = arguments["block_start"] + offset  # the position in the batch
        self.count = xp.minimum(arguments["row_count"] - self.start, max_count)
        self._row_indices = arguments["row_indices"]

    def __getitem__(self, position: Value) -> Value:
        xp = self._xp
        row = xp.create_variable(self.start + position)
        with xp.if_then(self._row_indices > 0):
            index = xp.load_scalar(xp.as_pointer(self._row_indices, "int32") + row.value)
            row.value = xp.convert(index, "int64")
        return row.value
