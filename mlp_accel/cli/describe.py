from typing import Any

import click

from mlp_accel.tabular.io.options import Dialect, Roles

from ._command import TableCommand
from ._flags import add_options, create_settings, dialect_options, json_option
from ._messages import print_note
from ._terminal import print_json, print_table


@click.command("describe", cls=TableCommand)
@click.argument("data")
@add_options(Roles, only=("numeric", "categorical", "date", "ignore"))
@dialect_options
@json_option
def command(data: str, as_json: bool, **settings: Any) -> None:
    """Print the kind and statistics of each column of a table."""
    from mlp_accel.tabular.io.describe import STATISTICS, describe_table

    roles, dialect = create_settings(settings, Roles), create_settings(settings, Dialect)
    columns, notes = describe_table(data, roles, dialect)
    for note in notes:
        print_note(note, as_diagnostic=True)
    if as_json:
        print_json(columns)
        return
    keys = ["kind", "count", "missing", "distinct", *STATISTICS]
    rows = (
        [name, *(_shorten_statistic(statistics, key) for key in keys)]
        for name, statistics in columns.items()
    )
    print_table([["column", *keys], *rows], left_aligned_count=2)


def _shorten_statistic(statistics: dict[str, Any], key: str) -> Any:
    """Omits a fraction of zero, and the time of day in a column of whole days."""
    value = statistics[key]
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e12:
        return f"{value:.0f}"
    is_date = statistics["kind"] == "date" and isinstance(value, str)
    has_times = is_date and "T" in f"{statistics['min']}{statistics['max']}"
    return value.partition("T")[0] if is_date and not has_times else value
