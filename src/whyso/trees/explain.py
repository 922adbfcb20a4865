"""Computes a tree model's exact attributions, and schedules their verification against the original model."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from whyso.core.arrays import Floats
from whyso.core.workers import Workers
from whyso.data.background import Background
from whyso.data.tables import ArrayTable, ColumnTable, Table
from whyso.games.layout import Layout
from whyso.results.arrays import AttributionArrays
from whyso.trees.cuda import require_cuda
from whyso.trees.ensemble import Ensemble
from whyso.trees.values import TreeBackground, TreeValues

_LARGE_TABLE_ROWS = 4096


class TreeExplainer:
    """An ensemble with its encoded background. Each table must have exactly the model's columns."""

    def __init__(self, ensemble: Ensemble, background: Background | None, workers: Workers) -> None:
        if workers.device == "cuda":
            require_cuda()
        self.ensemble = ensemble
        self.workers = workers
        self.background = None if background is None else TreeBackground(ensemble, background)
        self._call_counts: Counter[Hashable] = Counter()

    def is_check_due(self, table: Table, check_name: str = "outputs") -> bool:
        """Count a call, and return whether its results must be compared with the original model's.

        They must on calls 1, 2, 4, 8 and so on for each `check_name` and type of table, for every large table, and
        always if the outputs are overridden. The chunks of a file do not count as large, because they form one table,
        which its first chunks represent.
        """
        signature = table.get_dtype_signature() if isinstance(table, ArrayTable) else None
        key = check_name, type(table), signature
        self._call_counts[key] += 1
        is_power_of_two = self._call_counts[key].bit_count() == 1
        is_large = len(table) >= _LARGE_TABLE_ROWS and not isinstance(table, ColumnTable)
        return is_power_of_two or is_large or self.ensemble.has_overridden_outputs

    def verify_outputs_if_due(self, table: Table) -> None:
        """Compare the trees with the original model on `table`, if that check is due."""
        if self.is_check_due(table):
            self.ensemble.verify_outputs(table)

    def predict(self, table: Table) -> Floats:
        """Return the raw output, of shape (n_rows, n_outputs)."""
        self.verify_outputs_if_due(table)
        return self.ensemble.sum_trees(table) + self.ensemble.base

    def prepare_values(self, layout: Layout, index: str, has_pairs: bool) -> TreeValues:
        """Plan the values of the players of `layout`. `index` is "shapley", "banzhaf" or "saabas"."""
        return TreeValues(
            self.ensemble, self.background, layout.column_to_player, len(layout.players), index, has_pairs
        )

    def compute_attributions(self, table: Table, tree_values: TreeValues, base_margin: object) -> AttributionArrays:
        """Return the values that `prepare_values` has planned, for the rows of `table`."""
        margins = self.ensemble.resolve_intercepts(base_margin, len(table))
        values, pair_values, sums = tree_values.compute_values(table, self.workers, self.is_check_due(table))
        base = np.empty_like(sums)
        base[:] = margins + tree_values.expected_sums
        is_exact = tree_values.job.index != "saabas"
        method = "tree" if is_exact else "saabas"
        predictions = sums + margins
        return AttributionArrays(
            values, base, predictions, method, is_exact, pairs=tree_values.pairs, pair_values=pair_values
        )
