"""The distribution of each feature within each class, or each quartile of a numeric target."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.tabular.io.dataset import Dataset
from mlp_accel.tabular.io.names import quote_all
from mlp_accel.tabular.io.schema import FEATURE_KINDS, Column
from mlp_accel.utils.files import FilePath
from mlp_accel.utils.integers import ceil_div

from .figure import NOTE_STYLE, create_figure, format_label

MAX_PANELS = 64
MAX_GROUPS = 30
MAX_FILLED_GROUPS = 4  # more are drawn as outlines and points
MAX_CATEGORIES = 12
MAX_LISTED_NAMES = 6
BIN_COUNT = 24


class RowGroups(NamedTuple):
    """The classes or quartiles that a panel compares."""

    names: list[str]
    codes: np.ndarray  # each row's index in `names`, or -1 if its class is not drawn

    def compute_percentages(self, bin_indices: np.ndarray, bin_count: int) -> np.ndarray:
        """(groups, bins): the percentage of each group's rows. A bin index of -1 is no bin."""
        is_drawn, group_count = (self.codes >= 0) & (bin_indices >= 0), len(self.names)
        cells = (self.codes * bin_count + bin_indices)[is_drawn]
        counts = np.bincount(cells, minlength=group_count * bin_count).reshape(group_count, -1)
        return 100 * counts / np.maximum(self.count_rows(), 1)[:, None]

    def count_rows(self) -> np.ndarray:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.names))


def plot_histograms(dataset: Dataset, feature_indices: Sequence[int], path: FilePath) -> None:
    """Draw a panel for each of `feature_indices`, or for every feature if that is empty."""
    groups, omissions = _create_groups(dataset), " ".join(list_omissions(dataset, feature_indices))
    indices = (feature_indices or range(len(dataset.schema.features)))[:MAX_PANELS]
    column_count = min(len(indices), 5 if len(indices) % 5 == 0 else math.ceil(len(indices) ** 0.5))
    row_count, width = ceil_div(len(indices), column_count), max(3.4 * column_count, 6.5)
    counts = zip(groups.names, groups.count_rows(), strict=True)
    labels = [f"{format_label(name)} ({count:,} rows)" for name, count in counts]
    legend_columns = max(1, min(len(labels), int(12 * width) // (max(map(len, labels)) + 8)))
    height = 2.6 * row_count + 0.9 + 0.25 * ceil_div(len(labels), legend_columns)
    with create_figure(path, width, height) as figure:
        for position, index in enumerate(indices, 1):
            axes = figure.add_subplot(row_count, column_count, position)
            column = dataset.schema.features[index]
            draw = _draw_categories if column.kind == "category" else _draw_numbers
            notes = draw(axes, column, dataset.values[:, index].astype(np.float64), groups)
            axes.set_title(format_label(column.name), fontsize=10)
            axes.set_xlabel(f"not drawn: {', '.join(notes)}" if notes else "", **NOTE_STYLE)
            axes.tick_params(labelsize=8)
        handles = [axes.plot([], [], **_get_line_style(i))[0] for i in range(len(labels))]
        target = dataset.schema.target
        title = f"Percentage of the rows in each {'class' if target.classes else 'range'} of "
        figure.legend(
            handles, labels, title=title + format_label(target.names[0]), frameon=False,
            loc="outside upper center", ncols=legend_columns,
        )  # fmt: skip
        figure.supxlabel(textwrap.fill(omissions, int(15 * width)), **NOTE_STYLE)


def list_omissions(dataset: Dataset, feature_indices: Sequence[int]) -> list[str]:
    """Sentences on the columns, classes and rows that `plot_histograms` does not draw."""
    schema, sentences = dataset.schema, []
    panel_count = len(feature_indices or schema.features)
    if panel_count > MAX_PANELS:
        sentences.append(
            f"Drawn: the first {MAX_PANELS} of {panel_count:,} features; choose with --column."
        )
    for kind in () if feature_indices else dict.fromkeys(column.kind for column in schema.columns):
        if kind not in (*FEATURE_KINDS, "target", "ignored"):
            names = [column.name for column in schema.columns if column.kind == kind]
            sentences.append(f"Not drawn ({kind}): {quote_all(names, MAX_LISTED_NAMES)}.")
    if (class_count := len(schema.target.classes)) > MAX_GROUPS:
        sentences.append(f"Drawn: the {MAX_GROUPS} most frequent of {class_count:,} classes.")
    if len(schema.target.names) > 1:
        sentences.append(f"Not drawn (other targets): {quote_all(schema.target.names[1:])}.")
    if dataset.unlabelled_count:
        sentences.append(f"Not drawn: {dataset.unlabelled_count:,} row(s) with no label.")
    return sentences


def _create_groups(dataset: Dataset) -> RowGroups:
    classes, labels = dataset.schema.target.classes, dataset.labels
    if classes:
        drawn = np.sort(np.argsort(-np.bincount(labels), kind="stable")[:MAX_GROUPS])
        class_codes = np.full(len(classes), -1)
        class_codes[drawn] = range(len(drawn))
        return RowGroups([str(classes[index]) for index in drawn], class_codes[labels])
    targets = labels[:, 0]
    maxima = np.unique(np.quantile(targets, [0.25, 0.5, 0.75, 1], method="lower"))
    codes = maxima.searchsorted(targets)
    ranges = [(targets[codes == code].min(), high) for code, high in enumerate(maxima)]
    names = [" to ".join(map(_format_bound, dict.fromkeys(bounds))) for bounds in ranges]
    return RowGroups(names, codes)


def _format_bound(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:g}"


def _get_line_style(group_index: int) -> dict[str, str]:
    """There are ten colors, so later groups also differ in their dashes and markers."""
    return {"color": f"C{group_index % 10}", "linestyle": ("-", "--", ":")[group_index // 10]}


def _draw_numbers(axes: Any, column: Column, values: np.ndarray, groups: RowGroups) -> list[str]:
    """Return notes on the values that are not drawn."""
    values, is_missing = values + column.origin, np.isnan(values)
    is_drawn = _find_inliers(values)
    edges = _choose_bin_edges(values[is_drawn])
    bin_indices = np.where(is_drawn, edges[1:-1].searchsorted(values, "right"), -1)
    for index, percentages in enumerate(groups.compute_percentages(bin_indices, len(edges) - 1)):
        if len(groups.names) <= MAX_FILLED_GROUPS:
            axes.stairs(percentages, edges, color=f"C{index}", fill=True, alpha=0.2)
        axes.stairs(percentages, edges, linewidth=1.3, **_get_line_style(index))
    axes.yaxis.set_major_formatter("{x:g}%")
    if column.kind == "date":
        axes.xaxis_date()
        axes.tick_params("x", labelrotation=90)
    else:
        axes.locator_params("x", nbins=5)
    counts = {"missing": is_missing.sum(), "outlier(s)": (~is_drawn & ~is_missing).sum()}
    return [f"{count:,} {noun}" for noun, count in counts.items() if count]


def _find_inliers(values: np.ndarray) -> np.ndarray:
    """False for NaN, and for the extreme values that would squeeze all others into a few bins."""
    is_present = ~np.isnan(values)
    if not is_present.any():
        return is_present
    low = np.quantile(values[is_present], 0.01, method="higher")
    high = np.quantile(values[is_present], 0.99, method="lower")
    margin = 2 * (high - low) if high > low else np.inf
    return np.asarray((values >= low - margin) & (values <= high + margin))


def _choose_bin_edges(values: np.ndarray) -> np.ndarray:
    """Integers get bins of an integer width, so that each bin holds equally many of them."""
    if len(values) and not (values % 1).any() and np.ptp(values) < 10 * BIN_COUNT:
        step = np.ptp(values) // (BIN_COUNT + 8) + 1
        return np.arange(values.min() - 0.5, values.max() + step, step)
    return np.histogram_bin_edges(values, BIN_COUNT)


def _draw_categories(axes: Any, column: Column, values: np.ndarray, groups: RowGroups) -> list[str]:
    """Return notes on the values that are not drawn."""
    codes = np.nan_to_num(values, nan=-1).astype(int)
    counts = np.bincount(codes[codes >= 0], minlength=len(column.categories))
    drawn = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
    bins = np.full(len(counts) + 1, -1)  # the last entry is that of a missing value
    bins[drawn] = positions = np.arange(len(drawn))
    group_count = len(groups.names)
    for index, percentages in enumerate(groups.compute_percentages(bins[codes], len(drawn))):
        if group_count <= MAX_FILLED_GROUPS:
            offset = 0.8 * ((index + 0.5) / group_count - 0.5)
            axes.barh(positions + offset, percentages, 0.8 / group_count, color=f"C{index}")
        else:
            axes.plot(percentages, positions, "osx"[index // 10], color=f"C{index % 10}", ms=3)
    axes.set_yticks(positions, [format_label(column.categories[code], 16) for code in drawn])
    axes.xaxis.set_major_formatter("{x:g}%")
    axes.invert_yaxis()
    notes = [f"{(codes < 0).sum():,} missing"] if (codes < 0).any() else []
    if len(counts) > len(drawn):
        fraction = (counts.sum() - counts[drawn].sum()) / len(codes)
        notes.append(f"{len(counts) - len(drawn):,} rarer values ({fraction:.1%})")
    return notes
