"""Encodes a table of numbers, categories and missing cells as a matrix, for models that are fitted to its rows.

There are two representations. *Cells* have one column per table column, which holds the number or the category's index.
*Variables* suit a linear model: numbers are standardized, and categories and missingness are one-hot indicators.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Bools, Floats, Ints, compute_offsets
from whyso.core.errors import WhysoError
from whyso.data.columns import Columns, build_default_names
from whyso.data.names import NameLookup
from whyso.data.tables import ArrayTable, ColumnTable, Table, as_table

_MAX_CLASSES = 32
_MAX_GRID_SIZE = 1024
_MIN_ROWS_PER_INFERRED_CATEGORY = 10


@dataclass(frozen=True, eq=False)
class NumericEncoding:
    """The encoding of a numeric column.

    `grid` holds sorted observed values, `center` and `scale` are the mean and the standard deviation, and `has_missing`
    is whether any training cell was missing.
    """

    grid: Floats
    center: float
    scale: float
    has_missing: bool

    @classmethod
    def from_cells(cls, cells: Floats) -> "NumericEncoding":
        """Return the encoding that is fitted to a column's training `cells`."""
        missing_mask = np.isnan(cells)
        observed = np.sort(cells[~missing_mask])
        if not len(observed):
            observed = np.zeros(1)
        grid = np.unique(observed)
        if len(grid) > _MAX_GRID_SIZE:
            quantile_indices = np.linspace(0, len(observed) - 1, _MAX_GRID_SIZE).round().astype(np.intp)
            grid = np.unique(observed[quantile_indices])
        scale = float(observed.std()) if len(grid) > 1 else 1.0
        return cls(grid, float(observed.mean()), scale, bool(missing_mask.any()))

    @property
    def class_count(self) -> int:
        """The number of indicators: 2, for observed and missing, if any training cell was missing."""
        return 2 if self.has_missing else 0

    def classify_cells(self, cells: Floats) -> Ints:
        """Return class 1 for each missing cell, and class 0 for the others."""
        return np.isnan(cells).astype(np.intp)

    def snap_to_grid(self, values: Floats) -> Floats:
        """Return the nearest value in `grid` for each of `values`."""
        midpoints = (self.grid[1:] + self.grid[:-1]) / 2
        return self.grid[np.searchsorted(midpoints, values)]

    def decode_cells(self, cells: Floats) -> Array:
        """Return `cells` unchanged."""
        return cells


@dataclass(frozen=True, eq=False)
class CategoricalEncoding:
    """The encoding of a categorical column.

    `categories` holds the categories, with None for a missing cell, and `frequencies` their relative frequencies. A
    category's class is its rank by frequency. If there are more than 32 categories, the rarest share the last class.
    """

    categories: list[Any]
    frequencies: Floats

    @classmethod
    def from_codes(cls, codes: Ints, categories: Sequence[object]) -> "CategoricalEncoding":
        """Return the encoding that is fitted to the result of `Table.factorize`."""
        categories = [*categories, None]
        counts = np.bincount(codes % len(categories), minlength=len(categories))  # the code -1 becomes the last
        used_codes = sorted(np.flatnonzero(counts).tolist(), key=lambda code: _compute_sort_key(categories[code]))
        return cls([categories[code] for code in used_codes], counts[used_codes] / len(codes))

    @property
    def class_count(self) -> int:
        """The number of indicators."""
        return min(len(self.categories), _MAX_CLASSES)

    @cached_property
    def has_text(self) -> bool:
        """Whether any category is not a number."""
        return _has_text([category for category in self.categories if category is not None])

    @cached_property
    def _frequency_order(self) -> Ints:
        return np.argsort(-self.frequencies, kind="stable")

    def classify_cells(self, cells: Floats) -> Ints:
        """Return the class of each cell, or -1 for an unseen category."""
        ranks = np.argsort(self._frequency_order)
        classes = np.append(np.minimum(ranks, _MAX_CLASSES - 1), -1)
        return classes[np.nan_to_num(cells, nan=-1).astype(np.intp)]

    def sample_codes(self, classes: Ints, uniform_samples: Floats) -> Ints:
        """Return a category's index for each of `classes`. Within the shared class, it is sampled by frequency."""
        ranks = classes
        if len(self.categories) > _MAX_CLASSES:
            shared_class = _MAX_CLASSES - 1
            cumulative_frequencies = np.cumsum(self.frequencies[self._frequency_order[shared_class:]])
            offsets = np.searchsorted(cumulative_frequencies[:-1], uniform_samples * cumulative_frequencies[-1])
            ranks = classes + (classes == shared_class) * offsets
        return self._frequency_order[ranks]

    def decode_cells(self, cells: Floats) -> Array:
        """Return the category of each cell, in a numeric dtype if all categories are numbers or None."""
        if all(category is None or type(category) in (int, float) for category in self.categories):
            categories = np.array(self.categories, np.float64 if None in self.categories else None)
        else:
            categories = np.fromiter(self.categories, object)
        return categories[np.nan_to_num(cells).astype(np.intp)]


@dataclass(frozen=True, eq=False)
class TableEncoding:
    """The expected `columns` of a table, and the encoding of each in `column_encodings`."""

    columns: Columns
    column_encodings: list[NumericEncoding | CategoricalEncoding]

    @classmethod
    def from_table(cls, table: Table, categorical: object = None, max_inferred_categories: int = 0) -> "TableEncoding":
        """Return the encoding that is fitted to `table`.

        A column is categorical if it is not numeric, is listed in `categorical`, or has at most
        `max_inferred_categories` distinct values.
        """
        if len(table) < 2 or not table.width:
            raise WhysoError(f"The training data needs at least two rows; got {len(table)}.")
        is_listed = NameLookup(table.names or build_default_names(table.width)).build_mask(categorical, "categorical")
        non_numeric_columns = set(table.non_numeric_columns)
        max_categories = min(max_inferred_categories, len(table) // _MIN_ROWS_PER_INFERRED_CATEGORY)
        encodings: list[NumericEncoding | CategoricalEncoding] = []
        for column in range(table.width):
            if is_listed[column] or column in non_numeric_columns:
                codes, categories = table.factorize(column)
                # In an object array, only the cells show whether a column is numeric.
                if is_listed[column] or not isinstance(table, ArrayTable) or _has_text(categories):
                    encodings.append(CategoricalEncoding.from_codes(codes, categories))
                    continue
            numeric_encoding = NumericEncoding.from_cells(_get_finite_column(table, column))
            if len(numeric_encoding.grid) <= max_categories:
                encodings.append(CategoricalEncoding.from_codes(*table.factorize(column)))
            else:
                encodings.append(numeric_encoding)
        return cls(Columns.from_table(table), encodings)

    @cached_property
    def is_number(self) -> Bools:
        """Whether each column is numeric."""
        return np.array([isinstance(encoding, NumericEncoding) for encoding in self.column_encodings])

    @cached_property
    def variable_offsets(self) -> Ints:
        """The index of each column's first variable, and then the total. A number precedes its indicators."""
        return compute_offsets(self.is_number + np.array([encoding.class_count for encoding in self.column_encodings]))

    @property
    def variable_count(self) -> int:
        """The number of variables."""
        return int(self.variable_offsets[-1])

    @cached_property
    def variable_to_column(self) -> Ints:
        """The column of each variable."""
        return np.repeat(np.arange(len(self.column_encodings)), np.diff(self.variable_offsets))

    @cached_property
    def is_indicator(self) -> Bools:
        """Whether each variable is an indicator."""
        numeric_variables = self.variable_offsets[:-1][self.is_number]
        return ~np.isin(np.arange(self.variable_count), numeric_variables)

    def get_indicator_slice(self, column: int) -> slice:
        """Return the variables that are the indicators of `column`."""
        return slice(self.variable_offsets[column] + self.is_number[column], self.variable_offsets[column + 1])

    def select_columns(self, data: object, source_name: str) -> Table:
        """Return the encoded columns of `data`. Error messages refer to the training data as `source_name`."""
        return self.columns.select_from_table(as_table(data), "The data", source_name)

    def encode_table(self, table: Table) -> Floats:
        """Return the cells of `table`, with NaN for a missing number and for an unseen category."""
        if self.is_number.all() and not table.non_numeric_columns:
            cells = table.to_matrix().astype(np.float64)
            _require_finite(cells, table)
            return cells
        cells = np.empty((len(table), table.width), order="F")
        for column, encoding in enumerate(self.column_encodings):
            if isinstance(encoding, NumericEncoding):
                cells[:, column] = _get_finite_column(table, column)
                continue
            codes, categories = table.factorize(column)
            indices = {category: index for index, category in enumerate(encoding.categories)}
            code_mapping = np.array([indices.get(category, np.nan) for category in (*categories, None)])
            cells[:, column] = code_mapping[codes]
        return cells

    def decode_cells(self, cells: Floats) -> Table:
        """Return the table that `cells` encode."""
        if self.is_number.all():
            return ArrayTable(cells, self.columns.names)
        arrays = [encoding.decode_cells(column_cells) for encoding, column_cells in zip(self.column_encodings, cells.T)]
        return ColumnTable(arrays, self.columns.names)

    def standardize_cells(self, cells: Floats) -> Floats:
        """Return `cells` with the numbers as z-scores and the categories unchanged."""
        centers = np.array(
            [encoding.center if isinstance(encoding, NumericEncoding) else 0 for encoding in self.column_encodings]
        )
        scales = np.array(
            [encoding.scale if isinstance(encoding, NumericEncoding) else 1 for encoding in self.column_encodings]
        )
        return np.asarray((cells - centers) / scales)

    def find_encodable_cells(self, cells: Floats) -> Bools:
        """Return a mask that is false for an unseen category, and for a missing cell in a column that had none."""
        allows_missing = [
            isinstance(encoding, NumericEncoding) and encoding.has_missing for encoding in self.column_encodings
        ]
        return np.asarray(~np.isnan(cells) | allows_missing)

    def compute_variables(self, cells: Floats) -> Floats:
        """Convert `cells` of shape (rows, columns) to shape (rows, variables). A missing number stays NaN."""
        variables = np.empty((len(cells), self.variable_count))
        variables[:, ~self.is_indicator] = self.standardize_cells(cells)[:, self.is_number]
        for column, encoding in enumerate(self.column_encodings):
            if encoding.class_count:
                classes = encoding.classify_cells(cells[:, column])
                variables[:, self.get_indicator_slice(column)] = classes[:, None] == np.arange(encoding.class_count)
        return variables

    def decode_variables(self, variables: Floats, uniform_samples: Floats, is_snapped: Sequence[bool]) -> Floats:
        """Convert `variables` to cells. A column's largest indicator determines its class.

        `uniform_samples`, of shape (rows, columns), select among rare categories. The numbers of a column with
        `is_snapped` become the nearest observed value.
        """
        cells = np.empty((len(variables), len(self.column_encodings)))
        for column, encoding in enumerate(self.column_encodings):
            if encoding.class_count:
                classes = variables[:, self.get_indicator_slice(column)].argmax(1)
            else:
                classes = np.zeros((), np.intp)
            if isinstance(encoding, CategoricalEncoding):
                cells[:, column] = encoding.sample_codes(classes, uniform_samples[:, column])
                continue
            values = encoding.center + encoding.scale * variables[:, self.variable_offsets[column]]
            if is_snapped[column]:
                values = encoding.snap_to_grid(values)
            cells[:, column] = np.where(classes, np.nan, values)
        return cells


def _compute_sort_key(category: object) -> tuple[int, float | str]:
    """Sort numbers first, then text, then None."""
    if category is None:
        return 2, 0
    return (0, category) if isinstance(category, int | float) else (1, str(category))


def _has_text(categories: Sequence[object]) -> bool:
    return any(isinstance(category, str) or not hasattr(category, "__float__") for category in categories)


def _get_finite_column(table: Table, column: int) -> Floats:
    cells = table.get_numeric_column(column)
    _require_finite(cells[:, None], table, column)
    return cells


def _require_finite(cells: Floats, table: Table, first_column: int = 0) -> None:
    """Raise if `cells`, the columns of `table` from `first_column` on, have an infinite value."""
    infinite_columns = np.flatnonzero(np.isinf(cells).any(0))
    if len(infinite_columns):
        raise WhysoError(
            f"Column {table.format_column_name(first_column + infinite_columns[0])} has an infinite value."
        )
