"""Numeric rows in the form that engines read, validated here because kernels check no bounds."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlp_accel.errors import InputError
from mlp_accel.utils.arrays import Array, as_array, get_array_module, is_sparse, to_host

from .blocks import DenseBlock
from .inputs import CategoryColumns, EmbeddingInput
from .loss import CLASSIFICATION_LOSSES, LossSpec
from .spec import NetworkSpec

MAX_ROWS = 2**31 - 1  # row indices are int32
MAX_WEIGHT = 1e20  # with its reciprocal, it keeps weighted sums within float32


class BatchSource(ABC):
    """The rows of a fit: resident `Data`, or a table that is encoded one chunk at a time."""

    row_indices: np.ndarray  # int32, on the host: the rows that are in use
    sample_weights: Array | None  # indexed by `row_indices`

    def __len__(self) -> int:
        return len(self.row_indices)

    @property
    def max_chunk_rows(self) -> int:
        """The most rows that `load` should be asked for, unless one batch is larger."""
        return MAX_ROWS

    @abstractmethod
    def load(self, row_indices: np.ndarray) -> "Data":
        """Data whose own `row_indices` address these rows, in this order."""

    def compute_total_weight(self) -> float:
        if self.sample_weights is None:
            return float(len(self))
        total = float(self.sample_weights[self.row_indices].sum(dtype=np.float64))
        if total == 0:
            raise InputError("the sample weights are all zero; give some row a positive weight")
        return total


@dataclass(frozen=True, eq=False)
class Data(BatchSource):
    """Build it with `from_arrays`. Selections share the arrays, so folds cost no copy."""

    features: Array  # C-ordered (rows, inputs), or CSR
    targets: Array  # int32 class indices (rows,), or C-ordered (rows, outputs)
    sample_weights: Array | None
    row_indices: np.ndarray

    @classmethod
    def from_arrays(
        cls,
        features: Any,
        targets: Any,
        sample_weights: Any = None,
        *,
        input_width: int | None,
        output_width: int,
        loss: str | LossSpec | None,
        dtype: str,
    ) -> "Data":
        features = as_features(features, input_width, dtype)
        row_count = features.shape[0]
        if row_count == 0:
            raise InputError("there are no rows; give at least one")
        targets = _as_targets(targets, output_width, loss, dtype)
        if len(targets) != row_count:
            raise InputError(f"{row_count} rows have {len(targets)} targets; give one for each row")
        if sample_weights is not None:
            sample_weights = _as_weights(sample_weights, row_count, dtype)
        return cls(features, targets, sample_weights, np.arange(row_count, dtype=np.int32))

    def load(self, row_indices: np.ndarray) -> "Data":
        return Data(self.features, self.targets, self.sample_weights, row_indices)

    def select(self, positions: Any) -> "Data":
        return self.load(np.ascontiguousarray(self.row_indices[positions]))

    def to_host(self) -> "Data":
        features, targets = to_host(self.features), to_host(self.targets)
        return Data(features, targets, to_host(self.sample_weights), self.row_indices)

    @property
    def has_labels(self) -> bool:
        """Whether the targets are class indices."""
        return bool(self.targets.ndim == 1)


def as_features(features: Any, input_width: int | None, dtype: str) -> Array:
    """A finite matrix with `input_width` columns, copied only if its type or order must change."""
    if is_sparse(features):
        features = _as_csr(features.tocsr(), dtype)
    else:
        features = _as_numbers("features", features, dtype)
    if features.ndim != 2:
        raise InputError(f"features must be rows by columns, got shape {features.shape}")
    if input_width is not None and features.shape[1] != input_width:
        raise InputError(f"the network takes {input_width} columns, got {features.shape[1]}")
    if features.shape[0] > MAX_ROWS:
        raise InputError(f"there are more than {MAX_ROWS:,} rows; use a sample of them")
    return features


def check_features(spec: NetworkSpec, features: Array) -> None:
    """Check the result of `as_features` against what the input stage and first block require."""
    has_embeddings = isinstance(spec.input, EmbeddingInput)
    if is_sparse(features):
        first = spec.blocks[0]
        if has_embeddings or not isinstance(first, DenseBlock) or first.dropout:
            raise InputError("sparse features require an Affine layer first; make them dense")
    elif isinstance(spec.input, EmbeddingInput):
        for embedding in spec.input.categories:
            as_codes(embedding, features)


def as_codes(embedding: CategoryColumns, features: Array) -> Array:
    """The embedding's columns as int32 category codes."""
    xp = get_array_module(features)
    values = features[:, list(embedding.columns)]
    is_valid = (values >= 0) & (values < xp.asarray(embedding.level_counts)) & (values % 1 == 0)
    if not is_valid.all():
        row, index = map(int, xp.argwhere(~is_valid)[0])
        raise InputError(
            f"column {embedding.columns[index]} must hold integer codes from 0 to "
            f"{embedding.level_counts[index] - 1}, got {float(values[row, index]):g} in row {row}"
        )
    return values.astype(np.int32)


def as_parameters(spec: NetworkSpec, arrays: Sequence[Any]) -> tuple[np.ndarray, ...]:
    """An array for each of `spec.parameters`, copied only if its type or order must change."""
    converted = tuple(np.ascontiguousarray(to_host(array), spec.dtype) for array in arrays)
    shapes = [array.shape for array in converted]
    expected = [info.shape for info in spec.parameters]
    if shapes != expected:
        raise InputError(f"the weights and biases must have the shapes {expected}, got {shapes}")
    return converted


def _as_csr(matrix: Any, dtype: str) -> Any:
    values = _as_numbers("features", matrix.data, dtype)
    structure = map(np.ascontiguousarray, (matrix.indices, matrix.indptr))
    try:
        # The constructor gives both index arrays one type.
        matrix = type(matrix)((values, *structure), shape=matrix.shape)
        matrix.check_format()
        if (np.diff(matrix.indptr) < 0).any():  # SciPy does not check this in an empty matrix
            raise ValueError("indptr must not decrease")
    except ValueError as error:
        raise InputError(f"the sparse matrix is corrupt ({error}); build it again") from None
    return matrix


def _as_numbers(name: str, values: Any, dtype: str) -> Array:
    is_plain = type(values) is np.ndarray and values.dtype == dtype
    array = np.ascontiguousarray(values) if is_plain else _convert_numbers(name, values, dtype)
    # The extremes show any NaN or infinity, with no temporary array.
    if array.size and not (math.isfinite(array.min()) and math.isfinite(array.max())):
        raise InputError(
            f"{name} hold NaN, infinity or a number too large for {dtype}; remove or replace it"
        )
    return array


def _convert_numbers(name: str, values: Any, dtype: str) -> Array:
    values = as_array(values)
    xp = get_array_module(values)
    try:
        if xp.iscomplexobj(values):
            raise TypeError("they are complex")
        if np.ma.is_masked(values):
            raise TypeError("some are masked; fill them in, or drop their rows")
        if getattr(getattr(values, "dtype", None), "kind", None) in ("m", "M"):
            raise TypeError("they are dates or durations")
        with np.errstate(over="ignore"):
            return xp.ascontiguousarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}") from None


def _as_targets(targets: Any, output_width: int, loss: str | LossSpec | None, dtype: str) -> Array:
    """`loss` is None for a user's `Loss` subclass, which accepts class indices or a matrix."""
    loss = LossSpec(loss) if isinstance(loss, str) else loss
    name, repeat_count = (loss.name, loss.outputs_per_target) if loss else (None, 1)
    targets = _as_numbers("targets", targets, dtype)
    is_column = targets.shape[1:] in ((), (1,))
    if is_column and output_width > 1 and name in (*CLASSIFICATION_LOSSES, None):
        if (targets % 1).any() or (targets < 0).any() or (targets >= output_width).any():
            raise InputError(f"class indices must be integers from 0 to {output_width - 1}")
        return targets.astype(np.int32).ravel()
    if targets.ndim == 1:
        targets = targets[:, None]
    if targets.shape[1:] != (output_width // repeat_count,):
        raise InputError(
            f"the network's {output_width} outputs require {output_width // repeat_count} target "
            f"columns, but the targets have shape {targets.shape}"
        )
    check_targets(name, targets)
    return targets if repeat_count == 1 else targets.repeat(repeat_count, axis=1)


def check_targets(loss_name: str | None, targets: Array) -> None:
    """Check that a matrix of targets is in the domain of the loss."""
    if loss_name in CLASSIFICATION_LOSSES and ((targets < 0) | (targets > 1)).any():
        raise InputError(f"targets of a {loss_name} output must be between 0 and 1")
    if loss_name == "softmax" and (abs(targets.sum(axis=1) - 1) > 1e-4).any():
        raise InputError("each row of softmax targets must sum to 1; use sigmoid for multi-label")
    if loss_name == "poisson" and (targets < 0).any():
        raise InputError("the Poisson loss requires targets >= 0; use squared error instead")
    if loss_name == "gamma" and (targets <= 0).any():
        raise InputError("the gamma loss requires targets > 0; use the Poisson loss instead")


def _as_weights(weights: Any, row_count: int, dtype: str) -> Array:
    weights = _as_numbers("sample weights", weights, dtype)
    if weights.shape != (row_count,):
        raise InputError(
            f"{row_count} rows have sample weights of shape {weights.shape}; give one each"
        )
    if (weights < 0).any():
        raise InputError("sample weights must be >= 0")
    if 0 < (largest := float(weights.max())) < 1 / MAX_WEIGHT or largest > MAX_WEIGHT:
        raise InputError(f"the largest sample weight is {largest:g}; scale them to be nearer 1")
    return weights
