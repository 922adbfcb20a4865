"""The masker for token ids."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from whyso.core.arrays import Bools, Ints
from whyso.core.errors import WhysoError
from whyso.data.tensors import as_array
from whyso.games.game import Masked
from whyso.maskers.base import ItemMasker
from whyso.maskers.passages import require_player_count


@dataclass(frozen=True)
class Tokens(ItemMasker):
    """Makes a player of each id in a one-dimensional array of token ids.

    A matrix of ids is a batch with one sequence per row, and gives one result. Its players are the positions, and one
    that holds a special id has the value 0.

    Parameters
    ----------
    pad : int, optional
        The id that replaces an absent token, in which case the model receives a matrix of ids. By default absent
        tokens are deleted, and the model receives a list of arrays.
    special : collection of int, default ()
        The ids that are always present.

    Examples
    --------
    >>> from whyso import maskers
    >>> list(maskers.Tokens(pad=0, special=[101]).split([101, 7, 9]).players.names)
    ['7 at 1', '9 at 2']
    """

    pad: int | None = None
    special: Collection[int] = ()

    @property
    def absence(self) -> str:
        """Either "deletion" or "padding"."""
        return "deletion" if self.pad is None else "padding"

    def has_more_players(self, x: ArrayLike, limit: int) -> bool:
        """Return whether `x` has more than `limit` ids that are not special."""
        return int(self._find_maskable_ids(_convert_ids(x)).sum()) > limit

    def split(self, x: ArrayLike) -> Masked:
        """Return the ids in `x` that are not special as players, or all positions if `x` is one row of a batch."""
        array = _convert_ids(x)
        ids = array.ravel()
        is_maskable = self._find_maskable_ids(ids)
        is_batch_row = array.ndim == 2
        indices = np.arange(len(ids)) if is_batch_row else np.flatnonzero(is_maskable)
        require_player_count(len(indices))

        def render(coalitions: Bools, draws: Ints) -> Ints | list[Ints]:
            present = np.ones((len(coalitions), len(ids)), bool)
            present[:, indices] = coalitions
            present[:, ~is_maskable] = True
            return [ids[mask] for mask in present] if self.pad is None else np.where(present, ids, self.pad)

        names = [f"{ids[index]} at {index}" for index in indices]
        key = ids.astype(np.int64).tobytes()
        if not is_batch_row:
            return Masked(names, render, key=key)
        is_live = is_maskable & (ids != self.pad)
        return Masked(names, render, live=is_live[None], key=key)

    def _find_maskable_ids(self, ids: Ints) -> Bools:
        return ~np.isin(ids, list(self.special))


def _convert_ids(x: object) -> Ints:
    """Return `x` as integers of shape (tokens,) or (1, tokens)."""
    hint = "Pass a batch as one integer matrix, or sequences of different lengths to attribute_each."
    try:
        ids = as_array(x)
    except ValueError:
        raise WhysoError(f"Token ids must be one array of whole numbers; got several lengths. {hint}") from None
    if not ids.ndim or ids.shape[:-1] not in ((), (1,)) or ids.dtype.kind not in "iu":
        raise WhysoError(f"Token ids must be one array of whole numbers; got {ids.dtype} of shape {ids.shape}. {hint}")
    return ids
