"""Inferring the type of one training column, and collecting its values over all batches."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from . import name_hints
from .cell_formats import create_cell_format, infer_date_order, infer_decimal
from .cells import has_scalar_cells, map_distinct
from .column_parser import ColumnParser
from .dates import infer_date_notation
from .schema import Column
from .table import Table
from .type_inference import (
    are_zero_padded,
    find_literal_tokens,
    find_unit,
    has_words,
    infer_cell_type,
    infer_numeric_kind,
    infer_text_kind,
)
from .vocabulary import UNKNOWN_CODE, merge_spellings

MAX_SPELLINGS = 250_000  # per column; further spellings are treated as unknown categories
MIN_UNIQUE_ROWS = 10_000  # so many cells without a repetition are an identifier or free text
SKIPPED_KINDS = ("ignored", "nested", "weight")


class ColumnBuilder:
    """The kind is the user's, or is inferred from the first batch in which the column has values.

    Parameters
    ----------
    table : Table
    index : int
        The column's index in `table`.
    kind : str or None
        The user's choice, or None to infer it.
    dtype : {"float32", "float64"}
    has_origin : bool, default True
        Whether an origin may be subtracted from the values.
    may_be_group : bool, default False
        Whether the column may be a group key, whose every spelling needs a code of its own.
    literal_tokens : tuple of str, optional
        Default missing tokens that are categories in this column.

    Attributes
    ----------
    sample : ndarray
        The float64 values or spelling codes of the batch from which the kind was inferred.
    chunks : list of ndarray
        The values of each batch.
    """

    def __init__(
        self,
        table: Table,
        index: int,
        kind: str | None,
        dtype: str,
        has_origin: bool = True,
        may_be_group: bool = False,
        literal_tokens: tuple[str, ...] = (),
    ) -> None:
        self.index, self.name, self.is_forced = index, table.names[index], kind is not None
        self._table, self._dtype, self._has_origin = table, dtype, has_origin
        self.may_be_group = may_be_group
        # An index of dates is read, since it may order the rows, but it is not a feature.
        self.is_saved_index = kind is None and name_hints.suggests_saved_index(self.name)
        self.column = Column(self.name, kind or self._find_skipped_kind() or "empty")
        self.cell_format = create_cell_format(table)
        self.cell_format.literal_tokens = (*self.cell_format.literal_tokens, *literal_tokens)
        self.sample = np.empty(0)
        self.chunks: list[np.ndarray] = []
        self.is_row_number = False  # whether it is numeric, but an identifier
        self.discarded_kind = ""  # "identifier" or "text", once the values are no longer stored
        self._parser: ColumnParser | None = None
        self._spellings: dict[str, int] = {}
        self._missing_count = self._cell_count = 0
        if self.is_read:
            table.sample.convert(index, self._infer_column)

    def _find_skipped_kind(self) -> str | None:
        cells = self._table.sample.frame.to_series(self.index)
        if not has_scalar_cells(cells):
            return "nested"
        if self.is_saved_index and not cells.dtype.is_temporal():
            return "ignored"
        return "weight" if name_hints.suggests_sample_weight(self.name) else None

    @property
    def is_read(self) -> bool:
        return self.column.kind not in SKIPPED_KINDS

    @property
    def plain_decimal(self) -> str | None:
        return self._parser.plain_decimal if self._parser and not self.is_row_number else None

    @property
    def likely_kind(self) -> str:
        """The kind, as far as the sample shows."""
        return self._get_kind(self._count_spellings(self.sample))

    def _infer_column(self, cells: pl.Series) -> None:
        cell_type = infer_cell_type(cells, self.cell_format)
        kind, unit = (
            (self.column.kind, "") if self.is_forced else self._infer_kind(cells, cell_type)
        )
        column = Column(self.name, kind, unit=unit)
        if kind == "number":
            notation = cell_type if cell_type in ("boolean", "duration") else ""
            decimal = infer_decimal(self._table, cells, self.cell_format)
            column = replace(column, notation=notation, decimal=decimal)
            self.sample = ColumnParser(column, self.cell_format, self._dtype).parse(cells)
            if not (self.is_forced or notation or unit):
                kind = self._infer_numeric_kind(cells)
                self.is_row_number = kind == "identifier"
                column = Column(self.name, kind) if kind in ("category", "date") else column
        if kind == "date":
            infer_date_order(self._table, cells, self.cell_format)
            column = infer_date_notation(cells, column, self.cell_format)
            self.sample = ColumnParser(column, self.cell_format, self._dtype).parse(cells)
        self.column = column
        if kind == "category":
            self._start_category(cells)
        elif kind != "empty":
            self.column = replace(column, origin=self._choose_origin())
            self._parser = ColumnParser(self.column, self.cell_format, self._dtype)

    def _infer_kind(self, cells: pl.Series, cell_type: str) -> tuple[str, str]:
        """The kind that the notation of the cells implies, and their unit."""
        name, cell_format = self.name, self.cell_format
        is_code = name_hints.suggests_code(name) or self.may_be_group
        if cell_type == "number":
            is_measure = name_hints.suggests_measure(name) and not is_code
            is_padded = not is_measure and are_zero_padded(cells, cell_format)
            is_category = is_padded or (is_code and has_words(cells, cell_format))
            return "category" if is_category else "number", ""
        if cell_type == "category" and not is_code and (unit := find_unit(cells, cell_format)):
            return "number", unit
        return {"duration": "number", "boolean": "category"}.get(cell_type, cell_type), ""

    def _infer_numeric_kind(self, cells: pl.Series) -> str:
        table = self._table
        has_name = bool(table.header and table.header[self.index])
        is_first = table.nonempty_indices[:1] == [self.index]
        if self.may_be_group and cells.n_unique() >= 5 and not (self.sample % 1 > 0).any():
            return "category"
        # pandas and R write their index first, without a name.
        is_index = self.index == 0 and not has_name and any(table.header or ())
        if is_index or (is_first and not table.has_names and self._precedes_label()):
            return infer_numeric_kind("index", self.sample, is_first, has_name)
        return infer_numeric_kind(self.name, self.sample, is_first, has_name)

    def _precedes_label(self) -> bool:
        """Whether an unnamed first column starts the layout "identifier, label, numbers"."""
        indices, frame = self._table.nonempty_indices[1:12], self._table.sample.frame
        types = [infer_cell_type(frame.to_series(index), self.cell_format) for index in indices]
        is_label_first = types[:1] in (["category"], ["boolean"]) and set(types[1:]) == {"number"}
        return is_label_first and len(types) > 2 and np.fmin.reduce(self.sample) >= 1000

    def _choose_origin(self) -> float:
        """A value near the data, if their magnitude would use up most of float32's digits."""
        present = self.sample[np.isfinite(self.sample)]
        if not (len(present) and self._has_origin):
            return 0.0
        is_far = abs(present[0]) / 1000 > max(present.max() / 2 - present.min() / 2, 10)
        return float(np.floor(present[0])) if is_far or self.column.kind == "date" else 0.0

    def _start_category(self, cells: pl.Series) -> None:
        literal_tokens = find_literal_tokens(cells, lambda: self._table.has_na_among_numbers)
        self.cell_format.literal_tokens = literal_tokens.union(self.cell_format.literal_tokens)
        is_discardable = not (self.is_forced or self.may_be_group)
        if is_discardable and len(cells) >= MIN_UNIQUE_ROWS and cells.n_unique() == len(cells):
            self.sample = self._encode(cells.head(MIN_UNIQUE_ROWS // 10))
            self.discarded_kind = self.likely_kind
        else:
            self.sample = self._encode(cells)

    def _encode(self, cells: pl.Series) -> np.ndarray:
        return map_distinct(cells, self._encode_spelling, math.nan)

    def _encode_spelling(self, text: str) -> float:
        if (code := self._spellings.get(text)) is not None:
            return code
        if self.cell_format.is_missing_category(text):
            return math.nan
        if len(self._spellings) >= MAX_SPELLINGS and not self.may_be_group:
            return UNKNOWN_CODE
        return self._spellings.setdefault(text, len(self._spellings))

    def _count_spellings(self, codes: np.ndarray) -> np.ndarray:
        if self.column.kind != "category":
            return np.empty(0, np.intp)
        return np.bincount(codes[codes >= 0].astype(np.intp), minlength=len(self._spellings))

    def _get_kind(self, counts: np.ndarray) -> str:
        if self.is_row_number or self.discarded_kind:
            return self.discarded_kind or "identifier"
        if self.column.kind == "category" and not self.is_forced:
            return infer_text_kind(self.name, list(self._spellings), counts)
        return self.column.kind

    def find_missing(self, cells: pl.Series) -> np.ndarray:
        """The mask of the missing cells of a batch, without adding the batch."""
        return np.isnan(self._parser.parse(cells) if self._parser else self._encode(cells))

    def add(self, cells: pl.Series, out: np.ndarray | None = None) -> None:
        """Collect a batch. Numbers and dates are stored in `out` if it is given."""
        if self.column.kind == "empty":
            self._infer_column(cells)
        self._cell_count += len(cells)
        if self.discarded_kind:
            self._missing_count += cells.null_count()
            return
        if self._parser and not self.is_row_number:
            self.chunks.append(self._parser.convert(cells, out))
            return
        if self.is_row_number:  # it is not used, so later cells need not be numbers
            text = cells.str.strip_chars() if cells.dtype == pl.String else cells
            values = text.cast(pl.Float64, strict=False).to_numpy() - self.column.origin
        elif self.column.kind == "category":
            values = self._encode(cells).astype(np.float64 if self.may_be_group else np.float32)
        else:
            values = np.full(len(cells), np.nan, np.float32)
        self._missing_count += int(np.count_nonzero(np.isnan(values)))
        self.chunks.append(values)

    def finish(self) -> Column:
        """The final column. Converts the spelling codes in `chunks` to category codes."""
        column = self.column
        if not self.is_read:
            return column
        if self.is_saved_index:
            return Column(self.name, "ignored")
        missing_count = self._missing_count + (self._parser.missing_count if self._parser else 0)
        column = replace(column, missing_count=missing_count)
        if missing_count == self._cell_count:
            return replace(column, kind="empty")
        if self.is_row_number or self.discarded_kind:
            return replace(column, kind=self.likely_kind)
        if self._parser:
            column = self._finish_numeric(column, self._parser)
            is_constant = column.minimum == column.maximum
        else:
            column = self._finish_category(column)
            is_constant = len(column.categories) == 1
        if is_constant and not missing_count and not self.is_forced:
            return replace(column, kind="constant")
        return column

    def _finish_numeric(self, column: Column, parser: ColumnParser) -> Column:
        column = replace(column, minimum=parser.minimum, maximum=parser.maximum)
        if self.cell_format.has_other_mark:
            column = replace(column, decimal=None)
        is_binary = column.kind == "number" and {parser.minimum, parser.maximum} <= {0, 1}
        if is_binary and not column.notation and not any((c % 1 > 0).any() for c in self.chunks):
            column = replace(column, notation="boolean")
        return column

    def _finish_category(self, column: Column) -> Column:
        counts = np.sum([self._count_spellings(chunk) for chunk in self.chunks], axis=0)
        kind = self._get_kind(counts)
        if kind != "category" and not self.may_be_group:
            return replace(column, kind=kind)
        categories, codes = merge_spellings(list(self._spellings), counts)
        lookup = np.append(codes, [np.nan, UNKNOWN_CODE]).astype(self.chunks[0].dtype)
        self.chunks = [lookup[np.nan_to_num(c, nan=-2).astype(np.intp)] for c in self.chunks]
        return replace(column, kind=kind, categories=tuple(categories) * (kind == "category"))
