"""Coalitions as packed bits: player i is bit `i % 8` of byte `i // 8`."""

import hashlib
from collections.abc import Sequence

import numpy as np

from whyso.core.arrays import Array, Bools, Ints

__all__ = ["mask_hash", "pack", "unpack"]

_WORD_BITS = 64
_MAX_FLAT_PACKED_PLAYERS = 256


def pack(mask: Sequence[int] | Array) -> bytes:
    """Pack a coalition into bytes, with player i in bit `i % 8` of byte `i // 8`.

    Parameters
    ----------
    mask : array-like of bool, shape (n_players,)
        True for each present player.

    Returns
    -------
    bytes
        `ceil(n_players / 8)` bytes. Unused bits are 0.

    Examples
    --------
    >>> from whyso.core.masks import pack
    >>> pack([True, False, True]).hex()
    '05'
    """
    return np.packbits(np.asarray(mask, bool), bitorder="little").tobytes()


def unpack(packed: bytes, players: int) -> Bools:
    """Convert the result of `pack` back to a coalition.

    Parameters
    ----------
    packed : bytes
        The packed coalition.
    players : int
        The number of players.

    Returns
    -------
    ndarray of bool, shape (players,)
        True for each present player.

    Examples
    --------
    >>> from whyso.core.masks import unpack
    >>> unpack(bytes([5]), players=3).tolist()
    [True, False, True]
    """
    packed_bytes = np.frombuffer(packed, np.uint8)
    return np.unpackbits(packed_bytes, count=players, bitorder="little").astype(bool)


def mask_hash(mask: Sequence[int] | Array) -> int:
    """Return a hash of a coalition that is the same in every process and on every machine.

    Parameters
    ----------
    mask : array-like of bool, shape (n_players,)
        True for each present player.

    Returns
    -------
    int
        The 8-byte BLAKE2b digest of `pack(mask)` followed by `n_players` as a uint32. Both are little-endian.

    Examples
    --------
    >>> from whyso.core.masks import mask_hash
    >>> mask_hash([True, False, True])
    12982467700360745685
    """
    return hash_bytes(pack(mask) + len(mask).to_bytes(4, "little"))


def hash_bytes(content: bytes) -> int:
    """Return the 8-byte BLAKE2b digest of `content` as a little-endian integer."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")


def pack_words(coalitions: Bools) -> Array:
    """Pack (coalitions, players) into zero-padded uint64 words, as (coalitions, words)."""
    coalition_count, player_count = coalitions.shape
    word_count = max(1, -(-player_count // _WORD_BITS))
    if player_count > _MAX_FLAT_PACKED_PLAYERS:
        packed_bytes = np.packbits(coalitions, axis=1, bitorder="little")
        padded_bytes = np.zeros((coalition_count, 8 * word_count), np.uint8)
        padded_bytes[:, : packed_bytes.shape[1]] = packed_bytes
        return padded_bytes.view("<u8")
    # NumPy packs one long row several times faster than many short ones.
    padded_bits = np.zeros((coalition_count, _WORD_BITS * word_count), bool)
    padded_bits[:, :player_count] = coalitions
    return np.packbits(padded_bits, bitorder="little").view("<u8").reshape(coalition_count, word_count)


def enumerate_coalitions(player_count: int, bitmasks: Ints | None = None) -> Bools:
    """Return the coalitions with the given `bitmasks`, or all of them in bitmask order, for up to 32 players."""
    if bitmasks is None:
        bitmasks = np.arange(1 << player_count)
    packed_bytes = bitmasks.astype("<u4").view(np.uint8)
    bits = np.unpackbits(packed_bytes, bitorder="little").view(bool)
    return bits.reshape(-1, 32)[:, :player_count]
