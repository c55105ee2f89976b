"""Converting a sheet of an Excel or OpenDocument workbook to CSV text.

Sheets have the same titles, units and totals as text files, so they share their layout detection.
"""

from functools import partial
from typing import Any

import polars as pl

from mlp_accel.errors import InputError
from mlp_accel.utils.extras import import_extra

from .names import match_names, quote_all, quote_value

_TIME_OF_DAY_PREFIX = "1899-12-31 "  # a spreadsheet stores a time of day as a date on day 0


def read_workbook(
    content: bytes, name: str, sheet: str | int | None, notes: list[str]
) -> tuple[str, str | None]:
    """The CSV text of a sheet, and its decimal mark unless cells of text may use another.

    Without `sheet`, it is the sheet with the most cells; a sentence is appended to `notes` if
    the workbook has others.
    """
    fastexcel = import_extra("fastexcel", "excel")
    try:
        workbook = fastexcel.read_excel(content)
    except fastexcel.FastExcelError:
        raise InputError(
            f"{name} is an archive, or a corrupt or encrypted workbook; save its table as CSV"
        ) from None
    names = workbook.sheet_names
    if sheet is not None:
        sheet_name = _find_sheet(sheet, names, name)
    else:
        sheet_name = max(names, key=partial(_count_cells, workbook)) if names[1:] else names[0]
    frame = _load_sheet(workbook, sheet_name, "string")
    if frame.is_empty():
        return "", None
    if sheet is None and len(names) > 1:
        notes.append(
            f"Read the sheet {quote_value(sheet_name)} of {quote_all(names)}; "
            "pass `sheet` to read another."
        )
    columns = map(_restore_cells, frame, _load_sheet(workbook, sheet_name, "float"))
    has_commas = any(cells.str.contains(r"^\W*[\d. ]*\d,\d+\W*$").any() for cells in frame)
    return pl.DataFrame(list(columns)).write_csv(include_header=False), None if has_commas else "."


def _find_sheet(sheet: str | int, names: list[str], name: str) -> str:
    if isinstance(sheet, str) and (indices := match_names([sheet], names)):
        return names[indices[sheet]]
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise InputError(f"{name} has no sheet {sheet!r}; choose `sheet` from {quote_all(names)}")


def _count_cells(workbook: Any, name: str) -> int:
    sheet = workbook.load_sheet(name, header_row=None)
    return sheet.height * sheet.width


def _load_sheet(workbook: Any, name: str, dtype: str) -> pl.DataFrame:
    return workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()


def _restore_cells(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """The workbook reader rounds numbers to nine decimals when it converts them to text."""
    is_rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(is_rounded, text.str.strip_prefix(_TIME_OF_DAY_PREFIX))
