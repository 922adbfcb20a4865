"""Derives the variables of a domain, and a predicate on their cells for each distinct split."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from whyso.core.arrays import Array, Bools, Floats, Ints
from whyso.core.errors import WhysoError
from whyso.data.mixing import replace_columns
from whyso.data.tables import ArrayTable, Table, as_column
from whyso.models.sklearn.lineage import Dependence
from whyso.trees.ensemble import Ensemble
from whyso.trees.kernels.predict import compute_left_masks
from whyso.trees.nodes import AT_MOST, AT_MOST_NONZERO, IN_SET, ZERO_TOLERANCE, find_set_bits
from whyso.trees.proofs.cuts import compute_edges, find_shortest_number, floor_to_dtype, invert_features
from whyso.trees.proofs.kernels.boxes import BITS, WORD_BITS
from whyso.trees.proofs.kernels.traversal import LAST_LEFT_CELL, VARIABLE
from whyso.trees.proofs.variables import EDGE_ABOVE, EDGE_AT, UnseenCategory, Variable

_ColumnType = Literal["number", "category", "code", "untraced"]

_EDGE_COUNT = 3
_MAX_DENSE_CODE = 255  # up to this code, every smaller one gets a cell too
# Libraries separate missing values from all numbers by a cut of at least this magnitude.
_FLOAT32_END = 1e38
_FLOAT64_END = 1e300
_ZERO_HOLE = [[-5e-324], [0.0]]  # exactly zero, as a half-open interval


class Samples(NamedTuple):
    """The tables that supply the values of untraced columns: the background, and the `rows` to explain."""

    background_tables: Sequence[Table]
    rows: Table


class SplitEncoder:
    """Builds `variables` for the distinct `splits` of an ensemble. `Domain` documents the other parameters.

    Row i of `ordered_predicates` has the `VARIABLE` and the `LAST_LEFT_CELL` of split i.
    """

    def __init__(self, ensemble: Ensemble, splits: Array, template: Table, samples: Samples | None) -> None:
        self._ensemble = ensemble
        self._encoder = ensemble.encoder
        self._splits = splits
        self._template = template
        self._samples = samples
        self.variables: list[Variable] = []
        self.untraced_columns: list[int] = []
        self.ordered_predicates = np.zeros((len(splits), BITS), np.int64)
        self._add_variables()
        self._drop_rejected_values()

    def _add_variables(self) -> None:
        categories = self._encoder.get_table_labels(self._template)
        columns = self._encoder.source_columns[self._splits["feature"]]
        shapes = self._encoder.shapes[self._splits["feature"]]
        splits_by_column = _group_indices(columns)
        column_types = {
            column: _classify_column(shapes[indices], self._splits["rule"][indices], categories.get(column))
            for column, indices in splits_by_column.items()
        }
        # Categories that only become codes later on cannot be traced by those codes.
        for column in () if isinstance(self._template, ArrayTable) else self._template.non_numeric_columns:
            if column_types.get(column) == "code":
                column_types[column] = "untraced"
        numeric_columns = [column for column, column_type in column_types.items() if column_type == "number"]
        is_transformed = np.isin(columns, numeric_columns) & (shapes != Dependence.IDENTITY)
        edges, hole_ends = self._compute_column_edges(is_transformed)

        for column, indices in splits_by_column.items():
            has_hole = ~np.isnan(hole_ends[0, indices])
            holes = np.unique(hole_ends[:, indices[has_hole]], axis=1)
            if column_types[column] == "number" and holes.shape[1] <= 1:
                hole = (holes[0, 0], holes[1, 0]) if holes.size else None
                self._add_numeric_variable(column, indices, edges[:, indices], hole=hole)
            elif column_types[column] == "category":
                self._add_variable(indices, _build_category_variable(column, list(categories[column])))
            elif column_types[column] == "code":
                self._add_variable(indices, self._build_code_variable(column, indices))
            else:
                self._add_untraced_column(column, indices)

    def _add_variable(self, split_indices: Ints, variable: Variable, last_left_cells: Ints | int = 0) -> None:
        self.ordered_predicates[split_indices, VARIABLE] = len(self.variables)
        self.ordered_predicates[split_indices, LAST_LEFT_CELL] = last_left_cells
        self.variables.append(variable)

    def _add_untraced_column(self, column: int, split_indices: Ints) -> None:
        """Add one variable with the values of the samples, or, without samples, one for each of its features."""
        self.untraced_columns.append(column)
        if self._samples is not None:
            self._add_variable(split_indices, _build_sampled_variable(column, self._samples))
            return
        features = self._splits["feature"][split_indices]
        for feature in np.unique(features).tolist():
            indices = split_indices[features == feature]
            if (self._splits["rule"][indices] == IN_SET).any():
                self._add_variable(indices, replace(self._build_code_variable(column, indices), feature=feature))
            else:
                edges = self._compute_feature_edges(self._splits[indices])
                self._add_numeric_variable(column, indices, edges, feature=feature)

    def _add_numeric_variable(
        self,
        column: int,
        split_indices: Ints,
        edges: Floats,
        hole: tuple[float, float] | None = None,
        feature: int | None = None,
    ) -> None:
        dtype = np.dtype(np.float64) if self._samples is None else self._template.get_numeric_dtype(column)
        split_cuts = floor_to_dtype(edges[EDGE_AT], dtype)
        if (self._splits["rule"][split_indices] == AT_MOST_NONZERO).any():
            hole = np.nextafter(-ZERO_TOLERANCE, -1), ZERO_TOLERANCE
        special_values: list[float | None] = [None]
        if hole is not None:
            hole_start, hole_end = floor_to_dtype(np.array(hole), dtype)
            if hole_start < hole_end:
                # A cut at the start of the hole could leave an ordered cell that holds nothing else.
                split_cuts = np.where(split_cuts == hole_start, hole_end, split_cuts)
                special_values = [find_shortest_number(*hole), None]
            else:
                hole = None

        max_cut = _FLOAT32_END if self._encoder.is_float32.any() else _FLOAT64_END
        interior = np.flatnonzero(np.abs(split_cuts) < max_cut)
        cuts, first_indices = np.unique(split_cuts[interior], return_index=True)
        last_left_cells = np.where(split_cuts < 0, -1, len(cuts))
        last_left_cells[interior] = np.searchsorted(cuts, split_cuts[interior])
        variable = Variable(column, special_values, cuts, edges[:, interior[first_indices]], hole, feature, dtype)
        self._add_variable(split_indices, variable, last_left_cells)

    def _build_code_variable(self, column: int, split_indices: Ints) -> Variable:
        sets = self._ensemble.nodes.sets
        splits = self._splits[split_indices]
        bit_sets = [sets[start : start + size] for start, size in zip(splits["set_start"], splits["set_words"])]
        codes = np.unique(np.concatenate([find_set_bits(words.view(np.uint32))[0] for words in bit_sets]))
        max_code = codes.max(initial=0)
        if max_code <= _MAX_DENSE_CODE:
            codes = np.arange(max_code + 1)
        return Variable(column, [*codes.tolist(), UnseenCategory(int(max_code) + 1), None], is_code=True)

    def _compute_feature_edges(self, splits: Array) -> Floats:
        return compute_edges(splits["threshold"], self._encoder.is_float32[splits["feature"]])

    def _compute_column_edges(self, is_transformed: Bools) -> tuple[Floats, Floats]:
        """Return each split's `Variable.edges` and the two ends of its hole, as values of the caller's column.

        A pipeline's steps are probed once for all splits that `is_transformed` selects.
        """
        is_indicator = self._encoder.shapes == Dependence.INDICATOR
        feature_holes = np.where(is_indicator, np.nan, self._encoder.get_missing_sentinels(self._template))
        split_holes = feature_holes[self._splits["feature"]]
        hole_ends = compute_edges(split_holes, np.ones(len(split_holes), bool))[:EDGE_ABOVE]
        hole_ends = np.where(split_holes == 0, _ZERO_HOLE, hole_ends)
        limits = np.vstack([self._compute_feature_edges(self._splits), hole_ends])
        is_probed = is_transformed & ~np.isnan(limits)
        if is_probed.any():
            features = self._splits["feature"][np.nonzero(is_probed)[1]]
            probes, inverse = np.unique([features, limits[is_probed]], return_inverse=True, axis=1)
            numbers = invert_features(
                partial(self._compute_features, feature_holes), probes[0].astype(np.intp), probes[1]
            )
            limits[is_probed] = numbers[inverse.ravel()]
        return limits[:_EDGE_COUNT], limits[_EDGE_COUNT:]

    def _compute_features(self, feature_holes: Floats, features: Ints, numbers: Floats) -> Floats:
        """Return each feature's value when its column holds the number; its hole, if it is then read as missing."""
        distinct_features, feature_indices = np.unique(features, return_inverse=True)
        columns, column_indices = np.unique(self._encoder.source_columns[features], return_inverse=True)
        # The numbers for one column go into consecutive rows.
        order = np.argsort(column_indices, kind="stable")
        sorted_indices = column_indices[order]
        row_indices = np.empty_like(column_indices)
        row_indices[order] = np.arange(len(order)) - np.searchsorted(sorted_indices, sorted_indices)
        column_values = np.ones((len(columns), row_indices.max() + 1))
        column_values[column_indices, row_indices] = numbers
        encoded = self._encode_values(dict(zip(columns.tolist(), column_values)), distinct_features)
        values = encoded[row_indices, feature_indices]
        return np.asarray(np.where(np.isnan(values), feature_holes[features], values), np.float64)

    def _encode_values(self, values_by_column: Mapping[int, Any], features: Ints | None) -> Array:
        """Return `features` for copies of the template in which some columns run through the given values."""
        return self._encoder.encode(replace_columns(self._template, values_by_column), features)

    def _drop_rejected_values(self) -> None:
        """Keep a cell for missing values or unseen categories only where the model accepts them."""
        traced_variables = [variable for variable in self.variables if variable.feature is None]
        accepts_missing = self._find_accepting_columns([(variable.column, None) for variable in traced_variables])
        unseen_probes = [
            (variable.column, value.example)
            for variable in traced_variables
            for value in variable.special_values[-2:]  # it is last but for None
            if isinstance(value, UnseenCategory)
        ]
        accepts_unseen = self._find_accepting_columns(unseen_probes) if unseen_probes else set()
        for index, variable in enumerate(self.variables):
            if variable.feature is not None:
                continue
            values = variable.special_values
            if variable.column not in accepts_missing:
                values = [value for value in values if value is not None]
            if variable.column not in accepts_unseen:
                values = [value for value in values if not isinstance(value, UnseenCategory)]
            self.variables[index] = replace(variable, special_values=values)

    def _find_accepting_columns(self, probes: Sequence[tuple[int, object]]) -> set[int]:
        """Return the columns of the (column, value) `probes` that the model accepts. A rejected group is bisected."""
        with suppress(WhysoError):
            self._encode_values({column: [value] for column, value in probes}, self._ensemble.encoded_features)
            return {column for column, _ in probes}
        if len(probes) <= 1:
            return set()
        return self._find_accepting_columns(probes[::2]) | self._find_accepting_columns(probes[1::2])

    def compute_left_bits(self, word_count: int) -> Ints:
        """Return the bits of the special cells that go left, with shape (splits, words). Unused bits are arbitrary."""
        examples = {
            variable.column: variable.examples
            for variable in self.variables
            if variable.special_values and variable.feature is None
        }
        features, feature_indices = np.unique(self._splits["feature"], return_inverse=True)
        encoded = self._encode_values(examples, features).astype(np.float64)
        encoded = np.resize(np.ascontiguousarray(encoded), (WORD_BITS * word_count, len(features)))
        for variable in self.variables:
            if variable.feature is not None:
                feature_index = np.searchsorted(features, variable.feature)
                encoded[: len(variable.special_values), feature_index] = as_column(variable.examples)
        splits = self._splits.copy()
        splits["feature"] = feature_indices
        return compute_left_masks(splits, self._ensemble.nodes.sets, encoded, self._encoder.is_float32[features])


def _group_indices(keys: Ints) -> dict[int, Ints]:
    """Map each distinct key, in ascending order, to its indices in `keys`."""
    order = np.argsort(keys, kind="stable")
    group_starts = np.flatnonzero(np.diff(keys[order])) + 1
    return dict(zip(np.unique(keys).tolist(), np.split(order, group_starts)))


def _build_sampled_variable(column: int, samples: Samples) -> Variable:
    """Return a variable with a cell for each sample. The background's come first, in an order that no row affects."""
    shared_values = dict.fromkeys(value for table in samples.background_tables for value in table.factorize(column)[1])
    private_values = [value for value in samples.rows.factorize(column)[1] if value not in shared_values]
    return Variable(column, [*shared_values, *private_values, None], private_values=frozenset(private_values))


def _build_category_variable(column: int, categories: list[Any]) -> Variable:
    if isinstance(categories[-1], str):
        unseen_example = max(map(str, categories), key=len) + "?"
    else:
        unseen_example = max(categories) + 1
    return Variable(column, [*categories, UnseenCategory(unseen_example), None])


def _classify_column(shapes: Ints, rules: Ints, categories: Sequence[object] | None) -> _ColumnType:
    """Return how a column reaches its splits, from each split's `Dependence` and rule."""
    reads_value = shapes != Dependence.INDICATOR
    shapes = shapes[reads_value]
    rules = rules[reads_value]
    is_plain = shapes == Dependence.IDENTITY
    is_category = shapes == Dependence.CATEGORICAL
    tests_set = rules == IN_SET
    if categories is not None:
        is_traceable = is_category | (is_plain & tests_set)
        return "category" if len(categories) and is_traceable.all() else "untraced"
    if len(shapes) and (is_plain | is_category).all() and tests_set.all():
        return "code"
    preserves_order = (is_plain & ~tests_set) | ((shapes == Dependence.NON_DECREASING) & (rules == AT_MOST))
    return "number" if preserves_order.all() else "untraced"
