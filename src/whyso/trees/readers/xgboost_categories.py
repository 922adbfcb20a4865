"""Reads the categories that an XGBoost model records, and recovers from the data those that it lacks.

XGBoost before 3.1 records none. Before 3.4 it stores UTF-8 but counts characters, which truncates a list of categories
that are not ASCII.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import Any

import numpy as np

from whyso.core.arrays import compute_offsets
from whyso.data.columns import Columns
from whyso.data.tables import PandasTable, Table
from whyso.trees.schema import Schema

_FIRST_VERSION_WITH_BYTE_OFFSETS = [3, 4]

# One column's entry in the model's "cats": numbers as "values", or strings as concatenated bytes with "offsets".
_CategoryRecord = Mapping[str, Any]


@dataclass(frozen=True)
class RecoveringSchema(Schema):
    """A schema that takes from the data the categories that the model lacks.

    Where the model records none, they are those of a pandas column, as in its own `predict`. A column in
    `truncated_records` gets a complete list if XGBoost would have written exactly its record for that list.
    """

    truncated_records: Mapping[int, _CategoryRecord] = field(default_factory=dict)

    @classmethod
    def from_schema(cls, schema: Schema, truncated_records: Mapping[int, _CategoryRecord]) -> "RecoveringSchema":
        """Return a copy of `schema` that recovers categories."""
        settings = {setting.name: getattr(schema, setting.name) for setting in fields(schema)}
        return cls(**settings, truncated_records=truncated_records)

    def get_table_labels(self, table: Table) -> Mapping[int, Sequence[Any]]:
        """Return the recorded categories of each column, completed from `table`."""
        categories = dict(super().get_table_labels(table))
        for column in self.code_only_columns:
            if column not in self.labels and (declared_categories := _get_declared_categories(table, column)):
                categories[column] = declared_categories
        for column in self.truncated_records.keys() & categories.keys():
            record = self.truncated_records[column]
            categories[column] = _restore_categories(record, categories[column], table, column)
        return categories


def build_schema(document: Mapping[str, Any], forest: Mapping[str, Any], columns: Columns) -> Schema:
    """Return the schema of a parsed model, where `forest` is the part of `document` that holds the trees."""
    records = forest.get("cats", {}).get("enc", ())
    counts_characters = list(document.get("version", ())) < _FIRST_VERSION_WITH_BYTE_OFFSETS
    categories = {}
    truncated_records = {}
    for column, record in zip(range(columns.width), records):
        intact_categories = _read_intact_categories(record, counts_characters)
        declared_count = len(record.get("offsets", ())) - 1
        if len(intact_categories) < declared_count:
            truncated_records[column] = record
        if intact_categories or column in truncated_records:
            categories[column] = intact_categories

    feature_types = document["learner"].get("feature_types", ())
    categorical_columns = [column for column, feature_type in enumerate(feature_types) if feature_type == "c"]
    schema = Schema(
        columns,
        float32=True,
        labels=categories,
        code_only_columns=categorical_columns,
        refuses_unseen=True,
        absent_is_missing=True,
    )
    is_complete = not truncated_records and all(column in categories for column in categorical_columns)
    return schema if is_complete else RecoveringSchema.from_schema(schema, truncated_records)


def _read_intact_categories(record: _CategoryRecord, counts_characters: bool) -> list[Hashable]:
    """Return the categories in `record` that are not truncated."""
    if "offsets" not in record:
        return list(np.asarray(record["values"]).tolist())
    content = _get_record_bytes(record)
    spans = pairwise(record["offsets"])
    if not counts_characters:
        return [content[start:stop].decode(errors="replace") for start, stop in spans]
    text = content.decode(errors="ignore")
    return [text[start:stop] for start, stop in spans if stop <= len(text)]


def _restore_categories(
    record: _CategoryRecord, intact_categories: Sequence[str], table: Table, column: int
) -> Sequence[str]:
    """Return a complete list of categories that reproduces the truncated `record`, or else `intact_categories`."""
    declared_categories = [str(category) for category in _get_declared_categories(table, column)]
    _, present_categories = table.factorize(column)
    other_categories = {*map(str, present_categories), *declared_categories} - set(intact_categories)
    extended_categories = [*intact_categories, *sorted(other_categories)]
    for candidate in (declared_categories, extended_categories):
        if _reproduces_record(candidate, record):
            return candidate
    return intact_categories


def _reproduces_record(categories: Sequence[str], record: _CategoryRecord) -> bool:
    character_offsets = compute_offsets([len(category) for category in categories])
    if not np.array_equal(character_offsets, record["offsets"]):
        return False
    return "".join(categories).encode().startswith(_get_record_bytes(record))


def _get_record_bytes(record: _CategoryRecord) -> bytes:
    key = "utf8_bytes" if "utf8_bytes" in record else "values"
    return np.asarray(record[key]).astype(np.uint8).tobytes()


def _get_declared_categories(table: Table, column: int) -> list[Hashable]:
    """Return the categories of a column with pandas' categorical dtype, or an empty list for any other column."""
    if not isinstance(table, PandasTable):
        return []
    dtype = table.get_dtype_signature()[column]
    return list(getattr(dtype, "categories", ()))
