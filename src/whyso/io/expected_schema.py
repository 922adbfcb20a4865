"""What a model expects of a file's columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from whyso.core.formatting import normalize_name


@dataclass(frozen=True)
class ExpectedSchema:
    """The columns that a model reads, and those that are passed through as ids.

    Attributes
    ----------
    names : sequence of str or None
        The model's column names, if it knows them.
    categories : mapping
        Maps the index of each text column to its known categories. Any other column is numeric if every cell is.
    passthrough_columns : sequence of str
        Further columns to read, exactly as they are written.
    uses_underscores : bool
        Whether the model has replaced white space in its names by underscores, as LightGBM does.
    """

    names: Sequence[str] | None = None
    categories: Mapping[Any, Sequence[str]] = field(default_factory=dict)
    passthrough_columns: Sequence[str] = ()
    uses_underscores: bool = False

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names or ())}

    @cached_property
    def _name_by_normalized_name(self) -> dict[str, str]:
        return {normalize_name(name): name for name in (*self.passthrough_columns, *(self.names or ()))}

    @property
    def known_texts(self) -> list[str]:
        """The column names and categories that a file is expected to contain."""
        categories = [category for column_categories in self.categories.values() for category in column_categories]
        return [*(self.names or ()), *self.passthrough_columns, *categories]

    def find_index(self, name: str) -> int | None:
        """Return the index of the model's column `name`, or None if it has no such column."""
        return self._index_by_name.get(re.sub(r"\s", "_", name) if self.uses_underscores else name)

    def includes_column(self, name: str) -> bool:
        """Return whether `name` is a column of the model or a passthrough column."""
        return self.find_index(name) is not None or name in self.passthrough_columns

    def normalize_names(self, column_names: Sequence[str]) -> list[str]:
        """Return `column_names` as the model spells them, where they differ only in case or spacing."""
        present_names = set(column_names)

        def match_name(name: str) -> str:
            if self.includes_column(name):
                return name
            expected_name = self._name_by_normalized_name.get(normalize_name(name))
            return name.strip() if expected_name is None or expected_name in present_names else expected_name

        return list(map(match_name, column_names))

    def count_matches(self, column_names: Sequence[str]) -> int:
        """Return how many of the model's columns are among `column_names`."""
        return len({self.find_index(name) for name in column_names} - {None})

    def select_columns(self, column_names: Sequence[str] | None, width: int) -> list[int]:
        """Return the indices of the columns to read: all if a model column is missing, so the error can list them."""
        if not column_names or not self.names or self.count_matches(column_names) < len(self.names):
            return list(range(width))
        return [index for index, name in enumerate(column_names) if self.includes_column(name)]
