"""An attribution split into cohorts of rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from whyso.core.arrays import Array, Bools, Ints
from whyso.core.errors import WhysoError, format_items
from whyso.core.formatting import find_shortest_number, format_exactly, format_value
from whyso.data.membership import list_group_members
from whyso.data.tables import ColumnTable, PandasTable, Table, align_rows
from whyso.results.base import Result
from whyso.results.description import Description, format_table
from whyso.results.frames import build_frame

if TYPE_CHECKING:
    from whyso.results.attribution import Attribution

MAX_COHORTS = 100
_MAX_DISCRETE_VALUES = 8  # a numeric column with more distinct values is split at its median
_MAX_LABEL_WIDTH = 1000
_MAX_HEADER_WIDTH = 24
_MAX_PRINTED_PLAYERS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Cohorts(Mapping[str, "Attribution"], Result):
    """A read-only mapping from each cohort's name to its attribution, as `Attribution.cohorts` returns it.

    Attributes
    ----------
    results : dict of str to Attribution
        The attribution of each cohort's rows.

    Examples
    --------
    >>> import numpy as np, whyso
    >>> explainer = whyso.Explainer(lambda X: X @ [1.0, -2.0], np.zeros((1, 2)))
    >>> cohorts = explainer.attribute([[3.0, 2.0], [1.0, 0.0]]).cohorts(["north", "south"])
    >>> cohorts["north"].importance()
    array([3., 4.])
    """

    results: dict[str, Attribution]

    def __getitem__(self, name: str) -> Attribution:
        return self.results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def to_columns(self) -> dict[str, Array]:
        """Return each player's mean absolute value in each cohort.

        Returns
        -------
        dict of str to ndarray of shape (n_players,)
            `player`, then one column per cohort. Players are in descending order of their largest importance.
        """
        importance = np.array([attribution.importance() for attribution in self.values()])
        order = np.argsort(-importance.max(0), kind="stable")
        columns = {"player": np.array(self._get_first_attribution().players, object)[order]}
        for name, cohort_importance in zip(self, importance[:, order]):
            columns["player_" if name == "player" else name] = cohort_importance
        return columns

    def to_frame(self) -> Any:
        """Return `to_columns` as a data frame.

        Returns
        -------
        data frame
            From the same library as `Attribution.to_frame`.
        """
        return build_frame(self.to_columns(), self._get_first_attribution().data, keep_index=False)

    def build_description(self) -> Description:
        """Return a table of the most important players, with one column per cohort."""
        players, *importance_columns = self.to_columns().values()
        header = ["", *(format_value(name, _MAX_HEADER_WIDTH) for name in self)]
        row_counts = ["rows", *(f"{len(attribution):,}" for attribution in self.values())]
        table = [header, row_counts]
        for index, player in enumerate(players[:_MAX_PRINTED_PLAYERS]):
            table.append([format_value(player), *(f"{column[index]:.4g}" for column in importance_columns)])
        return Description("Mean absolute value, by cohort:", format_table(table))

    def _get_first_attribution(self) -> Attribution:
        return next(iter(self.values()))


def split_cohorts(attribution: Attribution, by: object) -> Cohorts:
    """Split `attribution` by a column name, by a label for each row, or by a mapping from names to rows."""
    if isinstance(by, Mapping):
        # A tuple would select along several axes.
        selections = {str(name): list(rows) if isinstance(rows, tuple) else rows for name, rows in by.items()}
        return Cohorts({name: attribution[rows] for name, rows in selections.items()})

    is_column_name = np.isscalar(by) or (isinstance(by, tuple) and str(by) in attribution.players)
    if is_column_name:
        column = _find_column(attribution, str(by))
        prefix = f"{by!s} "
    else:
        labels = align_rows(by, attribution.data, "the cohort labels")
        column = _build_label_column(labels, len(attribution))
        prefix = ""
    if column is None:
        raise WhysoError(
            f"To form cohorts, by must be a column of the data, {len(attribution):,} labels, "
            "or a mapping of names to rows."
        )

    codes, names = _assign_cohorts(column, prefix)
    if len(names) > MAX_COHORTS + 1:  # the last name is for missing cells
        raise WhysoError(f"by gives more than {MAX_COHORTS} cohorts, which is the limit: {format_items(names)}.")
    cohort_rows = list_group_members(codes % len(names), len(names))
    return Cohorts({name: attribution[rows] for name, rows in zip(names, cohort_rows) if len(rows)})


def _find_column(attribution: Attribution, name: str) -> Table | None:
    """Return the column of `ids` or `data` with this name, or else the column of the player with this name."""
    for table in (attribution.ids, attribution.data):
        if table is not None and table.names and name in table.names:
            return table.select_columns(np.array([table.names.index(name)]))
    return attribution[:, name].data


def _build_label_column(labels: Any, row_count: int) -> Table | None:
    if np.shape(labels) != (row_count,):
        return None
    if hasattr(labels, "iloc"):
        return PandasTable(labels.to_frame(), None)
    return ColumnTable([np.asarray(labels)], None)


def _assign_cohorts(column: Table, prefix: str) -> tuple[Ints, list[str]]:
    """Return each row's cohort index and the cohort names. Missing cells have index -1, the last name."""
    codes, labels = column.factorize(0)
    if column.non_numeric_columns or len(labels) <= _MAX_DISCRETE_VALUES:
        cohort_indices, names = _split_by_label(column, codes, labels, prefix)
    else:
        cohort_indices, names = _split_at_median(column, codes, prefix)
    return cohort_indices, [*names, f"{prefix}missing"]


def _split_by_label(column: Table, codes: Ints, labels: list[Any], prefix: str) -> tuple[Ints, list[str]]:
    sort_keys = list(map(str, labels)) if column.non_numeric_columns else labels
    order = sorted(range(len(labels)), key=sort_keys.__getitem__)
    dtype = column.get_numeric_dtype(0)
    names = [_format_label(labels[code], dtype) for code in order]
    if prefix:
        names = [f"{prefix}= {name}" for name in names]
    elif (codes < 0).any():
        names = ["missing_" if name == "missing" else name for name in names]
    code_to_cohort = np.append(np.argsort(order), -1)
    return code_to_cohort[codes], names


def _split_at_median(column: Table, codes: Ints, prefix: str) -> tuple[Ints, list[str]]:
    cells = column.get_column(0)
    if cells.dtype.kind not in "iuf":
        cells = column.get_numeric_column(0)
    is_high = cells > np.nanmedian(cells)
    threshold = format_exactly(_choose_threshold(cells, is_high))
    return np.where(codes < 0, -1, is_high), [f"{prefix}<= {threshold}", f"{prefix}> {threshold}"]


def _format_label(label: object, dtype: np.dtype[Any]) -> str:
    """Return the shortest text that distinguishes `label` from other values of `dtype`."""
    if isinstance(label, float) and dtype.kind == "f":
        label = dtype.type(label)
    return format_value(format_exactly(label), _MAX_LABEL_WIDTH)


def _choose_threshold(cells: Array, is_high: Bools) -> float:
    """Return a short number that exactly the `is_high` cells exceed, preferably the rounded median."""
    rounded_median = float(f"{np.nanmedian(cells):.6g}")
    if np.array_equal(cells > rounded_median, is_high):
        return rounded_median
    low = float(np.nanmax(cells[~is_high]))
    high = float(cells[is_high].min()) if is_high.any() else np.inf
    # From the midpoint on, a comparison in float32 could round the threshold up to `high`.
    return find_shortest_number(low, low / 2 + high / 2)
