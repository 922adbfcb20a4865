"""Owen values: Shapley values over the permutations in which every group's members are adjacent (Owen, 1977)."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Floats, split_range
from whyso.core.errors import WhysoError, format_items
from whyso.core.masks import enumerate_coalitions
from whyso.data.tables import Table
from whyso.estimators.estimate import TINY
from whyso.estimators.exact import compute_coalition_weights, compute_player_values
from whyso.games.evaluator import BATCH_INPUTS, Evaluator
from whyso.games.players import Players

_MAX_EXPONENT = 999  # keeps a sum of powers of two finite


class Hierarchy:
    """A tree whose first `player_count` nodes are the players, followed by the root and the other groups.

    A group precedes its subgroups. `children` and `members` map a group to its child nodes and to all its players.
    """

    def __init__(self, player_count: int, parents: list[int]) -> None:
        self.player_count = player_count
        self.parents = parents
        self.children: dict[int, list[int]] = {group: [] for group in range(player_count, len(parents))}
        for node, parent in enumerate(parents):
            if parent >= 0:
                self.children[parent].append(node)
        self.members: dict[int, list[int]] = {player: [player] for player in range(player_count)}
        for group in reversed(self.children):
            self.members[group] = [player for child in self.children[group] for player in self.members[child]]

    @classmethod
    def from_groups(cls, groups: Iterable[object] | None, players: Players) -> "Hierarchy":
        """Build the tree of nested `groups`, by default those of `players`. Unlisted players belong to the root."""
        if groups is None:
            groups = players.hierarchy
        if groups is None:
            raise WhysoError("Owen values need groups: pass methods.Owen(groups) or Owen.from_correlations(X).")
        root = len(players)
        parents = [root] * len(players) + [-1]
        assigned_players = set()
        pending = [(groups, root)]
        for group, node in pending:  # grows during the loop
            members = group.values() if isinstance(group, Mapping) else group
            for member in members:
                if isinstance(member, Iterable) and not isinstance(member, str):
                    pending.append((member, len(parents)))
                    parents.append(node)
                    continue
                (player,) = players.find_indices(member, "The hierarchy").tolist()
                if player in assigned_players:
                    raise WhysoError(f"{format_items([players.names[player]])} cannot be in two groups.")
                assigned_players.add(player)
                parents[player] = node
        return cls(len(players), parents)

    def count_coalitions(self) -> float:
        """Return the number of coalitions that `compute_exact_values` evaluates."""
        coalition_count = 0.0
        for children, sibling_levels in self._iterate_player_groups():
            node_count = len(children) + sum(map(len, sibling_levels))
            coalition_count += 2.0 ** min(node_count, _MAX_EXPONENT)
        return coalition_count

    def compute_exact_values(self, game: Evaluator) -> Floats:
        """Return the Owen values, as (players, outputs)."""
        values = np.zeros((game.player_count, game.output_count))
        for children, sibling_levels in self._iterate_player_groups():
            siblings = [sibling for level in sibling_levels for sibling in level]
            value_table = self._evaluate_unions(game, children + siblings)
            # Averaging over the coalitions of the siblings leaves a game between the children.
            sibling_weights = np.ones(1)
            for level in sibling_levels:
                sibling_weights = np.outer(compute_coalition_weights(len(level)), sibling_weights).ravel()
            value_table = value_table.reshape(len(sibling_weights), 1 << len(children), -1)
            child_table = np.tensordot(sibling_weights, value_table, 1)
            child_players = [child for child in children if child < self.player_count]
            values[child_players] = compute_player_values(child_table, "shapley")[: len(child_players)]
        return values

    def sample_sort_keys(self, permutation_count: int, rng: Generator) -> Floats:
        """Return the ranks in random permutations that keep each group adjacent, as (permutations, players)."""
        first_ranks = np.zeros((len(self.parents), permutation_count))
        for group, children in self.children.items():
            member_counts = np.array([len(self.members[child]) for child in children], np.intp)
            order = rng.random((permutation_count, len(children))).argsort(1)
            ordered_counts = member_counts[order]
            offsets = np.empty(order.shape)
            np.put_along_axis(offsets, order, np.cumsum(ordered_counts, axis=1) - ordered_counts, axis=1)
            first_ranks[children] = first_ranks[group] + offsets.T
        return first_ranks[: self.player_count].T

    def _iterate_player_groups(self) -> Iterator[tuple[list[int], list[list[int]]]]:
        """Yield, for each group with a player as a child, its children and its siblings at each level from the root."""
        levels_by_group: dict[int, list[list[int]]] = {self.player_count: []}
        for group, children in self.children.items():
            sibling_levels = levels_by_group.pop(group)
            for child in children:
                if child >= self.player_count:
                    siblings = [sibling for sibling in children if sibling != child]
                    levels_by_group[child] = [*sibling_levels, siblings]
            if children and children[0] < self.player_count:
                yield children, sibling_levels

    def _evaluate_unions(self, game: Evaluator, nodes: list[int]) -> Floats:
        """Return the value of every union of `nodes`, which partition the players, in bitmask order."""
        player_to_bit = np.empty(game.player_count, np.intp)
        for bit, node in enumerate(nodes):
            player_to_bit[self.members[node]] = bit
        batch_values = []
        for batch in split_range(1 << len(nodes), BATCH_INPUTS):
            node_coalitions = enumerate_coalitions(len(nodes), np.arange(batch.start, batch.stop))
            batch_values.append(game(node_coalitions[:, player_to_bit]))
        return np.vstack(batch_values)


def cluster_columns(table: Table) -> list[object]:
    """Return nested pairs of the table's columns, with the most correlated innermost, by average linkage."""
    from scipy.cluster.hierarchy import linkage

    numbers = table.to_matrix().astype(np.float64)
    is_finite = np.isfinite(numbers)
    means = np.where(is_finite, numbers, 0).sum(0) / np.maximum(is_finite.sum(0), 1)
    centered = np.where(is_finite, numbers - means, 0)
    normalized = centered / np.maximum(np.linalg.norm(centered, axis=0), TINY)
    distances = np.maximum(1 - np.abs(normalized.T @ normalized), 0)
    clusters: list[object] = list(table.names or range(table.width))
    if table.width > 1:
        for first, second, *_ in linkage(distances[np.triu_indices(table.width, 1)], "average"):
            clusters.append([clusters[int(first)], clusters[int(second)]])
    return clusters[-1:]
