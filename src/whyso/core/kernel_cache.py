"""The disk cache of compiled kernels. No other module uses Numba's private cache API.

A cache entry that is stale, damaged or unwritable causes a recompilation, never an error.
"""

import pickle
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from numbers import Number
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np


def jit_with_cache(jit: Callable[..., Any], function: Callable[..., object]) -> Any:
    """Apply the Numba decorator `jit`, with a disk cache if a cache directory is writable.

    Numba invalidates a kernel only when the kernel's own file changes. The cache's file name therefore includes
    `compute_fingerprint(function)`.
    """
    function.__qualname__ += f"_{compute_fingerprint(function):08x}"
    try:
        dispatcher = jit(cache=True)(function)
    except RuntimeError:
        return jit()(function)
    disk_cache: Any = getattr(dispatcher, "_cache", None)
    if hasattr(disk_cache, "_cache_file"):
        disk_cache._cache_file = _CheckedCacheFile(disk_cache._cache_file)
    return dispatcher


def skip_context_refresh(dispatcher: object) -> None:
    """Make a CPU kernel load from its cache without first importing the whole compiler.

    That import takes longer than the rest of a first call.
    """
    disk_cache: Any = getattr(dispatcher, "_cache", None)
    if hasattr(disk_cache, "_load_overload"):
        disk_cache.load_overload = disk_cache._load_overload


def compute_fingerprint(function: Callable[..., object]) -> int:
    """Return a checksum of everything that Numba compiles into `function`.

    It covers the source and the global constants of the function's module and, recursively, of each module that
    provides a compiled helper, and the source of the plain functions that those modules import from their package.
    It also covers Numba's version, because a process could read an older version's kernel while another process
    replaces it.
    """
    import numba

    descriptions = [numba.__version__, *_describe_namespace(function.__globals__, set())]
    return zlib.crc32("\n".join(descriptions).encode())


def _describe_namespace(namespace: dict[str, Any], visited_modules: set[str]) -> Iterator[str]:
    module_name = namespace["__name__"]
    if module_name in visited_modules:
        return
    visited_modules.add(module_name)
    if source_path := namespace.get("__file__"):
        yield str(_compute_file_checksum(Path(source_path)))
    package_name = module_name.partition(".")[0]
    for name, value in list(namespace.items()):
        if not name.startswith("__"):
            yield from _describe_value(value, package_name, visited_modules)


def _describe_value(value: object, package_name: str, visited_modules: set[str]) -> Iterator[str]:
    if isinstance(value, Number | str | np.generic | np.dtype):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {zlib.crc32(value.tobytes())}"
    elif isinstance(value, tuple):
        for element in value:
            yield from _describe_value(element, package_name, visited_modules)
    elif isinstance(value, type):
        yield repr(getattr(value, "_fields", None))  # the field order of a named tuple
    elif isinstance(value, ModuleType):
        if value.__name__.partition(".")[0] == package_name:
            yield from _describe_namespace(vars(value), visited_modules)
    elif isinstance(value, FunctionType):
        # A plain function can set compiler options, or generate code for an intrinsic.
        if (value.__module__ or "").partition(".")[0] == package_name:
            yield str(_compute_file_checksum(Path(value.__code__.co_filename)))
    elif callable(value):
        # Numba's dispatchers and intrinsics are objects that wrap a Python function.
        wrapped = getattr(value, "__wrapped__", None)
        if isinstance(wrapped, FunctionType):
            yield from _describe_namespace(wrapped.__globals__, visited_modules)


@lru_cache(maxsize=128)
def _compute_file_checksum(path: Path) -> int:
    try:
        return zlib.crc32(path.read_bytes())
    except OSError:  # a frozen or zipped application has no source files
        return 0


class _CheckedCacheFile:
    """Stores each kernel with its key and zlib's checksum, because Numba would run any machine code that it loads."""

    def __init__(self, cache_file: Any) -> None:
        self.cache_file = cache_file

    def load(self, key: object) -> object:
        """Return the kernel that is stored under `key`, or None if it is absent or damaged."""
        try:
            payload = self.cache_file.load(key)
            if payload is None:
                return None
            stored_key, compiled_kernel = pickle.loads(zlib.decompress(payload))
        except Exception:  # a damaged pickle can raise anything
            self.flush()
            return None
        return compiled_kernel if stored_key == key else None

    def save(self, key: object, compiled_kernel: object) -> None:
        """Store `compiled_kernel` under `key`, if possible."""
        with suppress(Exception):  # the disk is full, or the index is damaged and read-only
            payload = self.cache_file._dump((key, compiled_kernel))
            self.cache_file.save(key, zlib.compress(payload, level=0))

    def flush(self) -> None:
        """Empty the index, if possible."""
        with suppress(OSError):
            self.cache_file.flush()
