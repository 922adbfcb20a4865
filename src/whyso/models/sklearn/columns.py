"""The columns on which an estimator was fitted."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from whyso.core.errors import UnsupportedStructureError
from whyso.data.columns import Columns
from whyso.models.libraries import detect_library, get_class_name, is_defined_in


def get_declared_columns(model: object) -> Columns | None:
    """Return the columns that `n_features_in_` and `feature_names_in_` declare, or None."""
    column_count = getattr(model, "n_features_in_", None)
    if column_count is None:
        return None
    names = getattr(model, "feature_names_in_", None)
    return Columns(int(column_count), None if names is None else tuple(map(str, names)))


def find_columns(model: object) -> Columns | None:
    """Return the declared columns, or None, allowing for names that come from a LightGBM member.

    LightGBM replaces the spaces in names with underscores, and a meta-estimator copies the names of its member.
    """
    columns = get_declared_columns(model)
    if columns is None or columns.names is None or "lightgbm" not in sys.modules:
        return columns
    if any(character.isspace() for name in columns.names for character in name):
        return columns
    has_lightgbm_member = any(detect_library(parameter) == "lightgbm" for parameter in _iterate_parameters(model))
    return replace(columns, uses_underscores=True) if has_lightgbm_member else columns


def require_columns(model: object) -> Columns:
    """Return the result of `find_columns`, or raise `UnsupportedStructureError` if the model declares none."""
    columns = find_columns(model)
    if columns is None:
        raise UnsupportedStructureError(f"The {type(model).__name__} does not declare which columns it reads.")
    return columns


def _iterate_parameters(model: Any) -> Iterator[object]:
    """Yield the values of the model's parameters at any depth, among which are the estimators that it wraps."""
    if not is_defined_in(model, "sklearn"):
        return
    for parameter in model.get_params().values():
        yield parameter
        if get_class_name(parameter) == "FrozenEstimator":  # it does not list its estimator's parameters
            yield from _iterate_parameters(parameter)
