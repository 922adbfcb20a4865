"""Tries a call in a subprocess, because a booster's library can crash or hang on a corrupt file."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

_BASE_TIMEOUT_SECONDS = 30
_MIN_BYTES_PER_SECOND = 1e6


def probe_in_subprocess(function: Callable[..., object], path: Path, *other_paths: Path) -> str | None:
    """Call the module-level `function` on the paths in a new process. Return the cause of its failure, or None."""
    import subprocess

    script = f"import sys; from {function.__module__} import {function.__name__} as call; call(*sys.argv[1:])"
    module_search_path = os.pathsep.join(map(str, sys.path))
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-c", script, path, *other_paths],
            env=os.environ | {"PYTHONPATH": module_search_path},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_BASE_TIMEOUT_SECONDS + path.stat().st_size / _MIN_BYTES_PER_SECOND,
        )
    except subprocess.TimeoutExpired:
        return "it hangs"
    if process.returncode == 0:
        return None
    error_lines = process.stderr.strip().splitlines()
    return error_lines[-1] if error_lines else "it crashed"
