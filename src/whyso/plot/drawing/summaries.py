"""The bar, heatmap, decision and interaction matrix plots."""

import numpy as np
from matplotlib.collections import LineCollection

from whyso.plot.data.common import PlotData
from whyso.plot.drawing.canvas import Canvas
from whyso.plot.drawing.style import (
    DARK_GREY,
    DIVERGING_COLORMAP,
    LIGHT_GREY,
    MAX_AXIS_LABELS,
    SATURATION_PERCENTILE,
    SERIES_COLORS,
    TEXT_COLOR,
    format_contribution_label,
    format_number,
    from_json_numbers,
    get_sign_color,
    shorten_name,
)

_BAR_GROUP_HEIGHT = 0.72  # of the distance between players
_MAX_BOLD_PATHS = 9
_MIN_ANNOTATED_FRACTION = 0.05  # of the largest absolute interaction


def draw_bar(canvas: Canvas, data: PlotData) -> None:
    """Draw a group of horizontal bars for each name, with one bar per series."""
    series_count = len(data["series"])
    labels = [shorten_name(name) for name in data["names"]]
    line_height = 0.1 + 0.2 * series_count**0.9
    legend_width = 2 if series_count > 1 else 0
    ax = canvas.prepare_labelled_axes(labels, line_height, plot_width=5.6 + legend_width)

    bar_height = _BAR_GROUP_HEIGHT / series_count
    colors = [SERIES_COLORS[index % len(SERIES_COLORS)] for index in range(series_count)]
    for index, series in enumerate(data["series"]):
        offset = (index - (series_count - 1) / 2) * bar_height
        bars = ax.barh(
            np.arange(len(labels)) + offset,
            series["values"],
            bar_height,
            xerr=series["stderr"] if any(series["stderr"]) else None,
            hatch="//" * (index // len(SERIES_COLORS)),  # distinguishes series once the colours repeat
            color=colors[index],
            error_kw={"elinewidth": 1, "capsize": 2},
        )
        value_labels = [format_number(value) for value in series["values"]]
        ax.bar_label(bars, value_labels, padding=3, fontsize=9 if series_count < 3 else 7.5)
    ax.margins(x=0.14)
    if series_count > 1:
        canvas.add_legend([series["name"] for series in data["series"]], colors)
    canvas.set_label(data["label"], data["note"])


def draw_heatmap(canvas: Canvas, data: PlotData) -> None:
    """Draw the values as an image, with the curve of the predictions above it."""
    labels = [shorten_name(name) for name in data["names"]]
    ax = canvas.prepare_labelled_axes(labels, line_height=0.3, plot_width=7)
    values = from_json_numbers(data["values"])
    row_count = data["rows"]
    bottom = len(values) - 0.5

    limit = 1.0
    if values.size:
        magnitudes = np.abs(values)
        limit = float(np.percentile(magnitudes, SATURATION_PERCENTILE) or magnitudes.max() or 1)
        ax.imshow(
            values,
            DIVERGING_COLORMAP,
            vmin=-limit,
            vmax=limit,
            aspect="auto",
            extent=(0, row_count, bottom, -0.5),
            interpolation="nearest",
        )

    # The y axis is inverted, so the curve is above the image, between y = -0.9 and y = -2.7.
    predictions = from_json_numbers(data["predictions"])
    low = predictions.min()
    high = predictions.max()
    curve = -0.9 - 1.8 * (predictions - low) / ((high - low) or 1)
    ax.stairs(curve, np.linspace(0, row_count, len(predictions) + 1), baseline=None, color=TEXT_COLOR)
    curve_label = f"prediction, from {format_number(low)} to {format_number(high)}"
    ax.text(0.01 * row_count, -2.2, curve_label, fontsize=9, va="center")
    ax.set_ylim(bottom, -2.9)

    ax.xaxis.set_major_formatter("{x:,.0f}")
    canvas.add_colorbar(-limit, limit, DIVERGING_COLORMAP, format_contribution_label(data["scale"]))
    canvas.set_label("rows, in the order of their predictions", data["note"])


def draw_decision(canvas: Canvas, data: PlotData) -> None:
    """Draw each row's path upwards from the base, coloured by the sign of its total change."""
    labels = [shorten_name(name) for name in reversed(data["names"])]
    ax = canvas.prepare_labelled_axes(labels, line_height=0.36, plot_width=6)
    paths = from_json_numbers(data["paths"])
    y_positions = len(labels) - 0.5 - np.arange(paths.shape[1])

    is_bold = len(paths) <= _MAX_BOLD_PATHS
    lines = LineCollection(
        [np.column_stack([path, y_positions]) for path in paths],
        colors=[get_sign_color(path[-1] - path[0]) for path in paths],
        linewidths=1.8 if is_bold else 0.8,
        alpha=1 if is_bold else 0.45,
    )
    ax.add_collection(lines)

    ax.set_yticks(y_positions, minor=True)
    ax.tick_params(which="minor", left=False)
    ax.grid(axis="y", which="minor", color=LIGHT_GREY, linewidth=0.5)
    ax.axvline(paths[:, 0].mean(), color=DARK_GREY, linewidth=0.8)
    ax.autoscale_view(scaley=False)
    canvas.set_label(f"{data['scale']}, from the base at the bottom to the prediction at the top", data["note"])


def draw_matrix(canvas: Canvas, data: PlotData) -> None:
    """Draw the interactions as a square image, with the larger ones annotated."""
    labels = [shorten_name(name, 26) for name in data["names"]]
    size = len(labels)
    label_width = 0.07 * max(map(len, labels), default=0)
    ax = canvas.prepare_axes(2 + label_width + 0.5 * size, 1.2 + 0.7 * label_width + 0.45 * size, spines=())

    values = from_json_numbers(data["values"])
    limit = float(np.nanmax(np.abs(values), initial=0)) or 1
    ax.imshow(values, DIVERGING_COLORMAP.with_extremes(bad=LIGHT_GREY), vmin=-limit, vmax=limit, aspect="auto")
    ax.set_yticks(range(size), labels)
    ax.set_xticks(range(size), labels, rotation=40, ha="right", rotation_mode="anchor")
    if size <= MAX_AXIS_LABELS:
        for (row, column), value in np.ndenumerate(values):
            if abs(value) >= _MIN_ANNOTATED_FRACTION * limit:
                ax.text(column, row, f"{value:.2g}", ha="center", va="center", fontsize=7.5, color=TEXT_COLOR)

    colorbar = canvas.add_colorbar(-limit, limit, DIVERGING_COLORMAP, data["label"])
    has_negative_values = (values < 0).any()
    colorbar.ax.set_ylim(-limit if has_negative_values else 0, limit)
    canvas.set_label(" ", data["note"])
