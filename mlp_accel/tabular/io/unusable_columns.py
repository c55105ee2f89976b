"""Rejecting a column that is empty or recoded, unlike in training."""

import warnings

from mlp_accel.errors import InputError

from .column_parser import ColumnParser
from .names import quote_all, quote_value
from .schema import Column, Schema
from .table import Table

MIN_CHECKED_ROWS = 30  # in a smaller table, a column may be unusable by chance
MAX_EMPTY_PROBABILITY = 1e-6
MIN_RECODED_FRACTION = 0.1


def check_usable(schema: Schema, table: Table, parsers: list[ColumnParser]) -> None:
    for parser in parsers:
        column, present_count = parser.column, parser.cell_count - parser.missing_count
        if parser.unknown_count == present_count >= MIN_CHECKED_ROWS and column.categories:
            problem = f"has none of the training categories ({quote_all(column.categories, 5)})"
        elif not present_count and _is_unlikely_empty(schema, column, parser.cell_count):
            problem = "is empty, unlike in training"
        elif _is_recoded_boolean(parser):
            levels = quote_all(column.categories) if column.categories else "0, 1"
            problem = f"has values other than its two training values ({levels})"
        else:
            continue
        message = f"{table.name}, column {quote_value(column.name)} {problem}"
        if not table.dialect.allow_unusable_columns:
            raise InputError(
                f"{message}; correct the column, or pass `allow_unusable_columns=True` to "
                "predict regardless"
            )
        warnings.warn(message, stacklevel=2)


def _is_unlikely_empty(schema: Schema, column: Column, row_count: int) -> bool:
    missing_fraction = column.missing_count / max(schema.row_count, column.missing_count, 1)
    is_unlikely = missing_fraction < 0.9 and missing_fraction**row_count < MAX_EMPTY_PROBABILITY
    return row_count >= MIN_CHECKED_ROWS and is_unlikely


def _is_recoded_boolean(parser: ColumnParser) -> bool:
    """Whether a boolean column has another coding, such as 1/2, and not only a few new values."""
    present_count, other_count = parser.cell_count - parser.missing_count, parser.non_boolean_count
    if present_count < MIN_CHECKED_ROWS or other_count < 2:
        return False
    if not parser.false_count:  # in 1/2 and -1/1, the value 1 is read as True
        return True
    has_true = parser.false_count + other_count < present_count
    return other_count > present_count * (0.5 if has_true else MIN_RECODED_FRACTION)
