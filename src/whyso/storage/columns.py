"""Dictionary encoding of a column: its distinct `labels`, and each cell's index among them as `codes`."""

from typing import TypedDict

import numpy as np

from whyso.core.arrays import Array
from whyso.data.tables import ColumnTable


class DictionaryColumn(TypedDict):
    """The saved form of a non-numeric column. The code of a missing cell is -1."""

    codes: Array
    labels: list[object]


def build_dictionary_column(codes: Array, labels: list[object]) -> DictionaryColumn:
    """Return the saved form of a factorized column."""
    return {"codes": codes.astype(np.int32), "labels": labels}


def are_hashable(cells: Array) -> bool:
    """Return whether every cell can be a label, which a list or a record cannot."""
    if cells.dtype != object:
        return True
    return all(cell_type.__hash__ is not None for cell_type in set(map(type, cells)))


def encode_cells(cells: Array) -> Array | DictionaryColumn:
    """Dictionary-encode a column of text or hashable objects. Any other column is returned unchanged."""
    if cells.dtype.kind not in "OUT" or not are_hashable(cells):
        return cells
    codes, labels = ColumnTable([cells], None).factorize(0)
    return build_dictionary_column(codes, labels)


def decode_cells(column: Array | DictionaryColumn, missing_value: object = None) -> Array:
    """Invert `encode_cells`, with `missing_value` in the missing cells of an encoded column."""
    if isinstance(column, np.ndarray):
        return column
    labels = np.fromiter([*column["labels"], missing_value], object)
    return np.asarray(labels[column["codes"]])
