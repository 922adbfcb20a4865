"""Conversion of a user's selection of rows, players or outputs to indices."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Ints
from whyso.core.errors import WhysoError, format_items
from whyso.core.formatting import format_count
from whyso.data.tables import Table, align_rows
from whyso.data.tables.alignment import find_row_indices


def resolve_indices(key: object, size: int, names: Sequence[str], axis_name: str) -> slice | Ints:
    """Return the indices that `key` selects on an axis of length `size`. A slice is returned unchanged.

    `key` is an index, one of `names`, a sequence of either, or a boolean mask. `axis_name` is used in errors.
    """
    if isinstance(key, slice):
        return key

    # A column label that is not a string, such as the tuple of a MultiIndex, is matched by its `str`.
    labels = key if isinstance(key, list) else [key]
    if names and labels and all(not isinstance(label, Integral) and str(label) in names for label in labels):
        return np.array([names.index(str(label)) for label in labels], np.intp)

    selection = np.atleast_1d(np.asarray(key))
    if selection.dtype.kind in "UOT":
        unknown_names = [name for name in selection if name not in names]
        if unknown_names:
            raise WhysoError(
                f"There is no {axis_name} named {format_items(unknown_names)}. The names are {format_items(names)}."
            )
        return np.array([names.index(name) for name in selection], np.intp)
    if selection.dtype == bool and selection.shape == (size,):
        return np.flatnonzero(selection)
    if selection.size and not _are_valid_indices(selection, size):
        raise WhysoError(
            f"{key!r} is not a valid selection among {format_count(size, axis_name)}. "
            f"Pass indices in range({size}), a slice, or a boolean mask of length {size}."
        )
    return selection.astype(np.intp) % max(size, 1)


def resolve_row_indices(key: Any, row_count: int, data: Table | None) -> slice | Ints:
    """Return the row indices that `key` selects. A boolean Series or a pandas Index is matched to `data` by label."""
    is_boolean_series = hasattr(key, "iloc") and key.ndim == 1 and key.dtype.kind == "b"
    if is_boolean_series:
        key = align_rows(key, data, "the row mask").to_numpy(bool, na_value=False)
    return resolve_indices(find_row_indices(key, data), row_count, (), "row")


def _are_valid_indices(selection: Array, size: int) -> bool:
    if selection.dtype.kind not in "iu" or selection.ndim > 1:
        return False
    return bool(-size <= selection.min() and selection.max() < size)
