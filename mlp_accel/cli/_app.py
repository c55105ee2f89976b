"""The command group, the entry point, and the translation of errors to exit statuses."""

import gc
from importlib import import_module
from typing import Any

import click

from mlp_accel import __version__
from mlp_accel.errors import MlpAccelError
from mlp_accel.utils.files import remove_temporary_paths

from ._messages import print_library_notices, rewrite_keywords
from ._signals import get_interrupt_status, install_signal_handlers, received_signals
from ._streams import buffer_standard_output, raise_deferred_error
from ._terminal import escape_text, print_diagnostic

# Each command's summary, so that `mlp-accel --help` imports none of their modules.
COMMANDS = {
    "backends": "List the backends and their devices.",
    "bench": "Time whole fits on each backend.",
    "describe": "Print the statistics of each column of a table.",
    "evaluate": "Score a saved model on a table with labels.",
    "export": "Write a saved model as ONNX.",
    "histogram": "Draw each feature of a table, by class.",
    "import": "Convert a model of the original trainer.",
    "importance": "Rank a model's columns by permutation importance.",
    "plot": "Overlay the learning curves of saved models.",
    "predict": "Write a saved model's predictions as CSV.",
    "split": "Split a table into a training and a test file.",
    "sweep": "Cross-validate many settings, and save the best model.",
    "train": "Train a model on a table, and save it.",
}


class CommandGroup(click.Group):
    """Imports a command's module only when that command is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(COMMANDS.items())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module_name = "import_" if cmd_name == "import" else cmd_name
        return getattr(import_module(f".{module_name}", __package__), "command", None)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with print_library_notices(ctx):
                super().invoke(ctx)
            raise_deferred_error(ctx)
        except (KeyboardInterrupt, Exception) as error:
            # Native callbacks can turn a `KeyboardInterrupt` into another exception.
            if isinstance(error, KeyboardInterrupt) or received_signals:
                print_diagnostic()
                print_diagnostic("Interrupted.")
                ctx.exit(get_interrupt_status())
            if isinstance(error, MemoryError):
                raise click.ClickException(
                    "out of memory; use fewer rows or smaller layers"
                ) from None
            if isinstance(error, MlpAccelError | OSError) and not isinstance(
                error, BrokenPipeError
            ):
                raise click.ClickException(escape_text(rewrite_keywords(str(error), ctx))) from None
            raise


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="mlp-accel")
def cli() -> None:
    """Train multilayer perceptrons on tables, fast."""


def main() -> None:
    buffer_standard_output()
    install_signal_handlers()
    # Imports allocate many objects and no garbage, and scanning them is 10% of a short run.
    gc.set_threshold(200_000)
    try:
        cli(prog_name="mlp-accel")
    finally:
        remove_temporary_paths()
        gc.freeze()
