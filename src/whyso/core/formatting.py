"""Plain-text formatting of values, counts and tables."""

import unicodedata
from collections.abc import Sequence

import numpy as np

_MAX_SIGNIFICANT_DIGITS = 17  # enough to identify any float64


def is_missing(value: object) -> bool:
    """Return whether a cell is None, NaN, NaT or pandas's NA."""
    if value is None or type(value).__name__ == "NAType":
        return True
    # An array is unhashable, and its comparison has no truth value.
    return value.__hash__ is not None and bool(value != value)


def format_exactly(value: object) -> str:
    """Return the shortest text that parses back to `value` in its dtype."""
    if is_missing(value):
        return "missing"
    if not isinstance(value, float | np.floating):
        return str(value)
    return repr(float(str(value))).removesuffix(".0")


def find_shortest_number(low: float, high: float) -> float:
    """Return a number in `[low, high)` with the fewest significant digits, or `low` if the interval is empty."""
    if low <= 0 < high:
        return 0.0
    midpoint = low / 2 + high / 2 if np.isfinite(high) else low
    for digit_count in range(1, _MAX_SIGNIFICANT_DIGITS + 1):
        for number in (low, midpoint):
            rounded = float(f"{number:.{digit_count}g}")
            if low <= rounded < high:
                return rounded
    return low


def format_value(value: object, width: int = 40) -> str:
    """Return `value` as one line of at most `width` characters.

    Control characters are escaped, so that a user's text cannot send commands to a terminal.
    """
    if is_missing(value):
        return "missing"
    text = _format_float(value) if isinstance(value, float) else str(value)
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return text if len(text) <= width else text[: width - 1] + "…"


def _format_float(value: float) -> str:
    """Round to 6 significant digits, but keep all digits before the decimal point."""
    return f"{value:.0f}" if 999_999 <= abs(value) < 1e16 else f"{value:.6g}"


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that differ only in case, whitespace, underscores or Unicode form."""
    canonical_name = unicodedata.normalize("NFKC", name).casefold()
    words = canonical_name.replace("_", " ").split()
    return " ".join(words)


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, such as "1 row" or "1,000 rows"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_aligned_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of an indented table, with the first column left-aligned and the others right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = []
    for label, *cells in rows:
        padded_cells = [label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]
        line = "  " + "  ".join(padded_cells)
        lines.append(line.rstrip())
    return lines
