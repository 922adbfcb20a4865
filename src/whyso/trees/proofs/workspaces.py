"""Allocates the memory of the proof kernels, which cannot allocate any themselves."""

import numpy as np

from whyso.core.arrays import Floats
from whyso.trees.kernels.plan import MAX_DEPTH
from whyso.trees.proofs.kernels import solver, subsets
from whyso.trees.proofs.kernels.boxes import WORD_BITS
from whyso.trees.proofs.kernels.leaves import LEAF_DTYPE, ReachableLeaves
from whyso.trees.proofs.kernels.traversal import ProofTrees

# Sizes per unit of `capacity`, which the oracle doubles whenever a kernel reports a full buffer.
_BOXES_PER_UNIT = 32
_LINKS_PER_TREE = 4
# These keep the buffers of a tiny model from being reallocated several times.
_EXTRA_NODES = 64
_EXTRA_TREES = 16


def allocate_reachable_leaves(trees: ProofTrees, box_shape: tuple[int, ...], capacity: int) -> ReachableLeaves:
    """Return buffers for the reachable leaves of `trees`, with about `capacity` constraints per node."""
    width = box_shape[1]
    node_count = len(trees.node_predicates)
    max_tree_size = int(np.diff(trees.roots).max(initial=0))
    max_depth = min(node_count, max(MAX_DEPTH, max_tree_size)) + 1
    return ReachableLeaves(
        tree_offsets=np.empty(len(trees.tree_outputs) + 1, np.int64),
        leaves=np.empty(node_count + 1, LEAF_DTYPE),
        constraints=np.empty((capacity * (node_count + _EXTRA_NODES), width + 1), np.int64),
        constant_sums=np.empty(2),
        box=np.empty(box_shape, np.int64),
        undo_log=np.empty((max_depth, width + 1), np.int64),
        pending=np.empty((max_depth, 2), np.int64),
    )


def allocate_solver_workspace(trees: ProofTrees, box_shape: tuple[int, ...], capacity: int) -> solver.SolverWorkspace:
    """Return a workspace whose stack and links are proportional to `capacity`."""
    variable_count, width = box_shape
    tree_count = len(trees.tree_outputs)
    box_count = _BOXES_PER_UNIT * capacity
    link_count = _LINKS_PER_TREE * capacity * (tree_count + _EXTRA_TREES)
    return solver.SolverWorkspace(
        state=np.zeros(solver.STATE_SIZE, np.int64),
        boxes=np.empty((box_count, *box_shape), np.int64),
        best_leaves=np.empty((box_count, tree_count), np.int32),
        solution=np.empty(box_shape, np.int64),
        intersection=np.empty(box_shape, np.int64),
        link_heads=np.empty(variable_count, np.int64),
        links=np.empty((link_count, 2), np.int64),
        link_losses=np.empty(link_count),
        conflict_scores=np.empty(variable_count),
        split_rows=np.empty((solver.SPLIT_ROW_COUNT, width), np.int64),
    )


def allocate_subset_workspace(trees: ProofTrees, costs: Floats, max_cost: float) -> subsets.SubsetWorkspace:
    """Return a workspace for the sets of players whose `costs` add up to at most `max_cost`."""
    player_count = len(costs)
    word_count = -(-player_count // WORD_BITS)
    max_leaf_count = len(trees.node_predicates) // 2 + len(trees.tree_outputs)
    frame_count = int(min(player_count, max_cost / costs.min())) + 2
    return subsets.SubsetWorkspace(
        state=np.zeros(subsets.STATE_SIZE, np.int64),
        frames=np.zeros((frame_count, 2), np.int64),
        chosen=np.zeros((frame_count, word_count), np.int64),
        rejected=np.zeros((frame_count, word_count), np.int64),
        leaf_lists=np.empty(max_leaf_count * frame_count, np.int32),
        required_players=np.empty((max_leaf_count, word_count), np.int64),
        leaf_weights=np.empty(max_leaf_count),
        leaf_trees=np.empty(max_leaf_count, np.int32),
        costs=costs,
        gains=np.empty(player_count),
        tree_gains=np.full((player_count, 2), -1.0),
    )
