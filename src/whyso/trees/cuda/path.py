"""Path-dependent values and interactions, by the quadrature that `kernels/path.py` derives.

All threads of a warp visit the same split at the same time. The C that flows down, or the G that comes up, stays in
registers. Only a split with a split below it uses the stack.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numba import cuda

from whyso.trees.cuda.blocks import Chunk, add_to_target, get_row_views, goes_left
from whyso.trees.cuda.jit import (
    MAX_KERNEL_VARIANTS,
    CudaArray,
    Stream,
    cuda_kernel,
    device_function,
    get_row_index,
    get_unit_range,
    launch_kernel,
    round_capacity,
)
from whyso.trees.cuda.trace import CudaForest
from whyso.trees.kernels.forest import Forest
from whyso.trees.kernels.quadrature import compute_gauss_legendre

_MAX_POINTS = 6  # of one pass; values are linear in the points, so more points take more passes
_MAX_STACK_POINTS = 256  # depth times points; CUDA reserves a stack for every thread that the device can hold
_LEFT, _RIGHT, _NEITHER = range(3)  # a row takes neither branch if it failed an earlier split on the same player
_BRANCH_BITS = 2  # a stack frame is a step's index, and then the row's branch in this many bits
_BRANCH_MASK = (1 << _BRANCH_BITS) - 1


class PathRoutine:
    """Traverses every tree, in one pass for each group of quadrature points."""

    def __init__(self, forest: Forest, cuda_forest: CudaForest, index: str) -> None:
        total_points = 1 if index == "banzhaf" else (forest.max_player_count + 1) // 2
        max_depth = round_capacity(forest.stack_size // 2)
        max_points = min(max(_MAX_STACK_POINTS // max_depth, 1), _MAX_POINTS)
        pass_count = -(-total_points // max_points)
        point_count = -(-total_points // pass_count)
        rule = compute_gauss_legendre(point_count * pass_count)
        passes = rule[:, : point_count * pass_count].reshape(2, pass_count, point_count).swapaxes(0, 1)
        self.passes = [tuple(map(tuple, quadrature.tolist())) for quadrature in passes]
        self.forest = cuda_forest
        self.kernel = compile_path_kernel(point_count, max_depth, forest.links is not None)

    def add_targets(self, chunk: Chunk, stream: Stream) -> None:
        """Launch the kernels that add these trees' left_fraction to the chunk's sums."""
        tree_count = len(self.forest.roots)
        for points, weights in self.passes:
            launch_kernel(self.kernel, stream, chunk.row_count, tree_count, self.forest, points, weights, chunk)


@lru_cache(MAX_KERNEL_VARIANTS)
def compile_path_kernel(point_count: int, max_depth: int, has_links: bool) -> Any:
    """Return the kernel for one pass over `point_count` points. With `has_links`, it also adds interactions."""

    @cuda_kernel
    def add_path_values(forest: CudaForest, points: Any, weights: Any, chunk: Chunk) -> None:
        row = get_row_index()
        if row >= chunk.row_count:
            return
        features, sums = get_row_views(chunk, row)
        flow = cuda.local.array(point_count, np.float64)
        terms = cuda.local.array(point_count, np.float64)
        inverses = cuda.local.array(point_count, np.float64)
        frames = cuda.local.array(max_depth, np.uint32)
        saved_slopes = cuda.local.array((max_depth, point_count), np.float64)  # w C dr/dt, without the residual
        saved_flows = cuda.local.array((max_depth, point_count), np.float64)  # C(right), and later G(left)

        start, stop = get_unit_range(len(forest.roots))
        for tree in range(start, stop):
            index = np.uint32(forest.roots[tree])
            for point in range(point_count):
                flow[point] = 1.0
            while True:
                step = forest.steps[index]
                stack_index = np.uint32(step["stack_index"])
                depth = np.uint32(stack_index >> 1)
                left_fraction = step["left_fraction"]
                cover_product = step["cover_product"]
                branch = _LEFT if goes_left(forest.splits[index], forest.sets, features) else _RIGHT
                if step["previous_stack_index"] and not _has_taken(frames, step["previous_stack_index"]):
                    branch = _NEITHER
                residual = _compute_residual(branch, left_fraction)
                _compute_inverses(cover_product, points, inverses)

                if step["size"] > 1:  # descend
                    frames[depth] = (index << _BRANCH_BITS) | branch
                    for point in range(point_count):
                        inverse = inverses[point]
                        saved_slopes[depth, point] = flow[point] * (weights[point] * cover_product * inverse * inverse)
                        left_flow = flow[point] * (left_fraction + residual * points[point] * inverse)
                        saved_flows[depth, point] = flow[point] - left_flow
                        flow[point] = left_flow
                    if step["left_leaf"]:
                        for point in range(point_count):
                            flow[point] = saved_flows[depth, point]
                            saved_flows[depth, point] = step["left_value"]
                    index = np.uint32(index + 1)
                    continue

                # Both children are leaves.
                difference = step["left_value"] - step["right_value"]
                mean = step["right_value"] + left_fraction * difference
                for point in range(point_count):
                    inverse = inverses[point]
                    terms[point] = flow[point] * weights[point] * inverse * inverse
                    flow[point] = mean + residual * difference * points[point] * inverse
                _add_terms(
                    step, terms, residual * difference * cover_product, points, frames, forest.links, has_links, sums
                )

                while stack_index:  # ascend until a right subtree remains
                    depth = np.uint32(depth - 1)
                    frame = frames[depth]
                    step = forest.steps[np.uint32(frame >> _BRANCH_BITS)]
                    is_left_child = stack_index & 1 == 0
                    if is_left_child:
                        for point in range(point_count):
                            flow[point], saved_flows[depth, point] = saved_flows[depth, point], flow[point]
                        if not step["right_leaf"]:
                            break
                        for point in range(point_count):
                            flow[point] = step["right_value"]
                    left_fraction = step["left_fraction"]
                    residual = _compute_residual(frame & _BRANCH_MASK, left_fraction)
                    _compute_inverses(step["cover_product"], points, inverses)
                    for point in range(point_count):
                        difference = saved_flows[depth, point] - flow[point]
                        terms[point] = saved_slopes[depth, point] * difference
                        flow[point] += difference * (left_fraction + residual * points[point] * inverses[point])
                    stack_index = np.uint32(step["stack_index"])
                    _add_terms(step, terms, residual, points, frames, forest.links, has_links, sums)
                if not stack_index:
                    break
                index = np.uint32(index + 1)

    return add_path_values


@device_function
def _has_taken(frames: CudaArray, stack_index: int) -> bool:
    """Return whether the row passes the split just above `stack_index`, and all earlier splits on that player."""
    parent_frame = frames[np.uint32((stack_index >> 1) - 1)]
    return bool(parent_frame & _BRANCH_MASK == stack_index & 1)


@device_function
def _compute_residual(branch: int, left_fraction: float) -> float:
    right_residual = -left_fraction if branch == _RIGHT else 0.0
    return 1.0 - left_fraction if branch == _LEFT else right_residual


@device_function
def _compute_inverses(cover_product: float, points: Any, inverses: CudaArray) -> None:
    """Write `1 / (b (1 - t) + t)` for each point. It is 1 at a player's first split, which spares the divisions."""
    for point in range(len(points)):
        inverses[point] = 1.0
    if cover_product != 1.0:
        for point in range(len(points)):
            inverses[point] = 1.0 / (cover_product + (1.0 - cover_product) * points[point])


@device_function
def _add_terms(
    step: Any,
    terms: CudaArray,
    factor: float,
    points: Any,
    frames: CudaArray,
    links: CudaArray,
    has_links: bool,
    sums: CudaArray,
) -> None:
    """Add `factor` times the terms to the step's player, and to its pair with each other player on the path."""
    total = 0.0
    for point in range(len(points)):
        total += terms[point]
    add_to_target(sums, step["target"], factor * total)
    if not has_links:
        return
    failing_total = 0.0
    for point in range(len(points)):
        failing_total += terms[point] / (points[point] - 1.0)
    for path_rank in range(step["path_player_count"]):
        if path_rank == step["path_rank"]:
            continue
        link = links[step["first_link"] + path_rank]
        cover_product = link["cover_product"]
        passing_total = 0.0
        for point in range(len(points)):
            passing_total += terms[point] / (cover_product + (1.0 - cover_product) * points[point])
        total = passing_total * (1.0 - cover_product) if _has_taken(frames, link["stack_index"]) else failing_total
        add_to_target(sums, link["target"], factor * total)
