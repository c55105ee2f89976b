"""Converting a column of dates and times to days since 1970, and inferring its notation."""

import math
from dataclasses import replace
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

from .cells import CellError, CellFormat, check_cells, map_distinct, to_numbers, to_text
from .date_text import (
    MICROSECONDS_PER_DAY,
    DateHead,
    DateTail,
    parse_date_head,
    parse_date_tail,
    to_microseconds,
)
from .name_hints import suggests_birth_date, suggests_future_date
from .scalars import is_missing_number
from .schema import Column

UNIX_UNITS = {"unix_s": 1e6, "unix_ms": 1e3, "unix_us": 1.0, "unix_ns": 1e-3}  # in microseconds
UNIX_SECONDS_RANGE = 1e8, 1e10  # 1973 to 2286; the ranges of the units do not overlap
SERIAL_EPOCH = 25_569  # 1970-01-01 as a spreadsheet's serial number
SERIAL_RANGE = 25_569, 73_051  # 1970 to 2100
MAX_FUTURE_YEARS = 10  # how far a two-digit year may start in the future, unless the name says so
MAX_INSPECTED_DATES = 100
_INVALID_HEAD = DateHead(math.nan, math.nan)
_NOT_A_DATE = "is not a date; write it like 2024-01-31, or use `categorical` or `ignore`"
_ORDER_REMEDY = 'pass `date_order="day-first"` or `date_order="month-first"`'


class ParsedDates(NamedTuple):
    """The fields of `DateHead` and `DateTail`, each as an array over the cells."""

    day_first_days: np.ndarray
    month_first_days: np.ndarray
    hours: np.ndarray
    is_dotted: np.ndarray
    has_short_year: np.ndarray
    microseconds: np.ndarray
    half_day_hours: np.ndarray
    offset_minutes: np.ndarray

    @property
    def is_valid(self) -> np.ndarray:
        return ~np.isnan(np.fmin(self.day_first_days, self.month_first_days) + self.microseconds)

    def find_order(self) -> bool | None:
        """Whether the first cell that allows only one order is day-first."""
        is_day_first = np.isnan(self.month_first_days) | (self.is_dotted > 0)
        is_decisive = self.is_valid & (is_day_first | np.isnan(self.day_first_days))
        return bool(is_day_first[is_decisive.argmax()]) if is_decisive.any() else None


def parse_dates(text: pl.Series, century_start: int = 1970) -> ParsedDates:
    if text.str.contains("T", literal=True).any():
        text = text.str.replace(r"^(\d{8}T\d\d)(\d\d)(\d\d)", "${1}:${2}:${3}")
    heads, tails = text.str.splitn(":", 2).struct.unnest().get_columns()
    heads = heads.zip_with(tails.is_null(), heads + ":")
    head_fields = map_distinct(
        heads, lambda head: parse_date_head(head, century_start) or _INVALID_HEAD, _INVALID_HEAD
    )
    tail_fields = map_distinct(
        tails, lambda tail: parse_date_tail(tail) or (math.nan,) * 3, DateTail()
    )
    return ParsedDates(*head_fields.T, *tail_fields.T)


def are_mostly_dates(text: pl.Series) -> bool:
    """`text` has no missing values."""
    text = text.gather_every(1 + len(text) // MAX_INSPECTED_DATES)
    if (
        not len(text)
        or text.str.contains(r"\d.*[-/.: ].*\d|\d{4}|\d\D{3}\d\d").sum() < len(text) / 2
    ):
        return False
    return bool(parse_dates(text).is_valid.mean() >= 0.8)


def are_compact_dates(values: np.ndarray) -> bool:
    """Whether all integers spell dates, as 20240131 does."""
    if not 1e7 < values.min() <= values.max() < 1e8:
        return False
    return bool(parse_dates(pl.Series(values.astype(np.int64)).cast(pl.String)).is_valid.all())


def are_serial_dates(values: np.ndarray) -> bool:
    return bool(len(values) and SERIAL_RANGE[0] <= values.min() <= values.max() < SERIAL_RANGE[1])


def find_date_order(cells: pl.Series) -> bool | None:
    """The date order that a column of any type shows, if it holds dates as text."""
    if cells.dtype != pl.String:
        return None
    text = cells.drop_nulls().str.strip_chars()
    if not text.head(MAX_INSPECTED_DATES).str.contains(r"^\D*\d\d?[-/. ]+\d\d?[-/. ]+\d\d").any():
        return None
    return parse_dates(text).find_order() if are_mostly_dates(text) else None


def find_unix_unit(values: np.ndarray) -> str:
    """The notation in which typical `values` are plausible Unix times, or ""."""
    typical = np.median(abs(values)) if len(values) else 0
    low, high = UNIX_SECONDS_RANGE
    return next(
        (name for name, size in UNIX_UNITS.items() if low < typical * size / 1e6 < high), ""
    )


def infer_date_notation(cells: pl.Series, column: Column, cell_format: CellFormat) -> Column:
    """`column` with the Unix unit, date order, century and time zone of its training cells."""
    if isinstance(cells.dtype, pl.Datetime | pl.Date):
        zone = getattr(cells.dtype, "time_zone", None) or ""
        years = cells.dt.year().drop_nulls().unique().to_numpy()
        return replace(column, time_zone=zone, century_start=_center_century(column.name, years))
    text = to_text(cells, cell_format)
    numbers = text.cast(pl.Float64, strict=False).drop_nulls().to_numpy()
    if unit := find_unix_unit(numbers):
        return replace(column, notation=unit, time_zone="UTC")
    if are_serial_dates(numbers):
        return replace(column, notation="serial", time_zone="")
    parsed = parse_dates(text)
    days = np.fmin(parsed.day_first_days, parsed.month_first_days)[parsed.is_valid]
    years = days.astype(np.int64).astype("M8[D]").astype("M8[Y]").astype(int) + 1970
    is_short = parsed.has_short_year[parsed.is_valid] > 0
    years = _expand_years(column.name, years[is_short]) if is_short.any() else years
    offsets = np.unique(parsed.offset_minutes[~np.isnan(parsed.offset_minutes)]).astype(int)
    zone = "mixed" if len(offsets) > 1 else ""
    if len(offsets) == 1:
        hours, minutes = divmod(abs(offsets[0]), 60)
        zone = f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}"
    return replace(
        column,
        day_first=cell_format.day_first,
        century_start=_center_century(column.name, years),
        time_zone=zone,
    )


def _expand_years(name: str, years: np.ndarray) -> np.ndarray:
    """The first and last full year of years of which only the last two digits are known."""
    today = date.today().year
    digits = np.unique(years % 100)
    gaps = np.diff(digits, append=digits[0] + 100)
    if suggests_birth_date(name) or gaps.max() < MAX_FUTURE_YEARS:
        return today - (today - digits) % 100
    # The years are one run that starts after the largest gap.
    latest_start = today + MAX_FUTURE_YEARS * (3 if suggests_future_date(name) else 1)
    start = latest_start - (latest_start - digits[(gaps.argmax() + 1) % len(digits)]) % 100
    end = start + 100 - gaps.max()
    is_future = (start + end) / 2 > today + MAX_FUTURE_YEARS or end > today + 50
    return np.array([start, end]) - 100 * (is_future and not suggests_future_date(name))


def _center_century(name: str, years: np.ndarray) -> int:
    """The start of 100 years around `years`. Birth dates end soon after the current year."""
    if not len(years):
        return Column.century_start
    first, last = int(years.min()), int(years.max())
    start = (first + last + 1) // 2 - 50
    if suggests_birth_date(name):
        start = min(first, date.today().year - 95)
    return min(max(start, last - 99), last)


def to_days(cells: pl.Series, column: Column, cell_format: CellFormat) -> np.ndarray:
    """float64 days since 1970, in UTC if the column has a time zone; NaN for a missing value."""
    if isinstance(cells.dtype, pl.Datetime | pl.Date):
        microseconds = cells.dt.epoch("us").cast(pl.Float64).to_numpy()
        offsets = np.full(len(cells), np.nan)
        if getattr(cells.dtype, "time_zone", None):
            offset = cells.dt.base_utc_offset() + cells.dt.dst_offset()
            offsets = offset.dt.total_microseconds().cast(pl.Float64).to_numpy()
    elif column.notation in UNIX_UNITS and not _has_date_text(cells):
        return _convert_unix_times(to_numbers(cells, column, cell_format), column.notation)
    elif _holds_serial_dates(cells, column):
        return to_numbers(cells, column, cell_format) - SERIAL_EPOCH
    else:
        microseconds, offsets = _convert_text(to_text(cells, cell_format), column, cell_format)
    return _apply_time_zone(microseconds, offsets, column.time_zone) / MICROSECONDS_PER_DAY


def _has_date_text(cells: pl.Series) -> bool:
    return not cells.dtype.is_numeric() and cells.cast(pl.String).str.contains(r"\d[-/:]\w").any()


def _holds_serial_dates(cells: pl.Series, column: Column) -> bool:
    if column.notation == "serial":
        return not _has_date_text(cells)
    if column.time_zone != "" or not (cells.dtype.is_numeric() or cells.dtype == pl.String):
        return False
    numbers = cells.cast(pl.Float64, strict=False).drop_nulls().drop_nans().to_numpy()
    return are_serial_dates(numbers) and not _has_date_text(cells)


def _convert_unix_times(numbers: np.ndarray, notation: str) -> np.ndarray:
    microseconds = np.round(numbers * UNIX_UNITS[notation])
    low, high = UNIX_SECONDS_RANGE
    unit = notation.removeprefix("unix_")
    problem = f"is not a Unix time in {unit}, as the column's other values are; convert it"
    check_cells(abs(microseconds) > high * 1e6, problem)
    # Small values are valid among others (0 is a common placeholder), but not as a whole column.
    if 0 < np.fmax.reduce(abs(microseconds), initial=0) < low * 1e6:
        check_cells(abs(microseconds) > 0, problem)
    return microseconds / MICROSECONDS_PER_DAY


def _convert_text(
    text: pl.Series, column: Column, cell_format: CellFormat
) -> tuple[np.ndarray, np.ndarray]:
    """Microseconds (in UTC for cells with a zone), and each cell's offset or NaN."""
    parsed = parse_dates(text, column.century_start)
    is_valid = parsed.is_valid
    if (is_invalid := ~is_valid & text.is_not_null().to_numpy()).any():
        is_missing = map_distinct(text.filter(is_invalid), is_missing_number, True) > 0
        if not is_missing.all():
            raise CellError(_NOT_A_DATE, int(np.flatnonzero(is_invalid)[is_missing.argmin()]))
    if cell_format.day_first is None:
        is_ambiguous = abs(parsed.day_first_days - parsed.month_first_days) > 0
        check_cells(is_ambiguous, f"may have the day or the month first; {_ORDER_REMEDY}")
        days = np.fmin(parsed.day_first_days, parsed.month_first_days)
    else:
        days = parsed.day_first_days if cell_format.day_first else parsed.month_first_days
        contradicts = is_valid & np.isnan(days)
        if not (cell_format.day_first or cell_format.is_order_given):
            contradicts |= (parsed.is_dotted > 0) & (days != parsed.day_first_days)
        order = "day-first" if cell_format.day_first else "month-first"
        check_cells(
            contradicts,
            f"contradicts the {order} order of this column's dates; correct it, or {_ORDER_REMEDY}",
        )
    hours = parsed.hours % 12 + parsed.half_day_hours
    hours = np.where(np.isnan(hours), parsed.hours, hours)
    offsets = parsed.offset_minutes * 60e6
    return to_microseconds(days, hours, parsed.microseconds) - np.nan_to_num(offsets), offsets


def _apply_time_zone(microseconds: np.ndarray, offsets: np.ndarray, zone: str | None) -> np.ndarray:
    """Convert the times that have no zone from the training zone to UTC."""
    if zone == "":
        check_cells(
            abs(offsets) > 0,
            "has a time zone, but the column's training values have none; "
            "convert it to their local time and remove the zone",
        )
    is_naive = np.isnan(offsets) & ~np.isnan(microseconds)
    if not zone or zone == "UTC" or not is_naive.any():
        return microseconds
    if zone == "mixed":
        check_cells(
            is_naive & (microseconds % MICROSECONDS_PER_DAY > 0),
            "has no time zone, but the column's training values have several; add its UTC offset",
        )
        return microseconds
    if zone[0] in "+-":
        minutes = int(zone[:3]) * 60 + int(zone[0] + zone[4:])
        return microseconds - is_naive * minutes * 60e6
    local = pl.Series(microseconds, nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("us"))
    local = local.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    utc = local.dt.epoch("us").cast(pl.Float64).to_numpy()
    check_cells(is_naive & np.isnan(utc), f"does not exist in {zone}; add its UTC offset")
    return np.where(is_naive, utc, microseconds)
