"""The data of the plot that shows the conditions of a proved reason."""

from collections.abc import Iterable
from itertools import groupby

import numpy as np

from whyso.core.arrays import Array
from whyso.core.errors import WhysoError, require_count
from whyso.core.formatting import format_exactly, format_value
from whyso.data.tables import Table, as_table
from whyso.plot.data.common import MAX_LABEL_WIDTH, PlotData, to_json_numbers
from whyso.results.conditions import Condition
from whyso.results.reasons import Contrast, Reason

_HISTOGRAM_BIN_COUNT = 40
_OPERATOR_PREFIXES = {"==": "", "in": "", "!=": "not ", "not in": "none of "}


def build_intervals_data(result: Reason | Contrast, X: object, count: int) -> PlotData:
    """Return `lines`, one per column: its bounds or categories, the row's value, and the histogram of `X`."""
    if not isinstance(result, Reason) or not result.proved:
        raise WhysoError("The intervals plot is for a proven reason. Print this result instead.")
    row = as_table(result.pruned)
    table = None if X is None else as_table(X)

    lines = []
    for (column, name), conditions in groupby(result.details, lambda condition: (condition.feature, condition.name)):
        line = _merge_conditions(name, conditions)
        if line["low"] is not None or line["high"] is not None:
            line["value"] = to_json_numbers(_read_column(row, column)[0])
            if table is not None:
                line |= _build_histogram(_read_column(table, _match_column(table, row, column, name)))
        lines.append(line)

    omitted_count = len(lines) - require_count("count", count)
    return {
        "kind": "intervals",
        "title": result.build_description().headline,
        "lines": lines[:count],
        "note": f"{omitted_count:,} more conditions are not shown" if omitted_count > 0 else "",
    }


def _merge_conditions(name: str, conditions: Iterable[Condition]) -> PlotData:
    """Return the `low` and `high` bounds of one column, and its other conditions as `text`."""
    line: PlotData = {"name": name, "low": None, "high": None, "text": "", "or_missing": False}
    for condition in conditions:
        line["or_missing"] = bool(condition.or_missing)
        if condition.operator in (">", ">="):
            line["low"] = float(condition.threshold)
        elif condition.operator in ("<", "<="):
            line["high"] = float(condition.threshold)
        else:
            line["text"] += _format_membership(condition)
    return line


def _format_membership(condition: Condition) -> str:
    prefix = _OPERATOR_PREFIXES.get(condition.operator, condition.operator)
    if condition.threshold is None:
        return prefix
    categories = condition.threshold if isinstance(condition.threshold, tuple) else [condition.threshold]
    return prefix + ", ".join(format_value(format_exactly(category), MAX_LABEL_WIDTH) for category in categories)


def _match_column(table: Table, row: Table, column: int, name: str) -> int:
    """Return the index in `table` of the row's `column`: by name if both have names, and otherwise by position."""
    if table.names and row.names:
        if name in table.names:
            return table.names.index(name)
    elif table.width == row.width:
        return column
    raise WhysoError(f"X has no column {name!r}.")


def _read_column(table: Table, column: int) -> Array:
    return table.select_columns(np.array([column])).to_matrix()[:, 0]


def _build_histogram(cells: Array) -> PlotData:
    finite_cells = cells[np.isfinite(cells)]
    if not len(finite_cells):
        return {}
    counts, edges = np.histogram(finite_cells, _HISTOGRAM_BIN_COUNT)
    return {"range": [float(edges[0]), float(edges[-1])], "counts": counts.tolist()}
