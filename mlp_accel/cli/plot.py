from functools import partial

import click

from ._outputs import OutputFile, create_output_option
from ._terminal import print_line

DEFAULT_NAME = "history.png"


@click.command("plot")
@click.argument("model_paths", metavar="MODEL...", nargs=-1, required=True)
@create_output_option("A PNG, SVG or PDF file.", DEFAULT_NAME)
def command(model_paths: tuple[str, ...], output: str | None) -> None:
    """Overlay the learning curves of saved models."""
    from mlp_accel.plots.history import plot_histories
    from mlp_accel.tabular.model import load

    plot_file = OutputFile(output, DEFAULT_NAME)
    plot_file.check_plot(model_paths)
    models = {path: load(path) for path in model_paths}
    print_line(f"Saved {plot_file.save(partial(plot_histories, models))}")
