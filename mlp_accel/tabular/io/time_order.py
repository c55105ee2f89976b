"""Finding the date by which a table's rows are in order."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.errors import InputError

from . import name_hints
from .column_builder import ColumnBuilder
from .date_text import MONTH_NUMBERS
from .frames import is_pandas
from .names import quote_value, split_name
from .options import Roles
from .schema import Column

MIN_DISTINCT_TIMES = 10
MIN_ORDERED_FRACTION = 0.9
MIN_PANEL_FRACTION = 0.65  # a panel of three dates ascends in two of three changes
MIN_PANEL_Z_SCORE = 5
MIN_CORRELATED_ROWS = 30
MIN_RANK_CORRELATION = 0.95
# The words for each part of a date, and the part's range.
_DATE_PARTS = {
    "year": ({"year", "yr", "yyyy", "fy", "season"}, 1700, 2199),
    "quarter": ({"quarter", "qtr"}, 1, 4),
    "month": ({"month", "mnth", "mon", "mo", "mm"}, 1, 12),
    "week": ({"week", "wk"}, 0, 53),
    "day": ({"day", "dy", "dd", "dom"}, 1, 31),
    "period": ({"month", "week", "period", "yearmonth", "yyyymm", "ym"}, 190_001, 219_953),
}
_NUMBERED_PART = re.compile(r"[A-Za-z]{0,4} ?(\d{1,6})(?:\.0|[-/]\d\d|[-/]\d{4})?")
# From the finest to the coarsest.
_DATE_LAYOUTS = (
    ("year", "month", "day"),
    ("year", "week"),
    ("year", "month"),
    ("year", "quarter"),
    ("period",),  # such as 202401
    ("year",),
)


class Times(NamedTuple):
    name: str
    days: np.ndarray


def collect_dates(
    builders: Sequence[ColumnBuilder],
    columns: Mapping[int, Column],
    index_levels: Mapping[str, Any] = {},
) -> dict[str, np.ndarray]:
    """The times of each column or index level that may order the rows.

    `builders` are finished, and gave `columns`.
    """
    dates: dict[str, np.ndarray] = {}
    parts: dict[str, np.ndarray] = {}
    for builder in builders:
        name, kind = builder.name, builder.column.kind
        if kind == "date" or (kind == "number" and _names_date_part(name)):
            values = np.concatenate(builder.chunks, dtype=np.float64) + builder.column.origin
            (dates if kind == "date" else parts)[name] = values
        elif (categories := columns[builder.index].categories) and _names_date_part(name):
            numbers = np.array([*map(_parse_date_part, categories), np.nan])
            parts[name] = numbers[np.nan_to_num(np.concatenate(builder.chunks), nan=-1).astype(int)]
    for name, level in index_levels.items():
        index = level.to_timestamp() if is_pandas(level, "PeriodIndex") else level
        if is_pandas(index, "DatetimeIndex"):
            dates[name] = (index.values - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        elif index.dtype.kind in "iuf" and _names_date_part(name):
            parts[name] = index.to_numpy(np.float64, na_value=np.nan)
    dates, combined = map(_remove_origin_dates, (dates, _combine_date_parts(parts)))
    if combined and all(_score_order(days) < MIN_ORDERED_FRACTION for days in dates.values()):
        dates |= combined
    return dates


def _remove_origin_dates(dates: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: dates[name] for name in dates if not name_hints.suggests_origin_date(name)}


def _names_date_part(name: str) -> bool:
    return any(not words.isdisjoint(split_name(name)) for words, _, _ in _DATE_PARTS.values())


def _parse_date_part(text: str) -> float:
    """The number of a category such as "March", "Q3", "FY2024" or "2023/24"; else NaN."""
    if match := _NUMBERED_PART.fullmatch(text):
        return float(match[1])
    return MONTH_NUMBERS.get(text.lower(), np.nan)


def _combine_date_parts(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For each set of columns such as `sale_year` and `sale_month`, its finest ordered time."""
    name_sets: dict[frozenset[str], dict[str, str]] = {}
    for name, values in columns.items():
        words = frozenset(split_name(name))
        for part, (part_words, low, high) in _DATE_PARTS.items():
            if (
                words & part_words
                and not ((values < low) | (values > high) | (values % 1 > 0)).any()
            ):
                name_sets.setdefault(words - part_words, {})[part] = name
    dates = {}
    for names_by_part in name_sets.values():
        for layout in filter(set(names_by_part).issuperset, _DATE_LAYOUTS):
            names = [names_by_part[part] for part in layout]
            # A number such as 20240131 has the order of the date, which is all that a split needs.
            times = reduce(lambda high, low: high * 100 + low, map(columns.__getitem__, names))
            if _score_order(times, is_strict=len(names) > 1) >= MIN_ORDERED_FRACTION:
                dates["/".join(names)] = times
                break
    return dates


def find_times(dates: Mapping[str, np.ndarray], roles: Roles) -> Times | None:
    """The date column by which to split the rows, if they should be split by time."""
    if roles.split != "time" and (roles.split or roles.group is not None):
        return None
    scores = {name: _score_order(days) for name, days in dates.items()}
    name = max(scores, key=scores.__getitem__, default=None)
    if name is None:
        return None
    is_ordered = scores[name] >= MIN_ORDERED_FRACTION
    if not is_ordered and roles.split == "time" and len(dates) > 1:
        raise InputError(
            f'`split="time"` is ambiguous, since no date column is in order; sort the rows, '
            f"for example by {quote_value(name)}"
        )
    return Times(name, dates[name]) if is_ordered or roles.split == "time" else None


def _score_order(days: np.ndarray, is_strict: bool = False) -> float:
    """The fraction of the changes in date that go in the usual direction.

    A panel that is sorted by unit and then by date scores high too. Unless `is_strict`, so do
    rows that are in order only overall.
    """
    present = days[~np.isnan(days)]
    is_time_of_day = bool(((present >= 0) & (present <= 1)).all())
    if is_time_of_day or len(present) < len(days) / 2:
        return 0.0
    steps = np.diff(present)
    rise_count, fall_count = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    change_count = rise_count + fall_count
    # Few dates are in order by chance, unless each spans many consecutive rows.
    if change_count < MIN_DISTINCT_TIMES - 1 and not 2 <= change_count < len(present) / 20:
        return 0.0
    score = max(rise_count, fall_count) / change_count
    # In random order, the rises less the falls have a variance of a third of their number.
    z_score = abs(rise_count - fall_count) / np.sqrt(change_count / 3)
    if score >= MIN_PANEL_FRACTION and z_score >= MIN_PANEL_Z_SCORE:
        return max(score, MIN_ORDERED_FRACTION)
    if is_strict or len(present) < MIN_CORRELATED_ROWS:
        return score
    # Rows may be in order overall but not locally, as are the times within each day of a log.
    ranks = np.searchsorted(np.sort(present), present)
    correlation = abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1])
    return max(score, MIN_ORDERED_FRACTION * (correlation >= MIN_RANK_CORRELATION))
