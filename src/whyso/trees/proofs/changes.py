"""Describes the changes of a contrast: each new value, and the condition of the row that it negates."""

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.formatting import format_exactly, is_missing
from whyso.results.conditions import Condition
from whyso.trees.proofs.bounds import choose_cut_bound
from whyso.trees.proofs.descriptions import Comparison, build_condition, cast_value, pin_row_value
from whyso.trees.proofs.problem import ProofProblem
from whyso.trees.proofs.witness import Changes


def describe_changes(problem: ProofProblem, changes: Changes, cells: Ints) -> tuple[list[str], list[Condition]]:
    """Return a line of text and a condition for each of the `changes`, which move the row into `cells`."""
    lines = []
    details = []
    moved_indices = np.flatnonzero(cells != problem.cells).tolist()
    moved_variables = {int(problem.domain.columns[index]): index for index in moved_indices}
    for column, value in changes.items():
        old_text = format_exactly(cast_value(problem, column, problem.values[column]))
        new_text = format_exactly(cast_value(problem, column, value))
        lines.append(f"{problem.column_names[column]} goes from {old_text} to {new_text}")
        bound = _find_crossed_bound(problem, moved_variables[column], cells) if column in moved_variables else None
        negated_condition = _build_negated_condition(problem, column, value, bound)
        condition = build_condition(problem, column, ("missing" if value is None else "==", value), False)
        details.append(condition._replace(negates=negated_condition))
    return lines, details


def _find_crossed_bound(problem: ProofProblem, index: int, cells: Ints) -> Comparison | None:
    """Return the loosest bound of the row that variable `index` violates in `cells`; None unless both are numbers."""
    variable = problem.domain.variables[index]
    old_cell = int(problem.cells[index])
    new_cell = int(cells[index])
    if max(old_cell, new_cell) >= variable.ordered_count:
        return None
    is_upper = new_cell > old_cell
    cut = new_cell - 1 if is_upper else new_cell
    known = problem.cache.background.get_known_values(variable.column)
    return choose_cut_bound(variable, cut, is_upper, known, float(problem.values[variable.column]))


def _build_negated_condition(
    problem: ProofProblem, column: int, new_value: object, bound: Comparison | None
) -> Condition:
    """Return a condition that the row satisfies in `column`, and `new_value` does not."""
    if bound is not None:
        return build_condition(problem, column, bound, False)
    if is_missing(new_value):
        return build_condition(problem, column, ("present", None), False)
    (comparison,), is_row_missing = pin_row_value(problem, column)
    return build_condition(problem, column, comparison, is_row_missing)
