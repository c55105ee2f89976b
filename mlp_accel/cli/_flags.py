"""Click options, generated from the dataclasses that define the settings."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import click

from mlp_accel.backends.registry import BACKEND_CHOICES
from mlp_accel.tabular.io.options import Dialect
from mlp_accel.tabular.metric_names import METRICS
from mlp_accel.tabular.options import PRESETS, Options
from mlp_accel.utils.settings import Flag, get_flags

from ._command import SpacedOption

Decorator = Callable[[Any], Any]

backend_option = click.option(
    "--backend",
    type=click.Choice(BACKEND_CHOICES),
    help="The compute backend.  [default: MLP_ACCEL_BACKEND, or else auto]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
preset_option = click.option(
    "--preset", type=click.Choice(list(PRESETS)), help="A recipe; other flags override it."
)
relabel_option = click.option(
    "--relabel", nargs=2, multiple=True, metavar="OLD NEW",
    help="Read the table's label OLD as the model's class NEW. Can be repeated.",
)  # fmt: skip
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run the fits on this Dask cluster."
)
threads_option = click.option(
    "--threads", type=click.IntRange(1), help="The maximum number of cores.  [default: all]"
)
weight_option = click.option("--weight", metavar="COLUMN", help="The column of sample weights.")


def create_metric_option(help: str) -> Decorator:
    return click.option("--metric", type=click.Choice(list(METRICS)), help=help)


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_options(
    group: type, only: Collection[str] | None = None, exclude: Collection[str] = ()
) -> Decorator:
    """Add an option for each field of `Options`, `Roles` or `Dialect`. Its default is None."""

    def decorate(function: Any) -> Any:
        for name, flag in reversed(get_flags(group).items()):
            if (only is None or name in only) and name not in exclude:
                function = _create_option(group, name, flag)(function)
        return function

    return decorate


# For a command that reads a table without a model's schema.
dialect_options = add_options(Dialect, exclude=("allow_unusable_columns",))


def _create_option(group: type, name: str, flag: Flag) -> Decorator:
    default, spelling, help = getattr(group, name), format_flag(name), flag.help
    if default not in (None, ()):
        text = " ".join(map(str, default)) if flag.many else str(default).removesuffix("-sig")
        help += f"  [default: {text}]"
    if flag.type is bool:
        return click.option(f"{spelling}/--no-{spelling[2:]}", default=None, help=help)
    value_type: Any = click.Choice(list(flag.choices)) if flag.choices else flag.type
    if flag.many and group is not Options:
        return click.option(
            spelling, multiple=True, metavar=flag.metavar, help=f"{help} Can be repeated.",
            callback=lambda ctx, param, values: values or None,
        )  # fmt: skip
    if flag.many:
        return click.option(
            spelling, cls=SpacedOption, is_value=partial(_is_value, flag), separator=" ",
            type=ValueTuple(click.types.convert_type(value_type)), help=help,
            metavar=flag.metavar or f"[{'|'.join(flag.choices)}]...",
        )  # fmt: skip
    value_type = NumberOrPath() if name == "validation" else value_type
    return click.option(spelling, type=value_type, metavar=flag.metavar, help=help)


def _is_value(flag: Flag, word: str) -> bool:
    try:
        flag.type(word)
    except ValueError:
        return False
    return not flag.choices or word in flag.choices


def select_settings(settings: dict[str, Any], group: type) -> dict[str, Any]:
    """The arguments of a command that were given and are fields of the dataclass `group`."""
    return {name: settings[name] for name in get_flags(group) if settings.get(name) is not None}


def create_settings[Group](settings: dict[str, Any], group: type[Group]) -> Group:
    return group(**select_settings(settings, group))


def require_one(description: str, *values: str | None) -> str:
    """The value of an argument that a flag of the original trainer can also give."""
    given = [value for value in values if value is not None]
    if len(given) != 1:
        raise click.UsageError(f"give {description}{' only once' * bool(given)}")
    return given[0]


class ValueTuple(click.ParamType):
    name = "values"

    def __init__(self, item_type: click.ParamType) -> None:
        self._item_type = item_type

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[Any, ...]:
        words = value.replace(",", " ").split()
        return tuple(self._item_type.convert(word, param, ctx) for word in words)


class NumberOrPath(click.ParamType):
    name = "number or path"

    def convert(self, value: Any, param: Any, ctx: Any) -> float | str:
        try:
            return float(value)
        except ValueError:
            return str(value)
