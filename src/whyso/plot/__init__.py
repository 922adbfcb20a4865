"""Plots of results. `result.plot.bar()` draws one, and `result.plot.data.bar()` returns its content as JSON types."""

from whyso.plot.accessor import Plots
from whyso.plot.rendering import draw

__all__ = ["Plots", "draw"]
