"""Tests whether a user's function transforms each cell of a table independently, by calling it on a symbolic table."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

_ELEMENTWISE_FUNCTIONS = (np.clip, np.round, np.nan_to_num)
_ROW_DEPENDENT_OPTIONS = {"method", "limit"}  # of `fillna`


def is_elementwise(function: Callable[..., object], keywords: Mapping[str, object]) -> bool:
    """Return whether `function(table, **keywords)` applies only elementwise operations to the table."""
    table = _SymbolicTable()
    try:
        return function(table, **keywords) is table
    except Exception:
        return False


class _SymbolicTable(np.lib.mixins.NDArrayOperatorsMixin):
    """Returns itself from an elementwise operation with scalars or with itself, and raises in any other operation."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: object, **keywords: object) -> object:
        if method != "__call__" or ufunc.signature is not None or ufunc.nout != 1:
            return NotImplemented
        return self._apply_operation(*arguments, **keywords)

    def __array_function__(
        self, function: object, types: object, arguments: tuple[object, ...], keywords: Mapping[str, object]
    ) -> object:
        # With one argument, np.where returns indices.
        if function in _ELEMENTWISE_FUNCTIONS or (function is np.where and len(arguments) == 3):
            return self._apply_operation(*arguments, **keywords)
        return NotImplemented

    def __array__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError("A symbolic table has no values.")

    def __bool__(self) -> NoReturn:
        raise TypeError("A symbolic table has no truth value.")

    def _apply_operation(self, *arguments: object, **keywords: object) -> "_SymbolicTable":
        operands: list[Any] = [operand for operand in (*arguments, *keywords.values()) if operand is not self]
        has_array_operand = any(np.ndim(operand) != 0 for operand in operands)
        if has_array_operand or keywords.keys() & _ROW_DEPENDENT_OPTIONS:
            raise TypeError("The operation is not elementwise.")
        return self

    astype = clip = round = fillna = abs = copy = toarray = to_numpy = _apply_operation
