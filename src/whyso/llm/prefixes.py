"""Sequences packed as a trie, so that a causal model reads what they share only once.

Each token attends to its ancestors and has its depth as its position, which is all that it would see in a plain pass.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Ints

_MIN_PACK_TOKENS = 512
_MIN_HIDDEN_SIZE = 1024  # a narrower model is not limited by arithmetic
# Attention costs as much as the rest of a layer at these multiples of the hidden size. An explicit mask is slower
# than a causal one, whose kernel skips half of the matrix.
_MASKED_PARITY, _CAUSAL_PARITY = 3, 12


class Pack(NamedTuple):
    """A trie in preorder. Token j is an ancestor of the tokens from j + 1 to `subtree_ends[j] - 1`.

    Sequence `members[i]` is the tokens at the indices `paths[i]`.
    """

    tokens: Ints
    positions: Ints
    subtree_ends: Ints
    members: list[int]
    paths: list[Ints]

    @classmethod
    def from_paths(cls, tokens: Ints, members: list[int], paths: list[Ints]) -> "Pack":
        """Return the pack of `paths`, which must be in the order of their last indices."""
        positions, subtree_ends = np.empty((2, len(tokens)), np.int64)
        for path in paths:
            positions[path] = np.arange(len(path))
            subtree_ends[path] = path[-1] + 1
        return cls(tokens, positions, subtree_ends, members, paths)

    def is_cheaper_than_plain(self, hidden_size: int) -> bool:
        """Compare token counts, each weighted by the cost of attention over its length."""
        hidden_size = max(hidden_size, _MIN_HIDDEN_SIZE)
        packed_cost = len(self.tokens) * (1 + len(self.tokens) / (_MASKED_PARITY * hidden_size))
        plain_cost = sum(len(path) * (1 + len(path) / (_CAUSAL_PARITY * hidden_size)) for path in self.paths)
        return packed_cost < plain_cost


def build_packs(sequences: Sequence[list[int]], hidden_size: int) -> Iterator[Pack]:
    """Pack `sequences` in sorted order, in which each shares the most with the one before it."""
    max_length = max(map(len, sequences))
    # Each pack reads a prefix again, and attention grows with the square of a pack. The root balances the two.
    balanced_tokens = int((_MASKED_PARITY * hidden_size * max_length / 2) ** 0.5)
    max_tokens = max(_MIN_PACK_TOKENS, 2 * max_length, balanced_tokens)
    segments: list[Ints] = []
    members: list[int] = []
    paths: list[Ints] = []
    token_count = 0
    previous = np.zeros(0, np.int64)
    for member in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence = np.array(sequences[member], np.int64)
        shared_count = _count_common_prefix(sequence, previous)
        if token_count + len(sequence) - shared_count > max_tokens:
            yield Pack.from_paths(np.concatenate(segments), members, paths)
            segments, members, paths = [], [], []
            token_count = shared_count = 0
        new_indices = np.arange(token_count, token_count + len(sequence) - shared_count)
        paths.append(np.append(paths[-1][:shared_count], new_indices) if shared_count else new_indices)
        segments.append(sequence[shared_count:])
        members.append(member)
        token_count += len(new_indices)
        previous = sequence
    yield Pack.from_paths(np.concatenate(segments), members, paths)


def _count_common_prefix(first: Ints, second: Ints) -> int:
    length = min(len(first), len(second))
    is_equal = np.append(first[:length] == second[:length], False)
    return int(np.argmin(is_equal))


def build_probe(sequence: list[int], tail_length: int, token_count: int) -> Pack:
    """Return a pack of `token_count` tokens, in which random ones separate `sequence` from its last `tail_length`.

    That is the worst case for a model that ignores the mask or the positions.
    """
    prefix_length = len(sequence) - tail_length
    decoys = np.random.default_rng(0).integers(max(sequence) + 1, size=token_count - len(sequence))
    tokens = np.concatenate([sequence[:prefix_length], decoys, sequence[prefix_length:]]).astype(np.int64)
    path = np.concatenate([np.arange(prefix_length), np.arange(token_count - tail_length, token_count)])
    positions = np.full(token_count, prefix_length)
    subtree_ends = np.arange(1, token_count + 1)
    positions[path] = np.arange(len(sequence))
    subtree_ends[path] = token_count
    return Pack(tokens, positions, subtree_ends, [0], [path])
