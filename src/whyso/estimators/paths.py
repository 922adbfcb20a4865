"""The input of path methods, which interpolate from each background row to each row instead of masking it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from whyso.core.arrays import Floats, Ints
from whyso.core.backends import HOST, BackendArray, get_backend
from whyso.core.errors import WhysoError
from whyso.data.background import Background
from whyso.data.tables import Table

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Paths:
    """`rows` have the columns of `background`. Column c belongs to player `column_to_player[c]`."""

    rows: Table
    background: Background
    column_to_player: Ints
    player_count: int

    @cached_property
    def _membership(self) -> csr_array | None:
        """The indicator matrix of shape (players, columns), or None if it is the identity."""
        columns = np.arange(len(self.column_to_player))
        if np.array_equal(self.column_to_player, columns):
            return None
        from scipy.sparse import csr_array

        return csr_array((np.ones(len(columns)), (self.column_to_player, columns)), (self.player_count, len(columns)))

    def sum_by_player(self, values: BackendArray) -> BackendArray:
        """Sum values of shape (items, columns, outputs) to (items, players, outputs)."""
        if self._membership is None:
            return values
        backend = get_backend(values)
        by_column = values.swapaxes(0, 1)
        if backend is not HOST:
            sorted_columns = backend.take(by_column, backend.upload(self._membership.indices))
            return backend.sum_segments(sorted_columns, self._membership.indptr[:-1]).swapaxes(0, 1)
        sums = self._membership @ by_column.reshape(len(self.column_to_player), -1)
        return np.asarray(sums.reshape(self.player_count, len(values), -1).swapaxes(0, 1))


def enforce_additivity(
    values: Floats, totals: Floats, magnitudes: Floats, tolerance: float, cause: str, first_row: int = 0
) -> None:
    """Adjust `values`, (rows, players, outputs), in proportion to their size, so that they sum to `totals`.

    Raise `WhysoError` with `cause` if a residual exceeds `tolerance`, relative to the row's absolute values plus its
    `magnitudes`. The message numbers the rows from `first_row`.
    """
    residuals = totals - values.sum(1)
    adjustments = np.abs(values)
    absolute_sums = adjustments.sum(1)
    max_residuals = tolerance * (absolute_sums + magnitudes).max(1, keepdims=True, initial=0)
    violations = np.argwhere(~(np.abs(residuals) <= max_residuals))  # NaN is a violation too
    if len(violations):
        row, output = violations[0]
        actual = values[row, :, output].sum()
        expected = totals[row, output]
        raise WhysoError(
            f"The values of row {first_row + row} add up to {actual:.4g}, and not to {expected:.4g}. {cause}"
        )
    adjustments *= (residuals / np.where(absolute_sums > 0, absolute_sums, np.inf))[:, None]
    values += adjustments
