"""Converts an ensemble to a `Forest`, with a separate copy of a tree for each of its outputs.

Kernels add into numbered targets. Target o is the prediction of output o; the others are (output, player) pairs.
"""

from dataclasses import dataclass

import numpy as np

from whyso.core.arrays import Array, Floats, Ints
from whyso.core.errors import WhysoError
from whyso.core.jit import inlined, kernel
from whyso.trees.ensemble import Ensemble
from whyso.trees.kernels.forest import STEP, Forest, Step

MAX_DEPTH = 4096

_SUBTREE = np.dtype([("cover", "f8"), ("mean", "f8"), ("left_fraction", "f8"), ("size", "i8")])
_CONSTANT_SUM_TOLERANCE = 1e-15  # relative to the largest leaf


@dataclass(frozen=True)
class Plan:
    """A forest and the meaning of its targets.

    Attributes
    ----------
    forest : Forest
        The trees that have a split.
    players, outputs : ndarray
        Target `output_count + i` is the value of player `players[i]` for output `outputs[i]`.
    constant : ndarray of shape (output_count,)
        The sum of the trees without a split.
    expected_sums : ndarray of shape (output_count,)
        The mean of all trees under their covers; NaN if covers are missing.
    output_total : float or None
        If not None, there are two outputs that always add up to it, and only the second is planned.
    """

    forest: Forest
    players: Ints
    outputs: Ints
    constant: Floats
    expected_sums: Floats
    output_total: float | None

    @property
    def target_count(self) -> int:
        """The number of predictions and (output, player) pairs."""
        return len(self.constant) + len(self.players)

    def map_targets(self, targets: Ints, indices: Ints, outputs: Ints, scale: float = 1.0) -> tuple[Ints, Ints, Floats]:
        """Return the arguments of `Blocks.scatter_columns` that write `targets` to `[indices, outputs]` of each row."""
        cells = indices * len(self.constant) + outputs
        if self.output_total is None:
            return targets, cells, np.full(len(targets), scale)
        # The first output's values are the negatives of the second's.
        paired_cells = (cells[:, None] - [1, 0]).ravel()
        return np.repeat(targets, 2), paired_cells, np.tile([-scale, scale], len(targets))


def build_plan(ensemble: Ensemble, feature_players: Ints) -> Plan:
    """Return the plan in which feature f belongs to player `feature_players[f]`."""
    nodes = ensemble.nodes
    output_count = len(ensemble.base)
    output_total = _find_output_total(ensemble)
    node_players = feature_players[nodes.splits["feature"]].astype(np.int64)
    subtrees = np.empty(len(nodes.left), _SUBTREE)
    queue = np.empty(int(np.diff(nodes.roots).max(initial=0)) + 1, np.int64)
    path = np.empty(MAX_DEPTH + 1, np.int64)
    constant = np.zeros(output_count)
    expected_sums = np.zeros(output_count)
    steps_by_output = []
    players_by_output = []
    target_count = output_count
    for output in range(output_count):
        adds_to_output = (ensemble.tree_outputs == output) | (ensemble.tree_outputs < 0)
        is_planned = output_total is None or output == 1
        roots = nodes.roots[np.flatnonzero(adds_to_output & is_planned)]
        values = np.ascontiguousarray(nodes.value[:, output if nodes.value.shape[1] > 1 else 0])
        _summarize_subtrees(roots, nodes.left, nodes.right, values, nodes.cover, subtrees, queue)
        trees = subtrees[roots]
        constant[output] = trees["mean"][trees["size"] == 0].sum()
        has_missing_covers = np.isnan(trees["cover"][trees["size"] > 0]).any()
        expected_sums[output] = np.nan if has_missing_covers else trees["mean"].sum()

        steps = np.empty(trees["size"].sum(), STEP)
        if not _write_steps(roots, nodes.left, nodes.right, node_players, subtrees, steps, path):
            raise WhysoError(f"A tree is more than {MAX_DEPTH:,} levels deep, which is the limit.")
        is_player_used = np.bincount(steps["target"]) > 0
        player_targets = target_count + np.cumsum(is_player_used) - 1
        steps["target"] = player_targets[steps["target"]]
        steps["output"] = output
        steps_by_output.append(steps)
        players_by_output.append(np.flatnonzero(is_player_used))
        target_count += len(players_by_output[-1])

    if output_total is not None:
        constant[0] = output_total - constant[1]
        expected_sums[0] = output_total - expected_sums[1]
    # Concatenating bytes is faster than concatenating records.
    all_steps = np.concatenate([steps.view(np.uint8) for steps in steps_by_output]).view(STEP)
    forest = Forest(all_steps, ensemble.encoded_splits.take(all_steps["node"]), nodes.sets)
    outputs = np.repeat(np.arange(output_count), [len(players) for players in players_by_output])
    return Plan(forest, np.concatenate(players_by_output), outputs, constant, expected_sums, output_total)


def _find_output_total(ensemble: Ensemble) -> float | None:
    """Return the constant sum of two outputs, such as a forest's two probabilities, or None if there is none."""
    nodes = ensemble.nodes
    if nodes.value.shape[1] != 2 or not nodes.tree_count:
        return None
    leaf_sums = np.where(nodes.is_split, np.nan, nodes.value[:, 0] + nodes.value[:, 1])
    max_sums = np.fmax.reduceat(leaf_sums, nodes.roots[:-1])
    min_sums = np.fmin.reduceat(leaf_sums, nodes.roots[:-1])
    scale = min(np.abs(nodes.value[:, 0]).max(), np.abs(nodes.value[:, 1]).max())
    is_constant = (max_sums - min_sums <= _CONSTANT_SUM_TOLERANCE * scale).all()
    return float(max_sums.sum()) if is_constant else None


@kernel
def _summarize_subtrees(
    roots: Ints, left: Ints, right: Ints, values: Floats, covers: Floats, subtrees: Array, queue: Ints
) -> None:
    """Write each subtree's cover, mean and number of splits. A subtree whose leaves are all equal becomes a leaf."""
    for root in roots:
        # List the nodes in breadth-first order, so that the reverse order visits children before parents.
        queue[0] = root
        node_count = 1
        index = 0
        while index < node_count:
            if left[queue[index]] >= 0:
                queue[node_count] = left[queue[index]]
                queue[node_count + 1] = right[queue[index]]
                node_count += 2
            index += 1
        for index in range(node_count - 1, -1, -1):
            node = queue[index]
            subtree = subtrees[node]
            if left[node] < 0:
                subtree.cover = covers[node]
                subtree.mean = values[node]
                subtree.size = 0
                continue
            left_child = subtrees[left[node]]
            right_child = subtrees[right[node]]
            subtree.cover = left_child.cover + right_child.cover
            if left_child.size == 0 and right_child.size == 0 and left_child.mean == right_child.mean:
                subtree.mean = left_child.mean
                subtree.size = 0
                continue
            # Where the cover is zero or missing, both sides are equally likely.
            subtree.left_fraction = left_child.cover / subtree.cover if subtree.cover > 0 else 0.5
            subtree.mean = right_child.mean + subtree.left_fraction * (left_child.mean - right_child.mean)
            subtree.size = 1 + left_child.size + right_child.size


@kernel
def _write_steps(
    roots: Ints, left: Ints, right: Ints, node_players: Ints, subtrees: Array, steps: Array, path: Ints
) -> bool:
    """Fill `steps`, with players as their targets. Return False if a tree is too deep."""
    start = 0
    for root in roots:
        tree_size = subtrees[root].size
        max_player_count = 0
        if tree_size:
            steps[start].node = root
            steps[start].stack_index = 0
        for index in range(start, start + tree_size):
            step = steps[index]
            node = step.node
            depth = step.stack_index // 2
            if depth >= MAX_DEPTH:
                return False
            path[depth] = index
            left_child = subtrees[left[node]]
            right_child = subtrees[right[node]]
            step.target = node_players[node]
            step.size = subtrees[node].size
            step.left_fraction = subtrees[node].left_fraction
            step.left_leaf = left_child.size == 0
            step.left_value = left_child.mean
            step.right_leaf = right_child.size == 0
            step.right_value = right_child.mean
            _write_path_fields(step, steps, path, depth)
            max_player_count = max(max_player_count, step.path_player_count)
            if left_child.size:
                left_step = steps[index + 1]
                left_step.node = left[node]
                left_step.stack_index = 2 * depth + 2
            if right_child.size:
                right_step = steps[index + 1 + left_child.size]
                right_step.node = right[node]
                right_step.stack_index = 2 * depth + 3
        for index in range(start, start + tree_size):
            steps[index].max_player_count = max_player_count
        start += tree_size
    return True


@inlined
def _write_path_fields(step: Step, steps: Array, path: Ints, depth: int) -> None:
    """Write the fields of `step` that depend on whether an ancestor splits on the same player."""
    ancestor_player_count = steps[path[depth - 1]].path_player_count if depth else 0
    step.previous_stack_index = 0
    step.cover_product = 1.0
    step.path_rank = ancestor_player_count
    step.path_player_count = ancestor_player_count + 1
    for level in range(depth - 1, -1, -1):
        ancestor = steps[path[level]]
        if ancestor.target == step.target:
            step.previous_stack_index = steps[path[level + 1]].stack_index
            step.path_rank = ancestor.path_rank
            step.path_player_count = ancestor_player_count
            fraction = 1 - ancestor.left_fraction if step.previous_stack_index & 1 else ancestor.left_fraction
            step.cover_product = ancestor.cover_product * fraction
            return
