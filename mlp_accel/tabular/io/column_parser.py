"""Converting the cells of a typed column to the values that a model encodes."""

import math
from functools import partial

import numpy as np
import polars as pl

from .cells import CellFormat, check_cells, encode_category, map_distinct, to_numbers
from .dates import to_days
from .schema import Column
from .vocabulary import UNKNOWN_CODE

# Differences and squares of such values are still finite.
MAX_MAGNITUDE = {"float32": 1e37, "float64": 1e150}


class ColumnParser:
    """Converts successive batches of one column, and accumulates statistics of them.

    Parameters
    ----------
    column : Column
        Its kind is "category", "date", or any other for numbers.
    cell_format : CellFormat
    dtype : {"float32", "float64"}
    """

    def __init__(self, column: Column, cell_format: CellFormat, dtype: str) -> None:
        self.column, self.cell_format, self.dtype = column, cell_format, dtype
        self.cell_count = self.missing_count = self.unknown_count = 0
        self.false_count = self.non_boolean_count = 0  # only for a boolean column
        self.minimum, self.maximum = math.inf, -math.inf

    @property
    def plain_decimal(self) -> str | None:
        """The decimal mark with which a text reader may parse the column, if it may do so."""
        column = self.column
        is_plain = column.kind not in ("category", "date") and not column.unit
        return (
            self.cell_format.decimal if is_plain and not self.cell_format.undecided_marks else None
        )

    def parse(self, cells: pl.Series) -> np.ndarray:
        """float64 numbers, days or category codes, with no origin subtracted and no range check."""
        column, cell_format = self.column, self.cell_format
        if column.kind == "category":
            encode = partial(encode_category, column=column, cell_format=cell_format)
            return map_distinct(cells, encode, math.nan)
        return (to_days if column.kind == "date" else to_numbers)(cells, column, cell_format)

    def convert(self, cells: pl.Series, out: np.ndarray | None = None) -> np.ndarray:
        """Values of `dtype`: NaN for a missing value, and `UNKNOWN_CODE` for a new category.

        They are written to `out` if it is given. One large buffer for all columns of a batch
        causes far fewer page faults than an array for each.
        """
        values, origin = self.parse(cells), self.column.origin
        self.cell_count += len(values)
        low, high = values.min(initial=math.inf), values.max(initial=-math.inf)
        if math.isnan(low):
            self.missing_count += int(np.count_nonzero(np.isnan(values)))
            low = np.fmin.reduce(values, initial=math.inf)
            high = np.fmax.reduce(values, initial=-math.inf)
        self.minimum, self.maximum = min(self.minimum, float(low)), max(self.maximum, float(high))
        if self.column.kind == "category" and low == UNKNOWN_CODE:
            self.unknown_count += int(np.count_nonzero(values == UNKNOWN_CODE))
        if (false_value := self.column.false_value) is not None:
            self.false_count += int(np.count_nonzero(values == false_value))
            if low < 0 or high > 1:
                self.non_boolean_count += int(np.count_nonzero((values < 0) | (values > 1)))
        limit = MAX_MAGNITUDE[self.dtype]
        if high - origin > limit or low - origin < -limit:
            check_cells(np.isinf(values), 'is infinite; replace it, or pass `missing="inf"`')
            check_cells(abs(values - origin) > limit, f"is too large for {self.dtype}; rescale it")
        out = np.empty(len(values), self.dtype) if out is None else out
        out[:] = values - origin if origin else values
        return out
