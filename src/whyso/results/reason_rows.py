"""Adds to the reasons of a table's rows what they record about those rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whyso.data.tables import SparseTable, Table
from whyso.games.layout import Layout
from whyso.results.reasons import Reason


def attach_rows(reasons: Sequence[Reason], table: Table, layout: Layout, pruned_rows: Sequence[object]) -> list[Reason]:
    """Return each reason with its pruned row, a copy of its row of `table`, and that row's `unstored_count`."""
    table_copy = table.select_rows(np.arange(len(table)))  # a slice would share the caller's memory
    results = []
    for index, (reason, pruned_row) in enumerate(zip(reasons, pruned_rows)):
        original_row = table_copy.select_rows(slice(index, index + 1)).native
        unstored_count = 0
        if isinstance(table, SparseTable):
            is_counted = reason.mask.copy()
            stored_players = layout.table_column_to_player[original_row.indices]
            is_counted[stored_players[stored_players >= 0]] = True
            unstored_count = int(np.count_nonzero(~is_counted))
        results.append(replace(reason, pruned=pruned_row, original=original_row, unstored_count=unstored_count))
    return results
