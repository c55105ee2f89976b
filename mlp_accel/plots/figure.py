"""Creates and saves a matplotlib figure in which users' text is never interpreted."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlp_accel.errors import InputError
from mlp_accel.utils.extras import import_extra
from mlp_accel.utils.files import FilePath, atomic_write

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
NOTE_STYLE = {"fontsize": 8, "color": "0.35"}


def check_plot_format(path: FilePath) -> None:
    """Raise an error unless matplotlib is installed and the suffix of `path` is a plot format."""
    if Path(path).suffix[1:].lower() not in FORMATS:
        raise InputError(f"unknown plot format of {path}; end its name in .png, .svg or .pdf")
    import_extra("matplotlib", "plot")


@contextmanager
def create_figure(path: FilePath, width: float, height: float) -> Iterator[Any]:
    """Yield a figure of this size in inches, and then save it to `path`."""
    check_plot_format(path)
    with import_extra("matplotlib", "plot").rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = import_extra("matplotlib.figure", "plot").Figure((width, height), dpi=110)
        figure.set_layout_engine("constrained")
        yield figure
        with atomic_write(path) as stream:
            figure.savefig(stream, format=Path(path).suffix[1:].lower())


def format_label(text: object, max_length: int = 32) -> str:
    printable = "".join(character if character.isprintable() else " " for character in str(text))
    return printable if len(printable) <= max_length else printable[: max_length - 1] + "…"
