"""Converts between boxes and literals. Literal i + 1 means that predicate i goes right, and -(i + 1) left."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral

import numpy as np

from whyso.core.arrays import Bools, Ints
from whyso.core.errors import WhysoError, format_items
from whyso.results.reasons import Contrast, Reason
from whyso.trees.proofs.domain import Domain
from whyso.trees.proofs.kernels.boxes import find_overlaps
from whyso.trees.proofs.kernels.literals import narrow_row, select_literals
from whyso.trees.proofs.kernels.traversal import VARIABLE
from whyso.trees.proofs.problem import ProofProblem

Literals = tuple[int, ...]


def list_row_literals(problem: ProofProblem, is_selected: Bools | None = None) -> Literals:
    """Return the row's literal for each predicate that `is_selected`; by default for all."""
    goes_right = problem.goes_right
    indices = np.arange(len(goes_right)) if is_selected is None else np.flatnonzero(is_selected)
    return tuple(np.where(goes_right[indices], indices + 1, -indices - 1).tolist())


def find_reason_literals(problem: ProofProblem, box: Ints, outer_box: Ints) -> Literals:
    """Return literals of the row that, within `outer_box`, force every prediction that `box` forces."""
    domain = problem.domain
    order, offsets = domain.predicates_by_variable
    is_selected = np.zeros(len(domain.predicates), bool)
    row = np.empty(box.shape[1], np.int64)
    selected = np.empty_like(order)
    select_literals(domain.predicates, order, offsets, problem.goes_right, box, outer_box, is_selected, row, selected)
    return list_row_literals(problem, is_selected)


def find_contrast_literals(problem: ProofProblem, cells: Ints) -> Literals:
    """Return the literals of the row that are false in `cells`."""
    domain = problem.domain
    return list_row_literals(problem, domain.evaluate_predicates(domain.build_point(cells)) != problem.goes_right)


def parse_literals(problem: ProofProblem, source: object) -> Literals:
    """Return the literals of a proved result or of a sequence of integers. Raise if one is invalid."""
    if isinstance(source, Reason | Contrast):
        source = _get_result_literals(problem, source)
    if not isinstance(source, Iterable) or isinstance(source, str | bytes | Mapping):
        raise WhysoError(
            f"literals must be a sequence of integers, a reason or a contrast; got {type(source).__name__}."
        )
    condition_count = len(problem.domain.predicates)
    literals: dict[int, None] = {}  # an ordered set
    for literal in source:
        if not isinstance(literal, Integral) or isinstance(literal, bool):
            raise WhysoError(f"literals must be integers; got {literal!r:.200}.")
        number = int(literal)
        if not 0 < abs(number) <= condition_count:
            raise WhysoError(f"literals must refer to the model's conditions 1 to {condition_count}; got {number}.")
        if -number in literals:
            raise WhysoError(f"literals are contradictory: they include both {-number} and {number}.")
        literals[number] = None
    return tuple(literals)


def _get_result_literals(problem: ProofProblem, result: Reason | Contrast) -> Sequence[int]:
    class_name = type(result).__name__
    if result.literals is None:
        raise WhysoError(f"This {class_name} has no literals. Compute it for a tree model, without a masker.")
    if result.players != list(problem.layout.players.names):
        raise WhysoError(f"This {class_name} has other players than the row. Compute both with the same explainer.")
    return result.literals


def build_literal_rows(problem: ProofProblem, literals: Literals, include_missing: bool) -> dict[int, Ints]:
    """Map each variable that `literals` narrow to its row of a box. Raise if no value satisfies them.

    Without `include_missing`, a row keeps its missing values only if it has no other cell.
    """
    domain = problem.domain
    literals_by_variable: dict[int, list[int]] = {}
    for literal in literals:
        variable = int(domain.predicates[abs(literal) - 1, VARIABLE])
        literals_by_variable.setdefault(variable, []).append(literal)
    outer_box = problem.cache.get_proof_box(include_missing)
    rows = {}
    for variable, variable_literals in sorted(literals_by_variable.items()):
        full_row = domain.full_box[variable]
        row = _apply_literals(domain, full_row, variable_literals)
        if _is_empty(row):
            name = problem.column_names[domain.columns[variable]]
            raise WhysoError(
                f"literals are contradictory: no value of {name!r} satisfies {format_items(variable_literals)}."
            )
        if (row != full_row).any():
            preferred_row = _apply_literals(domain, outer_box[variable], variable_literals)
            rows[variable] = row if _is_empty(preferred_row) else preferred_row
    return rows


def _apply_literals(domain: Domain, outer_row: Ints, literals: list[int]) -> Ints:
    row = outer_row.copy()
    for literal in literals:
        narrow_row(row, domain.predicates[abs(literal) - 1], literal > 0)
    return row


def _is_empty(row: Ints) -> bool:
    return not find_overlaps(row[None], row[None])[0]
