"""Summary statistics of each player's values over many rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from whyso.core.arrays import Array, Floats
from whyso.data.tables import Table

if TYPE_CHECKING:
    from whyso.results.attribution import Attribution


def compute_player_statistics(attribution: Attribution) -> dict[str, Array]:
    """Return the columns of `Attribution.describe` for an attribution with one output."""
    values = attribution.values[:, :, 0]
    importance = attribution.importance()
    columns = {
        "player": np.array(attribution.players, object),
        "mean size": importance,
        "share": importance / (importance.sum() or 1),
        "mean": values.mean(0),
        "least": values.min(0),
        "most": values.max(0),
    }
    if attribution.data is not None:
        columns["correlation"] = _compute_correlations(attribution.data, values)
    order = np.argsort(-importance, kind="stable")
    return {name: column[order] for name, column in columns.items()}


def _compute_correlations(data: Table, values: Floats) -> Floats:
    """Return the correlation of each column of `data` with its values; NaN for a categorical column."""
    categorical_columns = set(data.non_numeric_columns)
    correlations = np.full(data.width, np.nan)
    for column in range(data.width):
        if column not in categorical_columns:
            correlations[column] = _compute_correlation(data.get_numeric_column(column), values[:, column])
    return correlations


def _compute_correlation(cells: Floats, values: Floats) -> float:
    """Return Pearson's correlation over the finite cells; NaN if either side is constant."""
    is_finite = np.isfinite(cells)
    cells = cells[is_finite]
    values = values[is_finite]
    if not len(cells) or not np.ptp(cells) or not np.ptp(values):
        return np.nan
    return float(np.corrcoef(cells, values)[0, 1])
