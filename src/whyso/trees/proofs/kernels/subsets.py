"""Enumerates the sets of players, within a cost limit, whose change might reach a goal's threshold.

A leaf requires some players to change. With the chosen players free, each tree's best such leaf gives a base sum. A
leaf that requires further players divides its gain over that base among them by cost, so a fractional knapsack bounds
what the undecided players can add.
"""

from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Floats, Ints
from whyso.core.jit import inlined, kernel, routine
from whyso.trees.kernels.lanes import find_lowest_bit
from whyso.trees.proofs.kernels.boxes import BIT_MASK, WORD_BITS, WORD_SHIFT, Index, has_overlap
from whyso.trees.proofs.kernels.leaves import BUFFER_FULL, WEIGHT, Goal, ReachableLeaves, collect_leaves
from whyso.trees.proofs.kernels.solver import FOUND, INFEASIBLE, PAUSED
from whyso.trees.proofs.kernels.traversal import ProofTrees

# The entries of `SubsetWorkspace.state`. The top frame's set `IS_UNREPORTED` until it has been returned.
DEPTH, IS_UNREPORTED, WORK = range(3)
STATE_SIZE = 3
# The columns of `SubsetWorkspace.frames`.
_START, _STOP = range(2)
# The columns of `SubsetWorkspace.tree_gains`.
_VISIT_ID, _GAIN = range(2)

_BOUND_TOLERANCE = 1e-12


class SubsetWorkspace(NamedTuple):
    """A depth-first search. Frame d has the bit sets `chosen[d]` and `rejected[d]`, and a range of `leaf_lists`.

    Leaf i belongs to `leaf_trees[i]`, has `leaf_weights[i]`, and requires the bit set `required_players[i]`.
    `gains` is scratch for each player's gain per unit of its cost, and `tree_gains` for the current tree's part of it.
    """

    state: Ints
    frames: Ints
    chosen: Ints
    rejected: Ints
    leaf_lists: Ints
    required_players: Ints
    leaf_weights: Floats
    leaf_trees: Ints
    costs: Floats
    gains: Floats
    tree_gains: Floats


@kernel
def start_enumeration(
    trees: ProofTrees,
    goal: Goal,
    box: Ints,
    point: Ints,
    variable_players: Ints,
    reachable: ReachableLeaves,
    workspace: SubsetWorkspace,
) -> float:
    """List each tree's leaves, from the best down to that of `point`, in the first frame.

    Return the threshold that their sum must reach, or NaN if `reachable` is too small.
    """
    tree_count = collect_leaves(trees, goal, box, reachable)
    if tree_count == BUFFER_FULL:
        return np.nan
    width = box.shape[1]
    leaf_count = 0
    for tree in range(tree_count):
        for index in range(reachable.tree_offsets[tree], reachable.tree_offsets[tree + 1]):
            leaf = reachable.leaves[index]
            requires_change = False
            workspace.required_players[leaf_count, :] = 0
            for constraint in range(leaf.start, leaf.stop):
                variable = reachable.constraints[constraint, width]
                if not has_overlap(reachable.constraints, constraint, point, variable, width):
                    _add_player(workspace.required_players, leaf_count, variable_players[variable])
                    requires_change = True
            workspace.leaf_lists[leaf_count] = leaf_count
            workspace.leaf_weights[leaf_count] = leaf.weight
            workspace.leaf_trees[leaf_count] = tree
            leaf_count += 1
            if not requires_change:
                break
    workspace.frames[0, _START] = 0
    workspace.frames[0, _STOP] = leaf_count
    workspace.state[DEPTH] = 0
    workspace.state[IS_UNREPORTED] = 0
    workspace.state[WORK] += reachable.tree_offsets[tree_count]
    return float(goal.threshold - reachable.constant_sums[WEIGHT])


@kernel
def find_next_subset(workspace: SubsetWorkspace, threshold: float, max_cost: float, max_work: int) -> int:
    """Resume the enumeration for about `max_work` units of work, and return its status.

    After `FOUND`, `chosen[state[DEPTH]]` is a new set that costs at most `max_cost` and whose base reaches `threshold`.
    """
    state = workspace.state
    work_limit = state[WORK] + max_work
    while state[DEPTH] >= 0:
        if state[WORK] > work_limit:
            return PAUSED
        depth = state[DEPTH]
        player = -1
        # The first frame's chosen set is always empty.
        remaining_cost = max_cost - _compute_cost(workspace, workspace.chosen, depth, workspace.chosen[0])
        if remaining_cost >= 0:
            base, max_gain = _evaluate_frame(workspace, depth, remaining_cost)
            if state[IS_UNREPORTED] and base >= threshold:
                state[IS_UNREPORTED] = 0
                return FOUND
            knapsack_gain, best_player = _solve_knapsack(workspace, depth, remaining_cost)
            if base + min(knapsack_gain, max_gain) + _BOUND_TOLERANCE >= threshold:
                player = best_player
        state[IS_UNREPORTED] = player >= 0
        if player < 0:
            state[DEPTH] -= 1
        else:
            _push_frame(workspace, depth, player)
            state[DEPTH] += 1
    return INFEASIBLE


@inlined
def _add_player(bit_sets: Ints, row: int, player: int) -> None:
    bit_sets[row, player >> WORD_SHIFT] |= 1 << (player & BIT_MASK)


@inlined
def _compute_cost(workspace: SubsetWorkspace, bit_sets: Ints, row: Index, excluded: Ints) -> float:
    """Return the total cost of the players that are in `bit_sets[row]` and not in `excluded`."""
    cost = 0.0
    for word in range(len(excluded)):
        bits = bit_sets[np.uint64(row), word] & ~excluded[word]
        while bits:
            cost = cost + workspace.costs[np.uint64(WORD_BITS * word + find_lowest_bit(bits))]
            bits &= bits - 1
    return cost


@routine
def _evaluate_frame(workspace: SubsetWorkspace, depth: int, remaining_cost: float) -> tuple[float, float]:
    """Drop the frame's unattainable leaves and compute `gains`. Return the base sum, and the largest gain over it."""
    frame = workspace.frames[depth]
    chosen = workspace.chosen[depth]
    rejected = workspace.rejected[depth]
    leaf_lists = workspace.leaf_lists
    workspace.gains[:] = 0.0
    write_index = tree_start = frame[_START]
    base = max_gain = 0.0
    finished_tree = -1
    for index in range(frame[_START], frame[_STOP]):
        leaf = np.uint64(leaf_lists[np.uint64(index)])
        rejected_bits = 0
        for word in range(len(rejected)):
            rejected_bits |= workspace.required_players[leaf, word] & rejected[word]
        if rejected_bits or workspace.leaf_trees[leaf] == finished_tree:
            continue
        cost = _compute_cost(workspace, workspace.required_players, leaf, chosen)
        if cost > remaining_cost:
            continue
        leaf_lists[np.uint64(write_index)] = leaf
        write_index += 1
        if cost > 0:
            continue

        # This is the tree's base leaf: the best one that the chosen players can reach.
        base_weight = workspace.leaf_weights[leaf]
        finished_tree = workspace.leaf_trees[leaf]
        base = base + base_weight
        max_gain = max_gain + workspace.leaf_weights[np.uint64(leaf_lists[tree_start])] - base_weight
        visit_id = workspace.state[WORK] + index - frame[_START]
        for better_leaf in leaf_lists[tree_start : write_index - 1]:
            _distribute_gain(workspace, better_leaf, base_weight, chosen, visit_id)
        tree_start = write_index
    workspace.state[WORK] += frame[_STOP] - frame[_START] + len(workspace.gains) + 1
    frame[_STOP] = write_index
    return base, max_gain


@inlined
def _distribute_gain(workspace: SubsetWorkspace, leaf: int, base_weight: float, chosen: Ints, visit_id: int) -> None:
    """Credit the gain of `leaf` over `base_weight`, per unit of cost, to the further players that it requires.

    A tree contributes only its largest gain to a player. `visit_id` distinguishes its `tree_gains` from stale ones.
    """
    cost = _compute_cost(workspace, workspace.required_players, leaf, chosen)
    gain = (workspace.leaf_weights[np.uint64(leaf)] - base_weight) / cost
    tree_gains = workspace.tree_gains
    for word in range(len(chosen)):
        bits = workspace.required_players[np.uint64(leaf), word] & ~chosen[word]
        while bits:
            player = np.uint64(WORD_BITS * word + find_lowest_bit(bits))
            bits &= bits - 1
            previous_gain = tree_gains[player, _GAIN] if tree_gains[player, _VISIT_ID] == visit_id else 0.0
            workspace.gains[player] += max(gain - previous_gain, 0.0)
            tree_gains[player, _VISIT_ID] = visit_id
            tree_gains[player, _GAIN] = max(gain, previous_gain)


@inlined
def _solve_knapsack(workspace: SubsetWorkspace, depth: int, max_cost: float) -> tuple[float, int]:
    """Return the largest gain of undecided players for `max_cost`, and the player with the best gain, or -1."""
    gains = workspace.gains
    total_gain = 0.0
    first_player = -1
    remaining_cost = max_cost
    while True:
        best_player = -1
        for player in range(len(gains)):
            word = player >> WORD_SHIFT
            is_decided = (workspace.chosen[depth, word] | workspace.rejected[depth, word]) >> (player & BIT_MASK) & 1
            if not is_decided and workspace.costs[player] <= max_cost and gains[player] >= 0:
                best_player = player if best_player < 0 or gains[player] > gains[best_player] else best_player
        if first_player < 0:
            first_player = best_player
        if best_player < 0 or remaining_cost <= 0 or gains[best_player] == 0:
            return total_gain, first_player
        total_gain += gains[best_player] * min(remaining_cost, workspace.costs[best_player])
        remaining_cost = remaining_cost - workspace.costs[best_player]
        gains[best_player] = -1.0  # marks the player as packed


@inlined
def _push_frame(workspace: SubsetWorkspace, depth: int, player: int) -> None:
    """Copy frame `depth` with `player` chosen. The original rejects `player`, for when the search returns to it."""
    frames = workspace.frames
    leaf_count = frames[depth, _STOP] - frames[depth, _START]
    frames[depth + 1, _START] = frames[depth, _STOP]
    frames[depth + 1, _STOP] = frames[depth, _STOP] + leaf_count
    for index in range(frames[depth, _START], frames[depth, _STOP]):
        workspace.leaf_lists[np.uint64(index + leaf_count)] = workspace.leaf_lists[np.uint64(index)]
    for word in range(workspace.chosen.shape[1]):
        workspace.chosen[depth + 1, word] = workspace.chosen[depth, word]
        workspace.rejected[depth + 1, word] = workspace.rejected[depth, word]
    _add_player(workspace.chosen, depth + 1, player)
    _add_player(workspace.rejected, depth, player)
