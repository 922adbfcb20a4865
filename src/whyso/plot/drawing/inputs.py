"""The plots of a text, image or document with its parts marked.

The data of a reason or contrast has the key "selected". That of an attribution has "scale" instead.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle

from whyso.core.arrays import Array
from whyso.core.formatting import format_value
from whyso.plot.data.common import POSITIVE_COLOR, PlotData, join_notes
from whyso.plot.drawing.canvas import Canvas
from whyso.plot.drawing.style import (
    DARK_GREY,
    DIVERGING_COLORMAP,
    MEDIUM_GREY,
    SATURATION_PERCENTILE,
    TEXT_COLOR,
    build_text_box,
    format_contribution_label,
    format_number,
    from_json_numbers,
    get_sign_color,
    shorten_name,
)
from whyso.results.highlight import ValuedSpan

_LINE_WIDTH = 84  # characters
_MAX_LINES = 70
_POINTS_PER_INCH = 72
_MONOSPACE_ASPECT_RATIO = 0.602  # a character's width divided by the font size
# A newline, one whitespace character, up to half a line of non-CJK text, or any one character.
_WORD_PATTERN = re.compile(rf"\n|[^\S\n]|[^\s\u2e80-\uffef]{{1,{_LINE_WIDTH // 2}}}|.")

# The largest distance from the colormap's white centre at which black text is still legible.
_MAX_VALUE_INTENSITY = 0.36
_SELECTION_INTENSITY = 0.27


class _Word(NamedTuple):
    """A word with its position and `width` in character cells."""

    line: int
    column: int
    width: int
    text: str
    value: float | None


def draw_text(canvas: Canvas, data: PlotData) -> None:
    """Draw the text in a monospace font, wrapped, with a coloured background behind each word."""
    words = list(_wrap_words(data["pieces"]))
    max_magnitude = _find_max_magnitude(value for _, value in data["pieces"])
    line_count = words[-1].line + 1 if words else 1
    shown_line_count = min(line_count, _MAX_LINES)
    ax = canvas.prepare_axes(7.6, 1.1 + 0.26 * shown_line_count, spines=())
    ax.set(xlim=(0, _LINE_WIDTH), ylim=(shown_line_count - 0.4, -0.6), xticks=[], yticks=[])

    font_size = _compute_font_size(canvas)
    for word in words:
        if word.line >= _MAX_LINES:
            break
        if word.value:
            color = _compute_background_color(word.value, max_magnitude, data)
            corner = (word.column - 0.1, word.line - 0.42)
            ax.add_patch(Rectangle(corner, word.width + 0.2, 0.84, color=color, linewidth=0))
        if word.text != " ":
            ax.text(word.column, word.line, word.text, va="center_baseline", family="monospace", fontsize=font_size)

    canvas.set_title(data["title"])
    if "selected" in data:
        label = f"marked: {data['selected']}"
    else:
        label = f"orange raises it and blue lowers it, by up to {format_number(max_magnitude)}"
    truncation_note = f"{line_count - _MAX_LINES:,} more lines are not shown" if line_count > _MAX_LINES else ""
    canvas.set_label(label, join_notes(data.get("note"), truncation_note))


def draw_image(canvas: Canvas, data: PlotData) -> None:
    """Draw a pale copy of the image, tinted by the values or with the selected regions in their own colours."""
    pixels = np.array(data["pixels"], np.uint8) / 255
    values = from_json_numbers(data["values"])
    image_height, image_width = values.shape
    height_inches = float(np.clip(5.6 * image_height / image_width, 1.5, 8))
    ax = canvas.prepare_axes(6.6, 1 + height_inches, spines=())
    pale_pixels = 0.62 + 0.38 * pixels.mean(2, keepdims=True)

    if "selected" in data:
        is_selected = values[..., None] > 0
        ax.imshow(np.where(is_selected, pixels, 0.3 + 0.7 * pale_pixels), interpolation="nearest")
        borders = _find_borders(values)
        ax.add_collection(LineCollection(borders, colors=POSITIVE_COLOR, linewidths=1.6, capstyle="round"))
        canvas.set_label(f"in colour: {data['selected']}")
    else:
        magnitudes = np.abs(values)
        saturation = magnitudes.max() if data["regions"] else np.percentile(magnitudes, SATURATION_PERCENTILE)
        limit = float(saturation or magnitudes.max() or 1)
        tint = DIVERGING_COLORMAP(0.5 + 0.5 * values / limit)[..., :3]
        ax.imshow(pale_pixels * tint, interpolation="nearest")
        if data["regions"]:
            borders = _find_borders(np.array(data["regions"]))
            ax.add_collection(LineCollection(borders, colors="white", linewidths=0.4, rasterized=True))
        canvas.add_colorbar(-limit, limit, DIVERGING_COLORMAP, format_contribution_label(data["scale"]))
        canvas.set_label(" ", data.get("note", ""))
    ax.set(xticks=[], yticks=[])
    canvas.set_title(data["title"])


def draw_tree(canvas: Canvas, data: PlotData) -> None:
    """Draw an indented outline, with each node's value at the right for an attribution."""
    lines = data["lines"]
    max_magnitude = _find_max_magnitude(line["value"] for line in lines)
    depths = [line["depth"] for line in lines]
    indent = 1 / max(28, 2.5 * max(depths, default=0))  # the deepest line starts within 40% of the width
    ax = canvas.prepare_axes(7, 1.1 + 0.21 * len(lines), spines=())
    ax.set(xlim=(-0.01, 1), ylim=(len(lines) - 0.4, -0.6), xticks=[], yticks=[])

    for y, line in enumerate(lines):
        value = line["value"]
        text_box = None
        if value:
            text_box = build_text_box(_compute_background_color(value, max_magnitude, data), padding=1.2)
        text = shorten_name(line["text"], 60)
        text_color = TEXT_COLOR if value else DARK_GREY
        ax.text(line["depth"] * indent, y, text, va="center", fontsize=9, color=text_color, bbox=text_box)
        if "scale" in data:
            value_text = format_number(value, signed=True)
            ax.text(1, y, value_text, ha="right", va="center", fontsize=9, color=get_sign_color(value))
    ax.add_collection(LineCollection(_build_connectors(depths, indent), colors=MEDIUM_GREY, linewidths=0.7))

    canvas.set_title(data["title"])
    label = f"marked: {data['selected']}" if "selected" in data else format_contribution_label(data["scale"])
    canvas.set_label(label, data.get("note", ""))


def _find_max_magnitude(values: Iterable[float | None]) -> float:
    """Return the largest absolute value, or 1 if that is 0."""
    return max((abs(value or 0) for value in values), default=0) or 1.0


def _compute_background_color(value: float, max_magnitude: float, data: PlotData) -> tuple[float, float, float, float]:
    max_intensity = _SELECTION_INTENSITY if "selected" in data else _MAX_VALUE_INTENSITY
    return DIVERGING_COLORMAP(0.5 + max_intensity * value / max_magnitude)


def _compute_font_size(canvas: Canvas) -> float:
    """Return the size at which `_LINE_WIDTH` characters fill the axes."""
    figure = canvas.figure
    # A layout engine expands a figure's only axes when it is rendered.
    will_fill_figure = figure.get_layout_engine() is not None and len(figure.axes) == 1
    width_fraction = 0.97 if will_fill_figure else canvas.ax.get_position().width
    width_points = figure.get_figwidth() * width_fraction * _POINTS_PER_INCH
    return width_points / _LINE_WIDTH / _MONOSPACE_ASPECT_RATIO


def _wrap_words(spans: Iterable[ValuedSpan]) -> Iterator[_Word]:
    """Split the spans into words and single spaces, and lay them out in lines of `_LINE_WIDTH` cells."""
    line = 0
    column = 0
    for span_text, value in spans:
        for token in _WORD_PATTERN.findall(span_text.replace("\r\n", "\n")):
            text = " " if token.isspace() else format_value(token, _LINE_WIDTH)
            width = _measure_width(text)
            if token == "\n" or column + width > _LINE_WIDTH:
                line += 1
                column = 0
                if token.isspace():
                    continue
            yield _Word(line, column, width, text, value)
            column += width


def _measure_width(text: str) -> int:
    """Return the number of character cells: 2 for a wide East Asian character, and 0 for a combining one."""
    spacing_characters = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in ("W", "F") else 1 for char in spacing_characters)


def _find_borders(labels: Array) -> list[Array]:
    """Return the line segments between adjacent pixels with different labels, each as two (x, y) points."""
    rows, columns = np.nonzero(labels[:, 1:] != labels[:, :-1])
    vertical_segments = np.array([[columns + 0.5, rows - 0.5], [columns + 0.5, rows + 0.5]])
    rows, columns = np.nonzero(labels[1:] != labels[:-1])
    horizontal_segments = np.array([[columns - 0.5, rows + 0.5], [columns + 0.5, rows + 0.5]])
    segments = np.concatenate([vertical_segments, horizontal_segments], axis=2)
    return list(segments.transpose(2, 0, 1))


def _build_connectors(depths: list[int], indent: float) -> list[list[tuple[float, float]]]:
    """Return an L-shaped line from each node's parent to the node."""
    last_y_by_depth: dict[int, int] = {}
    connectors = []
    for y, depth in enumerate(depths):
        last_y_by_depth[depth] = y
        if depth:
            text_x = depth * indent
            corner_x = text_x - 0.7 * indent
            parent_y = last_y_by_depth[depth - 1]
            connectors.append([(corner_x, parent_y + 0.45), (corner_x, y), (text_x - 0.2 * indent, y)])
    return connectors
