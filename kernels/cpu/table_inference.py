"""The steps around a table model's networks. `Encoder` and `Ensemble` are the NumPy references."""

import math

import numpy as np

from .jit_cache import kernel


@kernel
def encode_rows(
    values: np.ndarray,
    inputs: np.ndarray,
    constants: np.ndarray,
    columns: np.ndarray,
    centers: np.ndarray,
    scales: np.ndarray,
    fills: np.ndarray,
    bin_offsets: np.ndarray,
    bin_centers: np.ndarray,
    bin_slopes: np.ndarray,
    period_sources: np.ndarray,
    periods: np.ndarray,
    indicator_sources: np.ndarray,
    knot_sources: np.ndarray,
    knots: np.ndarray,
    knot_values: np.ndarray,
    sources: np.ndarray,
    max_codes: np.ndarray,
    zero_entries: np.ndarray,
    entry_columns: np.ndarray,
    entry_values: np.ndarray,
    level_offsets: np.ndarray,
    levels: np.ndarray,
) -> bool:
    """Returns False if a missing value has no fill.

    `constants` has the dtype of `values`, so that no arithmetic is promoted to float64. Numeric
    feature i owns the bins from `bin_offsets[i]`, and feature i the levels from `level_offsets[i]`.
    """

    def find_floor(array: np.ndarray, index: int, count: int, value: float) -> int:
        """The last of `count` entries from `index` that is at most `value`, or else the first."""
        while count > 1:
            half = count >> 1
            index += half * (array[np.uintp(index + half)] <= value)
            count -= half
        return index

    soft_limit, max_ratio, bin_height, one = constants[0], constants[1], constants[2], constants[3]
    numeric_count, period_count = len(columns), len(periods)
    sine_start = numeric_count + len(bin_centers)
    indicator_start = sine_start + 2 * period_count
    quantile_start = indicator_start + len(indicator_sources)
    category_start = quantile_start + len(knot_sources)
    is_complete = True
    for row_index in range(len(values)):
        row, out = values[row_index], inputs[row_index]
        for i in range(numeric_count):  # `out` holds the imputed values until they are scaled
            value = row[np.uintp(columns[i])]
            out[i] = value = fills[i] if math.isnan(value) else value
            is_complete &= not math.isnan(value)
        if len(bin_centers):
            bins = out[numeric_count:]
            for i in range(numeric_count):
                value = out[i]
                for j in range(np.uintp(bin_offsets[i]), np.uintp(bin_offsets[i + 1])):
                    bins[j] = value
            for j in range(len(bin_centers)):
                position = (bins[j] - bin_centers[j]) * bin_slopes[j]
                bins[j] = min(max(position, -bin_height), bin_height)
        for j in range(period_count):
            angle = out[period_sources[j]] % periods[j] / periods[j] * 2 * math.pi
            out[sine_start + j] = math.sin(angle)
            out[sine_start + period_count + j] = math.cos(angle)
        for j in range(len(indicator_sources)):
            out[indicator_start + j] = math.isnan(row[columns[indicator_sources[j]]])
        for j in range(len(knot_sources)):
            value = min(max(out[knot_sources[j]], knots[j, 0]), knots[j, -1])
            k = find_floor(knots[j], 0, knots.shape[1] - 1, value)
            length = knots[j, k + 1] - knots[j, k]
            out[quantile_start + j] = knot_values[j, k]
            if length > 0:
                rise = knot_values[j, k + 1] - knot_values[j, k]
                out[quantile_start + j] += rise * ((value - knots[j, k]) / length)
        for i in range(numeric_count):
            out[i] = (out[i] - centers[i]) * scales[i]
        if soft_limit:
            for i in range(numeric_count):
                ratio = min(max(out[i] / soft_limit, -max_ratio), max_ratio)
                out[i] = ratio * soft_limit / np.sqrt(one + ratio * ratio)

        out[category_start:] = 0
        for j in range(len(sources)):
            value, code = row[sources[j]], -2
            if not math.isnan(value):
                start, stop = level_offsets[sources[j]], level_offsets[sources[j] + 1]
                if start < stop:
                    k = find_floor(levels, start, stop - start, value)
                    value = k - start if levels[k] == value else -1
                code = int(min(max(value, -2), max_codes[j]))
            entry = zero_entries[j] + code
            out[entry_columns[entry]] = entry_values[entry]
    return is_complete


@kernel
def average_outputs(outputs: np.ndarray, weights: np.ndarray, mean: np.ndarray) -> bool:
    """Store the weighted mean of consecutive blocks of `outputs`. Returns whether it is finite."""
    terms, sums = outputs.reshape(len(weights), -1), mean.reshape(-1)
    sums[:] = 0
    for member, weight in enumerate(weights):
        for i in range(len(sums)):
            sums[i] += terms[member, i] * weight
    total_weight, is_finite = weights.sum(), True
    for i in range(len(sums)):
        sums[i] /= total_weight
        is_finite &= abs(sums[i]) < np.inf
    return is_finite
