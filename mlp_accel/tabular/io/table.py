"""A table from any source, as named columns in batches of rows."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from mlp_accel.errors import InputError

from .builtin import find_wdbc_names
from .cells import CellError, CellFormat, find_decimal_marks, has_scalar_cells
from .dates import find_date_order
from .delimited import DelimitedReader, ParsedRows
from .hints import LayoutHint
from .names import find_column, make_unique_names, quote_value
from .options import Dialect
from .totals import TotalsDetector
from .type_inference import infer_cell_type

MAX_COLUMNS = 50_000
MAX_INSPECTED_COLUMNS = 100  # for the decimal mark and the date order


class Batch(NamedTuple):
    table: "Table"
    frame: pl.DataFrame
    row_numbers: np.ndarray
    is_last: bool

    def convert[T](self, index: int, function: Callable[[pl.Series], T]) -> T:
        """Apply `function` to a column. An error names the table, row, column and cell."""
        cells, table = self.frame.to_series(index), self.table
        if not has_scalar_cells(cells):
            raise InputError(
                f"{table.name}, column {quote_value(table.names[index])} has the type "
                f"{cells.dtype}; convert it to numbers, strings or dates"
            )
        try:
            return function(cells)
        except CellError as error:
            cell = cells[error.index]
            cell = cell if isinstance(cell, int | float) else "" if cell is None else str(cell)
            raise InputError(
                f"{table.name}, row {self.row_numbers[error.index]}, column "
                f"{quote_value(table.names[index])}: {quote_value(cell)} {error.problem}"
            ) from None

    def filter(self, is_kept: np.ndarray) -> "Batch":
        if is_kept.all():
            return self
        return self._replace(
            frame=self.frame.filter(is_kept), row_numbers=self.row_numbers[is_kept]
        )


class Table:
    """Batches of rows that can be iterated once.

    Attributes
    ----------
    name : str
        For error messages.
    header : list of str or None
        The names as the source has them, which may be empty or repeated.
    names : list of str
        A unique name for each column.
    sample : Batch
        The first batch, from which types are inferred.
    nonempty_indices : list of int
        The columns that have a name or a value. The others come from surplus separators.
    index_names : list
        The columns that hold a pandas index, which a Parquet file stores after the others.
    """

    def __init__(
        self,
        name: str,
        header: list[str] | None,
        blocks: Iterator[ParsedRows],
        dialect: Dialect,
        hint: LayoutHint,
        reader: DelimitedReader | None = None,
    ) -> None:
        check_width(name, reader.layout.width if reader else len(header or ()))
        self.name, self.header, self.dialect, self.reader = name, header, dialect, reader
        self.separator = reader.layout.separator if reader else None
        self.row_count = 0
        self.index_names: list[object] = []
        self._hint, self._blocks, self._totals = hint, blocks, TotalsDetector(hint)
        self._header_count = self._last_row_number = 0
        self._subtotal_numbers: list[int] = []
        self._summary_counts = {"above": 0, "below": 0}
        first = next(blocks, None)
        if first is None:
            raise InputError(f"{name} has no rows of data; give a table with at least one")
        self._inspected = [c for c in first.frame if c.dtype == pl.String][:MAX_INSPECTED_COLUMNS]
        self.sample = self._create_batch(first, is_first=True)
        frame = self.sample.frame
        names = header or find_wdbc_names(frame) or [""] * frame.width
        self.names, self.has_names = make_unique_names(names), any(names)
        self.nonempty_indices = [
            index for index, name in enumerate(names) if name or _has_values(frame.to_series(index))
        ]

    @property
    def width(self) -> int:
        """The number of columns, without those that trailing separators create."""
        return max(self.nonempty_indices, default=0) + 1

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that the first batch shows."""
        marks: set[str] = set()
        for cells in self._inspected:
            marks |= find_decimal_marks(cells, set(".,") - marks)
        return marks

    @cached_property
    def date_orders(self) -> set[bool | None]:
        """The values of `day_first` that the columns of the first batch show."""
        return set(map(find_date_order, self._inspected)) - {None}

    @cached_property
    def has_na_among_numbers(self) -> bool:
        """Whether the first batch shows that the table writes NA for a missing value."""
        columns = (cells for cells in self._inspected if "NA" in cells)
        types = (infer_cell_type(cells, CellFormat()) for cells in columns)
        return any(cell_type in ("number", "duration", "date") for cell_type in types)

    def find_index(self, column: str | int) -> int:
        """The index of a column that the user gave by name or position."""
        index = find_column(column, self.names, self.width)
        if isinstance(column, str) and self.header and self.header.count(column) > 1:
            raise InputError(
                f"{self.name} has several columns named {quote_value(column)}; "
                "rename one, or give its position"
            )
        return index

    def read_batches(self, numeric_marks: Mapping[int, str | None] = {}) -> Iterator[Batch]:
        """Text is parsed faster if `numeric_marks` gives the decimal mark of numeric columns."""
        if self.reader:
            self.reader.numeric_marks = {str(i): mark for i, mark in numeric_marks.items() if mark}
        for batch in chain([self.sample], map(self._create_batch, self._blocks)):
            if len(batch.frame):
                self.row_count += len(batch.frame)
                self._last_row_number = int(batch.row_numbers[-1])
                yield batch

    def _create_batch(self, block: ParsedRows, is_first: bool = False) -> Batch:
        frame, row_numbers, is_last = block
        if not (self.reader or self._hint.is_predicting) and (
            header_count := (is_header := self._find_repeated_headers(frame)).sum()
        ):
            frame, row_numbers = frame.filter(~is_header), row_numbers[~is_header]
            self._header_count += int(header_count)
        if len(frame) and (self.reader or not self._hint.is_predicting):  # a frame keeps all rows
            is_subtotal = self._totals.find_subtotals(frame, self._guess_decimal(), is_first)
            if is_subtotal.any():
                self._subtotal_numbers += row_numbers[is_subtotal].tolist()
                frame, row_numbers = frame.filter(~is_subtotal), row_numbers[~is_subtotal]
            if is_first:
                count = self._totals.count_leading_rows(frame, self._guess_decimal(), is_last)
                frame, row_numbers = frame[count:], row_numbers[count:]
                self._summary_counts["above"] = count
            if not is_last:
                self._totals.add(frame)
            elif len(frame) and (
                count := self._totals.count_trailing_rows(frame, self._guess_decimal())
            ):
                frame, row_numbers = frame[:-count], row_numbers[:-count]
                self._summary_counts["below"] = count
        return Batch(self, frame, row_numbers, is_last)

    def _find_repeated_headers(self, frame: pl.DataFrame) -> np.ndarray:
        """The mask of the header rows in a frame that was read from concatenated files."""
        header = self.header or []
        is_header = np.full(len(frame), len(header) > 1)
        for cells, name in zip(frame.iter_columns(), header, strict=False):
            if cells.dtype != pl.String or not is_header.any():
                return np.zeros(len(frame), bool)
            is_header &= cells.eq_missing(name).to_numpy()
        return is_header

    def _guess_decimal(self) -> str:
        return self.dialect.decimal or ("," if self.decimal_marks == {","} else ".")

    def get_notes(self) -> list[str]:
        """Sentences about the rows that were left out. Complete after the last batch."""
        notes = list(self._hint.notes)
        if self.reader:
            header_count = self.reader.repeated_header_count
            numbers = range(int(self.sample.row_numbers[0]), self._last_row_number + 1)
            span = len(numbers) - sum(number in numbers for number in self._subtotal_numbers)
            counts = {
                "row(s) of titles or units above the data": self.reader.layout.title_row_count,
                "repeated header row(s)": header_count,
                "empty row(s) within the data": span - self.row_count - header_count,
            }
            notes += [f"Left out {count:,} {rows}." for rows, count in counts.items() if count > 0]
        if self._header_count:
            notes.append(f"Left out {self._header_count:,} repeated header row(s).")
        if self._subtotal_numbers:
            notes.append(f"Left out {len(self._subtotal_numbers):,} rows of subtotals and totals.")
        for side, count in self._summary_counts.items():
            if count:
                rows = f"{count} rows" if count > 1 else "a row"
                notes.append(f"Left out {rows} of totals {side} the data.")
        return notes


def _has_values(cells: pl.Series) -> bool:
    return cells.dtype != pl.String or bool((cells.str.strip_chars() != "").any())


def check_width(name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns; select some of them")
