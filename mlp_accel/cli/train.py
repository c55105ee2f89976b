from pathlib import Path
from time import perf_counter
from typing import Any

import click

from mlp_accel.backends.registry import resolve_backend_name
from mlp_accel.tabular.io.options import Dialect, Roles
from mlp_accel.tabular.options import Options
from mlp_accel.utils.files import translate_os_errors

from ._command import TableCommand
from ._flags import (
    add_options,
    backend_option,
    json_option,
    preset_option,
    require_one,
    scheduler_option,
    threads_option,
)
from ._messages import print_note
from ._outputs import DEFAULT_MODEL_NAME, OutputFile, create_output_option
from ._terminal import print_json, print_line, show_progress
from ._training_report import print_columns, print_result, print_rows, print_times


@click.command("train", cls=TableCommand)
@click.argument("data", metavar="DATA", required=False)
@create_output_option("The model file: .safetensors, .json or .onnx.", DEFAULT_MODEL_NAME)
@preset_option
@add_options(Roles)
@add_options(Options)
@add_options(Dialect)
@backend_option
@threads_option
@scheduler_option
@click.option("--plot", metavar="FILE", help="Draw the learning curves, as PNG, SVG or PDF.")
@json_option
@click.option("--train_data_path", hidden=True)
@click.option("--output_param_path", hidden=True)
def command(
    data: str | None,
    output: str | None,
    preset: str | None,
    backend: str | None,
    threads: int | None,
    scheduler: str | None,
    plot: str | None,
    as_json: bool,
    train_data_path: str | None,
    output_param_path: str | None,
    **settings: Any,
) -> None:
    """Train a model on a table, and save it.

    DATA is a CSV, Parquet, Arrow or Excel file, a directory of Parquet files, - for standard
    input, or a built-in table: wdbc or wine.
    """
    start_time = perf_counter()
    data = require_one("the table to train on", data, train_data_path)
    preset = preset or ("wdbc" if train_data_path else None)
    if output_param_path:
        output = require_one("the output", output, output_param_path)
        with translate_os_errors("write", output):
            Path(output).parent.mkdir(parents=True, exist_ok=True)
    resolve_backend_name(backend)
    from mlp_accel.tabular.arguments import TrainArguments
    from mlp_accel.tabular.metrics import describe_missed_positives
    from mlp_accel.tabular.splits import describe_split

    arguments, model_file = TrainArguments.from_settings(preset, **settings), OutputFile(output)
    model_file.check_model((data, arguments.validation_table, plot))
    if plot:
        OutputFile(plot).check_plot((data, arguments.validation_table))
    dataset = arguments.read_dataset(data)
    read_seconds = perf_counter() - start_time
    if as_json:
        for notice in arguments.list_exclusions(dataset):
            print_note(notice, as_diagnostic=True)
    else:
        print_columns(dataset)
        print_rows(dataset)
    trainer = arguments.create_trainer(dataset, backend, threads, scheduler)
    if arguments.options.validation != 0 and not as_json:
        print_line(describe_split(trainer.split))
    with show_progress("Training") as on_progress:
        model = trainer.fit(on_progress)

    save_start_time = perf_counter()
    output = model_file.save(model.save)
    if plot:
        from mlp_accel.plots.history import plot_histories

        plot_histories({Path(output).name: model}, plot)
    if as_json:
        columns = {column.name: column.kind for column in model.schema.columns}
        details = {"columns": columns, "classes": model.classes, "layers": model.spec.widths}
        print_json({**model.summary, **details, "output": output})
    else:
        print_result(model)
        print_line()
        fitted = {stage: model.summary["seconds"][stage] for stage in ("train", "validate")}
        prepare_seconds = save_start_time - start_time - read_seconds - sum(fitted.values())
        save_seconds = perf_counter() - save_start_time
        print_times(
            {
                "start and read": read_seconds,
                "prepare": prepare_seconds,
                **fitted,
                "save and plot" if plot else "save": save_seconds,
            }
        )
        print_line(f"Saved {output}" + (f" and {plot}" if plot else ""))
    if warning := describe_missed_positives(model.summary):
        print_note(warning, as_diagnostic=True)
