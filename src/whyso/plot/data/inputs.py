"""The data of the plots that show a text, image or document, with its parts' values or its selected parts."""

import math
from itertools import groupby

import numpy as np

from whyso.core.arrays import Array, Bools, Floats
from whyso.core.errors import WhysoError, require_count
from whyso.core.formatting import format_value
from whyso.data.images import ImageConverter
from whyso.data.nesting import Nesting
from whyso.data.tables.stack import Stack
from whyso.games.players import Players
from whyso.plot.data.common import (
    MAX_LABEL_WIDTH,
    Explanation,
    OutputKey,
    PlotData,
    format_error_note,
    format_scale,
    select_single_output,
    split_largest,
    to_json_numbers,
)
from whyso.results.attribution import Attribution
from whyso.results.base import Result
from whyso.results.description import format_omitted_count
from whyso.results.reasons import Contrast, Reason

_MAX_IMAGE_SIDE = 800  # pixels
_MAX_OUTLINED_REGIONS = 1000
_MAX_UNMERGED_SIBLINGS = 2  # more adjacent collapsed nodes are merged into one line


def detect_input_plot(result: Result) -> str | None:
    """Return the name of the plot that shows the input of `result`: "text", "image", "tree" or None."""
    if not isinstance(result, Explanation) or result.parts is None:
        return None
    if result.parts.segments is not None:
        return "text"
    if result.parts.picture:
        return "image"
    return "tree" if result.parts.nesting else None


def build_text_data(result: Explanation, output: OutputKey = None) -> PlotData:
    """Return the text as `pieces` of [text, value], where the value is None for text that is not a player."""
    if result.parts is None or result.parts.segments is None:
        raise _build_input_error("text", "a text")
    values, header = _build_values_and_header(result, "text", output)
    pieces = [
        [text, None if player is None else float(values[player])] for text, player in result.parts.segments if text
    ]
    return header | {"pieces": pieces}


def build_image_data(result: Explanation, output: OutputKey = None, row: int = 0) -> PlotData:
    """Return the RGB `pixels`, each pixel's `values`, and its index among the `regions` if those are outlined."""
    if isinstance(result, Attribution) and isinstance(result.data, Stack) and not result.data.structure.container_type:
        # Each cell of an array is a player.
        selected = select_single_output(result[row], output)
        pixels = ImageConverter(result.data.select_rows(np.array([row])).native[0]).pixels
        pixel_values = ImageConverter(selected.to_arrays()[0, ..., 0]).pixels.sum(2)
        regions = None
        scale = format_scale(selected)
        header = {"kind": "image", "scale": scale, "title": f"{scale}: {selected.prediction[0, 0]:.3g}"}
    elif result.parts is not None and result.parts.picture is not None:
        values, header = _build_values_and_header(result, "image", output)
        pixels, labels = result.parts.picture
        pixel_values = np.append(values, 0)[labels]  # label -1 is not a player
        regions = labels if labels.max() <= _MAX_OUTLINED_REGIONS else None
    else:
        raise _build_input_error("image", "an image")

    stride = math.ceil(max(pixel_values.shape) / _MAX_IMAGE_SIDE)
    return {
        **header,
        "values": to_json_numbers(pixel_values[::stride, ::stride]),
        "regions": None if regions is None else regions[::stride, ::stride].tolist(),
        "pixels": _convert_to_rgb_bytes(pixels[::stride, ::stride]).tolist(),
    }


def build_tree_data(result: Explanation, count: int, output: OutputKey) -> PlotData:
    """Return the `lines` of an outline, expanded at the `count` largest leaves or the first selected nodes."""
    parts = result.parts
    if parts is None or parts.nesting is None:
        raise _build_input_error("tree", "a JSON document")
    nesting = parts.nesting
    values, header = _build_values_and_header(result, "tree", output)

    is_expanded = np.zeros(len(parts), bool)
    if isinstance(result, Attribution):
        largest_leaves, _ = split_largest(values, count)
        is_expanded[nesting.leaves[largest_leaves]] = True
        values = nesting.sum_subtrees(values)
    else:
        selected_nodes = np.flatnonzero(_find_decisive_nodes(result, nesting))
        is_expanded[selected_nodes[: require_count("count", count)]] = True
        omitted_count = len(selected_nodes) - count
        header["note"] = f"{omitted_count:,} more selected parts are not shown" if omitted_count > 0 else ""
    is_expanded = nesting.add_ancestors(is_expanded)
    lines = _build_outline(parts, nesting, is_expanded, values, sum_merged_values=isinstance(result, Attribution))
    return header | {"lines": lines}


def _build_input_error(plot_name: str, input_type: str) -> WhysoError:
    return WhysoError(f"The {plot_name} plot is for all the parts of {input_type}.")


def _build_values_and_header(result: Explanation, plot_name: str, output: OutputKey) -> tuple[Floats, PlotData]:
    """Return each player's value, which is 1 or 0 for a selection, and the fields that describe those values."""
    if isinstance(result, Attribution):
        selected = select_single_output(result, output)
        scale = format_scale(selected)
        title = f"{scale}: {selected.prediction[0, 0]:.3g}, from a base of {selected.base[0, 0]:.3g}"
        note = "" if selected.exact else format_error_note(selected.stderr.max(initial=0))
        return selected.values[0, :, 0], {"kind": plot_name, "scale": scale, "title": title, "note": note}

    selection_label = "kept" if isinstance(result, Reason) else "removed"
    title = result.build_description().headline.rstrip(":")
    return result.mask.astype(np.float64), {"kind": plot_name, "selected": selection_label, "title": title}


def _convert_to_rgb_bytes(pixels: Array) -> Array:
    """Return uint8 RGB pixels. Values outside [0, 1], such as a network's normalized input, are rescaled to fit."""
    if pixels.shape[2] in (3, 4):
        rgb = pixels[..., :3]
    else:
        rgb = pixels.mean(2, keepdims=True).repeat(3, 2).astype(pixels.dtype)
    if rgb.dtype == np.uint8:
        return rgb
    low = min(float(rgb.min()), 0)
    high = max(float(rgb.max()), 1)
    return np.asarray(np.rint(255 * (rgb - low) / (high - low)), np.uint8)


def _find_decisive_nodes(result: Reason | Contrast, nesting: Nesting) -> Bools:
    """Return the mask of a reason's innermost kept nodes, or of a contrast's outermost removed nodes."""
    mask = result.mask
    if isinstance(result, Reason):
        has_selected_child = np.isin(np.arange(len(mask)), nesting.parents[mask])
        return mask & ~has_selected_child
    has_selected_parent = np.append(mask, False)[nesting.parents]  # a top-level node has parent -1
    return np.asarray(mask & ~has_selected_parent)


def _build_outline(
    parts: Players, nesting: Nesting, is_expanded: Bools, values: Floats, sum_merged_values: bool
) -> list[PlotData]:
    """Return one line for each node whose parent is expanded, merging long runs of collapsed siblings."""
    visible_nodes = np.flatnonzero(np.append(is_expanded, True)[nesting.parents]).tolist()
    sibling_runs = groupby(visible_nodes, lambda node: (bool(is_expanded[node]), int(nesting.parents[node])))
    lines = []
    for (is_run_expanded, parent), run in sibling_runs:
        nodes = list(run)
        depth = int(nesting.depths[nodes[0]])
        if not is_run_expanded and len(nodes) > _MAX_UNMERGED_SIBLINGS:
            total = float(values[nodes].sum()) if sum_merged_values else 0.0
            lines.append({"depth": depth, "text": format_omitted_count(len(nodes)), "value": total})
            continue
        for node in nodes:
            text = _format_node(parts, node, parent, is_run_expanded)
            lines.append({"depth": depth, "text": text, "value": float(values[node])})
    return lines


def _format_node(parts: Players, node: int, parent: int, is_expanded: bool) -> str:
    """Return the node's path relative to its parent, followed by a leaf's value or an ellipsis for hidden children."""
    parent_path_length = len(parts.names[parent]) if parent >= 0 else 0
    name = parts.names[node][parent_path_length:].lstrip(".")
    content = (parts.values or parts.names)[node]
    if not isinstance(content, dict | list | tuple):
        return f"{name}: {format_value(content, MAX_LABEL_WIDTH)}"
    return f"{name} …" if content and not is_expanded else name
