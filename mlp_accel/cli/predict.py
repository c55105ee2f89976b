from __future__ import annotations

from typing import TYPE_CHECKING, Any, BinaryIO

import click

from mlp_accel.errors import InputError
from mlp_accel.tabular.io.options import Dialect
from mlp_accel.utils.files import (
    COLUMNAR_SUFFIXES,
    STDIN,
    STDOUT,
    WORKBOOK_SUFFIXES,
    atomic_write_table,
    get_format_suffix,
    is_same_file,
)

from ._command import SpacedOption, TableCommand, is_option
from ._flags import (
    add_options,
    backend_option,
    require_one,
    select_settings,
)
from ._outputs import OutputFile
from ._spreadsheet import EXECUTABLE_FORMULA_PATTERN, escape_formula
from ._streams import open_standard_output
from ._terminal import escape_text, print_diagnostic, print_line

if TYPE_CHECKING:
    import polars as pl

    from mlp_accel.tabular.model import Model

NON_CSV_SUFFIXES = (*COLUMNAR_SUFFIXES, *WORKBOOK_SUFFIXES, ".safetensors", ".onnx")


@click.command("predict", cls=TableCommand)
@click.argument("model_path", metavar="MODEL", required=False)
@click.argument("data", metavar="DATA", required=False)
@click.option("--output", "-o", metavar="FILE", help="Write here, not to standard output.")
@click.option(
    "--keep", cls=SpacedOption, is_value=lambda word: not is_option(word), separator=None,
    multiple=True, metavar="COLUMN...", help="Copy these columns of DATA to the output.",
)  # fmt: skip
@click.option(
    "--threshold", type=float,
    help="With two classes, the probability above which the second is chosen. With more classes "
    "or several labels, the threshold of each output.",
)  # fmt: skip
@click.option(
    "--interval", type=float, metavar="COVERAGE",
    help="Add a regression's lower and upper bounds, with a coverage such as 0.9.",
)  # fmt: skip
@add_options(Dialect)
@backend_option
@click.option("--param_path", hidden=True)
@click.option("--test_data_path", hidden=True)
def command(
    model_path: str | None,
    data: str | None,
    output: str | None,
    keep: tuple[str, ...],
    threshold: float | None,
    interval: float | None,
    backend: str | None,
    param_path: str | None,
    test_data_path: str | None,
    **settings: Any,
) -> None:
    """Write a saved model's predictions as CSV, a row for each row of DATA."""
    # `--keep` also consumes the positional arguments that directly follow it.
    if data is None and test_data_path is None and len(keep) > 1:
        keep, data = keep[:-1], keep[-1]
    if model_path is None and param_path is None and len(keep) > 1:
        keep, model_path = keep[:-1], keep[-1]
    model_path = require_one("the model", model_path, param_path)
    data = require_one("the table to predict", data, test_data_path)
    output = None if output == "-" else output
    _check_output(output, model_path, data)
    from mlp_accel.tabular.model import load
    from mlp_accel.tabular.prediction_frames import PredictionFormatter

    model, dialect = load(model_path, backend), select_settings(settings, Dialect)
    if test_data_path:
        return _print_original_scores(model, data, dialect)
    with atomic_write_table(output) if output else open_standard_output() as stream:
        writer = _CsvWriter(stream)
        formatter = PredictionFormatter(model, threshold, interval, writer.format_label)
        for kept, predictions in formatter.iterate_frames(data, dialect, keep):
            writer.write_rows(kept, predictions)
    return None


def _check_output(output: str | None, model_path: str, data: str) -> None:
    if output and get_format_suffix(output) in NON_CSV_SUFFIXES:
        raise click.UsageError("predictions are written as CSV; end the name in .csv")
    if output:
        OutputFile(output).check((model_path, data))
    elif any(is_same_file(STDOUT, STDIN if path == "-" else path) for path in (model_path, data)):
        raise InputError("standard output is also an input; redirect it to another file")


def _print_original_scores(model: Model, data: str, dialect: dict[str, Any]) -> None:
    """The original trainer's `predict` scores the model."""
    report = model.evaluate(data, **dialect)
    print_line(f"Loss: {report['loss']}")
    print_line(f"Accuracy: {report['accuracy']}" if model.classes else f"RMSE: {report['rmse']}")


class _CsvWriter:
    """Escapes users' text for a spreadsheet, and also for a terminal if `stream` is one."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._is_terminal = stream, stream.isatty()
        self._needs_header = True
        self._escaped_columns: set[str] = set()

    def format_label(self, label: str) -> str:
        return escape_formula(escape_text(label) if self._is_terminal else label)

    def write_rows(self, kept: pl.DataFrame, predictions: pl.DataFrame) -> None:
        import polars as pl

        if self._needs_header:
            names = [*map(self.format_label, kept.columns), *predictions.columns]
            names = list(map(escape_text, names)) if self._is_terminal else names
            self._write_frame(pl.DataFrame([names], orient="row"))
            self._needs_header = False
        if kept.width:
            predictions = pl.DataFrame(list(map(self._format_kept, kept))).hstack(predictions)
        self._write_frame(predictions)

    def _write_frame(self, frame: pl.DataFrame) -> None:
        self._stream.write(frame.write_csv(include_header=False).encode())

    def _format_kept(self, cells: pl.Series) -> pl.Series:
        import polars as pl

        if cells.dtype.is_nested() or cells.dtype == pl.Binary:
            raise InputError(f"CSV cannot hold the {cells.dtype} column {cells.name!r} of `keep`")
        if cells.dtype == pl.Duration:
            return cells.dt.to_string("iso")
        if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return cells
        cells = cells.cast(pl.String)
        if self._is_terminal:
            cells = pl.Series(cells.name, [cell and escape_text(cell) for cell in cells], pl.String)
        if not cells.str.contains(EXECUTABLE_FORMULA_PATTERN).any():
            return cells
        if cells.name not in self._escaped_columns:
            self._escaped_columns.add(cells.name)
            print_diagnostic(f"Spreadsheet formulas in {cells.name!r} get a leading apostrophe.")
        return cells.str.replace(EXECUTABLE_FORMULA_PATTERN, "'$0")
