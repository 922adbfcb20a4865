"""Encoders that are composed of other encoders. `Encoder` describes their members in full."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whyso.core.arrays import Array, Bools, Floats, Ints, compute_offsets
from whyso.core.errors import WhysoError
from whyso.data.columns import Columns
from whyso.data.tables import Table
from whyso.models.sklearn.lineage import Dependence, compose_dependences
from whyso.models.sklearn.pipelines import Preprocessor
from whyso.trees.schema import ColumnLabels, Encoder


@dataclass(frozen=True, eq=False)
class PipelineEncoder:
    """Applies a pipeline's preprocessing steps, and then the encoder of its final estimator."""

    columns: Columns
    preprocessor: Preprocessor
    final_encoder: Encoder

    @cached_property
    def source_columns(self) -> Ints:
        """The index of each feature's input column."""
        return self.preprocessor.source_columns[self.final_encoder.source_columns]

    @property
    def is_float32(self) -> Bools:
        """Whether the model rounds each feature to float32."""
        return self.final_encoder.is_float32

    @cached_property
    def shapes(self) -> Ints:
        """The `Dependence` of each feature, as a function of its input column."""
        return compose_dependences(
            self.preprocessor.dependences[self.final_encoder.source_columns], self.final_encoder.shapes
        )

    @property
    def labels(self) -> ColumnLabels:
        """The labels that the preprocessor knows, and the final estimator's for columns that pass through."""
        passthrough_labels = {
            int(self.preprocessor.source_columns[column]): labels
            for column, labels in self.final_encoder.labels.items()
            if self.preprocessor.dependences[column] == Dependence.IDENTITY
        }
        return {**passthrough_labels, **self.preprocessor.categories}

    def get_table_labels(self, table: Table) -> ColumnLabels:
        """Return all `labels`, because a pipeline never takes codes instead."""
        return self.labels

    def get_missing_sentinels(self, table: Table) -> Floats:
        """Return each feature's sentinel for missing values."""
        return self.final_encoder.get_missing_sentinels(self.preprocess_table(table))

    def preprocess_table(self, table: Table) -> Table:
        """Return the final estimator's input for `table`."""
        try:
            transformed = self.preprocessor.transform_table(table)
        except (ValueError, TypeError, KeyError) as error:
            raise WhysoError(f"The pipeline refuses this data: {error}") from error
        return self.final_encoder.columns.select_from_table(transformed, "The pipeline's output", "its last step")

    def encode(self, table: Table, features: Ints | None = None) -> Array:
        """Return the matrix of `features` (all if None)."""
        return self.final_encoder.encode(self.preprocess_table(table), features)


@dataclass(frozen=True, eq=False)
class ConcatenatedEncoder:
    """Concatenates the features of several encoders.

    Each of `parts` is an encoder and the indices of its input columns, or None for all columns.
    """

    columns: Columns
    parts: Sequence[tuple[Encoder, Ints | None]]

    @cached_property
    def source_columns(self) -> Ints:
        """The index of each feature's column."""
        part_sources = [
            encoder.source_columns if columns is None else columns[encoder.source_columns]
            for encoder, columns in self.parts
        ]
        return np.concatenate(part_sources)

    @cached_property
    def is_float32(self) -> Bools:
        """Whether the model rounds each feature to float32."""
        return np.concatenate([encoder.is_float32 for encoder, _ in self.parts])

    @cached_property
    def shapes(self) -> Ints:
        """The `Dependence` of each feature."""
        return np.concatenate([encoder.shapes for encoder, _ in self.parts])

    @property
    def labels(self) -> ColumnLabels:
        """The labels that any of the encoders knows."""
        return self._merge_labels(encoder.labels for encoder, _ in self.parts)

    def get_table_labels(self, table: Table) -> ColumnLabels:
        """Return the labels that any of the encoders expects in `table`."""
        return self._merge_labels(
            encoder.get_table_labels(table.select_columns(columns)) for encoder, columns in self.parts
        )

    def get_missing_sentinels(self, table: Table) -> Floats:
        """Return each feature's sentinel for missing values."""
        return np.concatenate(
            [encoder.get_missing_sentinels(table.select_columns(columns)) for encoder, columns in self.parts]
        )

    def encode(self, table: Table, features: Ints | None = None) -> Array:
        """Return the matrix of `features` (all if None)."""
        offsets = compute_offsets([len(encoder.source_columns) for encoder, _ in self.parts])
        matrices = []
        for (encoder, columns), start, stop in zip(self.parts, offsets, offsets[1:]):
            part_features = None if features is None else features[(start <= features) & (features < stop)] - start
            if part_features is None or len(part_features):
                matrices.append(encoder.encode(table.select_columns(columns), part_features))
        return np.concatenate(matrices, axis=1, dtype=np.float64)

    def _merge_labels(self, labels_by_part: Iterable[ColumnLabels]) -> ColumnLabels:
        """Return the union of the parts' labels, keyed by this encoder's column indices."""
        merged: dict[int, list[Hashable]] = {}
        for part_labels, (_, columns) in zip(labels_by_part, self.parts):
            for part_column, labels in part_labels.items():
                column = part_column if columns is None else int(columns[part_column])
                merged[column] = list(dict.fromkeys([*merged.get(column, ()), *labels]))
        return merged
