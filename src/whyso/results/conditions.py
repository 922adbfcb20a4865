"""Constraints that reasons and contrasts refer to: a condition on a column, and an interval for a regression."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any, NamedTuple

from whyso.core.formatting import format_exactly

_MIN_PRINTED_DIGITS = 6


class Interval(NamedTuple):
    """The closed interval in which a regression's prediction counts as unchanged.

    Attributes
    ----------
    low, high : float
        The inclusive bounds. Either may be infinite.
    """

    low: float
    high: float

    def __str__(self) -> str:
        # Round outwards, so that the printed interval contains the true one.
        low = _format_bound(self.low, ROUND_FLOOR)
        high = _format_bound(self.high, ROUND_CEILING)
        if math.isinf(self.low) == math.isinf(self.high):
            return f"between {low} and {high}"
        return f"at most {high}" if math.isinf(self.low) else f"at least {low}"


class Condition(NamedTuple):
    """One test of a column, as listed in the `details` of a reason or contrast.

    Attributes
    ----------
    feature : int
        The column's index in the caller's table.
    name : str
        The column's name.
    operator : {"<=", "<", ">", ">=", "==", "!=", "in", "not in", "missing", "present"}
        The comparison.
    threshold : number, category, tuple of categories or None
        The right operand.
    sign : bool
        False for an upper bound, which negates one of the model's conditions `x > threshold`.
    weight : float or None
        The weight of the column's player, if `weights` was passed.
    or_missing : bool
        Whether a missing value also satisfies the condition.
    negates : Condition or None
        For a change of a contrast, a condition that the row satisfies and the new value does not. Between two numbers,
        it is the last of the model's thresholds that the change crosses.
    """

    feature: int
    name: str
    operator: str
    threshold: Any
    sign: bool
    weight: float | None = None
    or_missing: bool = False
    negates: "Condition | None" = None


def _format_bound(bound: float, rounding: str) -> str:
    """Round `bound` in the `decimal` mode `rounding`, keeping all integer digits and at least one decimal."""
    if not math.isfinite(bound):
        return str(bound)
    number = Decimal(repr(float(bound)))
    digit_count = max(_MIN_PRINTED_DIGITS, number.adjusted() + 2)
    rounded = Context(digit_count, rounding).create_decimal(number)
    return format_exactly(float(rounded))
