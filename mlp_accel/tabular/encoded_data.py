"""A dataset's rows in the form that engines train on."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from mlp_accel.backends.base import Backend
from mlp_accel.core.data import BatchSource, Data
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.utils.arrays import Array

from .calibration import smooth_labels
from .encoder import Encoder
from .io.dataset import Dataset

CHUNK_VALUES = 2**21
# Beyond this size, rows are encoded one chunk at a time. On a GPU, only resident rows share
# launches, so its limit is higher.
MAX_ENCODED_BYTES = 2**27
GPU_LIMIT_FACTOR = 16


class TableEncoder:
    """Holds a table's raw values on a backend's device, and encodes selected rows there."""

    def __init__(self, backend: Backend, encoder: Encoder, dataset: Dataset) -> None:
        self.backend, self.encoder = backend, encoder
        self._values = backend.upload_array(dataset.values)

    def encode(self, row_indices: np.ndarray) -> Array:
        return self.encoder.encode(self._values, self.backend.upload_array(row_indices))


@dataclass(frozen=True, eq=False)
class EncodingSource(BatchSource):
    """A table whose encoded form is too large to keep, and is computed for each chunk."""

    table: TableEncoder
    table_indices: np.ndarray  # for each row of the arrays below, its index in `table`
    targets: np.ndarray
    sample_weights: np.ndarray | None
    row_indices: np.ndarray

    @property
    def max_chunk_rows(self) -> int:
        return max(1, CHUNK_VALUES // self.table.encoder.width)

    def load(self, row_indices: np.ndarray) -> Data:
        features = self.table.encode(self.table_indices[row_indices])
        weights = None if self.sample_weights is None else self.sample_weights[row_indices]
        positions = np.arange(len(row_indices), dtype=np.int32)
        return Data(features, self.targets[row_indices], weights, positions)

    def select(self, positions: Any) -> Self:
        return replace(self, row_indices=np.ascontiguousarray(self.row_indices[positions]))


Source = Data | EncodingSource


class EncodedRows(NamedTuple):
    """Rows on a backend. All networks train on selections of one instance, which copy nothing."""

    backend: Backend
    source: Source
    host_targets: np.ndarray

    @classmethod
    def from_rows(
        cls,
        table: TableEncoder,
        row_indices: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None,
        spec: NetworkSpec,
    ) -> Self:
        backend, encoder = table.backend, table.encoder
        max_bytes = MAX_ENCODED_BYTES * (GPU_LIMIT_FACTOR if backend.supports_lockstep else 1)
        is_resident = len(targets) * encoder.width * np.dtype(spec.dtype).itemsize <= max_bytes
        features = table.encode(row_indices) if is_resident else np.empty((len(targets), 0))
        data = create_data(features, targets, weights, spec)
        if is_resident:
            return cls(backend, backend.to_device(data), data.targets)
        source = EncodingSource(
            table, row_indices, data.targets, data.sample_weights, data.row_indices
        )
        return cls(backend, source, data.targets)

    def smooth_targets(self, smoothing: float, spec: NetworkSpec) -> Source:
        if not smoothing:
            return self.source
        source = replace(self.source, targets=smooth_labels(self.host_targets, smoothing, spec))
        return self.backend.to_device(source) if isinstance(source, Data) else source


def create_data(
    features: Array, targets: np.ndarray, weights: np.ndarray | None, spec: NetworkSpec
) -> Data:
    return Data.from_arrays(
        features,
        targets,
        weights,
        input_width=None,
        output_width=spec.output_width,
        loss=spec.loss,
        dtype=spec.dtype,
    )
