"""Sums interactions by group, and lists their main effects and pairs as the players of an attribution."""

from dataclasses import replace

import numpy as np

from whyso.core.arrays import Floats, Ints
from whyso.core.errors import require_names
from whyso.data.tables import Table
from whyso.data.tables.grouped import GroupedTable
from whyso.games.players import Players
from whyso.results.attribution import Attribution
from whyso.results.interactions import Interactions
from whyso.results.postprocessing import get_player_columns, sum_groups

_FLATTENED_NOTE = "A single player has its main effect, and a pair has its whole interaction."


def sum_interactions(interactions: Interactions, groups: object) -> Interactions:
    """Return the sums of the interactions between the members of each two groups.

    The interactions within a group become part of its main effect. The sums of standard errors are upper bounds.
    """
    _, player_to_group = Players(interactions.players).apply_groups(groups)
    member_pairs = np.sort(player_to_group[interactions.pairs], axis=1)
    pair_indices = np.flatnonzero(member_pairs[:, 0] != member_pairs[:, 1])
    group_pairs, pair_to_group_pair = np.unique(member_pairs[pair_indices], axis=0, return_inverse=True)

    def sum_pairs(values: Floats) -> Floats:
        sums = np.zeros((len(values), len(group_pairs), len(interactions.outputs)))
        for pair, group_pair in zip(pair_indices, pair_to_group_pair.ravel()):
            sums[:, group_pair] += values[:, pair]
        return sums

    attribution = sum_groups(interactions.attribution, groups)
    return Interactions(attribution, group_pairs, sum_pairs(interactions.values), sum_pairs(interactions.stderr))


def flatten_interactions(interactions: Interactions) -> Attribution:
    """Return an additive attribution of a table whose players are the main effects, and then the pairs."""
    attribution = interactions.attribution
    assert attribution.data is not None
    players = interactions.players
    pair_names = [f"{players[first]} * {players[second]}" for first, second in interactions.pairs]
    names = list(require_names("The players and their pairs", [*players, *pair_names]))
    values = np.concatenate([interactions.main, 2 * interactions.values], axis=1)
    stderr = np.broadcast_to(0.0, values.shape) if interactions.exact else _bound_stderr(interactions)
    data = _append_pair_columns(attribution.data, interactions.pairs, names)
    index = f"{attribution.semantics.index} interaction"
    semantics = replace(attribution.semantics, index=index, notes=(*attribution.notes, _FLATTENED_NOTE))
    return replace(attribution, values=values, stderr=stderr, players=names, semantics=semantics, data=data, parts=None)


def _bound_stderr(interactions: Interactions) -> Floats:
    """Return upper bounds on the standard errors of the main effects, and those of the whole interactions."""
    main_stderr = interactions.attribution.stderr.copy()
    for players in interactions.pairs.T:
        np.add.at(main_stderr.swapaxes(0, 1), players, interactions.stderr.swapaxes(0, 1))
    return np.concatenate([main_stderr, 2 * interactions.stderr], axis=1)


def _append_pair_columns(data: Table, pairs: Ints, names: list[str]) -> GroupedTable:
    source, members = get_player_columns(data)
    pair_members = [np.concatenate([members[first], members[second]]) for first, second in pairs]
    return GroupedTable(source, [*members, *pair_members], names)
