"""Proves that a caller's rule forces a prediction, or finds a counterexample."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from whyso.core.arrays import Ints
from whyso.core.errors import BudgetExhaustedError, WhysoError
from whyso.data.tables import Table
from whyso.results.reasons import Reason, Verdict
from whyso.trees.proofs.blocks import find_valid_box, list_dummy_groups, list_value_blocks
from whyso.trees.proofs.limits import Limit, Limits, parse_limits, restrict_box
from whyso.trees.proofs.literals import build_literal_rows, parse_literals
from whyso.trees.proofs.problem import ProofProblem
from whyso.trees.proofs.witness import build_witnesses, choose_changes, find_nearest_cells

_ARGUMENT_NAME = "The rule"


def verify_rule(problem: ProofProblem, rule: object, caller_row: Table) -> Verdict:
    """Return whether every input that satisfies `rule` has the prediction of `caller_row`."""
    undecided = Verdict(None, problem.prediction, problem.interval)
    outer_box, rule_limits = _parse_rule(problem, rule)
    box, limits = _build_search_box(problem, outer_box, rule_limits)
    try:
        answer = problem.oracle.solve_any(problem.goals, box)
    except BudgetExhaustedError:
        return undecided
    if answer.is_infeasible:
        return Verdict(True, problem.prediction, problem.interval)
    if answer.box is None or problem.domain.untraced_columns:
        return undecided

    # The counterexample must also satisfy the rule in the columns that no split reads.
    unread_changes = {
        column: limit.choose_value(problem.values[column])
        for column, limit in rule_limits.items()
        if column not in problem.domain.columns and not limit.contains(problem.values[column])
    }
    changes = choose_changes(problem, find_nearest_cells(problem, answer.box), limits, unread_changes)
    witness = build_witnesses(caller_row, problem.layout, problem.decision, [changes])[0]
    if not problem.is_changed(witness.outcome):
        return undecided
    return Verdict(False, problem.prediction, problem.interval, witness.row, witness.outcome)


def _parse_rule(problem: ProofProblem, rule: object) -> tuple[Ints, Limits]:
    """Return `rule` as a box and limits within it. Literals narrow the box, and a mapping gives the limits."""
    include_missing = problem.request.missing is not False
    box = problem.cache.get_proof_box(include_missing).copy()
    if isinstance(rule, Mapping):
        return box, parse_limits(problem, rule, _ARGUMENT_NAME)
    if not isinstance(rule, Iterable | Reason) or isinstance(rule, str):
        raise WhysoError(
            f"{_ARGUMENT_NAME} must map columns to (low, high), to a value or to a list of values, "
            f"or be a sequence of literals or a reason; got {type(rule).__name__}."
        )
    for variable, row in build_literal_rows(problem, parse_literals(problem, rule), include_missing).items():
        box[variable] = row
    return box, {}


def _build_search_box(problem: ProofProblem, outer_box: Ints, rule_limits: Limits) -> tuple[Ints, Limits]:
    """Return a part of `outer_box` that holds a counterexample if there is one, and the limits for its values.

    A counterexample whose dummy groups are valid is preferred.
    """
    box, limits = restrict_box(problem, outer_box, rule_limits, _ARGUMENT_NAME)
    value_blocks = list_value_blocks(problem, limits)
    dummy_blocks = [group.block for group in list_dummy_groups(problem, rule_limits)]

    def find_box(candidate_box: Ints) -> Ints | None:
        return problem.oracle.solve_any(problem.goals, candidate_box).box

    # Once the budget is exhausted, the caller's search of the box raises too.
    with suppress(BudgetExhaustedError):
        if dummy_blocks and (valid_box := find_valid_box(find_box, dummy_blocks + value_blocks, box)) is not None:
            for block in dummy_blocks:
                level = block.levels[block.find_levels(valid_box)[0]]
                limits |= {column: Limit((value,)) for column, value in level.items()}
            return valid_box, limits
        if value_blocks and (valid_box := find_valid_box(find_box, value_blocks, box)) is not None:
            return valid_box, limits
        for block in value_blocks:
            box[block.variables] = block.points[0]
    return box, limits
