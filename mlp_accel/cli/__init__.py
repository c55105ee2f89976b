"""The command line. Each entry of `_app.COMMANDS` has a module that defines its `command`.

Those modules import NumPy and polars only inside functions, so that their `--help` is quick.
"""

from ._app import cli, main

__all__ = ["cli", "main"]
