"""An `Encoding` flattened into arrays, so that encoding a row needs no loop over its columns."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from mlp_accel.utils.arrays import Array

from .encoding import CODE_OFFSET, MAX_SCALE, Categorical, Encoding, Numeric


class NumericTables(NamedTuple):
    """Each `*_sources` array indexes the numeric features, and `columns` all features."""

    columns: Array
    centers: Array
    scales: Array
    fills: Array  # NaN where a missing value is an error
    bin_sources: Array
    bin_centers: Array
    bin_slopes: Array
    period_sources: Array
    periods: Array
    indicator_sources: Array
    knot_sources: Array
    knots: Array  # a row for each of `knot_sources`, padded by repeating its last value
    knot_values: Array

    @classmethod
    def from_encoding(cls, encoding: Encoding, dtype: str) -> Self:
        features = [feature for feature in encoding.features if isinstance(feature, Numeric)]
        bins = [
            (i, *ends) for i, feature in enumerate(features) for ends in pairwise(feature.edges)
        ]
        periods = [(i, period) for i, feature in enumerate(features) for period in feature.periods]
        slopes = [min(2 * encoding.bin_height / (high - low), MAX_SCALE) for _, low, high in bins]
        transformed = [feature for feature in features if feature.knots]
        return cls(
            columns=np.flatnonzero([isinstance(each, Numeric) for each in encoding.features]),
            centers=np.array([feature.center for feature in features], dtype),
            scales=np.array([feature.scale for feature in features], dtype),
            fills=np.array([feature.fill for feature in features], dtype),
            bin_sources=np.array([index for index, _, _ in bins], np.intp),
            bin_centers=np.array([low / 2 + high / 2 for _, low, high in bins], dtype),
            bin_slopes=np.array(slopes, dtype),
            period_sources=np.array([index for index, _ in periods], np.intp),
            periods=np.array([period for _, period in periods], dtype),
            indicator_sources=np.flatnonzero([each.has_missing_indicator for each in features]),
            knot_sources=np.flatnonzero([bool(feature.knots) for feature in features]),
            knots=_pad_rows([feature.knots for feature in transformed], dtype),
            knot_values=_pad_rows([feature.knot_values for feature in transformed], dtype),
        )


def _pad_rows(rows: Sequence[tuple[float, ...]], dtype: str) -> np.ndarray:
    width = max([2, *map(len, rows)])
    padded_rows = [row + row[-1:] * (width - len(row)) for row in rows]
    return np.array(padded_rows, dtype).reshape(len(rows), width)


class CategoryLayout(NamedTuple):
    """The inputs of a categorical feature, or of the levels of a numeric one."""

    feature_index: int
    record: Categorical
    levels: tuple[float, ...]  # empty if the feature's values are codes already
    start: int  # its first input

    @property
    def statistics_columns(self) -> slice:
        start = self.start + (1 if self.record.is_embedded else self.record.slot_count)
        return slice(start, start + len(self.record.statistics))

    def create_statistics_matrix(self, dtype: str) -> np.ndarray:
        """(slots + 1, statistics). The last row serves the values that have no slot."""
        matrix = np.zeros((self.record.slot_count + 1, len(self.record.statistics)), dtype)
        for column, values in zip(matrix.T, self.record.statistics, strict=True):
            column[: len(values)] = values
        return matrix


def create_category_layouts(encoding: Encoding, start: int) -> list[CategoryLayout]:
    """The layouts of the features that have inputs, in order, from input `start` on."""
    layouts = []
    for index, feature in enumerate(encoding.features):
        if isinstance(feature, Categorical):
            layout = CategoryLayout(index, feature, (), start)
        elif feature.level_encoding:
            layout = CategoryLayout(index, feature.level_encoding, feature.levels, start)
        else:
            continue
        if layout.statistics_columns.stop > start:
            layouts.append(layout)
            start = layout.statistics_columns.stop
    return layouts


class CategoryTables(NamedTuple):
    """A list of lookups, each of which sets one input of a row from one code.

    Lookup i reads `entry = zero_entries[i] + clip(codes[sources[i]], -2, max_codes[i])`, with -2
    for NaN, and sets input `entry_columns[entry]` to `entry_values[entry]`.
    """

    sources: Array  # indices of features
    max_codes: Array
    zero_entries: Array
    entry_columns: Array
    entry_values: Array

    @classmethod
    def from_layouts(cls, layouts: Sequence[CategoryLayout], dtype: str) -> Self:
        sources, columns, values = [], [np.empty(0, np.intp)], [np.empty(0, dtype)]
        for layout in layouts:
            slots, slot_count = layout.record.create_slot_table(), layout.record.slot_count
            lookups: list[tuple[Array, Array]] = []
            if layout.record.is_embedded:
                lookups.append((layout.start, slots))
            elif slot_count:  # a value without a slot writes 0 to the last one
                lookups.append(
                    (layout.start + np.minimum(slots, slot_count - 1), slots < slot_count)
                )
            statistics = layout.create_statistics_matrix(dtype)[slots]
            lookups += enumerate(statistics.T, layout.statistics_columns.start)
            for lookup_columns, lookup_values in lookups:
                sources.append(layout.feature_index)
                columns.append(np.broadcast_to(lookup_columns, slots.shape))
                values.append(lookup_values)
        sizes = np.array([len(each) for each in values[1:]], np.intp)
        return cls(
            sources=np.array(sources, np.intp),
            max_codes=(sizes - CODE_OFFSET - 1).astype(dtype),
            zero_entries=np.cumsum(sizes) - sizes + CODE_OFFSET,
            entry_columns=np.concatenate(columns, dtype=np.intp),
            entry_values=np.concatenate(values, dtype=dtype),
        )
