"""Presents the library's errors, warnings and log records in terms of the command's flags."""

import logging
import re
import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import click

from ._terminal import print_diagnostic, print_line

# Keywords whose flag has another name.
FLAG_ALIASES = {"coverage": "interval", "levels": "quantiles", "sample_weight": "weight"}
# The first alternative skips a quoted value, which is the user's text.
_KEYWORD = re.compile(r"(?<!\w)'[^']*'(?!\w)|`(?P<name>\w+)(?:=(?P<value>[^`]*))?`(?! extra)")


def rewrite_keywords(message: str, ctx: click.Context) -> str:
    """Rewrite `batch_size` as --batch-size, and `task="regression"` as --task regression.

    A keyword that is not a flag of the running command, `train` or `evaluate` is unchanged.
    """
    root = ctx.find_root()
    assert isinstance(root.command, click.Group)

    def find_option(name: str) -> click.Option | None:
        flag = "--" + FLAG_ALIASES.get(name, name).replace("_", "-")
        for command_name in root.invoked_subcommand or "", "train", "evaluate":
            command = root.command.get_command(root, command_name)  # type: ignore[attr-defined]
            for option in command.params if command else ():
                if isinstance(option, click.Option) and flag in option.opts:
                    return option
        return None

    def format_flag(match: re.Match[str]) -> str:
        option, value = match["name"] and find_option(match["name"]), match["value"]
        if not isinstance(option, click.Option):
            return match[0]
        if value == "False" and option.secondary_opts:
            return option.secondary_opts[0]
        if value is None or option.is_flag:
            return option.opts[0]
        return f"{option.opts[0]} {shlex.quote(value.strip('\'"'))}"

    return _KEYWORD.sub(format_flag, message)


def print_note(message: str, as_diagnostic: bool = False) -> None:
    """Print one of the library's sentences in the report, or on standard error."""
    text = rewrite_keywords(message, click.get_current_context())
    (print_diagnostic if as_diagnostic else print_line)(text)


class _NoticeHandler(logging.Handler):
    def __init__(self, ctx: click.Context) -> None:
        super().__init__()
        self._ctx = ctx  # a record may come from a thread that has no current context
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        self.print_once(record.getMessage())

    def print_once(self, message: str) -> None:
        if message not in self._printed:
            self._printed.add(message)
            print_diagnostic(rewrite_keywords(message, self._ctx))


@contextmanager
def print_library_notices(ctx: click.Context) -> Iterator[None]:
    """Print each distinct warning and log record as one escaped line on standard error."""
    logger, handler = logging.getLogger("mlp_accel"), _NoticeHandler(ctx)
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: handler.print_once(
                f"Warning: {message}"
            )
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
