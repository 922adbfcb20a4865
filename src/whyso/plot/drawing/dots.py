"""The plots with one dot per row: beeswarm and scatter. Their jitter is seeded, so the images are reproducible."""

import numpy as np
from matplotlib.axes import Axes

from whyso.core.arrays import Array, Floats, Ints
from whyso.plot.data.common import NEGATIVE_COLOR, PlotData, format_others, join_notes
from whyso.plot.drawing.canvas import Canvas
from whyso.plot.drawing.style import (
    DARK_GREY,
    LIGHT_GREY,
    MAX_AXIS_LABELS,
    SEQUENTIAL_COLORMAP,
    SERIES_COLORS,
    TEXT_COLOR,
    format_contribution_label,
    from_json_numbers,
    shorten_name,
)

_UNIFORM_DOT_COLOR = "#7C8DA3"
_MISSING_COLOR_NOTE = " (grey is missing)"
_COLOR_PERCENTILES = (5, 95)
_MAX_VECTOR_DOTS = 300  # more are rasterized, which keeps SVG and PDF files small
_MAX_COLOR_CATEGORIES = 6

_SWARM_BIN_COUNT = 120
_MIN_SWARM_LEVELS = 6  # so that a few dots do not spread over the whole height
_MAX_SWARM_LABELS = 12
_MIN_LABELLED_FRACTION = 0.03  # of the rows


def draw_beeswarm(canvas: Canvas, data: PlotData) -> None:
    """Draw one swarm of dots per player, with its typical standard error at the right."""
    players = data["players"]
    labels = [shorten_name(player["name"]) for player in players]
    ax = canvas.prepare_labelled_axes(labels, line_height=0.46, plot_width=6.4)
    low = min((min(player["values"]) for player in players), default=0)
    high = max((max(player["values"]) for player in players), default=0)
    value_range = (high - low) or 1

    rng = np.random.default_rng(0)
    for y, player in enumerate(players):
        _draw_swarm(ax, y, player, value_range, rng)
        if player["stderr"]:
            error_x = high + 0.06 * value_range
            ax.errorbar(error_x, y, xerr=player["stderr"], ecolor=TEXT_COLOR, elinewidth=1, capsize=2)
    ax.axvline(0, color=DARK_GREY, linewidth=0.8, zorder=0.5)
    ax.grid(axis="y", color=LIGHT_GREY, linewidth=0.5)

    numeric_columns = [player["numbers"] for player in players if "numbers" in player]
    if numeric_columns:
        label = "the column's value"
        if any(None in cells for cells in numeric_columns):
            label += _MISSING_COLOR_NOTE
        colorbar = canvas.add_colorbar(0, 1, SEQUENTIAL_COLORMAP, label)
        colorbar.set_ticks([0, 1], labels=["low", "high"])

    has_errors = any(player["stderr"] for player in players)
    error_note = "the bars at the right are typical standard errors" if has_errors else ""
    canvas.set_label(format_contribution_label(data["scale"]), join_notes(data["note"], error_note))


def draw_scatter(canvas: Canvas, data: PlotData) -> None:
    """Draw one player's values against its numbers or categories."""
    ax = canvas.prepare_axes(7, 4.6, spines=("bottom", "left"))
    values = from_json_numbers(data["values"])
    jitter = np.random.default_rng(0).uniform(-1, 1, len(values))
    if "codes" in data:
        x_positions = _lay_out_categories(ax, np.array(data["codes"]), data["labels"], values, jitter)
    else:
        x_positions = _lay_out_numbers(ax, from_json_numbers(data["numbers"]), jitter)
    colors = _add_color_key(canvas, data["color"]) if data["color"] else NEGATIVE_COLOR

    is_dense = len(values) > _MAX_VECTOR_DOTS
    if any(data["stderr"]):
        ax.errorbar(
            x_positions,
            values,
            data["stderr"],
            fmt="none",
            ecolor=DARK_GREY,
            elinewidth=0.6,
            zorder=0.8,
            rasterized=is_dense,
        )
    dot_size = 8 if is_dense else 20
    ax.scatter(x_positions, values, dot_size, colors, linewidths=0, alpha=0.7 if is_dense else 1, rasterized=is_dense)
    ax.axhline(0, color=DARK_GREY, linewidth=0.8, zorder=0.5)
    ax.set_ylabel(format_contribution_label(data["scale"]), fontsize=10)
    canvas.set_label(shorten_name(data["name"], 70), data["note"])


def _draw_swarm(ax: Axes, y: int, player: PlotData, value_range: float, rng: np.random.Generator) -> None:
    values = from_json_numbers(player["values"])
    # A random drawing order keeps any one colour from covering the others.
    order = rng.permutation(len(values))
    offsets = _compute_swarm_offsets(values, value_range / _SWARM_BIN_COUNT)
    if "codes" in player:
        # The swarm is narrower and lower, to leave space for the labels above it.
        y_positions = y + 0.2 * offsets + 0.14
        _label_categories(ax, y, values, np.array(player["codes"]), player["labels"], value_range)
    else:
        y_positions = y + 0.36 * offsets

    colors: str | Array = _UNIFORM_DOT_COLOR
    if "numbers" in player:
        cells = from_json_numbers(player["numbers"])
        low, high = _compute_color_limits(cells)
        colors = SEQUENTIAL_COLORMAP((cells[order] - low) / (high - low))
    dot_size = 18 if len(values) < 100 else 7
    is_dense = len(values) > _MAX_VECTOR_DOTS
    ax.scatter(values[order], y_positions[order], dot_size, colors, linewidths=0, rasterized=is_dense)


def _compute_swarm_offsets(values: Floats, bin_width: float) -> Floats:
    """Return vertical offsets in [-1, 1]. The dots in each bin of values alternate above and below the centre."""
    bins = np.rint(values / bin_width)
    tie_breakers = np.random.default_rng(0).random(len(bins))
    order = np.lexsort([tie_breakers, bins])
    sorted_bins = bins[order]
    ranks_in_bin = np.empty(len(bins))
    ranks_in_bin[order] = np.arange(len(bins)) - np.searchsorted(sorted_bins, sorted_bins)

    levels = np.ceil(ranks_in_bin / 2)
    signs = (-1) ** ranks_in_bin
    return np.asarray(levels * signs / max(_MIN_SWARM_LEVELS, levels.max(initial=0)))


def _compute_color_limits(cells: Floats) -> tuple[float, float]:
    """Return a non-empty range that excludes outliers, which would give all other cells the same colour."""
    finite_cells = cells[np.isfinite(cells)]
    if not len(finite_cells):
        return -1, 1
    low, high = np.percentile(finite_cells, _COLOR_PERCENTILES)
    if low < high:
        return low, high
    if np.ptp(finite_cells):
        return finite_cells.min(), finite_cells.max()
    return low - 1, high + 1


def _sort_codes_by_frequency(codes: Ints) -> tuple[Ints, Ints]:
    """Return the distinct codes and their counts, most frequent first."""
    distinct_codes, counts = np.unique(codes, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return distinct_codes[order], counts[order]


def _get_category_name(labels: list[str], code: int) -> str:
    return "missing" if code < 0 else labels[code]


def _label_categories(ax: Axes, y: int, values: Floats, codes: Ints, labels: list[str], value_range: float) -> None:
    """Label frequent categories at their median values: always the lowest and highest, and others if they fit."""
    frequent_codes, counts = _sort_codes_by_frequency(codes)
    frequent_count = int(np.count_nonzero(counts > _MIN_LABELLED_FRACTION * len(codes)))
    label_count = min(_MAX_SWARM_LABELS, max(2, frequent_count))
    candidates = sorted(
        (float(np.median(values[codes == code])), shorten_name(_get_category_name(labels, code), 18))
        for code in frequent_codes[:label_count]
    )
    last_index = len(candidates) - 1
    median_range = candidates[last_index][0] - candidates[0][0]

    drawn_labels: list[tuple[float, float]] = []
    for index in dict.fromkeys([0, last_index, *range(len(candidates))]):
        x, text = candidates[index]
        half_width = value_range * (0.0055 * len(text) + 0.008)
        outward_direction = (index == last_index) - (index == 0)
        if median_range < 2.2 * half_width:  # the two outer labels would overlap
            x += outward_direction * half_width
        has_space = all(abs(x - other_x) > half_width + other_half_width for other_x, other_half_width in drawn_labels)
        if outward_direction or has_space:
            drawn_labels.append((x, half_width))
            ax.text(x, y - 0.1, text, ha="center", va="bottom", fontsize=7, color=TEXT_COLOR)


def _merge_rare_categories(codes: Ints, labels: list[str], max_count: int) -> tuple[Ints, list[str]]:
    """Return new codes and names for at most `max_count` categories, the last of which merges the rarest."""
    frequent_codes, _ = _sort_codes_by_frequency(codes)
    kept_codes = frequent_codes if len(frequent_codes) <= max_count else frequent_codes[: max_count - 1]
    names = [_get_category_name(labels, code) for code in kept_codes]
    if len(frequent_codes) > len(kept_codes):
        names.append(format_others(len(frequent_codes) - len(kept_codes)))
    old_to_new = np.full(len(labels) + 1, len(kept_codes))  # the last entry is for code -1
    old_to_new[kept_codes] = np.arange(len(kept_codes))
    return old_to_new[codes], names


def _lay_out_categories(ax: Axes, codes: Ints, labels: list[str], values: Floats, jitter: Floats) -> Floats:
    """Label the x axis with the categories in order of their mean values, and return each row's x position."""
    codes, names = _merge_rare_categories(codes, labels, MAX_AXIS_LABELS)
    category_means = np.bincount(codes, values) / np.bincount(codes)
    order = np.argsort(category_means)
    tick_labels = [shorten_name(names[code], 22) for code in order]
    ax.set_xticks(range(len(names)), tick_labels, rotation=35, ha="right", rotation_mode="anchor")
    code_to_position = np.argsort(order)
    return np.asarray(code_to_position[codes] + 0.28 * jitter)


def _lay_out_numbers(ax: Axes, cells: Floats, jitter: Floats) -> Floats:
    """Return each row's x position. Missing cells are placed in a labelled band to the left of the others."""
    is_finite = np.isfinite(cells)
    if is_finite.all():
        return cells
    low, high = (cells[is_finite].min(), cells[is_finite].max()) if is_finite.any() else (0, 1)
    cell_range = (high - low) or 1

    ax.axvspan(low - 0.14 * cell_range, low - 0.06 * cell_range, color=LIGHT_GREY, alpha=0.6, linewidth=0, zorder=0)
    band_center = low - 0.1 * cell_range
    ax.text(band_center, 1, "missing", transform=ax.get_xaxis_transform(), ha="center", va="bottom", fontsize=8)
    ticks = ax.xaxis.get_major_locator().tick_values(low, low + cell_range)
    ax.set_xticks([tick for tick in ticks if low <= tick <= high])
    return np.where(is_finite, cells, low - (0.1 + 0.03 * jitter) * cell_range)


def _add_color_key(canvas: Canvas, color_data: PlotData) -> Array:
    """Add the legend or colour bar for the player in `color_data`, and return each row's colour."""
    if "codes" in color_data:
        codes, names = _merge_rare_categories(
            np.array(color_data["codes"]), color_data["labels"], _MAX_COLOR_CATEGORIES
        )
        canvas.add_legend(names, SERIES_COLORS[: len(names)], title=shorten_name(color_data["name"], 24))
        return np.array(SERIES_COLORS)[codes]

    cells = from_json_numbers(color_data["numbers"])
    low, high = _compute_color_limits(cells)
    label = shorten_name(color_data["name"])
    if None in color_data["numbers"]:
        label += _MISSING_COLOR_NOTE
    canvas.add_colorbar(low, high, SEQUENTIAL_COLORMAP, label)
    return SEQUENTIAL_COLORMAP((cells - low) / (high - low))
