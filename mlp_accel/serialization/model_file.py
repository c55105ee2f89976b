"""Writes a model's document as safetensors or JSON, and reads and verifies it."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from mlp_accel.errors import InputError
from mlp_accel.utils.files import (
    COLUMNAR_SUFFIXES,
    WORKBOOK_SUFFIXES,
    FilePath,
    atomic_write,
    get_format_suffix,
    translate_os_errors,
)

from .codecs import UnsupportedModelError
from .migrations import upgrade_format1_file
from .version import FORMAT_VERSION, check_format_version

FORMAT_NAME = "mlp_accel"
# Omitting the timings makes the same training produce the same file.
UNSAVED_SUMMARY_KEYS = ("train_seconds", "us_per_iteration", "seconds")
# safetensors limits its header to 100 MB, and escaping can double the length of the text.
MAX_METADATA_BYTES = 2**24
TABLE_SUFFIXES = (".csv", ".tsv", *COLUMNAR_SUFFIXES, *WORKBOOK_SUFFIXES)


def check_model_path(path: FilePath) -> None:
    """Reject a name that denotes a table, since writing a model there could replace the data."""
    if any(get_format_suffix(name) in TABLE_SUFFIXES for name in (path, Path(path).resolve())):
        raise InputError(
            f"{path} is the name of a table, not of a model; end it in .safetensors, .json or .onnx"
        )


def write_model_file(document: dict[str, Any], path: FilePath) -> None:
    header = {"format": FORMAT_NAME, "format_version": FORMAT_VERSION}
    summary = {k: v for k, v in document["summary"].items() if k not in UNSAVED_SUMMARY_KEYS}
    metadata = {**header, **document, "summary": summary}
    # safetensors writes wrong values for an array that is not contiguous.
    tensors = {name: np.ascontiguousarray(array) for name, array in metadata.pop("tensors").items()}
    metadata = json.loads(json.dumps(metadata, default=_convert_to_json))  # as a reader sees it
    metadata["checksum"] = compute_checksum({**metadata, "tensors": tensors})
    if Path(path).suffix.lower() == ".json":
        metadata["tensors"] = {name: tensor.tolist() for name, tensor in tensors.items()}
        content = json.dumps(metadata).encode() + b"\n"
    else:
        text = json.dumps(metadata)
        if len(text) > MAX_METADATA_BYTES:
            tensors["document"], text = np.frombuffer(text.encode(), np.uint8), json.dumps(header)
        content = safetensors.numpy.save(tensors, {FORMAT_NAME: text})
    with atomic_write(path) as stream:
        stream.write(content)


def read_model_file(path: FilePath) -> dict[str, Any]:
    """The document of a model file of any supported version, verified, in the current format."""
    document = read_document(path)
    if isinstance(document.get("params"), list):
        raise InputError(
            f"{path} is a model of the original trainer, which has no scaler; convert it with "
            f"`mlp-accel import {path} --scale-from TRAIN.csv --output MODEL`"
        )
    version = document.get("format_version")
    if document.get("format") != FORMAT_NAME or type(version) is not int or version < 1:
        raise _create_corrupt_file_error(path)
    check_format_version(version, str(path))
    with translate_decoding_errors(path):
        if version == 1:
            return upgrade_format1_file(document)
        if document.pop("checksum") != compute_checksum(document):
            raise ValueError("checksum mismatch")
    return document


def read_document(path: FilePath) -> dict[str, Any]:
    """The unverified content of a safetensors or JSON file, with the arrays under "tensors"."""
    with translate_os_errors("read", path), Path(path).open("rb") as stream:
        start = stream.read(9)
        if start[:1] == b"\x08" and start[2:4] == b"\x12\x09":  # an IR version, then a producer
            raise InputError(f"{path} is an ONNX export; open it with an ONNX runtime")
        with translate_decoding_errors(path):
            if start[7:9] != b"\0{":  # the top byte of the header's length, then the header
                return {**json.loads(start + stream.read())}
            with safetensors.safe_open(path, "numpy") as file:
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                text = file.metadata()[FORMAT_NAME]
            if "document" in tensors:
                text = tensors.pop("document").tobytes()
            return {**json.loads(text), "tensors": tensors}


def compute_checksum(document: dict[str, Any]) -> int:
    """The CRC-32 of all metadata and tensors. It is the same for both forms of the file."""
    metadata = dict(document)
    tensors = metadata.pop("tensors")
    checksum = zlib.crc32(json.dumps(metadata, sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(np.asarray(tensors[name], "<f8").ravel().data, checksum)
    return checksum


@contextmanager
def translate_decoding_errors(path: FilePath) -> Iterator[None]:
    """Report any failure to interpret the content of `path` as a corrupt file."""
    try:
        yield
    except UnsupportedModelError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        safetensors.SafetensorError,
    ) as error:
        raise _create_corrupt_file_error(path) from error


def _create_corrupt_file_error(path: FilePath) -> InputError:
    if get_format_suffix(path) in TABLE_SUFFIXES:
        return InputError(f"{path} is a table, not a model file; give the model before the table")
    return InputError(f"{path} is corrupt or is not a model file; copy it again, or train again")


def _convert_to_json(value: Any) -> Any:
    """A JSON value for an entry of the summary that has none, such as a NumPy number."""
    is_numeric = isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biuf"
    return value.tolist() if is_numeric else str(value)
