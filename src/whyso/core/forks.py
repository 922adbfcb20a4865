"""State that a forked child must not inherit, such as a lock that another thread holds."""

import functools
import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class unlocked_cached_property(functools.cached_property[T]):  # noqa: N801 (a decorator)
    """A `cached_property` for getters that call a model. Python 3.11 holds one lock for all instances otherwise."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


class PerProcess(Generic[T]):
    """Holds one result of `create` per process."""

    def __init__(self, create: Callable[[], T]) -> None:
        self._create = create
        self._instances_by_pid: dict[int, T] = {}

    def get(self) -> T:
        """Return the instance of the current process, creating it on first use."""
        pid = os.getpid()
        if pid not in self._instances_by_pid:
            # `setdefault` is atomic, so racing threads get the same instance.
            self._instances_by_pid.setdefault(pid, self._create())
        return self._instances_by_pid[pid]
