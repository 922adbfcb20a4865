"""Finds the cells in which mixing can change a row."""

import numpy as np

from whyso.core.arrays import Array, Bools
from whyso.data.tables import Table
from whyso.data.tables.base import MAX_EXACT_INTEGER


def find_differing_cells(row: Table, background: Table) -> Bools:
    """Return a mask of the cells of `background` that may differ from those of `row`."""
    if not row.non_numeric_columns and not background.non_numeric_columns:
        row_values = row.to_matrix()
        background_values = background.to_matrix()
        max_magnitude = np.abs(np.nan_to_num(row_values, posinf=0, neginf=0)).max()
        if max_magnitude < MAX_EXACT_INTEGER:
            has_number = (row_values == row_values) | (background_values == background_values)
            return np.asarray((row_values != background_values) & has_number)
    return np.column_stack(
        [_compare_cells(row.get_column(column), background.get_column(column)) for column in range(row.width)]
    )


def _compare_cells(row_cells: Array, background_cells: Array) -> Bools:
    try:
        return np.asarray(background_cells.astype(object) != row_cells.astype(object))
    except ValueError:  # the cells are arrays, such as embeddings, whose comparison is not one bool
        return np.ones(len(background_cells), bool)
