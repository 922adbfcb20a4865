"""Absolute correlations between columns, for `Attribution.spread`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from whyso.core.arrays import Floats, Ints, split_range
from whyso.core.errors import WhysoError, format_items
from whyso.core.formatting import normalize_name
from whyso.data.encoding import TableEncoding
from whyso.data.tables import Table, as_table
from whyso.results.base import Saveable

_BLOCK_ROWS = 1 << 14
_MIN_VARIANCE = 1e-12  # a standardized variable with no more variance is constant
_MATRIX_TOLERANCE = 0.01  # for matrices that were rounded for printing


@dataclass(frozen=True, eq=False)
class Correlations(Saveable):
    """The absolute correlations between the columns of a table.

    Attributes
    ----------
    matrix : ndarray of shape (n_columns, n_columns)
        Symmetric, with entries in [0, 1].
    names : tuple of str or None
        The column names. If None, columns are matched to players by position.

    Examples
    --------
    >>> import numpy as np, whyso
    >>> X = np.array([[0.0, 4.0], [1.0, 2.0], [2.0, 0.0]])
    >>> whyso.Correlations.fit(X).matrix.round(6)
    array([[1., 1.],
           [1., 1.]])
    """

    matrix: Floats
    names: tuple[str, ...] | None = None

    @classmethod
    def fit(cls, X: object, categorical: Iterable[object] | None = None) -> Correlations:
        """Estimate the correlations from rows of data.

        Each pair of columns uses the rows in which neither is missing. For a categorical column, the result is the
        maximum over the indicators of its categories.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The training data.
        categorical : list of column names or indices, optional
            Numeric columns to treat as categorical.

        Returns
        -------
        Correlations
        """
        table = as_table(X, "The training data")
        encoding = TableEncoding.from_table(table, categorical)
        # The missing-value indicator of a numeric column is not part of its value.
        is_missing_indicator = encoding.is_indicator & encoding.is_number[encoding.variable_to_column]
        variable_indices = np.flatnonzero(~is_missing_indicator)
        variable_matrix = _compute_pairwise_correlations(table, encoding, variable_indices)
        matrix = compute_block_maxima(variable_matrix, encoding.variable_to_column[variable_indices])
        np.fill_diagonal(matrix, 1)
        return cls(np.minimum(matrix, 1), table.names)

    @classmethod
    def from_matrix(cls, matrix: object) -> Correlations:
        """Convert a covariance or correlation matrix.

        Parameters
        ----------
        matrix : array, data frame, path of a table file, or Correlations
            Of shape (n_columns, n_columns), optionally with a first column that names the rows.

        Returns
        -------
        Correlations
            `matrix` itself if it is already of this class.

        Raises
        ------
        WhysoError
            If the matrix is not square, finite and symmetric, or implies a correlation above 1.
        """
        if isinstance(matrix, Correlations):
            return matrix
        if isinstance(matrix, str | os.PathLike):
            from whyso.io.reading import TableFile

            matrix = TableFile(Path(matrix)).read_all()
        table = _order_rows_like_columns(as_table(matrix, "The matrix"))
        return cls(_normalize_covariances(_read_covariances(table)), table.names)

    def select_features(self, names: Sequence[str]) -> Floats:
        """Return the submatrix for the columns `names`; or the whole matrix if it has no names and the same size."""
        size = len(self.matrix)
        if self.names is None:
            if size == len(names):
                return self.matrix
            detail = ""
        else:
            name_to_index = {name: index for index, name in enumerate(self.names)}
            missing_names = [name for name in names if name not in name_to_index]
            if not missing_names:
                indices = [name_to_index[name] for name in names]
                return self.matrix[np.ix_(indices, indices)]
            detail = f" It lacks {format_items(missing_names)}."
        raise WhysoError(f"The matrix is {size} by {size}, and there are {len(names)} features.{detail}")


def compute_group_maxima(matrix: Floats, row_to_group: Ints) -> Floats:
    """Return one row per group: the elementwise maximum of that group's rows of the non-negative `matrix`."""
    maxima = np.zeros((row_to_group.max() + 1, matrix.shape[1]))
    np.maximum.at(maxima, row_to_group, matrix)
    return maxima


def compute_block_maxima(matrix: Floats, index_to_group: Ints) -> Floats:
    """Return the largest entry of the symmetric `matrix` for each pair of groups."""
    row_maxima = compute_group_maxima(matrix, index_to_group)
    return compute_group_maxima(row_maxima.T, index_to_group)


def _compute_pairwise_correlations(table: Table, encoding: TableEncoding, variable_indices: Ints) -> Floats:
    """Return the absolute correlation of each pair of encoded variables, over the rows that have both."""
    variable_count = len(variable_indices)
    counts, sums, squares, products = np.zeros((4, variable_count, variable_count))
    for rows in split_range(len(table), _BLOCK_ROWS):
        variables = encoding.compute_variables(encoding.encode_table(table.select_rows(rows)))[:, variable_indices]
        is_present = (~np.isnan(variables)).astype(np.float64)
        values = np.nan_to_num(variables)
        counts += is_present.T @ is_present
        sums += values.T @ is_present
        squares += (values**2).T @ is_present
        products += values.T @ values

    # Both are multiplied by counts ** 2, which cancels in the ratio.
    variances = counts * squares - sums**2
    covariances = counts * products - sums * sums.T
    variances[variances <= _MIN_VARIANCE * counts**2] = np.inf
    return np.asarray(np.abs(covariances) / np.sqrt(variances * variances.T))


def _order_rows_like_columns(table: Table) -> Table:
    """Reorder the rows by their index, or by a first column of row names, which is then dropped."""
    if table.row_labels is not None:
        row_names = list(map(str, table.row_labels))
        column_names = list(table.names or table.alternative_names or ())
        if sorted(row_names) == sorted(column_names):
            return table.select_rows(np.array([row_names.index(name) for name in column_names], np.intp))

    has_name_column = table.width == len(table) + 1 and 0 in table.non_numeric_columns
    if not has_name_column:
        return table
    numbers = table.select_columns(np.arange(1, table.width))
    row_names = [normalize_name(str(label)) for label in table.get_column(0)]
    column_names = [normalize_name(name) for name in numbers.names or ()]
    if sorted(row_names) != sorted(column_names):
        raise WhysoError(
            f"The matrix has the rows {format_items(row_names)}, but the columns {format_items(numbers.names or ())}."
        )
    return numbers.select_rows(np.array([row_names.index(name) for name in column_names]))


def _read_covariances(table: Table) -> Floats:
    """Return the table as a square, finite matrix."""
    if len(table) != table.width:
        raise WhysoError(
            f"The matrix must be square, with a row and a column for each feature; got {len(table)} by "
            f"{table.width}. To learn one from rows of data, use whyso.Correlations.fit(X)."
        )
    matrix = table.to_matrix().astype(np.float64)
    # A correlation matrix has NaN for every correlation of a constant column.
    is_constant = np.isnan(matrix).sum(1) >= len(matrix) - 1
    matrix[is_constant] = 0
    matrix[:, is_constant] = 0
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise WhysoError(
            f"The matrix has no finite number in row {row + 1} of column {table.format_column_name(column)}."
        )
    return matrix


def _normalize_covariances(covariances: Floats) -> Floats:
    variances = covariances.diagonal()
    deviations = np.sqrt(np.where(variances > 0, variances, np.inf))
    matrix = np.abs(covariances) / np.outer(deviations, deviations)
    is_symmetric = np.allclose(matrix, matrix.T, rtol=0, atol=_MATRIX_TOLERANCE)
    if not is_symmetric or matrix.max(initial=0) > 1 + _MATRIX_TOLERANCE:
        raise WhysoError("The matrix is not a covariance matrix: it is not symmetric, or has a correlation above 1.")
    np.fill_diagonal(matrix, 1)
    return np.asarray(np.minimum(matrix, 1))
