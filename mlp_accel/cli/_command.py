"""The class of the commands that read a table: options of variable arity, and help in sections."""

from collections.abc import Callable
from typing import Any

import click

from mlp_accel.tabular.io.options import Dialect, Roles
from mlp_accel.tabular.options import Options
from mlp_accel.utils.settings import get_flags

HELP_SECTIONS = {"Columns": Roles, "Model and training": Options, "Reading the table": Dialect}
MIN_SECTION_OPTIONS = 3


class SpacedOption(click.Option):
    """In a `TableCommand`, it also takes each following word for which `is_value` is true.

    `separator` joins the words into one value. With None, each is one more use of the option.
    """

    def __init__(
        self, *args: Any, is_value: Callable[[str], bool], separator: str | None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.is_value, self.separator = is_value, separator


class TableCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, self._join_values(self._repeat_options(args)))

    def _repeat_options(self, args: list[str]) -> list[str]:
        """Accepts `DATA --ignore a b`. Before the last argument, `b` could be that argument."""
        argument_count = sum(isinstance(param, click.Argument) for param in self.params)
        if any(map(is_option, args[:argument_count])):
            return args
        flags = {
            param.opts[0]
            for param in self.params
            if param.multiple and param.nargs == 1 and param.metavar in ("COLUMN", "TOKEN")
        }
        words: list[str] = []
        for word in args:
            is_further_value = len(words) > 1 and words[-2] in flags and not is_option(word)
            words += [words[-2], word] if is_further_value else [word]
        return words

    def _join_values(self, args: list[str]) -> list[str]:
        """Accepts `--layers 24 24 24` without quotes; click has no options of variable arity."""
        options = {each.opts[0]: each for each in self.params if isinstance(each, SpacedOption)}
        words: list[str] = []
        for word in args:
            option = options.get(words[-2]) if len(words) > 1 else None
            if not (option and option.is_value(word)):
                words += word.split("=", 1) if word.partition("=")[0] in options else [word]
            elif option.separator is None:
                words += [words[-2], word]
            else:
                has_comma = words[-1].endswith(",") or word.startswith(",")
                words[-1] += (" " if has_comma else option.separator) + word
        return words

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        records = {each.name: record for each in options if (record := each.get_help_record(ctx))}
        sections = {}
        for title, group in HELP_SECTIONS.items():
            names = [name for name in get_flags(group) if name in records]
            if len(names) >= MIN_SECTION_OPTIONS:
                sections[title] = list(map(records.pop, names))
        for title, rows in {"Options": list(records.values()), **sections}.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def is_option(word: str) -> bool:
    """A negative number is a value, and "-" is standard input."""
    return word.startswith("-") and word.lstrip("-")[:1].isalpha()
