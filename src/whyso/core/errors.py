"""Exception classes, and validators for common arguments."""

from collections import Counter
from collections.abc import Collection, Iterable
from numbers import Integral

_MAX_LISTED_CHOICES = 30


class WhysoError(Exception):
    """The model, the data or an argument is invalid. The message names the cause.

    Examples
    --------
    >>> import whyso
    >>> try:
    ...     whyso.methods.Kernel(solver="svd")
    ... except whyso.WhysoError as error:
    ...     print(error)
    solver='svd' is not known. Choose from 'normal', 'qr'.
    """


class UnsupportedStructureError(WhysoError):
    """The model is valid, but is not a sum of trees or of columns, so it can only be explained by calling it."""


class BudgetExhaustedError(Exception):
    """A search has exhausted its budget or its timeout. whyso catches this and returns the best result so far."""


def format_items(items: Iterable[object], max_items: int = 8) -> str:
    """Return the comma-separated `repr` of the first `max_items` items, followed by the number of omitted ones."""
    # `item()` converts a NumPy scalar, whose own `repr` includes its type.
    texts = [repr(item.item() if hasattr(item, "item") else item) for item in items]
    omitted_count = len(texts) - max_items
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(texts[:max_items]) + suffix


def require_choice(option: str, value: object, choices: Collection[object]) -> None:
    """Raise `WhysoError` unless `value`, the argument named `option`, is one of `choices`."""
    for choice in choices:
        # Only strings are compared by equality: 1 must not match True, and an array has no truth value.
        if value is choice or (isinstance(value, str) and value == choice):
            return
    raise WhysoError(f"{option}={value!r} is not known. Choose from {format_items(choices, _MAX_LISTED_CHOICES)}.")


def require_count(option: str, value: object, minimum: int = 1, maximum: int | None = None) -> int:
    """Return `value` as an int. Raise `WhysoError` unless it is an integer within the inclusive bounds."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise WhysoError(f"{option} must be an integer, {minimum} or more; got {value!r}.")
    if maximum is not None and int(value) > maximum:
        raise WhysoError(f"{option} must be at most {maximum:,}; got {value!r}.")
    return int(value)


def require_names(option: str, names: object, expected_count: int | None = None) -> tuple[str, ...]:
    """Return `names` as strings. Raise `WhysoError` if any is repeated, or if their number is not `expected_count`."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise WhysoError(f"{option} must be a list of names; got {names!r}.")
    strings = tuple(map(str, names))
    if expected_count is not None and len(strings) != expected_count:
        raise WhysoError(f"{option} has {len(strings)} names, but {expected_count} are needed.")
    if len(set(strings)) < len(strings):
        repeated_names = [name for name, frequency in Counter(strings).items() if frequency > 1]
        raise WhysoError(f"{option} has repeated names: {format_items(repeated_names)}.")
    return strings
