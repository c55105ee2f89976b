"""Parsing one cell's text as a number, a duration or a missing value."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

MAX_EXACT_INTEGER = 2**53  # in float64
MISSING_TOKENS = frozenset(
    ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"]
)
# These can be real categories, so they mean a missing value only among numbers or dates.
_NUMERIC_MISSING_TOKENS = {token.lower() for token in MISSING_TOKENS} | {
    *("-", "--", "\u2013", "\u2014", ".", "..", "none", "n.a.", "missing", "unknown"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}
_SYMBOL = r"(?:(?:US|[RACS])?\$|[€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|CNY|Rs\.?)"
_CURRENCY = re.compile(rf"^{_SYMBOL}\s*|(?<=^[-+]){_SYMBOL}\s*|\s*{_SYMBOL}$")
PLAIN_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE)
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_POINT = re.compile(
    r"[+-]?(\d{1,3}([, '\u2019])\d{3}(\2\d{3})*|\d\d?(,\d\d)+,\d{3})(\.\d*)?"
)
_DECIMAL_COMMA = re.compile(r"[+-]?(\d{1,3}([. ]\d{3})+(,\d*)?|\d*,\d+([eE][+-]?\d+)?)")
# As pandas and `datetime.timedelta` print a duration, and as ISO 8601 writes it.
_CLOCK_DURATION = re.compile(r"(?=.)(?:(-?\d+) days?,? ?)?(?:\+?(\d+):(\d\d):(\d\d(?:\.\d+)?))?")
_ISO_DURATION = re.compile(
    r"(-?)P(?=.*\d)(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?"
)


def is_missing_number(text: str) -> bool:
    return text.lower() in _NUMERIC_MISSING_TOKENS


def parse_number(text: str, decimal: str = ".") -> float | None:
    """The value of 1.5, 1,5, $1,200.50, (3) or 45%. Only forms like 1,234 depend on `decimal`."""
    if decimal != "," and PLAIN_NUMBER.fullmatch(text):
        return float(text)
    text, divisor = _strip_symbols(text)
    if ambiguous := _AMBIGUOUS.fullmatch(text):
        text = text.replace(ambiguous[1], "." if ambiguous[1] == decimal else "")
    elif PLAIN_NUMBER.fullmatch(text):
        pass
    elif _DECIMAL_POINT.fullmatch(text):
        text = re.sub("[, '\u2019]", "", text)
    elif _DECIMAL_COMMA.fullmatch(text):
        text = re.sub("[. ]", "", text).replace(",", ".")
    else:
        return None
    return float(text) / divisor


def is_number(text: str) -> bool:
    return parse_number(text) is not None


def _strip_symbols(text: str) -> tuple[str, int]:
    """The text without currency, percent or accounting signs, and the divisor that they imply."""
    text, divisor = unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip(), 1
    if text.startswith("(") and text.endswith(")"):
        text, divisor = text[1:-1], -1
    elif text.endswith("-") and text[-2:-1].isdigit():  # as accounting systems write it
        text, divisor = text[:-1], -1
    if text.endswith("%"):
        text, divisor = text[:-1].rstrip(), divisor * 100
    return _CURRENCY.sub("", text), divisor


def find_ambiguous_mark(text: str) -> str | None:
    """The mark in a number like 1,234, which may be a decimal mark or a thousands separator."""
    match = _AMBIGUOUS.fullmatch(_strip_symbols(text)[0])
    return match[1] if match else None


def find_decimal_mark(text: str) -> str | None:
    """The mark that the number `text` can only be using as its decimal mark."""
    if not ("," in text or "." in text) or not is_number(text):
        return None
    text, _ = _strip_symbols(text)
    mark = "," if text.rfind(",") > text.rfind(".") else "."
    return mark if text.count(mark) == 1 and not _AMBIGUOUS.fullmatch(text) else None


def parse_duration(text: str) -> float | None:
    """The seconds in "1 days 02:00:00", "1 day, 2:00:00" or "P1DT2H"."""
    if match := _CLOCK_DURATION.fullmatch(text):
        sign, parts = 1, match.groups()
    elif match := _ISO_DURATION.fullmatch(text):
        sign, parts = -1 if match[1] else 1, match.groups()[1:]
    else:
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in parts)
    return sign * round((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1e6) / 1e6


def parse_missing_numbers(tokens: Iterable[str]) -> frozenset[float]:
    """The values of numeric missing tokens, both exact and as float32 data holds them."""
    values = [value for token in tokens if (value := parse_number(token)) is not None]
    with np.errstate(over="ignore"):
        return frozenset([*values, *np.array(values, np.float32).tolist()])
