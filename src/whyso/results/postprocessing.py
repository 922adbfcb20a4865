"""Transformations of an attribution's players: sums by group or subtree, spreading by correlation, and zeroing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints, compute_offsets
from whyso.core.errors import WhysoError
from whyso.data.membership import list_group_members
from whyso.data.tables import Table
from whyso.data.tables.grouped import GroupedTable
from whyso.games.players import Players
from whyso.results.correlations import Correlations, compute_block_maxima, compute_group_maxima
from whyso.results.semantics import Semantics

if TYPE_CHECKING:
    from whyso.results.attribution import Attribution

RATIO_SCALE = "ratio"  # the `Semantics.scale` of values that are quotients instead of differences

_SUBTRACTION_FACTOR = 2  # as in Medial's explainers
_SUBTRACTED_NOTE = "From the largest group down, twice the share that it took was subtracted from each later group."
_ZEROED_NOTE = "A player whose cells are all missing has the value 0, so the values need not add up."
_SUMMED_NOTE = "Each group has the sum of its members' values."
_SPREAD_NOTE = "Each player also has a share of the values of those that it correlates with, so they do not add up."


def sum_groups(attribution: Attribution, groups: object) -> Attribution:
    """Return an attribution with the sum of each group's values."""
    group_players, player_to_group = Players(attribution.players).apply_groups(groups)
    membership = player_to_group == np.arange(len(group_players))[:, None]
    semantics = _extend_semantics(attribution.semantics, "summed", _SUMMED_NOTE)
    return _combine_players(attribution, membership.astype(np.float64), group_players, player_to_group, semantics)


def spread_values(attribution: Attribution, correlations: object, groups: object) -> Attribution:
    """Return an attribution in which each group sums all values, weighted by their largest correlation with it."""
    fitted_correlations = Correlations.from_matrix(correlations)
    group_players, player_to_group = Players(attribution.players).apply_groups(groups)
    player_correlations = _select_player_correlations(attribution, fitted_correlations)
    weights = compute_group_maxima(player_correlations, player_to_group)
    semantics = replace(_extend_semantics(attribution.semantics, "spread", _SPREAD_NOTE), additive=False)
    return _combine_players(attribution, weights, group_players, player_to_group, semantics)


def spread_and_subtract(attribution: Attribution, correlations: Correlations, groups: object) -> Attribution:
    """Return `spread_values` after the greedy subtraction of Medial's explainers.

    In each row, the remaining group g with the largest magnitude keeps its value. Every other remaining group then
    loses `2 * weights[g, j] * values[j]` for each of its members j. This repeats until no group remains.
    """
    spread = spread_values(attribution, correlations, groups)
    _, player_to_group = Players(attribution.players).apply_groups(groups)
    weights = compute_group_maxima(_select_player_correlations(attribution, correlations), player_to_group)

    # Players are sorted by group and moved to the last axis, so that `reduceat` sums each group's members.
    order = np.argsort(player_to_group, kind="stable")
    group_offsets = compute_offsets(np.bincount(player_to_group))[:-1]
    weights = _SUBTRACTION_FACTOR * weights[:, order]
    member_values = attribution.values[:, order].swapaxes(1, 2)
    member_stderr = attribution.stderr[:, order].swapaxes(1, 2)
    values = spread.values.swapaxes(1, 2).copy()
    stderr = spread.stderr.swapaxes(1, 2).copy()

    is_remaining = np.ones(values.shape, bool)
    for _ in range(len(weights) - 1):
        selected_groups = np.where(is_remaining, np.abs(values), -1).argmax(2)
        np.put_along_axis(is_remaining, selected_groups[..., None], False, 2)
        selected_weights = weights[selected_groups]
        values -= is_remaining * np.add.reduceat(selected_weights * member_values, group_offsets, 2)
        if not attribution.exact:
            stderr += is_remaining * np.add.reduceat(selected_weights * member_stderr, group_offsets, 2)
    semantics = replace(spread.semantics, notes=(*spread.notes, _SUBTRACTED_NOTE))
    return replace(spread, values=values.swapaxes(1, 2), stderr=stderr.swapaxes(1, 2), semantics=semantics)


def zero_missing_players(attribution: Attribution) -> Attribution:
    """Return the attribution of a table with 0 for each player whose cells in a row are all missing."""
    assert attribution.data is not None
    source, player_members = get_player_columns(attribution.data)
    is_missing = np.ones((len(attribution), len(player_members), 1), bool)
    for player, members in enumerate(player_members):
        for column in members:
            is_missing[:, player, 0] &= _find_missing_cells(source, column)
    values = np.where(is_missing, 0.0, attribution.values)
    stderr = attribution.stderr if attribution.exact else np.where(is_missing, 0.0, attribution.stderr)
    semantics = replace(attribution.semantics, additive=False, notes=(*attribution.notes, _ZEROED_NOTE))
    return replace(attribution, values=values, stderr=stderr, semantics=semantics)


def get_player_columns(data: Table) -> tuple[Table, Sequence[Ints]]:
    """Return the ungrouped table behind `Attribution.data`, and the indices of each player's columns in it."""
    if isinstance(data, GroupedTable):
        return data.source, data.members
    return data, list(np.arange(data.width)[:, None])


def sum_subtrees(attribution: Attribution) -> Attribution:
    """Return an attribution with one player per node of a document, which has the sum of its leaves."""
    parts = attribution.parts
    if parts is None or parts.nesting is None:
        raise WhysoError("totals() requires an attribution of all the leaves of a document.")
    # `Nesting` sums along the first axis.
    values = parts.nesting.sum_subtrees(attribution.values.swapaxes(0, 1)).swapaxes(0, 1)
    stderr = parts.nesting.sum_subtrees(attribution.stderr.swapaxes(0, 1)).swapaxes(0, 1)
    semantics = replace(attribution.semantics, additive=False)
    return replace(
        attribution, values=values, stderr=stderr, players=list(parts.names), semantics=semantics, parts=None
    )


def _find_missing_cells(table: Table, column: int) -> Bools:
    if column not in table.non_numeric_columns:
        return np.asarray(np.isnan(table.get_numeric_column(column)))
    codes, _ = table.dictionary_encode(column)
    return codes < 0


def _extend_semantics(semantics: Semantics, index_prefix: str, note: str) -> Semantics:
    return replace(semantics, index=f"{index_prefix} {semantics.index}", notes=(*semantics.notes, note))


def _select_player_correlations(attribution: Attribution, correlations: Correlations) -> Floats:
    """Return the correlations between the players, of shape (n_players, n_players)."""
    data = attribution.data
    has_player_names = set(correlations.names or ()) >= set(attribution.players)
    if has_player_names or not isinstance(data, GroupedTable):
        return correlations.select_features(attribution.players)

    # The players are groups of columns, and the matrix is over those columns.
    column_indices = np.concatenate(data.members)
    if data.source.names and correlations.names:
        matrix = correlations.select_features([data.source.names[column] for column in column_indices])
    else:
        full_matrix = correlations.select_features([str(column) for column in range(data.source.width)])
        matrix = full_matrix[np.ix_(column_indices, column_indices)]
    group_sizes = [len(members) for members in data.members]
    column_to_player = np.repeat(np.arange(len(group_sizes)), group_sizes)
    return compute_block_maxima(matrix, column_to_player)


def _combine_players(
    attribution: Attribution, weights: Floats, group_players: Players, player_to_group: Ints, semantics: Semantics
) -> Attribution:
    """Apply `weights`, of shape (n_groups, n_players). Applied to standard errors, they give an upper bound."""
    if semantics.scale == RATIO_SCALE:
        raise WhysoError("Ratios cannot be summed or spread. Pass groups to Explainer, or fit without ratio=True.")
    group_names = list(group_players.names)
    data = attribution.data
    if data is not None and group_names != attribution.players:
        data = _group_columns(data, group_names, player_to_group)
    return replace(
        attribution,
        values=_apply_weights(attribution.values, weights),
        stderr=_apply_weights(attribution.stderr, weights),
        players=group_names,
        semantics=semantics,
        data=data,
        parts=None,
    )


def _apply_weights(values: Floats, weights: Floats) -> Floats:
    is_broadcast_zero = not any(values.strides)
    if is_broadcast_zero:
        row_count, _, output_count = values.shape
        return np.broadcast_to(0.0, (row_count, len(weights), output_count))
    return np.moveaxis(np.tensordot(values, weights, (1, 1)), 2, 1)


def _group_columns(data: Table, group_names: list[str], player_to_group: Ints) -> GroupedTable:
    group_members = list_group_members(player_to_group, len(group_names))
    source, player_members = get_player_columns(data)
    source_columns = [np.concatenate([player_members[player] for player in members]) for members in group_members]
    return GroupedTable(source, source_columns, group_names)
