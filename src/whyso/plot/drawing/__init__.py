"""Drawing of plot data on Matplotlib axes. Figure sizes are in inches, and font sizes and offsets in points."""

from collections.abc import Callable

from whyso.plot.data.common import PlotData
from whyso.plot.drawing.canvas import Canvas
from whyso.plot.drawing.dots import draw_beeswarm, draw_scatter
from whyso.plot.drawing.inputs import draw_image, draw_text, draw_tree
from whyso.plot.drawing.intervals import draw_intervals
from whyso.plot.drawing.rows import draw_force, draw_waterfall
from whyso.plot.drawing.summaries import draw_bar, draw_decision, draw_heatmap, draw_matrix

DRAW_FUNCTIONS: dict[str, Callable[[Canvas, PlotData], None]] = {
    "bar": draw_bar,
    "beeswarm": draw_beeswarm,
    "heatmap": draw_heatmap,
    "scatter": draw_scatter,
    "decision": draw_decision,
    "matrix": draw_matrix,
    "waterfall": draw_waterfall,
    "force": draw_force,
    "text": draw_text,
    "image": draw_image,
    "tree": draw_tree,
    "intervals": draw_intervals,
}
