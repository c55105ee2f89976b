"""Inferring whether a column holds numbers, categories, dates, identifiers or free text."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from mlp_accel.utils.integers import ceil_div

from . import name_hints
from .cells import CellFormat, to_text
from .dates import are_compact_dates, are_mostly_dates, are_serial_dates, find_unix_unit
from .scalars import MISSING_TOKENS, is_missing_number, is_number, parse_duration, parse_number
from .vocabulary import are_booleans, parse_boolean

MAX_INSPECTED_CELLS = 1000
MIN_DISTINCT_WITH_UNIT = 16  # fewer values such as "36 months" work as well as categories
MIN_COUNTER_ROWS = 5
MIN_NA_FRACTION = 0.05
_NUMBER_WITH_UNIT = r"^[-+]?[\d.,]*\d ?([^\d\s.,]{1,8})$"
_REGION_CODE = re.compile(r"[A-Z]{2}|EMEA|APAC|LATAM|ASIA|MENA|ANZ|APJ|ROW|MEA|OCE|EUW|EUNE")


def _sample_cells(cells: pl.Series) -> pl.Series:
    return cells.gather_every(ceil_div(len(cells), MAX_INSPECTED_CELLS) or 1)


def infer_cell_type(cells: pl.Series, cell_format: CellFormat) -> str:
    """One of "number", "duration", "boolean", "date", "category" or "empty", by notation alone."""
    if cells.null_count() == len(cells):
        return "empty"
    if cells.dtype == pl.Duration:
        return "duration"
    if cells.dtype.is_numeric():
        return "number"
    if cells.dtype.is_temporal():
        return "date"
    if cells.dtype != pl.String:
        return "boolean" if cells.dtype == pl.Boolean else "category"
    if cells.cast(pl.Float64, strict=False).null_count() == cells.null_count():
        return "number"
    text = _sample_cells(to_text(cells, cell_format).drop_nulls())
    if not len(text):
        return "empty"
    if _are_plain_numbers(text):
        return "number"
    counts = dict(text.alias("cell").value_counts().rows())
    counts = {cell: count for cell, count in counts.items() if not is_missing_number(cell)}
    numbers = {cell: value for cell in counts if (value := parse_number(cell)) is not None}
    if len(numbers) < len(counts) and are_booleans(counts):
        return "boolean"
    if _are_mostly_numbers(counts, numbers):
        return "number"
    is_duration = all(parse_duration(cell) is not None for cell in counts)
    if is_duration and any(cell[0] in "-P" or ("day" in cell and ":" in cell) for cell in counts):
        return "duration"
    return "date" if are_mostly_dates(text.filter(text.is_in(list(counts)))) else "category"


def _are_plain_numbers(text: pl.Series) -> bool:
    """A vectorized test for numbers with either decimal mark and no other symbols."""
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return not numbers.has_nulls()


def _are_mostly_numbers(counts: dict[str, int], numbers: dict[str, float]) -> bool:
    """Whether the other cells are typing errors, rather than levels such as "3+" after 0, 1, 2."""
    cell_count, number_count = sum(counts.values()), sum(counts[cell] for cell in numbers)
    if number_count <= cell_count / 2:
        return False
    if cell_count - number_count <= max(2, cell_count / 50):
        return True
    fraction_count = sum(not value.is_integer() for value in numbers.values())
    has_few_words = len(numbers) > 20 and len(counts) - len(numbers) <= 5
    return has_few_words or fraction_count > max(len(numbers) / 2, 5)


def has_words(cells: pl.Series, cell_format: CellFormat) -> bool:
    if cells.dtype != pl.String:
        return False
    text = to_text(cells, cell_format)
    others = text.filter(text.cast(pl.Float64, strict=False).is_null()).drop_nulls().unique()
    return not all(map(is_number, others))


def are_zero_padded(cells: pl.Series, cell_format: CellFormat) -> bool:
    """Whether the cells are digits of one width that may start with a zero, or all start so."""
    first_cells = filter(None, cells.head(20).to_list() if cells.dtype == pl.String else ())
    digits = [cell for cell in map(str.strip, first_cells) if cell.isdigit() and len(cell) > 1]
    if len(set(map(len, digits))) != 1 and {cell[0] for cell in digits} != {"0"}:
        return False
    text = _sample_cells(to_text(cells, cell_format).drop_nulls())
    if not text.str.contains(r"^\d\d+$").all():
        return False
    is_padded = to_text(cells, cell_format).str.starts_with("0")
    return bool(is_padded.any() if text.str.len_bytes().n_unique() == 1 else is_padded.all())


def find_unit(cells: pl.Series, cell_format: CellFormat) -> str:
    """The suffix of every number, as in "39.1 mm", or ""."""
    if cells.dtype != pl.String:
        return ""
    text = to_text(cells, cell_format).drop_nulls().head(MAX_INSPECTED_CELLS).unique()
    text = text.filter([not is_missing_number(cell) for cell in text])
    units = text.str.extract(_NUMBER_WITH_UNIT).unique()
    return (units[0] or "") if len(units) == 1 and len(text) >= MIN_DISTINCT_WITH_UNIT else ""


def find_literal_tokens(cells: pl.Series, has_na_among_numbers: Callable[[], bool]) -> set[str]:
    """The default missing tokens that are levels of this column."""
    if cells.dtype in (pl.Categorical, pl.Enum):  # the user declared its levels
        return set(MISSING_TOKENS) - {"", "nan", "NaN", "<NA>", "NaT"}
    if cells.dtype != pl.String or not (cells == "NA").any():
        return set()
    levels = set(cells.unique().head(300).str.strip_chars().drop_nulls()) - MISSING_TOKENS
    words = [level for level in levels if parse_boolean(level) is None]
    # North America or Namibia, among other regions or countries.
    code_count = sum(bool(_REGION_CODE.fullmatch(word)) for word in words)
    if code_count >= max(1, 0.6 * len(levels)):
        return {"NA"}
    has_empty_cells = cells.has_nulls() or "" in cells  # they are this column's missing values
    is_level = has_empty_cells and has_frequent_na(cells) and not has_na_among_numbers()
    return {"NA"} if is_level and words else set()


def has_frequent_na(cells: pl.Series) -> bool:
    """Whether the text NA is about as frequent as a level of the column would be."""
    if cells.dtype != pl.String:
        return False
    na_count = (cells == "NA").sum()
    return na_count > 1 and na_count >= len(cells) * min(MIN_NA_FRACTION, 0.5 / cells.n_unique())


def infer_numeric_kind(name: str, values: np.ndarray, is_first: bool, has_name: bool) -> str:
    """One of "number", "date", "identifier", or "category" for a key that may repeat."""
    values = values[np.isfinite(values)]
    if not len(values):
        return "number"
    if name_hints.suggests_date(name) and _are_unix_times(values):
        return "date"
    if name_hints.suggests_serial_date(name) and are_serial_dates(values):
        return "date"
    if (values[:100] % 1).any() or (values != np.floor(values)).any():
        return "number"
    is_identifier = name_hints.suggests_identifier(name)
    if name_hints.suggests_date(name) and not is_identifier and are_compact_dates(values):
        return "date"
    if name_hints.suggests_key(name):
        return "category"
    is_numbering = name_hints.suggests_numbering(name)
    if values.min() < 0 or name_hints.suggests_measure(name):
        return "number"
    if is_numbering:
        if name_hints.may_name_measure(name) and np.ptp(values) >= 2 * len(values):
            return "number"
        return "identifier" if len(np.unique(values)) >= 0.95 * len(values) else "number"
    # Without evidence from the name, only 0, 1, 2, ... or 1, 2, 3, ... numbers the rows.
    is_counter = values.min() <= 1 and np.ptp(values) == len(values) - 1 >= MIN_COUNTER_ROWS - 1
    is_expected = is_first or (has_name and name.lower() in ("n", "i"))
    if is_counter and is_expected and len(np.unique(values)) == len(values):
        return "identifier"
    return "number"


def _are_unix_times(values: np.ndarray) -> bool:
    """Whether nearly all values are in one unit, and from the years 1995 to 2065."""
    if not find_unix_unit(values):
        return False
    seconds = values / 1000 ** np.round(np.log10(np.median(abs(values)) / 1e9) / 3)
    return bool(np.mean((seconds > 7.9e8) & (seconds < 3e9)) > 0.9)


def infer_text_kind(name: str, spellings: Sequence[str], counts: np.ndarray) -> str:
    """One of "category", "identifier" or "text", given the count of each spelling."""
    sample = spellings[:MAX_INSPECTED_CELLS]
    mean_word_count = sum(len(text.split()) for text in sample) / max(len(sample), 1)
    distinct_count, cell_count = len(spellings), int(counts.sum())
    if name_hints.suggests_free_text(name) and mean_word_count >= 3:
        return "text"
    if mean_word_count >= 5 and distinct_count > max(20, cell_count / 20):
        return "text"
    is_key = name_hints.suggests_identifier(name)
    # A long tail of rare levels does not make the frequent ones useless.
    has_frequent_levels = counts[counts >= 5].sum() >= 0.2 * cell_count
    is_sparse = distinct_count > max(cell_count / 2, 10 if is_key else 15)
    is_unique = distinct_count == cell_count > (0 if is_key else 5)
    if is_unique or (is_sparse and not has_frequent_levels):
        return "text" if mean_word_count >= 3 and not is_key else "identifier"
    return "category"
