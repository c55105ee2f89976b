from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mlp_accel.backends.registry import resolve_backend_name
from mlp_accel.errors import InputError
from mlp_accel.tabular.io.options import Roles
from mlp_accel.tabular.options import Options
from mlp_accel.tabular.sweep.grid import expand_grid
from mlp_accel.utils.extras import import_extra
from mlp_accel.utils.files import find_descriptor

from ._command import TableCommand
from ._flags import (
    add_options,
    backend_option,
    create_metric_option,
    dialect_options,
    preset_option,
    scheduler_option,
    threads_option,
)
from ._messages import print_note, rewrite_keywords
from ._outputs import DEFAULT_MODEL_NAME, OutputFile, create_output_option
from ._sweep_flags import FIXED_NAMES, SWEPT_FLAGS, add_swept_options
from ._sweep_report import print_plan, print_ranking, write_results
from ._terminal import print_diagnostic, print_line, show_progress

if TYPE_CHECKING:
    from mlp_accel.tabular.io.dataset import Dataset
    from mlp_accel.tabular.sweep.cross_validation import CrossValidation, FoldResult
    from mlp_accel.tabular.sweep.progress_log import ProgressLog

DEFAULT_RESULTS_NAME = "sweep.csv"


@click.command("sweep", cls=TableCommand)
@click.argument("data")
@click.option("--folds", type=click.IntRange(2), default=5, show_default=True)
@click.option("--fold-seed", default=0, show_default=True, help="Determines the rows of each fold.")
@create_metric_option("Rank by this key of evaluate --json.  [default: accuracy, or rmse]")
@click.option("--rank-by-loss", is_flag=True, help="The same as --metric loss.")
@click.option(
    "--results", metavar="FILE",
    help=f"The CSV of results.  [default: {DEFAULT_RESULTS_NAME}, or the next free name]",
)  # fmt: skip
@create_output_option("Where to save the best model, refitted on all rows.", DEFAULT_MODEL_NAME)
@preset_option
@add_options(Roles)
@add_swept_options
@add_options(Options, only=FIXED_NAMES)
@dialect_options
@backend_option
@threads_option
@scheduler_option
def command(
    data: str,
    folds: int,
    fold_seed: int,
    metric: str | None,
    rank_by_loss: bool,
    results: str | None,
    output: str | None,
    preset: str | None,
    backend: str | None,
    threads: int | None,
    scheduler: str | None,
    **settings: Any,
) -> None:
    """Cross-validate many settings, and save the best model.

    Each training flag takes a list, and every combination is tried. The same command resumes a
    sweep that was interrupted.

    \b
      --dropout 0,0.1,0.3              a list; repeating a flag adds to it
      --layers 64,32x32,128x128        three networks
      --dropout 0:0.4:5                five evenly spaced values
      --learning-rate 1e-4:1e-2:5:log  five with a constant ratio
      --seed 1:10                      each integer
    """
    if rank_by_loss and metric not in (None, "loss"):
        raise click.UsageError("give --metric or --rank-by-loss, not both")
    metric = "loss" if rank_by_loss else metric
    choices = {name: list(dict.fromkeys(settings.pop(name))) for name in SWEPT_FLAGS}
    choices = {name: values for name, values in choices.items() if values}
    grid = expand_grid(preset, choices, folds, {name: settings[name] for name in FIXED_NAMES})
    backend = resolve_backend_name(backend)
    if metric == "loss" and len({point.options.loss_name for point in grid.points}) > 1:
        raise InputError("different losses cannot be compared; rank by another `metric`")
    if output and output.lower().endswith(".csv"):
        raise InputError("`output` is for the model; name the CSV of results with `results`")
    results_file, model_file = OutputFile(results, DEFAULT_RESULTS_NAME), OutputFile(output)
    results_file.check((data,))
    model_file.check_model((data, results))
    from mlp_accel.tabular.sweep.cross_validation import CrossValidation
    from mlp_accel.tabular.sweep.progress_log import ProgressLog
    from mlp_accel.tabular.sweep.ranking import rank_results

    dataset = _read_dataset(data, preset, choices.get("loss", [None]), settings)
    candidates = [point.options for point in grid.points]
    validation = CrossValidation(dataset, candidates, folds, fold_seed, backend, metric)
    metric = metric or validation.metrics[0]
    print_plan(grid, validation)
    log = ProgressLog(_get_log_directory(Path(results_file.probe_path)), validation)
    fold_results = _run_fits(validation, log, threads, scheduler)

    ranking = rank_results(grid.points, fold_results, validation.metrics, metric)
    best = ranking[0]
    if best.row["error"]:
        raise InputError(f"every setting failed; the first because {best.row['error']}")
    print_ranking(ranking, validation, metric)
    print_line(f"Wrote {results_file.save(partial(write_results, ranking))}")
    with show_progress("Refitting") as on_progress:
        model = validation.refit_candidate(
            best.point_index, best.fold_results, threads, on_progress
        )
    scores = {name: best.row[name] for name in validation.metrics}
    model.summary["cross_validation"] = {"folds": folds, **scores}
    print_line(f"Saved {model_file.save(model.save)}: rank 1, refitted on all rows")
    log.delete()


def _read_dataset(
    data: str, preset: str | None, losses: list[Any], settings: dict[str, Any]
) -> Dataset:
    from mlp_accel.tabular.arguments import TrainArguments

    settings = settings | {"quantiles": None}  # invalid with the other losses, and not read here
    first, *others = (TrainArguments.from_settings(preset, loss=x, **settings) for x in losses)
    if any(arguments.roles != first.roles for arguments in others):
        raise InputError("`loss` mixes classification and regression; sweep them separately")
    dataset = first.read_dataset(data)
    for notice in first.list_exclusions(dataset):
        print_note(notice)
    return dataset


def _get_log_directory(results_path: Path) -> Path:
    """Beside the results, unless those go to a device, a pipe or a descriptor."""
    is_special = results_path.exists() and not results_path.is_file()
    return Path() if is_special or find_descriptor(results_path) else results_path.parent


def _run_fits(
    validation: CrossValidation, log: ProgressLog, threads: int | None, scheduler: str | None
) -> dict[int, FoldResult]:
    from mlp_accel.parallel.executors import run_tasks

    results, ctx = log.read_results(), click.get_current_context()
    if results:
        print_line(f"Resuming: {len(results):,} of {validation.fit_count:,} fits are done.")
    for path, difference in ({} if results else log.find_stale_logs()).items():
        print_line(f"Not resuming: {path} is from a sweep with other {difference}.")
    pending = [index for index in range(validation.fit_count) if index not in results]
    tasks = [partial(validation.start_fit, index) for index in pending]
    with log.open_for_append() as append_result, show_progress("Fitting") as on_progress:

        def record_result(task_index: int, result: FoldResult) -> None:
            if "error" in result:
                result = {"error": rewrite_keywords(result["error"], ctx)}
            append_result(pending[task_index], result)
            results[pending[task_index]] = result
            on_progress(len(results) / validation.fit_count)

        try:
            if scheduler:
                import_extra("distributed", "dask")
                from mlp_accel.parallel.dask import run_tasks_at_address

                run_tasks_at_address(scheduler, tasks, record_result)
            else:
                run_tasks(tasks, record_result, threads)
        except KeyboardInterrupt:
            print_diagnostic()
            print_diagnostic("Finished fits are kept; the same command resumes.")
            raise
    return results
