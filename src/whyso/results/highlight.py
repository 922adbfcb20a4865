"""Text whose spans are coloured by their values: orange for positive, and blue for negative."""

from collections.abc import Iterable, Iterator
from html import escape
from typing import NamedTuple

Color = tuple[int, ...]  # red, green and blue, from 0 to 255
ValuedSpan = tuple[str, float | None]  # the value is None for text that is not a player

# From the Okabe-Ito palette, which colour-blind readers can distinguish.
_POSITIVE_COLOR = (230, 159, 0)
_NEGATIVE_COLOR = (86, 180, 233)
_WHITE = 255
_MIN_INTENSITY = 0.02  # a span with no larger fraction of the largest absolute value is not coloured


class _ColoredSpan(NamedTuple):
    text: str
    value: float
    color: Color | None


def highlight_for_terminal(spans: Iterable[ValuedSpan]) -> str:
    """Return the text with ANSI escape sequences for black letters on 24-bit background colours."""
    fragments = []
    for text, _, color in _assign_colors(spans):
        if color is None:
            fragments.append(text)
        else:
            red, green, blue = color
            fragments.append(f"\x1b[30;48;2;{red};{green};{blue}m{text}\x1b[0m")
    return "".join(fragments)


def highlight_for_html(spans: Iterable[ValuedSpan]) -> str:
    """Return the text as an HTML paragraph, in which each coloured span has its value as a tooltip."""
    fragments = []
    for text, value, color in _assign_colors(spans):
        if color is None:
            fragments.append(escape(text))
        else:
            style = f"background:rgb{color};color:#000"
            fragments.append(f'<span style="{style}" title="{value:+.3g}">{escape(text)}</span>')
    return f'<p style="white-space:pre-wrap;overflow-wrap:anywhere">{"".join(fragments)}</p>'


def _assign_colors(spans: Iterable[ValuedSpan]) -> Iterator[_ColoredSpan]:
    numeric_spans = [(text, value or 0.0) for text, value in spans]
    max_magnitude = max((abs(value) for _, value in numeric_spans), default=0) or 1.0
    for text, value in numeric_spans:
        intensity = abs(value) / max_magnitude
        color = None
        if intensity > _MIN_INTENSITY:
            full_color = _POSITIVE_COLOR if value > 0 else _NEGATIVE_COLOR
            color = tuple(round(_WHITE + intensity * (channel - _WHITE)) for channel in full_color)
        yield _ColoredSpan(_escape_control_characters(text), value, color)


def _escape_control_characters(text: str) -> str:
    """Replace control characters, except newlines and tabs, by their escape sequences."""
    text = text.replace("\r\n", "\n")
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)
