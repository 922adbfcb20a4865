"""Maps the columns of a caller's table to a model's columns and to players."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.errors import WhysoError, format_items, require_names
from whyso.data.columns import Columns, build_default_names
from whyso.data.membership import list_group_members
from whyso.data.tables import ColumnTable, PandasTable, SparseTable, Table, as_table
from whyso.data.tables.alignment import cast_missing_columns
from whyso.data.tables.records import RecordTable
from whyso.data.tables.stack import as_stack_or_table
from whyso.games.players import Players

_MAX_CACHED_LAYOUTS = 4


@dataclass(frozen=True, eq=False)
class Layout:
    """The mapping between a caller's table, the model's columns and the players.

    Attributes
    ----------
    column_indices : ndarray or None
        The index in the table of each of the model's columns, or None if they are the table's columns.
    players : Players
        The players, after grouping.
    column_to_player : ndarray
        The player of each of the model's columns, or `ALWAYS_PRESENT`.
    table_column_to_player : ndarray
        The player of each of the table's columns, or `ALWAYS_PRESENT`.
    column_names : sequence of str
        The names of the table's columns.
    players_are_columns : bool
        Whether player i is exactly column i of the table.
    """

    column_indices: Ints | None
    players: Players
    column_to_player: Ints
    table_column_to_player: Ints
    column_names: Sequence[str]
    players_are_columns: bool

    @cached_property
    def members(self) -> list[Ints]:
        """The indices of each player's columns in the caller's table."""
        return list_group_members(self.table_column_to_player, len(self.players))


class LayoutResolver:
    """Applies an explainer's `feature_names`, `groups` and `fixed` to its inputs, and caches the recent layouts."""

    def __init__(self, feature_names: Sequence[str] | None, groups: Any, fixed: Any) -> None:
        self.feature_names = None if feature_names is None else require_names("feature_names", feature_names)
        self.groups = groups
        self.fixed = fixed
        self._cached_layouts: dict[Hashable, Layout] = {}

    @property
    def has_grouping(self) -> bool:
        """Whether any players are grouped or fixed."""
        return self.groups is not None or self.fixed is not None

    def convert_table(
        self, data: object, columns: Columns | None, argument_name: str = "The data", background: Table | None = None
    ) -> Table:
        """Return `data` as a table that can be matched to the model's `columns` and to `background`."""
        table = as_table(data, argument_name) if columns else as_stack_or_table(data, argument_name, background)
        if self.feature_names:
            table = self._apply_feature_names(table, columns, argument_name)
        if background is not None:
            is_record = isinstance(data, dict) or (isinstance(data, list) and data and isinstance(data[0], dict))
            if is_record and columns and not columns.names:
                table = _order_like_background(table, background)
            table = _cast_like_background(table, background)
        if table.names:
            return table
        if columns:
            return _match_unnamed_table(table, columns, argument_name, is_model=True)
        if background is not None:
            return _match_unnamed_table(table, Columns.from_table(background), argument_name, is_model=False)
        return table

    def _apply_feature_names(self, table: Table, columns: Columns | None, argument_name: str) -> Table:
        """Validate `feature_names`, and give them to a table without names if they permute the model's names."""
        names = self.feature_names or ()
        if table.names:
            if set(names) != set(table.names):
                raise WhysoError(
                    f"{argument_name} has columns {format_items(table.names)}, "
                    f"but feature_names are {format_items(names)}."
                )
            return table
        require_names("feature_names", names, table.width)
        model_names = columns.names if columns else None
        if not model_names or names == model_names or set(names) != set(model_names):
            return table
        if isinstance(table, SparseTable):
            raise WhysoError("For sparse data, feature_names must be in the model's order.")
        if isinstance(table, PandasTable):
            return PandasTable(table.native.set_axis(names, axis=1), names)
        return ColumnTable([table.get_column(column) for column in range(table.width)], names)

    def resolve_layout(self, table: Table, columns: Columns, source_name: str = "the model") -> Layout:
        """Return the layout of `table` for the `columns` that `source_name` expects."""
        key = table.names, table.width, type(table)
        layout = self._cached_layouts.get(key)
        if layout is None:
            layout = self._build_layout(table, columns, source_name)
            # The dict is replaced instead of modified, because other threads may be reading it.
            entries = [*self._cached_layouts.items(), (key, layout)]
            self._cached_layouts = dict(entries[-_MAX_CACHED_LAYOUTS:])
        return layout

    def _build_layout(self, table: Table, columns: Columns, source_name: str) -> Layout:
        column_indices = columns.find_indices(table, "The data", source_name)
        expected_names = columns.names if columns.width == table.width else None
        names = table.names or self.feature_names or expected_names or build_default_names(table.width)
        players, column_to_player = self.group_players(Players(names))
        model_column_to_player = column_to_player if column_indices is None else column_to_player[column_indices]
        is_identity = np.array_equal(column_to_player, np.arange(table.width))
        return Layout(column_indices, players, model_column_to_player, column_to_player, names, is_identity)

    def group_players(self, parts: Players) -> tuple[Players, Ints]:
        """Return the players after `groups` and `fixed` are applied to `parts`, and the player of each part."""
        if not self.has_grouping:
            return parts, np.arange(len(parts))
        return parts.apply_groups(self.groups, self.fixed)


def _match_unnamed_table(table: Table, expected: Columns, argument_name: str, is_model: bool) -> Table:
    """Record how a table without names matches the `expected` columns of a model or a background."""
    if not expected.names:
        return table
    if isinstance(table, PandasTable) and expected.names[0].isdigit():
        indices = expected.find_by_name(table, argument_name, "the model" if is_model else "the background")
        if indices is not None and not np.array_equal(indices, np.arange(table.width)):
            return PandasTable(table.native, table.alternative_names)
    if is_model and table.width == expected.width and not expected.is_partial:
        table.matched_columns = expected
    return table


def _order_like_background(table: Table, background: Table) -> Table:
    """Put the keys of a dict in the background's order, for a model that reads its columns by position."""
    if table.names == background.names or set(table.names or ()) != set(background.names or ()):
        return table
    return Columns.from_table(background).select_from_table(table)


def _cast_like_background(table: Table, background: Table) -> Table:
    """Cast each column that has only missing values to object or float, to match the background's column."""
    if not isinstance(table, PandasTable | RecordTable) or not (
        table.non_numeric_columns or background.non_numeric_columns
    ):
        return table
    non_numeric_in_background = set(background.non_numeric_columns)
    background_indices: Mapping[int, int] | range = range(min(table.width, background.width))
    expected_non_numeric = non_numeric_in_background
    if table.names and background.names and table.names != background.names:
        indices = {name: index for index, name in enumerate(background.names)}
        background_indices = {column: indices[name] for column, name in enumerate(table.names) if name in indices}
        expected_non_numeric = {
            column for column, index in background_indices.items() if index in non_numeric_in_background
        }
    if isinstance(table, PandasTable):  # a frame's object columns can already hold categories
        candidates = expected_non_numeric.symmetric_difference(table.non_numeric_columns)
    else:
        candidates = expected_non_numeric.union(table.non_numeric_columns)

    def is_categorical(column: int) -> bool:
        index = background_indices[column]
        if index not in non_numeric_in_background:
            return False
        _, categories = background.factorize(index)
        return not all(isinstance(category, Number) for category in categories)

    matched_candidates = [column for column in candidates if column in background_indices]
    return cast_missing_columns(table, matched_candidates, is_categorical)
