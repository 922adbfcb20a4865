"""Controls the thread pools of BLAS and OpenMP. This is the only module that uses threadpoolctl's internals."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import LibController

_OMP_PAUSE_SOFT = 1


class _BlasThreadLimiter:
    """A reference-counted limit of one thread. The setting is process-wide, so the last holder restores it."""

    def __init__(self) -> None:
        self.lock = Lock()
        self._holder_count = 0
        self._original_thread_counts: list[int] = []

    def acquire(self, libraries: list[LibController]) -> None:
        with self.lock:
            if not self._holder_count:
                self._original_thread_counts = [library.get_num_threads() for library in libraries]
            self._holder_count += 1
            for library in libraries:
                _set_thread_count(library, 1)

    def release(self, libraries: list[LibController]) -> None:
        with self.lock:
            self._holder_count -= 1
            if not self._holder_count:
                for library, thread_count in zip(libraries, self._original_thread_counts):
                    _set_thread_count(library, thread_count)


@cache
def _find_blas_libraries() -> list[LibController]:
    import scipy.linalg  # noqa: F401 (loads SciPy's BLAS, so that the controller finds it)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_thread_count(library: LibController, thread_count: int) -> None:
    # From threadpoolctl 3.8, the public method has no effect on any but the first thread that calls it.
    set_num_threads = getattr(library, "_real_set_num_threads", library.set_num_threads)
    set_num_threads(thread_count)


_limiter = _BlasThreadLimiter()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_limiter.lock.acquire, after_in_parent=_limiter.lock.release, after_in_child=_limiter.lock.release
    )


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit every BLAS library to one thread within the context.

    NumPy and SciPy each bundle a BLAS whose idle threads busy-wait. Code that alternates between the two, or with a
    multithreaded model, then takes up to 70 times as long as on one thread.
    """
    libraries = _find_blas_libraries()
    _limiter.acquire(libraries)
    try:
        yield
    finally:
        _limiter.release(libraries)


def release_openmp_threads() -> None:
    """Stop the threads of GNU OpenMP, which boosters use. A forked child would otherwise wait for them forever."""
    from threadpoolctl import ThreadpoolController

    for library in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        pause_resources = getattr(library.dynlib, "omp_pause_resource_all", None)
        if pause_resources:
            pause_resources(_OMP_PAUSE_SOFT)
