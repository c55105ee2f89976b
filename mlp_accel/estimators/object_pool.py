"""Reuse of predictors across the fits of a search. Planning one costs many small steps."""

from threading import Lock
from typing import Any, NamedTuple

MAX_OBJECT_COUNT = 64
MAX_PARAMETER_COUNT = 2**22  # of all idle objects except the most recent


class _Entry(NamedTuple):
    key_hash: int
    key: object
    value: Any
    parameter_count: int


class ObjectPool:
    """A thread-safe pool of idle objects. A pickle or a deep copy of it is empty."""

    def __init__(self, capacity: int = MAX_OBJECT_COUNT) -> None:
        self._capacity, self._lock = capacity, Lock()
        self._entries: list[_Entry] = []
        self._parameter_count = 0

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return ObjectPool, (self._capacity,)

    def acquire(self, key: object) -> Any:
        """Remove and return an object that was released under `key`, or return None."""
        key_hash = hash(key)
        with self._lock:
            for index, entry in enumerate(self._entries):
                if entry.key_hash == key_hash and entry.key == key:
                    return self._remove_entry(index)
        return None

    def release(self, key: object, value: Any, parameter_count: int) -> None:
        entry = _Entry(hash(key), key, value, parameter_count)
        with self._lock:
            while (
                len(self._entries) >= self._capacity or self._parameter_count > MAX_PARAMETER_COUNT
            ):
                self._remove_entry(0)
            self._entries.append(entry)
            self._parameter_count += parameter_count

    def _remove_entry(self, index: int) -> Any:
        entry = self._entries.pop(index)
        self._parameter_count -= entry.parameter_count
        return entry.value
