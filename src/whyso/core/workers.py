"""Runs tasks on a thread pool, with cancellation and a progress bar."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from threading import Event
from typing import Literal, TypeVar

from whyso.core.blas import release_openmp_threads
from whyso.core.devices import Device
from whyso.core.errors import require_choice, require_count

Progress = bool | Literal["auto"]
ProgressCallback = Callable[[int], object]  # receives the number of newly completed units
T = TypeVar("T")

_AUTO_PROGRESS_DELAY_SECONDS = 2
_row_callback: ContextVar[ProgressCallback | None] = ContextVar("row_callback", default=None)
_cancel_event: ContextVar[Event | None] = ContextVar("cancel_event", default=None)  # only within `Workers.map`

# Registered on import: a parent may fit a booster and fork before it creates an explainer.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=release_openmp_threads)


def raise_if_cancelled() -> None:
    """Raise `CancelledError` after Ctrl-C or an error in another task. Long tasks call this periodically."""
    cancel_event = _cancel_event.get()
    if cancel_event and cancel_event.is_set():
        raise CancelledError


@dataclass(frozen=True)
class Workers:
    """The execution settings of an explainer.

    Attributes
    ----------
    threads : int or None
        The size of the thread pool. None uses every available core.
    progress : bool or "auto"
        Whether to show a progress bar. "auto" shows one in a terminal or notebook, after two seconds.
    device : {"auto", "cpu", "cuda"}
        The device that runs the tree kernels. "auto" is the device that holds the data.
    """

    threads: int | None = None
    progress: Progress = "auto"
    device: Device = "auto"

    def __post_init__(self) -> None:
        if self.threads is not None:
            require_count("threads", self.threads)
        require_choice("progress", self.progress, (True, False, "auto"))
        require_choice("device", self.device, ("auto", "cpu", "cuda"))

    @property
    def thread_count(self) -> int:
        """The number of threads to use."""
        if self.threads is not None:
            return self.threads
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1

    def map(self, function: Callable[[slice], T], chunks: Sequence[slice], unit: str = "row") -> list[T]:
        """Return the result of `function` for each of the consecutive `chunks`, in order.

        The pool exists only during this call, so a forked child never inherits one.
        """
        if len(chunks) <= 1 and self.progress is not True and not _row_callback.get():
            return [function(chunk) for chunk in chunks]
        cancel_event = Event()

        def run_task(chunk: slice) -> T:
            token = _cancel_event.set(cancel_event)
            try:
                return function(chunk)
            finally:
                _cancel_event.reset(token)

        total = chunks[-1].stop if chunks else 0
        is_parallel = min(self.thread_count, len(chunks)) > 1
        results = []
        pool = ThreadPoolExecutor(self.thread_count)
        try:
            with self.track_progress(total, unit) as advance:
                task_results = pool.map(run_task, chunks) if is_parallel else map(run_task, chunks)
                for chunk, result in zip(chunks, task_results):
                    results.append(result)
                    advance(chunk.stop - chunk.start)
        finally:
            cancel_event.set()
            pool.shutdown(cancel_futures=True)
        return results

    @contextmanager
    def share_progress_bar(self, row_count: int) -> Iterator[None]:
        """Show a single progress bar for the rows of all calls within the context."""
        with self.track_progress(row_count, "row") as advance, self.redirect_progress(advance):
            yield

    @contextmanager
    def redirect_progress(self, advance: ProgressCallback) -> Iterator[None]:
        """Report completed rows to `advance` within the context, instead of to new progress bars."""
        token = _row_callback.set(advance)
        try:
            yield
        finally:
            _row_callback.reset(token)

    @contextmanager
    def track_progress(self, total: int | None, unit: str) -> Iterator[ProgressCallback]:
        """Yield a callback that advances a progress bar of `total` units, if one is to be shown."""
        row_callback = _row_callback.get()
        if row_callback and unit == "row":
            yield row_callback
            return
        is_within_task = _cancel_event.get() is not None  # the enclosing `map` already has a bar
        is_enabled = _is_interactive() if self.progress == "auto" else self.progress
        if is_within_task or not is_enabled:
            yield lambda completed_count: None
            return
        from tqdm import tqdm

        delay = _AUTO_PROGRESS_DELAY_SECONDS if self.progress == "auto" else 0
        with tqdm(total=total, unit=unit, delay=delay, leave=False) as progress_bar:
            yield progress_bar.update


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
