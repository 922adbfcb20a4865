"""Cooperative games, and the masked inputs that usually define them."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from whyso.core.arrays import Bools, Floats, Ints
from whyso.data.batches import to_native
from whyso.data.membership import expand_coalitions
from whyso.data.mixing import MixtureRenderer
from whyso.games.players import Players
from whyso.models.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Masked:
    """One input, split into players, as a masker's `split` method returns it.

    Absent players may be filled in several ways, called draws, such as one per background row. The value of a
    coalition is the weighted mean of the model's outputs over the draws.

    Parameters
    ----------
    players : int or sequence of str
        The number of players, or their names.
    render : callable
        `render(coalitions, draws)` returns a batch with one model input per coalition. `coalitions` is a bool array
        of shape (n_coalitions, n_players), and `draws` has the draw index of each.
    weights : ndarray of shape (n_draws,), default [1.0]
        The weights of the draws, which sum to 1.

    Attributes
    ----------
    live : ndarray of bool, shape (n_draws, n_players), or None
        False where the presence of a player does not change the model input.
    key : bytes
        Identifies the input, and seeds its sampling.
    shared_cache : dict or None
        A cache that is common to all inputs whose empty coalitions render identically.
    cell_count : int
        The number of cells in a rendered input, if that far exceeds the number of players.
    max_inputs : int or None
        The default limit on model inputs, if rendering is expensive.
    baseline : Masked or None
        The masked input whose draws define the value of the empty coalition, if these draws do not.
    draw_units : ndarray of int, shape (n_draws,), or None
        For random draws, the sampling unit of each, numbered from 0. Draws in different units are independent.

    Examples
    --------
    >>> import itertools
    >>> import whyso
    >>> class Letters:
    ...     absence = "deleted"
    ...
    ...     def split(self, word):
    ...         def render(coalitions, draws):
    ...             return ["".join(itertools.compress(word, coalition)) for coalition in coalitions]
    ...
    ...         return whyso.maskers.Masked(players=len(word), render=render)
    >>> explainer = whyso.Explainer(lambda words: ["ox" in word for word in words], masker=Letters())
    >>> explainer.attribute("fox").values.ravel().round(2).tolist()
    [0.0, 0.5, 0.5]
    """

    players: Any  # converted to `Players` on construction
    render: Callable[[Bools, Ints], Any]
    weights: Floats = field(default_factory=lambda: np.ones(1))
    live: Bools | None = None
    key: bytes = b""
    shared_cache: dict[str, Floats] | None = None
    cell_count: int = 0
    max_inputs: int | None = None
    baseline: "Masked | None" = None
    draw_units: Ints | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "players", Players.from_names_or_count(self.players))

    def render_full_input(self) -> Any:
        """Return the model input in which every player is present."""
        full_coalition = np.ones((1, len(self.players)), bool)
        batch = self.render(full_coalition, np.zeros(1, np.intp))
        return to_native(batch)[0]

    def select_leaves(self) -> "Masked":
        """Return this input with only the leaves of nested players. An ancestor is present if any of its leaves is."""
        all_players: Players = self.players
        nesting = all_players.nesting
        if nesting is None:
            return self

        def render_leaves(coalitions: Bools, draws: Ints) -> object:
            masks = np.zeros((len(coalitions), len(all_players)), bool)
            masks[:, nesting.leaves] = coalitions
            return self.render(nesting.add_ancestors(masks), draws)

        leaves = replace(
            all_players.select_leaves(), hierarchy=nesting.build_leaf_hierarchy(), nested_players=all_players
        )
        return replace(
            self, players=leaves, render=render_leaves, live=None, cell_count=max(self.cell_count, len(all_players))
        )

    def regroup_players(self, groups: Players, player_to_group: Ints) -> "Masked":
        """Return this input with `groups` as its players. A player with a negative group index is always present."""
        player_count = len(player_to_group)
        if len(groups) == player_count and np.array_equal(player_to_group, np.arange(player_count)):
            return replace(self, players=groups)
        is_fixed = player_to_group < 0
        live_players = np.ones((1, player_count), bool) if self.live is None else self.live
        draw_indices, player_indices = np.nonzero(live_players & ~is_fixed)
        live_groups = np.zeros((len(live_players), len(groups)), bool)
        live_groups[draw_indices, player_to_group[player_indices]] = True

        def render_groups(coalitions: Bools, draws: Ints) -> object:
            return self.render(expand_coalitions(coalitions, player_to_group), draws)

        render: Callable[[Bools, Ints], object] = render_groups
        if isinstance(self.render, MixtureRenderer):
            render = self.render.regroup_players(player_to_group)
        # With fixed players, the empty coalition depends on this input.
        return replace(
            self,
            players=groups,
            render=render,
            live=live_groups,
            shared_cache=None if (live_players & is_fixed).any() else self.shared_cache,
            baseline=None if is_fixed.any() else self.baseline,
            cell_count=max(self.cell_count, player_count),
        )


class GameSet(NamedTuple):
    """The inputs that one call explains, with their model and players.

    `split_row(row)` returns the masked input of a row, and the indices of its `players`, or None if it has all of them.
    If a kernel can compute them, `compute_exact_values(row, index)` returns the exact values of the raw output, as
    (draws, players, outputs).
    """

    predictor: Predictor
    players: Players
    row_count: int
    split_row: Callable[[int], tuple[Masked, Ints | None]]
    compute_exact_values: Callable[[int, str], Floats] | None = None


class Masker(Protocol):
    """Splits an input into players, and defines what replaces the absent ones."""

    @property
    def absence(self) -> str:
        """A word or two that describe how absent players are treated, such as "deleted"."""

    def split(self, x: Any) -> Masked:
        """Return the players of the input `x`, with the function that renders their coalitions."""


class Game:
    """A cooperative game, defined by a function of coalitions. Pass it to `Explainer` as the model.

    Parameters
    ----------
    function : callable
        Maps a bool array of shape (n_coalitions, n_players) to values of shape (n_coalitions,) or
        (n_coalitions, n_outputs).
    players : int or sequence of str
        The number of players, or their names.

    Attributes
    ----------
    function : callable
        The value function.
    players : Players
        The players. `players.names` has their names.

    Examples
    --------
    >>> import whyso
    >>> game = whyso.Game(lambda present: present @ [4, 3, 1] >= 5, players=["a", "b", "c"])
    >>> whyso.Explainer(game).attribute().values.ravel().round(2).tolist()
    [0.67, 0.17, 0.17]
    """

    absence = "game"

    def __init__(self, function: Callable[[Bools], ArrayLike], players: Players | int | Iterable[object]) -> None:
        self.function = function
        self.players = Players.from_names_or_count(players)

    def __call__(self, coalitions: Bools) -> ArrayLike:
        """Return the values of `coalitions`, a bool array of shape (n_coalitions, n_players)."""
        return self.function(coalitions)

    def grouped(
        self,
        groups: Iterable[object] | os.PathLike[str] | None = None,
        fixed: Iterable[object] | int | None = None,
    ) -> "Game":
        """Return the game whose players are groups of this game's players.

        Parameters
        ----------
        groups : mapping or sequence, optional
            Maps each group name to its members, or lists the members of each group. Members are names or indices.
            A player that is in no group remains a player.
        fixed : sequence of str or int, optional
            Players that are present in every coalition, and get no value.

        Returns
        -------
        Game
            Its players are in the order of their first members.

        Raises
        ------
        WhysoError
            If a group is empty, or a member is unknown or in two groups.

        Examples
        --------
        >>> import whyso
        >>> game = whyso.Game(lambda present: present @ [4, 3, 2] >= 5, players=["a", "b", "c"])
        >>> whyso.Explainer(game.grouped({"bloc": ["a", "b"]})).attribute().players
        ['bloc', 'c']
        """
        group_players, player_to_group = self.players.apply_groups(groups, fixed)
        return Game(lambda coalitions: self(expand_coalitions(coalitions, player_to_group)), group_players)

    def split(self, x: object = None) -> Masked:
        """Return the masked input whose model inputs are the coalitions themselves. `x` is ignored."""
        return Masked(self.players, lambda coalitions, draws: coalitions.copy())
