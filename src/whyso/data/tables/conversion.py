"""Wraps the caller's data in the matching `Table` subclass."""

import sys
from typing import Any

import numpy as np

from whyso.core.arrays import Array
from whyso.core.devices import get_device_library
from whyso.core.errors import WhysoError, require_names
from whyso.data.tables.arrays import ArrayTable, SparseTable
from whyso.data.tables.base import Table
from whyso.data.tables.boosters import read_booster_matrix
from whyso.data.tables.device import DeviceTable
from whyso.data.tables.frames import FrameTable
from whyso.data.tables.pandas_frames import PandasTable
from whyso.data.tables.records import build_record_table
from whyso.data.tensors import as_array, is_jax_array, is_tensor

_FLOAT64_BYTES = 8


def as_table(data: Any, argument_name: str = "The data") -> Table:
    """Return `data` as a table. A flat sequence, a pandas Series or a dict of cells is one row.

    Error messages refer to `data` as `argument_name`.
    """
    if isinstance(data, np.ndarray):
        return ArrayTable(_convert_to_matrix(data, argument_name), None)
    if isinstance(data, Table):
        return data
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Series):
        data = data.to_frame().T.infer_objects()
    if pandas and isinstance(data, pandas.DataFrame):
        return PandasTable.from_frame(data, argument_name)
    sparse = sys.modules.get("scipy.sparse")
    if sparse and sparse.issparse(data):
        return _convert_sparse_matrix(data)
    if isinstance(data, dict) or (isinstance(data, list | tuple) and data and isinstance(data[0], dict)):
        return build_record_table(data, argument_name)
    if isinstance(data, list | tuple):
        return ArrayTable(_convert_to_matrix(data, argument_name), None)
    if get_device_library(data):
        return DeviceTable.from_array(data, argument_name)
    if is_tensor(data) or is_jax_array(data):
        return as_table(as_array(data), argument_name)
    if (booster_table := read_booster_matrix(data, argument_name)) is not None:
        return booster_table
    return _convert_frame(data, argument_name)


def _convert_sparse_matrix(matrix: Any) -> SparseTable:
    """Return a table of `matrix` in canonical CSR format, without modifying `matrix`."""
    if matrix.ndim == 1:
        matrix = matrix.reshape(1, -1)
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return SparseTable(matrix, None)


def _convert_to_matrix(data: Array | list[object] | tuple[object, ...], argument_name: str) -> Array:
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    try:
        matrix = np.asarray(data)
    except ValueError:
        raise WhysoError(f"{argument_name} has rows of different lengths.") from None
    if matrix.dtype.kind in "US" and not isinstance(data, np.ndarray):
        matrix = np.asarray(data, object)  # a string dtype would convert the numeric cells to text
    if matrix.ndim not in (1, 2) or matrix.dtype.kind in "cV":
        raise WhysoError(
            f"{argument_name} must be rows by columns of real numbers, text or objects; "
            f"got {matrix.dtype} of shape {matrix.shape}."
        )
    if matrix.dtype.kind == "f" and matrix.dtype.itemsize > _FLOAT64_BYTES:  # no model reads extended precision
        matrix = matrix.astype(np.float64)
    if not matrix.dtype.isnative:
        matrix = matrix.astype(matrix.dtype.newbyteorder("="))
    return matrix if matrix.ndim == 2 else matrix[None]


def _convert_frame(data: Any, argument_name: str) -> FrameTable:
    import narwhals

    if hasattr(data, "column_names"):  # Arrow allows duplicate names, for which Narwhals raises its own error
        require_names(argument_name, data.column_names)
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow and isinstance(data, pyarrow.RecordBatch):
        data = pyarrow.table(data)
    frame = narwhals.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        raise WhysoError(
            f"{argument_name} is a {type(data).__name__}. Pass a NumPy, CuPy or JAX array, a tensor, a SciPy sparse "
            "matrix, or a pandas, polars or Arrow table (collect a lazy one first; for Dask or Spark, use "
            "whyso.distributed)."
        )
    return FrameTable(data, tuple(frame.columns))
