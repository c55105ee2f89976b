from typing import Any

import click

from mlp_accel.tabular.io.options import Dialect
from mlp_accel.tabular.metric_names import METRICS, TWO_CLASS_METRICS

from ._command import TableCommand
from ._flags import (
    add_options,
    backend_option,
    json_option,
    relabel_option,
    select_settings,
    weight_option,
)
from ._terminal import format_cell, format_count, print_json, print_line, print_table, truncate_text

MAX_CONFUSION_CLASSES = 30
MAX_HEADING_LENGTH = 16
CLASS_HEADINGS = {"f1": "F1", "roc_auc": "ROC AUC"}


@click.command("evaluate", cls=TableCommand)
@click.argument("model_path", metavar="MODEL")
@click.argument("data")
@click.option(
    "--threshold", type=float,
    help="As in predict: the probability above which the second class, or a label, is chosen.",
)  # fmt: skip
@click.option(
    "--costs", type=float, nargs=2, metavar="FP FN",
    help="Find the threshold for these costs of a false positive and of a false negative.",
)  # fmt: skip
@click.option("--positive", metavar="CLASS", help="The positive one of two classes.")
@weight_option
@relabel_option
@add_options(Dialect)
@backend_option
@json_option
def command(
    model_path: str, data: str, relabel: Any, backend: str | None, as_json: bool, **settings: Any
) -> None:
    """Score a saved model on a table with labels."""
    from mlp_accel.tabular.model import load

    keywords = {name: settings[name] for name in ("threshold", "costs", "positive", "weight")}
    keywords |= select_settings(settings, Dialect)
    report = load(model_path, backend).evaluate(data, relabel=dict(relabel), **keywords)
    if as_json:
        print_json(report)
        return
    if "positive_class" in report:
        _print_positive_class(report)
    names = [name for name in METRICS if name in report and name not in TWO_CLASS_METRICS]
    print_table([("rows", report["rows"]), *((METRICS[name], report[name]) for name in names)])
    if report["unlabelled"]:
        print_line(f"Left out {format_count(report['unlabelled'], 'row')} with no label.")
    if "per_class" in report:
        _print_classes(report)


def _print_positive_class(report: dict[str, Any]) -> None:
    label = report["positive_class"]
    support = report["per_class"][str(label)]["support"]
    print_line(f"Positive class: {label!r}, in {support:,} of {report['rows']:,} rows")
    print_table(
        [
            (heading.removesuffix(" of the positive class"), report[name])
            for name, heading in TWO_CLASS_METRICS.items()
        ]
    )
    print_line(
        f"{report['classes'][1]!r} is predicted above a probability of {report['threshold']}."
    )
    if "best_threshold" in report:
        cost, best_cost, precision, recall = (
            format_cell(report[key])
            for key in ("cost", "best_cost", "best_precision", "best_recall")
        )
        print_line(
            f"The cost is {cost} a row. It is lowest with --threshold {report['best_threshold']}: "
            f"{best_cost} a row, at precision {precision} and recall {recall}."
        )
    print_line()


def _print_classes(report: dict[str, Any]) -> None:
    per_class = report["per_class"]
    headings = [CLASS_HEADINGS.get(name, name) for name in next(iter(per_class.values()))]
    print_line()
    print_table([["class", *headings], *([name, *row.values()] for name, row in per_class.items())])
    if "confusion_matrix" in report and len(per_class) <= MAX_CONFUSION_CLASSES:
        print_line()
        print_line("Confusion matrix (a row for each true class, a column for each prediction)")
        headings = [truncate_text(name, MAX_HEADING_LENGTH) for name in per_class]
        rows = zip(per_class, report["confusion_matrix"], strict=True)
        print_table([["", *headings], *([name, *counts] for name, counts in rows)])
