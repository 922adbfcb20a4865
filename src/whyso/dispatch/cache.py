"""The cache in which engines keep what they prepare for a layout."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

from whyso.core.forks import PerProcess

T = TypeVar("T")

_MAX_ENTRIES = 8


class EngineCache:
    """A bounded cache that evicts its oldest entry first. It is empty after unpickling."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, object] = OrderedDict()
        self._lock = PerProcess(threading.Lock)

    def __reduce__(self) -> tuple[type["EngineCache"], tuple[()]]:
        return EngineCache, ()

    def get_or_create(self, key: Hashable, create: Callable[[], T]) -> T:
        """Return the value for `key`, which starts with the name of the engine and includes the layout."""
        value = self._entries.get(key)
        if value is None:
            value = self._store(key, create())
        return cast(T, value)

    def _store(self, key: Hashable, value: object) -> object:
        """Store `value` and return it, or return the value that another thread has stored meanwhile."""
        with self._lock.get():
            value = self._entries.setdefault(key, value)
            if len(self._entries) > _MAX_ENTRIES:
                self._entries.popitem(last=False)
        return value
