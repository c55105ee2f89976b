"""Reading a table with a model's schema, for prediction or evaluation."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mlp_accel.errors import InputError

from .cell_formats import create_prediction_format
from .column_matching import match_columns
from .column_parser import MAX_MAGNITUDE, ColumnParser
from .frames import check_lengths, is_pandas, to_columns
from .hints import SchemaHint
from .label_parser import LabelParser
from .matrix import stack_columns
from .names import match_names, quote_all
from .options import Dialect
from .row_converter import RowConverter
from .schema import Schema
from .sources import create_table, open_table
from .table import Batch, Table
from .unusable_columns import MIN_CHECKED_ROWS, check_usable
from .vocabulary import UNKNOWN_CODE
from .weight_reader import create_weight_reader

MAX_DIRECT_ROWS = 1024  # up to here, Python converts cells faster than polars starts up
MAX_BOOLEAN_SAMPLE_ROWS = 2048


class FeatureBatch(NamedTuple):
    values: np.ndarray  # as in `Dataset.values`
    kept: pl.DataFrame  # the requested columns, unchanged


class LabelledBatch(NamedTuple):
    values: np.ndarray
    labels: np.ndarray  # as in `Dataset.labels`
    unlabelled_count: int  # the sum over all batches is the number of rows left out
    sample_weights: np.ndarray | None


class SchemaReader:
    """Converts tables to the value matrix of a schema's features.

    Parameters
    ----------
    schema : Schema
    dtype : {"float32", "float64"}
        The type of the values.
    """

    def __init__(self, schema: Schema, dtype: str) -> None:
        self.schema, self.dtype = schema, dtype
        self._has_origins = any(column.origin for column in schema.features)

    @cached_property
    def _row_converter(self) -> RowConverter:
        return RowConverter(self.schema, self.dtype, MAX_DIRECT_ROWS)

    @cached_property
    def _origins(self) -> np.ndarray | None:
        """None unless an array of numbers can hold the features as they are."""
        features = self.schema.features
        if self.schema.missing_tokens or any(column.kind != "number" for column in features):
            return None
        return np.array([column.origin for column in features])

    @cached_property
    def _boolean_indices(self) -> list[int]:
        return [i for i, c in enumerate(self.schema.features) if c.false_value is not None]

    def _may_be_recoded(self, values: np.ndarray) -> bool:
        """Whether the general path must check the boolean columns of `values`."""
        if len(values) < MIN_CHECKED_ROWS or not self._boolean_indices:
            return False
        sample = values[:: 1 + len(values) // MAX_BOOLEAN_SAMPLE_ROWS, self._boolean_indices]
        return bool(((sample < 0) | (sample > 1)).any())

    def convert_directly(self, data: Any) -> np.ndarray | None:
        """The values that `read_features` gives with the default dialect, but without polars.

        Returns None unless `data` is an array of the features in order, or a few named rows.
        """
        if type(data) is not np.ndarray:
            rows = self._row_converter.convert(data)
            if rows is None or len(rows) < MIN_CHECKED_ROWS:
                return rows
            # The general path decides whether a column without a known value is an error.
            may_be_unusable = (np.isnan(rows) | (rows == UNKNOWN_CODE)).all(axis=0).any()
            return None if may_be_unusable or self._may_be_recoded(rows) else rows
        origins = self._origins
        if origins is None or data.dtype.kind not in "fiu" or data.shape[1:] != origins.shape:
            return None
        if self._has_origins or data.dtype != self.dtype:
            with np.errstate(over="ignore"):
                data = np.asarray(data - origins if self._has_origins else data, self.dtype, "C")
        values = np.ascontiguousarray(data)
        if not len(values) or self._may_be_recoded(values):
            return None
        limit = MAX_MAGNITUDE[self.dtype]
        if len(values) == 1:  # without the overhead of NumPy's reductions; NaN fails either test
            is_in_range = math.hypot(*values.tolist()[0]) <= limit
        else:
            is_in_range = -limit <= values.min() and values.max() <= limit
        if is_in_range:
            return values
        has_empty_column = len(values) >= MIN_CHECKED_ROWS and np.isnan(values).all(axis=0).any()
        return None if has_empty_column or (abs(values) > limit).any() else values

    def read_features(
        self, data: Any, dialect: Dialect, keep: Sequence[str | int] = ()
    ) -> Iterator[FeatureBatch]:
        """Yield the values of every data row, in batches.

        Parameters
        ----------
        data : path, str, data frame, mapping or array
            See `open_table`. A pandas Series that is indexed by column names is one row.
        dialect : Dialect
        keep : sequence of str or int
            Columns to return unchanged, by name or position.
        """
        hint = SchemaHint(self.schema, is_predicting=True)
        with open_table(self._expand_row(data), dialect, hint) as table:
            indices = match_columns(self.schema, table, needs_target=False)
            kept_indices = dict(self._find_kept_column(table, indices, column) for column in keep)
            for batch, parse in self._read_batches(table, indices, list(kept_indices.values())):
                kept = [batch.frame.to_series(i).alias(name) for name, i in kept_indices.items()]
                yield FeatureBatch(parse(batch), pl.DataFrame(kept))

    def read_labelled(
        self,
        data: Any,
        dialect: Dialect,
        y: Any = None,
        relabel: Mapping[str, str] | None = None,
        weight: str | int | None = None,
        optional_weight: str | None = None,
    ) -> Iterator[LabelledBatch]:
        """Yield the values and labels of the rows that have labels, in non-empty batches.

        Parameters
        ----------
        data : path, str, data frame, mapping or array
        dialect : Dialect
        y : array-like, optional
            The labels, if they are not a column of `data`.
        relabel : mapping of str to str, optional
            Replaces labels of the table before they are matched to the classes.
        weight : str or int, optional
            The column of sample weights.
        optional_weight : str, optional
            The name of a column of sample weights that the table need not have.
        """
        schema, data = self.schema, self._expand_row(data)
        data = data if y is None else self._join_labels(data, y, dialect)
        with open_table(data, dialect, SchemaHint(schema, is_predicting=False)) as table:
            indices = match_columns(schema, table, needs_target=True)
            if optional_weight and match_names([optional_weight], table.names):
                weight = optional_weight
            read_weights = None
            if weight is not None:
                weight_index = self._find_kept_column(table, indices, weight)[1]
                read_weights = create_weight_reader(table, weight_index)
            read_labels = self._create_label_reader(table, indices, relabel or {})
            pending, labelled_count = None, 0
            for batch, parse in self._read_batches(table, indices, ()):
                labels = read_labels(batch)
                has_label = ~np.isnan(labels).any(axis=1)
                if has_label.any():
                    if pending:
                        yield pending
                    batch, labels = batch.filter(has_label), labels[has_label]
                    labels = labels[:, 0].astype(np.int32) if schema.target.classes else labels
                    weights = read_weights(batch) if read_weights else None
                    pending = LabelledBatch(parse(batch), labels, 0, weights)
                    labelled_count += len(labels)
            if pending is None:
                raise create_no_labels_error(table.name, schema.target.names)
            yield pending._replace(unlabelled_count=table.row_count - labelled_count)

    def _expand_row(self, data: Any) -> Any:
        is_row = is_pandas(data, "Series") and self._row_converter.is_row(data)
        return {name: [cell] for name, cell in data.items()} if is_row else data

    @staticmethod
    def _find_kept_column(
        table: Table, indices: dict[str, int], column: str | int
    ) -> tuple[str, int]:
        """The name and index of a column. Without a header, training names are valid too."""
        if not table.has_names and column in indices:
            return str(column), indices[str(column)]
        index = table.find_index(column)
        return table.names[index], index

    def _join_labels(self, features: Any, y: Any, dialect: Dialect) -> pl.DataFrame:
        (columns, names), (labels, _) = to_columns(features), to_columns(y)
        check_lengths(columns, labels)
        target_names = self.schema.target.names
        if len(labels) != len(target_names):
            raise InputError(f"y must have {len(target_names)} column(s), got {len(labels)}")
        table = create_table(columns, names, dialect, SchemaHint(self.schema, is_predicting=True))
        indices = match_columns(self.schema, table, needs_target=False)
        named = dict(zip(table.names, columns, strict=True)) if names else {}
        named |= {name: columns[index] for name, index in indices.items()}
        return pl.DataFrame(named | dict(zip(target_names, labels, strict=True)))

    def _create_label_reader(
        self, table: Table, indices: dict[str, int], relabel: Mapping[str, str]
    ) -> Callable[[Batch], np.ndarray]:
        schema, parsers = self.schema, {}
        columns = {column.name: column for column in schema.columns}
        for name in schema.target.names:
            cell_format = create_prediction_format(table, indices[name], columns[name], schema)
            parsers[indices[name]] = LabelParser(schema.target, columns[name], cell_format, relabel)
        return lambda batch: np.stack(
            [batch.convert(index, parser.convert) for index, parser in parsers.items()], axis=1
        )

    def _read_batches(
        self, table: Table, indices: dict[str, int], verbatim_indices: Sequence[int]
    ) -> Iterator[tuple[Batch, Callable[[Batch], np.ndarray]]]:
        """Yield each batch, with a function that converts it or a subset of its rows."""
        parsers = {}
        for column in self.schema.features:
            index = indices[column.name]
            cell_format = create_prediction_format(table, index, column, self.schema)
            parsers[index] = ColumnParser(column, cell_format, self.dtype)

        empty_row_count = 0

        def parse(batch: Batch) -> np.ndarray:
            nonlocal empty_row_count
            columns = np.empty((len(parsers), len(batch.frame)), self.dtype)
            for out, (index, parser) in zip(columns, parsers.items(), strict=True):
                batch.convert(index, partial(parser.convert, out=out))
            if batch.is_last and not table.dialect.allow_unusable_columns:
                check_usable(self.schema, table, list(parsers.values()))
            values = stack_columns(list(columns), np.empty(columns.T.shape, self.dtype))
            if table.reader and all(parser.missing_count for parser in parsers.values()):
                empty_row_count += int(np.isnan(values).all(axis=1).sum())
            return values

        marks = {i: p.plain_decimal for i, p in parsers.items() if i not in verbatim_indices}
        for batch in table.read_batches(marks):
            yield batch, parse
        check_usable(self.schema, table, list(parsers.values()))  # the last batch may be empty
        notes = table.get_notes()
        if empty_row_count:
            notes.append(f"Kept {empty_row_count:,} row(s) in which every feature is missing.")
        for note in notes:
            logging.getLogger("mlp_accel").warning(note)


def create_no_labels_error(name: str, target_names: Sequence[str]) -> InputError:
    return InputError(
        f"no row of {name} has a label in {quote_all(target_names)}; "
        "fill it in, or train on another `target`"
    )
