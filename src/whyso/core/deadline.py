"""The time limit of one call, which model calls and estimators read from the context."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real

from whyso.core.errors import WhysoError

_MIN_SECONDS = 1e-9


class DeadlineError(WhysoError):
    """The timeout expired. An estimator that already has an estimate catches this and returns it."""


def require_timeout(timeout: object) -> None:
    """Raise `WhysoError` unless `timeout` is None or a positive number."""
    if timeout is None:
        return
    if isinstance(timeout, bool) or not isinstance(timeout, Real) or not float(timeout) > 0:
        raise WhysoError(f"timeout must be a positive number of seconds; got {timeout!r}.")


class Deadline:
    """Expires `timeout` seconds after its creation, or never for None."""

    def __init__(self, timeout: float | None) -> None:
        require_timeout(timeout)
        self.timeout = timeout
        self._end_time = math.inf if timeout is None else time.monotonic() + timeout

    @property
    def is_finite(self) -> bool:
        """Whether the deadline ever expires."""
        return self._end_time < math.inf

    def get_remaining_seconds(self) -> float:
        """Return the seconds until the deadline, or 0 if it has expired."""
        return max(0.0, self._end_time - time.monotonic())

    def take_fraction(self, fraction: float) -> "Deadline":
        """Return the deadline after `fraction` of the remaining time."""
        if not self.is_finite:
            return self
        return Deadline(max(_MIN_SECONDS, fraction * self.get_remaining_seconds()))

    def raise_if_expired(self) -> None:
        """Raise `DeadlineError` if no time remains."""
        if self.is_finite and not self.get_remaining_seconds():
            raise DeadlineError(
                f"timeout={self.timeout:g} expired before a first estimate was complete. "
                "Pass a longer timeout, or explain fewer rows or players."
            )


NO_DEADLINE = Deadline(None)
_active_deadline: ContextVar[Deadline] = ContextVar("deadline", default=NO_DEADLINE)


def get_deadline() -> Deadline:
    """Return the deadline that `apply_deadline` has set on this thread, or `NO_DEADLINE`."""
    return _active_deadline.get()


@contextmanager
def apply_deadline(deadline: Deadline) -> Iterator[None]:
    """Make `deadline` the result of `get_deadline` on this thread."""
    token = _active_deadline.set(deadline)
    try:
        yield
    finally:
        _active_deadline.reset(token)


class BatchPacer:
    """Sizes batches to end before the active deadline, since a model call cannot be interrupted."""

    def __init__(self) -> None:
        self._seconds_per_item = math.inf

    def iterate_batches(self, item_count: int, max_size: int) -> Iterator[slice]:
        """Yield consecutive slices of `range(item_count)`. The time between yields measures the speed."""
        deadline = get_deadline()
        start = 0
        while start < item_count:
            size = max_size
            if deadline.is_finite:
                affordable_size = deadline.get_remaining_seconds() / 2 / self._seconds_per_item
                size = int(min(max_size, max(1, affordable_size)))
            stop = min(start + size, item_count)
            start_time = time.monotonic()
            yield slice(start, stop)
            elapsed_seconds = max(time.monotonic() - start_time, _MIN_SECONDS)
            self._seconds_per_item = elapsed_seconds / (stop - start)
            start = stop
