"""The base class of reasons and contrasts, which both select a subset of the players."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal

from whyso.core.arrays import Bools
from whyso.core.formatting import format_count, format_value
from whyso.games.players import Players
from whyso.results.base import Result
from whyso.results.conditions import Interval
from whyso.results.description import Description, format_omitted_count

Minimality = Literal["smallest", "subset-minimal", "irreducible", "unproven"]
Guarantee = Literal["every input", "masked input"]

_MAX_PRINTED_LINES = 25
_MAX_LINE_WIDTH = 110
_MAX_ESCAPE_LENGTH = 10  # of one character, as in \U0010ffff


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Result):
    """A subset of one input's players, with the guarantees that hold for it.

    Attributes
    ----------
    parts : Players
        All players of the input.
    mask : ndarray of shape (n_players,)
        True for the selected players.
    minimality : {"smallest", "subset-minimal", "irreducible", "unproven"}
        Whether no smaller selection exists, no proper subset suffices, no single player can be removed, or none of
        these is known.
    holds_for : {"every input", "masked input"}
        Whether the result is proved, or was observed on the masked input.
    prediction : class label, float or None
        The prediction for the input. None if the caller supplied a custom test.
    interval : Interval or None
        For a regression, the range in which the prediction counts as unchanged.
    evaluations : int
        The number of inputs that the model evaluated.
    notes : tuple of str
        Caveats about the result.
    """

    parts: Players
    mask: Bools
    minimality: Minimality
    holds_for: Guarantee
    prediction: Any
    interval: Interval | None = None
    evaluations: int = 0
    notes: tuple[str, ...] = ()

    @property
    def players(self) -> list[str]:
        """The names of all players."""
        return list(self.parts.names)

    @property
    def names(self) -> list[str]:
        """The names of the selected players."""
        return list(compress(self.parts.names, self.mask))

    @property
    def proved(self) -> bool:
        """Whether the result holds for every input."""
        return self.holds_for == "every input"

    def _format_prediction(self) -> str:
        if self.interval is not None:
            return str(self.interval)
        return "within the test" if self.prediction is None else format_value(self.prediction)

    def _format_search_effort(self) -> str:
        return f"Seen on the masked input, after {format_count(self.evaluations, 'model input')}."

    def _assemble_description(self, headline: str, lines: Sequence[str], sentences: Sequence[str]) -> Description:
        """Return a description with escaped `lines`, whose closing text is `sentences` followed by the notes."""
        if self.proved:
            # A truncated rule would be false, so nothing is omitted.
            printed_lines = [format_value(line, len(line) * _MAX_ESCAPE_LENGTH) for line in lines]
        else:
            printed_lines = [format_value(line, _MAX_LINE_WIDTH) for line in lines[:_MAX_PRINTED_LINES]]
            if len(lines) > _MAX_PRINTED_LINES:
                printed_lines.append(format_omitted_count(len(lines) - _MAX_PRINTED_LINES))
        return Description(headline, printed_lines, " ".join((*sentences, *self.notes)))
