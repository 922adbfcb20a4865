"""The plain sum of the trees, and the decisions of single splits."""

import numpy as np

from whyso.core.arrays import Array, Bools, Floats, Ints
from whyso.core.jit import kernel
from whyso.trees.ensemble import Ensemble
from whyso.trees.kernels.blocks import BLOCK_SIZE, Blocks, add_masked, evaluate_split, mask_first_rows
from whyso.trees.kernels.lanes import find_lowest_bit

_NODE, _MASK = range(2)  # the columns of the stack of pending nodes


def compute_tree_sums(
    ensemble: Ensemble, features: Blocks, weights: Floats | None = None, covers: Floats | None = None
) -> Floats:
    """Return the sums of the trees, of shape (row_count, output_count).

    If `weights` and `covers` are passed, each row's weight is added to the cover of each leaf that it reaches.
    """
    nodes = ensemble.nodes
    sums = Blocks.allocate_zeros(features.row_count, len(ensemble.base))
    pending = np.empty((BLOCK_SIZE, 2), np.int64)
    node_arrays = nodes.roots, nodes.left, nodes.right, ensemble.encoded_splits, nodes.sets, nodes.value
    _add_trees(*node_arrays, ensemble.tree_outputs, features, sums, pending, weights, covers)
    return sums.to_matrix()


def compute_left_masks(splits: Array, sets: Array, matrix: Floats, is_float32: Bools) -> Ints:
    """Return the masks of the rows that go left, of shape (split_count, block_count)."""
    features = Blocks.from_matrix(matrix, is_float32)
    block_count = -(-features.row_count // BLOCK_SIZE)
    left_masks = np.empty((len(splits), block_count), np.int64)
    _write_left_masks(splits, sets, features, left_masks)
    return left_masks


@kernel
def _write_left_masks(splits: Array, sets: Array, features: Blocks, left_masks: Ints) -> None:
    for index in range(len(splits)):
        for block in range(left_masks.shape[1]):
            block_offset = block * BLOCK_SIZE * features.width
            left_masks[index, block] = evaluate_split(splits[index], sets, features.cells, block_offset, BLOCK_SIZE)


@kernel
def _add_trees(
    roots: Ints,
    left: Ints,
    right: Ints,
    splits: Array,
    sets: Array,
    values: Floats,
    tree_outputs: Ints,
    features: Blocks,
    sums: Blocks,
    pending: Ints,
    weights: Floats | None,
    covers: Floats | None,
) -> None:
    """Send a block's rows down each tree together. `pending` is a stack of nodes, each with the mask of its rows."""
    for first_row in range(0, features.row_count, BLOCK_SIZE):
        features_offset = first_row * features.width
        for tree in range(len(roots) - 1):
            sums_offset = first_row * sums.width + max(tree_outputs[tree], 0) * BLOCK_SIZE
            pending[0, _NODE] = roots[tree]
            pending[0, _MASK] = mask_first_rows(features.row_count - first_row)
            pending_count = 1
            while pending_count:
                pending_count -= 1
                node = np.uint64(pending[pending_count, _NODE])
                mask = pending[pending_count, _MASK]
                while left[node] >= 0:
                    left_mask = mask & evaluate_split(splits[node], sets, features.cells, features_offset, BLOCK_SIZE)
                    # Always write the right child, but push it only if both children have rows.
                    pending[pending_count, _NODE] = right[node]
                    pending[pending_count, _MASK] = mask & ~left_mask
                    pending_count += left_mask != 0 and left_mask != mask
                    node = np.uint64(left[node] if left_mask else right[node])
                    mask = left_mask if left_mask else mask
                for column in range(values.shape[1]):
                    add_masked(sums.cells, sums_offset + column * BLOCK_SIZE, mask, values[node, column], BLOCK_SIZE)
                if covers is None:
                    continue
                if weights is not None:
                    while mask:
                        covers[node] += weights[first_row + find_lowest_bit(mask)]
                        mask &= mask - 1
