"""Batches of model inputs that are built on demand."""

from typing import Any

from whyso.data.tables import Table


class LazyBatch:
    """A description of a batch, which some of whyso's models read directly. Other models receive `native`."""

    native: Any


def to_native(batch: object) -> Any:
    """Return `batch` in the caller's type."""
    return batch.native if isinstance(batch, Table | LazyBatch) else batch
