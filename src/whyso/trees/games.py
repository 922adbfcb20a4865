"""A tree model's games, for outputs that are not a sum of trees, such as a probability.

Rows are encoded once and mixed as numbers, so evaluating a coalition involves no data frame, pipeline or library.
"""

from functools import cached_property, partial

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints
from whyso.data.mixing import mix_numbers
from whyso.data.tables import Table
from whyso.games.game import GameSet, Masked
from whyso.games.layout import Layout
from whyso.models.predictor import Predictor
from whyso.trees.ensemble import Ensemble
from whyso.trees.kernels.background import BackgroundRoutine
from whyso.trees.kernels.blocks import BLOCK_SIZE, Blocks
from whyso.trees.kernels.histogram import BackgroundPart, BackgroundParts
from whyso.trees.kernels.plan import Plan, build_plan
from whyso.trees.kernels.predict import compute_tree_sums
from whyso.trees.nodes import AT_MOST

_UNLIMITED_THREADS = 1 << 16  # the kernels are thread-safe
_MISSING_BIN = -1


class TreeGames:
    """The games of any rows against a background that consists of a single part."""

    def __init__(self, ensemble: Ensemble, background: BackgroundPart, layout: Layout) -> None:
        self.ensemble = ensemble
        self.background = background
        self.layout = layout
        self.feature_players = layout.column_to_player[ensemble.encoder.source_columns]
        self.background_matrix = background.features.to_matrix()
        self.background_bins = self._compute_bins(self.background_matrix)
        self.weights = background.weights[: len(self.background_matrix)] / background.weights.sum()

    def build_inputs(self, table: Table) -> GameSet:
        """Return the games of the rows of `table`, which must have exactly the model's columns."""
        matrix = self.ensemble.encode_blocks(table).to_matrix()
        bins = self._compute_bins(matrix)
        shared_outputs: dict[str, Floats] = {}
        encoded_features = self.ensemble.encoded_features
        players = self.feature_players if encoded_features is None else self.feature_players[encoded_features]

        def mask_row(row: int) -> tuple[Masked, Ints | None]:
            def render_coalitions(is_present: Bools, background_indices: Ints) -> Floats:
                return mix_numbers(matrix[row], self.background_matrix, is_present, background_indices)

            is_different = bins[row] != self.background_bins
            row_key = matrix[row].tobytes()
            masked = Masked(len(players), render_coalitions, self.weights, is_different, row_key, shared_outputs)
            return masked.regroup_players(self.layout.players, players), None

        predictor = Predictor(
            self._predict, lambda output_count: self.ensemble.outputs, max_concurrency=_UNLIMITED_THREADS
        )
        predictor.output_count = len(self.ensemble.base)
        compute_exact_values = partial(self._compute_single_baseline_values, matrix) if (players >= 0).all() else None
        return GameSet(predictor, self.layout.players, len(matrix), mask_row, compute_exact_values)

    def _predict(self, matrix: Floats) -> Floats:
        features = Blocks.from_matrix(matrix, np.zeros(matrix.shape[1], bool))  # already rounded
        return compute_tree_sums(self.ensemble, features) + self.ensemble.base

    @cached_property
    def _thresholds(self) -> dict[int, Floats | None]:
        """The sorted thresholds of each feature that is split on; None if it has a rule other than `AT_MOST`."""
        splits = self.ensemble.encoded_splits[self.ensemble.nodes.is_split]
        splits = splits[np.argsort(splits["feature"], kind="stable")]
        features, offsets = np.unique(splits["feature"], return_index=True)
        thresholds: dict[int, Floats | None] = {}
        for feature, feature_splits in zip(features.tolist(), np.split(splits, offsets[1:])):
            has_only_thresholds = (feature_splits["rule"] == AT_MOST).all()
            thresholds[feature] = np.unique(feature_splits["threshold"]) if has_only_thresholds else None
        return thresholds

    def _compute_bins(self, matrix: Floats) -> Ints:
        """Return an integer for each cell, such that no split distinguishes two cells with the same integer."""
        bins = np.zeros(matrix.shape, np.int64)
        for feature, thresholds in self._thresholds.items():
            cells = matrix[:, feature]
            feature_bins = cells.view(np.int64) if thresholds is None else np.searchsorted(thresholds, cells)
            bins[:, feature] = np.where(np.isnan(cells), _MISSING_BIN, feature_bins)
        return bins

    @cached_property
    def _plan(self) -> Plan:
        return build_plan(self.ensemble, self.feature_players)

    def _compute_single_baseline_values(self, matrix: Floats, row: int, index: str) -> Floats:
        """Return the exact values of `matrix[row]` against each background row alone.

        They are the negated values of the background rows against that row, which take a single call of the kernel.
        """
        plan = self._plan
        background = self.background.features
        output_count = len(self.ensemble.base)
        values = np.zeros((background.row_count, len(self.layout.players), output_count))
        if not len(plan.forest.steps):
            return values
        row_features = Blocks.from_matrix(matrix[[row]], np.zeros(background.width, bool))
        row_part = BackgroundPart(row_features, np.ones(BLOCK_SIZE + 1))
        row_as_background = BackgroundParts(lambda: [row_part], total_weight=1.0, is_weighted=False)
        sums = Blocks.allocate_zeros(background.row_count, plan.target_count)
        BackgroundRoutine(plan.forest, index, row_as_background).add_targets(background, sums)
        targets = np.arange(output_count, plan.target_count)
        sums.scatter_columns(values, *plan.map_targets(targets, plan.players, plan.outputs, -1.0))
        return values
