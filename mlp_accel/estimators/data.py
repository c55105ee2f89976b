"""The arguments of `fit`, validated once and then shared by every fit that uses them."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import column_or_1d, validate_data

from mlp_accel.backends.base import Backend
from mlp_accel.core.data import Data
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import InputError
from mlp_accel.utils.arrays import Array, as_array, get_array_module, is_sparse, to_host
from mlp_accel.utils.cache import SharedCache

FLOAT_DTYPES = (np.dtype("float64"), np.dtype("float32"))
# Above this many values, the fixed cost of scikit-learn's validation is negligible.
MAX_FAST_PATH_SIZE = 2**16
MAX_FAST_FRAME_SIZE = 2**14  # lower, since converting columns of mixed types is wasted work

type FittedAttributes = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class ValidatedData:
    features: Array
    targets: np.ndarray  # class indices, an indicator matrix, or regression targets
    sample_weights: np.ndarray | None
    target_count: int  # the network's outputs, for a loss with one output for each target
    attributes: dict[str, Any]  # the fitted attributes that the data determines
    row_indices: np.ndarray | None = None  # None: all rows
    _uploads: SharedCache = field(default_factory=partial(SharedCache, 8))  # shared by selections

    def __len__(self) -> int:
        return len(self.targets if self.row_indices is None else self.row_indices)

    def select_rows(self, rows: np.ndarray) -> Self:
        """Indexing resolves negative indices and masks, and rejects rows that do not exist."""
        return replace(self, row_indices=np.arange(len(self.targets), dtype=np.int32)[rows])

    def take_selected(self, values: np.ndarray) -> np.ndarray:
        return values if self.row_indices is None else values[self.row_indices]

    def has_every_class(self) -> bool:
        """If not, a fit on a copy of the selected rows would have fewer outputs."""
        if "classes_" not in self.attributes or self.targets.ndim == 2:
            return True
        return len(np.unique(self.take_selected(self.targets))) == len(self.attributes["classes_"])

    def to_device(self, backend: Backend, spec: NetworkSpec) -> Data:
        """Return the selected rows. The arrays are converted and uploaded once."""
        data = self._uploads.get(
            (backend, spec.dtype, spec.loss), partial(self._upload, backend, spec)
        )
        return data if self.row_indices is None else data.load(self.row_indices)

    def _upload(self, backend: Backend, spec: NetworkSpec) -> Data:
        data = Data.from_arrays(
            self.features,
            self.targets,
            self.sample_weights,
            input_width=spec.input_width,
            output_width=spec.output_width,
            loss=spec.loss,
            dtype=spec.dtype,
        )
        return backend.to_device(data)


def validate_arguments(
    estimator: Any, X: Any, y: Any, fitted: FittedAttributes | None, y_is_numeric: bool
) -> tuple[Array, Any, dict[str, Any]]:
    """Return the features, the targets, and the fitted attributes that describe the columns.

    The columns must match those in `fitted`, if it is given. The estimator is not modified, so a
    fit that fails leaves the previous one intact.
    """
    if is_plain_matrix(X, fitted) and is_plain_column(y, len(X)):
        return X, y, {"n_features_in_": X.shape[1]}
    X, y = collect_lazy_frame(X), collect_lazy_frame(y)
    check_unmasked(X=X, y=y)
    y, device_features = copy_to_host(y), as_array(X)
    if get_array_module(device_features) is not np:  # `Data.from_arrays` validates the values
        attributes = {"n_features_in_": device_features.shape[-1]}
        if (names := check_device_columns(X, fitted or {})) is not None:
            attributes["feature_names_in_"] = names
        return device_features, _flatten_column(np.asarray(y)), attributes
    probe = copy(estimator)
    vars(probe).pop("feature_names_in_", None)
    vars(probe).update(_get_column_attributes(fitted or {}))
    X, y = validate_data(
        probe,
        X,
        y,
        reset=fitted is None,
        accept_sparse="csr",
        dtype=FLOAT_DTYPES,
        multi_output=True,
        y_numeric=y_is_numeric,
    )
    return X, _flatten_column(y), _get_column_attributes(vars(probe))


def collect_lazy_frame(data: Any) -> Any:
    """scikit-learn reads no column names from a Dask or polars lazy frame, and so checks none."""
    if hasattr(type(data), "collect_schema") and hasattr(data, "collect"):
        return data.collect()
    is_dask_frame = hasattr(type(data), "__dask_graph__") and hasattr(type(data), "columns")
    return data.compute() if is_dask_frame else data


def check_unmasked(**arrays: Any) -> None:
    """scikit-learn's validation drops a mask, and would use the values below it."""
    for name, values in arrays.items():
        if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
            raise InputError(f"{name} has masked values; fill them in, or drop their rows")


def check_device_columns(X: Any, fitted: FittedAttributes) -> np.ndarray | None:
    """Return the column names of a GPU data frame, which must be the fitted ones, in order."""
    names, expected = list(getattr(X, "columns", ())), fitted.get("feature_names_in_")
    if not (names and all(isinstance(name, str) for name in names)):
        return None
    if expected is not None and names != list(expected):
        raise InputError(f"the columns must be {list(expected)}, as in `fit`, got {names}")
    return np.array(names, object)


def broadcast_sample_weights(sample_weight: Any, row_count: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(copy_to_host(sample_weight))
    return weights if weights.ndim else np.full(row_count, weights)


def copy_to_host(values: Any) -> Any:
    """Convert a GPU array to NumPy, and a cuDF object, which may hold strings, to pandas."""
    is_cudf = type(values).__module__.partition(".")[0] == "cudf"
    return values.to_pandas() if is_cudf else to_host(as_array(values))


def to_dense(targets: Any) -> np.ndarray:
    return targets.toarray() if is_sparse(targets) else targets


def is_plain_matrix(X: Any, fitted: FittedAttributes | None) -> bool:
    """Return whether scikit-learn's validation would return `X` unchanged, with no warning."""
    if type(X) is not np.ndarray or X.ndim != 2:
        return False
    if fitted and ("feature_names_in_" in fitted or fitted.get("n_features_in_") != X.shape[1]):
        return False
    is_small = 0 < X.size <= MAX_FAST_PATH_SIZE
    return X.dtype in FLOAT_DTYPES and is_small and bool(np.isfinite(X).all())


def convert_plain_frame(X: Any, fitted: FittedAttributes) -> np.ndarray | None:
    """Return the values of a small pandas or polars frame that has the fitted column names."""
    library, names = type(X).__module__.partition(".")[0], fitted.get("feature_names_in_")
    if library not in ("pandas", "polars") or type(X).__name__ != "DataFrame" or names is None:
        return None
    if not 0 < len(X) * len(names) <= MAX_FAST_FRAME_SIZE:
        return None
    columns = X.columns.tolist() if library == "pandas" else X.columns
    return X.to_numpy() if columns == list(names) else None


def is_plain_column(y: Any, row_count: int) -> bool:
    if type(y) is not np.ndarray or y.shape != (row_count,):
        return False
    return bool(np.isfinite(y).all() if y.dtype.kind == "f" else y.dtype.kind in "iubU")


def _get_column_attributes(attributes: FittedAttributes) -> dict[str, Any]:
    names = ("n_features_in_", "feature_names_in_")
    return {name: attributes[name] for name in names if name in attributes}


def _flatten_column(y: Any) -> Any:
    return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
