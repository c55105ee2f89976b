"""Reading a column of sample weights."""

from collections.abc import Callable

import numpy as np
import polars as pl

from .cell_formats import create_cell_format, infer_decimal
from .cells import check_cells
from .column_parser import ColumnParser
from .schema import Column
from .table import Batch, Table


def create_weight_reader(table: Table, index: int) -> Callable[[Batch], np.ndarray]:
    """A function that gives the float64 sample weights in column `index` of a batch."""
    cell_format = create_cell_format(table)
    infer_decimal(table, table.sample.frame.to_series(index), cell_format)
    parser = ColumnParser(Column(table.names[index]), cell_format, "float64")

    def convert(cells: pl.Series) -> np.ndarray:
        weights = parser.convert(cells)
        check_cells(~(weights >= 0), "is not a valid sample weight; each must be a number >= 0")
        return weights

    return lambda batch: batch.convert(index, convert)
