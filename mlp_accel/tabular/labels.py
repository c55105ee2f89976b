"""Class labels, kept in the types in which the user gave them."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np

_TIME_SCALARS = (np.datetime64, np.timedelta64)
_STORABLE_TYPES = (str, int, float, datetime.date, datetime.time, *_TIME_SCALARS)


def normalize_label(label: Any) -> Any:
    """The label as a type that a model file can hold."""
    if isinstance(label, np.generic) and not isinstance(label, _TIME_SCALARS):
        label = label.item()
    return label if isinstance(label, _STORABLE_TYPES) else str(label)


def create_label_array(labels: Sequence[Any]) -> np.ndarray:
    """An array of the labels, with dtype object only if no other dtype holds them exactly."""
    types = set(map(type, labels))
    if types == {int}:  # NumPy would choose float64 for a mix of small and 64-bit integers
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(labels) and max(labels) <= np.iinfo(dtype).max:
                return np.array(labels, dtype)
    array = np.array(labels)
    is_exact = (len(types) == 1 and types != {int}) or array.tolist() == list(labels)
    return array if is_exact else np.array(labels, object)
