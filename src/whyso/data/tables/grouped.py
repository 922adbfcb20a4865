"""A table with one column for each group of another table's columns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from whyso.core.arrays import Array, Ints
from whyso.core.formatting import format_value
from whyso.data.tables.base import RowIndexer, Table

if TYPE_CHECKING:
    import pandas

_MAX_SHOWN_MEMBERS = 4


class GroupedTable(Table):
    """Column i represents the columns `members[i]` of `source`. The cells of several members are joined as text."""

    names: tuple[str, ...]

    def __init__(self, source: Table, members: Sequence[Ints], names: Sequence[str]) -> None:
        self.source = source
        self.members = members
        self.names = tuple(names)
        self._row_count = len(source)
        self.width = len(members)

    @property
    def native(self) -> Any:
        """The ungrouped source, in the caller's type."""
        return self.source.native

    @property
    def row_labels(self) -> pandas.Index | None:
        """The pandas index of the source, if it has one."""
        return self.source.row_labels

    @cached_property
    def non_numeric_columns(self) -> Sequence[int]:
        """The indices of all groups except those that are a single numeric column."""
        non_numeric_columns = set(self.source.non_numeric_columns)
        return [
            group
            for group, members in enumerate(self.members)
            if len(members) != 1 or members[0] in non_numeric_columns
        ]

    def select_rows(self, rows: RowIndexer) -> Table:
        """Return the same groups over the selected `rows`."""
        return GroupedTable(self.source.select_rows(rows), self.members, self.names)

    def select_columns(self, columns: Ints | None) -> Table:
        """Return a table of the selected groups. None selects all groups."""
        if columns is None:
            return self
        members = [self.members[group] for group in columns]
        names = [self.names[group] for group in columns]
        return GroupedTable(self.source, members, names)

    def get_numeric_dtype(self, column: int) -> np.dtype[Any]:
        """Return the numeric dtype of a group's only member, or float64 if it has several."""
        members = self.members[column]
        return self.source.get_numeric_dtype(members[0]) if len(members) == 1 else np.dtype(np.float64)

    def get_column(self, column: int) -> Array:
        """Return the cells of a group's only member, or those of all members joined by " / "."""
        members = self.members[column]
        if len(members) == 1:
            return self.source.get_column(members[0])
        if len(members) > _MAX_SHOWN_MEMBERS:
            return np.full(len(self), "…", object)
        texts = self._format_source_column(members[0])
        for member in members[1:]:
            texts = texts + " / " + self._format_source_column(member)
        return texts

    def _format_source_column(self, column: int) -> Array:
        codes, categories = self.source.factorize(column)
        texts = np.array([*map(format_value, categories), format_value(None)], object)
        return texts[codes]

    def _to_numeric_matrix(self) -> Array:
        return self.source.select_columns(np.concatenate(self.members)).to_matrix()
