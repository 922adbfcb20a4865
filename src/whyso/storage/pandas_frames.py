"""A pandas frame as arrays and back, with its dtypes and its index. The dict keys here are the file format."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from whyso.storage.columns import are_hashable, build_dictionary_column, decode_cells
from whyso.storage.libraries import require_library

if TYPE_CHECKING:
    import pandas

_SavedColumn = dict[str, Any]


def encode_pandas_frame(frame: pandas.DataFrame) -> dict[str, object]:
    """Return the keyword arguments from which `decode_pandas_frame` rebuilds `frame`."""
    import pandas

    index = frame.index
    index_range = index_levels = None
    if isinstance(index, pandas.RangeIndex):
        index_range = [index.start, index.stop, index.step]
    else:
        index_levels = [_encode_series(index.get_level_values(level).to_series()) for level in range(index.nlevels)]

    fields: dict[str, object] = {
        "names": frame.columns.tolist(),
        "columns": [_encode_series(series) for _, series in frame.items()],
        "index": index_levels,
        "range": index_range,
        "index_names": list(index.names),
    }
    if any(frame.columns.names):
        fields["level_names"] = list(frame.columns.names)
    return fields


def decode_pandas_frame(
    names: list[object],
    columns: list[_SavedColumn],
    index: list[_SavedColumn] | None,
    range: list[int] | None,
    index_names: list[object],
    level_names: list[object] | None = None,
) -> pandas.DataFrame:
    """Rebuild a frame. Its index is either a `range` of start, stop and step, or the levels in `index`."""
    require_library("pandas")
    import pandas

    column_index = pandas.Index(names)  # a list of tuples gives a MultiIndex
    if level_names:
        column_index = column_index.set_names(level_names)

    levels = [pandas.Index(_decode_series(level)) for level in index or ()]
    if range:
        row_index = pandas.RangeIndex(*range)
    elif len(levels) == 1:
        row_index = levels[0]
    else:
        row_index = pandas.MultiIndex.from_arrays(levels)

    series_by_position = dict(enumerate(map(_decode_series, columns)))
    # Without columns, only the index gives the number of rows.
    frame = pandas.DataFrame(series_by_position, index=None if columns else row_index)
    return frame.set_axis(column_index, axis=1).set_axis(row_index.set_names(index_names))


def _encode_series(series: pandas.Series) -> _SavedColumn:
    import pandas

    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return {"cells": series.to_numpy()}
    if dtype.name == "category":
        categories = _encode_series(dtype.categories.to_series())
        return {"cells": series.cat.codes.to_numpy(), "categories": categories, "ordered": dtype.ordered}
    if dtype.name.startswith("interval"):
        bounds = [_encode_series(pandas.Series(bound)) for bound in (series.array.left, series.array.right)]
        return {"ends": bounds, "closed": dtype.closed}

    may_be_nested = dtype.name == "object" or dtype.type in (list, dict)
    if may_be_nested and not are_hashable(series.to_numpy()):
        return {"cells": series.to_numpy()}
    codes, labels = series.factorize()
    if dtype.name.startswith("period"):
        labels = labels.astype(str)
    return {"cells": build_dictionary_column(codes, labels.tolist()), "type": str(dtype)}


def _decode_series(column: _SavedColumn) -> pandas.Series:
    import pandas

    if "ends" in column:
        left, right = map(_decode_series, column["ends"])
        return pandas.Series(pandas.IntervalIndex.from_arrays(left, right, column["closed"]))
    if "categories" in column:
        categories = pandas.Index(_decode_series(column["categories"]))
        return pandas.Series(pandas.Categorical.from_codes(column["cells"], categories, column["ordered"]))

    cells = decode_cells(column["cells"], np.nan)
    series = pandas.Series(cells, dtype=cells.dtype, copy=True)
    try:
        dtype = pandas.api.types.pandas_dtype(column.get("type", cells.dtype))
    except (TypeError, ValueError, NotImplementedError):  # pandas cannot parse the names of some Arrow types
        return series
    # Before pandas 3, "str" is NumPy's dtype, and a cast would turn missing values into the text "nan".
    if isinstance(dtype, np.dtype) and dtype.kind == "U":
        return series
    return series.astype(dtype)
