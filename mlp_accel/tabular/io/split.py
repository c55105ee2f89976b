"""Writing a table as a training file and a test file, with its cells unchanged."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl

from mlp_accel.errors import InputError
from mlp_accel.tabular.copies import find_copies
from mlp_accel.tabular.splits import RowStructure
from mlp_accel.utils.files import (
    COLUMNAR_SUFFIXES,
    PARQUET_SUFFIXES,
    WORKBOOK_SUFFIXES,
    FilePath,
    atomic_write_table,
    get_format_suffix,
    remove_on_exit,
)
from mlp_accel.utils.random import create_random_state

from .column_builder import ColumnBuilder
from .column_selection import ColumnSelection
from .dataset_reader import create_roles_hint
from .label_builder import create_label_builders
from .matrix import check_table_memory
from .options import Dialect, Roles
from .schema import FEATURE_KINDS
from .sources import open_table
from .table import Batch, Table
from .time_order import collect_dates, find_times


class SplitResult(NamedTuple):
    row_counts: list[int]  # of the training file and the test file
    notes: list[str]  # sentences on how the rows were split, and which were left out


def split_table(
    data: Any, paths: Sequence[FilePath], size: float, seed: int, roles: Roles, dialect: Dialect
) -> SplitResult:
    """Partition the rows as `train` partitions them for validation.

    Parameters
    ----------
    data : path, str, data frame, mapping or array
        See `open_table`.
    paths : pair of paths
        The training file and the test file. The suffix decides the format.
    size : float
        The fraction of test rows if it is below 1, or else their number.
    seed : int
    roles : Roles
    dialect : Dialect
    """
    random = create_random_state(seed)
    suffixes = list(map(get_format_suffix, paths))
    for path, suffix in zip(paths, suffixes, strict=True):
        if suffix in WORKBOOK_SUFFIXES:
            raise InputError(f"cannot write the workbook {path}; end its name in .csv or .parquet")
    with ExitStack() as stack:
        table = stack.enter_context(open_table(data, dialect, create_roles_hint(roles)))
        collector = _StructureCollector(table, roles)
        # The batches are kept on disk, since standard input cannot be read twice.
        directory, batch_paths = stack.enter_context(remove_on_exit(Path(mkdtemp()))), []
        for index, batch in enumerate(table.read_batches()):
            collector.add(batch)
            batch_paths.append(directory / str(index))
            batch.frame.write_ipc(batch_paths[-1], compression="lz4")
        structure = collector.finish()
        is_train, is_test = structure.hold_out(size, random)
        if not (is_train | is_test).all():  # copies span the dates, but each row needs a file
            is_by_time = roles.split == "time"
            structure = (
                replace(structure, copy_codes=None) if is_by_time else structure.ignore_time()
            )
            is_test = structure.hold_out(size, random).is_test
        if is_test.all() or not is_test.any():
            raise InputError(f"{table.name} has too few independent rows or groups to split")
        for path, suffix, is_selected in zip(paths, suffixes, (~is_test, is_test), strict=True):
            stream = stack.enter_context(atomic_write_table(path))
            _write_rows(table, batch_paths, is_selected, stream, suffix)
    notes = [*table.get_notes(), *collector.notes, structure.describe()]
    return SplitResult([int((~is_test).sum()), int(is_test.sum())], notes)


class _StructureCollector:
    """Reads the labels, groups, times and copies of a table's rows.

    Unlike training, it keeps rows without a label, and skips a feature that has invalid cells.
    """

    def __init__(self, table: Table, roles: Roles) -> None:
        self._table, self._roles = table, roles
        self.notes: list[str] = []
        self._selection = ColumnSelection(table, roles, "float32")
        target_indices = self._selection.find_targets()
        self._target = create_label_builders(table, target_indices[:1], roles.task)[0]
        self._group = self._selection.group_builder
        self._builders: list[ColumnBuilder] = []
        for index in range(len(table.names)):
            try:
                builder = self._selection.get_builder(index)
                self._builders += [builder] * builder.is_read
            except InputError as error:
                self._report_skipped(error)

    def _report_skipped(self, error: InputError) -> None:
        self.notes.append(f"The split disregards a column that cannot be read: {error}.")

    def add(self, batch: Batch) -> None:
        self._target.add(batch)
        if self._group:
            batch.convert(self._group.index, self._group.add)
        for builder in list(self._builders):
            try:
                batch.convert(builder.index, builder.add)
            except InputError as error:
                self._builders.remove(builder)
                self._report_skipped(error)
        check_table_memory(self._table.name, 4 * self._table.row_count * len(self._builders))

    def finish(self) -> RowStructure:
        builders, roles = self._builders, self._roles
        _, classes, labels = self._target.finish()
        # Rows without a label are stratified like a class.
        labels = np.unique(labels, return_inverse=True)[1] if classes else labels[:, None]
        columns = {builder.index: builder.finish() for builder in builders}
        groups = self._selection.finish_groups(builders, columns)
        times = find_times(collect_dates(builders, columns), roles)
        days = times.days if times else None
        if roles.split == "time" and days is None:
            days = np.arange(len(labels), dtype=np.float64)
        # A split by both group and time would leave rows out of both files.
        if roles.split == "time" and groups:
            raise InputError('`group` and `split="time"` cannot both split a file; pass only one')
        features = [
            builder
            for builder in builders
            if columns[builder.index].kind in FEATURE_KINDS
            and not (groups and builder.index == groups.column_index)
        ]
        copy_codes = None
        if features:
            values = np.column_stack([np.concatenate(builder.chunks) for builder in features])
            is_category = [builder.column.kind == "category" for builder in features]
            copy_codes = find_copies(values, labels, is_category)
        return RowStructure(
            labels,
            group_codes=groups.codes if groups else None,
            times=None if groups else days,
            copy_codes=copy_codes,
            group_name=groups.name if groups else None,
            time_name=times.name if times else None,
        )


def _write_rows(
    table: Table, batch_paths: list[Path], is_selected: np.ndarray, stream: BinaryIO, suffix: str
) -> None:
    separator = "\t" if suffix == ".tsv" else (table.separator or ",").replace(" ", ",")
    is_columnar = suffix in COLUMNAR_SUFFIXES
    if table.header and not is_columnar:
        stream.write(_format_csv(pl.DataFrame([table.header], orient="row"), separator))
    frames, start = [], 0
    for path in batch_paths:
        frame = pl.read_ipc(path.read_bytes())
        frame = frame.filter(is_selected[start : (start := start + len(frame))])
        if is_columnar:
            frames.append(frame.rename(dict(zip(frame.columns, table.names, strict=True))))
        else:
            stream.write(_format_csv(frame, separator))
    if suffix in PARQUET_SUFFIXES:
        pl.concat(frames).write_parquet(stream)
    elif is_columnar:
        pl.concat(frames).write_ipc(stream)


def _format_csv(frame: pl.DataFrame, separator: str) -> bytes:
    frame = frame.with_columns(pl.col(pl.Duration).dt.to_string("iso"))
    try:
        return frame.write_csv(include_header=False, separator=separator).encode()
    except pl.exceptions.ComputeError:
        raise InputError("CSV cannot hold lists or bytes; end the file names in .parquet") from None
