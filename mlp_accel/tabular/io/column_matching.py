"""Finding a model's columns in a table, by name or by position."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from mlp_accel.errors import InputError

from .cell_formats import create_prediction_format
from .cells import CellError, CellFormat, has_scalar_cells, to_text
from .column_parser import ColumnParser
from .names import match_names, quote_all, quote_value
from .schema import FEATURE_KINDS, Column, Schema
from .table import Table
from .vocabulary import UNKNOWN_CODE

# A last cell that is empty in so many rows is a trailing separator, not a missing value.
MIN_TRAILING_ROWS = 10
MAX_INSPECTED_ROWS = 1000


def match_columns(schema: Schema, table: Table, needs_target: bool) -> dict[str, int]:
    """The index in `table` of each feature, and of each target if `needs_target`."""
    required = [column.name for column in schema.features]
    required += schema.target.names if needs_target else ()
    indices = {}
    if table.has_names:
        indices = match_names([column.name for column in schema.columns], table.names)
        if indices.keys() >= set(required):
            _check_duplicates(table, indices, required)
            return indices
    # If both sides have names they must agree; otherwise only the order can identify columns.
    if table.header is None or (not schema.has_header and len(indices) < 3):
        return _match_by_position(schema, table, required, needs_target)
    absent = [name for name in required if name not in indices]
    raise InputError(
        f"{table.name} lacks the column{'s' * (len(absent) > 1)} {quote_all(absent)}; "
        "give the columns of the model's training table"
    )


def _check_duplicates(table: Table, indices: dict[str, int], required: list[str]) -> None:
    header, frame = table.header or [], table.sample.frame
    if len(set(header)) == len(header):
        return
    matched = set(indices.values())
    required_indices = {header[indices[name]]: indices[name] for name in required}
    for index, name in enumerate(header):
        is_duplicate = name and index not in matched and name in required_indices
        if is_duplicate and not frame[:, index].equals(frame[:, required_indices[name]]):
            raise InputError(
                f"{table.name} has different columns named {quote_value(name)}; remove one"
            )


def _match_by_position(
    schema: Schema, table: Table, required: list[str], needs_target: bool
) -> dict[str, int]:
    """The training columns in order, possibly without the label, the unused columns, or both."""
    used = [column for column in schema.columns if column.kind in (*FEATURE_KINDS, "target")]
    layouts = []
    for columns in schema.columns, used:
        layouts.append(list(columns))
        layouts += [] if needs_target else [[c for c in columns if c.kind != "target"]]
    all_indices = list(range(len(table.names)))
    views = [all_indices[: table.width], all_indices, table.nonempty_indices]
    candidates = list(_pair_layouts(layouts, views))
    if not candidates:
        raise InputError(
            f"{table.name} has {table.width} column(s), but the model needs {len(schema.columns)}, "
            f"or {len(schema.columns) - len(schema.target.names)} without the label"
            f"{' (which evaluation needs)' * needs_target}; give the columns of its training table"
        )

    def get_required(candidate: dict[str, int]) -> tuple[int, ...]:
        return tuple(candidate[name] for name in required)

    if len(set(map(get_required, candidates))) == 1:
        return candidates[0]
    if len(table.sample.frame) >= MIN_TRAILING_ROWS:
        candidates = list(_pair_layouts(layouts, views[:1])) or candidates
    plausible = [each for each in candidates if _is_plausible(schema, table, each)]
    has_trailing_separator = len(set(map(len, plausible))) > 1
    # A model that stores no ranges cannot reject a layout, and prefers all columns to the label.
    is_unique = len(set(map(get_required, plausible))) == 1
    if plausible and (is_unique or not (schema.row_count or has_trailing_separator)):
        return plausible[0]
    readings = " or ".join(quote_all(list(each), 6) for each in (plausible or candidates)[:2])
    raise InputError(f"the columns of {table.name} may be {readings}; add a header")


def _pair_layouts(layouts: list[list[Column]], views: list[list[int]]) -> Iterator[dict[str, int]]:
    for view in views:
        for layout in layouts:
            if len(layout) == len(view):
                yield {column.name: index for column, index in zip(layout, view, strict=True)}


def _is_plausible(schema: Schema, table: Table, indices: dict[str, int]) -> bool:
    """Whether each column of the table resembles the training column that it is matched to."""
    for column in schema.columns:
        if column.name in indices:
            index = indices[column.name]
            cells = table.sample.frame.to_series(index).head(MAX_INSPECTED_ROWS)
            cell_format = create_prediction_format(table, index, column, schema)
            try:
                if has_scalar_cells(cells) and not _resembles(cells, column, schema, cell_format):
                    return False
            except CellError:
                return False
    return True


def _resembles(cells: pl.Series, column: Column, schema: Schema, cell_format: CellFormat) -> bool:
    text = to_text(cells, cell_format).drop_nulls()
    if not len(text):
        return True
    if column.kind in ("identifier", "group", "text"):
        numbers = text.cast(pl.Float64, strict=False).drop_nulls()
        repeats = column.kind == "identifier" and text.n_unique() < len(text) / 5
        return not repeats and not (numbers % 1 != 0).any()
    if column.kind == "target" and schema.target.classes:
        return any(schema.target.vocabulary.get_code(cell) != UNKNOWN_CODE for cell in text)
    if column.kind not in (*FEATURE_KINDS, "target"):
        return True
    values = ColumnParser(column, cell_format, "float64").parse(cells)
    values = values[~np.isnan(values)]
    if column.kind == "category":  # a few cells of text may all be new categories
        is_text = text.cast(pl.Float64, strict=False).has_nulls()
        return bool((values != UNKNOWN_CODE).any()) or (is_text and len(text) < MIN_TRAILING_ROWS)
    if column.kind == "date" or column.minimum is None or column.maximum is None:
        return True
    margin = (column.maximum - column.minimum) / 2
    is_near = (values >= column.minimum - margin) & (values <= column.maximum + margin)
    return bool(is_near.sum() >= len(values) / 2)
