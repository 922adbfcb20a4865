"""The plot of a proved reason's conditions. Each column's range is mapped to x from 0 to 1."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes

from whyso.core.formatting import format_exactly
from whyso.plot.data.common import NEGATIVE_COLOR, POSITIVE_COLOR, PlotData
from whyso.plot.drawing.canvas import Canvas
from whyso.plot.drawing.style import DARK_GREY, DIVERGING_COLORMAP, LIGHT_GREY, build_text_box, shorten_name

_RIGHT_EDGE = 1.17  # the space beyond x = 1 is for remarks
_HISTOGRAM_HEIGHT = 0.42  # of the distance between lines
_INTERVAL_COLOR = NEGATIVE_COLOR
_CATEGORY_COLOR = DIVERGING_COLORMAP(0.36)
_ROW_COLOR = POSITIVE_COLOR


def draw_intervals(canvas: Canvas, data: PlotData) -> None:
    """Draw one line per column, with its allowed interval or its categories."""
    lines = data["lines"]
    ax = canvas.prepare_labelled_axes([shorten_name(line["name"]) for line in lines], line_height=0.52, plot_width=6)
    ax.set(xlim=(-0.03, _RIGHT_EDGE), xticks=[])
    ax.spines["bottom"].set_visible(False)
    for y, line in enumerate(lines):
        if "value" in line:
            _draw_interval(ax, y, line)
        else:
            text_box = build_text_box(_CATEGORY_COLOR, padding=2.5)
            ax.text(0.01, y, shorten_name(line["text"], 62), va="center", fontsize=9, bbox=text_box)
        if line["or_missing"] and line["text"] != "missing":
            _draw_remark(ax, y, "or missing")

    canvas.set_title(data["title"])
    label = "blue: allowed; dot: this row"
    if any("range" in line for line in lines):
        label += "; grey: the data"
    canvas.set_label(label, data["note"])


def _draw_interval(ax: Axes, y: int, line: PlotData) -> None:
    axis_low, axis_high = _compute_axis_range(line)
    axis_width = axis_high - axis_low
    ax.plot([0, 1], [y, y], color=LIGHT_GREY, linewidth=1.5)
    if "range" in line:
        counts = np.array(line["counts"])
        data_low, data_high = line["range"]
        edges = (np.linspace(data_low, data_high, len(counts) + 1) - axis_low) / axis_width
        ax.stairs(y - _HISTOGRAM_HEIGHT * counts / counts.max(), edges, baseline=y, fill=True, color=LIGHT_GREY)

    low_x = 0 if line["low"] is None else (line["low"] - axis_low) / axis_width
    high_x = 1 if line["high"] is None else (line["high"] - axis_low) / axis_width
    ax.plot([low_x, high_x], [y, y], color=_INTERVAL_COLOR, linewidth=5, solid_capstyle="butt")
    _draw_bound(ax, low_x, y, line["low"], arrow="<", alignment="right")
    _draw_bound(ax, high_x, y, line["high"], arrow=">", alignment="left")

    if line["value"] is not None:
        value_x = (line["value"] - axis_low) / axis_width
        ax.plot(value_x, y, "o", color=_ROW_COLOR, markeredgecolor="white", markersize=8)
        ax.text(value_x, y - 0.15, f"{line['value']:.6g}", ha="center", va="bottom", fontsize=8, color=_ROW_COLOR)
    if line["text"]:
        _draw_remark(ax, y + 0.3, shorten_name(line["text"], 20))


def _compute_axis_range(line: PlotData) -> tuple[float, float]:
    """Return a range with a margin around the bounds, the row's value and the data."""
    points = [line[key] for key in ("low", "high", "value") if line[key] is not None]
    if "range" in line:
        points += line["range"]
        margin = 0.03 * np.ptp(points)
    else:
        margin = 0.7 * (np.ptp(points) or abs(points[0]) or 1)
    return min(points) - margin, max(points) + margin


def _draw_bound(
    ax: Axes, x: float, y: int, bound: float | None, arrow: str, alignment: Literal["left", "right"]
) -> None:
    """Draw a labelled tick, or `arrow` if the interval is unbounded on this side."""
    marker = arrow if bound is None else "|"
    ax.plot(x, y, marker, color=_INTERVAL_COLOR, markersize=9, markeredgewidth=1.5)
    if bound is not None:
        ax.text(x, y + 0.16, format_exactly(bound), ha=alignment, va="top", fontsize=8, color=_INTERVAL_COLOR)


def _draw_remark(ax: Axes, y: float, text: str) -> None:
    ax.text(_RIGHT_EDGE, y, text, ha="right", va="center", fontsize=8, color=DARK_GREY)
