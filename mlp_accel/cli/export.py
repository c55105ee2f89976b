import click

from ._outputs import OutputFile
from ._terminal import print_line


@click.command("export")
@click.argument("model_path", metavar="MODEL")
@click.argument("output", metavar="OUT.onnx")
def command(model_path: str, output: str) -> None:
    """Write a saved model as ONNX, with its preprocessing."""
    from mlp_accel.tabular.model import load

    OutputFile(output).check_model((model_path,))
    load(model_path).export(output)
    print_line(f"Saved {output}")
