"""Drawing of plot data, and saving of the figure. Matplotlib is imported on first use."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from whyso.core.errors import require_choice
from whyso.io.writing import require_output_path, write_atomically
from whyso.plot.data.common import PlotData

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FILE_SUFFIXES = (".svg", ".png", ".pdf")
_FILE_DPI = 150


def draw(data: PlotData, ax: Axes | None = None, path: str | os.PathLike[str] | None = None) -> Axes:
    """Draw the data that a method of `result.plot.data` returned.

    Parameters
    ----------
    data : dict
        The plot data, possibly after a round trip through JSON. Its "kind" selects the plot.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.
    path : str or path-like, optional
        A `.svg`, `.png` or `.pdf` file to save the figure to. A new figure is then not registered with pyplot.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    WhysoError
        If the "kind" is unknown, or `path` has another suffix or is not writable.

    Examples
    --------
    >>> import numpy as np, whyso
    >>> from matplotlib.figure import Figure
    >>> attribution = whyso.Explainer(lambda X: X.sum(1), np.zeros((1, 2))).attribute([[3.0, 2.0]])
    >>> ax = whyso.plot.draw(attribution.plot.data.bar(), Figure().add_subplot())
    >>> len(ax.patches)
    2
    """
    from whyso.plot.drawing import DRAW_FUNCTIONS
    from whyso.plot.drawing.canvas import Canvas

    require_choice("kind", data.get("kind"), DRAW_FUNCTIONS)
    if path is not None:
        path = Path(path)
        require_output_path(path, _FILE_SUFFIXES)

    canvas = Canvas(ax, use_pyplot=path is None)
    DRAW_FUNCTIONS[data["kind"]](canvas, data)
    canvas.finalize_text()
    if path is not None:
        with write_atomically(path) as temporary_path:
            canvas.figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=_FILE_DPI)
    return canvas.ax
