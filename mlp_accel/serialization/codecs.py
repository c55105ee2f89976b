"""Converters between objects and JSON values. Decoding checks the type of every value."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.errors import InputError


class UnsupportedModelError(InputError):
    """The file is intact but cannot be used here; the message says why."""


class Codec(NamedTuple):
    """`decode` raises `TypeError`, `ValueError` or `LookupError` for an invalid JSON value."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def require_type(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError(f"expected {types[0].__name__}, got {type(value).__name__}")
    return value


BOOLEAN = Codec(bool, lambda value: require_type(value, bool))
INTEGER = Codec(int, lambda value: require_type(value, int))
FLOAT = Codec(float, lambda value: float(require_type(value, float, int)))
STRING = Codec(str, lambda value: require_type(value, str))


def optional(codec: Codec) -> Codec:
    return Codec(
        lambda value: None if value is None else codec.encode(value),
        lambda value: None if value is None else codec.decode(value),
    )


def tuple_of(codec: Codec) -> Codec:
    return Codec(
        lambda values: list(map(codec.encode, values)),
        lambda values: tuple(map(codec.decode, require_type(values, list))),
    )


def record_of(cls: type, fields: Mapping[str, Codec | tuple[str, Codec]]) -> Codec:
    """A JSON object with the keys of `fields`; an absent key takes the constructor's default.

    The keys are part of the file format. If an attribute has another name than its key, the
    key maps to `(attribute, codec)`.
    """
    entries = {
        key: (key, field) if isinstance(field, Codec) else field for key, field in fields.items()
    }

    def encode(record: Any) -> dict[str, Any]:
        return {key: codec.encode(getattr(record, name)) for key, (name, codec) in entries.items()}

    def decode(values: Any) -> Any:
        arguments = {}
        for key, value in require_type(values, dict).items():
            name, codec = entries[key]
            arguments[name] = codec.decode(value)
        return cls(**arguments)

    return Codec(encode, decode)


def union_of(variants: Mapping[str, tuple[type, Mapping[str, Any]]]) -> Codec:
    """One of several records, identified by the key "type"."""
    codecs = {tag: record_of(*variant) for tag, variant in variants.items()}
    tags = {cls: tag for tag, (cls, _) in variants.items()}

    def encode(record: Any) -> dict[str, Any]:
        tag = tags[type(record)]
        return {"type": tag, **codecs[tag].encode(record)}

    def decode(values: Any) -> Any:
        fields = dict(require_type(values, dict))
        return codecs[fields.pop("type")].decode(fields)

    return Codec(encode, decode)


_ISO_TYPES: dict[str, Any] = {  # `datetime` is a subclass of `date`, so it comes first
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
}


def _encode_label(label: Any) -> Any:
    if isinstance(label, np.datetime64 | np.timedelta64):
        return {"type": str(label.dtype), "value": int(label.astype(np.int64))}
    for tag, cls in _ISO_TYPES.items():
        if isinstance(label, cls):
            return {"type": tag, "value": label.isoformat()}
    return label.item() if isinstance(label, np.generic) else label


def _decode_label(label: Any) -> Any:
    if type(label) is not dict:
        return require_type(label, str, int, float, bool)
    if label["type"] in _ISO_TYPES:
        return _ISO_TYPES[label["type"]].fromisoformat(label["value"])
    if not require_type(label["type"], str).startswith(("datetime64", "timedelta64")):
        raise ValueError(f"unknown label type {label['type']!r}")
    return np.int64(require_type(label["value"], int)).view(label["type"])


LABEL = Codec(_encode_label, _decode_label)
