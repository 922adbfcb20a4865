"""Matches the categories that a LightGBM model records to its columns.

LightGBM keeps one list of categories for each categorical column of its training frame, but not which column that was.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from whyso.core.arrays import Array, Ints
from whyso.core.errors import WhysoError
from whyso.data.columns import Columns
from whyso.data.tables import ArrayTable, SparseTable, Table
from whyso.trees.schema import Schema

_Categories = Sequence[Hashable]


class FeatureInfo(NamedTuple):
    """One column's entry in `feature_infos`.

    `max_code` is its largest training value, or NaN if its values cannot all be category codes.
    """

    is_categorical: bool
    max_code: float

    @classmethod
    def from_text(cls, entry: str, is_declared_categorical: bool = False) -> "FeatureInfo":
        """Parse "[min:max]" for a numeric column, "code:code:..." for a categorical one, or "none" if it is unused."""
        if entry == "none":
            return cls(is_declared_categorical, 0.0)
        is_categorical = entry[0] != "["
        values = [float(value) for value in entry.strip("[]").split(":")]
        are_integers = all(value.is_integer() for value in values)
        # A categorical column lists -1 for missing values.
        are_codes = are_integers and (is_categorical or min(values) >= 0)
        return cls(is_categorical, max(values) if are_codes else np.nan)

    @classmethod
    def from_json(cls, entry: Mapping[str, Any] | None) -> "FeatureInfo":
        """Convert an entry of a JSON dump, which has none for an unused column."""
        if not entry:
            return cls(False, 0.0)
        if entry.get("values"):
            return cls(True, float(max(entry["values"])))
        return cls.from_text(f"[{entry['min_value']}:{entry['max_value']}]")

    def can_encode(self, categories: _Categories) -> bool:
        """Return whether the column's training values can be the codes of `categories`."""
        return self.max_code < max(len(categories), 1)


@dataclass(frozen=True)
class LightGBMSchema(Schema):
    """A schema that, like LightGBM, pairs the lists in `frame_categories` with a table's categorical columns."""

    frame_categories: Sequence[_Categories] = ()

    def get_table_labels(self, table: Table) -> Mapping[int, Sequence[Any]]:
        """Return the categories of each column of `table` that holds categories, and not their codes."""
        is_numeric_matrix = isinstance(table, ArrayTable | SparseTable) and not table.non_numeric_columns
        if is_numeric_matrix or not self.frame_categories:
            return {}
        if len(table.non_numeric_columns) == len(self.frame_categories):
            return dict(zip(table.non_numeric_columns, self.frame_categories))
        if not self.labels:
            raise WhysoError(
                f"The model was trained on {len(self.frame_categories)} category columns, and the data has "
                f"{len(table.non_numeric_columns)}. Give those columns a categorical or text type."
            )
        return self.labels

    def specialize_for_table(self, table: Table) -> Schema:
        """Return the schema with the categories at the columns that they have in `table`."""
        return replace(self, labels=self.get_table_labels(table))

    def encode(self, table: Table, features: Ints | None = None) -> Array:
        """Return the features as LightGBM reads them: it rounds an integer matrix, but not a frame, to float32."""
        matrix = super().encode(table, features)
        if isinstance(table, ArrayTable | SparseTable) and table.native.dtype.kind != "f":
            return matrix.astype(np.float32)
        return matrix


def build_schema(
    columns: Columns, feature_infos: Sequence[FeatureInfo], frame_categories: Sequence[_Categories]
) -> LightGBMSchema:
    """Return the schema of a model whose `pandas_categorical` entry is `frame_categories`."""
    categorical_columns = [column for column, info in enumerate(feature_infos) if info.is_categorical]
    return LightGBMSchema(
        columns,
        labels=_assign_categories(frame_categories, categorical_columns, feature_infos),
        code_only_columns=categorical_columns,
        frame_categories=frame_categories,
    )


def _assign_categories(
    frame_categories: Sequence[_Categories], categorical_columns: list[int], feature_infos: Sequence[FeatureInfo]
) -> dict[int, _Categories]:
    """Return the list of categories of each column, or an empty mapping if the model does not determine it.

    The lists belong to the training frame's categorical columns, in order. By default those are the model's
    `categorical_columns`, but an ordered category is numeric, and `categorical_feature` may name a column of integers.
    """
    if len(categorical_columns) == len(frame_categories):
        assignment = dict(zip(categorical_columns, frame_categories))
        if all(feature_infos[column].can_encode(categories) for column, categories in assignment.items()):
            return assignment

    # The earliest and the latest possible assignments are equal only if there is no other.
    indexed_infos = list(enumerate(feature_infos))
    earliest_columns = _match_greedily(frame_categories, indexed_infos)
    latest_columns = _match_greedily(reversed(frame_categories), reversed(indexed_infos))[::-1]
    if earliest_columns != latest_columns:
        return {}
    return {column: categories for column, categories in zip(earliest_columns, frame_categories) if column is not None}


def _match_greedily(
    frame_categories: Iterable[_Categories], indexed_infos: Iterable[tuple[int, FeatureInfo]]
) -> list[int | None]:
    """Return for each list of categories the next column that can encode it, or None if no column remains."""
    remaining_infos = iter(indexed_infos)
    matched_columns = []
    for categories in frame_categories:
        candidates = (column for column, info in remaining_infos if info.can_encode(categories))
        matched_columns.append(next(candidates, None))
    return matched_columns
