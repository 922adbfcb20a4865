"""A vectorized, size-bounded cache whose keys are rows of uint64 words, such as packed coalitions."""

from collections.abc import Callable

import numpy as np

from whyso.core.arrays import Array, Bools, Floats, Ints

_MAX_BYTES = 1 << 23
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
_HASH_SHIFT = np.uint64(29)
_INDEX_BITS = np.uint64((1 << 24) - 1)
_HASH_BITS = ~_INDEX_BITS
_NOT_CACHED = -1


class CoalitionCache:
    """Maps keys of `key_width` words to `output_count` floats. It is cleared when it exceeds `_MAX_BYTES`.

    Keys and values are appended to arrays of slots. `_entries` is a sorted array with one word per slot, which has
    the key's hash in its high bits and the slot index in its low bits. A hash collision only causes a cache miss.
    """

    def __init__(self, key_width: int, output_count: int) -> None:
        self._entries = np.zeros(0, np.uint64)
        self._keys = np.empty(1, f"V{8 * key_width}")  # as opaque bytes, which compare in one operation
        self._values = np.empty((1, output_count))
        self._bytes_per_slot = 8 * (1 + key_width + output_count)

    def get_or_compute(self, key_words: Array, compute: Callable[[Ints], Floats]) -> Floats:
        """Return the value of each row of `key_words`.

        `compute` receives the increasing row indices of the distinct keys that are not cached.
        """
        if len(self._entries) * self._bytes_per_slot > _MAX_BYTES:
            self._entries = self._entries[:0]
        keys = key_words.view(self._keys.dtype).ravel()
        # `hashes`, `slots` and `is_first` are in the sorted order.
        order, hashes = _sort_by_hash(key_words)
        slots = self._find_slots(keys, order, hashes)
        is_first = _mark_first_occurrences(keys, order, hashes)

        misses = np.flatnonzero(is_first & (slots == _NOT_CACHED))
        if len(misses):
            slots[misses] = self._insert_keys(keys, order[misses], hashes[misses], compute)

        row_to_slot = np.empty(len(keys), np.intp)
        row_to_slot[order] = slots[is_first][np.cumsum(is_first) - 1]
        return self._values.take(row_to_slot, axis=0)

    def _find_slots(self, keys: Array, order: Ints, hashes: Array) -> Ints:
        """Return the slot of each of `keys[order]`, or `_NOT_CACHED`."""
        slots = np.full(len(keys), _NOT_CACHED)
        if len(self._entries):
            nearest_entries = self._entries.take(np.searchsorted(self._entries, hashes), mode="clip")
            hash_matches = np.flatnonzero((nearest_entries & _HASH_BITS) == hashes)
            candidate_slots = (nearest_entries[hash_matches] & _INDEX_BITS).view(np.int64)
            is_equal = self._keys[candidate_slots] == keys[order[hash_matches]]
            slots[hash_matches] = np.where(is_equal, candidate_slots, _NOT_CACHED)
        return slots

    def _insert_keys(self, keys: Array, rows: Ints, hashes: Array, compute: Callable[[Ints], Floats]) -> Ints:
        """Compute and store the values of `keys[rows]`, in increasing row order. Return the slot of each."""
        is_inserted = np.zeros(len(keys), bool)
        is_inserted[rows] = True
        start = len(self._entries)
        stop = start + len(rows)
        if stop > len(self._keys):
            self._keys = _grow_array(self._keys, 2 * stop)
            self._values = _grow_array(self._values, 2 * stop)
        self._values[start:stop] = compute(np.flatnonzero(is_inserted))
        self._keys[start:stop] = keys[is_inserted]
        slots: Ints = start + np.cumsum(is_inserted)[rows] - 1
        new_entries = hashes | slots.view(np.uint64)
        # The stable sort merges two sorted runs in linear time.
        self._entries = np.sort(np.append(self._entries, new_entries), kind="stable")
        return slots


def _sort_by_hash(key_words: Array) -> tuple[Ints, Array]:
    """Return the order that sorts the rows by their hashes, and the sorted hashes."""
    hashes = np.zeros(len(key_words), np.uint64)
    for column in key_words.T:
        hashes = (hashes ^ (hashes >> _HASH_SHIFT) ^ column) * _HASH_MULTIPLIER
    # Sorting words that contain the row index is faster than `argsort`.
    entries = np.sort((hashes & _HASH_BITS) | np.arange(len(key_words), dtype=np.uint64))
    return (entries & _INDEX_BITS).view(np.int64), entries & _HASH_BITS


def _mark_first_occurrences(keys: Array, order: Ints, hashes: Array) -> Bools:
    """Return whether each of `keys[order]` differs from its predecessor."""
    repeated_hashes = np.flatnonzero(hashes[1:] == hashes[:-1]) + 1
    is_first = np.ones(len(keys), bool)
    is_first[repeated_hashes] = keys[order[repeated_hashes]] != keys[order[repeated_hashes - 1]]
    return is_first


def _grow_array(array: Array, length: int) -> Array:
    grown_array = np.empty((length, *array.shape[1:]), array.dtype)
    grown_array[: len(array)] = array
    return grown_array
