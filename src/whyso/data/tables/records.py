"""Dicts as tables, with the dtypes and missing values of the equal pandas frame."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec
from types import NoneType
from typing import Any

import numpy as np

from whyso.core.arrays import Array
from whyso.core.errors import WhysoError, require_names
from whyso.data.tables.arrays import ColumnTable
from whyso.data.tables.base import NUMERIC_KINDS, Table
from whyso.data.tables.pandas_frames import PandasTable

_NUMBER_TYPES = {int, float, NoneType}
_TEXT_TYPES = {str, NoneType}
_SCALAR_TYPES = {bool, *_NUMBER_TYPES, *_TEXT_TYPES}


class RecordTable(ColumnTable):
    """The columns of dicts that hold only numbers, booleans, text and None. It is faster to build than a frame."""

    @cached_property
    def native(self) -> Any:
        """The equal pandas frame, or an array if pandas is not installed."""
        frame = ColumnTable(self.arrays, self.names).native
        if isinstance(frame, np.ndarray):
            return frame
        # pandas keeps None where a column has no other value, and scikit-learn distinguishes it from NaN.
        for column in self.non_numeric_columns:
            if all(cell is None for cell in self.arrays[column]):
                frame.isetitem(column, self.arrays[column])
        return frame


def build_record_table(data: Any, argument_name: str) -> Table:
    """Return the table for a dict of one row's cells, a dict of columns, or a list of row dicts."""
    columns = _collect_columns(data, argument_name)
    converted = [_convert_column(cells) for cells in columns.values()]
    needs_pandas = any(array is None for array in converted) or set(map(type, columns)) != {str}
    if needs_pandas and find_spec("pandas"):
        import pandas

        return PandasTable.from_frame(pandas.DataFrame(columns), argument_name)
    arrays = [_to_objects(cells) if array is None else array for array, cells in zip(converted, columns.values())]
    return RecordTable(arrays, require_names(argument_name, columns))


def _collect_columns(data: Any, argument_name: str) -> Mapping[Hashable, Any]:
    if not isinstance(data, dict):
        if not all(isinstance(row, dict) and row.keys() == data[0].keys() for row in data):
            raise WhysoError(f"{argument_name} is a list of dicts whose keys are not all the same.")
        data = {name: [row[name] for row in data] for name in data[0]}
    columns = {name: [cells] if _is_scalar(cells) else cells for name, cells in data.items()}
    is_flat = all(getattr(cells, "ndim", 1) == 1 for cells in columns.values())
    if not is_flat or len(set(map(len, columns.values()))) != 1:
        raise WhysoError(f"{argument_name} is a dict, but neither of one row's cells nor of columns of one length.")
    return columns


def _is_scalar(value: object) -> bool:
    return type(value) in _SCALAR_TYPES or isinstance(value, str | bytes) or not hasattr(value, "__len__")


def _convert_column(cells: Any) -> Array | None:
    """Return the array that pandas would build, or None if only pandas can infer the dtype."""
    if isinstance(cells, np.ndarray):
        is_numeric = cells.dtype.kind in NUMERIC_KINDS and not np.ma.isMaskedArray(cells)
        return np.asarray(cells) if is_numeric else None
    if hasattr(cells, "iloc"):  # a Series, which pandas aligns by index
        return None
    if not isinstance(cells, list):
        cells = list(cells)
    cell_types = set(map(type, cells))
    if cell_types <= _TEXT_TYPES:
        return _to_objects(cells) if cells else np.zeros(0)
    if cell_types <= _NUMBER_TYPES:
        return np.array(cells, None if cell_types == {int} else np.float64)
    if len(cell_types) == 1 and isinstance(cells[0], bool | np.bool_ | np.integer | np.floating):
        return np.array(cells)
    return None


def _to_objects(cells: Sequence[object]) -> Array:
    return np.fromiter(cells, object, len(cells))
