"""Path-dependent values, as the gradient of a soft tree (Quadrature-TreeSHAP; Wettenstein, Mitchell and Yu, 2026).

Let every player be present with probability t. At a split with `left_fraction` p and `cover_product` b,

    r = p + e t / (b (1 - t) + t)                  is the fraction of a row that goes left,

where the row's branch residual e is 1 - p if it goes left, -p if it goes right, and 0 if it fails one of this
player's earlier splits. Then

    C(left) = C r,  C(right) = C - C(left)         is the flow, which propagates down,
    G = G(right) + r (G(left) - G(right))          is the expected value, which propagates up from the leaves, and
    value += w C (dr/dt) (G(left) - G(right)).

The integrand is a polynomial in t of degree under D, the largest number of players on a path, so ceil(D / 2)
Gauss-Legendre points t with weights w give Shapley values exactly. The single point 1/2 gives Banzhaf values.

For an interaction, a split's term is multiplied by d log C / dt of another player on its path. That is
(1 - b) / (b (1 - t) + t) if the row passes that player's splits, and -1 / (1 - t) if not.
"""

from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Array, Floats, Ints
from whyso.core.jit import inlined, kernel, routine
from whyso.trees.kernels.blocks import ALL_ROWS, BLOCK_SIZE, Blocks, add_leaves, evaluate_split
from whyso.trees.kernels.forest import Forest, Step, has_leaf
from whyso.trees.kernels.lanes import allocate_aligned, fma, get_lane_count, load, load_scalar, select, splat, store
from whyso.trees.kernels.quadrature import POINT_LANES, POINT_PADDING, Quadrature, build_quadrature
from whyso.trees.kernels.vectors import LaneCount, LaneVector

_WORDS_PER_NODE = 3
_REACHING = 0  # the mask of the rows that reach the node
_ALLOWED = 1  # the mask of the rows that pass all splits so far on the parent's player
_OPEN_STEP = 2  # the index of the step at this depth whose children are being traversed
_CLEAR_SIDE = -2  # `stack_index & _CLEAR_SIDE` is the even stack index of the same depth


class TraversalStack(NamedTuple):
    """The state of the traversal of one tree by one block of rows.

    For each stack index, `flows` has a vector per point, which holds C on the way down and G on the way up, and
    `words` has `_WORDS_PER_NODE` integers. For each depth, `factors` has the factor of e in r at each point (the
    weights), and then the factor of e in w dr/dt (the slopes). Interactions use `scratch_index` as scratch space.
    """

    flows: Floats
    words: Ints
    factors: Floats
    scratch_index: int


class PathRoutine:
    """Computes path-dependent values by traversing a forest."""

    def __init__(self, forest: Forest, index: str) -> None:
        self.forest = forest
        self.quadrature = build_quadrature(forest, index)
        self.max_point_count = int(self.quadrature.point_counts.max())

    def add_targets(self, features: Blocks, sums: Blocks) -> None:
        """Add the rows' values and predictions to `sums`."""
        forest = self.forest
        lanes = features.lanes
        node_count = forest.stack_size + 2  # with one more depth as scratch space
        factor_count = node_count * ((self.max_point_count + POINT_PADDING) & -POINT_LANES)
        buffer = allocate_aligned(factor_count + node_count * self.max_point_count * int(lanes))
        words = np.empty(_WORDS_PER_NODE * node_count, np.int64)
        stack = TraversalStack(buffer[factor_count:], words, buffer[:factor_count], forest.stack_size)
        _add_values(
            forest.steps, forest.splits, forest.sets, forest.links, self.quadrature, features, sums, stack, lanes
        )


@kernel
def _add_values(
    steps: Array,
    splits: Array,
    sets: Array,
    links: Array | None,
    rule: Quadrature,
    features: Blocks,
    sums: Blocks,
    stack: TraversalStack,
    lanes: LaneCount,
) -> None:
    stack.words[_REACHING] = stack.words[_ALLOWED] = ALL_ROWS
    for first_row in range(0, features.row_count, BLOCK_SIZE):
        features_offset = first_row * features.width
        sums_offset = first_row * sums.width
        index = 0
        while index < len(steps):
            root = steps[np.uint64(index)]
            tree_stop = index + root.size
            point_count = rule.point_counts[root.max_player_count]
            rule_offset = rule.offsets[root.max_player_count]
            for point in range(point_count):
                store(stack.flows, point * get_lane_count(lanes), splat(1.0, lanes))
            while index < tree_stop:
                step = steps[np.uint64(index)]
                left_mask = evaluate_split(splits[np.uint64(index)], sets, features.cells, features_offset, lanes)
                _write_child_masks(step, left_mask, stack)
                _write_factors(step, point_count, rule, rule_offset, stack)
                if has_leaf(step):
                    left_offset = _WORDS_PER_NODE * ((step.stack_index | 1) + 1) + _REACHING
                    reaching_left = load_scalar(stack.words, left_offset)
                    reaching_right = load_scalar(stack.words, left_offset + _WORDS_PER_NODE)
                    add_leaves(step, reaching_left, reaching_right, sums.cells, sums_offset, lanes)
                level = step.stack_index & _CLEAR_SIDE
                if step.size > 1:
                    stack.words[np.uint64(_WORDS_PER_NODE * level + _OPEN_STEP)] = index
                    _propagate_down(step, point_count, stack, lanes)
                else:
                    if links is not None:
                        _add_pairs(step, links, point_count, rule, rule_offset, stack, sums.cells, sums_offset, lanes)
                    _add_terminal_split(step, point_count, stack, sums.cells, sums_offset, lanes)
                    # Finish each ancestor whose subtree ends here.
                    next_level = steps[np.uint64(index + 1)].stack_index & _CLEAR_SIDE if index + 1 < tree_stop else 0
                    while level > next_level:
                        level -= 2
                        parent = steps[np.uint64(load_scalar(stack.words, _WORDS_PER_NODE * level + _OPEN_STEP))]
                        if links is not None:
                            _add_pairs(
                                parent, links, point_count, rule, rule_offset, stack, sums.cells, sums_offset, lanes
                            )
                        _propagate_up(parent, point_count, stack, sums.cells, sums_offset, lanes)
                index += 1


@inlined
def _write_child_masks(step: Step, left_mask: int, stack: TraversalStack) -> None:
    reaching_mask = load_scalar(stack.words, _WORDS_PER_NODE * step.stack_index + _REACHING)
    allowed_mask = load_scalar(stack.words, _WORDS_PER_NODE * step.previous_stack_index + _ALLOWED)
    child_words = stack.words[np.uint64(_WORDS_PER_NODE * ((step.stack_index | 1) + 1)) :]
    child_words[_REACHING] = reaching_mask & left_mask
    child_words[_WORDS_PER_NODE + _REACHING] = reaching_mask & ~left_mask
    child_words[_ALLOWED] = allowed_mask & left_mask
    child_words[_WORDS_PER_NODE + _ALLOWED] = allowed_mask & ~left_mask


@inlined
def _get_factor_offsets(step: Step, point_count: int) -> tuple[int, int]:
    """Return the offsets of the step's weights and slopes in `TraversalStack.factors`."""
    padded_count = (point_count + POINT_PADDING) & -POINT_LANES
    return (step.stack_index & _CLEAR_SIDE) * padded_count, (step.stack_index | 1) * padded_count


@inlined
def _get_flow_offsets(step: Step, point_count: int, lanes: LaneCount) -> tuple[int, int, int]:
    """Return the offsets of the step, its left child and its right child in `TraversalStack.flows`."""
    node_size = point_count * get_lane_count(lanes)
    left_stack_index = (step.stack_index | 1) + 1
    return step.stack_index * node_size, left_stack_index * node_size, (left_stack_index + 1) * node_size


@inlined
def _write_factors(step: Step, point_count: int, rule: Quadrature, rule_offset: int, stack: TraversalStack) -> None:
    weight_offset, slope_offset = _get_factor_offsets(step, point_count)
    point = 0
    while True:
        t = load(rule.points, rule_offset + point, POINT_LANES)
        inverse = 1.0 / fma(1.0 - t, step.cover_product, t)
        store(stack.factors, weight_offset + point, t * inverse)
        w = load(rule.weights, rule_offset + point, POINT_LANES)
        store(stack.factors, slope_offset + point, w * step.cover_product * inverse * inverse)
        point += POINT_LANES
        if point >= point_count:
            return


@inlined
def _compute_branch_residual(step: Step, scale: float, stack: TraversalStack, lanes: LaneCount) -> LaneVector:
    """Return `scale * (goes_left - step.left_fraction)` in each lane.

    A lane is 0 if its row fails an earlier split on the same player.
    """
    left_offset = _WORDS_PER_NODE * ((step.stack_index | 1) + 1) + _ALLOWED
    left_mask = load_scalar(stack.words, left_offset)
    right_mask = load_scalar(stack.words, left_offset + _WORDS_PER_NODE)
    left_residual = (1.0 - step.left_fraction) * scale
    right_residual = splat(-step.left_fraction * scale, lanes)
    return select(left_mask, left_residual, select(right_mask, right_residual, 0.0))


@inlined
def _propagate_down(step: Step, point_count: int, stack: TraversalStack, lanes: LaneCount) -> None:
    """Divide the step's flow C between its children."""
    step_offset, left_offset, right_offset = _get_flow_offsets(step, point_count, lanes)
    weight_offset, _ = _get_factor_offsets(step, point_count)
    residual = _compute_branch_residual(step, 1.0, stack, lanes)
    # Fields are read before the loop, because the compiler must assume that each store changes them.
    left_fraction = step.left_fraction
    left_leaf = step.left_leaf
    right_leaf = step.right_leaf
    for point in range(point_count):
        offset = point * get_lane_count(lanes)
        flow = load(stack.flows, step_offset + offset, lanes)
        left_flow = flow * fma(residual, load_scalar(stack.factors, weight_offset + point), left_fraction)
        if not left_leaf:
            store(stack.flows, left_offset + offset, left_flow)
        if not right_leaf:
            store(stack.flows, right_offset + offset, flow - left_flow)


@inlined
def _add_terminal_split(
    step: Step, point_count: int, stack: TraversalStack, sums: Floats, sums_offset: int, lanes: LaneCount
) -> None:
    """Add the value of a split between two leaves, and replace its C by G."""
    step_offset, _, _ = _get_flow_offsets(step, point_count, lanes)
    weight_offset, slope_offset = _get_factor_offsets(step, point_count)
    difference = step.left_value - step.right_value
    mean = step.right_value + step.left_fraction * difference
    target_offset = sums_offset + step.target * BLOCK_SIZE
    residual = _compute_branch_residual(step, difference, stack, lanes)
    total = splat(0.0, lanes)
    for point in range(point_count):
        offset = step_offset + point * get_lane_count(lanes)
        total = fma(load(stack.flows, offset, lanes), load_scalar(stack.factors, slope_offset + point), total)
        store(stack.flows, offset, fma(residual, load_scalar(stack.factors, weight_offset + point), mean))
    store(sums, target_offset, fma(residual, total, load(sums, target_offset, lanes)))


@inlined
def _propagate_up(
    step: Step, point_count: int, stack: TraversalStack, sums: Floats, sums_offset: int, lanes: LaneCount
) -> None:
    """Add the value of a split whose children have their G, and replace its C by G."""
    step_offset, left_offset, right_offset = _get_flow_offsets(step, point_count, lanes)
    weight_offset, slope_offset = _get_factor_offsets(step, point_count)
    left_fraction = step.left_fraction
    target_offset = sums_offset + step.target * BLOCK_SIZE
    # A leaf's G is its value at every point, so one vector with a stride of 0 suffices.
    left_stride = right_stride = get_lane_count(lanes)
    if step.left_leaf:
        store(stack.flows, left_offset, splat(step.left_value, lanes))
        left_stride = 0
    if step.right_leaf:
        store(stack.flows, right_offset, splat(step.right_value, lanes))
        right_stride = 0
    residual = _compute_branch_residual(step, 1.0, stack, lanes)
    total = splat(0.0, lanes)
    for point in range(point_count):
        offset = step_offset + point * get_lane_count(lanes)
        right_value = load(stack.flows, right_offset + point * right_stride, lanes)
        difference = load(stack.flows, left_offset + point * left_stride, lanes) - right_value
        flow = load(stack.flows, offset, lanes)
        total = fma(flow * difference, load_scalar(stack.factors, slope_offset + point), total)
        r = fma(residual, load_scalar(stack.factors, weight_offset + point), left_fraction)
        store(stack.flows, offset, fma(r, difference, right_value))
    store(sums, target_offset, fma(residual, total, load(sums, target_offset, lanes)))


@routine
def _add_pairs(
    step: Step,
    links: Array,
    point_count: int,
    rule: Quadrature,
    rule_offset: int,
    stack: TraversalStack,
    sums: Floats,
    sums_offset: int,
    lanes: LaneCount,
) -> None:
    """Add the step's term to each pair of its player with another on the path. The step must still hold C."""
    step_offset, left_offset, right_offset = _get_flow_offsets(step, point_count, lanes)
    _, slope_offset = _get_factor_offsets(step, point_count)
    terms_offset = stack.scratch_index * point_count * get_lane_count(lanes)
    ratios_offset = stack.scratch_index * ((point_count + POINT_PADDING) & -POINT_LANES)
    residual = _compute_branch_residual(step, 1.0, stack, lanes)
    failing_total = splat(0.0, lanes)
    for point in range(point_count):
        offset = point * get_lane_count(lanes)
        left_value = splat(step.left_value, lanes) if step.left_leaf else load(stack.flows, left_offset + offset, lanes)
        if step.right_leaf:
            difference = left_value - step.right_value
        else:
            difference = left_value - load(stack.flows, right_offset + offset, lanes)
        flow = load(stack.flows, step_offset + offset, lanes)
        term = flow * difference * residual * load_scalar(stack.factors, slope_offset + point)
        store(stack.flows, terms_offset + offset, term)
        failing_total = fma(term, 1 / (load_scalar(rule.points, rule_offset + point) - 1), failing_total)
    for rank in range(step.path_player_count):
        if rank == step.path_rank:
            continue
        link = links[np.uint64(step.first_link + rank)]
        for point in range(0, point_count, POINT_LANES):
            t = load(rule.points, rule_offset + point, POINT_LANES)
            ratios = (1.0 - link.cover_product) / fma(1.0 - t, link.cover_product, t)
            store(stack.factors, ratios_offset + point, ratios)
        passing_total = splat(0.0, lanes)
        for point in range(point_count):
            term = load(stack.flows, terms_offset + point * get_lane_count(lanes), lanes)
            passing_total = fma(term, load_scalar(stack.factors, ratios_offset + point), passing_total)
        target_offset = sums_offset + link.target * BLOCK_SIZE
        allowed_mask = load_scalar(stack.words, _WORDS_PER_NODE * link.stack_index + _ALLOWED)
        interaction = select(allowed_mask, passing_total, failing_total)
        store(sums, target_offset, load(sums, target_offset, lanes) + interaction)
