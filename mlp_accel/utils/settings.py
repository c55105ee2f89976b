"""Dataclass fields that are also command-line flags, so that each is defined once."""

from collections.abc import Collection
from dataclasses import field, fields
from typing import Any, NamedTuple

from mlp_accel.utils.checks import check_choice


class Flag(NamedTuple):
    """How the command line parses and documents a setting."""

    type: type
    help: str
    choices: Collection[str] = ()
    many: bool = False  # the value is a tuple
    metavar: str | None = None


def setting(default: Any, *flag_arguments: Any, **flag_keywords: Any) -> Any:
    """A `dataclasses.field` whose metadata holds a `Flag` of the remaining arguments."""
    return field(default=default, metadata={"flag": Flag(*flag_arguments, **flag_keywords)})


def get_flags(settings: Any) -> dict[str, Flag]:
    return {each.name: each.metadata["flag"] for each in fields(settings)}


def check_settings(settings: Any) -> None:
    """Validate each field's choices, and convert the value of a `many` field to a tuple."""
    for name, flag in get_flags(settings).items():
        value = getattr(settings, name)
        if flag.many:
            values = tuple(value) if isinstance(value, Collection) else (value,)
            values = (value,) if isinstance(value, str) else () if value is None else values
            object.__setattr__(settings, name, values)
        else:
            values = () if value is None else (value,)
        for each in values if flag.choices else ():
            check_choice(name, each, flag.choices)
