"""Data in device memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlp_accel.core.data import Data
from mlp_accel.utils.arrays import Array, is_sparse

from .device import Device


@dataclass(frozen=True, eq=False)
class DeviceCsr:
    """A CSR matrix on the device, with sorted and unique column indices in each row."""

    values: Array
    column_indices: Array
    row_offsets: Array
    host_matrix: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.host_matrix.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.values.dtype)

    @property
    def size(self) -> int:
        return int(self.values.size)

    def __getitem__(self, rows: Any) -> Array:
        """Return a SciPy matrix, as the sparse features of the other backends do."""
        return self.host_matrix[rows]


def upload_features(device: Device, features: Array) -> Array:
    if isinstance(features, DeviceCsr):
        return features
    if not is_sparse(features):
        return device.upload(features)
    if not features.has_canonical_format:
        features = features.copy()
        features.sum_duplicates()
    return DeviceCsr(
        device.upload(features.data),
        device.upload(features.indices.astype(np.int32, copy=False)),
        device.upload(features.indptr.astype(np.int64, copy=False)),
        features,
    )


def upload_data(device: Device, data: Data) -> Data:
    """Return `data` with its arrays on the device. Its `row_indices` stay on the host."""
    features = upload_features(device, data.features)
    targets, sample_weights = device.upload(data.targets), device.upload(data.sample_weights)
    return Data(features, targets, sample_weights, data.row_indices)


def has_sparse_features(data: Data | None) -> bool:
    return data is not None and isinstance(data.features, DeviceCsr)


def get_dataset_fields(data: Data) -> dict[str, Array]:
    """The arrays of a `Dataset` record. For prediction, `data.targets` is None."""
    features = data.features
    fields = {"features": features, "sample_weights": data.sample_weights}
    if isinstance(features, DeviceCsr):
        fields["features"] = features.values
        fields["column_indices"] = features.column_indices
        fields["row_offsets"] = features.row_offsets
    if data.targets is not None:
        fields["labels" if data.has_labels else "targets"] = data.targets
    return fields
