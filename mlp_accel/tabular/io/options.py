"""User settings for reading a table. A setting that is not given is inferred from the table."""

from dataclasses import dataclass

from mlp_accel.errors import InputError
from mlp_accel.utils.checks import check_boolean
from mlp_accel.utils.settings import check_settings, setting

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
TASKS = ("classification", "regression")


@dataclass(frozen=True)
class Dialect:
    """The format of a file and the notation of its cells.

    Parameters
    ----------
    header : bool, optional
        Whether the first row holds the column names.
    separator : str, optional
        One character, "tab", or "space" for runs of spaces.
    encoding : str, default "utf-8-sig"
        The text encoding.
    decimal : {".", ","}, optional
        The decimal mark.
    date_order : {"day-first", "month-first"}, optional
        The order of a date such as 01/02/2024.
    missing : str or sequence of str, optional
        Additional tokens for a missing value.
    not_missing : str or sequence of str, optional
        Default missing tokens, such as "NA", that are categories or classes in this table.
    sheet : str or int, optional
        The sheet of a workbook, by name or by position from 1.
    allow_unusable_columns : bool, default False
        Whether to predict although a column is entirely empty or has only unknown categories.
    """

    header: bool | None = setting(None, bool, "Whether the first row names the columns.")
    separator: str | None = setting(None, str, "One character, tab, or space for runs of spaces.")
    encoding: str = setting("utf-8-sig", str, "The text encoding, such as cp1252 or utf-16.")
    decimal: str | None = setting(None, str, "The decimal mark.", (".", ","))
    date_order: str | None = setting(
        None, str, "The order of a date such as 01/02/2024.", ("day-first", "month-first")
    )
    missing: tuple[str, ...] = setting(
        (), str, "An additional token for a missing value.", many=True, metavar="TOKEN"
    )
    not_missing: tuple[str, ...] = setting(
        (), str, "Read a token such as NA as a category or class.", many=True, metavar="TOKEN"
    )
    sheet: str | int | None = setting(
        None, str, "The sheet of a workbook: a name, or a position from 1.", metavar="SHEET"
    )
    allow_unusable_columns: bool | None = setting(
        None, bool, "Accept a column that is entirely empty or has only unknown categories."
    )

    def __post_init__(self) -> None:
        check_settings(self)
        for name in "header", "allow_unusable_columns":
            if getattr(self, name) is not None:
                check_boolean(name, getattr(self, name))
        for name in "missing", "not_missing":
            object.__setattr__(self, name, tuple(map(str, getattr(self, name))))
        if self.separator is not None:
            separator = SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
                raise InputError(f"`separator` must be one ASCII character, got {separator!r}")
            object.__setattr__(self, "separator", separator)

    @property
    def day_first(self) -> bool | None:
        return None if self.date_order is None else self.date_order == "day-first"


def _create_columns_setting(help: str) -> tuple[str | int, ...]:
    return setting((), str, help, many=True, metavar="COLUMN")


@dataclass(frozen=True)
class Roles:
    """The roles of a table's columns, each given by name or by position from 1 (-1 is the last).

    Parameters
    ----------
    target : str, int or sequence of them, optional
        The columns to predict.
    task : {"classification", "regression"}, optional
    numeric, categorical, date : str, int or sequence of them, optional
        Columns whose type is not inferred.
    ignore : str, int or sequence of them, optional
        Columns to leave out.
    group : str or int, optional
        The column whose equal values must share a fold.
    split : {"random", "group", "time"}, optional
        How the validation rows are chosen.
    weight : str or int, optional
        The column of sample weights.
    """

    target: tuple[str | int, ...] = _create_columns_setting(
        "The column to predict: a name, or a position from 1 (-1 is the last)."
    )
    task: str | None = setting(None, str, "Whether the target is a class or a number.", TASKS)
    numeric: tuple[str | int, ...] = _create_columns_setting("Read this column as numbers.")
    categorical: tuple[str | int, ...] = _create_columns_setting("Read this column as categories.")
    date: tuple[str | int, ...] = _create_columns_setting("Read this column as dates.")
    ignore: tuple[str | int, ...] = _create_columns_setting("Leave this column out.")
    group: str | int | None = setting(
        None, str, "Keep rows with the same value of this column in one fold.", metavar="COLUMN"
    )
    split: str | None = setting(
        None, str, "How to choose the validation rows.", ("random", "group", "time")
    )
    weight: str | int | None = setting(None, str, "The column of sample weights.", metavar="COLUMN")

    def __post_init__(self) -> None:
        check_settings(self)
        for name in "group", "weight":
            if not isinstance(column := getattr(self, name), str | int | None):
                raise InputError(
                    f"`{name}` must be a column name or position, got {type(column).__name__}"
                )
        if self.group is not None and self.split == "random":
            raise InputError('`group` conflicts with `split="random"`; pass only one of them')
