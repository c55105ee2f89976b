"""Expands lists and ranges of flag values to a grid. `--help` imports this, so no NumPy."""

import math
from itertools import product
from typing import Any, NamedTuple

from mlp_accel.errors import InputError
from mlp_accel.tabular.options import Options
from mlp_accel.utils.settings import Flag

MAX_FITS = 100_000
RANGE_DIGITS = 6  # significant digits, so that a printed value reproduces the fit
MAX_RANGE_MAGNITUDE = 1e18


class GridPoint(NamedTuple):
    swept_values: dict[str, Any]  # of the flags that have several values
    options: Options


class SweepGrid(NamedTuple):
    points: list[GridPoint]
    skip_reasons: list[str]  # one for each invalid combination


def parse_values(flag: Flag, text: str) -> list[Any]:
    """Commas separate alternatives. Within one alternative, a space or "x" separates layers."""
    values: list[Any] = []
    for item in text.split(","):
        if ":" in item and not flag.choices:
            values += [(value,) if flag.many else value for value in _parse_range(flag, item)]
        elif flag.many:
            words = (item if flag.choices else item.replace("x", " ")).split()
            values.append(tuple(_parse_value(flag, word) for word in words))
        else:
            values.append(_parse_value(flag, item))
    return values


def format_value(value: Any) -> str:
    """The text that `mlp-accel train` accepts for `value`."""
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def expand_grid(
    preset: str | None,
    choices: dict[str, list[Any]],
    fold_count: int,
    fixed_settings: dict[str, Any] | None = None,
) -> SweepGrid:
    """Every valid combination of `choices`. A value that is in none of them is an error."""
    fit_count = fold_count * math.prod(map(len, choices.values()))
    if fit_count > MAX_FITS:
        raise InputError(
            f"the sweep has {fit_count:,} fits, and the limit is {MAX_FITS:,}; give fewer values"
        )
    swept_names = [name for name, values in choices.items() if len(values) > 1]
    points, skip_reasons = [], []
    used_items: set[tuple[str, Any]] = set()
    errors: dict[tuple[str, Any], InputError] = {}
    for combination in product(*choices.values()):
        settings = dict(zip(choices, combination, strict=True))
        try:
            options = Options.from_settings(preset, **settings, **fixed_settings or {})
        except InputError as error:
            if not settings:
                raise
            skip_reasons.append(str(error))
            errors.update(dict.fromkeys(settings.items(), error))
        else:
            points.append(GridPoint({name: settings[name] for name in swept_names}, options))
            used_items.update(settings.items())
    for item in errors:
        if item not in used_items:
            raise errors[item]
    return SweepGrid(points, skip_reasons)


def _parse_value(flag: Flag, word: str) -> Any:
    word = word.strip()
    if flag.choices and word not in flag.choices:
        raise InputError(f"unknown value {word!r}; choose from {', '.join(flag.choices)}")
    try:
        return flag.type(word)
    except ValueError:
        expected = "an integer" if flag.type is int else "a number"
        raise InputError(f"{word!r} is not {expected}") from None


def _parse_range(flag: Flag, text: str) -> list[Any]:
    """LOW:HIGH:COUNT, with an optional :log. A linear range of integers needs no COUNT."""
    parts = text.strip().removesuffix(":log").split(":")
    is_log, is_integer = text.strip().endswith(":log"), flag.type is int
    if len(parts) != 3 and (len(parts) != 2 or is_log or not is_integer):
        raise InputError(f"write the range {text!r} as LOW:HIGH:COUNT or LOW:HIGH:COUNT:log")
    low, high = (_parse_value(flag, part) for part in parts[:2])
    count = _parse_value(Flag(int, ""), parts[2]) if parts[2:] else high - low + 1
    if not (0 if is_log else -MAX_RANGE_MAGNITUDE) < low < high < MAX_RANGE_MAGNITUDE:
        bound = "0 < " * is_log
        raise InputError(f"the range {text!r} must have finite bounds with {bound}LOW < HIGH")
    if not 2 <= count <= MAX_FITS:
        raise InputError(f"the range {text!r} must have 2 to {MAX_FITS:,} values, got {count:,}")
    fractions = [index / (count - 1) for index in range(count)]
    points = [low * (high / low) ** f if is_log else low + (high - low) * f for f in fractions]
    rounded = [round(x) if is_integer else float(f"{x:.{RANGE_DIGITS}g}") for x in points]
    return list(dict.fromkeys(rounded))
