"""The cells of an `xgboost.DMatrix` or a `catboost.Pool` as a table."""

import sys
from typing import Any

import numpy as np

from whyso.core.arrays import Array
from whyso.core.errors import WhysoError, require_names
from whyso.data.tables.arrays import ArrayTable, SparseTable
from whyso.data.tables.base import Table
from whyso.data.tables.pandas_frames import PandasTable

_MIN_DENSITY = 0.1  # a DMatrix that stores a smaller fraction of its cells stays sparse


def read_booster_matrix(data: object, argument_name: str) -> Table | None:
    """Return the table of a DMatrix or a Pool, or None if `data` is neither."""
    xgboost = sys.modules.get("xgboost")
    if xgboost and isinstance(data, xgboost.DMatrix):
        if type(data).__name__.endswith("QuantileDMatrix"):
            raise WhysoError(
                f"{argument_name} is a {type(data).__name__}, which stores bins instead of the cells. "
                "Pass the table that it was built from, or a DMatrix."
            )
        return _read_dmatrix(data, argument_name)
    catboost = sys.modules.get("catboost")
    if catboost and isinstance(data, catboost.Pool):
        return _read_pool(data, argument_name)
    return None


def _require_no_margin(margin: Array, argument_name: str, description: str) -> None:
    """Refuse a margin, which the library adds to its predictions and a table cannot carry."""
    if np.size(margin):
        raise WhysoError(
            f"{argument_name} is a {description}. Pass the rows without it, and pass the margin as base_margin=."
        )


def _read_dmatrix(matrix: Any, argument_name: str) -> Table:
    _require_no_margin(matrix.get_base_margin(), argument_name, "DMatrix with a base_margin")
    names = require_names(argument_name, matrix.feature_names) if matrix.feature_names else None
    sparse_table = SparseTable(matrix.get_data(), names)
    categories = _read_categories(matrix)
    if not categories and sparse_table.native.nnz < _MIN_DENSITY * len(sparse_table) * sparse_table.width:
        return sparse_table
    cells = sparse_table.to_nan_filled_matrix().astype(np.float32)
    if not categories:
        return ArrayTable(cells, names)
    import pandas

    frame = pandas.DataFrame(cells, columns=names)
    for column, column_categories in categories.items():
        codes = np.nan_to_num(cells[:, column], nan=-1).astype(np.intp)
        frame.isetitem(column, pandas.Categorical.from_codes(codes, column_categories))
    return PandasTable(frame, names)


def _read_categories(matrix: Any) -> dict[int, list[object]]:
    """Return the categories of each categorical column. XGBoost records them from version 3.1."""
    if "c" not in (matrix.feature_types or ()) or not hasattr(matrix, "get_categories"):
        return {}
    categories = matrix.get_categories(export_to_arrow=True)
    columns = [] if categories.empty() else categories.to_arrow()
    return {column: values.to_pylist() for column, (_, values) in enumerate(columns) if values is not None}


def _read_pool(pool: Any, argument_name: str) -> Table:
    _require_no_margin(pool.get_baseline(), argument_name, "Pool with a baseline")
    has_only_numbers = not (
        pool.get_cat_feature_indices() or pool.get_text_feature_indices() or pool.get_embedding_feature_indices()
    )
    if pool.is_quantized() or not has_only_numbers:
        raise WhysoError(
            f"{argument_name} is a Pool that is quantized or has categorical, text or embedding features, whose cells "
            "CatBoost does not return. Pass the table that it was built from."
        )
    names = pool.get_feature_names()
    has_names = names and all(names)
    return ArrayTable(pool.get_features(), require_names(argument_name, names) if has_names else None)
