"""Chooses a column's decimal mark and date order from the user, the model and the table."""

import polars as pl

from .cells import MAX_INSPECTED_CELLS, CellFormat, find_decimal_marks
from .dates import find_date_order
from .scalars import find_ambiguous_mark
from .schema import Column, Schema
from .table import Table


def create_cell_format(table: Table, missing_tokens: tuple[str, ...] = ()) -> CellFormat:
    """The format that the user's settings give."""
    dialect = table.dialect
    return CellFormat(
        missing_tokens=dialect.missing + missing_tokens,
        literal_tokens=dialect.not_missing,
        decimal=dialect.decimal or ".",
        day_first=dialect.day_first,
        is_order_given=dialect.day_first is not None,
    )


def infer_decimal(table: Table, cells: pl.Series, cell_format: CellFormat) -> str | None:
    """Set the decimal fields of `cell_format`. Returns the mark if it is given or shown."""
    if table.dialect.decimal or cells.dtype.is_numeric():
        return table.dialect.decimal
    marks = table.decimal_marks
    if len(marks) > 1:
        marks = find_decimal_marks(cells)
    if len(marks) == 1:
        (cell_format.decimal,) = marks
        return cell_format.decimal
    if table.decimal_marks or not _has_default_point(table, cells):
        cell_format.undecided_marks = ".,"
    else:
        cell_format.strict_source = "the rows above it"
    return None


def _has_default_point(table: Table, cells: pl.Series) -> bool:
    """Whether a table that shows no decimal mark can be assumed to use a point."""
    if table.separator in (",", None) or cells.dtype != pl.String:
        return True
    with_commas = cells.filter(cells.str.contains(",", literal=True)).head(MAX_INSPECTED_CELLS)
    return table.separator != ";" and not any(map(find_ambiguous_mark, with_commas))


def infer_date_order(table: Table, cells: pl.Series, cell_format: CellFormat) -> None:
    """Set `day_first` from the column's own cells, or else from the table's other dates."""
    if cell_format.day_first is None and cells.dtype == pl.String:
        cell_format.day_first = find_date_order(cells)
        if cell_format.day_first is None and len(table.date_orders) == 1:
            (cell_format.day_first,) = table.date_orders


def create_prediction_format(
    table: Table, index: int, column: Column, schema: Schema
) -> CellFormat:
    """The model's notation for a column, so that no row can change how another is read."""
    cell_format = create_cell_format(table, schema.missing_tokens)
    cells = table.sample.frame.to_series(index)
    if column.kind == "date":
        _apply_model_order(table, cells, column, schema, cell_format)
    elif column.kind != "category" and not (table.dialect.decimal or cells.dtype.is_numeric()):
        _apply_model_decimal(table, cells, column, schema, cell_format)
    return cell_format


def _apply_model_order(
    table: Table, cells: pl.Series, column: Column, schema: Schema, cell_format: CellFormat
) -> None:
    day_first = schema.day_first if column.day_first is None else column.day_first
    if day_first is None:
        infer_date_order(table, cells, cell_format)
    elif not cell_format.is_order_given:
        # If only another column contradicts the model, this one's ambiguous dates are errors.
        is_contradicted = schema.day_first is not None and table.date_orders == {not day_first}
        if not is_contradicted or find_date_order(cells) is not None:
            cell_format.day_first = day_first


def _apply_model_decimal(
    table: Table, cells: pl.Series, column: Column, schema: Schema, cell_format: CellFormat
) -> None:
    if mark := column.decimal or ("," if schema.decimal == "," else None):
        cell_format.decimal, cell_format.strict_source = mark, "the model's training table"
        if schema.decimal and table.decimal_marks and mark not in table.decimal_marks:
            cell_format.undecided_marks = ".,"
    elif infer_decimal(table, cells, cell_format) is None and schema.decimal is None:
        cell_format.undecided_marks, cell_format.strict_source = ".,", ""
    elif cell_format.decimal == "," and schema.decimal and table.separator != ";":
        # Without the rows that show a comma, these cells would be read with a point.
        cell_format.undecided_marks = ".," if table.separator in (",", None) else "."
