"""Selection of each row's top contributors."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from whyso.core.arrays import Array, Floats, Ints, split_range
from whyso.core.errors import WhysoError, require_count
from whyso.core.formatting import format_exactly
from whyso.data.membership import list_group_members
from whyso.data.tables import Table
from whyso.results.output_selection import find_fixed_output
from whyso.results.postprocessing import RATIO_SCALE

if TYPE_CHECKING:
    from whyso.results.attribution import Attribution

_MAX_ARGMAX_PASSES = 12  # up to this many contributors per row, repeated argmax is faster than sorting
_BLOCK_SIZE = 1 << 17  # values per block of rows
_SUM_TOLERANCE = 1e-12  # rounding must not add a contributor once `sum_ratio` is reached exactly


@dataclass(frozen=True)
class Filters:
    """The validated filters of `Attribution.contributors`, which apply in the order below.

    Attributes
    ----------
    sign : {-1, 0, 1}
        Keep only negative values, all values, or only positive values.
    sum_ratio : float
        Keep the fewest players whose absolute values reach this fraction of the remaining total. 0 keeps none.
    max_count : int or None
        Keep at most this many players.
    """

    max_count: int | None = None
    sum_ratio: float = 1.0
    sign: int = 0

    def __post_init__(self) -> None:
        if self.max_count is not None:
            require_count("max_count", self.max_count)
        if isinstance(self.sum_ratio, bool) or not isinstance(self.sum_ratio, Real) or not 0 <= self.sum_ratio <= 1:
            raise WhysoError(f"sum_ratio must be at least 0 and at most 1; got {self.sum_ratio!r}.")
        if isinstance(self.sign, bool) or self.sign not in (-1, 0, 1):
            raise WhysoError(
                f"The sign must be 1 for positive values, -1 for negative or 0 for all; got {self.sign!r}."
            )

    def select_contributors(self, values: Floats) -> tuple[Ints, Ints, Ints]:
        """Return the row, rank and player of each contributor in `values`, of shape (n_rows, n_players).

        A value of 0 is never a contributor, and ties go to the lower player index.
        """
        magnitudes = np.maximum(self.sign * values, 0) if self.sign else np.abs(values)
        totals = magnitudes.sum(1, keepdims=True)
        player_count = values.shape[1]
        count = min(self.max_count or player_count, player_count)
        top_players, top_magnitudes = _find_largest(magnitudes, count)

        is_selected = top_magnitudes > 0
        if self.sum_ratio < 1:
            preceding_sums = np.cumsum(top_magnitudes, axis=1) - top_magnitudes
            is_selected &= preceding_sums < self.sum_ratio * totals * (1 - _SUM_TOLERANCE)
        rows, ranks = np.nonzero(is_selected)
        return rows, ranks, top_players[rows, ranks]


def compute_contributor_columns(attribution: Attribution, filters: Filters, include_stderr: bool) -> dict[str, Array]:
    """Return the columns of `Attribution.contributors`, without ids."""
    fixed_output = find_fixed_output(attribution)
    if fixed_output is None:
        row_to_output = attribution.prediction.argmax(1)
    else:
        row_to_output = np.full(len(attribution), fixed_output)
    rows, ranks, players = _select_in_blocks(attribution, filters, row_to_output)
    outputs = row_to_output[rows]

    columns = {"row": rows, "rank": ranks + 1, "player": np.array(attribution.players, object)[players]}
    if attribution.data is not None:
        columns["value"] = _gather_cells(attribution.data, rows, players)
    columns["contribution"] = attribution.values[rows, players, outputs]
    if include_stderr:
        columns["stderr"] = attribution.stderr[rows, players, outputs]
    if len(attribution.outputs) > 1:
        columns["output"] = np.array(attribution.outputs, object)[outputs]
    return columns


def _find_largest(magnitudes: Floats, count: int) -> tuple[Ints, Floats]:
    """Return the indices and values of each row's `count` largest entries. `magnitudes` may be overwritten."""
    if count > _MAX_ARGMAX_PASSES:
        order = np.argsort(-magnitudes, axis=1, kind="stable")[:, :count]
        return order, np.take_along_axis(magnitudes, order, 1)

    rows = np.arange(len(magnitudes))
    indices = np.empty((len(magnitudes), count), np.intp)
    largest = np.empty((len(magnitudes), count))
    for rank in range(count):
        columns = magnitudes.argmax(1)
        indices[:, rank] = columns
        largest[:, rank] = magnitudes[rows, columns]
        magnitudes[rows, columns] = -1
    return indices, largest


def _select_in_blocks(attribution: Attribution, filters: Filters, row_to_output: Ints) -> Ints:
    """Return the rows, ranks and players of all contributors, of shape (3, n_contributors)."""
    selections = [np.zeros((3, 0), np.intp)]
    block_rows = 1 + _BLOCK_SIZE // (1 + len(attribution.players))
    for block in split_range(len(attribution), block_rows):
        block_values = attribution.values[block]
        if len(attribution.outputs) == 1:
            values = block_values[:, :, 0]
        else:
            values = block_values[np.arange(len(block_values)), :, row_to_output[block]]
        if attribution.semantics.scale == RATIO_SCALE:
            values = np.log(values)  # a ratio of 1 is no effect, and 0.5 is as large an effect as 2
        rows, ranks, players = filters.select_contributors(values)
        selections.append(np.array([rows + block.start, ranks, players]))
    return np.hstack(selections)


def _gather_cells(table: Table, rows: Ints, columns: Ints) -> Array:
    """Return the cell at each (row, column): as numbers, or as text if any column of `table` is not numeric."""
    cells = np.empty(len(rows), object if table.non_numeric_columns else np.float64)
    for column, positions in enumerate(list_group_members(columns, table.width)):
        if not len(positions):
            continue
        if table.non_numeric_columns:
            cells[positions] = _format_cells(table.select_columns(np.array([column])).select_rows(rows[positions]))
        else:
            cells[positions] = table.get_column(column)[rows[positions]]
    return cells


def _format_cells(column: Table) -> Array:
    """Return the cells of a one-column table as text, with None for missing cells."""
    codes, labels = column.factorize(0)
    dtype = column.get_numeric_dtype(0)
    texts = [_format_cell(label, dtype) for label in labels]
    return np.array([*texts, None], object)[codes]


def _format_cell(cell: object, dtype: np.dtype[Any]) -> str:
    if not isinstance(cell, float):
        return str(cell)
    is_narrower_than_float64 = dtype.kind == "f" and dtype.itemsize < 8
    return format_exactly(dtype.type(cell)) if is_narrower_than_float64 else f"{cell:.15g}"
