"""Batch sizes that follow a device's free memory, and halve when it runs out."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from whyso.core.backends import HOST, Backend, TorchBackend
from whyso.core.deadline import get_deadline
from whyso.core.errors import WhysoError
from whyso.core.workers import raise_if_cancelled

T = TypeVar("T")
_MAX_GROWTH = 16  # from one batch to the next
_OUT_OF_MEMORY = re.compile("out of memory|_STATUS_ALLOC_FAILED", re.IGNORECASE)


class DeviceMemoryError(WhysoError):
    """The smallest possible batch does not fit in the device's memory."""

    def __str__(self) -> str:
        return f"The device ran out of memory on a batch of 1 input: {self.args[0]}"


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether PyTorch, CuPy or a CUDA library raised `error` because an allocation failed."""
    if type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))


def floor_power_of_two(number: float) -> int:
    """Return the largest power of two that is at most `number`, or 1."""
    return 1 << (max(1, int(number)).bit_length() - 1)


@dataclass(eq=False)
class BatchLimit:
    """A batch has at most `size` units, such as cells or tokens, but at least one item.

    On a `TorchBackend`, each full batch is measured, and `size` moves towards what allocates half of the free memory,
    up to `max_size`. An out-of-memory error halves both, for all later batches.
    """

    size: int
    max_size: int = 0
    backend: Backend = HOST

    def run_batches(
        self, function: Callable[[slice], T], item_count: int, item_size: int = 1
    ) -> Iterator[tuple[slice, T]]:
        """Yield consecutive slices of `range(item_count)`, each with the result of `function` for it."""
        start = 0
        while start < item_count:
            raise_if_cancelled()
            get_deadline().raise_if_expired()
            capacity = max(1, self.size // item_size)
            batch = slice(start, min(start + capacity, item_count))
            length = batch.stop - start
            try:
                result = self._run_and_resize(function, batch, item_size) if length == capacity else function(batch)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if length == 1:
                    raise DeviceMemoryError(str(error)) from error
                self.max_size = length // 2 * item_size
                self.size = self.max_size
                continue
            yield batch, result
            start = batch.stop

    def _run_and_resize(self, function: Callable[[slice], T], batch: slice, item_size: int) -> T:
        backend = self.backend
        if not isinstance(backend, TorchBackend):
            return function(batch)
        # The sum of all allocations bounds their peak. Reading the peak would mean resetting the caller's statistics.
        allocated_before = backend.count_allocated_bytes()
        result = function(batch)
        allocated = max(1, backend.count_allocated_bytes() - allocated_before)
        growth = min(_MAX_GROWTH, backend.get_free_bytes() / 2 / allocated)
        # Few distinct sizes, because cuDNN plans its kernels for each.
        capacity = floor_power_of_two(min(growth * (batch.stop - batch.start), self.max_size // item_size))
        self.size = capacity * item_size
        return result
