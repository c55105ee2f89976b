"""A command's output files. Only a name that the user gave may replace an existing file."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import click

from mlp_accel.errors import InputError
from mlp_accel.utils.extras import import_extra
from mlp_accel.utils.files import (
    STDOUT,
    FilePath,
    check_writable,
    find_descriptor,
    reserve_unique_path,
    translate_os_errors,
)

from ._streams import reserve_standard_output

DEFAULT_MODEL_NAME = "model.safetensors"
MODEL_SUFFIXES = (".safetensors", ".json", ".onnx")


def create_output_option(description: str, default_name: str) -> Any:
    help = f"{description}  [default: {default_name}, or the next free name]"
    return click.option("--output", "-o", metavar="FILE", help=help)


class OutputFile(NamedTuple):
    """The `check` methods fail before the work starts; `other_paths` must not be replaced."""

    name: str | None
    default_name: str = DEFAULT_MODEL_NAME

    @property
    def probe_path(self) -> str:
        """A path in the output's directory. It does not matter whether the default name exists."""
        return self.name or f"unused-{self.default_name}"

    def check(self, other_paths: Iterable[FilePath | None]) -> None:
        check_writable(self.probe_path, other_paths)
        if self.name and find_descriptor(self.name) == STDOUT:
            reserve_standard_output()

    def check_plot(self, other_paths: Iterable[FilePath | None]) -> None:
        from mlp_accel.plots.figure import check_plot_format

        check_plot_format(self.probe_path)
        self.check(other_paths)

    def check_model(self, other_paths: Iterable[FilePath | None]) -> None:
        from mlp_accel.serialization.model_file import check_model_path

        self.check(other_paths)
        path = Path(self.probe_path)
        if path.suffix.lower() == ".onnx":
            import_extra("onnx", "onnx")
        if find_descriptor(path) is None:
            check_model_path(path)
            if path.resolve().suffix.lower() not in MODEL_SUFFIXES and _holds_other_data(path):
                raise InputError(f"{path} exists and is not a model; choose another name")

    def save(self, write: Callable[[FilePath], object]) -> str:
        """Call `write` with the path, and return that path."""
        if self.name:
            write(self.name)
            return self.name
        with reserve_unique_path(self.default_name) as path:
            write(path)
        return str(path)


def _holds_other_data(path: Path) -> bool:
    """Whether `path` is a non-empty file that begins like neither safetensors nor ONNX."""
    if not path.is_file():
        return False
    with translate_os_errors("read", path), path.open("rb") as stream:
        start = stream.read(9)
    return bool(start) and not (start.endswith(b"\0{") or start.startswith(b"\x08"))
