"""Fits the encoding of one column to its training values."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from mlp_accel.utils.integers import ceil_div

from .encoder import apply_soft_limit
from .encoding import MAX_SCALE, Categorical, Numeric
from .io.schema import Column

SOFT_LIMIT = 3.0  # scaled values approach it, so that an outlier cannot dominate a network
OUTLIER_DISTANCE = 12.0  # in upper quartiles of the nonzero distances from the median
MAX_QUANTILE_ROWS = 100_000
MAX_KNOTS = 33
KNOT_RANKS = np.array([NormalDist().cdf(z) for z in np.linspace(-2.8, 2.8, MAX_KNOTS - 2)])
MAX_ONE_HOT_LEVELS = 2  # with embeddings
MAX_UNPOOLED_LEVELS = 32  # a column with more levels pools its rare ones
YEAR, WEEK, DAY = 365.2425, 7.0, 1.0


def fit_numeric(
    values: np.ndarray, column: Column, scaling: str, bin_count: int, can_embed: bool
) -> Numeric:
    present = values[~np.isnan(values)].astype(np.float64)
    if not len(present):
        return Numeric(scale=0.0, fill=0.0)
    sample = np.sort(present[:: ceil_div(len(present), MAX_QUANTILE_ROWS)])
    median = float(sample[len(sample) // 2])
    span = float(np.ptp(present))
    levels, counts = np.unique(sample, return_counts=True)
    center, spread = float(present.min()), span
    if scaling == "standard":
        inliers = _remove_outliers(present, median)
        center, spread = float(inliers.mean()), float(inliers.std())
    elif scaling == "robust" and len(levels) <= 2:
        center, spread = center + span / 2, span / 2
    elif scaling == "robust":
        lower, upper = np.quantile(sample, [0.25, 0.75]).tolist()
        center = median
        spread = upper - lower or float(np.ptp(_remove_outliers(present, median))) / 2
    elif scaling == "none":
        center, spread = -column.origin, 1.0
    periods: tuple[float, ...] = ()
    if column.kind == "date":
        periods = (YEAR,) * (span > YEAR / 2) + (WEEK,) * (span > WEEK)
        periods += (DAY,) * bool((sample % 1).any())
    is_embedded = can_embed and len(levels) > 2
    knots, knot_values = _fit_quantile_transform(levels, counts) if is_embedded else ((), ())
    return Numeric(
        center,
        1 / max(spread, 1 / MAX_SCALE) if span or scaling == "none" else 0.0,
        median,
        _compute_bin_edges(sample, bin_count),
        periods,
        has_missing_indicator=len(present) < len(values),
        is_embedded=is_embedded,
        knots=knots,
        knot_values=knot_values,
    )


def fit_categorical(codes: np.ndarray, max_levels: int, can_embed: bool) -> Categorical:
    is_missing = np.isnan(codes)
    counts = np.bincount(codes[codes >= 0].astype(int))
    level_count = np.count_nonzero(counts)
    min_count = 1
    if level_count > MAX_UNPOOLED_LEVELS:
        min_count = 2 if can_embed else max(3, len(codes) // 8192)
    most_frequent = np.argsort(-counts, kind="stable")[:max_levels]
    kept_codes = np.sort(most_frequent[counts[most_frequent] >= min_count])
    category = Categorical(
        tuple(kept_codes.tolist()),
        has_other_category=bool(counts[kept_codes].sum() < np.count_nonzero(~is_missing)),
        has_missing_indicator=bool(is_missing.any()),
        is_embedded=can_embed and len(kept_codes) > MAX_ONE_HOT_LEVELS,
    )
    if not can_embed or len(kept_codes) <= MAX_UNPOOLED_LEVELS:
        return category
    # How common a level is says something even about levels whose embedding has seen few rows.
    log_counts = np.zeros(category.slot_count + 1)
    log_counts[: len(kept_codes)] = np.log(counts[kept_codes])
    row_values = log_counts[category.compute_slots(codes)]
    standardized = (log_counts - row_values.mean()) / max(row_values.std(), 1.0)
    statistic = apply_soft_limit(np, standardized, SOFT_LIMIT).round(4)
    return replace(category, statistics=(tuple(statistic.tolist()),))


def _fit_quantile_transform(
    levels: np.ndarray, counts: np.ndarray
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The knots and values of a piecewise-linear map to a standard normal distribution."""
    ranks = (counts.cumsum() - counts / 2) / counts.sum()
    indices = np.arange(len(levels))
    if len(levels) > MAX_KNOTS:
        inner = np.searchsorted(counts.cumsum(), KNOT_RANKS * counts.sum())
        indices = np.unique([0, *inner, len(levels) - 1])
    scores = np.array([NormalDist().inv_cdf(rank) for rank in ranks[indices]])
    level_scores = np.interp(levels, levels[indices], scores)
    mean = np.average(level_scores, weights=counts)
    spread = np.average((level_scores - mean) ** 2, weights=counts) ** 0.5
    knot_values = apply_soft_limit(np, (scores - mean) / spread, SOFT_LIMIT)
    return tuple(levels[indices].tolist()), tuple(knot_values.round(6).tolist())


def _remove_outliers(values: np.ndarray, median: float) -> np.ndarray:
    """Omit values such as 99999, whose variance would scale all others to almost nothing."""
    distances = abs(values - median)
    if not distances.any():
        return values
    quartile = np.quantile(distances[distances > 0], 0.75, method="lower")
    return values[distances <= OUTLIER_DISTANCE * quartile]


def _compute_bin_edges(sorted_values: np.ndarray, bin_count: int) -> tuple[float, ...]:
    if bin_count < 2:
        return ()

    def select_quantiles(values: np.ndarray, count: int) -> np.ndarray:
        return values[np.linspace(0, len(values) - 1, count + 1).round().astype(int)]

    edges = np.unique(select_quantiles(sorted_values, bin_count))
    # A value that most rows have, such as 0, must not use up all the quantiles.
    remaining = sorted_values[~np.isin(sorted_values, edges)]
    if len(remaining) and len(edges) < bin_count:
        edges = np.union1d(edges, select_quantiles(remaining, bin_count - len(edges)))
    return tuple(edges.tolist()) if len(edges) > 2 else ()
