"""A Spark ML vector column as the rows to explain."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from whyso.core.errors import WhysoError, format_items
from whyso.data.columns import build_default_names
from whyso.io.expected_schema import ExpectedSchema

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from pyspark.sql import Column, DataFrame

_DEFAULT_NAME = "features"  # Spark ML's own default


@dataclass(frozen=True)
class VectorColumn:
    """A column of vectors. `item_names` are those that Spark recorded, or else the model's, or else numbered."""

    name: str
    item_names: tuple[str, ...]

    def select_columns(self, frame: DataFrame, keep: tuple[str, ...]) -> DataFrame:
        """Return the `keep` columns, and then the vector as an array."""
        from pyspark.ml.functions import vector_to_array

        def get_column(name: str) -> Column:
            return frame["`" + name.replace("`", "``") + "`"]

        return frame.select(*map(get_column, keep), vector_to_array(get_column(self.name)))

    def expand_arrays(self, arrays: pa.ListArray) -> pd.DataFrame:
        """Return an Arrow array of lists as a pandas frame."""
        import pandas as pd

        width = len(self.item_names)
        other_widths = set(arrays.value_lengths().unique().to_pylist()) - {width}
        if other_widths:
            raise WhysoError(
                f"Column {self.name!r} must hold vectors of {width} items; got {format_items(other_widths)}."
            )
        return pd.DataFrame(np.asarray(arrays.flatten()).reshape(-1, width), columns=self.item_names)


def find_vector_column(frame: DataFrame, expected: ExpectedSchema, model_width: int | None) -> VectorColumn | None:
    """Return the frame's vector column, unless it has none, or has the model's columns themselves."""
    fields = {field.name: field for field in frame.schema if field.dataType.simpleString() == "vector"}
    if not fields or (expected.names and expected.count_matches(frame.columns) == len(expected.names)):
        return None
    names = [name for name in fields if name not in expected.passthrough_columns]
    if _DEFAULT_NAME in fields:
        names = [_DEFAULT_NAME]
    if len(names) > 1:
        raise WhysoError(f"The frame has the vector columns {format_items(names)}. Name the model's {_DEFAULT_NAME!r}.")
    if not names:
        return None
    metadata = fields[names[0]].metadata.get("ml_attr", {})
    attributes = [attribute for group in metadata.get("attrs", {}).values() for attribute in group]
    recorded_names = {attribute["idx"]: attribute["name"] for attribute in attributes if "name" in attribute}
    width = metadata.get("num_attrs") or model_width
    if not width:
        raise WhysoError(f"The size of the vectors in {names[0]!r} is not known. Declare it with VectorSizeHint.")
    if len(recorded_names) == width:
        return VectorColumn(names[0], tuple(recorded_names[index] for index in range(width)))
    return VectorColumn(names[0], tuple(expected.names or build_default_names(width)))
