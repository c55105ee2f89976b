"""The plan and the results of `sweep`, on the terminal and as CSV."""

from __future__ import annotations

import csv
import io
from collections import Counter
from typing import TYPE_CHECKING, Any

from mlp_accel.tabular.metric_names import METRICS, TWO_CLASS_METRICS
from mlp_accel.tabular.sweep.grid import SweepGrid
from mlp_accel.utils.files import FilePath, atomic_write_table

from ._messages import print_note
from ._spreadsheet import escape_formula
from ._terminal import format_cell, format_count, print_line, print_table

if TYPE_CHECKING:
    from mlp_accel.tabular.sweep.cross_validation import CrossValidation
    from mlp_accel.tabular.sweep.ranking import RankedResult

MAX_LISTED_SETTINGS = 20


def print_plan(grid: SweepGrid, validation: CrossValidation) -> None:
    dataset, target = validation.dataset, validation.dataset.schema.target
    for reason, count in Counter(grid.skip_reasons).items():
        print_note(f"Left out {format_count(count, 'combination')}: {reason}")
    print_line(
        f"{len(dataset):,} rows, {format_count(len(dataset.schema.features), 'column')} in use, "
        f"{target.task} of {', '.join(target.names)}"
    )
    print_line(validation.structure.describe())
    print_line(
        f"{format_count(len(grid.points), 'setting')} on {validation.fold_count} folds: "
        f"{validation.fit_count:,} fits"
    )


def print_ranking(ranking: list[RankedResult], validation: CrossValidation, metric: str) -> None:
    from mlp_accel.tabular.sweep.ranking import compute_mean_and_std

    rows = [result.row for result in ranking]
    hidden = {"error", *(f"{name}_std" for name in validation.metrics if name != metric)}
    names = [name for name in rows[0] if "_fold" not in name and name not in hidden]
    cells = [[_format_result(row, name) for name in names] for row in rows[:MAX_LISTED_SETTINGS]]
    print_line()
    print_table([names, *cells], left_aligned_count=0)
    if len(rows) > MAX_LISTED_SETTINGS:
        print_line(f"... and {len(rows) - MAX_LISTED_SETTINGS:,} more")
    print_line()
    baselines = [result["baseline"] for result in ranking[0].fold_results]
    means = {
        name: compute_mean_and_std(baseline[name] for baseline in baselines)[0]
        for name in validation.metrics
    }
    scores = ", ".join(f"{name} {format_cell(mean)}" for name, mean in means.items())
    print_line(f"Ranked by {METRICS[metric]}. A constant prediction scores {scores}.")
    if metric in TWO_CLASS_METRICS:
        label = validation.dataset.schema.target.classes[validation.positive_index or 0]
        print_line(f"The positive class is {label!r}.")
    if failed := [row for row in rows if row["error"]]:
        first = f"Rank {failed[0]['rank']}: {failed[0]['error']}"
        print_note(f"{format_count(len(failed), 'setting')} failed. {first}")


def _format_result(row: dict[str, Any], name: str) -> Any:
    if name == "seconds":
        return f"{row[name]:.2f}"
    is_fraction = name.endswith("_std") and name not in ("loss_std", "rmse_std", "mae_std")
    return f"{row[name]:.4f}" if is_fraction else row[name]


def write_results(ranking: list[RankedResult], path: FilePath) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(ranking[0].row), lineterminator="\n")
    writer.writeheader()
    for result in ranking:
        writer.writerow(result.row | {"error": escape_formula(result.row["error"] or "")})
    with atomic_write_table(path) as stream:
        stream.write(text.getvalue().encode())
