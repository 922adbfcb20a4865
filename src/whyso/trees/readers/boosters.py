"""Calls a fitted XGBoost or LightGBM model on a table, so that its ensemble can be checked against it."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from whyso.core.arrays import Array
from whyso.data.tables import ArrayTable, SparseTable, Table
from whyso.models.boosters import BoosterFunction, get_predict_function
from whyso.trees.ensemble import Ensemble
from whyso.trees.schema import Schema


def attach_booster(ensemble: Ensemble, model: object, compute_margin: BoosterFunction) -> Ensemble:
    """Return the ensemble with the fitted model's own margin and `predict`, as functions of a table."""
    schema = ensemble.encoder
    assert isinstance(schema, Schema)
    predict = get_predict_function(model, ensemble.decision_rule)
    return replace(
        ensemble,
        original_output=partial(_call_booster, compute_margin, schema),
        original_predict=None if predict is None else partial(_call_booster, predict, schema),
    )


def build_booster_input(table: Table, schema: Schema) -> Any:
    """Return the table in a type that a booster's `predict` accepts. The booster encodes the categories itself."""
    categories = schema.get_table_labels(table)
    if not categories:
        is_numeric_matrix = isinstance(table, ArrayTable | SparseTable) and not table.non_numeric_columns
        return table.native if is_numeric_matrix else table.to_matrix().astype(np.float64)
    try:
        import pandas
    except ImportError:
        return schema.encode(table)
    columns = {}
    for column in range(table.width):
        if column in categories:
            columns[column] = _build_categorical(table, column, categories[column])
        else:
            columns[column] = table.get_numeric_column(column)
    return pandas.DataFrame(columns)


def _call_booster(function: BoosterFunction, schema: Schema, table: Table) -> Array:
    data = build_booster_input(table, schema)
    if isinstance(table, SparseTable) and data.dtype.kind != "f":
        data = data.astype(float)  # LightGBM accepts only sparse matrices of floats
    return function(data)


def _build_categorical(table: Table, column: int, training_categories: Sequence[Hashable]) -> Any:
    """Return a column as a pandas categorical with the `training_categories`. Any other value becomes missing."""
    import pandas

    table_codes, table_categories = table.dictionary_encode(column)
    category_index = pandas.Index(training_categories)
    # The appended entry maps -1, the code of a missing value, to itself.
    training_codes = np.append(category_index.get_indexer(table_categories), -1)
    return pandas.Categorical.from_codes(training_codes[table_codes], category_index)
