"""What `train` and `sweep` print about the table, and what `train` prints about the result."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from ._messages import print_note
from ._terminal import format_count, print_line, print_table, truncate_text

if TYPE_CHECKING:
    from mlp_accel.tabular.io.dataset import Dataset
    from mlp_accel.tabular.io.schema import Column
    from mlp_accel.tabular.model import Model

MAX_LISTED_COLUMNS = 20  # a wider table is summarized by type
MAX_NAMES_LENGTH = 70
MAX_LISTED_SHAPES = 3
ROLE_NAMES = {
    "number": "number",
    "category": "category",
    "date": "date",
    "group": "group key",
    "text": "left out: free text",
}
SCORE_HEADINGS = {
    "rows": "rows",
    "loss": "loss",
    "accuracy": "accuracy",
    "rmse": "RMSE",
    "positive_precision": "precision",
    "positive_recall": "recall",
}


def print_columns(dataset: Dataset) -> None:
    columns = dataset.schema.columns
    if len(columns) > MAX_LISTED_COLUMNS:
        _print_column_summary(dataset)
    else:
        rows = [("column", "read as", "missing")]
        for column in columns:
            role = _describe_role(column, dataset)
            if column.kind == "category":
                role += f" ({len(column.categories):,} values)"
            rows.append(
                (column.name, role, f"{column.missing_count:,}" * bool(column.missing_count))
            )
        print_table(rows, left_aligned_count=2)
    print_line("Change these with --target, --task, --numeric, --categorical, --date or --ignore.")
    if not dataset.weight_name and any(column.kind == "weight" for column in columns):
        print_line("To weight the rows by a column of sample weights, name it in --weight.")
    print_line()


def _print_column_summary(dataset: Dataset) -> None:
    names_by_role = defaultdict(list)
    for column in dataset.schema.columns:
        names_by_role[_describe_role(column, dataset)].append(column.name)
    if incomplete := [column.name for column in dataset.schema.features if column.missing_count]:
        names_by_role["(with missing values)"] = incomplete
    print_line(f"{len(dataset.schema.columns):,} columns; `mlp-accel describe` lists each.")
    role_width = max(map(len, names_by_role))
    for role, names in names_by_role.items():
        print_line(f"{len(names):>6,}  {role:<{role_width}}  {_join_names(names)}")


def _join_names(names: list[str]) -> str:
    text = truncate_text(names[0])
    for index, name in enumerate(names[1:], 1):
        if len(text) + len(name) > MAX_NAMES_LENGTH:
            return f"{text} and {len(names) - index:,} more"
        text += f", {name}"
    return text


def _describe_role(column: Column, dataset: Dataset) -> str:
    if column.kind == "target":
        return f"target ({dataset.schema.target.task})"
    if column.kind == "weight":
        return (
            "sample weights" if column.name == dataset.weight_name else "left out: sample weights"
        )
    return ROLE_NAMES.get(column.kind, f"left out: {column.kind}")


def print_rows(dataset: Dataset) -> None:
    from mlp_accel.tabular.io.names import quote_all

    for note in dataset.notes:
        print_note(note)
    if dataset.unlabelled_count:
        print_line(f"Left out {format_count(dataset.unlabelled_count, 'row')} with no label.")
    classes = dataset.schema.target.classes
    listed = f", {len(classes):,} classes: {quote_all(classes)}" if classes else ""
    print_line(f"{len(dataset):,} rows{listed}")


def print_result(model: Model) -> None:
    summary = model.summary
    shapes = list(dict.fromkeys("-".join(map(str, each.spec.widths)) for each in model.members))
    shape = " or ".join(shapes) if len(shapes) <= MAX_LISTED_SHAPES else f"{len(shapes)} shapes"
    networks = f"{format_count(summary['models'], 'network')} of {shape} on {summary['backend']}"
    if search := summary.get("search"):
        networks += f", selected from {format_count(search['candidates'], 'setting')}"
    print_line(f"Trained {networks}")
    print_line(
        f"{summary['total_iterations']:,} iterations in {summary['train_seconds']:.2f} s, "
        f"{summary['us_per_iteration']:,.1f} µs an iteration"
    )
    print_line()
    _print_scores(summary)


def _print_scores(summary: dict[str, Any]) -> None:
    keys = [key for key in SCORE_HEADINGS if key in summary["train"]]
    rows = [["", *(SCORE_HEADINGS[key] for key in keys)]]
    for part in "train", "validation", "baseline":
        if scores := summary[part]:
            label = "constant prediction" if part == "baseline" else part
            rows.append([label, *(scores[key] for key in keys)])
    print_table(rows)
    if summary["validation"] and summary["split"]["method"] == "time":
        print_line("Validation is of a separate fit on the earlier rows. The model has all dates.")
    elif summary["options"].get("validation") == "folds":
        print_line("Each row is validated by the networks that did not train on it.")
    if "positive_class" in summary["train"]:
        print_line(f"Precision and recall are of the class {summary['train']['positive_class']!r}.")


def print_times(stage_seconds: dict[str, float]) -> None:
    """The total is the sum of the rounded times, so that the printed numbers add up."""
    rounded = {stage: round(seconds, 2) for stage, seconds in stage_seconds.items()}
    terms = " + ".join(f"{seconds:.2f} to {stage}" for stage, seconds in rounded.items())
    print_line(f"{sum(rounded.values()):.2f} s in total: {terms}")
