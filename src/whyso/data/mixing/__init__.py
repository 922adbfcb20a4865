"""Builds model inputs that take their present cells from one row and their absent cells from background rows.

The result has the row's table type and dtypes. A dtype is widened only if it cannot hold the background's values.
"""

from whyso.data.mixing.arrays import mix_numbers, mix_sparse
from whyso.data.mixing.comparison import find_differing_cells
from whyso.data.mixing.editing import (
    build_constant_row,
    convert_like,
    mask_cells,
    replace_cells,
    replace_columns,
    split_rows,
)
from whyso.data.mixing.lazy import Mixture, MixtureRenderer
from whyso.data.mixing.tables import mix_rows

__all__ = [
    "Mixture",
    "MixtureRenderer",
    "build_constant_row",
    "convert_like",
    "find_differing_cells",
    "mask_cells",
    "mix_numbers",
    "mix_rows",
    "mix_sparse",
    "replace_cells",
    "replace_columns",
    "split_rows",
]
