from typing import Any

from mlp_accel.plots.figure import create_figure
from mlp_accel.utils.files import FilePath

from .implementations import PEERS


def draw_chart(report: dict[str, Any], path: FilePath) -> None:
    """A panel for each workload. A bar's length and label are both iterations a second."""
    workloads = report["workloads"]
    timed = [[each for each in work["results"] if "skipped" not in each] for work in workloads]
    height = sum(0.8 + 0.22 * len(results) for results in timed) + 0.7
    with create_figure(path, 8, height) as figure:
        cores = f"{report['cores']} core{'s' * (report['cores'] > 1)}"
        figure.suptitle(f"Training speed on {'a GPU' if report['device'] == 'cuda' else cores}")
        figure.supxlabel("Iterations a second (higher is faster)", fontsize=10)
        panels = figure.subplots(len(workloads), squeeze=False)[:, 0]
        for panel, workload, results in zip(panels, workloads, timed, strict=True):
            bars = sorted((each["iterations_per_second"], each["name"]) for each in results)
            container = panel.barh(
                [name if name in PEERS else f"mlp_accel, {name}" for _, name in bars],
                [speed for speed, _ in bars],
                color=["0.7" if name in PEERS else "C0" for _, name in bars],
            )
            panel.bar_label(container, fmt=_format_speed, padding=3, fontsize=9)
            panel.xaxis.set_major_formatter(lambda speed, _: _format_speed(speed))
            panel.set_title(f"{workload['name']}: {workload['problem']}", loc="left", fontsize=10)
            panel.tick_params(labelsize=9)
            panel.margins(x=0.12)


def _format_speed(speed: float) -> str:
    return f"{speed:,.0f}" if speed >= 100 else f"{speed:.3g}"
