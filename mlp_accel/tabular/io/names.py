"""Matching column names whose spelling differs between files, and quoting them in messages."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache

from mlp_accel.errors import InputError

MAX_QUOTED_LENGTH = 60


@lru_cache(256)
def split_name(name: str) -> tuple[str, ...]:
    """The lower-case words of a name in any of the usual casings."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return tuple(re.findall(r"[^\W_]+", spaced.casefold()))


def normalize_name(name: str) -> str:
    """A key that is equal for "Body Mass (g)" and "body_mass_g", but not for "x<1" and "x>1"."""
    key = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_()\[\]]|(?<=[^\W\d])[-.](?=[^\W\d])", "", key) or name


def make_unique_names(names: Sequence[str]) -> list[str]:
    """Name empty entries column_1, column_2, ..., and append its position to a duplicate."""
    unique: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = name or f"column_{position}"
        while name in unique:
            name = f"{name}_{position}"
        unique[name] = None
    return list(unique)


def match_names(expected: Sequence[str], actual: Sequence[str]) -> dict[str, int]:
    """The index in `actual` of each expected name that has an exact or a unique loose match."""
    unmatched = {name: index for index, name in enumerate(actual)}
    indices = {name: unmatched.pop(name) for name in expected if name in unmatched}
    candidates: dict[str, list[int]] = {}
    for name, index in unmatched.items():
        candidates.setdefault(normalize_name(name), []).append(index)
    for name in expected:
        if name not in indices and len(candidates.get(key := normalize_name(name), ())) == 1:
            indices[name] = candidates.pop(key)[0]
    return indices


def find_column(column: str | int, names: Sequence[str], column_count: int) -> int:
    """The index of a name or a position. Positions refer to the first `column_count` columns."""
    if isinstance(column, str) and (indices := match_names([column], names)):
        return indices[column]
    if not re.fullmatch(r"-?\d{1,9}", str(column)):
        nearest = get_close_matches(str(column), names, n=1)
        remedy = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {quote_all(names)}"
        raise InputError(f"there is no column {column!r}; {remedy}")
    position = int(column)
    if not 1 <= abs(position) <= column_count:
        raise InputError(
            f"there is no column {position}; positions run from 1 to {column_count}, "
            "and -1 is the last"
        )
    return position - 1 if position > 0 else column_count + position


def quote_all(values: Sequence[object], max_count: int = 12) -> str:
    """A comma-separated list of at most `max_count` quoted values, and the count of the rest."""
    rest = f" and {len(values) - max_count:,} more" if len(values) > max_count else ""
    return ", ".join(map(quote_value, values[:max_count])) + rest


def quote_value(value: object) -> str:
    if isinstance(value, str) and len(value) > MAX_QUOTED_LENGTH:
        value = value[: MAX_QUOTED_LENGTH - 3] + "..."
    return repr(value)
