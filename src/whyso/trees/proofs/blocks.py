"""Constraints on a witness that a box cannot express: dummy groups, and lists of numbers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.formatting import is_missing
from whyso.trees.proofs.background import DummySet
from whyso.trees.proofs.kernels.boxes import find_overlaps
from whyso.trees.proofs.limits import Limits
from whyso.trees.proofs.problem import ProofProblem

Level = dict[int, object]  # a value for each of some columns of the model


class Block(NamedTuple):
    """The `variables` must take one of the `levels`, for which `points` has their rows. The nearest is first."""

    variables: Ints
    levels: list[Level]
    points: Ints

    @classmethod
    def from_levels(cls, problem: ProofProblem, levels: list[Level]) -> "Block":
        """Return the block for `levels`, which all have the same columns."""
        domain = problem.domain
        variables = np.flatnonzero(np.isin(domain.columns, list(levels[0])))
        points = []
        for level in levels:
            cells = problem.cells.copy()
            for index in variables:
                variable = domain.variables[index]
                cells[index] = variable.find_cell(level[variable.column])
            points.append(domain.build_point(cells)[variables])
        return cls(variables, levels, np.array(points))

    def find_levels(self, box: Ints) -> list[int]:
        """Return the indices of the levels that are in `box`."""
        return [index for index, rows in enumerate(self.points) if find_overlaps(box[self.variables], rows).all()]


def find_valid_box(find_box: Callable[[Ints], Ints | None], blocks: Sequence[Block], box: Ints) -> Ints | None:
    """Return a result of `find_box` within `box` in which each block is at one level, or None if there is none."""
    if (solution := find_box(box)) is None:
        return None
    for block in blocks:
        if level_indices := block.find_levels(solution):
            solution[block.variables] = block.points[level_indices[0]]
            continue
        for level_index in block.find_levels(box):
            narrower_box = box.copy()
            narrower_box[block.variables] = block.points[level_index]
            if (valid_box := find_valid_box(find_box, blocks, narrower_box)) is not None:
                return valid_box
        return None
    return solution


def list_value_blocks(problem: ProofProblem, limits: Limits) -> list[Block]:
    """Return a block for each column whose listed numbers skip a cell."""
    blocks = []
    for variable in problem.domain.variables if limits else ():
        if variable.column not in limits or variable.cuts is None:
            continue
        values = limits[variable.column].map_cells(variable, problem.values[variable.column])
        ordered_cells = [cell for cell in values if cell < variable.ordered_count]
        if ordered_cells and max(ordered_cells) - min(ordered_cells) >= len(ordered_cells):
            blocks.append(Block.from_levels(problem, [{variable.column: value} for value in values.values()]))
    return blocks


class DummyGroup(NamedTuple):
    """Columns of one `player` of which at most one is 1. Unless it `allows_zeros`, exactly one is."""

    player: int
    allows_zeros: bool
    block: Block


def list_dummy_groups(problem: ProofProblem, limits: Limits) -> list[DummyGroup]:
    """Return the dummy columns of each player, with the levels that `limits` allows."""
    column_players = problem.layout.column_to_player
    groups = []
    for player in np.flatnonzero(np.bincount(column_players[column_players >= 0]) > 1).tolist():
        player_columns = tuple(np.flatnonzero(column_players == player).tolist())
        for columns, allows_zeros in _find_dummy_sets(problem, player_columns):
            allows_zeros |= all(problem.values[column] == 0 for column in columns)
            levels = [level for level in _list_levels(problem, columns, allows_zeros) if _is_within(level, limits)]
            is_read = np.isin(problem.domain.columns, columns).any()
            is_traced = set(columns).isdisjoint(problem.domain.untraced_columns)
            if levels and is_read and is_traced:
                groups.append(DummyGroup(player, allows_zeros, Block.from_levels(problem, levels)))
    return groups


def _list_levels(problem: ProofProblem, columns: tuple[int, ...], allows_zeros: bool) -> list[Level]:
    """Return the row's level and then the others; or none, if the row shows that the columns are no dummies."""
    row_level = {column: None if is_missing(problem.values[column]) else problem.values[column] for column in columns}
    row_values = list(row_level.values())
    if not set(row_values) <= {0, 1, None} or row_values.count(1) > 1:
        return []
    hot_columns = [*columns, None] if allows_zeros else columns
    levels: list[Level] = [{column: int(column == hot_column) for column in columns} for hot_column in hot_columns]
    return [row_level, *(level for level in levels if level != row_level)]


def _is_within(level: Level, limits: Limits) -> bool:
    return all(limits[column].contains(value) for column, value in level.items() if column in limits)


def _find_dummy_sets(problem: ProofProblem, columns: tuple[int, ...]) -> list[DummySet]:
    """Return the dummy sets among one player's `columns`.

    Without a background, the evidence is the model's thresholds, and a 1 in the row or names like `region_*`.
    """
    if problem.cache.background_tables:
        return problem.cache.background.find_dummy_sets(columns)
    cuts = [cut for variable in problem.domain.variables if variable.column in columns for cut in variable.cut_values]
    has_one = any(problem.values[column] == 1 for column in columns)
    prefixes = {problem.column_names[column].partition("_")[:2] for column in columns}
    has_shared_prefix = len(prefixes) == 1 and "_" in problem.column_names[columns[0]]
    is_dummy_set = all(0 <= cut < 1 for cut in cuts) and (has_one or has_shared_prefix)
    return [DummySet(columns, allows_zeros=False)] if is_dummy_set else []
