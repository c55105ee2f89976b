from typing import Any

import click

from mlp_accel.tabular.io.options import Dialect
from mlp_accel.tabular.metric_names import METRICS, MINIMIZED_METRICS

from ._command import TableCommand
from ._flags import (
    add_options,
    backend_option,
    create_metric_option,
    json_option,
    relabel_option,
    select_settings,
    weight_option,
)
from ._outputs import OutputFile
from ._terminal import format_cell, format_count, print_json, print_line, print_table, show_progress

MAX_LISTED_COLUMNS = 30


@click.command("importance", cls=TableCommand)
@click.argument("model_path", metavar="MODEL")
@click.argument("data")
@click.option("--plot", metavar="FILE", help="Draw the importances, as PNG, SVG or PDF.")
@create_metric_option("The metric whose change is measured.  [default: loss, or rmse]")
@click.option("--repeats", default=5, show_default=True, help="Permutations of each column.")
@click.option("--max-rows", default=10_000, show_default=True, help="Sample a larger table.")
@click.option("--seed", default=0, show_default=True, help="Of the sample and the permutations.")
@weight_option
@relabel_option
@add_options(Dialect)
@backend_option
@json_option
def command(
    model_path: str,
    data: str,
    plot: str | None,
    relabel: Any,
    backend: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure how much worse a model scores with each column shuffled.

    DATA needs labels, and should hold rows that the model was not trained on.
    """
    from mlp_accel.tabular.model import load

    if plot:
        OutputFile(plot).check_plot((model_path, data))
    keywords = {
        name: settings[name] for name in ("metric", "repeats", "max_rows", "seed", "weight")
    }
    keywords |= select_settings(settings, Dialect)
    model = load(model_path, backend)
    with show_progress("Permuting") as on_progress:
        report = model.permutation_importance(
            data, relabel=dict(relabel), on_progress=on_progress, **keywords
        )
    if plot:
        from mlp_accel.plots.importance import plot_importance

        plot_importance(report, plot)
    if as_json:
        print_json(report)
        return
    _print_report(report)
    if plot:
        print_line(f"Saved {plot}")


def _print_report(report: dict[str, Any]) -> None:
    rows = f"{report['rows']:,} rows"
    if report["rows"] < report["total_rows"]:
        rows += f", sampled from {report['total_rows']:,}"
    change = "increase" if report["metric"] in MINIMIZED_METRICS else "decrease"
    print_line(f"The {METRICS[report['metric']]} is {format_cell(report['score'])} on {rows}.")
    print_line(
        f"Its {change} with one column shuffled, over {format_count(report['repeats'], 'repeat')}:"
    )
    print_line()
    # One format for all values, with four significant digits for the largest.
    largest = max(abs(entry["mean"]) for entry in report["importance"].values())
    spec = f",.{max(0, 3 - int(f'{largest:e}'.partition('e')[2]))}f"
    table = [
        (name, format(entry["mean"], "z" + spec), format(entry["std"], spec))
        for name, entry in report["importance"].items()
    ]
    print_table([("column", change, "std"), *table[:MAX_LISTED_COLUMNS]])
    if len(table) > MAX_LISTED_COLUMNS:
        print_line(f"... and {len(table) - MAX_LISTED_COLUMNS:,} more, which --json lists")
