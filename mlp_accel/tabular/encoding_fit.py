"""Fits an `Encoding` to the training rows of a dataset."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .code_columns import find_code_columns
from .column_fit import MAX_UNPOOLED_LEVELS, SOFT_LIMIT, fit_categorical, fit_numeric
from .encoder import find_level_codes
from .encoding import Categorical, Encoding, Numeric
from .losses import compute_skewness
from .training_rows import RowSubset

MAX_PERIODIC_COLUMNS = 256  # a wider table gets no periodic embedding, which would be too slow
# (for one column, for all columns): the levels that get a slot; rarer ones share a slot.
ONE_HOT_LEVEL_LIMITS = 1024, 2048
EMBEDDED_LEVEL_LIMITS = 50_000, 400_000


class EncodingSettings(NamedTuple):
    scaling: str
    bin_count: int
    has_embeddings: bool
    loss: str


def fit_encoding(rows: RowSubset, settings: EncodingSettings) -> Encoding:
    """Reads only `rows`."""
    features = list(_fit_columns(rows, settings))
    if settings.has_embeddings and len(features) <= MAX_PERIODIC_COLUMNS:
        for index in find_code_columns(rows):
            features[index] = _add_levels(features[index], rows, index)
    has_soft_limit = settings.scaling in ("robust", "standard")
    encoding = Encoding(tuple(features), SOFT_LIMIT if has_soft_limit else None)
    if rows.dataset.schema.target.task == "regression":
        encoding = _fit_targets(encoding, rows.labels, settings.loss)
    return encoding


def _fit_columns(rows: RowSubset, settings: EncodingSettings) -> Iterator[Numeric | Categorical]:
    columns = rows.dataset.schema.features
    category_count = sum(column.kind == "category" for column in columns)
    scaling, bin_count, has_embeddings, _ = settings
    max_levels = _choose_max_levels(category_count, has_embeddings)
    can_embed_numbers = has_embeddings and len(columns) - category_count <= MAX_PERIODIC_COLUMNS
    for index, column in enumerate(columns):
        values = rows.get_column(index)
        if column.kind == "category":
            yield fit_categorical(values, max_levels, has_embeddings)
        else:
            yield fit_numeric(values, column, scaling, bin_count, can_embed_numbers)


def _choose_max_levels(column_count: int, has_embeddings: bool) -> int:
    column_limit, total_limit = EMBEDDED_LEVEL_LIMITS if has_embeddings else ONE_HOT_LEVEL_LIMITS
    return min(column_limit, max(total_limit // max(column_count, 1), MAX_UNPOOLED_LEVELS))


def _add_levels(feature: Numeric | Categorical, rows: RowSubset, index: int) -> Numeric:
    assert isinstance(feature, Numeric)
    values = rows.get_column(index)
    levels = np.unique(values[~np.isnan(values)])
    max_levels = _choose_max_levels(len(rows.dataset.schema.features), has_embeddings=True)
    category = fit_categorical(find_level_codes(levels, values), max_levels, can_embed=True)
    kept_levels = tuple(levels[list(category.codes)].tolist())
    category = replace(category, codes=tuple(range(len(kept_levels))))
    return replace(feature, levels=kept_levels, level_encoding=category)


def _fit_targets(encoding: Encoding, labels: np.ndarray, loss: str) -> Encoding:
    center, scale = labels.mean(axis=0), labels.std(axis=0)
    # A non-negative target that is concentrated near 0, unlike one that merely starts there.
    has_many_zeros = np.count_nonzero(labels == 0, axis=0) > len(labels) / 20 + 1
    is_bounded = (labels.min(axis=0) >= 0) & ((compute_skewness(labels) > 0.5) | has_many_zeros)
    if loss in ("poisson", "gamma"):  # their targets must stay positive
        center, scale = np.zeros_like(center), abs(center)
    return replace(
        encoding,
        target_center=tuple(center.tolist()),
        target_scale=tuple(np.where(scale > 0, scale, 1.0).tolist()),
        target_minimum=0.0 if is_bounded.any() else None,
        unbounded_targets=tuple(np.flatnonzero(~is_bounded).tolist()) if is_bounded.any() else (),
    )
