"""The training flags of `sweep`, each of which takes a list or a range."""

from collections import Counter
from functools import partial
from typing import Any

import click

from mlp_accel.errors import InputError
from mlp_accel.tabular.options import Options
from mlp_accel.tabular.sweep.grid import format_value, parse_values
from mlp_accel.utils.settings import Flag, get_flags

from ._command import SpacedOption
from ._flags import format_flag

# These take one value: they determine how the table is read, what the metrics mean, or both.
FIXED_NAMES = ("dtype", "precision", "class_weight", "quantiles")
SWEPT_FLAGS = {
    name: flag
    for name, flag in get_flags(Options).items()
    if name not in (*FIXED_NAMES, "time_limit")
}
VALIDATION_HELP = "The fraction or count of a fold's rows on which a single network is validated."


def add_swept_options(function: Any) -> Any:
    """Spaces separate a network's layers, as in `train`, and any other flag's alternatives."""
    for name, flag in reversed(SWEPT_FLAGS.items()):
        spelling, help = format_flag(name), VALIDATION_HELP if name == "validation" else flag.help
        if flag.type is bool:
            option = click.option(f"{spelling}/--no-{spelling[2:]}", multiple=True, help=help)
        else:
            option = click.option(
                spelling,
                cls=SpacedOption,
                is_value=partial(_is_value_list, flag),
                separator=" " if flag.many else ",",
                multiple=True,
                metavar=f"[{'|'.join(flag.choices)}],..." if flag.choices else "VALUES",
                help=help,
                callback=partial(_collect_values, flag),
            )
        function = option(function)
    return function


def _is_value_list(flag: Flag, word: str) -> bool:
    try:
        return bool(parse_values(flag, word.strip(",")))
    except InputError:
        return False


def _collect_values(
    flag: Flag, ctx: click.Context, param: Any, texts: tuple[str, ...]
) -> list[Any]:
    try:
        values = [value for text in texts for value in parse_values(flag, text)]
    except InputError as error:
        raise click.BadParameter(str(error)) from None
    for value, count in Counter(values).items():
        if count > 1:
            remedy = "; separate the layers of one network with spaces" * flag.many
            raise click.BadParameter(f"{format_value(value)} is given twice{remedy}")
    return values
