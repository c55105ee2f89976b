from pathlib import Path
from typing import Any

import click

from mlp_accel.errors import InputError
from mlp_accel.tabular.io.options import Dialect, Roles
from mlp_accel.utils.files import COLUMNAR_SUFFIXES, get_format_suffix

from ._command import TableCommand
from ._flags import add_options, create_settings, dialect_options
from ._messages import print_note
from ._outputs import OutputFile
from ._terminal import print_line


@click.command("split", cls=TableCommand)
@click.argument("data")
@click.option("--train", metavar="FILE", help="The training rows.  [default: NAME_train.csv]")
@click.option("--test", metavar="FILE", help="The test rows.  [default: NAME_test.csv]")
@click.option(
    "--test-size", type=click.FloatRange(0, 2**31, min_open=True), default=0.2, show_default=True,
    metavar="FRACTION|ROWS", help="A fraction below 1, or a row count.",
)  # fmt: skip
@click.option("--seed", default=0, show_default=True, help="Determines the rows of each file.")
@add_options(Roles, only=("target", "task", "date", "group", "split"))
@dialect_options
def command(
    data: str, train: str | None, test: str | None, test_size: float, seed: int, **settings: Any
) -> None:
    """Write a training and a test file, split as train splits its validation rows."""
    from mlp_accel.tabular.io.split import split_table

    stem = ("" if data == "-" else Path(data).name.partition(".")[0]) or "table"
    suffix = ".parquet" if Path(data).is_dir() else get_format_suffix(data)
    suffix = suffix if suffix in COLUMNAR_SUFFIXES else ".csv"
    paths: list[str] = []
    for part, name in ("train", train), ("test", test):
        path = name or f"{stem}_{part}{suffix}"
        if not name and Path(path).exists():
            raise InputError(f"{path} already exists; name the file with --{part}")
        OutputFile(path).check((data, *paths))
        paths.append(path)
    roles, dialect = create_settings(settings, Roles), create_settings(settings, Dialect)
    row_counts, notes = split_table(data, paths, test_size, seed, roles, dialect)
    for note in notes:
        print_note(note)
    for path, row_count in zip(paths, row_counts, strict=True):
        print_line(f"Saved {path} ({row_count:,} rows)")
