"""Brute-force reference values, computed from their definitions without whyso's algorithms.

A coalition is an integer whose bit i is set if player i is present. A game table has shape (2**n_players, n_outputs),
and holds the value of each coalition in the row with that index.
"""

import itertools
import math

import numpy as np
import pandas as pd
from scipy import sparse

from whyso.trees import Leaf


def enumerate_coalitions(player_count):
    """Return the boolean mask of every coalition of `player_count` players, in the order of a game table."""
    coalition_bits = np.arange(1 << player_count)[:, None] >> np.arange(player_count)
    return (coalition_bits & 1).astype(bool)


def count_players(table):
    return len(table).bit_length() - 1


def compute_coalition_weight(coalition, candidate_count, index):
    """Return the Shapley or Banzhaf weight of a coalition that is a subset of `candidate_count` players."""
    if index == "banzhaf":
        return 0.5**candidate_count
    return 1 / ((candidate_count + 1) * math.comb(candidate_count, coalition.bit_count()))


def compute_values(table, index="shapley"):
    """Return the Shapley or Banzhaf values of a game table, of shape (n_players, n_outputs)."""
    player_count = count_players(table)
    values = []
    for player in range(player_count):
        player_bit = 1 << player
        total = 0
        for coalition in range(len(table)):
            if coalition & player_bit:
                continue
            weight = compute_coalition_weight(coalition, player_count - 1, index)
            total += weight * (table[coalition | player_bit] - table[coalition])
        values.append(total)
    return np.array(values)


def compute_interactions(table, index="shapley"):
    """Return the pairwise interactions of a game table, of shape (n_players, n_players, n_outputs).

    As in shap, a pair's interaction is split between its two entries, and each row sums to the player's value.
    """
    player_count = count_players(table)
    matrix = np.zeros((player_count, player_count, table.shape[1]))
    for first, second in itertools.permutations(range(player_count), 2):
        pair_bits = (1 << first) | (1 << second)
        for coalition in range(len(table)):
            if coalition & pair_bits:
                continue
            with_first = table[coalition | (1 << first)]
            with_second = table[coalition | (1 << second)]
            second_difference = table[coalition | pair_bits] - with_first - with_second + table[coalition]
            weight = compute_coalition_weight(coalition, player_count - 2, index)
            matrix[first, second] += weight * second_difference / 2
    diagonal = range(player_count)
    matrix[diagonal, diagonal] = compute_values(table, index) - matrix.sum(axis=1)
    return matrix


def average_over_permutations(table, is_allowed):
    """Return each player's mean marginal contribution over the permutations that satisfy `is_allowed`."""
    player_count = count_players(table)
    permutations = list(filter(is_allowed, itertools.permutations(range(player_count))))
    totals = np.zeros((player_count, table.shape[1]))
    for permutation in permutations:
        coalition = 0
        for player in permutation:
            extended_coalition = coalition | (1 << player)
            totals[player] += table[extended_coalition] - table[coalition]
            coalition = extended_coalition
    return totals / len(permutations)


def gather_cells(rows, background, source_indices):
    """Return a table of the type of `rows`, in which `source_indices` has the source row of each cell.

    The indices refer to the concatenation of `rows` and `background`.
    """
    if isinstance(rows, pd.DataFrame):
        sources = pd.concat([rows, background], ignore_index=True)
        columns = {name: sources[name].take(indices).array for name, indices in zip(sources, source_indices.T)}
        return pd.DataFrame(columns)
    column_indices = np.arange(source_indices.shape[1])
    if sparse.issparse(rows):
        sources = sparse.vstack([rows, background]).toarray()
        return type(rows)(sources[source_indices, column_indices])
    sources = np.vstack([rows, background])
    return sources[source_indices, column_indices]


def compute_interventional_table(function, rows, row_index, background, column_to_player=None, weights=None):
    """Return the game table of `rows[row]`, in which absent columns are averaged over `background`.

    `column_to_player` has the player of each column. By default each column is a player.
    """
    row_count, column_count = rows.shape
    background_size = background.shape[0]
    column_to_player = np.arange(column_count) if column_to_player is None else np.asarray(column_to_player)
    column_masks = enumerate_coalitions(column_to_player.max() + 1)[:, column_to_player]
    background_indices = row_count + np.arange(background_size)
    source_indices = np.where(column_masks[:, None], row_index, background_indices[:, None])
    masked_rows = gather_cells(rows, background, source_indices.reshape(-1, len(column_to_player)))
    outputs = np.asarray(function(masked_rows), float)
    outputs = outputs.reshape(len(column_masks), background_size, -1)
    return np.average(outputs, axis=1, weights=weights)


def compute_interventional(function, rows, background, summarize=compute_values, **options):
    """Return the result of `summarize` on each row's game table. `options` go to `compute_interventional_table`."""
    tables = (
        compute_interventional_table(function, rows, row_index, background, **options)
        for row_index in range(rows.shape[0])
    )
    return np.array([summarize(table) for table in tables])


def is_routed_left(split, row):
    value = row[split.feature]
    if np.isnan(value) or (split.zero_missing and value == 0):
        return split.missing == "left"
    if split.categories is not None:
        return value in split.categories
    return value < split.threshold if split.strict else value <= split.threshold


def compute_cover(node):
    if isinstance(node, Leaf):
        return node.cover
    return compute_cover(node.left) + compute_cover(node.right)


def compute_tree_expectation(node, row, feature_mask):
    """Return the mean output of a tree when splits on absent features are weighted by cover."""
    if isinstance(node, Leaf):
        return np.atleast_1d(node.value)
    if feature_mask[node.feature]:
        child = node.left if is_routed_left(node, row) else node.right
        return compute_tree_expectation(child, row, feature_mask)
    cover = compute_cover(node)
    left_fraction = compute_cover(node.left) / cover if cover else 0.5
    left_mean = compute_tree_expectation(node.left, row, feature_mask)
    right_mean = compute_tree_expectation(node.right, row, feature_mask)
    return left_fraction * left_mean + (1 - left_fraction) * right_mean


def compute_forest_expectation(trees, row, feature_mask):
    return sum(compute_tree_expectation(tree, row, feature_mask) for tree in trees)


def compute_path_dependent_table(trees, row, column_to_player):
    """Return the path-dependent game table of `row`. `column_to_player` has the player of each column."""
    feature_masks = enumerate_coalitions(max(column_to_player) + 1)[:, column_to_player]
    return np.array([compute_forest_expectation(trees, row, feature_mask) for feature_mask in feature_masks])


def predict_forest(trees, rows):
    """Return the sum of the outputs of `trees`, of shape (n_rows, n_outputs)."""
    return np.array([compute_forest_expectation(trees, row, np.ones(len(row), bool)) for row in rows])
