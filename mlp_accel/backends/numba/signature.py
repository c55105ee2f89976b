"""Binding data to the runtime arguments, and the properties of it that a plan depends on."""

from typing import NamedTuple

import numpy as np

from mlp_accel.core.data import Data
from mlp_accel.core.inputs import SparseInput
from mlp_accel.utils.arrays import Array


class InputSignature(NamedTuple):
    sparse_input: SparseInput | None = None  # replaces the spec's input stage for CSR features
    has_labels: bool = False
    has_sample_weights: bool = False


def bind_features(arguments: np.void, features: Array) -> SparseInput | None:
    """Store the addresses of `features`, which the caller must keep alive."""
    if isinstance(features, np.ndarray):
        arguments["features"] = features.ctypes.data
        return None
    arguments["features"] = features.data.ctypes.data
    arguments["indptr"] = features.indptr.ctypes.data
    arguments["indices"] = features.indices.ctypes.data
    return SparseInput(features.shape[1], features.indices.dtype.name)


def bind_data(arguments: np.void, data: Data) -> InputSignature:
    sparse_input = bind_features(arguments, data.features)
    arguments["targets"] = data.targets.ctypes.data
    if data.sample_weights is not None:
        arguments["sample_weights"] = data.sample_weights.ctypes.data
    arguments["row_indices"], arguments["row_count"] = data.row_indices.ctypes.data, len(data)
    return InputSignature(sparse_input, data.has_labels, data.sample_weights is not None)
