"""Literals, which are branches of predicates: those of a point, and a few whose conjunction lies within a box."""

from whyso.core.arrays import Bools, Ints
from whyso.core.jit import inlined, kernel
from whyso.trees.kernels.lanes import count_bits
from whyso.trees.proofs.kernels.boxes import BITS, HIGH, LOW
from whyso.trees.proofs.kernels.traversal import LAST_LEFT_CELL, VARIABLE


@kernel
def evaluate_predicates(predicates: Ints, point: Ints, goes_right: Bools) -> None:
    """Write to `goes_right` the branch that `point` takes at each predicate."""
    for index in range(len(predicates)):
        variable = predicates[index, VARIABLE]
        is_right = point[variable, HIGH] > max(predicates[index, LAST_LEFT_CELL], -1)
        for word in range(BITS, point.shape[1]):
            is_right |= point[variable, word] & ~predicates[index, word] != 0
        goes_right[index] = is_right


@inlined
def _count_removed_cells(row: Ints, allowed_row: Ints, predicate: Ints, goes_right: bool) -> tuple[int, int]:
    """Return how many cells of `row` a literal removes inside `allowed_row`, and how many outside it."""
    low = row[LOW] if goes_right else max(row[LOW], predicate[LAST_LEFT_CELL] + 1)
    high = min(row[HIGH], predicate[LAST_LEFT_CELL]) if goes_right else row[HIGH]
    total_count = max(0, high - low + 1)
    inside_count = max(0, min(high, allowed_row[HIGH]) - max(low, allowed_row[LOW]) + 1)
    for word in range(BITS, len(row)):
        removed_bits = row[word] & (predicate[word] if goes_right else ~predicate[word])
        total_count += count_bits(removed_bits)
        inside_count += count_bits(removed_bits & allowed_row[word])
    return inside_count, total_count - inside_count


@inlined
def _reset_row(row: Ints, outer_row: Ints) -> None:
    for column in range(len(row)):
        row[column] = outer_row[column]


@kernel
def narrow_row(row: Ints, predicate: Ints, goes_right: bool) -> None:
    """Restrict a `row` of a box, in place, to the cells that take one branch of `predicate`."""
    if goes_right:
        row[LOW] = max(row[LOW], predicate[LAST_LEFT_CELL] + 1)
    else:
        row[HIGH] = min(row[HIGH], predicate[LAST_LEFT_CELL])
    for word in range(BITS, len(row)):
        row[word] &= ~predicate[word] if goes_right else predicate[word]


@inlined
def _find_best_literal(row: Ints, allowed_row: Ints, predicates: Ints, goes_right: Bools, candidates: Ints) -> int:
    """Return the candidate that removes the fewest cells inside `allowed_row`, and then the most outside it.

    Return -1 if no candidate removes a cell outside it.
    """
    best_index = -1
    best_inside_count = 0
    best_outside_count = 0
    for index in candidates:
        inside_count, outside_count = _count_removed_cells(row, allowed_row, predicates[index], goes_right[index])
        is_tie = inside_count == best_inside_count
        is_better = inside_count < best_inside_count or (is_tie and outside_count > best_outside_count)
        if outside_count > 0 and (best_index < 0 or is_better):
            best_index = index
            best_inside_count = inside_count
            best_outside_count = outside_count
    return best_index


@kernel
def select_literals(
    predicates: Ints,
    order: Ints,
    offsets: Ints,
    goes_right: Bools,
    box: Ints,
    outer_box: Ints,
    is_selected: Bools,
    row: Ints,
    selected: Ints,
) -> None:
    """Mark in `is_selected` some predicates whose literals, within `outer_box`, confine each variable to `box`.

    `goes_right` has the branches of a point in `box`. A cell outside `box` remains only if no predicate distinguishes
    it from that point. The predicates of variable v are `order[offsets[v]:offsets[v + 1]]`. `row` is scratch memory
    for a row of a box, and `selected` for one index per predicate.
    """
    for variable in range(len(box)):
        candidates = order[offsets[variable] : offsets[variable + 1]]
        selected_count = 0
        _reset_row(row, outer_box[variable])
        while True:
            index = _find_best_literal(row, box[variable], predicates, goes_right, candidates)
            if index < 0:
                break
            narrow_row(row, predicates[index], goes_right[index])
            is_selected[index] = True
            selected[selected_count] = index
            selected_count += 1

        # A later literal can make an earlier one redundant.
        for index in selected[:selected_count]:
            _reset_row(row, outer_box[variable])
            for other_index in selected[:selected_count]:
                if other_index != index and is_selected[other_index]:
                    narrow_row(row, predicates[other_index], goes_right[other_index])
            _, outside_count = _count_removed_cells(row, box[variable], predicates[index], goes_right[index])
            is_selected[index] = outside_count > 0
