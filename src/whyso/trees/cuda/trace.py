"""Follows each row's own path through the trees, for its prediction and for Saabas's values."""

from typing import NamedTuple

import numpy as np

from whyso.trees.cuda.blocks import Chunk, add_to_target, get_row_views, goes_left
from whyso.trees.cuda.jit import (
    CudaArray,
    Stream,
    cuda_kernel,
    get_row_index,
    get_unit_range,
    launch_kernel,
    upload_array,
)
from whyso.trees.kernels.forest import Forest
from whyso.trees.kernels.links import LINK


class CudaForest(NamedTuple):
    """The arrays of a `Forest`."""

    roots: CudaArray
    steps: CudaArray
    splits: CudaArray
    sets: CudaArray
    links: CudaArray

    @classmethod
    def from_forest(cls, forest: Forest) -> "CudaForest":
        """Copy `forest` to the device."""
        links = np.zeros(0, LINK) if forest.links is None else forest.links
        return cls(*map(upload_array, (forest.roots, forest.steps, forest.splits, forest.sets, links)))


class TraceRoutine:
    """Follows one path for each row and tree."""

    def __init__(self, forest: CudaForest, adds_saabas_values: bool) -> None:
        self.forest = forest
        self.adds_saabas_values = adds_saabas_values

    def add_targets(self, chunk: Chunk, stream: Stream) -> None:
        """Launch the kernels that add these trees' share to the chunk's sums."""
        tree_count = len(self.forest.roots)
        launch_kernel(trace_rows, stream, chunk.row_count, tree_count, self.forest, self.adds_saabas_values, chunk)


@cuda_kernel
def trace_rows(forest: CudaForest, adds_saabas_values: bool, chunk: Chunk) -> None:
    """Add each tree's leaf to the prediction, and optionally the change in the mean at each split to its player."""
    row = get_row_index()
    if row >= chunk.row_count:
        return
    features, sums = get_row_views(chunk, row)
    start, stop = get_unit_range(len(forest.roots))
    for tree in range(start, stop):
        index = forest.roots[tree]
        while True:
            step = forest.steps[index]
            is_left = goes_left(forest.splits[index], forest.sets, features)
            if adds_saabas_values:
                residual = (1.0 if is_left else 0.0) - step["left_fraction"]
                add_to_target(sums, step["target"], residual * (step["left_value"] - step["right_value"]))
            is_leaf = step["left_leaf"] if is_left else step["right_leaf"]
            if is_leaf:
                leaf_value = step["left_value"] if is_left else step["right_value"]
                add_to_target(sums, step["output"], leaf_value)
                break
            index += 1
            if not is_left and not step["left_leaf"]:
                index += forest.steps[index]["size"]  # skips the left subtree
