"""A flat, mutable mask over the parts of one input."""

import numpy as np
from numpy.typing import ArrayLike

from whyso import maskers
from whyso.core.arrays import Bools, Ints
from whyso.core.errors import WhysoError
from whyso.data.batches import to_native
from whyso.data.documents import get_container_type
from whyso.games.game import Masker
from whyso.games.players import Players
from whyso.maskers.base import TableMasker
from whyso.requests import PlayerSelection


class MaskView:
    """One boolean for each part of an input, in depth-first order. All parts start as present.

    `view[parts]` reads and `view[parts] = value` writes the entries of `mask`, by name, path pattern or index.

    Parameters
    ----------
    x : object
        A JSON document, a text, or one input of `masker`. It is never modified.
    masker : masker, optional
        Defaults to `maskers.Text()` for a str, and to `maskers.Json()` for a dict or a list.

    Attributes
    ----------
    names : list of str
        The name of each part, such as `lines[1].n`. They are the `players` of a reason with the same masker.
    patterns : list of str
        The pattern of each part, such as `lines[*].n`.
    parents : ndarray of shape (n_parts,)
        The index of each part's parent, or -1 at the top level.
    depths : ndarray of shape (n_parts,)
        Each part's number of ancestors.

    Raises
    ------
    WhysoError
        If `x` has no default masker, or `masker` is for tables or has several draws.

    Examples
    --------
    >>> from whyso.pruning import MaskView
    >>> view = MaskView({"id": 7, "tags": ["new", "sale"]})
    >>> view.names
    ['id', 'tags', 'tags[0]', 'tags[1]']
    >>> view["tags[0]"] = False
    >>> view.render_input()
    {'id': 7, 'tags': ['sale']}
    """

    def __init__(self, x: object, masker: Masker | None = None) -> None:
        if isinstance(masker, TableMasker):
            raise WhysoError(f"masker must split one input that is not a table; got {type(masker).__name__}.")
        self.masked = (masker or _select_default_masker(x)).split(x)
        draw_count = len(self.masked.weights)
        if draw_count != 1:
            raise WhysoError(f"masker must render each mask as 1 input; got {draw_count} draws.")
        self._players: Players = self.masked.players
        part_count = len(self._players)
        nesting = self._players.nesting
        self.names = list(self._players.names)
        self.patterns = list(self._players.patterns_or_names)
        self.parents: Ints = nesting.parents.copy() if nesting else np.full(part_count, -1)
        self.depths: Ints = nesting.depths.copy() if nesting else np.zeros(part_count, np.intp)
        self._mask = np.ones(part_count, bool)

    def __len__(self) -> int:
        return len(self._mask)

    def __repr__(self) -> str:
        return f"MaskView({np.count_nonzero(self.reachable):,} of {len(self):,} parts)"

    def __getitem__(self, parts: PlayerSelection) -> Bools:
        return self._mask[self.find_indices(parts)]

    def __setitem__(self, parts: PlayerSelection, value: ArrayLike) -> None:
        self._mask[self.find_indices(parts)] = value

    @property
    def mask(self) -> Bools:
        """The writable mask, of shape (n_parts,). An assignment copies into the same array."""
        return self._mask

    @mask.setter
    def mask(self, mask: ArrayLike) -> None:
        self._mask[:] = self._validate_masks(mask, "mask", axis_count=1)

    @property
    def reachable(self) -> Bools:
        """A copy of `mask` without the parts that have an absent ancestor. These parts are in the rendered input."""
        nesting = self._players.nesting
        return nesting.find_reachable(self._mask) if nesting else self._mask.copy()

    def find_indices(self, parts: PlayerSelection) -> Ints:
        """Return the indices of `parts`.

        Parameters
        ----------
        parts : str, int, sequence of these, or array-like of bool of shape (n_parts,)
            Names, patterns or indices, or a mask.

        Returns
        -------
        ndarray of int
            The indices, in the order of `parts`.

        Raises
        ------
        WhysoError
            If a part is unknown, or a mask has another shape.
        """
        if isinstance(parts, list | tuple | np.ndarray) and np.asarray(parts).dtype == bool:
            return np.flatnonzero(self._validate_masks(parts, "parts", axis_count=1))
        return self._players.find_indices(parts, "parts")

    def render_input(self) -> object:
        """Return the input with only the `reachable` parts."""
        return self.render_inputs(self._mask[None])[0]

    def render_inputs(self, masks: ArrayLike) -> list[object]:
        """Return one input for each of `masks`, without changing `mask`.

        Parameters
        ----------
        masks : array-like of bool, shape (n_masks, n_parts)
            True for each present part.

        Returns
        -------
        list
            The masked inputs.

        Raises
        ------
        WhysoError
            If `masks` has another shape or dtype.
        """
        coalitions = self._validate_masks(masks, "masks", axis_count=2)
        return list(to_native(self.masked.render(coalitions, np.zeros(len(coalitions), np.intp))))

    def _validate_masks(self, masks: ArrayLike, argument_name: str, axis_count: int) -> Bools:
        array = np.asarray(masks)
        if array.dtype != bool or array.ndim != axis_count or array.shape[-1] != len(self):
            expected_shape = f"({len(self)},)" if axis_count == 1 else f"(count, {len(self)})"
            raise WhysoError(
                f"{argument_name} must be booleans of shape {expected_shape}; got {array.dtype} of shape {array.shape}."
            )
        return array


def _select_default_masker(x: object) -> Masker:
    if isinstance(x, str):
        return maskers.Text()
    if get_container_type(x):
        return maskers.Json()
    raise WhysoError(f"x must be a dict, a list or a str unless masker= is passed; got a {type(x).__name__}.")
