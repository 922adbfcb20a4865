"""Trees whose splits are predicates on cells, and their traversal with a box or a point."""

from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints
from whyso.core.jit import inlined, kernel
from whyso.trees.proofs.kernels.boxes import BITS, HIGH, LOW, Index

# The columns of a predicate. The words from `BITS` on have the bits of the special cells that go left.
VARIABLE, LAST_LEFT_CELL = range(2)
# The columns of `ProofTrees.children`.
LEFT, RIGHT = range(2)
# The columns of a traversal's stack of pending nodes.
NODE, UNDO_SIZE = range(2)
# The columns of `compute_outputs`' sensitivities.
DECREASE, INCREASE = range(2)

NO_OUTPUT = -1


class ProofTrees(NamedTuple):
    """An ensemble as flat arrays. Inner node i tests `predicates[node_predicates[i]]`.

    `children` is negative for a leaf. Tree t adds column 0 of `values` to output `tree_outputs[t]`; if that is
    negative, it adds one column to each output. A leaf `is_inexact` if the model's sum may round when it is added.
    """

    roots: Ints
    children: Ints
    node_predicates: Ints
    predicates: Ints
    values: Floats
    tree_outputs: Ints
    is_inexact: Bools


@inlined
def find_branches(trees: ProofTrees, node: Index, box: Ints) -> tuple[bool, bool]:
    """Return whether a part of `box` goes left at `node`, and whether a part goes right."""
    predicate = trees.predicates[np.uint64(trees.node_predicates[node])]
    row = box[np.uint64(predicate[VARIABLE])]
    last_left_cell = predicate[LAST_LEFT_CELL]
    has_ordered_cells = row[LOW] <= row[HIGH]
    goes_left = has_ordered_cells & (row[LOW] <= last_left_cell)
    goes_right = has_ordered_cells & (row[HIGH] > last_left_cell)
    for word in range(BITS, len(row)):
        goes_left = goes_left | (row[word] & predicate[word] != 0)
        goes_right = goes_right | (row[word] & ~predicate[word] != 0)
    return goes_left, goes_right


@inlined
def _find_leaf(trees: ProofTrees, root: Index, point: Ints) -> np.uint64:
    node = np.uint64(root)
    while trees.children[node, LEFT] >= 0:
        goes_right = find_branches(trees, node, point)[RIGHT]
        node = np.uint64(trees.children[node, np.uint64(goes_right)])
    return node


@inlined
def get_leaf_value(trees: ProofTrees, tree: int, leaf: Index, output: int) -> float:
    """Return what `leaf` of `tree` adds to `output`, which is 0 for `NO_OUTPUT`."""
    if output < 0 or trees.tree_outputs[tree] >= 0:
        return float(trees.values[leaf, 0]) if output >= 0 and trees.tree_outputs[tree] == output else 0.0
    return float(trees.values[leaf, np.uint64(output)])


@kernel
def compute_lead_bounds(
    trees: ProofTrees, box: Ints, reference_output: int, pending: Ints, tree_leads: Floats, bounds: Floats
) -> None:
    """Write to `bounds` an upper bound, within `box`, on each output minus `reference_output`.

    The bound sums each tree's largest difference at a reachable leaf. `pending` and `tree_leads` are scratch.
    """
    bounds[:] = 0.0
    for tree in range(len(trees.tree_outputs)):
        tree_output = trees.tree_outputs[tree]
        tree_leads[:] = -np.inf
        pending[0, NODE] = trees.roots[tree]
        pending_count = 1
        while pending_count:
            pending_count -= 1
            node = np.uint64(pending[pending_count, NODE])
            while trees.children[node, LEFT] >= 0:
                goes_left, goes_right = find_branches(trees, node, box)
                # A push without a branch: the entry counts only if both sides are reachable.
                pending[pending_count, NODE] = trees.children[node, RIGHT]
                pending_count += goes_left & goes_right
                node = np.uint64(trees.children[node, np.uint64(not goes_left)])
            reference_value = get_leaf_value(trees, tree, node, reference_output)
            value_count = len(tree_leads) if tree_output < 0 else 1
            for output in range(value_count):
                if tree_output == reference_output:
                    lead = -reference_value
                else:
                    lead = trees.values[node, output] - reference_value
                tree_leads[output] = max(tree_leads[output], lead)
        for output in range(len(tree_leads)):
            if tree_output < 0:
                bounds[output] += tree_leads[output]
            else:
                is_affected = (tree_output == reference_output) | (tree_output == output)
                bounds[output] += tree_leads[0] * is_affected


@kernel
def compute_outputs(
    trees: ProofTrees, point: Ints, outputs: Floats, sensitivities: Floats, reference_output: int
) -> None:
    """Add the trees' values at `point` to `outputs`.

    `sensitivities` has shape (variables, 2), or no rows to skip it. For each split on the point's paths, it accumulates
    the `DECREASE` or `INCREASE` of `reference_output` that the other branch would cause.
    """
    for tree in range(len(trees.tree_outputs)):
        node = np.uint64(trees.roots[tree])
        leaf = _find_leaf(trees, node, point)
        for output in range(len(outputs)):
            outputs[output] += get_leaf_value(trees, tree, leaf, output)
        adds_to_reference = trees.tree_outputs[tree] < 0 or trees.tree_outputs[tree] == reference_output
        if not len(sensitivities) or not adds_to_reference:
            continue
        leaf_value = get_leaf_value(trees, tree, leaf, reference_output)
        while node != leaf:
            goes_right = find_branches(trees, node, point)[RIGHT]
            other_leaf = _find_leaf(trees, trees.children[node, np.uint64(not goes_right)], point)
            change = get_leaf_value(trees, tree, other_leaf, reference_output) - leaf_value
            variable = trees.predicates[trees.node_predicates[node], VARIABLE]
            sensitivities[variable, np.uint64(change > 0)] += abs(change)
            node = np.uint64(trees.children[node, np.uint64(goes_right)])
