"""Finds numeric columns that act as category codes, such as product or department numbers."""

import numpy as np

from mlp_accel.utils.integers import ceil_div

from .column_fit import MAX_UNPOOLED_LEVELS, SOFT_LIMIT, fit_categorical, fit_numeric
from .encoder import Encoder
from .encoding import Encoding
from .training_rows import RowSubset

MAX_ROWS = 200_000
MIN_LEVELS = 10
MIN_ROWS_PER_LEVEL = 3
MAX_TARGET_COLUMNS = 10
PRIOR_ROWS = 20  # of residual 0, added to each level
MIN_SCORE = 5.0  # in standard errors
# The additive ridge regression that removes each column's smooth effect.
RIDGE_BINS = 8
RIDGE_INPUTS = 1024
RIDGE_ROWS = 20_000


def find_code_columns(rows: RowSubset) -> list[int]:
    """The numeric features whose exact value says more than a smooth function of it does."""
    rows = rows.select(slice(None, None, ceil_div(rows.row_count, MAX_ROWS)))
    max_levels = rows.row_count / MIN_ROWS_PER_LEVEL
    candidates = [
        index
        for index, column in enumerate(rows.dataset.schema.features)
        if column.kind == "number"
        and MIN_LEVELS <= len(np.unique(rows.get_column(index))) <= max_levels
    ]
    if not candidates:
        return []
    residuals = _compute_ridge_residuals(rows, _create_targets(rows.labels))
    return [index for index in candidates if _predicts_residuals(rows.get_column(index), residuals)]


def _create_targets(labels: np.ndarray) -> np.ndarray:
    """Standardized targets, or centered indicators of the most frequent classes."""
    if labels.ndim == 1:
        classes = np.argsort(-np.bincount(labels), kind="stable")
        targets = labels[:, None] == classes[: 1 if len(classes) == 2 else MAX_TARGET_COLUMNS]
    else:
        targets = labels[:, :MAX_TARGET_COLUMNS]
        targets = targets / np.where(targets.std(axis=0) > 0, targets.std(axis=0), 1)
    return np.asarray(targets - targets.mean(axis=0))


def _compute_ridge_residuals(rows: RowSubset, targets: np.ndarray) -> np.ndarray:
    columns, values = rows.dataset.schema.features, rows.dataset.values
    max_inputs = RIDGE_INPUTS // len(columns)
    features = tuple(
        fit_categorical(rows.get_column(index), min(max_inputs, MAX_UNPOOLED_LEVELS), False)
        if column.kind == "category"
        else fit_numeric(
            rows.get_column(index), column, "robust", min(max_inputs, RIDGE_BINS), False
        )
        for index, column in enumerate(columns)
    )
    encoder = Encoder(Encoding(features, SOFT_LIMIT, bin_height=0.5), values.dtype.name)
    stride = ceil_div(rows.row_count, RIDGE_ROWS)
    inputs = encoder.encode(values, rows.row_indices[::stride]).astype(np.float64)
    means = inputs.mean(axis=0)
    inputs -= means
    gram = inputs.T @ inputs + np.eye(encoder.width)
    coefficients = np.linalg.solve(gram, inputs.T @ targets[::stride])
    chunks = np.array_split(rows.row_indices, stride)
    predictions = [(encoder.encode(values, chunk) - means) @ coefficients for chunk in chunks]
    residuals = targets - np.concatenate(predictions)
    return np.asarray(residuals - residuals.mean(axis=0))


def _predicts_residuals(values: np.ndarray, residuals: np.ndarray) -> bool:
    """Whether the mean residual of the other rows with a row's value lowers its squared error."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    gains = np.zeros(len(values))
    for column in residuals.T:
        predictions = (np.bincount(codes, column)[codes] - column) / (
            counts[codes] - 1 + PRIOR_ROWS
        )
        gains += column**2 - (column - predictions) ** 2
    return bool(gains.mean() * len(gains) ** 0.5 > MIN_SCORE * gains.std())
