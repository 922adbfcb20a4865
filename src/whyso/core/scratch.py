"""Temporary directories for users' data, which are removed even if the process is terminated."""

from __future__ import annotations

import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_owner_pids: dict[Path, int] = {}  # a forked child must not remove its parent's directories


def create_scratch_directory(parent: Path, prefix: str) -> Path:
    """Create a private, uniquely named directory in `parent`, which is removed on SIGTERM or SIGHUP."""
    directory = parent / f"{prefix}{uuid.uuid4().hex}"
    _owner_pids[directory] = os.getpid()  # registered first, in case a signal arrives during `mkdir`
    _replace_handlers(signal.SIG_DFL, _remove_all_and_terminate)
    try:
        directory.mkdir(0o700)
    except OSError:
        remove_scratch_directory(directory)
        raise
    return directory


def remove_scratch_directory(directory: Path) -> None:
    """Remove `directory` with its contents, if this process created it."""
    if _owner_pids.get(directory) == os.getpid():
        shutil.rmtree(directory, ignore_errors=True)
    _owner_pids.pop(directory, None)
    if not _owner_pids:
        _replace_handlers(_remove_all_and_terminate, signal.SIG_DFL)


@contextmanager
def use_scratch_directory(parent: Path, prefix: str) -> Iterator[Path]:
    """Yield a new scratch directory in `parent`, and remove it on exit."""
    directory = create_scratch_directory(parent, prefix)
    try:
        yield directory
    finally:
        remove_scratch_directory(directory)


def _replace_handlers(old_handler: signal._HANDLER, new_handler: signal._HANDLER) -> None:
    """Replace only `old_handler`, so that the application's handlers remain. Only the main thread may set one."""
    if threading.current_thread() is threading.main_thread():
        for signal_number in _SIGNALS:
            if signal.getsignal(signal_number) == old_handler:
                signal.signal(signal_number, new_handler)


def _remove_all_and_terminate(signal_number: int, frame: object) -> None:
    for directory in list(_owner_pids):
        remove_scratch_directory(directory)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
