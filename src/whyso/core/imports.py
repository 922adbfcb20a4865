"""Speeds up large imports."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def disable_gc() -> Iterator[None]:
    """Disable garbage collection within the context. An import allocates many objects and frees none."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def is_imported(module_name: str) -> bool:
    """Return whether a module is loaded. If not, none of its classes has an instance, so `isinstance` is skipped."""
    return module_name in sys.modules
