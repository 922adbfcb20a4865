"""Values and interactions against a background, for the trees that have no tables.

Each leaf compares the row's pattern with the background's distinct patterns, by the coefficients that
`kernels/contributions.py` derives. Leaves are independent of each other, so the background's histograms can come in
segments of any size.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numba import cuda

from whyso.core.arrays import Array, Ints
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
    upload_array,
)
from whyso.trees.cuda.trace import CudaForest
from whyso.trees.kernels.contributions import compute_coefficients
from whyso.trees.kernels.forest import Forest
from whyso.trees.kernels.histogram import BackgroundParts
from whyso.trees.kernels.leaf_histograms import LeafHistograms, iterate_histograms

MAX_RESIDENT_BYTES = 1 << 30  # larger histograms are counted and copied again for each chunk
_WORD_BITS = 32
_SLOTS_PER_PASS = 16  # players whose gains a thread holds in registers


class BackgroundRoutine:
    """Compares each row with the background at every leaf."""

    def __init__(self, forest: Forest, cuda_forest: CudaForest, index: str, background: BackgroundParts) -> None:
        self.forest = forest
        self.cuda_forest = cuda_forest
        self.background = background
        self.word_count = round_capacity(-(-forest.max_player_count // _WORD_BITS))
        self.parents = upload_array(_find_parents(forest.steps))
        self.coefficients = upload_array(compute_coefficients(forest.max_player_count, index))
        self.kernel = compile_background_kernel(self.word_count, forest.links is not None)
        self.resident_segments = self._upload_if_small()

    def add_targets(self, chunk: Chunk, stream: Stream) -> None:
        """Launch the kernels that add these trees' share to the chunk's sums."""
        for segment in self.resident_segments or self._upload_segments():
            step_count = len(segment.offsets) - 1
            arguments = self.cuda_forest, self.parents, self.coefficients, segment, chunk
            launch_kernel(self.kernel, stream, chunk.row_count, step_count, *arguments)
            if not self.resident_segments:
                stream.synchronize()  # before the segment is freed

    def _upload_segments(self) -> Iterator[LeafHistograms]:
        for first_step, *arrays in iterate_histograms(self.forest, self.background, self.word_count):
            yield LeafHistograms(first_step, *map(upload_array, arrays))

    def _upload_if_small(self) -> list[LeafHistograms] | None:
        segments = []
        byte_count = 0
        for segment in self._upload_segments():
            segments.append(segment)
            byte_count += segment.offsets.nbytes + segment.patterns.nbytes + segment.weights.nbytes
            if byte_count > MAX_RESIDENT_BYTES:
                return None
        return segments


def _find_parents(steps: Array) -> Ints:
    """Return the index of each step's parent; 0 for a root."""
    parents = np.zeros(len(steps), np.uint32)
    left_parents = np.flatnonzero(~steps["left_leaf"])
    parents[left_parents + 1] = left_parents
    right_parents = np.flatnonzero(~steps["right_leaf"])
    left_sizes = np.where(steps["left_leaf"][right_parents], 0, steps["size"][right_parents + 1])
    parents[right_parents + 1 + left_sizes] = right_parents
    return parents


@lru_cache(MAX_KERNEL_VARIANTS)
def compile_background_kernel(word_count: int, has_links: bool) -> Any:
    """Return the kernel for patterns of `word_count` words. With `has_links`, it also adds interactions."""
    max_slots = word_count * _WORD_BITS

    @cuda_kernel
    def add_leaf_values(
        forest: CudaForest, parents: CudaArray, coefficients: CudaArray, segment: LeafHistograms, chunk: Chunk
    ) -> None:
        row = get_row_index()
        if row >= chunk.row_count:
            return
        features, sums = get_row_views(chunk, row)
        path_pattern = cuda.local.array(word_count, np.uint32)
        pattern = cuda.local.array(word_count, np.uint32)
        slot_steps = cuda.local.array(max_slots, np.uint32)  # the step at which each player joins the path
        gains = cuda.local.array(_SLOTS_PER_PASS, np.float64)

        start, stop = get_unit_range(len(segment.offsets) - 1)
        for position in range(start, stop):
            entries = np.uint32(segment.offsets[position]), np.uint32(segment.offsets[position + 1])
            if entries[0] == entries[1]:
                continue
            index = np.uint32(segment.first_step + position)
            step = forest.steps[index]
            _trace_ancestors(forest, parents, index, features, path_pattern, slot_steps)
            row_side = 0 if goes_left(forest.splits[index], forest.sets, features) else 1

            for side in range(2):
                leaf_value = step["right_value"] if side else step["left_value"]
                is_leaf = step["right_leaf"] if side else step["left_leaf"]
                if not is_leaf or leaf_value == 0.0:
                    continue
                for word in range(word_count):
                    pattern[word] = path_pattern[word]
                _set_bit(pattern, step["path_rank"], side != row_side)

                # A pivot of 0 gives the values. Any other gives that player's pairs with the players before it.
                slot_count = np.int32(step["path_player_count"])
                for pivot in range(slot_count if has_links else 1):
                    slot_stop = pivot if pivot else slot_count
                    for first_slot in range(0, slot_stop, _SLOTS_PER_PASS):
                        loss = _sum_coefficients(
                            segment, entries, side, pattern, pivot, first_slot, coefficients, gains
                        )
                        for lane in range(_SLOTS_PER_PASS):
                            slot = first_slot + lane
                            total = -loss if _get_bit(pattern, slot) else gains[lane]
                            if slot < slot_stop and total != 0.0:
                                target = _find_target(forest, slot_steps, pivot, slot)
                                add_to_target(sums, target, leaf_value * total)

    return add_leaf_values


@device_function
def _trace_ancestors(
    forest: CudaForest,
    parents: CudaArray,
    index: np.uint32,
    features: CudaArray,
    pattern: CudaArray,
    slot_steps: CudaArray,
) -> None:
    """Write the row's pattern on arrival at step `index`, and the topmost step of each player on that path."""
    for word in range(len(pattern)):
        pattern[word] = 0
    step = forest.steps[index]
    slot_steps[step["path_rank"]] = index
    while step["stack_index"]:
        is_left_child = step["stack_index"] & 1 == 0
        index = parents[index]
        step = forest.steps[index]
        slot_steps[step["path_rank"]] = index
        _set_bit(pattern, step["path_rank"], goes_left(forest.splits[index], forest.sets, features) != is_left_child)


@device_function
def _sum_coefficients(
    segment: LeafHistograms,
    entries: tuple[np.uint32, np.uint32],
    side: int,
    pattern: CudaArray,
    pivot: int,
    first_slot: int,
    coefficients: CudaArray,
    gains: CudaArray,
) -> float:
    """Write the gain of each slot from `first_slot` on, and return the loss of a slot that the row fails."""
    pivot_is_absent = _get_bit(pattern, pivot) if pivot else 0
    absent_count = -pivot_is_absent
    for word in range(len(pattern)):
        absent_count += int(cuda.popc(pattern[word]))
    row_coefficients = coefficients[absent_count]
    loss = 0.0
    for lane in range(len(gains)):
        gains[lane] = 0.0

    for entry in range(entries[0], entries[1]):
        conflicts = 0
        present_count = 0
        for word in range(len(pattern)):
            bits = segment.patterns[entry, side, word]
            conflicts |= int(bits & pattern[word])
            present_count += int(cuda.popc(bits))
        if conflicts:
            continue
        weight = segment.weights[entry]
        if pivot:
            pivot_is_present = int(segment.patterns[entry, side, pivot // _WORD_BITS]) >> pivot % _WORD_BITS & 1
            present_count -= pivot_is_present
            weight *= pivot_is_present - pivot_is_absent
        gain = weight * row_coefficients[np.uint32(present_count), 0]
        loss += weight * row_coefficients[np.uint32(present_count), 1]
        lane_bits = np.uint32(segment.patterns[entry, side, first_slot // _WORD_BITS] >> first_slot % _WORD_BITS)
        for lane in range(len(gains)):
            if lane_bits & 1 << lane:
                gains[lane] += gain
    return loss


@device_function
def _find_target(forest: CudaForest, slot_steps: CudaArray, pivot: int, slot: int) -> int:
    if pivot:
        first_link = forest.steps[slot_steps[pivot]]["first_link"]
        return int(forest.links[first_link + slot]["target"])
    return int(forest.steps[slot_steps[slot]]["target"])


# These two visit every word, because a variable index would move a short pattern out of its registers.
@device_function
def _set_bit(pattern: CudaArray, slot: int, is_set: bool) -> None:
    for word in range(len(pattern)):
        if is_set and slot // _WORD_BITS == word:
            pattern[word] |= np.uint32(1) << np.uint32(slot % _WORD_BITS)


@device_function
def _get_bit(pattern: CudaArray, slot: int) -> int:
    bit = 0
    for word in range(len(pattern)):
        if slot // _WORD_BITS == word:
            bit = int(pattern[word]) >> slot % _WORD_BITS & 1
    return bit
