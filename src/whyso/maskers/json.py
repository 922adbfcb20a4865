"""The masker for JSON documents."""

from dataclasses import dataclass

from whyso.core.arrays import Bools, Ints
from whyso.core.errors import require_choice, require_count
from whyso.data.documents import Document, MaskedDocumentBatch, count_leaves
from whyso.games.game import Masked
from whyso.games.players import Players
from whyso.maskers.base import ItemMasker

_CELLS_PER_PART = 4  # estimates the memory of a rendered document, to size batches


@dataclass(frozen=True)
class Json(ItemMasker):
    """Makes a player of every field and every array item of a document. It is the default masker for a dict.

    A player is present only while all its ancestors are. The caller's document is never modified.

    Parameters
    ----------
    absent : {"omit", "null"}, default "omit"
        Whether an absent part is removed or replaced by None.
    depth : int, optional
        The depth at which parts are not split further. By default the whole document is split.

    Raises
    ------
    WhysoError
        If `absent` is unknown, or `depth` is not a positive integer.

    Examples
    --------
    >>> from whyso import maskers
    >>> maskers.Json().split({"name": "Ada", "tags": ["new"]}).players.names
    ['name', 'tags', 'tags[0]']
    """

    absent: str = "omit"
    depth: int | None = None

    def __post_init__(self) -> None:
        require_choice("absent", self.absent, ("omit", "null"))
        if self.depth is not None:
            require_count("depth", self.depth)

    @property
    def absence(self) -> str:
        """Either "omission" or "null"."""
        return "omission" if self.absent == "omit" else "null"

    def has_more_players(self, x: object, limit: int) -> bool:
        """Return whether `x` has more than `limit` leaves, without listing them."""
        return count_leaves(x, self.depth) > limit

    def split(self, x: object) -> Masked:
        """Return the parts of the document `x` as nested players, named by their JSON paths."""
        document = Document(x, self.depth)
        patterns = document.build_paths(use_wildcards=True)
        players = Players(document.build_paths(), document.nesting, patterns, document.values)

        def render(coalitions: Bools, draws: Ints) -> MaskedDocumentBatch:
            return MaskedDocumentBatch(document, coalitions, self.absent == "null")

        return Masked(players, render, key=str(len(document)).encode(), cell_count=_CELLS_PER_PART * len(document))
