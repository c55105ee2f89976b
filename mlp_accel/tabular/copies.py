"""Finds rows that are copies of each other, which would leak labels across a split."""

from collections.abc import Sequence

import numpy as np

from .near_copies import find_near_copies
from .row_hashes import hash_rows

MAX_DISCRETE_LEVELS = 64  # a numeric column with more distinct values is continuous
MIN_CHANCE_FREQUENCY = 0.3  # the expected count of a distinct row above which repeats are chance
MIN_DISTINCT_ROWS = 10
MIN_REPLICATED_ROWS = 20  # the counts of fewer distinct rows may share a factor by chance
MAX_SAMPLE_ROWS = 20_000
MAX_PARTIAL_COPY_COUNT = 20
MIN_Z_SCORE = 5


def find_copies(
    values: np.ndarray, labels: np.ndarray, is_category: Sequence[bool]
) -> np.ndarray | None:
    """An integer code for each row, equal for copies; None if the table has no copies.

    Rows with equal features but different labels are separate observations. So are the repeated
    rows of a table that has few possible rows, since new data repeats them equally often, unless
    most of the table is repeated. A copy may differ in one feature, such as a timestamp.
    """
    _, first_indices, codes = np.unique(hash_rows(values), return_index=True, return_inverse=True)
    near_codes = find_near_copies(values, labels, first_indices)
    if near_codes is not None:
        return near_codes[codes]
    if len(first_indices) == len(values):
        return None
    feature_codes, codes = codes, _encode_labelled_rows(codes, labels)
    counts = np.bincount(codes)
    if len(counts) >= MIN_REPLICATED_ROWS and (copy_count := np.gcd.reduce(counts)) > 1:
        return _encode_replicas(codes, copy_count)
    if repeats_by_chance(values, first_indices, is_category):
        copy_count = _estimate_copy_count(counts)
        return _encode_replicas(codes, copy_count) if copy_count > 1 else None
    if labels.ndim == 1:
        # Rows with a copy's features join it: training on one class of them and holding out the
        # other would deflate the score.
        has_copies = np.bincount(feature_codes, np.bincount(codes)[codes] > 1) > 0
        keys = np.where(has_copies[feature_codes], -1 - feature_codes, codes)
        codes = np.unique(keys, return_inverse=True)[1]
    return codes if codes.max() + 1 < len(codes) else None


def _encode_labelled_rows(feature_codes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.unique(hash_rows(np.column_stack([feature_codes, labels])), return_inverse=True)[1]


def _estimate_copy_count(counts: np.ndarray) -> int:
    """The largest factor of significantly more than half of `counts`, or 1.

    By chance, at most half of the distinct rows' counts are multiples of any factor.
    """
    threshold = (len(counts) + MIN_Z_SCORE * np.sqrt(len(counts))) / 2
    factors = range(MAX_PARTIAL_COPY_COUNT, 1, -1)
    return next((k for k in factors if np.count_nonzero(counts % k == 0) > threshold), 1)


def _encode_replicas(codes: np.ndarray, copy_count: int) -> np.ndarray:
    """Divides the rows of each code into sets of `copy_count`, and gives each set a code."""
    order = np.argsort(codes, kind="stable")
    ranks = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return (np.cumsum(ranks % copy_count == 0) - 1)[np.argsort(order)]


def repeats_by_chance(
    values: np.ndarray, distinct_indices: np.ndarray, is_category: Sequence[bool]
) -> bool:
    """Whether the distinct rows fill much of the grid that their columns' values span."""
    if len(distinct_indices) < MIN_DISTINCT_ROWS:
        return True
    sample = values[distinct_indices[:MAX_SAMPLE_ROWS]]
    probabilities = np.ones(len(sample))
    for column, is_categorical in zip(sample.T, is_category, strict=True):
        levels, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        is_fractional = bool((levels % 1 > 0).any()) and len(levels) > len(sample) / 2
        if not is_categorical and (len(levels) > MAX_DISCRETE_LEVELS or is_fractional):
            return False
        probabilities *= counts[codes] / len(sample)
    return bool(probabilities.mean() * len(distinct_indices) >= MIN_CHANCE_FREQUENCY)
