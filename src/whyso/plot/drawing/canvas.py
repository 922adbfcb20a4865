"""The axes that a plot is drawn on, with the decorations that all plots share."""

from collections.abc import Sequence
from functools import lru_cache

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Colormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.text import Text

from whyso.core.formatting import format_value
from whyso.plot.drawing.style import CHARACTER_WIDTH_INCHES, DARK_GREY, shorten_name

_CJK_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Hiragino Sans", "Microsoft YaHei", "Arial Unicode MS")
_MAX_TITLE_WIDTH = 90
_MAX_LEGEND_WIDTH = 30
_VERTICAL_MARGIN_INCHES = 1.2


class Canvas:
    """The caller's axes, or new ones that `prepare_axes` creates once the plot's size is known.

    Without `use_pyplot`, a new figure is not registered with pyplot, so figures that are only saved do not accumulate.
    """

    def __init__(self, ax: Axes | None, use_pyplot: bool) -> None:
        self._ax = ax
        self._use_pyplot = use_pyplot
        self._existing_texts = set() if ax is None else set(ax.figure.findobj(Text))

    @property
    def ax(self) -> Axes:
        """The axes, once they are prepared."""
        assert self._ax is not None
        return self._ax

    @property
    def figure(self) -> Figure:
        """The top-level figure of the axes."""
        figure = self.ax.get_figure(root=True)
        assert figure is not None
        return figure

    def prepare_axes(self, width: float, height: float, spines: Sequence[str] = ("bottom",)) -> Axes:
        """Return the styled axes with only `spines` visible. A new figure has `width` by `height` inches."""
        if self._ax is None:
            self._ax = self._create_figure(width, height).add_subplot()
        for side, spine in self._ax.spines.items():
            spine.set(visible=side in spines, color=DARK_GREY)
        self._ax.tick_params(labelsize=9, color=DARK_GREY, left="left" in spines, bottom="bottom" in spines)
        self._ax.set_axisbelow(True)
        return self._ax

    def prepare_labelled_axes(self, labels: Sequence[str], line_height: float, plot_width: float = 5.6) -> Axes:
        """Return axes with `labels[i]` at y = i, the first on top. `plot_width` excludes the labels."""
        label_width = CHARACTER_WIDTH_INCHES * max(map(len, labels), default=0)
        height = _VERTICAL_MARGIN_INCHES + line_height * max(len(labels), 2)
        ax = self.prepare_axes(plot_width + label_width, height)
        ax.set_yticks(range(len(labels)), labels, fontsize=10)
        ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
        return ax

    def set_label(self, text: str, note: str = "") -> None:
        """Set the label of the x axis, with `note` in smaller type below it."""
        self.ax.set_xlabel(text, fontsize=10)
        if note:
            self.ax.annotate(
                note,
                (0.5, 0),
                xycoords=("axes fraction", self.ax.xaxis.label),
                xytext=(0, -4),
                textcoords="offset points",
                ha="center",
                va="top",
                fontsize=8,
                color=DARK_GREY,
            )

    def set_title(self, text: str) -> None:
        """Set a left-aligned title."""
        self.ax.set_title(format_value(text, _MAX_TITLE_WIDTH), fontsize=11, loc="left")

    def add_colorbar(self, low: float, high: float, colormap: Colormap, label: str) -> Colorbar:
        """Add a colour bar for the values from `low` to `high`."""
        mappable = ScalarMappable(Normalize(low, high), colormap)
        colorbar = self.ax.figure.colorbar(mappable, ax=self.ax, aspect=35, shrink=0.85, pad=0.02)
        colorbar.set_label(label, fontsize=9)
        colorbar.ax.tick_params(labelsize=8, length=0)
        colorbar.ax.spines["outline"].set_visible(False)
        return colorbar

    def add_legend(self, names: Sequence[str], colors: Sequence[str], title: str | None = None) -> None:
        """Add a legend to the right of the axes."""
        handles = [Patch(color=color) for color in colors]
        # Matplotlib drops a label that starts with "_", so the names are set afterwards.
        placeholders = ["-"] * len(handles)
        legend = self.ax.legend(
            handles,
            placeholders,
            title=title,
            loc="upper left",
            bbox_to_anchor=(1.01, 1),
            frameon=False,
            fontsize=9,
            title_fontsize=9,
        )
        for text, name in zip(legend.get_texts(), names):
            text.set_text(shorten_name(name, _MAX_LEGEND_WIDTH))

    def finalize_text(self) -> None:
        """Disable math parsing in this plot's texts, so that a user's "$" is literal, and add CJK fallback fonts."""
        axes_texts = {*self.ax.get_xticklabels(), *self.ax.get_yticklabels(), *self.ax.findobj(Text)}
        new_figure_texts = set(self.ax.figure.findobj(Text)) - self._existing_texts
        for text in axes_texts | new_figure_texts:
            content = text.get_text()
            is_formatted_tick = content.startswith("$\\mathdefault")
            if not is_formatted_tick:
                text.set(parse_math=False, usetex=False)
            if not content.isascii():
                text.set_fontfamily([*text.get_fontfamily(), *_find_cjk_fonts()])

    def _create_figure(self, width: float, height: float) -> Figure:
        if not self._use_pyplot:
            return Figure(figsize=(width, height), layout="constrained")
        from matplotlib import pyplot

        return pyplot.figure(figsize=(width, height), layout="constrained")


@lru_cache(maxsize=1)
def _find_cjk_fonts() -> tuple[str, ...]:
    installed_fonts = {font.name for font in font_manager.fontManager.ttflist}
    return tuple(name for name in _CJK_FONTS if name in installed_fonts)
