"""Detects columns whose values are far outside their training range, as after a change of unit."""

from collections.abc import Sequence
from operator import gt, lt

import numpy as np

from .io.schema import Column

# Margins are multiples of the training range's length. A few rows can be legitimate extremes,
# and new dates are expected to follow the training dates, so both get the wide margin.
NARROW_MARGIN = 0.2
WIDE_MARGIN = 2.0
MIN_ROWS_FOR_NARROW_MARGIN = 10
MAX_SAMPLE_ROWS = 512


class RangeCheck:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._minimum = np.full(len(columns), -np.inf)
        self._maximum = np.full(len(columns), np.inf)
        for index, column in enumerate(columns):
            low, high = column.minimum, column.maximum
            if column.kind != "category" and low is not None and high is not None and low < high:
                self._minimum[index] = low - column.origin
                self._maximum[index] = high - column.origin
        is_date = np.array([column.kind == "date" for column in columns])
        self._wide_bounds = self._compute_bounds(WIDE_MARGIN)
        self._wide_bound_lists = [bounds.tolist() for bounds in self._wide_bounds]
        self._narrow_bounds = self._compute_bounds(np.where(is_date, WIDE_MARGIN, NARROW_MARGIN))

    def _compute_bounds(self, margin: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        length = self._maximum - self._minimum
        return self._minimum - margin * length, self._maximum + margin * length

    def list_warnings(self, values: np.ndarray) -> list[str]:
        """A message for each column in which most values of this batch are far outside."""
        if len(values) == 1:  # avoids the overhead of NumPy calls, for serving
            row, (lower_list, upper_list) = values.tolist()[0], self._wide_bound_lists
            if not (any(map(lt, row, lower_list)) or any(map(gt, row, upper_list))):
                return []
        is_small = len(values) < MIN_ROWS_FOR_NARROW_MARGIN
        lower, upper = self._wide_bounds if is_small else self._narrow_bounds
        sample = values[:: 1 + len(values) // MAX_SAMPLE_ROWS]
        is_outside = (sample < lower) | (sample > upper)
        if not is_outside.any():
            return []
        is_shifted = 2 * is_outside.sum(axis=0) > (~np.isnan(sample)).sum(axis=0)
        return [self._format_warning(index) for index in np.flatnonzero(is_shifted).tolist()]

    def _format_warning(self, index: int) -> str:
        """The text omits the new values, so that `warnings` shows it once to a server."""
        column = self._columns[index]
        bounds = column.origin + np.array([self._minimum[index], self._maximum[index]])
        is_date = column.kind == "date"
        low, high = (np.datetime64(int(x), "D") if is_date else f"{x:.6g}" for x in bounds)
        return (
            f"column {column.name!r} is far outside its training range of {low} to {high}, so "
            f"the predictions are unreliable; check its {'format' if is_date else 'unit'}"
        )
