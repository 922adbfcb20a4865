"""The mean value of each important column by range or category. No mean reveals fewer than `MIN_BIN_ROWS` rows."""

from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Floats, Ints
from whyso.core.formatting import format_value
from whyso.data.tables import Table
from whyso.results.attribution import Attribution

MIN_BIN_ROWS = 5
_MAX_COLUMNS = 9
_QUANTILE_BIN_COUNT = 6
_MAX_CATEGORIES = 7  # a numeric column with no more distinct values has one bin for each
_MIN_DISTINCT_EDGES = 3
_MAX_LABEL_WIDTH = 28


class BinMean(NamedTuple):
    """The mean value over the rows in one range or category."""

    label: str
    mean: float
    row_count: int


class ColumnEffect(NamedTuple):
    """A column's name, and the mean value in each of its bins."""

    name: str
    bins: list[BinMean]


def compute_column_effects(attribution: Attribution) -> list[ColumnEffect]:
    """Return the effects of the most important columns that have several bins. `attribution` has one output."""
    if attribution.data is None:
        return []
    effects = []
    for player in np.argsort(-attribution.importance(), kind="stable")[:_MAX_COLUMNS]:
        bin_indices, labels = _assign_bins(attribution.data.select_columns(np.array([player])))
        row_counts = np.bincount(bin_indices, minlength=len(labels))
        value_sums = np.bincount(bin_indices, attribution.values[:, player, 0], minlength=len(labels))
        bins = [
            BinMean(label, value_sum / row_count, row_count)
            for label, value_sum, row_count in zip(labels, value_sums, row_counts)
            if row_count >= MIN_BIN_ROWS
        ]
        if len(bins) > 1:
            effects.append(ColumnEffect(attribution.players[player], bins))
    return effects


def _assign_bins(column: Table) -> tuple[Ints, list[str]]:
    """Return each row's bin index and the bin labels. The last bin is for missing cells."""
    if column.non_numeric_columns:
        return _bin_by_category(column)
    cells = column.get_column(0).astype(np.float64)
    if len(np.unique(cells)) <= _MAX_CATEGORIES:
        return _bin_by_category(column)
    return _bin_by_quantile(column, cells)


def _bin_by_category(column: Table) -> tuple[Ints, list[str]]:
    codes, categories = column.factorize(0)
    counts = np.bincount(codes[codes >= 0], minlength=len(categories))
    shown_codes = np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]
    if not column.non_numeric_columns:
        shown_codes = shown_codes[np.argsort([categories[code] for code in shown_codes])]

    other_bin = len(shown_codes)
    missing_bin = other_bin + 1
    code_to_bin = np.append(np.full(len(categories), other_bin), missing_bin)  # a missing cell has code -1
    code_to_bin[shown_codes] = np.arange(len(shown_codes))
    labels = [format_value(categories[code], _MAX_LABEL_WIDTH) for code in shown_codes]
    return code_to_bin[codes], [*labels, "any other", "missing"]


def _bin_by_quantile(column: Table, cells: Floats) -> tuple[Ints, list[str]]:
    edges = _choose_edges(cells[np.isfinite(cells)])
    edge_texts = [f"{edge:,.8g}" for edge in edges]
    labels = [f"up to {edge_texts[0]}", *(f"to {text}" for text in edge_texts[1:]), f"over {edge_texts[-1]}", "missing"]

    dtype = column.get_numeric_dtype(0)
    if dtype.kind == "f":  # a float32 cell of 0.8 belongs in "up to 0.8"
        edges = edges.astype(dtype)
    missing_bin = len(edges) + 1
    return np.where(np.isnan(cells), missing_bin, np.searchsorted(edges, cells)), labels


def _choose_edges(cells: Floats) -> Floats:
    """Return distinct, rounded quantiles of the finite `cells`, in ascending order."""
    probabilities = np.arange(1, _QUANTILE_BIN_COUNT) / _QUANTILE_BIN_COUNT
    edges = np.quantile(cells, probabilities, method="lower")
    if len(np.unique(edges)) < _MIN_DISTINCT_EDGES:
        # One value is in most rows, so add quantiles of the other values.
        other_cells = cells[cells != np.median(cells)]
        edges = np.append(edges, np.quantile(other_cells, probabilities[1::2], method="lower"))

    edge_range = np.ptp(edges)
    rounded_edges = []
    for edge in edges:
        # Edges that are close relative to their magnitude need more digits to stay distinct.
        digit_count = 3 if edge_range > 0.1 * abs(edge) else 8
        rounded_edges.append(float(f"{edge:.{digit_count}g}"))
    return np.unique(rounded_edges)
