"""What the background shows about the caller's columns: their values, their dummy groups, and a rule's coverage."""

import operator
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Array, Bools, Ints
from whyso.data.tables import Table
from whyso.results.conditions import Condition
from whyso.trees.proofs.bounds import KnownValues

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_EQUALITIES = {"==": operator.eq, "!=": operator.ne}
_MIN_EXPECTED_PAIRS = 3  # pairs of ones that independent flags would show; with fewer, their absence can be chance


class DummySet(NamedTuple):
    """Columns of which at most one is 1. Unless it `allows_zeros`, exactly one is."""

    columns: tuple[int, ...]
    allows_zeros: bool


class BackgroundColumns:
    """Reads each column of the background's `tables` once. `template` has the dtypes of the explained rows."""

    def __init__(self, tables: Sequence[Table], template: Table) -> None:
        self._tables = tables
        self._template = template
        self._numbers: dict[int, Array] = {}
        self._categories: dict[int, list[tuple[Ints, list[object]]]] = {}
        self._known_values: dict[int, KnownValues] = {}
        self._dummy_sets: dict[tuple[int, ...], list[DummySet]] = {}

    def _get_numbers(self, column: int) -> Array:
        """Return a numeric column, in its own dtype if it has one."""
        if column not in self._numbers:
            chunks = [table.get_column(column) for table in self._tables]
            if any(chunk.dtype.kind not in "biuf" for chunk in chunks):
                chunks = [table.get_numeric_column(column) for table in self._tables]
            self._numbers[column] = np.concatenate(chunks) if chunks else np.zeros(0)
        return self._numbers[column]

    def _get_categories(self, column: int) -> list[tuple[Ints, list[object]]]:
        if column not in self._categories:
            self._categories[column] = [table.factorize(column) for table in self._tables]
        return self._categories[column]

    def get_known_values(self, column: int) -> KnownValues:
        """Return the values of a numeric column, with a dtype that holds both the rows' and the background's."""
        if column not in self._known_values:
            dtype = np.result_type(*{table.get_numeric_dtype(column) for table in (self._template, *self._tables)})
            numbers = np.unique(self._get_numbers(column)).astype(np.float64)
            self._known_values[column] = KnownValues(dtype, numbers[np.isfinite(numbers)])
        return self._known_values[column]

    def count_matches(self, conditions: Iterable[tuple[int, Condition]]) -> int | None:
        """Return how many rows satisfy every (column, condition), or None if there is no background."""
        if not self._tables:
            return None
        matches = np.ones(sum(map(len, self._tables)), bool)
        for column, condition in conditions:
            matches &= self._match_condition(column, condition)
        return int(np.count_nonzero(matches))

    def _match_condition(self, column: int, condition: Condition) -> Bools:
        is_numeric = column not in self._tables[0].non_numeric_columns
        if condition.operator in _COMPARISONS or (is_numeric and condition.operator in _EQUALITIES):
            numbers = self._get_numbers(column)
            compare = _COMPARISONS.get(condition.operator) or _EQUALITIES[condition.operator]
            with np.errstate(over="ignore"):
                return np.where(numbers == numbers, compare(numbers, condition.threshold), condition.or_missing)
        threshold = condition.threshold
        listed_categories = set(threshold) if condition.operator.endswith("in") else {threshold}
        is_negated = condition.operator in ("!=", "not in", "present")
        matches = []
        for codes, categories in self._get_categories(column):
            category_matches = [(category in listed_categories) != is_negated for category in categories]
            matches.append(np.array([*category_matches, condition.or_missing])[codes])
        return np.concatenate(matches)

    def find_dummy_sets(self, columns: tuple[int, ...]) -> list[DummySet]:
        """Return the sets among one player's `columns` that hold only 0 and 1, and never two ones in a row."""
        if columns not in self._dummy_sets:
            binary_columns = [column for column in columns if self._is_binary(column)]
            runs = self._split_exclusive_runs(binary_columns)
            is_one_set = len(runs) == 1
            dummy_sets = [self._describe_run(run, needs_evidence=not is_one_set) for run in runs if len(run) > 1]
            self._dummy_sets[columns] = [dummy_set for dummy_set in dummy_sets if dummy_set]
        return self._dummy_sets[columns]

    def _split_exclusive_runs(self, columns: list[int]) -> list[list[int]]:
        """Split `columns` wherever one has a 1 in the same row as an earlier column of its run."""
        runs: list[list[int]] = []
        has_one = np.ones(1, bool)
        for column in columns:
            is_one = self._get_numbers(column) == 1
            if not runs or (has_one & is_one).any():
                runs.append([])
                has_one = np.zeros(1, bool)
            runs[-1].append(column)
            has_one = has_one | is_one
        return runs

    def _describe_run(self, columns: list[int], needs_evidence: bool) -> DummySet | None:
        """Return `columns` as a dummy set; None if it `needs_evidence` and could be exclusive by chance."""
        cells = np.column_stack([self._get_numbers(column) for column in columns]).astype(np.float64)
        counts = np.nansum(cells, axis=0)
        expected_pair_count = (counts.sum() ** 2 - counts @ counts) / (2 * len(cells))
        if needs_evidence and expected_pair_count < _MIN_EXPECTED_PAIRS:
            return None
        return DummySet(tuple(columns), bool((cells.sum(1) == 0).any()))

    def _is_binary(self, column: int) -> bool:
        categories = (category for _, table_categories in self._get_categories(column) for category in table_categories)
        return all(isinstance(category, Real | np.bool_) and category in (0, 1) for category in categories)
