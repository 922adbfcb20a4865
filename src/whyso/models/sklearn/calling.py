"""Calls an estimator's method on a batch, in the form in which the estimator was fitted."""

import sys
from importlib.util import find_spec
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Floats
from whyso.data.batches import to_native
from whyso.data.columns import Columns
from whyso.data.tables import ColumnTable, FrameTable, PandasTable, SparseTable, Table, as_table
from whyso.models.libraries import detect_library
from whyso.models.sklearn.columns import get_declared_columns

# Used as a method name for the raw output of a model with a log link, which has no method of its own.
LOG_OF_PREDICT = "log(predict)"

_FIRST_XGBOOST_WITH_CATEGORIES = (3, 1)


def call_model_method(model: object, method_name: str, batch: object) -> Floats:
    """Return the result of one of the model's methods for `batch`, with shape (rows, outputs)."""
    model_input = convert_model_input(model, get_declared_columns(model), batch)
    is_logarithm = method_name == LOG_OF_PREDICT
    method = getattr(model, "predict" if is_logarithm else method_name)
    result = to_matrix(method(model_input))
    return np.log(result) if is_logarithm else result


def to_matrix(result: Any) -> Array:
    """Return the result of a prediction method as (rows, outputs). A list of matrices has one for each target."""
    if isinstance(result, list) and np.ndim(result[0]) == 2:
        return np.hstack(result)
    matrix = np.asarray(result.toarray() if hasattr(result, "toarray") else result)
    return matrix.reshape(len(matrix), -1)


def convert_model_input(model: object, columns: Columns | None, batch: object) -> Any:
    """Return `batch` in a type that `model` accepts.

    A table must already be in the order of the model's `columns`. It gets column names if and only if the model was
    fitted with them.
    """
    if not isinstance(batch, Table):
        return to_native(batch)
    table = batch
    if isinstance(table, FrameTable) and _requires_pandas(model, table) and find_spec("pandas"):
        table = as_table(table.frame.to_pandas())
    if isinstance(table, PandasTable | ColumnTable) and table.non_numeric_columns and _requires_category_dtype(model):
        table = _convert_text_to_categories(table)

    if columns is None or bool(columns.names) == bool(table.names) or isinstance(table, SparseTable):
        return table.native
    if not columns.names and not table.non_numeric_columns:
        return table.to_matrix()
    column_values = [table.get_column(column) for column in range(table.width)]
    renamed_batch = ColumnTable(column_values, columns.names).native
    return renamed_batch.infer_objects() if hasattr(renamed_batch, "infer_objects") else renamed_batch


def _find_booster_library(model: Any) -> str | None:
    """Return the library of the booster that receives the model's input unchanged, or None."""
    library = detect_library(model)
    if library != "sklearn":
        return library
    return _find_booster_library(model.estimator) if hasattr(model, "estimator") else None


def _requires_category_dtype(model: object) -> bool:
    """Return whether the model rejects text columns, but matches pandas categories by their values."""
    library = _find_booster_library(model)
    if library == "xgboost":
        major, minor = sys.modules["xgboost"].__version__.split(".")[:2]
        return (int(major), int(minor)) >= _FIRST_XGBOOST_WITH_CATEGORIES
    return library == "lightgbm"


def _requires_pandas(model: object, table: FrameTable) -> bool:
    # The boosters accept text categories only from pandas.
    if _find_booster_library(model) == "catboost" or _requires_category_dtype(model):
        return bool(table.non_numeric_columns)
    # A ColumnTransformer rejects Arrow tables.
    may_transform_columns = hasattr(model, "steps") or hasattr(model, "transform")
    return may_transform_columns and table.frame.implementation.is_pyarrow()


def _convert_text_to_categories(table: Table) -> Table:
    frame = table.native
    if not hasattr(frame, "dtypes"):  # pandas is not installed
        return table
    text_columns = [
        frame.columns[index] for index in table.non_numeric_columns if frame.dtypes.iloc[index].name != "category"
    ]
    if not text_columns:
        return table
    return as_table(frame.astype(dict.fromkeys(text_columns, "category")))
