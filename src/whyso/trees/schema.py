"""Encodes a caller's table as the numeric features that a model's splits read."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from whyso.core.arrays import Array, Bools, Floats, Ints
from whyso.core.errors import WhysoError, format_items
from whyso.data.columns import Columns
from whyso.data.tables import ArrayTable, SparseTable, Table
from whyso.models.sklearn.lineage import Dependence

ColumnLabels = Mapping[int, Sequence[Any]]  # from a categorical column's index to the user's labels

_COLUMNWISE_ROW_COUNT = 4096  # with more rows, copying column by column is faster, because it saves a copy


class Encoder(Protocol):
    """Computes the features that a model's splits read. Each feature comes from one of the model's columns."""

    @property
    def columns(self) -> Columns:
        """The model's columns."""

    @property
    def source_columns(self) -> Ints:
        """The index of each feature's column."""

    @property
    def is_float32(self) -> Bools:
        """Whether the model rounds each feature to float32 before comparing it."""

    @property
    def shapes(self) -> Ints:
        """How each feature depends on its column, as a `Dependence`."""

    @property
    def labels(self) -> ColumnLabels:
        """The labels that the model knows, for each categorical column."""

    def get_table_labels(self, table: Table) -> ColumnLabels:
        """Return the `labels` of the columns in which `table` holds labels instead of codes."""

    def get_missing_sentinels(self, table: Table) -> Floats:
        """Return, for each feature, the number that the model reads as missing, or NaN if there is none."""

    def encode(self, table: Table, features: Ints | None = None) -> Array:
        """Return the matrix of `features` (all if None). `table` must have exactly the model's columns, in order."""


@dataclass(frozen=True)
class Schema:
    """The encoder of a model whose features are its columns, with the conventions of its library.

    `labels` lists each categorical column's labels in the order of their codes.
    """

    columns: Columns
    float32: bool = False
    labels: ColumnLabels = field(default_factory=dict)
    code_only_columns: Sequence[int] = ()  # categorical columns whose labels the model did not record
    arrays_hold_codes: bool = True  # false if a plain array holds labels too
    refuses_unseen: bool = False
    refuses_missing: bool = False
    refuses_infinity: bool = False
    missing_sentinel: float = np.nan  # a sentinel for missing values
    absent_is_missing: bool = False  # whether the implicit entries of a sparse matrix are missing instead of zero

    @property
    def source_columns(self) -> Ints:
        """The index of each feature's column."""
        return np.arange(self.columns.width)

    @property
    def is_float32(self) -> Bools:
        """Whether the model rounds each feature to float32."""
        return np.full(self.columns.width, self.float32)

    @property
    def shapes(self) -> Ints:
        """The `Dependence` of each feature."""
        return np.where(np.isin(self.source_columns, list(self.labels)), Dependence.CATEGORICAL, Dependence.IDENTITY)

    def get_table_labels(self, table: Table) -> ColumnLabels:
        """Return `labels`, or nothing if `table` holds codes."""
        holds_codes = (
            self.arrays_hold_codes and isinstance(table, ArrayTable | SparseTable) and not table.non_numeric_columns
        )
        return {} if holds_codes else self.labels

    def get_missing_sentinels(self, table: Table) -> Floats:
        """Return each feature's sentinel for missing values."""
        is_zero_missing = self.absent_is_missing and isinstance(table, SparseTable)
        return np.full(self.columns.width, 0.0 if is_zero_missing else self.missing_sentinel)

    def specialize_for_table(self, table: Table) -> "Schema":
        """Return the schema whose `shapes` hold for tables of this type."""
        return self

    def encode(self, table: Table, features: Ints | None = None) -> Array:
        """Return the matrix of `features` (all if None), with labels as codes and missing values as NaN."""
        labels = self.get_table_labels(table)
        columns = self.source_columns if features is None else features
        if not len(columns):  # a model without splits reads no feature
            return np.empty((len(table), 0))
        for column in self.code_only_columns:
            if column not in labels and column in table.non_numeric_columns and not isinstance(table, ArrayTable):
                raise WhysoError(
                    f"The model did not record the labels of column {table.format_column_name(column)}. "
                    "Pass that column as the integer codes that were used in training."
                )
        matrix = (
            self._encode_mixed(table, columns, labels)
            if labels
            else self._encode_numbers(table.select_columns(features))
        )
        if self.refuses_missing or self.refuses_infinity:
            self._reject_nonfinite(matrix, table, columns)
        return matrix

    def _encode_mixed(self, table: Table, columns: Ints, labels: ColumnLabels) -> Floats:
        """Encode `columns`, of which those in `labels` are categorical."""
        matrix = np.empty((len(table), len(columns)), order="F")
        is_categorical = np.isin(columns, list(labels))
        if (
            len(table) > _COLUMNWISE_ROW_COUNT
            and math.isnan(self.missing_sentinel)
            and not isinstance(table, SparseTable)
        ):
            for position in np.flatnonzero(~is_categorical).tolist():
                matrix[:, position] = table.get_numeric_column(int(columns[position]))
        elif not is_categorical.all():
            matrix.T[~is_categorical] = self._encode_numbers(table.select_columns(columns[~is_categorical])).T
        for position in np.flatnonzero(is_categorical).tolist():
            column = int(columns[position])
            self._write_codes(table, column, labels[column], matrix[:, position])
        return matrix

    def _encode_numbers(self, table: Table) -> Array:
        matrix = (
            table.to_nan_filled_matrix()
            if self.absent_is_missing and isinstance(table, SparseTable)
            else table.to_matrix()
        )
        if math.isnan(self.missing_sentinel):
            return matrix
        return np.where(matrix.astype(np.float32) == np.float32(self.missing_sentinel), np.nan, matrix)

    def _write_codes(self, table: Table, column: int, model_labels: Sequence[Hashable], result: Floats) -> None:
        """Write the model's code for each cell of `column` to `result`; NaN for a missing or unknown label."""
        code_by_label = {label: code for code, label in enumerate(model_labels)}
        label_indices, table_labels = table.dictionary_encode(column)
        if any(label not in code_by_label for label in table_labels):
            label_indices, table_labels = table.factorize(column)  # a dictionary may list labels that no row has
        unknown_labels = [label for label in table_labels if label not in code_by_label]
        if unknown_labels:
            is_text = isinstance(unknown_labels[0], str)
            has_wrong_type = len(model_labels) > 0 and all(isinstance(label, str) != is_text for label in model_labels)
            if self.refuses_unseen or has_wrong_type:
                raise WhysoError(
                    f"Column {table.format_column_name(column)} holds {format_items(unknown_labels)}, "
                    f"which the model does not know. "
                    f"It knows {format_items(model_labels)}."
                )
        codes = [code_by_label.get(label, np.nan) for label in table_labels]
        np.array([*codes, np.nan]).take(label_indices, out=result, mode="wrap")  # index -1 marks a missing cell

    def _reject_nonfinite(self, matrix: Array, table: Table, columns: Ints) -> None:
        if np.isfinite(matrix).all():
            return
        for is_refused, detect, description in (
            (self.refuses_missing, np.isnan, "a missing value"),
            (self.refuses_infinity, np.isinf, "an infinite value"),
        ):
            if not is_refused:
                continue
            invalid_columns = columns[detect(matrix).any(axis=0)]
            if len(invalid_columns):
                column_name = table.format_column_name(invalid_columns[0])
                raise WhysoError(f"Column {column_name} has {description}, which this model does not accept.")
