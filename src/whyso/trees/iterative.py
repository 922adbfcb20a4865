"""Tree values that select one player at a time, each conditional on those before it.

The method is the iterative mode of Medial EarlySign's tree explainer.
"""

from dataclasses import dataclass, replace

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints, allocate_zeros, split_range
from whyso.core.workers import Workers
from whyso.data.tables import Table
from whyso.models.outputs import Outputs
from whyso.trees.ensemble import Ensemble
from whyso.trees.kernels.blocks import Blocks
from whyso.trees.kernels.lookup import create_traversal
from whyso.trees.kernels.plan import build_plan
from whyso.trees.kernels.predict import compute_left_masks

_ROWS_PER_BATCH = 1024  # rows that are encoded at once
_TIE_TOLERANCE = 1e-12  # relative; rounding must not decide between players with equal values


@dataclass(frozen=True, eq=False)
class IterativeValues:
    """Selects the player with the largest absolute path-dependent Shapley value, conditions on it, and repeats.

    Conditioning replaces each of the player's splits with the branch that the row takes. A player keeps the value with
    which it was selected. After `max_iterations`, the others keep their values from the last iteration.

    Attributes
    ----------
    column_to_player : ndarray of shape (n_columns,)
        The player of each of the model's columns.
    correlations : ndarray of shape (n_columns, n_columns) or None
        If set, each iteration adds to a player's value those of the others, weighted by correlation.
    uses_max_correlation : bool
        Whether the weight of two players is the largest correlation between their columns. Otherwise it is the mean of
        those correlations, each weighted by the product of the two columns' absolute Shapley values in the row.
    """

    ensemble: Ensemble
    column_to_player: Ints
    player_count: int
    max_iterations: int
    correlations: Floats | None
    uses_max_correlation: bool

    def compute_values(self, table: Table, workers: Workers) -> Floats:
        """Return the values, (n_rows, n_players, n_outputs), for a table that has exactly the model's columns."""
        ensembles = [_select_output(self.ensemble, output) for output in range(len(self.ensemble.base))]
        values = allocate_zeros((len(table), self.player_count, len(ensembles)), "The values")
        max_weights = self._compute_max_weights()

        def explain_row(encoded_row: Floats) -> Floats:
            return np.column_stack([self._select_players(ensemble, encoded_row, max_weights) for ensemble in ensembles])

        def explain_batch(rows: slice) -> list[Floats]:
            matrix = self.ensemble.encoder.encode(table.select_rows(rows), None)
            return workers.map(lambda row: explain_row(matrix[row]), split_range(len(matrix), 1))

        with workers.share_progress_bar(len(table)):
            for rows in split_range(len(table), _ROWS_PER_BATCH):
                values[rows] = explain_batch(rows)
        return values

    def _select_players(self, ensemble: Ensemble, encoded_row: Floats, max_weights: Floats | None) -> Floats:
        """Return the value of each player for one row and the only output of `ensemble`."""
        feature_players = self.column_to_player[ensemble.encoder.source_columns]
        weights = max_weights if self.uses_max_correlation else self._compute_mean_weights(ensemble, encoded_row)
        values = np.zeros(self.player_count)
        is_remaining = np.ones(self.player_count, bool)
        for _ in range(min(self.max_iterations, self.player_count)):
            current_values = _compute_shapley_values(ensemble, encoded_row, feature_players, self.player_count)
            if weights is not None:
                current_values = weights @ current_values
            values[is_remaining] = current_values[is_remaining]
            magnitudes = np.abs(current_values) * is_remaining
            if not magnitudes.any():
                break
            player = np.argmax(magnitudes >= magnitudes.max() * (1 - _TIE_TOLERANCE))
            is_remaining[player] = False
            ensemble = _condition_on_features(ensemble, encoded_row, feature_players == player)
        return values

    def _compute_max_weights(self) -> Floats | None:
        if self.correlations is None or not self.uses_max_correlation:
            return None
        weights = np.eye(self.player_count)
        np.maximum.at(weights, np.ix_(self.column_to_player, self.column_to_player), self.correlations)
        return weights

    def _compute_mean_weights(self, ensemble: Ensemble, encoded_row: Floats) -> Floats | None:
        if self.correlations is None:
            return None
        column_count = len(self.column_to_player)
        column_values = _compute_shapley_values(ensemble, encoded_row, ensemble.encoder.source_columns, column_count)
        columns = np.flatnonzero(column_values)
        magnitudes = np.abs(column_values[columns])
        players = self.column_to_player[columns]
        fractions = magnitudes / np.bincount(players, magnitudes)[players]
        terms = self.correlations[np.ix_(columns, columns)] * np.outer(fractions, fractions)
        weights = np.zeros((self.player_count, self.player_count))
        np.add.at(weights, np.ix_(players, players), terms)
        np.fill_diagonal(weights, 1)
        return weights


def _select_output(ensemble: Ensemble, output: int) -> Ensemble:
    """Return the trees that add to `output`, as an ensemble with that single output."""
    nodes = ensemble.nodes
    if nodes.value.shape[1] > 1:
        nodes = replace(nodes, value=nodes.value[:, [output]])
    else:
        nodes = nodes.select_trees(ensemble.tree_outputs == output)
    outputs = Outputs((ensemble.outputs.names[output],), ensemble.outputs.scale)
    return Ensemble(nodes, np.zeros(nodes.tree_count, np.int32), ensemble.base[[output]], outputs, ensemble.encoder)


def _compute_shapley_values(
    ensemble: Ensemble, encoded_row: Floats, feature_players: Ints, player_count: int
) -> Floats:
    """Return the path-dependent values of one row, which has shape (1, n_features), without building lookup tables."""
    values = np.zeros(player_count)
    plan = build_plan(ensemble, feature_players)
    if not len(plan.forest.steps):
        return values
    if ensemble.encoded_features is not None:
        encoded_row = encoded_row[:, ensemble.encoded_features]
    features = Blocks.from_matrix(encoded_row, ensemble.encoded_is_float32)
    sums = Blocks.allocate_zeros(1, plan.target_count)
    create_traversal(plan.forest, "shapley", None).add_targets(features, sums)
    values[plan.players] = sums.to_matrix()[0, 1:]  # target 0 is the prediction
    return values


def _condition_on_features(ensemble: Ensemble, encoded_row: Floats, is_known: Bools) -> Ensemble:
    """Return `ensemble` with each split on a feature in `is_known` replaced by the branch that the row takes."""
    nodes = ensemble.nodes
    known_nodes = np.flatnonzero(nodes.is_split & is_known[nodes.splits["feature"]])
    left_masks = compute_left_masks(nodes.splits[known_nodes], nodes.sets, encoded_row, ensemble.encoder.is_float32)
    goes_left = left_masks[:, 0] & 1
    replacements = np.arange(len(nodes.left))
    replacements[known_nodes] = np.where(goes_left, nodes.left[known_nodes], nodes.right[known_nodes])

    # The branch may itself start with a known split.
    while (replacements[replacements[known_nodes]] != replacements[known_nodes]).any():
        replacements[known_nodes] = replacements[replacements[known_nodes]]
    conditioned_nodes = replace(
        nodes,
        left=nodes.left[replacements],
        right=nodes.right[replacements],
        splits=nodes.splits.take(replacements),
        value=nodes.value[replacements],
        cover=nodes.cover[replacements],
    )
    return replace(ensemble, nodes=conditioned_nodes)
