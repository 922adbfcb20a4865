"""The base classes of the built-in maskers. A user's masker needs neither: only `absence` and `split`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from whyso.core.arrays import Bools, Ints
from whyso.data.columns import Columns
from whyso.data.mixing import mix_rows
from whyso.data.tables import Table
from whyso.games.game import Masked

# `mix_rows` builds a batch immediately, and `Mixture` on demand.
Mixer = Callable[[Table, Table, Bools, Ints], object]
# Returns a masked row, and the columns that are its players, or None if all are.
RowSplitter = Callable[[Table], tuple[Masked, Ints | None]]


class ItemMasker(ABC):
    """A masker for one input that is not a table: a text, a conversation, token ids, an image or a document."""

    players: ClassVar[None] = None  # unlike `Callback`, it needs no function that names the players

    @property
    @abstractmethod
    def absence(self) -> str:
        """A word for what happens to absent players, which results record."""

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes that the masker adds to each result."""
        return ()

    @abstractmethod
    def split(self, x: Any) -> Masked:
        """Split one input into players.

        Parameters
        ----------
        x : object
            The input, of the type that the masker supports.

        Returns
        -------
        Masked
            The players, and the function that renders coalitions as model inputs.

        Raises
        ------
        WhysoError
            If `x` has another type, or exceeds a limit.
        """

    def has_more_players(self, x: Any, limit: int) -> bool:
        """Return whether `x` is known, without calling `split`, to have more than `limit` players."""
        return False


class TableMasker(ABC):
    """A masker for the rows of a table, whose columns are the players."""

    absence: ClassVar[str]

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes that the masker adds to each result."""
        return ()

    @abstractmethod
    def bind_columns(self, columns: Columns, mixer: Mixer = mix_rows) -> RowSplitter:
        """Return the function that masks one row with these `columns`, and builds its batches with `mixer`."""
