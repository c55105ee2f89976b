"""Reading a training table into a `Dataset`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from mlp_accel.errors import InputError

from .column_builder import ColumnBuilder
from .column_selection import ColumnSelection
from .dataset import Dataset
from .frames import check_lengths, get_index_levels, resolve_integer_labels, to_columns
from .hints import LayoutHint
from .label_builder import LabelBuilder, create_label_builders, finish_labels
from .matrix import check_table_memory, stack_columns
from .names import quote_all
from .options import Dialect, Roles
from .schema import FEATURE_KINDS, Column, Schema, Target
from .schema_reader import SchemaReader, create_no_labels_error
from .sources import create_table, open_table
from .table import Batch, Table
from .time_order import collect_dates, find_times
from .weight_reader import create_weight_reader


def read_dataset(
    data: Any,
    roles: Roles | None = None,
    dialect: Dialect | None = None,
    dtype: str = "float32",
    y: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> Dataset:
    """Read a table, infer its column types, and convert its labelled rows.

    Parameters
    ----------
    data : path, str, data frame, mapping or array
        See `open_table`. With `y`, it holds only the features.
    roles : Roles, optional
    dialect : Dialect, optional
    dtype : {"float32", "float64"}
        The type of `Dataset.values`.
    y : array-like, optional
        The labels, if they are not a column of `data`.
    sample_weight, groups : array-like of shape (rows,), optional
        A weight or a group key for each row, in place of `roles.weight` or `roles.group`.
        They require `y`.
    """
    roles, dialect = resolve_integer_labels(data, roles or Roles()), dialect or Dialect()
    index_levels = get_index_levels(data)
    if y is not None:
        extras = {"weight": sample_weight, "group": groups}
        table, roles, extra_count = _join_columns(data, y, extras, roles, dialect)
        return _build_dataset(table, roles, dtype, index_levels, extra_count)
    if sample_weight is not None or groups is not None:
        raise InputError("`sample_weight` and `groups` require y; name a column with `weight`")
    with open_table(data, dialect, create_roles_hint(roles)) as table:
        return _build_dataset(table, roles, dtype, index_levels, 0)


def read_validation_dataset(dataset: Dataset, data: Any, dialect: Dialect) -> Dataset:
    """Read a table, or a pair of features and labels, with the schema of `dataset`."""
    data, y = data if isinstance(data, tuple) else (data, None)
    reader = SchemaReader(dataset.schema, dataset.values.dtype.name)
    batches = reader.read_labelled(data, dialect, y, optional_weight=dataset.weight_name)
    values, labels, unlabelled_counts, weights = zip(*batches, strict=True)
    return Dataset(
        dataset.schema,
        np.concatenate(values),
        np.concatenate(labels),
        sum(unlabelled_counts),
        sample_weights=None if weights[0] is None else np.concatenate(weights),
    )


def create_roles_hint(roles: Roles) -> LayoutHint:
    return LayoutHint([name for name in map(str, roles.target) if not name.lstrip("-").isdigit()])


def _join_columns(
    features: Any, y: Any, extras: dict[str, Any], roles: Roles, dialect: Dialect
) -> tuple[Table, Roles, int]:
    """One table of the features, the labels and the `extras`, and the number of the latter."""
    if roles.target:
        raise InputError("pass the labels as y or name their column with `target`, not both")
    if isinstance(y, str):
        raise InputError(f"y must hold the labels; to name their column, pass `target={y!r}`")
    if isinstance(features, str | PathLike):
        raise InputError("with y, the features must be in memory; for a file, pass `target`")
    (columns, names), (labels, label_names) = to_columns(features), to_columns(y)
    check_lengths(columns, labels)
    if names is None:  # an array of numbers has no identifiers
        numeric = [i for i, cells in enumerate(columns, 1) if cells.dtype.is_numeric()]
        roles = replace(roles, numeric=(*numeric, *roles.numeric))
    if not (label_names and all(label_names)):
        label_names = [f"y{i + 1}" for i in range(len(labels))] if labels[1:] else ["y"]
    header = [*(names or [""] * len(columns)), *label_names]
    positions: dict[str, Any] = {"target": tuple(range(len(columns) + 1, len(header) + 1))}
    columns = columns + labels
    for role, values in extras.items():
        if values is not None:
            name = {"weight": "sample_weight", "group": "groups"}[role]
            extra = to_columns(values)[0]
            check_lengths(columns, extra, f"`{name}`")
            if len(extra) > 1 or getattr(roles, role) is not None:
                raise InputError(f"`{name}` must be one-dimensional, and excludes `{role}`")
            columns, header = columns + extra, [*header, name]
            positions[role] = len(header)
    table = create_table(columns, header, dialect, LayoutHint())
    table.header = header if names else None
    return table, replace(roles, **positions), len(positions) - 1


def _build_dataset(
    table: Table, roles: Roles, dtype: str, index_levels: dict[str, Any], extra_count: int
) -> Dataset:
    selection = ColumnSelection(table, roles, dtype)
    target_indices = selection.find_targets()
    targets = create_label_builders(table, target_indices, roles.task)
    targets[0].check_na()
    builders = [selection.get_builder(index) for index in range(len(table.names))]
    group_builder = selection.group_builder
    active = [builder for builder in (*builders, group_builder) if builder and builder.is_read]
    weight_index = None if roles.weight is None else table.find_index(roles.weight)
    read_weights = None if weight_index is None else create_weight_reader(table, weight_index)

    masks, row_numbers, weights, row_count = [], [], [], 0
    numeric_marks = {builder.index: builder.plain_decimal for builder in active}
    numeric_marks |= {target.index: target.plain_decimal for target in targets}
    if group_builder:  # float64 would merge long keys
        numeric_marks[group_builder.index] = None
    for batch in table.read_batches(numeric_marks):
        masks.append(~np.any([target.find_missing(batch) for target in targets], axis=0))
        batch = batch.filter(masks[-1])
        if len(batch.frame):
            _add_batch(batch, active, targets, dtype)
            row_numbers.append(batch.row_numbers)
            weights += [read_weights(batch)] if read_weights else []
            row_count += len(batch.frame)
            check_table_memory(table.name, row_count * len(active) * np.dtype(dtype).itemsize)
    if not row_count:
        raise create_no_labels_error(table.name, [target.name for target in targets])
    if weights and not any(chunk.any() for chunk in weights):
        raise InputError(f"every sample weight in {table.name} is zero; some must be positive")

    row_indices = np.flatnonzero(np.concatenate(masks))
    target_columns, target, labels = finish_labels(targets, roles.task)
    columns = {builder.index: builder.finish() for builder in builders}
    columns |= zip(target_indices, target_columns, strict=True)
    source_indices = np.concatenate(row_numbers) - 1
    index_levels = {name: level[source_indices] for name, level in index_levels.items()}
    groups = selection.finish_groups(builders, columns, index_levels)
    if groups and (key_index := groups.column_index) is not None:
        is_feature = group_builder and columns[key_index].kind in FEATURE_KINDS
        columns[key_index] = columns[key_index] if is_feature else Column(groups.name, "group")
    times = find_times(collect_dates(builders, columns, index_levels), roles)
    values = _assemble_values(_select_features(table, builders, columns), row_count, dtype)
    for _ in range(extra_count):
        del columns[max(columns)]
    return Dataset(
        _create_schema(table, columns, target, row_count),
        values,
        labels,
        unlabelled_count=table.row_count - row_count,
        notes=table.get_notes() + targets[0].describe_na(target, table.row_count > row_count),
        row_indices=row_indices,
        sample_weights=np.concatenate(weights) if weights else None,
        weight_name=None if weight_index is None else table.names[weight_index],
        group_codes=groups.codes if groups else None,
        group_name=groups.name if groups else None,
        times=times.days if times else None,
        time_name=times.name if times else None,
        split=roles.split,
    )


def _add_batch(
    batch: Batch, builders: Sequence[ColumnBuilder], targets: list[LabelBuilder], dtype: str
) -> None:
    for target in targets:
        target.add(batch)
    numeric = [builder for builder in builders if builder.column.kind in ("number", "date")]
    buffers = dict(zip(numeric, np.empty((len(numeric), len(batch.frame)), dtype), strict=True))
    for builder in builders:
        batch.convert(builder.index, partial(builder.add, out=buffers.get(builder)))


def _select_features(
    table: Table, builders: list[ColumnBuilder], columns: dict[int, Column]
) -> list[ColumnBuilder]:
    if not any(column.kind in FEATURE_KINDS for column in columns.values()):
        for builder in builders:  # x = 1, 2, 3, ... is a feature if there is no other
            if builder.is_row_number:
                columns[builder.index] = builder.column
    features = [builders[index] for index, c in columns.items() if c.kind in FEATURE_KINDS]
    if features:
        return features
    left_out = [f"{c.name} ({c.kind})" for c in columns.values() if c.kind != "target"]
    remedy = f"left out {quote_all(left_out)}; use `numeric` or `categorical`"
    raise InputError(
        f"{table.name} has no column to learn from: "
        + (remedy if left_out else "if it has several columns, pass `separator`")
    )


def _assemble_values(features: list[ColumnBuilder], row_count: int, dtype: str) -> np.ndarray:
    values, start = np.empty((row_count, len(features)), dtype), 0
    while features[0].chunks:  # each batch is freed once it is copied
        chunks = [builder.chunks.pop(0) for builder in features]
        stack_columns(chunks, values[start : (start := start + len(chunks[0]))])
    return values


def _create_schema(table: Table, columns: dict[int, Column], target: Target, rows: int) -> Schema:
    nonempty_indices = set(table.nonempty_indices)
    kept = [c for index, c in columns.items() if c.kind != "empty" or index in nonempty_indices]
    orders = {column.day_first for column in kept} - {None}
    marks = {column.decimal for column in kept if column.kind == "number"}
    return Schema(
        tuple(kept),
        target,
        has_header=bool(table.header),
        missing_tokens=table.dialect.missing,
        day_first=orders.pop() if len(orders) == 1 else None,
        decimal="," if marks == {","} else None if "," in marks else ".",
        row_count=rows,
    )
