"""Standard output and error. A failed write is reported, but never aborts a command's work."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TextIO

import click

from mlp_accel.errors import InputError
from mlp_accel.utils.files import STDOUT, translate_os_errors

_DEFERRED_ERROR_KEY = "mlp_accel.deferred_error"
_IS_RESERVED_KEY = "mlp_accel.is_stdout_reserved"


def buffer_standard_output() -> None:
    """An unbuffered stream, as with PYTHONUNBUFFERED, drops the remainder of a short write."""
    if sys.stdout is not None:
        sys.stdout = os.fdopen(
            STDOUT, "w", encoding=sys.stdout.encoding, errors="backslashreplace", closefd=False
        )


def reserve_standard_output() -> None:
    """Send the command's report to standard error, because an output file is standard output."""
    click.get_current_context().meta[_IS_RESERVED_KEY] = True


def write_report(text: str) -> None:
    """Write a line to standard output. `raise_deferred_error` reports a failure."""
    meta = click.get_current_context().meta
    if meta.get(_IS_RESERVED_KEY):
        return write_diagnostic(text)
    try:
        with _translate_output_errors():
            click.echo(text)
    except BrokenPipeError:
        pass  # the reader, such as `head`, needs no more
    except InputError as error:
        meta.setdefault(_DEFERRED_ERROR_KEY, error)
    return None


def write_diagnostic(text: str) -> None:
    try:
        click.echo(text, err=True)
    except OSError:
        _discard_output(sys.stderr)


def raise_deferred_error(ctx: click.Context) -> None:
    if error := ctx.meta.get(_DEFERRED_ERROR_KEY):
        raise error


@contextmanager
def open_standard_output() -> Iterator[BinaryIO]:
    """For a command whose result is standard output, and which stops if a write fails."""
    with _translate_output_errors():
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


@contextmanager
def _translate_output_errors() -> Iterator[None]:
    if sys.stdout is None:
        raise InputError("cannot write standard output: it is closed")
    with translate_os_errors("write", "standard output"):
        try:
            yield
        except OSError:
            _discard_output(sys.stdout)
            raise


def _discard_output(stream: TextIO) -> None:
    """Otherwise the interpreter would retry the buffered bytes at exit, and print that failure."""
    with suppress(OSError), open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), stream.fileno())
