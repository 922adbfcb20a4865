"""The id columns of a result, and the conversion of its columns to a data frame of the caller's library."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from whyso.core.arrays import Array
from whyso.core.errors import WhysoError
from whyso.data.tables import ColumnTable, FrameTable, PandasTable, RowIndexer, Table, align_rows, as_table
from whyso.data.tables.grouped import GroupedTable


def build_id_table(ids: Any, row_count: int, data: object = None) -> Table:
    """Return `ids`, which is a table, a dict of columns or one column, in the row order of `data`."""
    is_single_column = isinstance(ids, list | tuple) or len(getattr(ids, "shape", ())) == 1
    if is_single_column:
        name = getattr(ids, "name", None) or "id"
        ids = {name: ids}

    table: Table
    if isinstance(ids, Mapping) and ids:
        columns = [np.asarray(align_rows(column, data, "ids")) for column in ids.values()]
        table = ColumnTable(columns, tuple(map(str, ids)))
        lengths = set(map(len, columns))
    else:
        table = as_table(align_rows(ids, data, "ids"), "ids")
        lengths = {len(table)}

    if not table.names or lengths != {row_count}:
        received = f"{max(lengths - {row_count}):,} rows" if table.names else "columns without names"
        raise WhysoError(f"The ids must be named columns of {row_count:,} rows; got {received}.")
    return table


def prepend_ids(
    ids: Table | None, columns: dict[str, Array], rows: RowIndexer = slice(None), exported: bool = False
) -> dict[str, Array]:
    """Return the `rows` of each id column, followed by `columns`. An id with a conflicting name gets " (id)".

    With `exported`, ids keep types that NumPy lacks, so the result is only suitable for a file writer.
    """
    if ids is None:
        return columns
    id_columns = {}
    for index, name in enumerate(ids.names or ()):
        unique_name = f"{name} (id)" if name in columns else name
        id_columns[unique_name] = ids.export_column(index, rows) if exported else ids.get_column(index)[rows]
    return id_columns | columns


def build_frame(columns: Mapping[str, Array], template: Table | None, keep_index: bool = True) -> Any:
    """Return a data frame from the library of `template`, or else from the first of pandas, polars and PyArrow.

    With `keep_index`, a pandas frame gets the index of `template`.
    """
    if isinstance(template, GroupedTable):
        template = template.source
    if not isinstance(template, FrameTable) and find_spec("pandas"):
        import pandas

        index = template.native.index if keep_index and isinstance(template, PandasTable) else None
        return pandas.DataFrame(columns, index)

    import narwhals

    backend: Any
    if isinstance(template, FrameTable):
        backend = narwhals.get_native_namespace(template.native)
    else:
        backend = "polars" if find_spec("polars") else "pyarrow"
    # These libraries infer a type from a list, but not from an object array.
    data = {name: column.tolist() if column.dtype == object else column for name, column in columns.items()}
    return narwhals.from_dict(data, backend=backend).to_native()
