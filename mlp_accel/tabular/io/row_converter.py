"""Converting records or a small frame to model values without polars, for low-latency prediction.

Each converter gives the same value as `ColumnParser`, or raises `_UnsupportedCellError` so that
the caller uses the general path, which also reports all errors.
"""

import math
from collections.abc import Callable, Sequence
from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, timedelta
from functools import lru_cache, partial
from operator import call, itemgetter
from types import NoneType
from typing import Any

import numpy as np
import polars as pl

from .cells import CellFormat, encode_category
from .column_parser import MAX_MAGNITUDE
from .date_text import (
    EPOCH_ORDINAL,
    MICROSECONDS_PER_DAY,
    DateTail,
    parse_date_head,
    parse_date_tail,
    to_microseconds,
)
from .dates import UNIX_SECONDS_RANGE, UNIX_UNITS
from .frames import is_pandas, to_python_scalar
from .names import match_names
from .scalars import PLAIN_NUMBER, is_missing_number
from .schema import Column, Schema
from .vocabulary import parse_boolean

MAX_CACHED_HEADERS = 64
MIN_ROWS_BY_COLUMN = 32
# Within each set, equal cells have equal values. True and 1, or 0.0 and -0.0, might not.
_DISTINCT_TYPES = ({str, int}, {str, bool}, {date})
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

type Converter = Callable[[Any], float]


class _UnsupportedCellError(Exception):
    pass


class RowConverter:
    """Converts dicts, a pandas Series, or a small frame, with the column matching cached.

    Parameters
    ----------
    schema : Schema
    dtype : {"float32", "float64"}
    max_row_count : int
        Larger frames are left to the general path.
    """

    def __init__(self, schema: Schema, dtype: str, max_row_count: int) -> None:
        self._schema, self._dtype, self._max_row_count = schema, np.dtype(dtype), max_row_count
        cell_format = CellFormat(schema.missing_tokens)
        self._converters = [
            _create_category_converter(column, cell_format)
            if column.kind == "category"
            else _create_numeric_converter(column, schema, cell_format, MAX_MAGNITUDE[dtype])
            for column in schema.features
        ]
        self._get_named_cells = _create_getter([column.name for column in schema.features])
        self._find_getter = lru_cache(MAX_CACHED_HEADERS)(self._match_names)

    def convert(self, data: Any) -> np.ndarray | None:
        """The (rows, features) matrix, or None if `data` needs the general path."""
        try:
            rows = [self._select_from_dict(data)] if type(data) is dict else self._select_rows(data)
            if len(rows) >= MIN_ROWS_BY_COLUMN:
                return self._convert_columns(rows)
            values = [list(map(call, self._converters, cells)) for cells in rows]
        except (_UnsupportedCellError, OverflowError):
            return None
        return np.array(values, self._dtype) if values else None

    def is_row(self, series: Any) -> bool:
        """Whether a pandas Series is one row, indexed by column names, rather than one column."""
        labels = series.index[: 2 * len(self._schema.columns) + 1000].tolist()
        names = [column.name for column in self._schema.features]
        return bool(match_names(names, [label for label in labels if isinstance(label, str)]))

    def _convert_columns(self, rows: list[Sequence[Any]]) -> np.ndarray:
        """Convert plain numbers with NumPy, and each distinct text or integer only once."""
        columns = np.empty((len(self._converters), len(rows)))
        limit, has_tokens = MAX_MAGNITUDE[self._dtype.name], bool(self._schema.missing_tokens)
        for values, column, convert, cells in zip(
            columns, self._schema.features, self._converters, zip(*rows, strict=True), strict=True
        ):
            types = set(map(type, cells)) - {NoneType}
            if column.kind == "number" and types <= {float, int, bool} and not has_tokens:
                values[:] = np.array(cells, np.float64) - column.origin  # None becomes NaN
                if (abs(values) > limit).any():
                    raise _UnsupportedCellError
            elif any(types <= each for each in _DISTINCT_TYPES):
                converted = {cell: convert(cell) for cell in set(cells)}
                values[:] = list(map(converted.__getitem__, cells))
            else:
                values[:] = list(map(convert, cells))
        return np.ascontiguousarray(columns.T, self._dtype)

    def _select_from_dict(self, row: dict[Any, Any]) -> Sequence[Any]:
        try:
            return self._get_named_cells(row)
        except KeyError:
            return self._select(list(row), [list(row.values())])[0]

    def _select_rows(self, data: Any) -> list[Sequence[Any]]:
        """The cells of the features in each row, in the model's order."""
        if isinstance(data, pl.DataFrame) and len(data) <= self._max_row_count:
            return self._select(data.columns, data.rows())
        if type(data) is list:
            return list(map(self._select_from_dict, data)) if set(map(type, data)) == {dict} else []
        if is_pandas(data, "DataFrame") and len(data) <= self._max_row_count:
            rows = [data.iloc[0].tolist()] if len(data) == 1 else data.to_numpy(object).tolist()
            return self._select(data.columns.tolist(), rows)
        if is_pandas(data, "Series") and data.index.dtype.kind == "O":
            return self._select(data.index.tolist(), [data.tolist()])
        return []

    def _select(self, names: list[Any], rows: Sequence[Any]) -> list[Sequence[Any]]:
        getter = self._find_getter(tuple(names))
        if getter is None:
            raise _UnsupportedCellError
        return list(map(getter, rows))

    def _match_names(self, names: tuple[Any, ...]) -> Callable[[Any], Sequence[Any]] | None:
        if len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
            return None
        indices = match_names([column.name for column in self._schema.columns], names)
        features = [indices.get(column.name) for column in self._schema.features]
        return None if None in features else _create_getter(features)


def _create_getter(keys: Sequence[Any]) -> Callable[[Any], Sequence[Any]]:
    return itemgetter(*keys) if len(keys) > 1 else lambda row: (row[keys[0]],)


def _unwrap(cell: Any) -> Any:
    """A Python scalar from a NumPy scalar, or from a column that is a list of one value."""
    return to_python_scalar(cell[0] if type(cell) is list and len(cell) == 1 else cell)


def _create_category_converter(column: Column, cell_format: CellFormat) -> Converter:
    encode = partial(encode_category, column=column, cell_format=cell_format)
    codes = {text: encode(text) for text in column.categories}

    def convert(cell: Any) -> float:
        if type(cell) is not str:
            cell = _unwrap(cell)
            if cell is None:
                return math.nan
            # The text of a fraction depends on the float type of its column.
            is_integer = type(cell) is float and cell.is_integer() and abs(cell) < 2**24
            if not (is_integer or type(cell) in (str, int, bool)):
                raise _UnsupportedCellError
            cell = str(cell).lower() if type(cell) is bool else str(cell)
        code = codes.get(cell)
        return encode(cell.strip()) if code is None else code

    return convert


def _create_numeric_converter(
    column: Column, schema: Schema, cell_format: CellFormat, limit: float
) -> Converter:
    origin, missing_numbers = column.origin, cell_format.missing_numbers
    is_number = column.kind == "number"
    to_value = _to_number if is_number else _to_days

    def convert(cell: Any) -> float:
        if type(cell) is np.float64:  # from one row of a pandas frame
            cell = float(cell)
        if not (is_number and (type(cell) is float or type(cell) is int)):
            cell = _unwrap(cell)
            if type(cell) is str:
                cell = cell.strip()
                cell = None if is_missing_number(cell) or cell in schema.missing_tokens else cell
            if cell is None or (
                not is_number and type(cell) in (int, float) and cell in missing_numbers
            ):
                return math.nan
            cell = to_value(cell, column, schema)
        if missing_numbers and is_number and cell in missing_numbers:
            return math.nan
        value = cell - origin
        if abs(value) > limit:
            raise _UnsupportedCellError
        return value

    return convert


def _to_number(cell: Any, column: Column, schema: Schema) -> float:
    if type(cell) in (float, int, bool):
        return float(cell)
    if isinstance(cell, timedelta):
        return (cell // _MICROSECOND) / 1e6
    if type(cell) is str:
        has_point = column.decimal == "." or (column.decimal is None and schema.decimal == ".")
        if PLAIN_NUMBER.fullmatch(cell) and (has_point or "." not in cell):
            return float(cell)
        if column.notation == "boolean" and (value := parse_boolean(cell)) is not None:
            return float(value)
    raise _UnsupportedCellError


def _to_days(cell: Any, column: Column, schema: Schema) -> float:
    offset_minutes = math.nan
    if type(cell) is str:
        microseconds, offset_minutes = _parse_date(cell, column, schema)
    elif isinstance(cell, datetime):
        offset = cell.utcoffset()
        if not MINYEAR <= cell.year <= MAXYEAR:  # which a pandas Timestamp may exceed
            raise _UnsupportedCellError
        # A Timestamp's own subtraction takes ten times as long.
        epoch = _EPOCH if offset is None else _UTC_EPOCH
        microseconds = datetime.__sub__(cell, epoch) // _MICROSECOND
        offset_minutes = math.nan if offset is None else offset.total_seconds() / 60
    elif isinstance(cell, date):
        microseconds = (cell.toordinal() - EPOCH_ORDINAL) * MICROSECONDS_PER_DAY
    elif type(cell) in (int, float) and column.notation in UNIX_UNITS:
        microseconds, offset_minutes = round(cell * UNIX_UNITS[column.notation]), 0
        if not UNIX_SECONDS_RANGE[0] < microseconds / 1e6 < UNIX_SECONDS_RANGE[1]:
            raise _UnsupportedCellError
    else:
        raise _UnsupportedCellError
    if math.isnan(offset_minutes):
        needs_zone = column.time_zone not in (None, "", "UTC", "+00:00")
    else:
        needs_zone = column.time_zone == "" and offset_minutes != 0
    if needs_zone:
        raise _UnsupportedCellError
    return float(microseconds) / MICROSECONDS_PER_DAY


def _parse_date(text: str, column: Column, schema: Schema) -> tuple[float, float]:
    """Microseconds since 1970 (in UTC if the text has a zone), and the offset in minutes or NaN."""
    head_text, colon, tail_text = text.partition(":")
    head = parse_date_head(head_text + colon, column.century_start)
    tail = parse_date_tail(tail_text) if colon else DateTail()
    if head is None or tail is None:
        raise _UnsupportedCellError
    day_first = schema.day_first if column.day_first is None else column.day_first
    days = head.day_first_days if day_first else head.month_first_days
    has_order = day_first or (day_first is not None and not head.is_dotted)
    if math.isnan(days) or not (has_order or head.day_first_days == head.month_first_days):
        raise _UnsupportedCellError
    is_24_hour = math.isnan(tail.half_day_hours)
    hour = head.hour if is_24_hour else head.hour % 12 + tail.half_day_hours
    offset = 0 if math.isnan(tail.offset_minutes) else tail.offset_minutes * 60e6
    return to_microseconds(days, hour, tail.microseconds) - offset, tail.offset_minutes
