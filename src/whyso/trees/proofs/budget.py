"""The limit on the work or the time of a proof."""

import math
import time

from whyso.core.errors import BudgetExhaustedError
from whyso.core.workers import raise_if_cancelled

DEFAULT_WORK = 300_000_000  # about ten seconds


class WorkBudget:
    """Counts seconds if there is a `timeout`, and otherwise work, so that results do not depend on the machine."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._start_time = time.monotonic()
        self._work = 0

    @property
    def used_fraction(self) -> float:
        """The fraction of the budget that has been used."""
        if self._timeout is None:
            return self._work / DEFAULT_WORK
        return (time.monotonic() - self._start_time) / self._timeout

    @property
    def remaining_seconds(self) -> float:
        """The time until the timeout, which is infinite without one."""
        if self._timeout is None:
            return math.inf
        return max(0.0, self._timeout * (1 - self.used_fraction))

    def record_work(self, work: int) -> None:
        """Count `work`, and raise `BudgetExhaustedError` if the budget is exhausted."""
        raise_if_cancelled()
        self._work += work
        if self.used_fraction >= 1:
            raise BudgetExhaustedError
