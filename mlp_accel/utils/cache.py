from collections.abc import Callable
from threading import Lock
from typing import Any


class SharedCache:
    """A thread-safe LRU cache that computes each value once. A pickled copy starts empty."""

    def __init__(self, capacity: int = 2) -> None:
        self._capacity = capacity
        self._lock = Lock()
        self._entries: dict[object, tuple[Lock, list[Any]]] = {}

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return SharedCache, (self._capacity,)

    def get[Value](self, key: object, create: Callable[[], Value]) -> Value:
        with self._lock:
            lock, slot = self._entries[key] = self._entries.pop(key, (Lock(), []))
            if len(self._entries) > self._capacity:
                del self._entries[next(iter(self._entries))]
        with lock:
            if not slot:
                slot.append(create())
        return slot[0]
