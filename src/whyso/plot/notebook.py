"""Results as HTML that needs no script or style sheet, for notebooks and for the report."""

import base64
import io
from html import escape

from whyso.core.formatting import format_value
from whyso.plot.data.bars import build_bar_data
from whyso.plot.data.common import NEGATIVE_COLOR, POSITIVE_COLOR, Explanation, PlotData
from whyso.plot.data.inputs import build_image_data, build_text_data, detect_input_plot
from whyso.plot.data.rows import build_waterfall_data
from whyso.results.attribution import Attribution
from whyso.results.attribution_text import format_shape
from whyso.results.base import Result
from whyso.results.highlight import highlight_for_html

_PLAYER_COUNT = 10
_MAX_NAME_WIDTH = 60
_IMAGE_DPI = 80
_CELL_STYLE = "padding:1px 8px;border:0;background:none;"


def render_result(result: Result) -> str:
    """Return the notebook view: any marked input, then a bar table for an attribution or else the description."""
    if isinstance(result, Attribution) and len(result):
        body = _render_attribution(result)
    else:
        body = f'<pre style="white-space:pre-wrap">{escape(result.build_description().to_text())}</pre>'
    marked_input = render_input(result) if isinstance(result, Explanation) else ""
    # These classes stop a notebook from typesetting text between dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{marked_input}{body}</div>'


def render_input(result: Explanation) -> str:
    """Return the explained text or image with its parts marked, or "" for any other input."""
    plot_name = detect_input_plot(result)
    if plot_name == "text":
        return highlight_for_html(build_text_data(result)["pieces"])
    if plot_name == "image":
        return _render_image(build_image_data(result))
    return ""


def render_waterfall(data: PlotData) -> str:
    """Return waterfall data as a table of bars that extend left or right from a common zero."""
    values = [0, *(step["value"] for step in data["steps"])]
    min_value = min(values)
    value_range = (max(values) - min_value) or 1
    table_rows = []
    for step in data["steps"]:
        label = format_value(step["name"], _MAX_NAME_WIDTH)
        if step["cell"] is not None:
            label += f" = {format_value(step['cell'])}"
        value = step["value"]
        value_text = f"{value:+.3g}"
        if step["stderr"]:
            value_text += f" ± {step['stderr']:.2g}"
        offset = (min(value, 0) - min_value) / value_range
        color = POSITIVE_COLOR if value > 0 else NEGATIVE_COLOR
        table_rows.append(_render_table_row(label, offset, abs(value) / value_range, color, value_text))
    caption = f"{data['scale']}: {data['prediction']:.4g}, from a base of {data['base']:.4g}"
    return _render_table(caption, table_rows)


def render_bars(data: PlotData) -> str:
    """Return bar data as a table with one bar per name, averaged over the series."""
    values_by_name = zip(*(series["values"] for series in data["series"]))
    means = [sum(values) / len(values) for values in values_by_name]
    max_mean = max(means, default=0) or 1
    table_rows = [
        _render_table_row(format_value(name, _MAX_NAME_WIDTH), 0, mean / max_mean, NEGATIVE_COLOR, f"{mean:.3g}")
        for name, mean in zip(data["names"], means)
    ]
    caption = f"{data['label']} ({data['note']})" if data["note"] else data["label"]
    return _render_table(caption, table_rows)


def _render_attribution(attribution: Attribution) -> str:
    if len(attribution) == 1:
        table = render_waterfall(build_waterfall_data(attribution, 0, _PLAYER_COUNT))
    else:
        table = render_bars(build_bar_data(attribution, _PLAYER_COUNT))
    return f"{table}<p><small>{format_shape(attribution)}. {escape(attribution.summary)}</small></p>"


def _render_image(data: PlotData) -> str:
    from whyso.plot.drawing.canvas import Canvas
    from whyso.plot.drawing.inputs import draw_image

    canvas = Canvas(None, use_pyplot=False)
    draw_image(canvas, data)
    canvas.finalize_text()
    buffer = io.BytesIO()
    canvas.figure.savefig(buffer, format="jpeg", dpi=_IMAGE_DPI)
    content = base64.b64encode(buffer.getvalue()).decode()
    return f'<img style="max-width:100%" alt="{escape(data["title"])}" src="data:image/jpeg;base64,{content}">'


def _render_table_row(label: str, offset: float, width: float, color: str, value_text: str) -> str:
    """Return a row with a bar whose `offset` and `width` are fractions of its cell."""
    bar = f'<div style="margin-left:{offset:.1%};width:{width:.1%};min-width:1px;height:.9em;background:{color}"></div>'
    return (
        '<tr style="background:none">'
        f'<td style="{_CELL_STYLE}text-align:right;overflow-wrap:anywhere">{escape(label)}</td>'
        f'<td style="{_CELL_STYLE}width:40%;min-width:6em">{bar}</td>'
        f'<td style="{_CELL_STYLE}text-align:left;white-space:nowrap">{value_text}</td>'
        "</tr>"
    )


def _render_table(caption: str, table_rows: list[str]) -> str:
    content = f'<caption style="text-align:left">{escape(caption)}</caption>' + "".join(table_rows)
    return f'<table style="border-collapse:collapse;width:100%;max-width:44em">{content}</table>'
