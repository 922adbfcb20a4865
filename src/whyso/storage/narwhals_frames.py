"""A polars or PyArrow table as arrays and back, with its dtypes. The dict keys here are the file format."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from whyso.data.tables import FrameTable
from whyso.storage.columns import build_dictionary_column, decode_cells, encode_cells
from whyso.storage.libraries import require_library

if TYPE_CHECKING:
    import narwhals
    from narwhals.dtypes import DType

Backend = Literal["polars", "pyarrow"]
_SavedColumn = dict[str, Any]

_BACKENDS: tuple[Backend, ...] = ("polars", "pyarrow")
_DTYPE_PARAMETERS = ("time_unit", "time_zone", "categories")


def detect_backend(value: object) -> Backend | None:
    """Return the library that defines the class of `value`, if it is polars or PyArrow."""
    library = type(value).__module__.partition(".")[0]
    return next((backend for backend in _BACKENDS if backend == library), None)


def encode_frame(native_frame: Any, backend: Backend) -> dict[str, object]:
    """Return the keyword arguments from which `decode_frame` rebuilds `native_frame`."""
    import narwhals

    frame = narwhals.from_native(native_frame, eager_only=True)
    table = FrameTable(native_frame, tuple(frame.columns))
    columns = [_encode_column(frame[name], table, index) for index, name in enumerate(frame.columns)]
    return {"backend": backend, "columns": columns}


def decode_frame(backend: Backend, columns: list[_SavedColumn]) -> object:
    """Rebuild a table of the library `backend`."""
    if backend not in _BACKENDS:
        raise ValueError(f"{backend!r} is not a supported data frame library")
    require_library(backend)
    series_by_name = {column["name"]: _decode_column(column, backend) for column in columns}
    first_series, *other_series = series_by_name.values()
    # `narwhals.from_dict` would turn an Enum into a Categorical.
    return first_series.to_frame().with_columns(*other_series).to_native()


def _encode_column(series: narwhals.Series[Any], table: FrameTable, index: int) -> _SavedColumn:
    """Encode `series`, which is column `index` of `table`."""
    import narwhals

    dtype = series.dtype
    has_nulls = series.null_count() > 0
    is_integral = dtype.is_integer() or dtype == narwhals.Boolean
    null_mask = None
    cells: object
    if dtype.is_float() or (is_integral and not has_nulls):
        cells = table.get_column(index)
        if has_nulls:  # null and NaN are distinct values
            null_mask = series.is_null().to_numpy()
    elif dtype == narwhals.String:
        cells = build_dictionary_column(*table.factorize(index))
    else:
        cells = encode_cells(np.fromiter(series.to_list(), object))

    parameters = [getattr(dtype, name) for name in _DTYPE_PARAMETERS if hasattr(dtype, name)]
    return {
        "name": series.name,
        "type": type(dtype).__name__,
        "options": parameters,
        "cells": cells,
        "nulls": null_mask,
    }


def _decode_column(column: _SavedColumn, backend: Backend) -> narwhals.Series[Any]:
    import narwhals

    dtype_class = getattr(narwhals.dtypes, column["type"])
    if not issubclass(dtype_class, narwhals.dtypes.DType):
        raise ValueError(f"{column['type']!r} is not a column type")
    cells = decode_cells(column["cells"])
    if column["nulls"] is not None:
        cells = np.where(column["nulls"], np.array(None), cells)
    try:
        values = cells.tolist() if cells.dtype == object else np.array(cells)
        series = narwhals.new_series(column["name"], values, backend=backend)
        return _cast_series(series, dtype_class, column["options"])
    except Exception as error:  # each library raises its own exception classes
        raise ValueError(f"column {column['name']!r} does not fit its type: {error}") from error


def _cast_series(
    series: narwhals.Series[Any], dtype_class: type[DType], parameters: list[object]
) -> narwhals.Series[Any]:
    import narwhals

    if dtype_class is narwhals.Categorical and series.implementation.is_pyarrow():
        # A cast would convert the categories to text.
        encoded: narwhals.Series[Any] = narwhals.from_native(series.to_native().dictionary_encode(), series_only=True)
        return encoded.alias(series.name)
    inferred_dtypes = (narwhals.Decimal, narwhals.List, narwhals.Array, narwhals.Struct, narwhals.Unknown)
    if dtype_class in inferred_dtypes:
        return series
    return series.cast(dtype_class(*parameters))
