"""The masker that delegates to a user's function."""

from collections.abc import Callable, Iterable
from typing import Any

from whyso.core.arrays import Bools, Ints
from whyso.games.game import Masked


class Callback:
    """Builds the masked inputs with a function.

    Parameters
    ----------
    render : callable
        `render(x, coalitions)` returns a batch with one model input for each row of `coalitions`, a boolean array of
        shape (n_coalitions, n_players). For a table, `x` is one row and the players are its columns.
    players : callable, optional
        For an input that is not a table, `players(x)` returns the number of players or their names.

    Examples
    --------
    >>> import numpy as np
    >>> import whyso
    >>> masker = whyso.maskers.Callback(lambda row, present: np.where(present, row, row / 2))
    >>> explainer = whyso.Explainer(lambda X: X.sum(axis=1), masker=masker)
    >>> explainer.attribute(np.array([[2.0, 5.0]])).values.ravel().round(6).tolist()
    [1.0, 2.5]
    """

    absence = "custom"

    def __init__(
        self, render: Callable[[Any, Bools], object], players: Callable[[Any], int | Iterable[object]] | None = None
    ) -> None:
        self.render = render
        self.players = players

    def split(self, x: Any) -> Masked:
        """Return the players of `x`, and the function that renders their coalitions."""

        def render(coalitions: Bools, draws: Ints) -> object:
            return self.render(x, coalitions.copy())  # the user's function may modify its argument

        players = self.players(x) if self.players else x.shape[1]
        return Masked(players, render)
