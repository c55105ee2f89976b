"""Formats text, tables and progress bars. Control characters from users' files are escaped."""

import json
import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ._streams import write_diagnostic, write_report

MAX_CELL_WIDTH = 60


def escape_text(text: str) -> str:
    """Replace control characters with escape sequences, so that a terminal cannot act on them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def print_line(text: str = "") -> None:
    write_report(escape_text(text))


def print_diagnostic(text: str = "") -> None:
    write_diagnostic(escape_text(text))


def print_json(document: Any) -> None:
    write_report(json.dumps(document, default=str))  # a class may be a date


def format_cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        if abs(value) < 1000 and (abs(value) >= 0.01 or value == 0):
            return f"{value:.4f}"
        if 1e-4 <= abs(value) < 0.01:
            return f"{value:.6f}"
        return f"{value:,.1f}" if 1000 <= abs(value) < 1e12 else f"{value:.3e}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def truncate_text(text: str, max_length: int = MAX_CELL_WIDTH) -> str:
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def print_table(rows: Sequence[Sequence[Any]], left_aligned_count: int = 1) -> None:
    """The first `left_aligned_count` columns are aligned left, and the others right."""
    cells = [[truncate_text(escape_text(format_cell(value))) for value in row] for row in rows]
    widths = [max(map(_measure_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - _measure_width(cell))
            padded.append(cell + padding if index < left_aligned_count else padding + cell)
        write_report("  ".join(padded).rstrip())


def _measure_width(text: str) -> int:
    """In terminal columns, of which an East Asian character takes two."""
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[float], object]]:
    """Yield a function that takes the completed fraction. Only a terminal gets a bar."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda fraction: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=1)
        yield lambda fraction: progress.update(task, completed=fraction)
