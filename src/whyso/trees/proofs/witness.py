"""Turns a box of solutions into one concrete input, in the caller's table format."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.formatting import is_missing
from whyso.data.mixing import replace_cells, split_rows
from whyso.data.tables import ArrayTable, SparseTable, Table, as_table
from whyso.games.layout import Layout
from whyso.trees.proofs.cuts import floor_to_dtype
from whyso.trees.proofs.decision import EnsembleDecision
from whyso.trees.proofs.kernels.boxes import HIGH, LOW
from whyso.trees.proofs.limits import Limit, Limits
from whyso.trees.proofs.problem import ProofProblem
from whyso.trees.proofs.variables import Variable, is_known_value
from whyso.trees.schema import Encoder, Schema

Changes = dict[int, object]  # the new value for each changed column of the model


class Witness(NamedTuple):
    """A changed `row` in the caller's format, and the original model's prediction for it."""

    row: object
    outcome: object


def find_nearest_cells(problem: ProofProblem, box: Ints) -> Ints:
    """Return a cell of each variable in `box`: the row's, else the nearest ordered one, else a known category."""
    cells = problem.cells.copy()
    for index in np.flatnonzero(problem.find_changed_variables(box)).tolist():
        variable = problem.domain.variables[index]
        row = box[index]
        if row[LOW] <= row[HIGH]:
            cells[index] = min(max(find_reference_cell(problem, variable), row[LOW]), row[HIGH])
            continue
        special_cells = variable.list_special_cells(row)
        known_cells = (cell for cell in special_cells if is_known_value(variable.get_special_value(cell)))
        cells[index] = next(known_cells, special_cells[0])
    return cells


def find_reference_cell(problem: ProofProblem, variable: Variable) -> int:
    """Return the ordered cell at the row's value, or a central one if that value is missing."""
    assert variable.cuts is not None
    return int(variable.cuts.searchsorted(variable.fill_missing(problem.values[variable.column])))


def choose_changes(problem: ProofProblem, cells: Ints, limits: Limits, preset: Changes | None = None) -> Changes:
    """Return the changes that move the row into `cells` and within `limits`, in addition to the `preset` ones."""
    changes = dict(preset or {})
    for index, variable in enumerate(problem.domain.variables):
        column = variable.column
        limit = limits.get(column)
        value = problem.values[column]
        is_allowed = limit is None or is_missing(value) or limit.contains(value)
        if column not in changes and (cells[index] != problem.cells[index] or not is_allowed):
            changes[column] = _choose_value(problem, variable, int(cells[index]), limit or Limit())
    for column, limit in limits.items():
        if column not in problem.domain.columns and not limit.contains(changes.get(column, problem.values[column])):
            changes[column] = limit.choose_value(problem.values[column])
    return changes


def _choose_value(problem: ProofProblem, variable: Variable, cell: int, limit: Limit) -> Any:
    """Return the value in `cell` and within `limit` that is nearest to the row's, of the column's dtype if possible."""
    row_value = problem.values[variable.column]
    listed_values = limit.map_cells(variable, row_value)
    if cell in listed_values:
        return listed_values[cell]
    value = variable.choose_value(cell, row_value, limit.low, limit.high)
    if cell >= variable.ordered_count:
        return value
    dtype = problem.table.get_numeric_dtype(variable.column)
    if dtype != variable.dtype:  # a proof's variables are float64
        floor, negated_ceiling = floor_to_dtype(np.array([value, -value]), dtype).tolist()
        for number in (floor + 0.0, -negated_ceiling + 0.0):  # adding 0.0 turns -0.0 into 0.0
            if variable.find_cell(number) == cell and limit.low <= number <= limit.high:
                value = number
                break
    return int(value) if dtype.kind != "f" and float(value).is_integer() else value


def build_witnesses(
    caller_table: Table, layout: Layout, decision: EnsembleDecision, changes: Sequence[Mapping[int, object]]
) -> list[Witness]:
    """Apply one entry of `changes` to each row of `caller_table`, and call the original model on the results."""
    encoder = decision.ensemble.encoder
    if layout.column_indices is not None:
        changes = [
            {int(layout.column_indices[column]): value for column, value in row_changes.items()}
            for row_changes in changes
        ]
    rows = replace_cells(to_dense(caller_table, encoder), changes)
    outcomes = decision.predict_rows(rows.select_columns(layout.column_indices))
    if isinstance(caller_table, SparseTable):
        matrix = rows.to_matrix()
        is_stored = ~np.isnan(matrix) if encoder.get_missing_sentinels(caller_table).min() == 0 else matrix != 0
        sparse_class = type(caller_table.native)
        rows = as_table(sparse_class((matrix[is_stored], np.nonzero(is_stored)), matrix.shape))
    return [Witness(row, outcome) for row, outcome in zip(split_rows(rows), outcomes)]


def to_dense(table: Table, encoder: Encoder) -> Table:
    """Return `table` as a dense one. Entries that are not stored become missing or zero, as the model reads them."""
    if not isinstance(table, SparseTable):
        return table
    absent_is_missing = isinstance(encoder, Schema) and encoder.absent_is_missing
    return ArrayTable(table.to_nan_filled_matrix() if absent_is_missing else table.to_matrix(), None)
