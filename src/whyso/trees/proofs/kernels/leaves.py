"""Collects the leaves that a box can reach, each with the constraints that its path adds to the box."""

from typing import NamedTuple, Protocol

import numpy as np

from whyso.core.arrays import Array, Floats, Ints
from whyso.core.jit import inlined, kernel, routine
from whyso.trees.proofs.kernels.boxes import BIT_MASK, BITS, HIGH, LOW, Index, copy_box, copy_row
from whyso.trees.proofs.kernels.traversal import (
    LAST_LEFT_CELL,
    LEFT,
    NODE,
    RIGHT,
    UNDO_SIZE,
    VARIABLE,
    ProofTrees,
    find_branches,
    get_leaf_value,
)

BUFFER_FULL = -1  # a kernel's status; the caller allocates larger buffers and starts again
WEIGHT, INEXACT_COUNT = range(2)  # the two sums over a set of leaves
_MIN_SHELL_SORT_GAP = 12  # a smaller gap is followed by a plain insertion sort

LEAF_DTYPE = np.dtype(
    [("weight", "f8"), ("variable_bits", "i8"), ("start", "i4"), ("stop", "i4"), ("is_inexact", "?")], align=True
)


class _LeafRecord(Protocol):
    """A record of `LEAF_DTYPE`.

    The leaf's constraints are those from `start` to `stop`. `variable_bits` has bit `v % 64` for each variable v that
    they constrain.
    """

    weight: float
    variable_bits: int
    start: int
    stop: int
    is_inexact: bool


class Goal(NamedTuple):
    """The trees' sum for `positive_output`, minus that for `negative_output`, must reach `threshold`.

    Either output may be `NO_OUTPUT`. An inexact leaf weighs `leaf_margin` more, so that no rounding of the model's is
    missed. A sum that exceeds `threshold` by less than `rounding_window` is therefore uncertain.
    """

    positive_output: int
    negative_output: int
    threshold: float
    leaf_margin: float
    rounding_window: float


class ReachableLeaves(NamedTuple):
    """The leaves of tree t are `leaves[tree_offsets[t] : tree_offsets[t + 1]]`, by descending weight.

    A row of `constraints` is a row of a box, followed by the index of its variable. Trees whose reachable leaves all
    have the same weight are omitted: `constant_sums` has their total `WEIGHT` and `INEXACT_COUNT`.

    The rest is scratch for the traversal: the `box` narrowed along the current path, the `undo_log` of its previous
    rows (in the layout of `constraints`), and the `pending` nodes whose right branch is still to be visited.
    """

    tree_offsets: Ints
    leaves: Array
    constraints: Ints
    constant_sums: Floats
    box: Ints
    undo_log: Ints
    pending: Ints


@routine
def collect_leaves(trees: ProofTrees, goal: Goal, box: Ints, reachable: ReachableLeaves) -> int:
    """Fill `reachable` with the leaves that `box` can reach. Return the number of its trees, or `BUFFER_FULL`."""
    tree_count = leaf_count = constraint_count = 0
    copy_box(box, reachable.box)
    reachable.constant_sums[WEIGHT] = reachable.constant_sums[INEXACT_COUNT] = 0
    reachable.tree_offsets[0] = 0
    for tree in range(len(trees.tree_outputs)):
        if not _affects_goal(trees, tree, goal):
            continue
        node = np.uint64(trees.roots[tree])
        undo_size = pending_count = 0
        first_constraint = constraint_count
        while True:
            while trees.children[node, LEFT] >= 0:
                goes_left, goes_right = find_branches(trees, node, reachable.box)
                if goes_left & goes_right:
                    reachable.pending[pending_count, NODE] = node
                    reachable.pending[pending_count, UNDO_SIZE] = undo_size
                    pending_count += 1
                    undo_size = _narrow_box(trees, node, LEFT, reachable, undo_size)
                node = np.uint64(trees.children[node, np.uint64(not goes_left)])

            if constraint_count + undo_size > len(reachable.constraints):
                return BUFFER_FULL
            leaf = reachable.leaves[leaf_count]
            leaf.weight = _compute_weight(trees, tree, node, goal)
            leaf.is_inexact = trees.is_inexact[node]
            leaf.start = constraint_count
            constraint_count = _write_constraints(leaf, reachable, undo_size, constraint_count)
            leaf_count += 1

            restored_size = reachable.pending[pending_count - 1, UNDO_SIZE] if pending_count else 0
            _restore_box(reachable, undo_size, restored_size)
            if not pending_count:
                break
            pending_count -= 1
            node = np.uint64(reachable.pending[pending_count, NODE])
            undo_size = _narrow_box(trees, node, RIGHT, reachable, restored_size)
            node = np.uint64(trees.children[node, RIGHT])

        first_leaf = reachable.tree_offsets[tree_count]
        _sort_leaves(reachable.leaves, first_leaf, leaf_count)
        if reachable.leaves[first_leaf].weight == reachable.leaves[leaf_count - 1].weight:
            reachable.constant_sums[WEIGHT] += reachable.leaves[first_leaf].weight
            reachable.constant_sums[INEXACT_COUNT] += reachable.leaves[first_leaf].is_inexact
            leaf_count = first_leaf
            constraint_count = first_constraint
        else:
            tree_count += 1
            reachable.tree_offsets[tree_count] = leaf_count
    return tree_count


@inlined
def _affects_goal(trees: ProofTrees, tree: int, goal: Goal) -> bool:
    output = trees.tree_outputs[tree]
    return bool(output < 0 or output == goal.positive_output or output == goal.negative_output)


@inlined
def _compute_weight(trees: ProofTrees, tree: int, leaf: Index, goal: Goal) -> float:
    positive_value = get_leaf_value(trees, tree, leaf, goal.positive_output)
    negative_value = get_leaf_value(trees, tree, leaf, goal.negative_output)
    return float(positive_value - negative_value + goal.leaf_margin * trees.is_inexact[leaf])


@inlined
def _narrow_box(trees: ProofTrees, node: Index, branch: int, reachable: ReachableLeaves, undo_size: int) -> int:
    """Restrict the scratch box to one `branch` of `node`, and return the new size of the undo log."""
    predicate = trees.predicates[np.uint64(trees.node_predicates[node])]
    width = reachable.box.shape[1]
    variable = np.uint64(predicate[VARIABLE])
    copy_row(reachable.box, variable, reachable.undo_log, np.uint64(undo_size), width)
    reachable.undo_log[undo_size, width] = variable
    row = reachable.box[variable]
    if branch == RIGHT:
        row[LOW] = max(row[LOW], predicate[LAST_LEFT_CELL] + 1)
    else:
        row[HIGH] = min(row[HIGH], predicate[LAST_LEFT_CELL])
    for word in range(BITS, width):
        row[word] &= predicate[word] ^ -branch  # the complement, for the right branch
    return undo_size + 1


@inlined
def _restore_box(reachable: ReachableLeaves, undo_size: int, restored_size: int) -> None:
    """Undo the changes to the scratch box until the undo log has `restored_size` entries."""
    width = reachable.box.shape[1]
    while undo_size > restored_size:
        undo_size -= 1
        variable = np.uint64(reachable.undo_log[undo_size, width])
        copy_row(reachable.undo_log, np.uint64(undo_size), reachable.box, variable, width)


@inlined
def _write_constraints(leaf: _LeafRecord, reachable: ReachableLeaves, undo_size: int, constraint_count: int) -> int:
    """Append a constraint for each distinct variable in the undo log, and return the new number of constraints."""
    width = reachable.box.shape[1]
    variable_bits = 0
    for undo_index in range(undo_size):
        variable = reachable.undo_log[np.uint64(undo_index), width]
        is_new = True
        if variable_bits >> (variable & BIT_MASK) & 1:
            for constraint in range(leaf.start, constraint_count):
                is_new &= reachable.constraints[np.uint64(constraint), width] != variable
        # A duplicate is written too, and then overwritten.
        copy_row(reachable.box, np.uint64(variable), reachable.constraints, np.uint64(constraint_count), width)
        reachable.constraints[np.uint64(constraint_count), width] = variable
        constraint_count += is_new
        variable_bits |= 1 << (variable & BIT_MASK)
    leaf.stop = constraint_count
    leaf.variable_bits = variable_bits
    return constraint_count


@inlined
def _sort_leaves(leaves: Array, start: int, stop: int) -> None:
    """Shell-sort `leaves[start:stop]` by descending weight. `leaves[stop]` is scratch."""
    gap = stop - start
    while gap > 1:
        gap = 1 if gap < _MIN_SHELL_SORT_GAP else gap // 3 | 1
        for index in range(start + gap, stop):
            if leaves[np.uint64(index)].weight > leaves[np.uint64(index - gap)].weight:
                leaves[stop] = leaves[np.uint64(index)]
                position = index
                while position - gap >= start and leaves[np.uint64(position - gap)].weight < leaves[stop].weight:
                    leaves[np.uint64(position)] = leaves[np.uint64(position - gap)]
                    position -= gap
                leaves[np.uint64(position)] = leaves[stop]


@kernel
def compute_cell_deltas(trees: ProofTrees, goal: Goal, box: Ints, reachable: ReachableLeaves, deltas: Floats) -> int:
    """Write the changes of `WEIGHT` and `INEXACT_COUNT` between the ordered cells of the only open variable of `box`.

    `deltas` starts as zeros of shape (cells + 1, 2). Return the number of trees in `reachable`, or `BUFFER_FULL`.
    """
    tree_count = collect_leaves(trees, goal, box, reachable)
    deltas[0, WEIGHT] = reachable.constant_sums[WEIGHT]
    deltas[0, INEXACT_COUNT] = reachable.constant_sums[INEXACT_COUNT]
    for index in range(reachable.tree_offsets[max(tree_count, 0)]):
        leaf = reachable.leaves[index]
        low = reachable.constraints[leaf.start, LOW]
        high = reachable.constraints[leaf.start, HIGH]
        for cell, sign in ((low, 1.0), (high + 1, -1.0)):
            deltas[cell, WEIGHT] += sign * leaf.weight
            deltas[cell, INEXACT_COUNT] += sign * leaf.is_inexact
    return tree_count
