"""A cache that is bounded by the size of its values."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from whyso.core.forks import PerProcess

T = TypeVar("T")


class SizeBoundedCache(Generic[T]):
    """Evicts the least recently used values while their total size exceeds `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._lock = PerProcess(threading.Lock)

    def get_or_create(self, key: Hashable, create: Callable[[], T], byte_count: int) -> T:
        """Return the value for `key`. On a miss, store the result of `create`, whose size is `byte_count`."""
        with self._lock.get():
            if key not in self._entries:
                self._entries[key] = create(), byte_count
                while len(self._entries) > 1 and self._count_bytes() > self.max_bytes:
                    self._entries.popitem(last=False)
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def _count_bytes(self) -> int:
        return sum(byte_count for _, byte_count in self._entries.values())
