"""The pairs of players that share a path, which are the only pairs that can interact."""

from dataclasses import replace

import numpy as np

from whyso.core.arrays import Array, Ints, compute_offsets, concatenate_ranges
from whyso.core.jit import kernel
from whyso.trees.kernels.forest import Forest
from whyso.trees.kernels.plan import MAX_DEPTH

# A step has a link for each player on its path, in order of path rank. The link to its own player has its own target.
LINK = np.dtype(
    [
        ("cover_product", np.float64),  # of the cover fractions at the linked player's splits above the step
        ("target", np.uint32),  # of the pair
        ("stack_index", np.uint32),  # of the path's node just below the linked player's last split
    ]
)

_MAX_BINS_PER_KEY = 8  # up to this ratio, counting the pairs is faster than sorting them


def add_links(forest: Forest, target_count: int) -> tuple[Forest, Ints]:
    """Return the forest with links, and an array of shape (pair_count, 2) with the targets of each pair's players.

    Pair i receives the new target `target_count + i`.
    """
    steps = forest.steps.copy()
    link_offsets = compute_offsets(steps["path_player_count"])
    steps["first_link"] = link_offsets[:-1]
    links = np.empty(link_offsets[-1], LINK)
    _write_links(steps, links, np.empty(MAX_DEPTH + 1, np.int64))

    step_targets = np.repeat(steps["target"], steps["path_player_count"]).astype(np.int64)
    linked_targets = links["target"]
    is_pair = step_targets != linked_targets
    keys = np.minimum(step_targets, linked_targets) * target_count + np.maximum(step_targets, linked_targets)
    keys = keys[is_pair]
    if target_count**2 <= _MAX_BINS_PER_KEY * len(keys):
        is_key_used = np.bincount(keys) > 0
        unique_keys = np.flatnonzero(is_key_used)
        pair_indices = (np.cumsum(is_key_used) - 1)[keys]
    else:
        unique_keys, pair_indices = np.unique(keys, return_inverse=True)
    links["target"][is_pair] = target_count + pair_indices
    return replace(forest, steps=steps, links=links), np.column_stack(np.divmod(unique_keys, target_count))


def copy_shared_links(forest: Forest) -> Forest:
    """Return a forest in which no two steps share a link. `forest.steps` is modified in place."""
    if forest.links is None:
        return forest
    steps = forest.steps
    link_indices = concatenate_ranges(steps["first_link"], steps["path_player_count"])
    steps["first_link"] = compute_offsets(steps["path_player_count"])[:-1]
    return replace(forest, links=forest.links.take(link_indices))


@kernel
def _write_links(steps: Array, links: Array, path: Ints) -> None:
    """Fill `links`, with the linked player's target instead of the pair's."""
    for index in range(len(steps)):
        step = steps[index]
        depth = step.stack_index >> 1
        path[depth] = index
        if step.stack_index:
            parent = steps[path[depth - 1]]
            for rank in range(parent.path_player_count):
                links[step.first_link + rank] = links[parent.first_link + rank]
            fraction = 1 - parent.left_fraction if step.stack_index & 1 else parent.left_fraction
            parent_link = links[step.first_link + parent.path_rank]
            parent_link.stack_index = step.stack_index
            parent_link.cover_product = parent.cover_product * fraction
        links[step.first_link + step.path_rank].target = step.target
