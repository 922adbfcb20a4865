"""A background's distinct patterns at every leaf, in flat arrays that can be copied to a device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Array, Floats, Ints
from whyso.core.jit import kernel
from whyso.trees.kernels.contributions import COEFFICIENT_SCALE
from whyso.trees.kernels.forest import Forest, TreeArrays
from whyso.trees.kernels.histogram import (
    BackgroundPart,
    BackgroundParts,
    PatternHistogram,
    PatternMemo,
    StepRange,
    allocate_histogram,
    count_patterns,
    start_next_range,
)
from whyso.trees.kernels.patterns import PatternStack, count_words

_SEGMENT_BYTES = 1 << 26


class LeafHistograms(NamedTuple):
    """Step `first_step + i` has the entries `offsets[i]` up to `offsets[i + 1]`.

    An entry has a weight, and a pattern at each child of the step: `patterns[entry, side]`, in words of 32 bits.
    """

    first_step: int
    offsets: Ints
    patterns: Array
    weights: Floats


def iterate_histograms(forest: Forest, background: BackgroundParts, word_count: int) -> Iterator[LeafHistograms]:
    """Yield segments of bounded size, which together cover each step once for each part of the background.

    Weights are divided by the background's total weight and by `COEFFICIENT_SCALE`.
    """
    trees = forest.steps, forest.splits, forest.sets
    entry_bytes = 8 + 2 * 4 * word_count  # a float64 weight, and uint32 words for two sides
    for part in background.iterate_parts():
        memo, histogram, _ = allocate_histogram(forest, 0, part.features.row_count)
        stack = PatternStack.from_forest(forest, 1)
        capacity = len(histogram.weights) + _SEGMENT_BYTES // entry_bytes
        step_range = StepRange(0, 0, 0)
        while step_range.stop < len(forest.steps):
            first_step = step_range.stop
            offsets = np.zeros(len(forest.steps) - first_step + 1, np.int64)
            patterns = np.zeros((capacity, 2, word_count), np.uint32)
            segment = LeafHistograms(first_step, offsets, patterns, np.empty(capacity))
            step_range = _fill_segment(trees, step_range, part, stack, memo, histogram, segment)
            offsets = offsets[: step_range.stop - first_step + 1]
            weights = segment.weights[: offsets[-1]] / (COEFFICIENT_SCALE * background.total_weight)
            yield LeafHistograms(first_step, offsets, patterns[: offsets[-1]], weights)


@kernel
def _fill_segment(
    trees: TreeArrays,
    step_range: StepRange,
    part: BackgroundPart,
    stack: PatternStack,
    memo: PatternMemo,
    histogram: PatternHistogram,
    segment: LeafHistograms,
) -> StepRange:
    """Append the ranges after `step_range` while the segment can hold the largest possible one, and return the last."""
    steps = trees[0]
    plane_size = len(histogram.weights)
    entry_count = 0
    while step_range.stop < len(steps) and entry_count + plane_size <= len(segment.weights):
        step_range = start_next_range(steps, step_range, part.features.row_count, memo, histogram)
        count_patterns(trees, step_range, part, stack, memo, histogram)
        for step_index in range(step_range.start, step_range.stop):
            position = step_index - step_range.start
            for source in range(histogram.entry_starts[position], histogram.entry_stops[position]):
                segment.weights[entry_count] = histogram.weights[source]
                for plane in range(2 * count_words(steps[step_index])):
                    segment.patterns[entry_count, plane & 1, plane >> 1] = histogram.bits[plane * plane_size + source]
                entry_count += 1
            segment.offsets[step_index - segment.first_step + 1] = entry_count
    return step_range
