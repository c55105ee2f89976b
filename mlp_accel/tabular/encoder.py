"""Applies an `Encoding` to rows of column values, with NumPy or CuPy."""

import math
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.errors import InputError
from mlp_accel.utils.arrays import Array, get_array_module

from .encoder_tables import CategoryTables, NumericTables, create_category_layouts
from .encoding import CODE_OFFSET, MAX_SCALE, Encoding, Numeric

CPU_BLOCK_VALUES = 2**17  # a block is read several times, so it should fit in the L2 cache
GPU_BLOCK_VALUES = 2**24
MISSING_VALUE_MESSAGE = "a value is missing, and this model cannot impute it; fill it in"
EDGE_TOLERANCE = 1e-4  # of half a bin: absorbs the rounding of a value that lies on an edge
MAX_LIMIT_RATIO = 1e4  # beyond it the soft limit is saturated, and the square could overflow


def apply_soft_limit(xp: Any, values: Any, limit: float) -> Any:
    """Close to the identity near 0, and approaches -`limit` and `limit`."""
    ratio = xp.minimum(xp.maximum(values / limit, -MAX_LIMIT_RATIO), MAX_LIMIT_RATIO)
    return ratio * limit / xp.sqrt(1 + ratio * ratio)


def compute_angles(values: Any, periods: Any) -> Any:
    return values % periods / periods * 2 * math.pi


def compute_knot_slopes(knots: np.ndarray, knot_values: np.ndarray) -> np.ndarray:
    """The slope between adjacent knots on the last axis; 0 between the padding's equal knots."""
    slopes: np.ndarray = np.diff(knot_values) / np.maximum(np.diff(knots), 1 / MAX_SCALE)
    return slopes


class EncoderTables(NamedTuple):
    numeric: NumericTables
    category: CategoryTables
    levels: dict[int, Array]  # by feature index


class Encoder:
    """The inputs are, in order: scaled values, bins, sines, cosines, missing indicators,
    quantiles, and for each category its one-hot columns or its slot, followed by its statistics.

    Attributes
    ----------
    width : int
        The number of inputs.
    periodic_columns, quantile_columns : tuple of int
        The scaled values that may feed a periodic embedding, and all quantile transforms.
    code_columns, level_counts : tuple of int
        The inputs that hold a slot for an embedding, and the number of values that each can take.
    statistics_columns : dict of int to slice
        The inputs that hold the statistics of a feature, by the feature's index.
    """

    def __init__(self, encoding: Encoding, dtype: str) -> None:
        self.dtype, self.soft_limit = dtype, encoding.soft_limit
        self.bin_height = encoding.bin_height
        numeric = NumericTables.from_encoding(encoding, dtype)
        groups = (numeric.columns, numeric.bin_sources, numeric.periods, numeric.periods)
        sizes = map(len, (*groups, numeric.indicator_sources, numeric.knot_sources))
        offsets = list(accumulate(sizes, initial=0))
        self._groups = [slice(*ends) for ends in pairwise(offsets)]
        self._numeric_width = offsets[-1]
        self._requires_all_values = bool(np.isnan(numeric.fills).any())

        self.category_layouts = layouts = create_category_layouts(encoding, self._numeric_width)
        self.width = layouts[-1].statistics_columns.stop if layouts else self._numeric_width
        levels = {x.feature_index: np.array(x.levels, dtype) for x in layouts if x.levels}
        self.tables = EncoderTables(numeric, CategoryTables.from_layouts(layouts, dtype), levels)
        self._device_tables: dict[int, EncoderTables] = {}

        features = [feature for feature in encoding.features if isinstance(feature, Numeric)]
        self.periodic_columns = tuple(
            i for i, feature in enumerate(features) if feature.is_embedded
        )
        self.quantile_columns = tuple(range(*offsets[-2:]))
        embedded = [layout for layout in layouts if layout.record.is_embedded]
        self.code_columns = tuple(layout.start for layout in embedded)
        self.level_counts = tuple(layout.record.slot_count + 1 for layout in embedded)
        self.statistics_columns = {
            x.feature_index: x.statistics_columns for x in layouts if x.record.statistics
        }

    def encode(self, values: Array, row_indices: Array | None = None) -> Array:
        """The network inputs for the selected rows, on the device of `values`."""
        xp = get_array_module(values)
        tables = self.tables if xp is np else self._get_device_tables(xp, values.device.id)
        row_count = len(values if row_indices is None else row_indices)
        inputs = xp.empty((row_count, self.width), self.dtype)
        max_values = CPU_BLOCK_VALUES if xp is np else GPU_BLOCK_VALUES
        block_rows = max(16, max_values // max(self.width, 1))
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, row_count, block_rows):
                block = slice(start, start + block_rows)
                block_values = values[block if row_indices is None else row_indices[block]]
                self._encode_numbers(xp, tables.numeric, block_values, inputs[block])
                if self.category_layouts:
                    self._encode_categories(xp, tables, block_values, inputs[block])
        return inputs

    def backpropagate(self, values: np.ndarray, input_gradients: np.ndarray) -> np.ndarray:
        """Turn gradients in the inputs, (rows, outputs, width), into gradients in the values.

        The result is (rows, outputs, features), with 0 for categories and missing values.
        """
        tables = self.tables.numeric
        numbers = values[:, None, tables.columns].astype(np.float64)
        groups = (input_gradients[..., group] for group in self._groups)
        scaled, bins, sines, cosines, _, quantiles = groups
        gradients = scaled * tables.scales.astype(np.float64)
        if self.soft_limit:
            ratio = (numbers - tables.centers) * tables.scales / self.soft_limit
            gradients /= np.hypot(1, ratio) ** 3
        # Each bin includes its lower edge and not its upper one, so no edge is counted twice.
        position = (numbers[..., tables.bin_sources] - tables.bin_centers) * tables.bin_slopes
        position = position / self.bin_height + EDGE_TOLERANCE
        is_inside = (position >= -1) & (position < 1)
        np.add.at(gradients.T, tables.bin_sources, (bins * tables.bin_slopes * is_inside).T)
        angles = compute_angles(numbers[..., tables.period_sources], tables.periods)
        angle_gradients = sines * np.cos(angles) - cosines * np.sin(angles)
        np.add.at(
            gradients.T, tables.period_sources, (angle_gradients * 2 * np.pi / tables.periods).T
        )
        for index, source in enumerate(tables.knot_sources):
            knots = tables.knots[index]
            slopes = np.pad(compute_knot_slopes(knots, tables.knot_values[index]), 1)
            segments = knots.searchsorted(numbers[..., source], "right")
            gradients[..., source] += quantiles[..., index] * slopes[segments]
        result = np.zeros((*input_gradients.shape[:2], values.shape[1]))
        result[..., tables.columns] = np.where(np.isnan(numbers), 0, gradients)
        return result

    def _get_device_tables(self, xp: Any, device_id: int) -> EncoderTables:
        if device_id not in self._device_tables:
            numeric, category, levels = self.tables
            self._device_tables[device_id] = EncoderTables(
                NumericTables(*map(xp.asarray, numeric)),
                CategoryTables(*map(xp.asarray, category)),
                {index: xp.asarray(array) for index, array in levels.items()},
            )
        return self._device_tables[device_id]

    def _encode_numbers(self, xp: Any, tables: NumericTables, values: Array, inputs: Array) -> None:
        scaled, bins, sines, cosines, indicators, quantiles = self._groups
        is_all_numeric = len(tables.columns) == values.shape[1]
        numbers = values if is_all_numeric else values.take(tables.columns, axis=1)
        is_missing = xp.isnan(numbers)
        if xp is not np or is_missing.any():  # the test would synchronize a GPU
            numbers = xp.where(is_missing, tables.fills, numbers)
            if self._requires_all_values and xp.isnan(numbers).any():
                raise InputError(MISSING_VALUE_MESSAGE)
        if len(tables.indicator_sources):
            inputs[:, indicators] = is_missing.take(tables.indicator_sources, axis=1)

        standardized = (numbers - tables.centers) * tables.scales
        if self.soft_limit:
            standardized = apply_soft_limit(xp, standardized, self.soft_limit)
        inputs[:, scaled] = standardized
        if len(tables.bin_sources):
            positions = numbers.take(tables.bin_sources, axis=1)
            positions -= tables.bin_centers
            positions *= tables.bin_slopes
            positions.clip(-self.bin_height, self.bin_height, out=inputs[:, bins])
        if len(tables.periods):
            angles = compute_angles(numbers.take(tables.period_sources, axis=1), tables.periods)
            inputs[:, sines], inputs[:, cosines] = xp.sin(angles), xp.cos(angles)
        for index, source in enumerate(self.tables.numeric.knot_sources.tolist()):
            column = xp.ascontiguousarray(numbers[:, source])
            knots, knot_values = tables.knots[index], tables.knot_values[index]
            inputs[:, quantiles.start + index] = xp.interp(column, knots, knot_values)

    def _encode_categories(
        self, xp: Any, tables: EncoderTables, values: Array, inputs: Array
    ) -> None:
        if tables.levels:
            values = values.copy()
            for index, levels in tables.levels.items():
                values[:, index] = find_level_codes(levels, values[:, index])
        sources, max_codes, zero_entries, entry_columns, entry_values = tables.category
        codes = xp.minimum(xp.fmax(values.take(sources, axis=1), -CODE_OFFSET), max_codes)
        entries = codes.astype(np.intp) + zero_entries
        inputs[:, self._numeric_width :] = 0
        rows = xp.arange(len(inputs))[:, None]
        inputs[rows, entry_columns.take(entries)] = entry_values.take(entries)


def find_level_codes(levels: Array, values: Array) -> Array:
    """Each value's index in the ascending `levels`: -1 if it is absent, and NaN for NaN."""
    xp = get_array_module(values)
    indices = xp.minimum(xp.searchsorted(levels, values), len(levels) - 1)
    return xp.where(levels.take(indices) == values, indices, xp.where(xp.isnan(values), values, -1))
