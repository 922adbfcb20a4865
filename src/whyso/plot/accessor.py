"""The class of `result.plot`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from whyso.core.errors import WhysoError, format_items
from whyso.plot.data import bars, inputs, intervals, pairs, rows, summaries
from whyso.plot.data.common import Explanation, OutputKey, PlotData
from whyso.results.attribution import Attribution
from whyso.results.base import Result
from whyso.results.cohorts import Cohorts
from whyso.results.interactions import Interactions
from whyso.results.many import Many
from whyso.results.reasons import Contrast, Reason, Reasons

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OutputT = TypeVar("OutputT")
FilePath = str | os.PathLike[str]

_INPUT_PLOTS = ("text", "image", "tree")
_ATTRIBUTION_PLOTS = ("bar", "beeswarm", "heatmap", "scatter", "decision", "waterfall", "force", *_INPUT_PLOTS)
_SELECTION_PLOTS = ("intervals", *_INPUT_PLOTS)


class UnsupportedPlotError(WhysoError, AttributeError):
    """The result has no plot of the requested name."""


class Plots(Generic[OutputT]):
    """The plots of one result, as `result.plot` returns them. Calling it draws the result's default plot.

    No method calls `show`. A plot that the result does not support raises `WhysoError`.

    | Result | Plots |
    |---|---|
    | `Attribution` | `bar`, `beeswarm`, `heatmap`, `scatter`, `decision`, `waterfall`, `force` |
    | `Attribution`, `Reason` or `Contrast` of a text, image or document | `text`, `image`, `tree` |
    | A proved `Reason` | `intervals` |
    | `Interactions` | `matrix` |
    | `Many`, `Reasons`, cohorts | `bar` |

    Examples
    --------
    >>> import numpy as np, whyso
    >>> explainer = whyso.Explainer(lambda X: X @ [1.0, -2.0], np.zeros((1, 2)), feature_names=["age", "debt"])
    >>> attribution = explainer.attribute([[3.0, 2.0]])
    >>> attribution.plot.data.bar()["names"]
    ['debt', 'age']
    >>> attribution.plot.waterfall(path="row.svg")  # doctest: +SKIP
    """

    def __init__(self, result: Result, render: Callable[[PlotData, Axes | None, FilePath | None], OutputT]) -> None:
        self._result = result
        self._render = render

    @property
    def data(self) -> Plots[PlotData]:
        """The same methods, returning dicts of JSON types for `whyso.plot.draw` or another plotting library."""
        return Plots(self._result, _return_data)

    def __call__(self, *args: Any, **kwargs: Any) -> OutputT:
        """Call the method that suits the result, with these arguments."""
        method: Callable[..., OutputT] = getattr(self, _select_default_plot(self._result))
        return method(*args, **kwargs)

    def __repr__(self) -> str:
        return f"Plots: {', '.join(_list_plots(self._result))}"

    if not TYPE_CHECKING:  # a type checker should report unknown names

        def __getattr__(self, name: str) -> object:
            if name.startswith("_"):  # `copy` and `pickle` probe for these before `_result` is set
                raise AttributeError(name)
            raise self._build_unsupported_error(name)

    def bar(
        self, count: int = 15, output: OutputKey = None, *, ax: Axes | None = None, path: FilePath | None = None
    ) -> OutputT:
        """Draw each player's mean absolute value, with one series per cohort or per output.

        For several reasons or contrasts, the bars are the fraction of the results that select each player.

        Parameters
        ----------
        count : int, default 15
            The number of players to show.
        output : int or str, optional
            The index or name of an output. By default, 3 to 6 outputs over several rows get one series each, more are
            averaged, and otherwise the attribution's `main_output` is shown.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        path : str or path-like, optional
            A `.svg`, `.png` or `.pdf` file to save the figure to.

        Returns
        -------
        matplotlib.axes.Axes
            Or a dict, when called through `data`.
        """
        if not isinstance(self._result, Attribution | Cohorts | Many | Reasons):
            raise self._build_unsupported_error("bar")
        data = bars.build_bar_data(self._result, count, output)
        return self._render(data, ax, path)

    def beeswarm(
        self,
        count: int = 12,
        output: OutputKey = None,
        most: int = 1500,
        *,
        ax: Axes | None = None,
        path: FilePath | None = None,
    ) -> OutputT:
        """Draw one dot per row and player at its value, coloured by the row's cell.

        Parameters
        ----------
        count : int, default 12
            The number of players to show.
        output : int or str, optional
            The index or name of an output. Defaults to the attribution's `main_output`.
        most : int, default 1500
            The maximum number of rows to draw. They are evenly spaced by rank, and include both extremes.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        path : str or path-like, optional
            A `.svg`, `.png` or `.pdf` file to save the figure to.

        Returns
        -------
        matplotlib.axes.Axes
            Or a dict, when called through `data`.
        """
        data = summaries.build_beeswarm_data(self._get_attribution("beeswarm"), count, output, most)
        return self._render(data, ax, path)

    def heatmap(
        self,
        count: int = 12,
        output: OutputKey = None,
        most: int = 400,
        *,
        ax: Axes | None = None,
        path: FilePath | None = None,
    ) -> OutputT:
        """Draw the values of all rows as colours, with the rows ordered by prediction.

        Parameters
        ----------
        count : int, default 12
            The number of players to show.
        output : int or str, optional
            The index or name of an output. Defaults to the attribution's `main_output`.
        most : int, default 400
            The maximum number of columns in the image. With more rows, adjacent rows are averaged.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        path : str or path-like, optional
            A `.svg`, `.png` or `.pdf` file to save the figure to.

        Returns
        -------
        matplotlib.axes.Axes
            Or a dict, when called through `data`.
        """
        data = summaries.build_heatmap_data(self._get_attribution("heatmap"), count, output, most)
        return self._render(data, ax, path)

    def scatter(
        self,
        player: int | str | None = None,
        color: int | str | None = None,
        output: OutputKey = None,
        most: int = 4000,
        *,
        ax: Axes | None = None,
        path: FilePath | None = None,
    ) -> OutputT:
        """Draw one player's values against the cells of its column.

        Parameters
        ----------
        player : int or str, optional
            The index or name of a player. Defaults to the most important one.
        color : int or str, optional
            Another player, whose cells colour the dots.
        output : int or str, optional
            The index or name of an output. Defaults to the attribution's `main_output`.
        most : int, default 4000
            The maximum number of rows to draw. They are evenly spaced by rank, and include both extremes.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        path : str or path-like, optional
            A `.svg`, `.png` or `.pdf` file to save the figure to.

        Returns
        -------
        matplotlib.axes.Axes
            Or a dict, when called through `data`.

        Raises
        ------
        WhysoError
            If the explained input is not a table.
        """
        data = summaries.build_scatter_data(self._get_attribution("scatter"), player, color, output, most)
        return self._render(data, ax, path)

    def decision(
        self,
        count: int = 12,
        output: OutputKey = None,
        most: int = 150,
        *,
        ax: Axes | None = None,
        path: FilePath | None = None,
    ) -> OutputT:
        """Draw each row's cumulative values from the base to its prediction, least important player first.

        Parameters
        ----------
        count : int, default 12
            The number of players to show.
        output : int or str, optional
            The index or name of an output. Defaults to the attribution's `main_output`.
        most : int, default 150
            The maximum number of rows to draw. They are evenly spaced by rank, and include both extremes.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        path : str or path-like, optional
            A `.svg`, `.png` or `.pdf` file to save the figure to.

        Returns
        -------
        matplotlib.axes.Axes
            Or a dict, when called through `data`.
        """
        data = summaries.build_decision_data(self._get_attribution("decision"), count, output, most)
        return self._render(data, ax, path)

    def waterfall(
        self,
        row: int = 0,
        count: int = 10,
        output: OutputKey = None,
        *,
        ax: Axes | None = None,
        path: FilePath | None = None,
    ) -> OutputT:
        """Draw the steps from the base to one row's prediction, one bar per player.

        Parameters
        ----------
        row : int, default 0
            The index of the row.
        count : int, default 10
            The number of players to show.
        output : int or str, optional
            The index or name of an output. Defaults to the attribution's `main_output`.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        path : str or path-like, optional
            A `.svg`, `.png` or `.pdf` file to save the figure to.

        Returns
        -------
        matplotlib.axes.Axes
            Or a dict, when called through `data`.
        """
        data = rows.build_waterfall_data(self._get_attribution("waterfall"), row, count, output)
        return self._render(data, ax, path)

    def force(
        self,
        row: int = 0,
        count: int = 8,
        output: OutputKey = None,
        *,
        ax: Axes | None = None,
        path: FilePath | None = None,
    ) -> OutputT:
        """Draw one row's positive and negative values on a single line, meeting at the prediction.

        Parameters
        ----------
        row : int, default 0
            The index of the row.
        count : int, default 8
            The number of players to show.
        output : int or str, optional
            The index or name of an output. Defaults to the attribution's `main_output`.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        path : str or path-like, optional
            A `.svg`, `.png` or `.pdf` file to save the figure to.

        Returns
        -------
        matplotlib.axes.Axes
            Or a dict, when called through `data`.
        """
        data = rows.build_force_data(self._get_attribution("force"), row, count, output)
        return self._render(data, ax, path)

    def matrix(
        self, count: int = 10, output: OutputKey = None, *, ax: Axes | None = None, path: FilePath | None = None
    ) -> OutputT:
        """Draw the interactions among the most interacting players: signed for one row, mean absolute for several.

        Parameters
        ----------
        count : int, default 10
            The number of players to show.
        output : int or str, optional
            The index or name of an output. Defaults to the attribution's `main_output`.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        path : str or path-like, optional
            A `.svg`, `.png` or `.pdf` file to save the figure to.

        Returns
        -------
        matplotlib.axes.Axes
            Or a dict, when called through `data`.
        """
        if not isinstance(self._result, Interactions):
            raise self._build_unsupported_error("matrix")
        data = pairs.build_matrix_data(self._result, count, output)
        return self._render(data, ax, path)

    def intervals(
        self, X: object = None, count: int = 25, *, ax: Axes | None = None, path: FilePath | None = None
    ) -> OutputT:
        """Draw the range that a proved reason allows for each column, with the row's value.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns), optional
            Data whose histogram is drawn behind each range.
        count : int, default 25
            The number of columns to show.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        path : str or path-like, optional
            A `.svg`, `.png` or `.pdf` file to save the figure to.

        Returns
        -------
        matplotlib.axes.Axes
            Or a dict, when called through `data`.

        Raises
        ------
        WhysoError
            If the result is not a proved reason, or `X` lacks one of its columns.
        """
        if not isinstance(self._result, Reason | Contrast):
            raise self._build_unsupported_error("intervals")
        data = intervals.build_intervals_data(self._result, X, count)
        return self._render(data, ax, path)

    def text(self, output: OutputKey = None, *, ax: Axes | None = None, path: FilePath | None = None) -> OutputT:
        """Draw the explained text, with each piece coloured by its value or marked if it is selected.

        Parameters
        ----------
        output : int or str, optional
            The index or name of an output. Defaults to the attribution's `main_output`.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        path : str or path-like, optional
            A `.svg`, `.png` or `.pdf` file to save the figure to.

        Returns
        -------
        matplotlib.axes.Axes
            Or a dict, when called through `data`.

        Raises
        ------
        WhysoError
            If the players are not all the pieces of a text.
        """
        data = inputs.build_text_data(self._get_explanation("text"), output)
        return self._render(data, ax, path)

    def image(
        self, output: OutputKey = None, row: int = 0, *, ax: Axes | None = None, path: FilePath | None = None
    ) -> OutputT:
        """Draw the explained image, with each region coloured by its value or faded unless it is selected.

        Parameters
        ----------
        output : int or str, optional
            The index or name of an output. Defaults to the attribution's `main_output`.
        row : int, default 0
            The index of the image, for a per-pixel attribution of a batch.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        path : str or path-like, optional
            A `.svg`, `.png` or `.pdf` file to save the figure to.

        Returns
        -------
        matplotlib.axes.Axes
            Or a dict, when called through `data`.

        Raises
        ------
        WhysoError
            If the players are not all the regions or pixels of an image.
        """
        data = inputs.build_image_data(self._get_explanation("image"), output, row)
        return self._render(data, ax, path)

    def tree(
        self, count: int = 30, output: OutputKey = None, *, ax: Axes | None = None, path: FilePath | None = None
    ) -> OutputT:
        """Draw the explained document as an outline, with each node's total value or marked if it is selected.

        Parameters
        ----------
        count : int, default 30
            The number of leaves to expand: those with the largest absolute values, or the first selected ones.
        output : int or str, optional
            The index or name of an output. Defaults to the attribution's `main_output`.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        path : str or path-like, optional
            A `.svg`, `.png` or `.pdf` file to save the figure to.

        Returns
        -------
        matplotlib.axes.Axes
            Or a dict, when called through `data`.

        Raises
        ------
        WhysoError
            If the players are not all the parts of a JSON document.
        """
        data = inputs.build_tree_data(self._get_explanation("tree"), count, output)
        return self._render(data, ax, path)

    def _get_attribution(self, plot_name: str) -> Attribution:
        if not isinstance(self._result, Attribution):
            raise self._build_unsupported_error(plot_name)
        return self._result

    def _get_explanation(self, plot_name: str) -> Explanation:
        if not isinstance(self._result, Explanation):
            raise self._build_unsupported_error(plot_name)
        return self._result

    def _build_unsupported_error(self, plot_name: str) -> UnsupportedPlotError:
        names = _list_plots(self._result)
        return UnsupportedPlotError(f"This result has no plot {plot_name!r}. It has {format_items(names, len(names))}.")


def _return_data(data: PlotData, ax: Axes | None, path: FilePath | None) -> PlotData:
    if ax is not None or path is not None:
        raise WhysoError("plot.data draws nothing, so it takes no ax or path. Pass them to whyso.plot.draw.")
    return data


def _list_plots(result: Result) -> tuple[str, ...]:
    if isinstance(result, Attribution):
        return _ATTRIBUTION_PLOTS
    if isinstance(result, Reason | Contrast):
        return _SELECTION_PLOTS
    return ("matrix",) if isinstance(result, Interactions) else ("bar",)


def _select_default_plot(result: Result) -> str:
    input_plot = inputs.detect_input_plot(result)
    if input_plot is not None:
        return input_plot
    if isinstance(result, Attribution):
        return "waterfall" if len(result) == 1 else "beeswarm"
    return _list_plots(result)[0]
