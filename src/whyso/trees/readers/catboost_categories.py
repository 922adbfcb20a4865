"""Converts CatBoost's splits on one categorical column to numeric splits.

Such a split tests a hash of the category, or a statistic that is looked up by that hash. CatBoost itself evaluates
them: a model with one stump for each split, and with the original's tables, is called on each distinct category.
"""

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Bools, Floats, Ints
from whyso.core.errors import UnsupportedStructureError, WhysoError
from whyso.data.columns import Columns
from whyso.data.tables import Table
from whyso.models.sklearn.lineage import Dependence
from whyso.trees.readers import cbm
from whyso.trees.readers.catboost_nodes import Condition


@dataclass(frozen=True, eq=False)
class StumpEncoder:
    """The `Encoder` of a CatBoost model with categorical features.

    The first features are the columns, with zeros for the `categorical_columns`. Each further feature belongs to a
    group of consecutive trees in `stump_model`, and counts those that send a row right. Group i starts at the tree
    `group_offsets[i]` and reads the column `group_columns[i]`.
    """

    columns: Columns
    categorical_columns: Sequence[int]
    group_columns: Ints
    group_offsets: Ints
    stump_model: Any

    @cached_property
    def source_columns(self) -> Ints:
        """The column that each feature is computed from."""
        return np.append(np.arange(self.columns.width), self.group_columns)

    @property
    def is_float32(self) -> Bools:
        """Whether each feature is rounded to float32, which all are."""
        return np.ones(len(self.source_columns), bool)

    @property
    def labels(self) -> Mapping[int, Sequence[Any]]:
        """No categories for each categorical column, because the model keeps only their hashes."""
        return dict.fromkeys(self.categorical_columns, ())

    @property
    def shapes(self) -> Ints:
        """How each feature depends on its column, as a `Dependence`."""
        return np.repeat([Dependence.IDENTITY, Dependence.OTHER], [self.columns.width, len(self.group_columns)])

    def get_table_labels(self, table: Table) -> Mapping[int, Sequence[Any]]:
        """Return the same categories for every table."""
        return self.labels

    def get_missing_sentinels(self, table: Table) -> Floats:
        """Return NaN for each feature, because no number is read as missing."""
        return np.full(len(self.source_columns), np.nan)

    def encode(self, table: Table, features: Ints | None = None) -> Array:
        """Return the `features` of `table`, or all features for None, with shape (rows, features)."""
        matrix = np.zeros((len(table), len(self.source_columns)), order="F")
        numeric_columns = np.setdiff1d(np.arange(table.width), self.categorical_columns)
        if len(numeric_columns):
            matrix[:, numeric_columns] = table.select_columns(numeric_columns).to_matrix()
        codes = {}
        categories = {}
        for column in self.categorical_columns:
            codes[column], categories[column] = factorize_categories(table, column)
        if len(self.group_columns) and len(table):
            right_counts = self._count_right_branches(categories)
            for group, column in enumerate(self.group_columns.tolist()):
                matrix[:, table.width + group] = right_counts[codes[column], group]
        return matrix if features is None else matrix[:, features]

    def _count_right_branches(self, categories: Mapping[int, Array]) -> Ints:
        """Return at [code, group] how many of the group's stumps send that category of the group's column right."""
        row_count = max(map(len, categories.values()))
        rows = np.zeros((row_count, self.columns.width), object)
        for column, column_categories in categories.items():
            rows[: len(column_categories), column] = column_categories
        leaf_indices = self.stump_model.calc_leaf_indexes(rows, thread_count=1)
        return np.add.reduceat(leaf_indices, self.group_offsets, axis=1)


class CategoricalSplits:
    """Assigns a feature of a `StumpEncoder` and a threshold to each of a document's categorical splits.

    The splits on one statistic form a group. Their borders ascend, so a row goes right at the group's split k if and
    only if it goes right at more than k of them. Each one-hot split is a group of its own.

    `conditions` maps the index of each split to its numeric condition.
    """

    def __init__(
        self,
        document: Mapping[str, Any],
        splits: Sequence[Mapping[str, Any]],
        columns: Columns,
        cbm_content: bytes | None,
    ) -> None:
        self._document = document
        self._columns = columns
        self._cbm_content = cbm_content
        features_info = document["features_info"]
        self._feature_to_column = {
            feature["feature_index"]: feature["flat_feature_index"] for feature in features_info["categorical_features"]
        }
        distinct_splits = {split["split_index"]: split for split in splits}
        self._splits = dict(sorted(distinct_splits.items()))

        split_statistics = _list_split_statistics(features_info)
        if not all(0 <= split_index < len(split_statistics) for split_index in self._splits):
            raise ValueError("a split tests a condition that it does not declare")  # CatBoost would crash
        if cbm_content is None:
            _require_exact_statistics(document)

        self.conditions: dict[int, Condition] = {}
        self._group_columns: list[int] = []
        self._group_offsets: list[int] = []
        self._group_splits(split_statistics)

    def build_encoder(self) -> StumpEncoder:
        """Return the encoder of the features that `conditions` test."""
        return StumpEncoder(
            columns=self._columns,
            categorical_columns=list(self._feature_to_column.values()),
            group_columns=np.array(self._group_columns, np.intp),
            group_offsets=np.array(self._group_offsets, np.intp),
            stump_model=self._load_stump_model() if self._splits else None,
        )

    def _group_splits(self, split_statistics: Sequence[Mapping[str, Any] | None]) -> None:
        previous_source = None
        for stump_index, (split_index, split) in enumerate(self._splits.items()):
            source = split if split["split_type"] == "OneHotFeature" else split_statistics[split_index]
            if source is None:
                raise ValueError("a split tests a statistic that it does not declare")
            if source is not previous_source:
                self._group_columns.append(self._find_column(source))
                self._group_offsets.append(stump_index)
                previous_source = source
            feature = self._columns.width + len(self._group_offsets) - 1
            rank_in_group = stump_index - self._group_offsets[-1]
            self.conditions[split_index] = (feature, rank_in_group + 0.5, True)

    def _find_column(self, source: Mapping[str, Any]) -> int:
        """Return the column that a one-hot split or a statistic reads."""
        element, *other_elements = source.get("elements", [source])
        if other_elements:
            raise UnsupportedStructureError("The CatBoost model splits on combinations of columns.")
        return int(self._feature_to_column[element["cat_feature_index"]])

    def _load_stump_model(self) -> Any:
        catboost = import_catboost()
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "stumps")
            path.write_bytes(self._serialize_stumps())
            try:
                stump_model = catboost.CatBoost().load_model(str(path), format="cbm" if self._cbm_content else "json")
                # Some damage is detected only by a prediction.
                stump_model.calc_leaf_indexes(np.zeros((1, self._columns.width), object), thread_count=1)
            except catboost.CatBoostError as error:
                raise ValueError(error) from error
        return stump_model

    def _serialize_stumps(self) -> bytes:
        if self._cbm_content:
            return cbm.replace_trees_with_stumps(self._cbm_content, list(self._splits))
        document = {key: self._document[key] for key in ("features_info", "ctr_data") if key in self._document}
        document["oblivious_trees"] = [
            {"splits": [split], "leaf_values": [0, 1], "leaf_weights": [1, 1]} for split in self._splits.values()
        ]
        document["model_info"] = {}
        return json.dumps(document, allow_nan=False).encode()


def import_catboost() -> Any:
    """Return the catboost module, or raise a `WhysoError` if it is not installed."""
    try:
        import catboost
    except ImportError:
        raise WhysoError("A CatBoost model with categorical features needs the catboost package.") from None
    return catboost


def factorize_categories(table: Table, column: int) -> tuple[Ints, Array]:
    """Return each cell's code, and the column's categories in the types that CatBoost accepts: str or int."""
    codes, values = table.factorize(column)
    categories = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    if (codes < 0).any() or not all(isinstance(category, str | int) for category in categories):
        raise WhysoError(
            f"Column {table.format_column_name(column)} must hold text or whole numbers, with none missing."
        )
    return codes, np.array(categories, object)


def _list_split_statistics(features_info: Mapping[str, Any]) -> list[Mapping[str, Any] | None]:
    """Return for each split index the statistic that it tests, or None.

    A split's index counts the numeric borders, then the one-hot values, then each statistic's borders.
    """
    border_count = sum(len(feature.get("borders") or ()) for feature in features_info["float_features"])
    one_hot_count = sum(len(feature.get("values") or ()) for feature in features_info["categorical_features"])
    statistics: list[Mapping[str, Any] | None] = [None] * (border_count + one_hot_count)
    for statistic in features_info.get("ctrs", ()):
        statistics += [statistic] * len(statistic["borders"])
    return statistics


def _require_exact_statistics(document: Mapping[str, Any]) -> None:
    """Reject a JSON model whose category statistics CatBoost cannot restore, or on which it would crash."""
    statistics = document["features_info"].get("ctrs", ())
    tables = [document["ctr_data"][statistic["identifier"]] for statistic in statistics]
    # The import truncates fractional sums.
    has_fractions = any(isinstance(cell, float) and cell % 1 for table in tables for cell in table["hash_map"])
    if has_fractions or (statistics and _has_merged_tables(document.get("model_info", {}))):
        raise WhysoError(
            "CatBoost's JSON format does not keep the statistics of this model's categorical features. "
            "Save it with format='cbm', or pass the fitted model."
        )
    for statistic, table in zip(statistics, tables):
        # Each row of a table is a hash and then its counters.
        row_length = table["hash_stride"]
        cell_count = len(table["hash_map"])
        has_counter = 0 <= statistic["target_border_idx"] < row_length - 1
        if not has_counter or cell_count < row_length or cell_count % row_length:
            raise ValueError("a table of category statistics does not have the size that it declares")


def _has_merged_tables(metadata: Mapping[str, Any]) -> bool:
    """Return whether two statistics differ only in their target binarization, which the export stores as one."""
    options = metadata.get("params", {}).get("cat_feature_params", {})
    for descriptions in (options.get("simple_ctrs", ()), *options.get("per_feature_ctrs", {}).values()):
        binarizations = {(item["ctr_type"], str(item.get("target_binarization"))) for item in descriptions}
        statistic_types = {statistic_type for statistic_type, _ in binarizations}
        if len(binarizations) > len(statistic_types):
            return True
    return False
