"""Converting the labels of an evaluation table with a model's target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl

from .cells import CellError, CellFormat, check_cells, map_distinct, to_text
from .column_parser import ColumnParser
from .frames import to_columns
from .names import quote_all, quote_value
from .scalars import MAX_EXACT_INTEGER, is_missing_number, parse_number
from .schema import Column, Target
from .vocabulary import UNKNOWN_CODE, Vocabulary


class LabelParser:
    """Converts one target column to class codes or float64 values, with NaN for no label.

    Parameters
    ----------
    target : Target
    column : Column
        The target column of the schema.
    cell_format : CellFormat
    relabel : mapping of str to str
        Replaces labels of the table before they are matched to the classes.
    """

    def __init__(
        self, target: Target, column: Column, cell_format: CellFormat, relabel: Mapping[str, str]
    ) -> None:
        self._target, self._cell_format, self._relabel = target, cell_format, relabel
        column = replace(column, notation="boolean") if target.task == "multilabel" else column
        self._parser = ColumnParser(column, cell_format, "float64")
        self._has_numeric_classes = bool(target.classes) and type(target.classes[0]) in (int, float)
        self._times = _to_temporal_codes(target.classes)

    def convert(self, cells: pl.Series) -> np.ndarray:
        if self._target.task != "classification":
            values = self._parser.convert(cells)
            if self._target.task == "multilabel":
                is_invalid = (values != 0) & (abs(values - 1) > 0)
                check_cells(is_invalid, "must be 0 or 1 in a multi-label target")
            return values
        codes = (
            self._encode_times(cells)
            if self._times
            else map_distinct(cells, self._encode, math.nan)
        )
        if (is_unknown := codes == UNKNOWN_CODE).any():
            unknown = to_text(cells.filter(is_unknown), CellFormat()).unique(maintain_order=True)
            raise CellError(self._describe_unknown(unknown.to_list()), int(is_unknown.argmax()))
        return codes

    def _encode_times(self, cells: pl.Series) -> np.ndarray:
        """Match dates and durations by value, whatever their notation or resolution."""
        column = _create_temporal_column(self._target.classes[0])
        values = ColumnParser(column, self._cell_format, "float64").parse(cells)
        codes = [self._times.get(value, UNKNOWN_CODE) for value in values.tolist()]
        return np.where(np.isnan(values), np.nan, codes)

    def _encode(self, text: str) -> float:
        text, vocabulary = self._relabel.get(text, text), self._target.vocabulary
        is_class = text in vocabulary.exact_codes and text not in self._cell_format.missing_tokens
        if not is_class and self._cell_format.is_missing_category(text):
            return math.nan
        if self._has_numeric_classes and not is_class:  # training parsed any notation of a number
            if is_missing_number(text):
                return math.nan
            value = parse_number(text, self._cell_format.decimal)
            if value is not None and abs(value) < MAX_EXACT_INTEGER:
                text = repr(value)
        return vocabulary.get_code(text)

    def _describe_unknown(self, labels: list[str]) -> str:
        classes = self._target.classes
        loose = Vocabulary(classes)
        similar = [(label, loose.get_code(label)) for label in labels[:4]]
        relabel = {label: str(classes[code]) for label, code in similar if code != UNKNOWN_CODE}
        others = f" (nor {quote_all(labels[1:])})" if labels[1:] else ""
        pairs = ", ".join(
            f"{quote_value(old)} to {quote_value(new)}" for old, new in relabel.items()
        )
        return (
            f"is a label that the model never saw{others}; its classes are {quote_all(classes)}. "
            f"Correct the labels, or map them with `relabel`{f' ({pairs})' * bool(pairs)}"
        )


def _create_temporal_column(label: object) -> Column:
    is_date = isinstance(label, date | np.datetime64)
    return Column("", "date") if is_date else Column("", notation="duration")


def _to_temporal_codes(classes: Sequence[object]) -> dict[float, int]:
    """The code of each class by its days or seconds; empty unless the classes are temporal."""
    if not classes or not isinstance(classes[0], date | timedelta | np.datetime64 | np.timedelta64):
        return {}
    parser = ColumnParser(_create_temporal_column(classes[0]), CellFormat(), "float64")
    values = parser.parse(to_columns(list(classes))[0][0])
    return {value: code for code, value in enumerate(values.tolist())}
