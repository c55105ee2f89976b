"""Learning curves, with the best epoch marked and regression losses in the target's units."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.errors import InputError
from mlp_accel.tabular.model import Model
from mlp_accel.training.history import History
from mlp_accel.utils.files import FilePath
from mlp_accel.utils.integers import ceil_div

from .figure import NOTE_STYLE, create_figure, format_label

MAX_PANEL_COLUMNS = 2
MAX_MARKED_POINTS = 20  # a shorter curve shows its points


class PlottedMetric(NamedTuple):
    label: str
    field: str  # of `History`
    transform: Callable[[np.ndarray], np.ndarray] = np.asarray


def plot_histories(models: Mapping[str, Model], path: FilePath) -> None:
    """Draw a panel for each metric. Models share a panel only if its units are the same."""
    panels: dict[str, list[tuple[int, PlottedMetric]]] = defaultdict(list)
    for index, (name, model) in enumerate(models.items()):
        if not model.histories:
            raise InputError(f"{name} has no training history; plot a model that was trained here")
        for metric in list_metrics(model):
            panels[metric.label].append((index, metric))
    names, is_overlay = list(models), len(models) > 1
    column_count = min(len(panels), MAX_PANEL_COLUMNS)
    row_count = ceil_div(len(panels), column_count)
    with create_figure(path, 4.2 * column_count + 3.6, 3.8 * row_count + 1.2) as figure:
        plot_area, footer = figure.subfigures(2, height_ratios=(20 * row_count, 1))
        legend = {}
        for position, (label, entries) in enumerate(panels.items(), 1):
            axes = plot_area.add_subplot(row_count, column_count, position)
            for index, metric in entries:
                model, prefix = models[names[index]], f"{format_label(names[index])}: " * is_overlay
                color = f"C{index}" if is_overlay else None
                for text, line in _draw_model(axes, model, metric, color).items():
                    legend[index, text] = line, prefix + text
            axes.set(xlabel="iteration", ylabel=label)
            axes.grid(alpha=0.3)
            if label != "accuracy":
                _choose_scale(axes)
        lines, texts = zip(*legend.values(), strict=True)
        legend_columns = min(len(models), column_count + 1) if is_overlay else 2 * column_count
        plot_area.legend(
            lines, texts, loc="outside lower center", ncols=legend_columns, frameon=False
        )
        if not is_overlay:
            plot_area.suptitle(format_label(names[0], 60))
        note = "Training curves include dropout and label smoothing."
        if any(len(model.histories) > 1 for model in models.values()):
            note += " An ensemble's curves are means over its networks."
        footer.text(0.5, 0.5, note, ha="center", va="center", **NOTE_STYLE)


def list_metrics(model: Model) -> list[PlottedMetric]:
    """A regression's loss is on scaled targets, so it is converted where the loss allows."""
    if model.spec.is_classifier:
        return [PlottedMetric("loss", "loss"), PlottedMetric("accuracy", "accuracy")]
    names, loss = model.schema.target.names, model.spec.loss
    scales = set(model.encoding.target_scale or [1.0])
    scale, subject = 1.0, "the scaled targets"
    if len(scales) == 1:
        scale, subject = scales.pop(), format_label(", ".join(names))
    term_count = len(names) * (loss.outputs_per_target if loss.name == "quantile" else 1)
    conversions: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
        "squared_error": ("RMSE", lambda mean: scale * np.sqrt(2 * mean)),
        "huber": ("Huber-damped RMSE", lambda mean: scale * np.sqrt(2 * mean)),
        "absolute_error": ("MAE", lambda mean: scale * mean),
        "quantile": ("pinball loss", lambda mean: scale * mean),
        "poisson": ("Poisson deviance", lambda mean: scale * 2 * mean),
        "gamma": ("gamma deviance (relative)", lambda mean: 2 * mean),
        "gaussian": ("negative log-likelihood", lambda mean: mean + np.log(scale)),
    }
    if loss.name not in conversions:
        return [PlottedMetric(f"{loss.name} loss", "loss")]
    name, convert = conversions[loss.name]
    return [PlottedMetric(f"{name} of {subject}", "loss", lambda sums: convert(sums / term_count))]


def _draw_model(
    axes: Any, model: Model, metric: PlottedMetric, color: str | None
) -> dict[str, Any]:
    """Return the lines by legend text. `color` is given if other models share the axes."""

    def draw_mean(histories: list[History], field: str, **style: Any) -> Any:
        iterations, means = _average_curves(histories, field)
        marker = "." if len(iterations) < MAX_MARKED_POINTS else ""
        return axes.plot(iterations, metric.transform(means), marker=marker, **style)[0]

    lines = {"training": draw_mean(model.histories, metric.field, color=color or "C0", ls="--")}
    validated = [history for history in model.histories if history.validation_loss]
    if not validated:
        return lines
    field, line_color = f"validation_{metric.field}", color or "C1"
    lines["validation"] = draw_mean(validated, field, color=line_color, zorder=3)
    shows_networks = color is None and len(validated) > 1
    points = []
    for histories in [[history] for history in validated] if shows_networks else [validated]:
        iterations, values = _average_curves(histories, field)
        values = metric.transform(values)
        if shows_networks:
            style = {"color": line_color, "linewidth": 0.6, "alpha": 0.35}
            lines["validation of one network"] = axes.plot(iterations, values, **style)[0]
        best_index = int(np.nanargmin(_average_curves(histories, "validation_loss")[1]))
        points.append((iterations[best_index], values[best_index]))
    text = f"best epoch (iteration {points[0][0]:,})"
    text = "best epoch of each network" if shows_networks else text
    style = {"color": line_color, "markeredgecolor": "black", "zorder": 4}
    lines[text] = axes.plot(*zip(*points, strict=True), "o", **style)[0]
    return lines


def _average_curves(histories: list[History], field: str) -> tuple[np.ndarray, np.ndarray]:
    """At the iterations of the longest history, the mean over the networks still training."""
    iterations = np.array(max((history.iteration for history in histories), key=lambda x: x[-1]))
    curves = [
        np.interp(iterations, history.iteration, getattr(history, field), right=np.nan)
        for history in histories
    ]
    return iterations, np.nanmean(curves, axis=0)


def _choose_scale(axes: Any) -> None:
    """On a linear axis, a high first loss would flatten the rest of the curve."""
    losses = np.concatenate([line.get_ydata() for line in axes.lines])
    if np.nanmax(losses) > 10 * np.nanmedian(losses) and np.nanmin(losses) > 0:
        axes.set_yscale("log")
        if np.nanmax(losses) < 100 * np.nanmin(losses):
            axes.yaxis.get_major_locator().set_params(subs=(1, 2, 5))
        axes.yaxis.set_major_formatter("{x:g}")  # the default labels need math text, which is off
        axes.yaxis.set_minor_formatter("")
