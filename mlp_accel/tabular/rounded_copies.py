"""Finds rows of one table that are rows of another, rounded to fewer digits."""

import numpy as np

from .io.dataset import Dataset
from .row_hashes import hash_rows

MAX_SAMPLE_ROWS = 1000
MAX_SEARCH_COLUMNS = 8  # a k-d tree is slow in more dimensions
MAX_DISTANCE_RATIO = 0.1  # of the distances to the nearest and the second nearest training row
MAX_RELATIVE_ERROR = 0.005  # three significant digits, where rounding changes the integer part
MISSING_COORDINATE = 1e6


def sample_rounded_copies(validation: Dataset, training: Dataset) -> np.ndarray:
    """For evenly spaced validation rows, whether each differs from a training row by rounding.

    Either table may be the rounded one. Exact copies are not included.
    """
    from scipy.spatial import KDTree

    sample = _stack_rows(validation, np.s_[:: 1 + len(validation) // MAX_SAMPLE_ROWS])
    features = validation.schema.features
    distinct_counts = np.array([len(np.unique(column)) for column in sample.T[: len(features)]])
    columns = np.argsort(-distinct_counts, kind="stable")[:MAX_SEARCH_COLUMNS]
    points = training.values[:, columns]
    distinct_indices = np.unique(hash_rows(points), return_index=True)[1]
    points = points[distinct_indices].astype(np.float64)
    scales = np.nan_to_num(points).std(axis=0)
    scales[scales == 0] = 1
    points, queries = (
        np.nan_to_num(rows / scales, nan=MISSING_COORDINATE)
        for rows in (points, sample[:, columns])
    )
    distances, neighbors = KDTree(points, balanced_tree=False).query(queries, k=2, p=np.inf)
    nearest = _stack_rows(training, distinct_indices[neighbors[:, 0]])

    label_count = sample.shape[1] - len(features)
    origins = np.array([column.origin for column in features] + [0] * label_count)
    is_code = [column.kind == "category" for column in features]
    is_code += [validation.labels.ndim == 1] * label_count
    is_equal = (sample == nearest) | (np.isnan(sample) & np.isnan(nearest))
    is_rounded = _are_rounded(sample, nearest, origins) & ~np.array(is_code)
    is_isolated = distances[:, 0] < MAX_DISTANCE_RATIO * distances[:, 1]
    return is_isolated & (is_equal | is_rounded).all(axis=1) & ~is_equal.all(axis=1)


def _stack_rows(dataset: Dataset, rows: np.ndarray | slice) -> np.ndarray:
    return np.column_stack([dataset.values[rows].astype(np.float64), dataset.labels[rows]])


def _are_rounded(first: np.ndarray, second: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """For each pair of cells, whether one is the other, rounded to a power of ten."""
    float_error = 2 * np.finfo(np.float32).eps * np.maximum(abs(first), abs(second))
    error = np.maximum(abs(first - second) - float_error, 1e-30)
    unit = 10 ** np.ceil(np.log10(2 * error))
    cells = np.stack([first, second]) + origins
    is_multiple = (abs(cells - unit * np.round(cells / unit)) <= float_error).any(axis=0)
    return is_multiple & (error <= np.maximum(0.5, MAX_RELATIVE_ERROR * abs(cells[0])))
