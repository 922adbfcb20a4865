"""Decides by branch and bound whether a box has a point whose sum reaches a goal's threshold.

Each tree's best reachable leaf bounds the sum. If those leaves share a point, it attains the bound. Otherwise they
conflict on a variable, and the box is split there, by whichever of a few splits lowers the bound most on both sides.
"""

from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Floats, Ints
from whyso.core.jit import inlined, kernel, routine
from whyso.trees.proofs.kernels.boxes import (
    BIT_MASK,
    BITS,
    HIGH,
    LOW,
    Index,
    copy_box,
    copy_row,
    has_overlap,
    is_row_empty,
)
from whyso.trees.proofs.kernels.leaves import BUFFER_FULL, INEXACT_COUNT, WEIGHT, Goal, ReachableLeaves, collect_leaves
from whyso.trees.proofs.kernels.traversal import ProofTrees

# A kernel's status. After `UNCERTAIN`, the solution reaches the threshold only within the rounding window.
INFEASIBLE, FOUND, UNCERTAIN, PAUSED = range(4)
# The entries of `SolverWorkspace.state`.
STACK_SIZE, TREE_COUNT, WORK, HAS_UNCERTAIN_SOLUTION = range(4)
STATE_SIZE = 4
# The columns of `SolverWorkspace.links`.
_CONSTRAINT, _NEXT_LINK = range(2)
# The rows of `SolverWorkspace.split_rows`: the halves of a trial split, the undivided row, and the best split's halves.
_INSIDE, _OUTSIDE, _UNDIVIDED, _CHOSEN_HALVES = range(4)
SPLIT_ROW_COUNT = 5
# The rows of `best_leaves` above the top of the stack are scratch: two for the best split, and two for a trial.
_CHOSEN_OFFSET = 1
_TRIAL_OFFSET = 3
_ROWS_PER_BRANCH = 5

_MAX_TRIED_CUTS = 6
_MAX_TRIED_VARIABLES = 4
# These keep a product of two losses positive where one of them is 0.
_MIN_LOSS = 1e-12
_MIN_BOUND_DECREASE = 1e-9


class SolverWorkspace(NamedTuple):
    """The stack of unexplored `boxes`. In box i, the best leaf of tree t is `best_leaves[i, t]`.

    `solution` receives a box whose points reach the goal. `intersection` is the part of the top box that all of its
    best leaves allow. Those leaves' constraints form one linked list per variable, which starts at `link_heads[v]`.
    `link_losses` has the most that the bound can lose if a link's constraint is violated.
    """

    state: Ints
    boxes: Ints
    best_leaves: Ints
    solution: Ints
    intersection: Ints
    link_heads: Ints
    links: Ints
    link_losses: Floats
    conflict_scores: Floats
    split_rows: Ints


@kernel
def solve_goal(
    trees: ProofTrees,
    goal: Goal,
    box: Ints,
    reachable: ReachableLeaves,
    workspace: SolverWorkspace,
    restart: bool,
    max_work: int,
) -> int:
    """Start or resume the search of `box` for about `max_work` units of work, and return its status.

    With `max_work=0`, only the initial bound is checked.
    """
    state = workspace.state
    if restart:
        tree_count = collect_leaves(trees, goal, box, reachable)
        if tree_count == BUFFER_FULL:
            return BUFFER_FULL
        copy_box(box, workspace.boxes[0])
        state[STACK_SIZE] = 1
        state[TREE_COUNT] = tree_count
        state[HAS_UNCERTAIN_SOLUTION] = 0
        state[WORK] += reachable.tree_offsets[tree_count] + len(trees.tree_outputs)
        for tree in range(tree_count):
            workspace.best_leaves[0, tree] = reachable.tree_offsets[tree]

    work_limit = state[WORK] + max_work
    while state[STACK_SIZE]:
        top = state[STACK_SIZE] - 1
        # After an uncertain solution, only a sum beyond the rounding window is of interest.
        margin = goal.rounding_window * state[HAS_UNCERTAIN_SOLUTION]
        threshold = goal.threshold + margin - reachable.constant_sums[WEIGHT]
        best_leaves = workspace.best_leaves[top, : state[TREE_COUNT]]
        bound = 0.0
        is_inexact = reachable.constant_sums[INEXACT_COUNT] > 0
        for leaf in best_leaves:
            bound = bound + reachable.leaves[np.uint64(leaf)].weight
            is_inexact = is_inexact | reachable.leaves[np.uint64(leaf)].is_inexact
        if bound < threshold:
            state[STACK_SIZE] -= 1
            continue
        if state[WORK] >= work_limit:
            return PAUSED
        if top + _ROWS_PER_BRANCH > len(workspace.best_leaves):
            return BUFFER_FULL
        if not _link_constraints(best_leaves, workspace.boxes[top], reachable, workspace):
            return BUFFER_FULL
        state[WORK] += len(best_leaves) + len(box)
        if _score_conflicts(workspace.boxes[top], reachable, workspace):
            _split_top_box(top, bound, threshold, reachable, workspace)
            continue
        copy_box(workspace.intersection, workspace.solution)
        if state[HAS_UNCERTAIN_SOLUTION] or not is_inexact or bound >= threshold + goal.rounding_window:
            return FOUND
        state[HAS_UNCERTAIN_SOLUTION] = 1
    return UNCERTAIN if state[HAS_UNCERTAIN_SOLUTION] else INFEASIBLE


@routine
def _link_constraints(best_leaves: Ints, box: Ints, reachable: ReachableLeaves, workspace: SolverWorkspace) -> bool:
    """Link the constraints of `best_leaves` by variable, and intersect them. Return False if `links` is too short."""
    width = box.shape[1]
    intersection = workspace.intersection
    link_count = 0
    copy_box(box, intersection)
    workspace.link_heads[:] = -1
    for tree in range(len(best_leaves)):
        leaf = reachable.leaves[np.uint64(best_leaves[tree])]
        if link_count + leaf.stop - leaf.start > len(workspace.links):
            return False
        worst_leaf = reachable.leaves[np.uint64(reachable.tree_offsets[tree + 1] - 1)]
        max_loss = leaf.weight - worst_leaf.weight + _MIN_LOSS
        for index in range(leaf.start, leaf.stop):
            constraint = reachable.constraints[np.uint64(index)]
            variable = np.uint64(constraint[width])
            row = intersection[variable]
            row[LOW], row[HIGH] = max(row[LOW], constraint[LOW]), min(row[HIGH], constraint[HIGH])
            for word in range(BITS, width):
                row[word] &= constraint[word]
            next_link = workspace.link_heads[variable]
            workspace.links[link_count, _CONSTRAINT] = index
            workspace.links[link_count, _NEXT_LINK] = next_link
            workspace.link_losses[link_count] = max_loss
            workspace.link_heads[variable] = link_count
            link_count += 1
    return True


@inlined
def _split_row(box: Ints, variable: Index, constraint: Ints, split_rows: Ints) -> bool:
    """Split the cells of `variable` into an `_INSIDE` half, which covers `constraint`, and an `_OUTSIDE` half.

    Return whether the outside half has any cell.
    """
    row = box[variable]
    inside = split_rows[_INSIDE]
    outside = split_rows[_OUTSIDE]
    low = max(row[LOW], constraint[LOW])
    high = min(row[HIGH], constraint[HIGH])
    inside[LOW] = outside[LOW] = row[LOW]
    inside[HIGH] = outside[HIGH] = row[HIGH]
    if low > high:
        inside[HIGH] = row[LOW] - 1
    elif high < row[HIGH]:
        inside[HIGH] = high
        outside[LOW] = high + 1
    else:
        inside[LOW] = low
        outside[HIGH] = low - 1
    for word in range(BITS, len(row)):
        inside[word], outside[word] = row[word] & constraint[word], row[word] & ~constraint[word]
    return not is_row_empty(split_rows, _OUTSIDE, len(row))


@routine
def _score_conflicts(box: Ints, reachable: ReachableLeaves, workspace: SolverWorkspace) -> bool:
    """Score each variable on which the best leaves conflict, and return whether there is one.

    The score is the product of the losses on both sides of the variable's best split. The link that defines this
    split replaces the variable's entry in `link_heads`.
    """
    width = box.shape[1]
    links = workspace.links
    constraints = reachable.constraints
    split_rows = workspace.split_rows
    has_conflict = False
    for index in range(len(box)):
        variable = np.uint64(index)
        workspace.conflict_scores[variable] = 0.0
        if not is_row_empty(workspace.intersection, variable, width):
            continue
        has_conflict = True
        link = head = workspace.link_heads[variable]
        tried_count = 0
        while link >= 0 and tried_count < _MAX_TRIED_CUTS:
            if _split_row(box, variable, constraints[np.uint64(links[link, _CONSTRAINT])], split_rows):
                tried_count += 1
                inside_loss = outside_loss = _MIN_LOSS
                other_link = head
                while other_link >= 0:
                    constraint = np.uint64(links[np.uint64(other_link), _CONSTRAINT])
                    loss = workspace.link_losses[np.uint64(other_link)]
                    inside_loss += loss * (not has_overlap(constraints, constraint, split_rows, _INSIDE, width))
                    outside_loss += loss * (not has_overlap(constraints, constraint, split_rows, _OUTSIDE, width))
                    other_link = links[np.uint64(other_link), _NEXT_LINK]
                score = inside_loss * outside_loss
                if score > workspace.conflict_scores[variable]:
                    workspace.conflict_scores[variable] = score
                    workspace.link_heads[variable] = link
            link = links[link, _NEXT_LINK]
    return has_conflict


@inlined
def _update_best_leaves(
    parent_leaves: Ints, child_leaves: Ints, box: Ints, variable: int, reachable: ReachableLeaves
) -> float:
    """Write each tree's best leaf in `box`, where `variable` was narrowed, to `child_leaves`. Return their sum."""
    width = box.shape[1]
    leaves = reachable.leaves
    bound = 0.0
    for tree in range(len(parent_leaves)):
        leaf = np.uint64(parent_leaves[tree])
        if leaves[leaf].variable_bits >> (variable & BIT_MASK) & 1:
            constraint = leaves[leaf].start
            stop = leaves[leaf].stop
            while constraint < stop:
                constrained_variable = np.uint64(reachable.constraints[np.uint64(constraint), width])
                if has_overlap(reachable.constraints, np.uint64(constraint), box, constrained_variable, width):
                    constraint += 1
                else:
                    leaf += np.uint64(1)
                    constraint = leaves[leaf].start
                    stop = leaves[leaf].stop
        child_leaves[tree] = leaf
        bound = bound + leaves[leaf].weight
    return bound


@inlined
def _find_argmax(scores: Floats) -> int:
    best_index = 0
    for index in range(len(scores)):
        best_index = index if scores[index] > scores[best_index] else best_index
    return best_index


@inlined
def _choose_split(
    top: int, bound: float, threshold: float, reachable: ReachableLeaves, workspace: SolverWorkspace
) -> tuple[int, tuple[float, float]]:
    """Try the variables with the highest conflict scores, and return the best one with the bounds of its halves.

    The halves are left at `_CHOSEN_HALVES`, and their best leaves at `_CHOSEN_OFFSET`.
    """
    box = workspace.boxes[top]
    split_rows = workspace.split_rows
    best_leaves = workspace.best_leaves
    tree_count = workspace.state[TREE_COUNT]
    width = workspace.boxes.shape[2]
    parent_leaves = best_leaves[top, :tree_count]
    trial_row = top + _TRIAL_OFFSET
    best_variable = 0
    best_score = -1.0
    half_bounds = (0.0, 0.0)
    for _ in range(_MAX_TRIED_VARIABLES):
        variable = _find_argmax(workspace.conflict_scores)
        if workspace.conflict_scores[variable] <= 0:
            break
        workspace.conflict_scores[variable] = 0.0
        constraint = workspace.links[workspace.link_heads[variable], _CONSTRAINT]
        _split_row(box, variable, reachable.constraints[constraint], split_rows)

        copy_row(box, variable, split_rows, _UNDIVIDED, width)
        copy_row(split_rows, _INSIDE, box, variable, width)
        inside_bound = _update_best_leaves(parent_leaves, best_leaves[trial_row + _INSIDE], box, variable, reachable)
        copy_row(split_rows, _OUTSIDE, box, variable, width)
        outside_bound = _update_best_leaves(parent_leaves, best_leaves[trial_row + _OUTSIDE], box, variable, reachable)
        copy_row(split_rows, _UNDIVIDED, box, variable, width)

        prunes_half = inside_bound < threshold or outside_bound < threshold
        score = (bound - inside_bound + _MIN_BOUND_DECREASE) * (bound - outside_bound + _MIN_BOUND_DECREASE)
        if prunes_half or score > best_score:
            best_variable = variable
            best_score = score
            half_bounds = (inside_bound, outside_bound)
            for half in range(2):
                copy_row(best_leaves, trial_row + half, best_leaves, top + _CHOSEN_OFFSET + half, tree_count)
                copy_row(split_rows, half, split_rows, _CHOSEN_HALVES + half, width)
        if prunes_half:
            break
    return best_variable, half_bounds


@routine
def _split_top_box(
    top: int, bound: float, threshold: float, reachable: ReachableLeaves, workspace: SolverWorkspace
) -> None:
    """Replace the top box by those of its halves that may still reach `threshold`, with the higher bound on top."""
    variable, half_bounds = _choose_split(top, bound, threshold, reachable, workspace)
    best_leaves = workspace.best_leaves
    tree_count = workspace.state[TREE_COUNT]
    width = workspace.boxes.shape[2]
    # The stack grows into the rows at `_CHOSEN_OFFSET`.
    for half in range(2):
        copy_row(best_leaves, top + _CHOSEN_OFFSET + half, best_leaves, top + _TRIAL_OFFSET + half, tree_count)
    stack_size = top
    better_half = int(half_bounds[_OUTSIDE] > half_bounds[_INSIDE])
    for half in (1 - better_half, better_half):
        if half_bounds[half] >= threshold:
            if stack_size > top:
                copy_box(workspace.boxes[top], workspace.boxes[stack_size])
            copy_row(workspace.split_rows, _CHOSEN_HALVES + half, workspace.boxes[stack_size], variable, width)
            copy_row(best_leaves, top + _TRIAL_OFFSET + half, best_leaves, stack_size, tree_count)
            stack_size += 1
    workspace.state[STACK_SIZE] = stack_size
