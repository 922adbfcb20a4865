"""Resolves a user's selection of columns or players to indices."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral

import numpy as np

from whyso.core.arrays import Bools, Ints
from whyso.core.errors import WhysoError, format_items


class NameLookup:
    """Finds entries of `names` by name, column label, index or pattern. Several entries may share a pattern."""

    def __init__(self, names: Sequence[str], patterns: Sequence[str] | None = None) -> None:
        self._names = names
        self._patterns = patterns or ()

    @cached_property
    def _name_to_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self._names)}

    def find_indices(self, selection: object, argument_name: str) -> Ints:
        """Return the indices for `selection`, which is one key or an iterable of keys."""
        keys = self._list_keys(selection)
        integer_keys = [int(key) for key in keys if isinstance(key, Integral)]
        uses_labels = self._uses_integer_labels(integer_keys, argument_name)
        indices = []
        for key in keys:
            index = int(key) if isinstance(key, Integral) and not uses_labels else self._name_to_index.get(str(key))
            if index is not None and 0 <= index < len(self._names):
                indices.append(index)
            elif isinstance(key, str) and key in self._patterns:
                indices += [index for index, pattern in enumerate(self._patterns) if pattern == key]
            else:
                raise WhysoError(f"{argument_name} names {key!r}, which is not among {format_items(self._names)}.")
        return np.array(indices, np.intp)

    def build_mask(self, selection: object, argument_name: str) -> Bools:
        """Return a mask of the entries in `selection`. None selects nothing."""
        mask = np.zeros(len(self._names), bool)
        if selection is not None:
            mask[self.find_indices(selection, argument_name)] = True
        return mask

    def _list_keys(self, selection: object) -> list[object]:
        if isinstance(selection, str) or not isinstance(selection, Iterable):
            return [selection]
        is_multi_index_label = isinstance(selection, tuple) and str(selection) in self._name_to_index
        return [selection] if is_multi_index_label else list(selection)

    def _uses_integer_labels(self, integers: list[int], argument_name: str) -> bool:
        """Return whether `integers` are column labels instead of indices. Raise if they are ambiguous."""
        if self._patterns or not all(str(integer) in self._name_to_index for integer in integers):
            return False
        if not all(0 <= integer < len(self._names) for integer in integers):
            return True
        for integer in integers:
            if self._name_to_index[str(integer)] != integer:
                name = self._names[integer]
                raise WhysoError(
                    f"{argument_name} has {integer}, which is the name of one player and the index of another, "
                    f"{name!r}. Pass the name as text: '{integer}' or {name!r}."
                )
        return False
