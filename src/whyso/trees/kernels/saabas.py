"""Saabas's values: each split on a row's path credits its player with the change in the subtree's mean."""

import numpy as np

from whyso.core.arrays import Array, Ints
from whyso.core.jit import kernel
from whyso.trees.kernels.blocks import BLOCK_SIZE, Blocks, add_leaves, add_masked, evaluate_split, mask_first_rows
from whyso.trees.kernels.forest import Forest
from whyso.trees.kernels.lanes import select, splat


class SaabasRoutine:
    """Computes Saabas's values by traversing a forest."""

    def __init__(self, forest: Forest) -> None:
        self.forest = forest

    def add_targets(self, features: Blocks, sums: Blocks) -> None:
        """Add the rows' values and predictions to `sums`."""
        forest = self.forest
        reaching_masks = np.empty(forest.stack_size, np.int64)
        _add_mean_changes(forest.steps, forest.splits, forest.sets, features, sums, reaching_masks)


@kernel
def _add_mean_changes(
    steps: Array, splits: Array, sets: Array, features: Blocks, sums: Blocks, reaching_masks: Ints
) -> None:
    for first_row in range(0, features.row_count, BLOCK_SIZE):
        reaching_masks[0] = mask_first_rows(features.row_count - first_row)
        features_offset = first_row * features.width
        sums_offset = first_row * sums.width
        index = 0
        while index < len(steps):
            step = steps[np.uint64(index)]
            mask = reaching_masks[step.stack_index]
            if not mask:
                index += step.size
                continue
            left_mask = evaluate_split(splits[np.uint64(index)], sets, features.cells, features_offset, BLOCK_SIZE)
            left_stack_index = (step.stack_index | 1) + 1
            reaching_masks[left_stack_index] = mask & left_mask
            reaching_masks[left_stack_index + 1] = mask & ~left_mask
            difference = step.left_value - step.right_value
            left_change = splat((1 - step.left_fraction) * difference, BLOCK_SIZE)
            changes = select(left_mask, left_change, -step.left_fraction * difference)
            add_masked(sums.cells, sums_offset + step.target * BLOCK_SIZE, mask, changes, BLOCK_SIZE)
            add_leaves(step, mask & left_mask, mask & ~left_mask, sums.cells, sums_offset, BLOCK_SIZE)
            index += 1
