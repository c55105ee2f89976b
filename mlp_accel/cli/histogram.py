from functools import partial
from typing import Any

import click

from mlp_accel.tabular.io.options import Dialect, Roles

from ._command import TableCommand
from ._flags import add_options, create_settings, dialect_options
from ._messages import print_note
from ._outputs import OutputFile, create_output_option
from ._terminal import print_line

DEFAULT_NAME = "histogram.png"


@click.command("histogram", cls=TableCommand)
@click.argument("data")
@create_output_option("A PNG, SVG or PDF file.", DEFAULT_NAME)
@click.option(
    "--column", multiple=True, metavar="COLUMN", help="Draw only this feature. Can be repeated."
)
@add_options(Roles, exclude=("group", "split", "weight"))
@dialect_options
def command(data: str, output: str | None, column: tuple[str, ...], **settings: Any) -> None:
    """Draw the distribution of each feature of a table, by class."""
    from mlp_accel.plots.histogram import list_omissions, plot_histograms
    from mlp_accel.tabular.io.dataset_reader import read_dataset
    from mlp_accel.tabular.io.names import find_column

    plot_file = OutputFile(output, DEFAULT_NAME)
    plot_file.check_plot((data,))
    dataset = read_dataset(
        data, create_settings(settings, Roles), create_settings(settings, Dialect)
    )
    names = [feature.name for feature in dataset.schema.features]
    feature_indices = [find_column(name, names, len(names)) for name in column]
    saved_path = plot_file.save(partial(plot_histograms, dataset, feature_indices))
    for note in *dataset.notes, *list_omissions(dataset, feature_indices):
        print_note(note)
    print_line(f"Saved {saved_path}")
