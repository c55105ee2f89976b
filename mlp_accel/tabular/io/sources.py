"""Opening a file, a directory, standard input or an in-memory table as a `Table`."""

import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import polars as pl

from mlp_accel.errors import InputError, MlpAccelError
from mlp_accel.utils.files import COMPRESSIONS, translate_os_errors

from .builtin import BUILTIN
from .delimited import DelimitedReader, ParsedRows
from .extension_types import unwrap_extensions
from .fork_check import check_not_forked
from .frames import to_columns
from .hints import LayoutHint
from .options import Dialect
from .table import Table, check_width
from .workbook import read_workbook

BATCH_CELLS = 2**21
MIN_BATCH_ROWS = 500
MEMORY_TABLE_NAME = "the table"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COLUMNAR_SIGNATURES = (b"PAR1", b"ARROW1\0", b"\xff\xff\xff\xff")


@contextmanager
def open_table(data: Any, dialect: Dialect, hint: LayoutHint | None = None) -> Iterator[Table]:
    """Open a table for reading.

    Parameters
    ----------
    data : path, str, data frame, mapping or array
        A string may also be "-" for standard input, or the name of a built-in table.
    dialect : Dialect
    hint : LayoutHint, optional
        What is known about the table's columns.
    """
    hint = hint or LayoutHint()
    if isinstance(data, str | os.PathLike):
        check_not_forked()
        with ExitStack() as stack:
            yield _open_path(os.fspath(data), dialect, hint, stack)
    else:
        yield create_table(*to_columns(data), dialect, hint)


def create_table(
    columns: list[pl.Series], names: list[str] | None, dialect: Dialect, hint: LayoutHint
) -> Table:
    check_width(MEMORY_TABLE_NAME, len(columns))
    frame = pl.DataFrame([cells.alias(str(index)) for index, cells in enumerate(columns)])
    slices = frame.iter_slices(_get_batch_rows(frame.width))
    return Table(MEMORY_TABLE_NAME, names, _number_rows(slices, len(frame)), dialect, hint)


def _get_batch_rows(column_count: int) -> int:
    return max(BATCH_CELLS // max(column_count, 1), MIN_BATCH_ROWS)


def _number_rows(frames: Iterable[pl.DataFrame], row_count: int) -> Iterator[ParsedRows]:
    start = 0
    for frame in frames:
        if len(frame):
            stop = start + len(frame)
            yield ParsedRows(
                unwrap_extensions(frame), np.arange(start + 1, stop + 1), stop == row_count
            )
            start = stop


def _open_path(path: str, dialect: Dialect, hint: LayoutHint, stack: ExitStack) -> Table:
    name = "standard input" if path == "-" else path
    file = Path(path).expanduser()
    with _translate_read_errors(name, dialect):
        if path in BUILTIN and not file.is_file():
            file = BUILTIN[path]
        if path != "-" and file.is_dir():
            return _open_lazy_frame(_scan_directory(file), name, dialect, hint)
        stream: Any = sys.stdin.buffer if path == "-" else stack.enter_context(file.open("rb"))
        compression = COMPRESSIONS.get(file.suffix.lower())
        if compression:
            stream = stack.enter_context(import_module(compression).open(stream))
        stream = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
        signature = stream.peek(8)[:8]
        if signature.startswith(_WORKBOOK_SIGNATURES):
            text, decimal = read_workbook(stream.read(), name, dialect.sheet, hint.notes)
            dialect = replace(dialect, separator=",", decimal=decimal or dialect.decimal)
            return _open_text(io.StringIO(text), name, dialect, hint)
        is_seekable = path != "-" and file.is_file() and not compression
        is_binary = not signature.decode("latin-1").isprintable()
        if is_binary and signature.startswith(_COLUMNAR_SIGNATURES):
            source = file if is_seekable else stream.read()
            table = _open_lazy_frame(_scan_columnar(signature, source), name, dialect, hint)
            if signature.startswith(b"PAR1"):
                metadata = json.loads(pl.read_parquet_metadata(source).get("pandas", "{}"))
                table.index_names = metadata.get("index_columns", [])
            return table
        decoded = io.TextIOWrapper(stream, dialect.encoding)
        stack.callback(decoded.detach)
        return _open_text(decoded, name, dialect, hint)


def _open_text(stream: TextIO, name: str, dialect: Dialect, hint: LayoutHint) -> Table:
    reader = DelimitedReader(stream, name, dialect, hint)
    blocks = _translate_block_errors(reader.read_blocks(), name, dialect)
    return Table(name, reader.layout.header, blocks, dialect, hint, reader)


def _scan_columnar(signature: bytes, source: Path | bytes) -> pl.LazyFrame:
    if signature.startswith(b"PAR1"):
        return pl.scan_parquet(source, glob=False, hive_partitioning=False)
    if signature.startswith(b"ARROW1"):
        return pl.scan_ipc(source, glob=False, hive_partitioning=False)
    return pl.read_ipc_stream(source).lazy()


def _scan_directory(directory: Path) -> pl.LazyFrame:
    """All Parquet files in natural order, with the columns that `key=value` directories give."""
    files = [
        file
        for file in directory.rglob("*")
        if file.suffix.lower() in (".parquet", ".parq", ".pq")
        and file.is_file()
        and not any(part[0] in "._" for part in file.relative_to(directory).parts)
    ]
    if not files:
        raise InputError(f"the directory {directory} has no .parquet file; give a table's path")
    files.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))
    parts = files[0].parent.relative_to(directory).parts
    keys = [part.partition("=")[0] for part in parts if "=" in part]
    frame = pl.scan_parquet(files, glob=False, hive_partitioning=bool(keys))
    # The keys come first, so that the files' last column is still the default target.
    names = frame.collect_schema().names()
    return frame.select(pl.nth(sorted(range(len(names)), key=lambda i: names[i] not in keys)))


def _open_lazy_frame(frame: pl.LazyFrame, name: str, dialect: Dialect, hint: LayoutHint) -> Table:
    names = frame.collect_schema().names()
    check_width(name, len(names))
    row_count, batch_rows = frame.select(pl.len()).collect().item(), _get_batch_rows(len(names))
    # Slicing would decode a large row group again for each batch.
    is_small = row_count <= batch_rows
    frames = [frame.collect()] if is_small else frame.collect_batches(chunk_size=batch_rows)
    blocks = _translate_block_errors(_number_rows(frames, row_count), name, dialect)
    return Table(name, names, blocks, dialect, hint)


def _translate_block_errors(
    blocks: Iterator[ParsedRows], name: str, dialect: Dialect
) -> Iterator[ParsedRows]:
    with _translate_read_errors(name, dialect):
        yield from blocks


@contextmanager
def _translate_read_errors(name: str, dialect: Dialect) -> Iterator[None]:
    try:
        with translate_os_errors("read", name):
            yield
    except UnicodeError:
        raise InputError(
            f"{name} is not {dialect.encoding.removesuffix('-sig')} text; save it as UTF-8, or "
            "pass `encoding` (Windows often writes cp1252 or utf-16)"
        ) from None
    except (MlpAccelError, MemoryError):
        raise
    except Exception as error:  # polars and each decompressor have their own exception types
        reason = str(error).partition("\n")[0]
        raise InputError(f"cannot read {name} ({reason}); check that it is a valid table") from None
