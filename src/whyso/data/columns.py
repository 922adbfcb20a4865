"""Matches the columns of a table to those that a model, or another table, expects."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.errors import WhysoError, format_items
from whyso.data.tables import ArrayTable, PandasTable, Table

MAX_COLUMNS = 1 << 26


class _NumberedTable(ArrayTable):
    """An array that is matched like a pandas frame with the default column labels."""

    @property
    def alternative_names(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.width)))


@dataclass(frozen=True)
class Columns:
    """The columns that a source, such as a model or a background, expects.

    In error messages, the methods refer to the table as `argument_name` and to the source as `source_name`.

    Attributes
    ----------
    width : int
        The number of columns.
    names : tuple of str or None
        Their names, if the source recorded any.
    uses_underscores : bool
        Whether the source replaced white space in the names by underscores, as LightGBM does.
    is_partial : bool
        Whether the source knows only the columns that it reads, so that a table may have more.
    has_default_labels : bool
        Whether the source has no `names` because it is a pandas frame with the default labels 0, 1, 2, ...
    """

    width: int
    names: tuple[str, ...] | None = None
    uses_underscores: bool = False
    is_partial: bool = False
    has_default_labels: bool = False

    def __post_init__(self) -> None:
        if self.width > MAX_COLUMNS:
            raise WhysoError(f"There are {self.width:,} columns, and the limit is {MAX_COLUMNS:,}.")

    @classmethod
    def from_table(cls, table: Table) -> "Columns":
        """Return the columns of `table`."""
        if table.matched_columns is not None:
            return table.matched_columns
        if table.names or not isinstance(table, PandasTable):
            return cls(table.width, table.names)
        has_default_labels = table.native.columns.tolist() == list(range(table.width))  # false after a selection
        return (
            cls(table.width, has_default_labels=True)
            if has_default_labels
            else cls(table.width, table.alternative_names)
        )

    @cached_property
    def _default_labels(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.width)))

    def build_empty_table(self) -> Table:
        """Return a table without rows that is matched to other columns as the source's table would be."""
        table_class = _NumberedTable if self.has_default_labels else ArrayTable
        return table_class(np.zeros((0, self.width)), self.names)

    def select_from_table(self, table: Table, argument_name: str = "The data", source_name: str = "the model") -> Table:
        """Return the expected columns of `table`, in order."""
        return table.select_columns(self.find_indices(table, argument_name, source_name))

    def find_indices(
        self, table: Table, argument_name: str = "The data", source_name: str = "the model"
    ) -> Ints | None:
        """Return each expected column's index in `table`, or None if `table` has exactly those columns, in order."""
        has_same_names = self.names == table.names
        indices = None if has_same_names else self.find_by_name(table, argument_name, source_name)
        if indices is not None:
            return None if np.array_equal(indices, np.arange(table.width)) else indices
        if self.is_partial and self.names and not table.names:
            raise WhysoError(f"{argument_name} needs column names: {source_name} knows its columns by name only.")
        if self.is_partial and table.width > self.width:
            return np.arange(self.width)
        if table.width != self.width:
            raise WhysoError(f"{argument_name} has {table.width} columns, but {source_name} has {self.width}.")
        return None

    def find_by_name(self, table: Table, argument_name: str, source_name: str) -> Ints | None:
        """Return each expected column's index in `table`, or None if either side has no names to match."""
        expected_names = self._default_labels if self.has_default_labels else self.names
        if not expected_names:
            return None
        missing_names = expected_names
        for names in filter(None, (table.names, table.alternative_names)):
            indices = self._index_names(names, argument_name, source_name)
            unmatched_names = tuple(name for name in expected_names if name not in indices)
            if not unmatched_names:
                return np.array([indices[name] for name in expected_names])
            missing_names = min(missing_names, unmatched_names, key=len)
        table_names = table.names or table.alternative_names or ()
        # The default labels 0, 1, 2, ... are names only where the other side has some of them among integer labels.
        has_default_labels = not table.names or expected_names == self._default_labels
        shares_labels = len(missing_names) < len(expected_names)
        shares_integer_labels = shares_labels and all(map(str.isdigit, (*expected_names, *table_names)))
        if has_default_labels and not shares_integer_labels:
            return None
        raise WhysoError(
            f"{argument_name} lacks columns that {source_name} has: {format_items(missing_names)}. "
            f"Its columns are {format_items(table_names)}."
        )

    def _index_names(self, names: tuple[str, ...], argument_name: str, source_name: str) -> dict[str, int]:
        """Map the source's spelling of each of `names` to its index."""
        spellings = [re.sub(r"\s", "_", name) for name in names] if self.uses_underscores else names
        indices = {name: index for index, name in enumerate(spellings)}
        if len(indices) < len(names):
            cause = "a space as '_'" if self.uses_underscores else "the levels of a label joined by spaces"
            raise WhysoError(f"{argument_name} has columns that {source_name} cannot tell apart, as it reads {cause}.")
        return indices


@lru_cache(maxsize=8)
def build_default_names(count: int) -> tuple[str, ...]:
    """Return the default names "x0", "x1", ... for `count` columns or players."""
    return tuple(f"x{index}" for index in range(count))
