"""The attributed inputs of a report: either the rows of a table, or the items of a list."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whyso.core.arrays import Floats, Ints
from whyso.data.tables.grouped import GroupedTable
from whyso.plot.data.bars import build_bar_data
from whyso.plot.data.common import OutputKey, PlotData, format_scale
from whyso.report.overview import ColumnEffect, compute_column_effects
from whyso.results.attribution import Attribution
from whyso.results.indexing import resolve_indices
from whyso.results.many import Many

_BAR_COUNT = 12


class AttributedInputs(ABC):
    """At least one input, with its attribution.

    Attributes
    ----------
    noun : str
        The word for one input.
    predictions : ndarray of shape (n_inputs,)
        The shown output of each input.
    scale : str
        The unit of the values.
    exact : bool
        Whether all values are exact.
    summary : str
        The semantics of the values, as a sentence.
    """

    noun: str
    predictions: Floats
    scale: str
    exact: bool
    summary: str

    @abstractmethod
    def get_input(self, index: int) -> object:
        """Return one input in the form that `Explainer.reason` takes."""

    @abstractmethod
    def get_attribution(self, index: int) -> Attribution:
        """Return the attribution of one input, with all of its outputs."""

    @abstractmethod
    def resolve_rows(self, rows: object) -> slice | Ints:
        """Return the indices that the user's `rows` select."""

    @abstractmethod
    def build_importance_data(self) -> PlotData:
        """Return the data of the bar plot over all inputs."""

    @abstractmethod
    def compute_effects(self) -> list[ColumnEffect]:
        """Return the binned mean values of the most important columns."""


class AttributedTable(AttributedInputs):
    """The rows of a table. All are shown for the same output, whose name is `output_name`."""

    noun = "row"

    def __init__(self, attribution: Attribution, output: OutputKey) -> None:
        self._attribution = attribution
        self._shown = attribution.select_output(output)
        self.output_name = self._shown.outputs[0]
        self.predictions = self._shown.prediction[:, 0]
        self.scale = format_scale(self._shown)
        self.exact = self._shown.exact
        self.summary = self._shown.summary

    def get_input(self, index: int) -> object:
        """Return a one-row table with the original, ungrouped columns."""
        table = self._attribution.data
        assert table is not None
        if isinstance(table, GroupedTable):
            table = table.source
        return table.select_rows(slice(index, index + 1))

    def get_attribution(self, index: int) -> Attribution:
        """Return the attribution of one row."""
        return self._attribution[index]

    def resolve_rows(self, rows: object) -> slice | Ints:
        """Return the selected indices. A pandas object is matched by label."""
        return self._attribution.find_rows(rows)

    def build_importance_data(self) -> PlotData:
        """Return the importance of the columns."""
        return build_bar_data(self._shown, _BAR_COUNT)

    def compute_effects(self) -> list[ColumnEffect]:
        """Return the effects for the shown output."""
        return compute_column_effects(self._shown)


class AttributedItems(AttributedInputs):
    """Texts, images or documents. By default each is shown for its own main output."""

    noun = "input"

    def __init__(self, items: Sequence[object], attributions: Many[Attribution], output: OutputKey) -> None:
        self._items = items
        self._attributions = attributions
        self._output = output
        shown = [attribution.select_output(output) for attribution in attributions]
        self.predictions = np.array([attribution.prediction[0, 0] for attribution in shown])
        self.scale = shown[0].semantics.scale
        self.exact = all(attribution.exact for attribution in shown)
        self.summary = replace(shown[0], exact=self.exact).summary

    def get_input(self, index: int) -> object:
        """Return one item."""
        return self._items[index]

    def get_attribution(self, index: int) -> Attribution:
        """Return the attribution of one item."""
        return self._attributions[index]

    def resolve_rows(self, rows: object) -> slice | Ints:
        """Return the selected indices."""
        return resolve_indices(rows, len(self._items), (), "row")

    def build_importance_data(self) -> PlotData:
        """Return the importance of the patterns that the items' parts match."""
        return build_bar_data(self._attributions, _BAR_COUNT, self._output)

    def compute_effects(self) -> list[ColumnEffect]:
        """Return no effects, because items have no columns."""
        return []
