"""A bar chart of permutation importances."""

from collections.abc import Mapping
from typing import Any

from mlp_accel.tabular.metric_names import METRICS, MINIMIZED_METRICS
from mlp_accel.utils.files import FilePath

from .figure import NOTE_STYLE, create_figure, format_label

MAX_BARS = 30


def plot_importance(report: Mapping[str, Any], path: FilePath) -> None:
    """Draw the most important columns.

    Parameters
    ----------
    report : dict
        The result of `Model.permutation_importance`.
    path : str or path-like
        A PNG, SVG or PDF file.
    """
    names = list(report["importance"])[:MAX_BARS]
    means, stds = ([report["importance"][name][key] for name in names] for key in ("mean", "std"))
    change = "Increase" if report["metric"] in MINIMIZED_METRICS else "Decrease"
    metric = METRICS[report["metric"]]
    note = (
        f"{report['rows']:,} rows. Error bars: standard deviation of {report['repeats']} repeats."
    )
    if omitted_count := len(report["importance"]) - len(names):
        note += f" Not drawn: {omitted_count:,} less important column(s)."
    with create_figure(path, 8, 1.5 + 0.26 * len(names)) as figure:
        axes = figure.subplots()
        axes.barh(range(len(names)), means, xerr=stds, ecolor="0.2")
        axes.set_yticks(range(len(names)), list(map(format_label, names)), fontsize=9)
        axes.set_ylim(len(names) - 0.4, -0.6)
        axes.axvline(0, color="0.2", linewidth=0.8)
        axes.grid(axis="x", alpha=0.3)
        axes.set_axisbelow(True)
        axes.set_title("Permutation importance")
        axes.set_xlabel(
            f"{change} in {metric}, from {report['score']:,.5g}, with the column shuffled"
        )
        figure.supxlabel(note, **NOTE_STYLE)
