"""Collecting the target columns of a training table, and deciding the task."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from mlp_accel.errors import InputError

from .cell_formats import create_cell_format
from .column_builder import ColumnBuilder
from .names import quote_value
from .scalars import MAX_EXACT_INTEGER, PLAIN_NUMBER
from .schema import Column, Target
from .table import Batch, Table
from .targets import are_class_codes, check_not_counts
from .type_inference import has_frequent_na, has_words, infer_cell_type

MAX_CLASSES = 10_000
MAX_INFERRED_CODES = 50  # more spellings than this are a regression target, unless `task` is given
_INTEGER = re.compile(r"(0|-?[1-9]\d*)(\.0)?")
_CODE = re.compile(r"0\d+|\d{16,}")


class LabelBuilder:
    """One target column.

    Numbers that may be classes are also collected as text or as integers, since float64 would
    merge the labels 1.1 and 1.10, and integers above 2^53.
    """

    def __init__(self, table: Table, index: int, task: str | None) -> None:
        self.index, self.name, self._task = index, table.names[index], task
        cells = table.sample.convert(index, lambda cells: cells)
        self._table, self._sample = table, cells
        self._dtype, self._is_file_text = cells.dtype, table.reader is not None
        cell_format = create_cell_format(table)
        is_numeric = task == "regression" or (
            infer_cell_type(cells, cell_format) in ("number", "duration")
            and not (task and has_words(cells, cell_format))
        )
        may_be_classes = task != "regression"
        may_be_codes = may_be_classes and cells.dtype == pl.String
        may_be_codes = may_be_codes and cells.n_unique() <= MAX_CLASSES
        self._integers: list[pl.Series] | None = None
        if may_be_classes and cells.dtype.is_integer():
            self._integers = []
        self._numbers = self._text = None
        if is_numeric:
            self._numbers = ColumnBuilder(table, index, "number", "float64", has_origin=False)
        if may_be_codes or not is_numeric:
            # A source with types has its own null, so a frequent string "NA" there is a class.
            has_na_class = not (is_numeric or self._is_file_text) and has_frequent_na(cells)
            self._text = ColumnBuilder(
                table, index, "category", "float64", literal_tokens=("NA",) * has_na_class
            )
        self._builders = [builder for builder in (self._numbers, self._text) if builder]

    @property
    def plain_decimal(self) -> str | None:
        return None if self._text else self._builders[0].plain_decimal

    @property
    def has_declared_classes(self) -> bool:
        """Whether the labels' type shows that they are classes, as a categorical one does."""
        return self._numbers is None

    def check_na(self) -> None:
        """Frequent labels NA among words are ambiguous, unless the table shows their meaning."""
        cell_format = self._builders[0].cell_format
        if self._numbers or "NA" in (*cell_format.missing_tokens, *cell_format.literal_tokens):
            return
        is_word = infer_cell_type(self._sample, cell_format) == "category"
        if is_word and has_frequent_na(self._sample) and not self._table.has_na_among_numbers:
            raise InputError(
                f"the label NA in the column {quote_value(self.name)} may be a class or a missing "
                'label; pass `not_missing="NA"` or `missing="NA"`'
            )

    def describe_na(self, target: Target, has_unlabelled: bool) -> list[str]:
        """A note on how the label NA was read, unless the user has decided it."""
        dialect = self._table.dialect
        if "NA" in dialect.missing + dialect.not_missing or not target.classes:
            return []
        if "NA" in target.classes:
            return [
                'Read the label NA as a class; pass `missing="NA"` if it means a missing label.'
            ]
        if has_unlabelled and isinstance(target.classes[0], str) and "NA" in self._sample.cast(str):
            return ['Read the label NA as missing; pass `not_missing="NA"` if it is a class.']
        return []

    def find_missing(self, batch: Batch) -> np.ndarray:
        return batch.convert(self.index, self._builders[0].find_missing)

    def add(self, batch: Batch) -> None:
        for builder in self._builders:
            batch.convert(self.index, builder.add)
        if self._integers is not None:
            self._integers.append(batch.frame.to_series(self.index))

    def finish(self) -> tuple[Column, list[Any], np.ndarray]:
        """The column, its classes (none in regression), and the class codes or values."""
        column, spellings, codes = Column(self.name), [], np.empty(0)
        if self._text:
            spellings, codes = (
                list(self._text.finish().categories),
                np.concatenate(self._text.chunks),
            )
        if not self._numbers:
            return replace(column, kind="target"), *self._convert_text_classes(spellings, codes)
        column = replace(self._numbers.finish(), kind="target")
        values = np.concatenate(self._numbers.chunks)
        if self._task == "regression" or (self._task is None and column.notation == "duration"):
            return column, [], values
        if self._dtype == pl.Duration:
            seconds, codes = _encode_numbers(values)
            return column, [np.timedelta64(round(value * 1e6), "us") for value in seconds], codes
        magnitude = max(abs(column.minimum or 0), abs(column.maximum or 0))
        is_inexact = magnitude >= MAX_EXACT_INTEGER
        if self._integers and is_inexact:
            return column, *self._finish_large_integers(pl.concat(self._integers), values)
        numbers = [float(text) for text in spellings if PLAIN_NUMBER.fullmatch(text)]
        is_merged = is_inexact or len(set(numbers)) < len(numbers)
        has_few_codes = 0 < len(spellings) <= min(MAX_INFERRED_CODES, len(values) / 2)
        if not (self._task or (is_merged and has_few_codes) or are_class_codes(self.name, values)):
            return column, [], values
        is_text = not self._is_file_text or any(map(_CODE.fullmatch, spellings))
        if spellings and (is_merged or is_text):
            return column, spellings, codes
        return column, *_encode_numbers(values)

    def _finish_large_integers(
        self, cells: pl.Series, values: np.ndarray
    ) -> tuple[list[Any], np.ndarray]:
        if not self._task and cells.n_unique() > min(MAX_INFERRED_CODES, len(cells) / 2):
            return [], values
        return _encode_integers(cells.set(pl.Series(np.isnan(values)), None))

    def _convert_text_classes(
        self, spellings: list[str], codes: np.ndarray
    ) -> tuple[list[Any], np.ndarray]:
        """Restore the Python type of the labels of a boolean, date or categorical column."""
        if self._dtype == pl.Boolean:
            return [text == "true" for text in spellings], codes
        if self._dtype == pl.Date or (
            isinstance(self._dtype, pl.Datetime) and not self._dtype.time_zone
        ):
            return list(map(np.datetime64, spellings)), codes
        if self._dtype == pl.Categorical and all(map(_INTEGER.fullmatch, spellings)):
            levels = pl.Series(
                [int(text.removesuffix(".0")) for text in spellings], dtype=pl.Int128
            )
            return _encode_integers(
                levels.gather(pl.Series(codes, nan_to_null=True).cast(pl.Int64))
            )
        return spellings, codes


def _encode_numbers(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The sorted distinct values, as int if all are integers, and each value's index or NaN."""
    levels = np.unique(values[~np.isnan(values)])
    codes = np.where(np.isnan(values), np.nan, np.searchsorted(levels, values))
    return levels.tolist() if (levels % 1).any() else list(map(int, levels)), codes


def _encode_integers(labels: pl.Series) -> tuple[list[Any], np.ndarray]:
    """As `_encode_numbers`, but exact for integers of any size."""
    classes = labels.drop_nulls().unique().sort()
    indices = pl.Series(np.arange(len(classes), dtype=np.float64))
    return classes.to_list(), labels.replace_strict(classes, indices, default=None).to_numpy()


def create_label_builders(table: Table, indices: list[int], task: str | None) -> list[LabelBuilder]:
    """Several targets are always read as numbers."""
    return [LabelBuilder(table, index, "regression" if indices[1:] else task) for index in indices]


def finish_labels(
    builders: list[LabelBuilder], task: str | None
) -> tuple[list[Column], Target, np.ndarray]:
    """The target columns, the target, and the labels in the form of `Dataset.labels`."""
    columns, classes, values = zip(*(builder.finish() for builder in builders), strict=True)
    names, matrix = tuple(column.name for column in columns), np.stack(values, axis=1)
    if classes[0]:
        _check_classes(names[0], classes[0], len(matrix))
        target = Target(names, "classification", tuple(classes[0]))
        codes = values[0].astype(np.int32)
        if task is None and not builders[0].has_declared_classes:
            check_not_counts(names[0], classes[0], np.bincount(codes))
        return list(columns), target, codes
    if names[1:] and task != "regression" and np.isin(matrix, (0, 1)).all():
        return list(columns), Target(names, "multilabel"), matrix
    if task == "classification":
        raise InputError("several target columns can be classified only if all hold 0 or 1")
    return list(columns), Target(names, "regression"), matrix


def _check_classes(name: str, classes: list[Any], row_count: int) -> None:
    if len(classes) < 2:
        raise InputError(
            f"the target {quote_value(name)} has only one class, {quote_value(classes[0])}; "
            "give rows of at least two classes, or another `target`"
        )
    if len(classes) > MAX_CLASSES or len(classes) > max(0.8 * row_count, 20):
        raise InputError(
            f"the target {quote_value(name)} has {len(classes):,} classes in {row_count:,} rows, "
            f"but classes must repeat and number at most {MAX_CLASSES:,}; "
            'pass another `target`, or `task="regression"`'
        )
