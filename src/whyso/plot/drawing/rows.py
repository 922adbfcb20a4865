"""The plots of one row's values: waterfall and force."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from whyso.plot.data.common import PlotData
from whyso.plot.drawing.canvas import Canvas
from whyso.plot.drawing.style import (
    CHARACTER_WIDTH_INCHES,
    DARK_GREY,
    LIGHT_GREY,
    TEXT_COLOR,
    build_text_box,
    format_number,
    from_json_numbers,
    get_sign_color,
    shorten_name,
)

_MAX_CELL_WIDTH = 20
_LIMIT_ITERATIONS = 12
_MAX_LABEL_FRACTION = 0.45  # of the axis; below 0.5, so that the limits converge with labels on both sides
_FORCE_BAR_HEIGHT = 1.4
_FORCE_BAR_BOTTOM = -_FORCE_BAR_HEIGHT / 2


class _LabelExtent(NamedTuple):
    """A label anchored at `x`, which extends right for a positive `character_count` and left for a negative one."""

    x: float
    character_count: int


def draw_waterfall(canvas: Canvas, data: PlotData) -> None:
    """Draw one bar per step, accumulating from the base at the bottom to the prediction at the top."""
    steps = data["steps"]
    ax = canvas.prepare_labelled_axes([_format_step_name(step, 34) for step in steps], line_height=0.36)
    values = from_json_numbers([step["value"] for step in steps])
    errors = from_json_numbers([step["stderr"] for step in steps])
    ends = data["base"] + np.cumsum(values[::-1])[::-1]
    starts = ends - values
    y_positions = np.arange(len(steps))

    ax.barh(y_positions, values, 0.62, starts, color=[get_sign_color(value) for value in values])
    # Each connector spans the gap between a bar and the one above it.
    ax.vlines(ends[1:], y_positions[1:] - 0.69, y_positions[1:] - 0.31, color=DARK_GREY, linewidth=0.8)
    if errors.any():
        ax.errorbar(ends, y_positions, xerr=errors, fmt="none", ecolor=TEXT_COLOR, elinewidth=1, capsize=2)
    right_edges = np.maximum(ends + errors, starts)
    labels = [_annotate_step(ax, step, x, y) for y, (step, x) in enumerate(zip(steps, right_edges))]

    x_values = [*(ends - errors), *right_edges, data["base"], data["prediction"]]
    low = min(x_values)
    high = max(x_values)
    x_range = (high - low) or abs(high) or 1
    _fit_x_limits(ax, low - 0.12 * x_range, high + 0.1 * x_range, labels, axis_inches=5.4)
    ax.set_ylim(len(steps) + 0.4, -0.6)
    ax.grid(axis="y", color=LIGHT_GREY, linewidth=0.5)
    _draw_reference_line(ax, data["prediction"], "prediction", is_top=True)
    _draw_reference_line(ax, data["base"], "base", is_top=False)
    canvas.set_label(data["scale"], data["note"])


def draw_force(canvas: Canvas, data: PlotData) -> None:
    """Draw the positive steps to the left of the prediction, and the negative steps to its right."""
    positive_steps = [step for step in data["steps"] if step["value"] > 0]
    negative_steps = [step for step in data["steps"] if step["value"] < 0]
    level_count = max(1, len(positive_steps), len(negative_steps))
    prediction = data["prediction"]
    ax = canvas.prepare_axes(11, 1.7 + 0.23 * level_count)
    labels = _draw_force_side(ax, positive_steps, prediction) + _draw_force_side(ax, negative_steps, prediction)

    left_width = sum(step["value"] for step in positive_steps)
    right_width = -sum(step["value"] for step in negative_steps)
    margin = 0.07 * ((left_width + right_width) or abs(prediction) or 1)
    _fit_x_limits(ax, prediction - left_width - margin, prediction + right_width + margin, labels, axis_inches=11.5)
    ax.set_ylim(-level_count - 1.2, 2.6)
    ax.set_yticks([])
    _draw_force_marker(ax, prediction, "prediction", height=2.1, color=TEXT_COLOR)
    _draw_force_marker(ax, data["base"], "base", height=1.1, color=DARK_GREY)
    canvas.set_label(data["scale"], data["note"])


def _format_step_name(step: PlotData, max_name_width: int) -> str:
    name = shorten_name(step["name"], max_name_width)
    return name if step["cell"] is None else f"{name} = {shorten_name(step['cell'], _MAX_CELL_WIDTH)}"


def _format_step_value(step: PlotData) -> str:
    value = format_number(step["value"], signed=True)
    return f"{value} ± {format_number(step['stderr'], digits=2)}" if step["stderr"] else value


def _annotate_step(ax: Axes, step: PlotData, x: float, y: int) -> _LabelExtent:
    text = _format_step_value(step)
    ax.annotate(
        text,
        (x, y),
        xytext=(4, 0),
        textcoords="offset points",
        va="center",
        fontsize=9,
        color=get_sign_color(step["value"]),
        bbox=build_text_box("white", padding=0.5),
    )
    return _LabelExtent(x, len(text))


def _draw_reference_line(ax: Axes, x: float, name: str, is_top: bool) -> None:
    """Draw a dashed vertical line, labelled at the top or bottom of the axes."""
    color = TEXT_COLOR if is_top else DARK_GREY
    ax.axvline(x, color=color, linewidth=0.8, linestyle=(0, (3, 3)), zorder=0.5)
    ax.annotate(
        f"{name} {format_number(x)}",
        (x, 1 if is_top else 0),
        xycoords=("data", "axes fraction"),
        xytext=(0, 3 if is_top else 6),
        textcoords="offset points",
        ha="center",
        fontsize=10,
        color=color,
        bbox=build_text_box("white", padding=1),
    )


def _draw_force_side(ax: Axes, steps: list[PlotData], prediction: float) -> list[_LabelExtent]:
    """Draw steps of one sign outwards from the prediction. Each label has its own level, so none overlap."""
    labels = []
    inner_edge = prediction
    for index, step in enumerate(steps):
        value = step["value"]
        color = get_sign_color(value)
        center = inner_edge - value / 2
        outer_edge = inner_edge - value
        label_y = index - len(steps) - 0.5

        ax.barh(0, -value, _FORCE_BAR_HEIGHT, inner_edge, color=color, edgecolor="white", linewidth=1)
        ax.plot([center, center], [_FORCE_BAR_BOTTOM, label_y], color=color, linewidth=0.6)
        if step["stderr"]:
            ax.errorbar(outer_edge, 0, xerr=step["stderr"], ecolor=TEXT_COLOR, elinewidth=1, capsize=2)
        text = f" {_format_step_name(step, 22)}: {_format_step_value(step)} "
        ax.text(center, label_y, text, ha="right" if value > 0 else "left", va="center", fontsize=9, color=color)
        labels.append(_LabelExtent(center, -len(text) if value > 0 else len(text)))
        inner_edge = outer_edge
    return labels


def _draw_force_marker(ax: Axes, x: float, name: str, height: float, color: str) -> None:
    ax.plot([x, x], [_FORCE_BAR_BOTTOM, height], color=color, linewidth=1.2)
    text = f"{name} {format_number(x)}"
    text_box = build_text_box("white", padding=0.5)
    ax.text(x, height, text, ha="center", va="bottom", fontsize=10, color=color, bbox=text_box)


def _fit_x_limits(ax: Axes, low: float, high: float, labels: list[_LabelExtent], axis_inches: float) -> None:
    """Widen the limits until they contain all labels. A label's width in data units grows with the limits."""
    anchors = np.array([label.x for label in labels])
    label_inches = CHARACTER_WIDTH_INCHES * np.array([label.character_count for label in labels])
    label_fractions = np.clip(label_inches / axis_inches, -_MAX_LABEL_FRACTION, _MAX_LABEL_FRACTION)
    for _ in range(_LIMIT_ITERATIONS):
        label_ends = anchors + label_fractions * (high - low)
        low = label_ends.min(initial=low)
        high = label_ends.max(initial=high)
    ax.set_xlim(low, high)
