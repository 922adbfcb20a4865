"""The game between some of the players of another game."""

from dataclasses import replace
from typing import Any

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints
from whyso.data.columns import build_default_names
from whyso.games.evaluator import Evaluator
from whyso.games.players import Players


class SubgameEvaluator(Evaluator):
    """The game of `inner`, which has one draw, between `player_indices`. All other players are always present."""

    def __init__(self, inner: Evaluator, player_indices: Ints) -> None:
        names = build_default_names(len(player_indices))
        new_indices = {player: index for index, player in enumerate(player_indices.tolist())}
        hierarchy = inner.players.hierarchy and _prune_groups(inner.players.hierarchy, new_indices)
        masked = replace(
            inner.masked,
            players=Players(names, hierarchy=hierarchy),
            render=lambda coalitions, draws: inner.masked.render(self._expand_coalitions(coalitions), draws),
            live=None,
            cell_count=max(inner.masked.cell_count, inner.player_count),
        )
        super().__init__(masked, inner.weights, np.ones((1, len(names)), bool), inner.batch_size)
        self.inner = inner
        self.player_indices = player_indices

    def _compute_end_values(self) -> tuple[Floats, Floats]:
        return self.inner.full_value, self(np.zeros((1, self.player_count), bool))

    @property
    def output_count(self) -> int:
        """The number of outputs."""
        return self.inner.output_count

    def evaluate_batch(self, coalitions: Bools, draws: Ints) -> Floats:
        """Return the value of each coalition in `inner`."""
        return self.inner.evaluate_batch(self._expand_coalitions(coalitions), draws)

    def _expand_coalitions(self, coalitions: Bools) -> Bools:
        expanded = np.ones((len(coalitions), self.inner.player_count), bool)
        expanded[:, self.player_indices] = coalitions
        return expanded


def _prune_groups(group: list[Any], new_indices: dict[int, int]) -> list[Any]:
    """Return nested lists of only the players in `new_indices`, renumbered. A group of one member is that member."""
    members: list[Any] = []
    for member in group:
        if isinstance(member, list):
            subgroup = _prune_groups(member, new_indices)
            members += [subgroup] if len(subgroup) > 1 else subgroup
        elif member in new_indices:
            members.append(new_indices[member])
    return members
