"""File output that leaves existing data intact after a failure or an interruption."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import BinaryIO

from mlp_accel.errors import InputError

type FilePath = str | os.PathLike[str]
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
COLUMNAR_SUFFIXES = (*PARQUET_SUFFIXES, ".arrow", ".feather", ".ipc")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STDIN, STDOUT, STDERR = 0, 1, 2
MAX_SYMLINK_DEPTH = 40

_temporary_paths: set[Path] = set()


def get_format_suffix(path: FilePath) -> str:
    """The lower-case suffix before any compression suffix: ".csv" for "a.CSV.gz"."""
    name = Path(Path(path).name.lower())
    return Path(name.stem).suffix if name.suffix in COMPRESSIONS else name.suffix


@contextmanager
def translate_os_errors(action: str, path: FilePath) -> Iterator[None]:
    """Raise an `OSError`, other than a broken pipe, as "cannot `action` `path`"."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = (error.strerror or str(error)).lower()
        remedy = "check the path" + " and the free space" * (action == "write")
        raise InputError(f"cannot {action} {path}: {reason}; {remedy}") from None


def check_writable(path: FilePath, other_paths: Iterable[FilePath | None] = ()) -> None:
    """Raise `InputError` if `atomic_write(path)` would fail, or replace one of `other_paths`.

    In `other_paths`, "-" is standard input, and a directory stands for its Parquet files.
    """
    with translate_os_errors("write", path):
        target = Path(path).resolve()
        if target.is_dir():
            raise InputError(f"{path} is a directory; give the name of a file")
        if _is_device(path):
            return
        if any(other and _replaces(path, other) for other in other_paths):
            raise InputError(f"{path} is also an input or another output; choose another name")
        if find_descriptor(path) is not None:
            return
        if not target.parent.exists():
            raise InputError(f"cannot write {path}: its directory does not exist; create it first")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only; choose another name")
        with remove_on_exit(_create_temporary_name(target)) as probe:
            probe.touch(exist_ok=False)


def is_same_file(first: FilePath | int, second: FilePath | int) -> bool:
    """Whether two paths or descriptors are one existing regular file, through any kind of link."""
    try:
        first_status, second_status = map(os.stat, (first, second))
    except OSError:
        return False
    return stat.S_ISREG(first_status.st_mode) and os.path.samestat(first_status, second_status)


def find_descriptor(path: FilePath) -> int | None:
    """The open descriptor that `path` denotes, as /dev/stdout and /dev/fd/3 do, or None."""
    link, descriptor_directory = Path(path), Path("/dev/fd").resolve()
    for _ in range(MAX_SYMLINK_DEPTH):
        if link.name.isdecimal() and link.parent.resolve() == descriptor_directory:
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return next((each for each in (STDOUT, STDERR) if is_same_file(path, each)), None)


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on success.

    A device, a pipe or an open descriptor is written in place, so `>> log` still appends.
    """
    with translate_os_errors("write", path):
        descriptor = find_descriptor(path)
        if descriptor is not None:
            with os.fdopen(os.dup(descriptor), "wb") as stream:
                yield stream
        elif _is_device(path):
            with Path(path).open("wb") as stream:
                yield stream
        else:
            target = Path(path).resolve()
            with remove_on_exit(_create_temporary_name(target)) as temporary_path:
                with temporary_path.open("xb") as stream:
                    if target.exists():
                        temporary_path.chmod(target.stat().st_mode)
                    yield stream
                    stream.flush()
                    os.fsync(stream.fileno())
                temporary_path.replace(target)


@contextmanager
def atomic_write_table(path: FilePath) -> Iterator[BinaryIO]:
    """`atomic_write`, with the compression that the suffix of `path` names."""
    with atomic_write(path) as stream:
        if compression := COMPRESSIONS.get(Path(path).suffix.lower()):
            with import_module(compression).open(stream, "wb") as compressed:
                yield compressed
        else:
            yield stream


@contextmanager
def reserve_unique_path(path: FilePath) -> Iterator[Path]:
    """Exclusively create the first free one of `name.ext`, `name-2.ext` and so on.

    The file is removed if the block fails.
    """
    preferred = candidate = Path(path)
    with translate_os_errors("write", path):
        for number in count(2):
            try:
                candidate.touch(exist_ok=False)
                break
            except FileExistsError:
                candidate = preferred.with_stem(f"{preferred.stem}-{number}")
    with remove_on_exit(candidate):
        yield candidate
        _temporary_paths.discard(candidate)


@contextmanager
def remove_on_exit(path: Path) -> Iterator[Path]:
    """Remove a file or directory when the block ends, or in `remove_temporary_paths`."""
    _temporary_paths.add(path)
    try:
        yield path
    finally:
        if path in _temporary_paths:
            _remove_temporary_path(path)


def remove_temporary_paths() -> None:
    """Clean up for a process that exits without unwinding its stack."""
    for path in list(_temporary_paths):
        _remove_temporary_path(path)


def _remove_temporary_path(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    _temporary_paths.discard(path)


def _replaces(path: FilePath, other: FilePath) -> bool:
    if other == "-":
        return is_same_file(path, STDIN)
    target, other = Path(path).resolve(), Path(other).expanduser().resolve()
    if other.is_dir() and target.exists():
        parts = (part for part in other.rglob("*") if part.suffix.lower() in PARQUET_SUFFIXES)
        return any(is_same_file(path, part) for part in parts)
    return target == other or is_same_file(path, other)


def _create_temporary_name(target: Path) -> Path:
    return target.with_name(f".{os.urandom(8).hex()}.partial")


def _is_device(path: FilePath) -> bool:
    return Path(path).is_char_device() or Path(path).is_fifo()
