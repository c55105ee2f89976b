from typing import Any

import click

from mlp_accel.tabular.io.options import Dialect, Roles

from ._command import TableCommand
from ._flags import add_options, create_settings, dialect_options
from ._outputs import OutputFile
from ._terminal import print_line


@click.command("import", cls=TableCommand)
@click.argument("param_json")
@click.option("--scale-from", required=True, metavar="DATA", help="The table it was trained on.")
@click.option("--output", "-o", required=True, metavar="MODEL", help="Where to save the model.")
@add_options(Roles, only=("target", "numeric", "ignore"))
@dialect_options
def command(param_json: str, scale_from: str, output: str, **settings: Any) -> None:
    """Convert a model of the original trainer."""
    from mlp_accel.serialization.original_trainer import import_original_model

    OutputFile(output).check_model((param_json, scale_from))
    roles, dialect = create_settings(settings, Roles), create_settings(settings, Dialect)
    import_original_model(param_json, scale_from, roles, dialect).save(output)
    print_line(f"Saved {output}")
