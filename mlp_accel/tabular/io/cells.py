"""Converting a column of cells to numbers or category codes."""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from .scalars import (
    MISSING_TOKENS,
    find_ambiguous_mark,
    find_decimal_mark,
    is_missing_number,
    parse_duration,
    parse_missing_numbers,
    parse_number,
)
from .schema import Column
from .vocabulary import parse_boolean

MAX_INSPECTED_CELLS = 200  # of each column and each mark, when looking for the decimal mark
_UNIT_IN_NAME = re.compile(r"[(\[]([^\W\d]\S*)[)\]]$")  # as in "Length (mm)"
MARK_NAMES = {".": "point", ",": "comma"}


@dataclass
class CellFormat:
    """The notation of one column of one table, where a single cell does not determine it.

    Attributes
    ----------
    missing_tokens : tuple of str
        The user's tokens for a missing value.
    literal_tokens : collection of str
        Default missing tokens that are categories in this column.
    decimal : {".", ","}
        The decimal mark of a number such as 1,234.
    undecided_marks : str
        A number such as 1,234 is an error if its mark is one of these.
    strict_source : str
        If not empty, a number with the other decimal mark is an error. The message names this
        as the source of `decimal`.
    has_other_mark : bool
        Set once a number with the other decimal mark has been accepted.
    day_first : bool or None
        The date order. If it is None, a date such as 01/02/2024 is an error.
    is_order_given : bool
        Whether `day_first` is the user's, which also applies to dates such as 01.02.2024.
    """

    missing_tokens: tuple[str, ...] = ()
    literal_tokens: Collection[str] = ()
    decimal: str = "."
    undecided_marks: str = ""
    strict_source: str = ""
    has_other_mark: bool = False
    day_first: bool | None = None
    is_order_given: bool = False

    @cached_property
    def missing_numbers(self) -> frozenset[float]:
        return parse_missing_numbers(self.missing_tokens)

    def is_missing_category(self, text: str) -> bool:
        if text in self.missing_tokens:
            return True
        if text in MISSING_TOKENS:
            return text not in self.literal_tokens
        return bool(self.missing_numbers) and parse_number(text) in self.missing_numbers


class CellError(Exception):
    """The cell at `index` is invalid. `Batch.convert` adds its row, column and value."""

    def __init__(self, problem: str, index: int = 0) -> None:
        self.problem, self.index = problem, index


def check_cells(is_invalid: np.ndarray, problem: str) -> None:
    if is_invalid.any():
        raise CellError(problem, int(is_invalid.argmax()))


def has_scalar_cells(cells: pl.Series) -> bool:
    return not (cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary))


def to_strings(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Duration:
        cells = cells.dt.total_microseconds() / 1e6
    return cells.cast(pl.String)


def to_text(cells: pl.Series, cell_format: CellFormat) -> pl.Series:
    """Stripped strings, with null for a missing token."""
    text = to_strings(cells).str.strip_chars()
    tokens = [*MISSING_TOKENS.difference(cell_format.literal_tokens), *cell_format.missing_tokens]
    is_missing = text.is_in(tokens)
    return text.set(is_missing.fill_null(False), None) if is_missing.any() else text


def map_distinct(cells: pl.Series, convert: Callable[[str], object], null: object) -> np.ndarray:
    """Apply `convert` once to the stripped text of each distinct cell; a null gives `null`."""
    if cells.dtype != pl.String and not cells.dtype.is_integer():
        cells = to_strings(cells)
    distinct = cells.drop_nulls().unique(maintain_order=True)
    results = []
    for index, text in enumerate(to_strings(distinct).to_list()):
        try:
            results.append(convert(text.strip()))
        except CellError as error:
            raise CellError(error.problem, (cells == distinct[index]).arg_true()[0]) from None
    codes = np.zeros(len(cells), np.intp)
    if results:
        indices = pl.Series(np.arange(len(results)))
        codes = cells.replace_strict(distinct, indices, default=len(results)).to_numpy()
    return np.array([*results, null], np.float64).take(codes, axis=0)


def encode_category(text: str, column: Column, cell_format: CellFormat) -> float:
    """The code of stripped text. A category such as "NA" takes precedence over a default token."""
    is_category = text in column.vocabulary.exact_codes and text not in cell_format.missing_tokens
    if not is_category and cell_format.is_missing_category(text):
        return math.nan
    return column.vocabulary.get_code(text)


def to_numbers(cells: pl.Series, column: Column, cell_format: CellFormat) -> np.ndarray:
    """float64 values, with NaN for a missing value. The array may be read-only."""
    if cells.dtype == pl.Duration:
        numbers = cells.dt.total_microseconds().to_numpy() / 1e6
    elif cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        numbers = cells.cast(pl.Float64).to_numpy()
    else:
        numbers = _parse_numbers(
            strip_unit(cells.cast(pl.String), column.unit), column, cell_format
        )
    if cell_format.missing_numbers:
        numbers = np.where(np.isin(numbers, list(cell_format.missing_numbers)), np.nan, numbers)
    return numbers


def strip_unit(cells: pl.Series, unit: str) -> pl.Series:
    return cells.str.strip_chars().str.strip_suffix(unit) if unit else cells


def _parse_numbers(text: pl.Series, column: Column, cell_format: CellFormat) -> np.ndarray:
    """polars parses plain numbers. Only the distinct other cells are parsed in Python."""
    plain = text
    if cell_format.decimal == ",":
        plain = text.str.replace(".", "x", literal=True).str.replace(",", ".", literal=True)
    if cell_format.undecided_marks:
        plain = plain.str.replace(r"\.\d{3}\s*$", "x")
    numbers = plain.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        numbers = plain.str.strip_chars().cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return numbers.to_numpy()
    values = numbers.to_numpy(writable=True)
    indices = (numbers.is_null() & text.is_not_null()).arg_true().to_numpy()
    try:
        values[indices] = map_distinct(
            text.gather(indices), lambda cell: _parse_cell(cell, column, cell_format), math.nan
        )
    except CellError as error:
        raise CellError(error.problem, int(indices[error.index])) from None
    return values


def _parse_cell(text: str, column: Column, cell_format: CellFormat) -> float:
    if is_missing_number(text) or text in cell_format.missing_tokens:
        return math.nan
    if unit := _UNIT_IN_NAME.search(column.name):
        text = text.removesuffix(unit[1]).rstrip()
    value = parse_number(text, cell_format.decimal)
    if value is not None:
        _check_marks(text, cell_format)
    elif column.notation == "boolean":
        value = parse_boolean(text)
    elif column.notation == "duration":
        value = parse_duration(text)
    if value is None:
        raise CellError("is not a number; correct it, or use `missing`, `categorical` or `ignore`")
    return value


def _check_marks(text: str, cell_format: CellFormat) -> None:
    if cell_format.undecided_marks and (find_ambiguous_mark(text) or "?") in (
        cell_format.undecided_marks
    ):
        raise CellError(
            'may have a decimal mark or a thousands separator; pass `decimal="."` or `decimal=","`'
        )
    mark = "," if cell_format.decimal == "." else "."
    if mark in text and find_decimal_mark(text) == mark:
        if cell_format.strict_source:
            raise CellError(
                f"has a decimal {MARK_NAMES[mark]}, unlike {cell_format.strict_source}; "
                f'correct it, or pass `decimal="{mark}"` if the whole table uses that mark'
            )
        cell_format.has_other_mark = True


def find_decimal_marks(cells: pl.Series, marks: Collection[str] = ".,") -> set[str]:
    """Those of `marks` that some cell can only be using as its decimal mark."""
    shown: set[str] = set()
    for mark in marks if cells.dtype == pl.String else ():
        candidates = cells.filter(cells.str.contains(mark, literal=True))
        if len(candidates) and candidates.head(MAX_INSPECTED_CELLS).str.contains(r"\d").any():
            candidates = candidates.gather_every(1 + len(candidates) // MAX_INSPECTED_CELLS)
            without_units = candidates.str.replace(r" ?\p{L}[^\d\s]*$", "").to_list()
            if any(find_decimal_mark(text.strip()) == mark for text in without_units):
                shown.add(mark)
    return shown
