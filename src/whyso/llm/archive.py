"""Stores the result of every model call in SQLite, so that no run repeats a call."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import TypeVar

from whyso.core.errors import WhysoError

ArchivePath = str | os.PathLike[str] | None
PromptT = TypeVar("PromptT")
ResultT = TypeVar("ResultT")

_LOCK_TIMEOUT_SECONDS = 60


def compute_key(value: object) -> bytes:
    """Return the SHA-256 hash of `value` as canonical JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).digest()


def get_or_compute_results(
    path: ArchivePath,
    settings: object,
    prompts: Sequence[PromptT],
    compute: Callable[[list[PromptT]], Iterable[tuple[int, ResultT]]],
    is_reusable: Callable[[ResultT], bool] = lambda result: True,
) -> list[ResultT]:
    """Return each prompt's result. Equal prompts are computed once, and each result is committed when it arrives.

    `compute` yields the index and the result of each prompt as it is ready.
    The file holds a hash of the settings and the prompt, and the result. A stored result that fails `is_reusable`
    is computed again and replaced.
    """
    keys = [compute_key([settings, prompt]) for prompt in prompts]
    try:
        with closing(
            sqlite3.connect(path or ":memory:", timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)
        ) as database:
            database.execute("CREATE TABLE IF NOT EXISTS results_1 (key BLOB PRIMARY KEY, result TEXT NOT NULL)")
            results: dict[bytes, ResultT] = {}
            for key in set(keys):
                row = database.execute("SELECT result FROM results_1 WHERE key = ?", [key]).fetchone()
                if row is None:
                    continue
                result = json.loads(row[0])
                if is_reusable(result):
                    results[key] = result
            pending = {key: prompt for key, prompt in zip(keys, prompts) if key not in results}
            pending_keys = list(pending)
            for index, result in compute(list(pending.values())) if pending else ():
                key = pending_keys[index]
                database.execute("INSERT OR REPLACE INTO results_1 VALUES (?, ?)", [key, json.dumps(result)])
                results[key] = result
    except sqlite3.Error as error:
        raise WhysoError(f"Cannot use the archive {str(path)!r}: {error}.") from error
    return [results[key] for key in keys]
