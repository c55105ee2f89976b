"""What a model stores about its training table. This module does not import polars.

The default of each field describes a model that did not record it.
"""

from dataclasses import dataclass
from functools import cached_property

from .vocabulary import Vocabulary, are_booleans, parse_boolean

FEATURE_KINDS = ("number", "category", "date")


@dataclass(frozen=True)
class Column:
    """One column of the training table.

    Attributes
    ----------
    name : str
        Unique within the schema.
    kind : str
        One of `FEATURE_KINDS`, "target", or the reason why the column is not a feature:
        "identifier", "text", "constant", "empty", "nested", "ignored", "group" or "weight".
    origin : float
        Subtracted from numbers and dates, so that float32 keeps their significant digits.
    categories : tuple of str
        The levels of a categorical column, in code order.
    missing_count : int
        The number of missing cells in training.
    unit : str
        A suffix that may follow each number, as in "39.1 mm".
    notation : str
        "boolean" (a number that is 0 or 1), "duration" (seconds), "unix_s", "unix_ms", "unix_us"
        or "unix_ns" (a date as Unix time), "serial" (a date as a spreadsheet's number), or "".
    decimal : str or None
        The decimal mark, if the training table showed one.
    day_first : bool or None
        The date order, if the training table showed one.
    century_start : int
        The first of the 100 years that two-digit years map to.
    time_zone : str or None
        The zone of a date column: an IANA name, a fixed offset such as "+02:00", "mixed" for
        several offsets, or "" for times without a zone.
    minimum, maximum : float or None
        The range of a number or date in training, before `origin` is subtracted.
    """

    name: str
    kind: str = "number"
    origin: float = 0.0
    categories: tuple[str, ...] = ()
    missing_count: int = 0
    unit: str = ""
    notation: str = ""
    decimal: str | None = None
    day_first: bool | None = None
    century_start: int = 1970
    time_zone: str | None = None
    minimum: float | None = None
    maximum: float | None = None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.categories)

    @cached_property
    def false_value(self) -> int | None:
        """The number or code of False (0 or 1), if training had exactly the two booleans."""
        if self.kind == "number":
            return (
                0 if self.notation == "boolean" and (self.minimum, self.maximum) == (0, 1) else None
            )
        values = list(map(parse_boolean, self.categories[:3]))
        is_pair = values in ([False, True], [True, False]) and are_booleans(self.categories)
        return values.index(False) if is_pair else None


@dataclass(frozen=True)
class Target:
    """What a model predicts.

    Attributes
    ----------
    names : tuple of str
        The target columns.
    task : {"classification", "multilabel", "regression"}
    classes : tuple of str, int, float, bool, dates or durations
        The class labels in code order; empty unless `task` is "classification".
    """

    names: tuple[str, ...]
    task: str
    classes: tuple[str | int | float, ...] = ()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.classes, ignore_trailing_period=False)


@dataclass(frozen=True)
class Schema:
    """The columns of a training table, and the notation of its cells.

    Attributes
    ----------
    columns : tuple of Column
        All columns, in the order of the training table.
    target : Target
    has_header : bool
        Whether the column names came from the table.
    missing_tokens : tuple of str
        The user's additional tokens for a missing value.
    day_first : bool or None
        The date order for columns that have none of their own.
    decimal : str or None
        The decimal mark for columns that have none of their own. "." is also the default for a
        table that showed no mark; None means that the table used both.
    row_count : int
        The number of training rows, or 0 if it is unknown.
    """

    columns: tuple[Column, ...]
    target: Target
    has_header: bool = True
    missing_tokens: tuple[str, ...] = ()
    day_first: bool | None = None
    decimal: str | None = "."
    row_count: int = 0

    @cached_property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column.kind in FEATURE_KINDS]
