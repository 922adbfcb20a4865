"""Colours and text formats. The hues are from the Okabe-Ito palette, which colour-blind readers can distinguish."""

import matplotlib
import numpy as np
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from numpy.typing import ArrayLike

from whyso.core.arrays import Floats
from whyso.core.formatting import format_value
from whyso.plot.data.common import NEGATIVE_COLOR, POSITIVE_COLOR

TEXT_COLOR = "#222222"
DARK_GREY = "#6B7480"
MEDIUM_GREY = "#B8BDC4"
LIGHT_GREY = "#DDE1E6"
SERIES_COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")

DIVERGING_COLORMAP = LinearSegmentedColormap.from_list("signed", [NEGATIVE_COLOR, "#FFFFFF", POSITIVE_COLOR])
# The brightest yellow of viridis is excluded, because it is hard to see on white.
_VIRIDIS_COLORS = matplotlib.colormaps["viridis"](np.linspace(0, 0.92, 128))
SEQUENTIAL_COLORMAP = ListedColormap(_VIRIDIS_COLORS).with_extremes(bad=MEDIUM_GREY)

CHARACTER_WIDTH_INCHES = 0.078  # the average, in a label
MAX_AXIS_LABELS = 16
SATURATION_PERCENTILE = 99.5  # the absolute value at which a colour scale ends, so that outliers do not set it

_DEFAULT_NAME_WIDTH = 38  # characters
_MAX_ESCAPED_WIDTH = 10_000
_MAX_FIXED_POINT_VALUE = 1e9


def shorten_name(name: str, width: int = _DEFAULT_NAME_WIDTH) -> str:
    """Return at most `width` printable characters. The middle is removed, as long names often differ at their ends."""
    name = format_value(name, _MAX_ESCAPED_WIDTH)
    if len(name) <= width:
        return name
    prefix_length = width * 3 // 5
    suffix_length = width * 2 // 5 - 1
    return f"{name[:prefix_length]}…{name[-suffix_length:]}"


def format_number(value: float, signed: bool = False, digits: int = 3) -> str:
    """Round `value` to `digits` significant digits, but write numbers up to 1e9 without an exponent."""
    sign = "+" if signed else ""
    if 10**digits - 1 <= abs(value) < _MAX_FIXED_POINT_VALUE:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.{digits}g}"


def format_contribution_label(scale: str) -> str:
    """Return the label of an axis or colour bar that shows values."""
    return f"contribution to {scale}"


def from_json_numbers(values: ArrayLike) -> Floats:
    """Return nested lists as a float array, with NaN for None."""
    return np.array(values, np.float64)


def get_sign_color(value: float) -> str:
    """Return orange for a positive value, and blue otherwise."""
    return POSITIVE_COLOR if value > 0 else NEGATIVE_COLOR


def build_text_box(color: object, padding: float) -> dict[str, object]:
    """Return the `bbox` argument for a text with a background and no border."""
    return {"facecolor": color, "linewidth": 0, "pad": padding}
