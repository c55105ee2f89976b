"""Parsing one cell's text as a date and time.

A cell is split after its first colon. Both parts have few distinct values even where the
timestamps are all different, so a column needs few calls to these parsers.
"""

import math
import re
from datetime import date
from functools import lru_cache
from typing import Any, NamedTuple

MICROSECONDS_PER_HOUR = 3_600_000_000
MICROSECONDS_PER_DAY = 24 * MICROSECONDS_PER_HOUR
EPOCH_ORDINAL = date(1970, 1, 1).toordinal()

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, len(name))
}
_ZONE_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "jst": 9},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}
_HOUR = re.compile(r"(?:^|T|,?\s+(?:at )?)([01]?\d|2[0-4]):$")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]*\s+")
_TAIL = re.compile(
    r"([0-5]\d)(?::([0-6]\d)(?:[.,](\d+))?)?\s*(?:([ap])\.?m\.?)?\s*([a-z]{1,4})?"
    r"\s*(?:([+-])(\d\d?):?(\d\d)?)?"
)
_DOTTED = re.compile(r"\d\d?\.\s?\d\d?\.\s?\d\d")
# Each form is matched after the separators have become hyphens.
_FORMS = [
    re.compile(form)
    for form in (
        r"(?P<year>\d{4})-(?P<month>\d\d?|[a-z]+)-(?P<day>\d\d?)",
        r"(?P<year>\d{4})-(?P<month>\d\d)",
        r"(?P<first>\d\d?)-(?P<second>\d\d?)-(?P<year>\d{4}|\d\d)",
        r"(?P<day>\d\d?)(?:st|nd|rd|th)?-?(?P<month>[a-z]+)-?(?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]+)-(?P<day>\d\d?)(?:st|nd|rd|th)?-(?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]+)-(?P<year>\d{4})",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)(?:-0)?",
        r"(?P<year>(?:19|20)\d\d)-?q(?P<quarter>[1-4])",
        r"q(?P<quarter>[1-4])-?(?P<year>(?:19|20)\d\d)",
        r"(?P<year>(?:19|20)\d\d)-?w(?P<week>0[1-9]|[1-4]\d|5[0-3])",
    )
]


class DateHead(NamedTuple):
    """The text up to the first colon. Days count from 1970, and are NaN for an invalid order."""

    day_first_days: float
    month_first_days: float
    hour: int = 0
    is_dotted: bool = False  # as in 01.02.2024, which is day-first by convention
    has_short_year: bool = False


class DateTail(NamedTuple):
    """The text after the first colon."""

    microseconds: int = 0
    half_day_hours: float = math.nan  # 0 for AM, 12 for PM, NaN for a 24-hour clock
    offset_minutes: float = math.nan  # from UTC; NaN without a zone


@lru_cache(2**16)
def parse_date_head(text: str, century_start: int) -> DateHead | None:
    hour = 0
    if clock := _HOUR.search(text):
        text, hour = text[: clock.start()], int(clock[1])
        if not text:
            return DateHead(0, 0, hour)
    text = _WEEKDAY.sub("", text.lower())
    hyphenated = re.sub(r"[-/.,\s]+", "-", text).removesuffix("-")
    match = next(filter(None, (form.fullmatch(hyphenated) for form in _FORMS)), None)
    if match is None:
        return None
    parts = match.groupdict()
    year, has_short_year = int(parts["year"]), len(parts["year"]) == 2
    if has_short_year:
        year = century_start + (year - century_start) % 100
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["second"])
        days = _count_days(year, second, first), _count_days(year, first, second)
    elif "quarter" in parts:
        days = (_count_days(year, 3 * int(parts["quarter"]) - 2, 1),) * 2
    elif "week" in parts:
        first_monday = date.fromisocalendar(year, 1, 1).toordinal() - EPOCH_ORDINAL
        days = (first_monday + 7 * (int(parts["week"]) - 1),) * 2
    else:
        month = (
            int(parts["month"])
            if parts["month"].isdigit()
            else MONTH_NUMBERS.get(parts["month"], 0)
        )
        days = (_count_days(year, month, int(parts.get("day", 1))),) * 2
    if all(map(math.isnan, days)):
        return None
    return DateHead(*days, hour, bool(_DOTTED.match(text)), has_short_year)


def _count_days(year: int, month: int, day: int) -> float:
    try:
        return date(year, month, day).toordinal() - EPOCH_ORDINAL
    except ValueError:
        return math.nan


@lru_cache(2**13)
def parse_date_tail(text: str) -> DateTail | None:
    match = _TAIL.fullmatch(text.lower())
    if match is None:
        return None
    minute, second, fraction, half_day, zone, sign, zone_hours, zone_minutes = match.groups()
    if zone and zone not in _ZONE_HOURS:
        return None
    offset = _ZONE_HOURS[zone] * 60 if zone else math.nan
    if sign:
        offset = (int(zone_hours) * 60 + int(zone_minutes or 0)) * (-1 if sign == "-" else 1)
    microseconds = (int(minute) * 60 + int(second or 0)) * 10**6 + int(f"{fraction or 0:0<6}"[:6])
    return DateTail(microseconds, {"a": 0, "p": 12}.get(half_day, math.nan), offset)


def to_microseconds(days: Any, hours: Any, microseconds: Any) -> Any:
    """Microseconds since 1970 as float64, from scalars or arrays."""
    return (days * 24.0 + hours) * MICROSECONDS_PER_HOUR + microseconds
