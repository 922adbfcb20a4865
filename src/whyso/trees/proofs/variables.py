"""The values of one column, divided into the cells that a model can distinguish."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from whyso.core.arrays import Floats, Ints
from whyso.data.tables import Table
from whyso.trees.proofs.cuts import find_shortest_number, floor_to_dtype
from whyso.trees.proofs.kernels.boxes import BITS

# The rows of `Variable.edges`.
EDGE_BELOW, EDGE_AT, EDGE_ABOVE = range(3)

_WORD_BYTES = 8
# How far a float steps out of a hole.
_MIN_HOLE_STEP = 1e-30
_RELATIVE_HOLE_STEP = 1e-6


class UnseenCategory:
    """Stands for every category that the model has not seen. `example` is one of them."""

    def __init__(self, example: object) -> None:
        self.example = example


@dataclass(frozen=True, eq=False)
class Variable:
    """The cells of one column: first the ordered cells, and then the special cells.

    Attributes
    ----------
    column : int
        The index among the model's columns.
    special_values : sequence
        The single value of each special cell: a category, an `UnseenCategory`, a number in `hole`, or None for missing.
    cuts : ndarray of shape (n_cuts,) or None
        Ordered cell i holds the numbers in (`cuts[i - 1]`, `cuts[i]`]. None if the variable has no ordered cells.
    edges : ndarray of shape (3, n_cuts)
        The model reads the numbers in (`EDGE_BELOW`, `EDGE_AT`] as its last value that goes left at a cut, and those in
        (`EDGE_AT`, `EDGE_ABOVE`] as its first value that goes right.
    hole : (float, float) or None
        The numbers in (`hole[0]`, `hole[1]`] are read as missing. They form the first special cell, and belong to no
        ordered cell.
    feature : int or None
        If set, the variable is this feature of the model. It substitutes for a column that cannot be traced to the
        splits.
    dtype : dtype
        The type of the numbers in the ordered cells.
    is_code : bool
        Whether the model truncates a number to the code of a category.
    private_values : frozenset
        For an untraced column, the special values that the background lacks. Only a row that has one may use it, so
        that its contrast does not depend on other rows.
    """

    column: int
    special_values: Sequence[Any]
    cuts: Floats | None = None
    edges: Floats = field(default_factory=lambda: np.zeros((3, 0)))
    hole: tuple[float, float] | None = None
    feature: int | None = None
    dtype: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.float64))
    is_code: bool = False
    private_values: frozenset[Any] = frozenset()

    @cached_property
    def ordered_count(self) -> int:
        """The number of ordered cells, which is also the index of the first special cell."""
        return 0 if self.cuts is None else len(self.cuts) + 1

    @cached_property
    def cut_values(self) -> list[float]:
        """The cuts as a list, which is faster to search for one value."""
        return [] if self.cuts is None else list(self.cuts.tolist())

    @cached_property
    def _special_cells_by_value(self) -> dict[object, int]:
        keys = (UnseenCategory if isinstance(value, UnseenCategory) else value for value in self.special_values)
        return {key: cell for cell, key in enumerate(keys, self.ordered_count)}

    @property
    def examples(self) -> list[Any]:
        """A concrete value for each special cell."""
        return [value.example if isinstance(value, UnseenCategory) else value for value in self.special_values]

    @property
    def categories(self) -> list[Any]:
        """The special values that are neither missing nor unseen."""
        return [value for value in self.special_values if is_known_value(value)]

    @property
    def median_cut(self) -> float:
        """A typical number of the column, because cuts follow the distribution of the training data."""
        cuts = np.zeros(1) if self.cuts is None or not len(self.cuts) else self.cuts
        return float(floor_to_dtype(cuts[[len(cuts) // 2]], self.dtype)[0])

    def fill_missing(self, value: float | None) -> float:
        """Return `value`, or `median_cut` if it is missing."""
        return self.median_cut if value is None or value != value else value

    def is_available(self, value: Any, row_value: Any) -> bool:
        """Return whether a row with `row_value` may take `value`."""
        return self.find_cell(value) >= 0 and (value not in self.private_values or value == row_value)

    def get_special_value(self, cell: int) -> Any:
        """Return the value of a special cell."""
        return self.special_values[cell - self.ordered_count]

    def find_cell(self, value: Any) -> int:
        """Return the cell of `value`, or -1 if the model does not accept it."""
        if value is None or value != value:
            return self._special_cells_by_value.get(None, -1)
        if self.cuts is None:
            special_cells = self._special_cells_by_value
            return special_cells.get(value, special_cells.get(UnseenCategory, -1))
        if self.hole and self.hole[0] < value <= self.hole[1]:
            return self.ordered_count
        return bisect_left(self.cut_values, value)

    def find_cells(self, table: Table, column: int) -> Ints:
        """Return the cell of each value in one `column` of `table`."""
        codes, values = table.factorize(column)
        return np.array([self.find_cell(value) for value in (*values, None)], np.int64)[codes]

    def build_row(self, special_cells: Sequence[int], word_count: int, low: int = 0, high: int = -1) -> Ints:
        """Return the row of a box that holds `special_cells`, and the ordered cells from `low` to `high`."""
        bits = sum(1 << (cell - self.ordered_count) for cell in set(special_cells))
        words = np.frombuffer(bits.to_bytes(_WORD_BYTES * word_count, "little"), "<i8")
        return np.append([low, high], words)

    def list_special_cells(self, row: Ints) -> list[int]:
        """Return the special cells in a `row` of a box."""
        bits = int.from_bytes(row[BITS:].astype("<i8").tobytes(), "little")
        return [self.ordered_count + bit for bit in range(bits.bit_length()) if bits >> bit & 1]

    def choose_value(self, cell: int, reference: Any, low: float, high: float) -> Any:
        """Return the value in `cell` that is nearest to `reference`, clipped to the range from `low` to `high`."""
        if cell >= self.ordered_count:
            return self.examples[cell - self.ordered_count]
        cell_low = self._choose_value_above(cell - 1) if cell else -math.inf
        cell_high = self._choose_value_below(cell) if cell < len(self.cut_values) else math.inf
        value = min(max(self.fill_missing(reference), cell_low), cell_high)
        value = min(max(value, low), high)
        if self.hole and self.find_cell(value) != cell:
            step = 1.0 if self.dtype.kind != "f" else max(_MIN_HOLE_STEP, _RELATIVE_HOLE_STEP * abs(value))
            for neighbour in (value + step, value - step):
                if self.find_cell(neighbour) == cell:
                    return neighbour
        return value

    def _choose_value_below(self, cut_index: int) -> float:
        """Return a number with few digits at the top of the cell below a cut."""
        edge_below, edge_at, _ = self.edges[:, cut_index].tolist()
        number = find_shortest_number(edge_below, edge_at) if self.dtype == np.float64 else None
        if number is None or self.find_cell(number) != cut_index:
            return self.cut_values[cut_index]
        return number

    def _choose_value_above(self, cut_index: int) -> float:
        """Return a number with few digits at the bottom of the cell above a cut."""
        cut = self.cut_values[cut_index]
        if self.dtype.kind != "f":
            return max(cut + 1, math.nextafter(cut, math.inf))
        _, edge_at, edge_above = self.edges[:, cut_index].tolist()
        number = find_shortest_number(edge_at, edge_above) if self.dtype == np.float64 else None
        if number is None or self.find_cell(number) != cut_index + 1:
            return float(np.nextafter(self.dtype.type(cut), self.dtype.type(np.inf)))
        return number


def is_known_value(special_value: object) -> bool:
    """Return whether the value of a special cell is neither missing nor an unseen category."""
    return special_value is not None and not isinstance(special_value, UnseenCategory)
