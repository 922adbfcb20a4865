"""The result of `Explainer.attribute`. Its longer computations are in the neighbouring modules."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from whyso.core.arrays import Array, Bools, Floats, Ints, split_range
from whyso.core.devices import DeviceValues
from whyso.core.errors import WhysoError, require_count
from whyso.data.tables import Table
from whyso.data.tables.stack import Stack
from whyso.games.players import Players
from whyso.results import attribution_text, export, output_selection, postprocessing
from whyso.results.base import Result
from whyso.results.cohorts import Cohorts, split_cohorts
from whyso.results.contributors import Filters, compute_contributor_columns
from whyso.results.description import Description
from whyso.results.frames import build_frame, build_id_table, prepend_ids
from whyso.results.highlight import highlight_for_terminal
from whyso.results.indexing import resolve_indices, resolve_row_indices
from whyso.results.semantics import Semantics
from whyso.results.statistics import compute_player_statistics

_AXIS_COUNT = 3
_IMPORTANCE_BLOCK_ROWS = 4096


class Contribution(NamedTuple):
    """A player's name and its value, as `Attribution.top` returns them."""

    player: str
    value: float


@dataclass(frozen=True, eq=False, repr=False)
class Attribution(Result, DeviceValues):
    """The contribution of each player to each output of each row.

    `attribution[rows, players, outputs]` selects by index, name, slice, list or boolean mask, and keeps all three
    axes. Iteration yields one attribution per row, and `np.asarray` returns `values`.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_players, n_outputs)
        The contributions.
    base : ndarray of shape (n_rows, n_outputs)
        The model's output with every player absent.
    prediction : ndarray of shape (n_rows, n_outputs)
        The model's output with every player present.
    stderr : ndarray of shape (n_rows, n_players, n_outputs)
        The standard errors of `values`. All 0 if nothing was sampled.
    players, outputs : list of str
        The names along the second and third axis.
    exact : bool
        Whether `values` are exact.
    semantics : Semantics
        The index, the model of absence, the scale and the method.
    evaluations : int
        The number of inputs that the model evaluated.
    data : Table or None
        The explained rows, with one column per player. None if the input is not a table.
    precise : ndarray of shape (n_rows,) or None
        Whether each row reached the requested precision. None if nothing was sampled.
    parts : Players or None
        The structure of a text, image or document. For a document it has all nodes, whose leaves are the players.
    ids : Table or None
        The columns that identify the rows; see `with_ids`.

    Examples
    --------
    >>> import numpy as np, whyso
    >>> explainer = whyso.Explainer(lambda X: X @ [1.0, -2.0], np.zeros((1, 2)), feature_names=["age", "debt"])
    >>> attribution = explainer.attribute([[3.0, 2.0], [1.0, 0.0]])
    >>> attribution.shape
    (2, 2, 1)
    >>> attribution[0].top(1)
    [Contribution(player='debt', value=-4.0)]
    >>> attribution.importance()
    array([2., 2.])
    """

    values: Floats
    base: Floats
    prediction: Floats
    stderr: Floats
    players: list[str]
    outputs: list[str]
    exact: bool
    semantics: Semantics
    evaluations: int = 0
    data: Table | None = None
    precise: Bools | None = None
    parts: Players | None = None
    ids: Table | None = None

    @property
    def converged(self) -> np.bool_:
        """Whether every row's standard errors are within the requested precision, which is 1% by default."""
        return np.True_ if self.precise is None else self.precise.all()

    @property
    def shape(self) -> tuple[int, ...]:
        """The tuple `(n_rows, n_players, n_outputs)`."""
        return self.stderr.shape  # reading `values` could copy them from a device

    @property
    def notes(self) -> tuple[str, ...]:
        """The caveats in `semantics`."""
        return self.semantics.notes

    @property
    def summary(self) -> str:
        """A sentence that states the semantics of the values, and whether they are exact."""
        return attribution_text.format_summary(self)

    @property
    def main_output(self) -> int:
        """The index of the output that is shown by default.

        This is a binary model's second class or a language model's total. Otherwise it is the output with the
        largest mean, or the second of two outputs if there are several rows.
        """
        return output_selection.find_main_output(self)

    def __len__(self) -> int:
        return len(self.base)

    def __iter__(self) -> Iterator[Attribution]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype, copy=copy)

    def __getitem__(self, key: object) -> Attribution:
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > _AXIS_COUNT:
            raise WhysoError(f"An attribution has three axes: rows, players and outputs; got {len(keys)} indices.")
        row_key, player_key, output_key = keys + (slice(None),) * (_AXIS_COUNT - len(keys))
        rows = self.find_rows(row_key)
        players = resolve_indices(player_key, len(self.players), self.players, "player")
        outputs = resolve_indices(output_key, len(self.outputs), self.outputs, "output")

        all_players = np.arange(len(self.players))
        player_indices = all_players[players]
        output_indices = np.arange(len(self.outputs))[outputs]
        has_all_players = np.array_equal(np.sort(player_indices), all_players)
        has_same_players = np.array_equal(player_indices, all_players)

        data = None if self.data is None else self.data.select_rows(rows)
        if data is not None and not np.array_equal(player_indices, np.arange(data.width)):
            data = data.select_columns(player_indices)
        return replace(
            self,
            values=self.values[rows][:, players][:, :, outputs],
            stderr=self.stderr[rows][:, players][:, :, outputs],
            base=self.base[rows][:, outputs],
            prediction=self.prediction[rows][:, outputs],
            players=[self.players[player] for player in player_indices],
            outputs=[self.outputs[output] for output in output_indices],
            semantics=replace(self.semantics, additive=self.semantics.additive and has_all_players),
            data=data,
            precise=None if self.precise is None else self.precise[rows],
            parts=self.parts if has_same_players else None,
            ids=None if self.ids is None else self.ids.select_rows(rows),
        )

    def find_rows(self, key: object) -> slice | Ints:
        """Return the row indices that `key` selects. A boolean Series or a pandas Index is matched by label."""
        return resolve_row_indices(key, len(self), self.data)

    def select_output(self, output: int | str | None = None) -> Attribution:
        """Return the attribution of `output`, by default `main_output`. Raise `WhysoError` if there are no rows."""
        if not len(self):
            raise WhysoError("This attribution has no rows.")
        if len(self.outputs) == 1 and output is None:
            return self
        return self[:, :, self.main_output if output is None else output]

    def importance(self) -> Floats:
        """Return each player's mean absolute value over all rows and outputs.

        Returns
        -------
        ndarray of shape (n_players,)
        """
        totals = np.zeros(len(self.players))
        for rows in split_range(len(self), _IMPORTANCE_BLOCK_ROWS):
            totals += np.einsum("rpk->p", np.abs(self.values[rows]))
        return totals / max(1, len(self) * len(self.outputs))

    def top(self, count: int = 5, output: int | str | None = None) -> list[Contribution]:
        """Return the players with the largest absolute values, in descending order.

        Parameters
        ----------
        count : int, default 5
            The maximum number of players.
        output : int or str, optional
            The index or name of an output. Defaults to `main_output` for one row, and to all outputs for several.

        Returns
        -------
        list of Contribution
            `(player, value)` tuples. The value is signed for one row, and is the `importance` for several.
        """
        is_single_row = len(self) == 1
        selected = self.select_output(output) if is_single_row or output is not None else self
        scores = selected.values[0, :, 0] if is_single_row else selected.importance()
        order = np.argsort(-np.abs(scores), kind="stable")
        top_players = order[: require_count("count", count, 0)]
        return [Contribution(self.players[player], float(scores[player])) for player in top_players]

    def describe(self, output: int | str | None = None) -> Any:
        """Return summary statistics of each player's values, in descending order of importance.

        Parameters
        ----------
        output : int or str, optional
            The index or name of an output. Defaults to `main_output`.

        Returns
        -------
        data frame
            The columns are `player`, `mean size` (the mean absolute value), `share` (its fraction of the total),
            `mean`, `least` and `most`. For a table, `correlation` is that of the player's values with its column.
        """
        columns = compute_player_statistics(self.select_output(output))
        return build_frame(columns, self.data, keep_index=False)

    def cohorts(self, by: object) -> Cohorts:
        """Split the rows into cohorts.

        Parameters
        ----------
        by : column name, array-like of shape (n_rows,), or mapping
            A column of `ids` or `data`, a label for each row, or a mapping from cohort names to row selections.
            Numbers with more than 8 distinct values are split at their median.

        Returns
        -------
        Cohorts
            A mapping from each cohort's name to its attribution.

        Raises
        ------
        WhysoError
            If `by` has none of these forms, or gives more than 100 cohorts.
        """
        return split_cohorts(self, by)

    def contributors(
        self, max_count: int | None = None, sum_ratio: float = 1.0, sign: int = 0, output: int | str | None = None
    ) -> Any:
        """Return each row's top players. The filters apply in the order `sign`, `sum_ratio`, `max_count`.

        Parameters
        ----------
        max_count : int, optional
            The maximum number of players per row.
        sum_ratio : float, default 1.0
            Keep the fewest players whose absolute values reach this fraction of the row's total. In [0, 1].
        sign : {-1, 0, 1}, default 0
            Keep only negative values, all values, or only positive values. A value of 0 is never listed.
        output : int or str, optional
            The index or name of an output. Defaults to a binary model's second class, and otherwise to each row's
            largest output.

        Returns
        -------
        data frame
            One line per contributor: any ids, `row`, `rank`, `player`, the cell's `value` and the `contribution`.
            Sampled values add `stderr`, and several outputs add `output`.

        Raises
        ------
        WhysoError
            If a filter is out of range.
        """
        filters = Filters(max_count, sum_ratio, sign)
        selected = self if output is None else self[:, :, output]
        return build_frame(selected.build_contributor_columns(filters), self.data, keep_index=False)

    def build_contributor_columns(self, filters: Filters, exported: bool = False) -> dict[str, Array]:
        """Return the columns of `contributors`. With `exported`, their types are those for a file."""
        # All chunks of a file need the same columns, and a later chunk may be sampled although this one is exact.
        include_stderr = self.precise is not None and (exported or not self.exact)
        columns = compute_contributor_columns(self, filters, include_stderr)
        return prepend_ids(self.ids, columns, columns["row"], exported)

    def summed(self, groups: Iterable[object] | os.PathLike[str]) -> Attribution:
        """Sum the values within groups of players.

        The sum differs from the group's value as a single player, which `Explainer(groups=...)` computes.

        Parameters
        ----------
        groups : mapping, list of lists, path or "BY_SIGNAL"
            The groups, as for `Explainer`. A player in no group stays separate.

        Returns
        -------
        Attribution
            One player per group. Standard errors are summed too, which gives an upper bound.
        """
        return postprocessing.sum_groups(self, groups)

    def spread(self, correlations: object, groups: Iterable[object] | os.PathLike[str] | None = None) -> Attribution:
        """Add to each player or group every other player's value, times their largest absolute correlation.

        Parameters
        ----------
        correlations : Correlations, array, data frame or path
            Fitted `Correlations`, or a covariance or correlation matrix of shape (n_features, n_features).
        groups : mapping, list of lists, path or "BY_SIGNAL", optional
            The groups, as for `Explainer`.

        Returns
        -------
        Attribution
            One player per group. The values are not additive.

        Raises
        ------
        WhysoError
            If the matrix is not a covariance matrix, or does not match the players.
        """
        return postprocessing.spread_values(self, correlations, groups)

    def totals(self) -> Attribution:
        """Sum the values of the leaves under every node of a document.

        Returns
        -------
        Attribution
            One player per node. Nodes overlap, so the values are not additive. Standard errors are summed too,
            which gives an upper bound.

        Raises
        ------
        WhysoError
            If the players are not all the leaves of a document.
        """
        return postprocessing.sum_subtrees(self)

    def compute_residuals(self) -> Floats:
        """Return the additivity errors `prediction - base - values.sum(1)`, of shape (n_rows, n_outputs)."""
        return np.asarray(self.prediction - self.base - self.values.sum(1))

    def check_additivity(self, tolerance: float = 1e-9) -> None:
        """Verify that each row's values sum to `prediction - base`.

        Parameters
        ----------
        tolerance : float, default 1e-9
            The permitted error, relative to the row's largest sum of absolute values, base and prediction.

        Raises
        ------
        WhysoError
            If an error exceeds the tolerance. The message names the first such row and output.
        """
        residuals = np.abs(self.compute_residuals())
        magnitudes = np.abs(self.prediction) + np.abs(self.base) + np.abs(self.values).sum(1)
        is_within_tolerance = residuals <= tolerance * magnitudes.max(1, keepdims=True, initial=0)
        if is_within_tolerance.all():
            return
        row, output = np.argwhere(~is_within_tolerance)[0]
        message = f"Row {row} misses output {self.outputs[output]!r} by {residuals[row, output]:.3g}."
        if not self.semantics.additive:
            message += " These values are not expected to add up: semantics.additive is False."
        raise WhysoError(message)

    def with_ids(self, ids: object) -> Attribution:
        """Attach columns that identify the rows. Data frames, saved files and reports include them.

        Parameters
        ----------
        ids : table-like, dict of columns, or array-like of shape (n_rows,)
            A pandas object is matched to the explained rows by its index.

        Returns
        -------
        Attribution
            A copy with `ids` set.

        Raises
        ------
        WhysoError
            If the columns have no names, or another number of rows.
        """
        return replace(self, ids=build_id_table(ids, len(self), self.data))

    def to_arrays(self) -> Any:
        """Return the values in the shape of the explained arrays.

        Returns
        -------
        ndarray, or a dict, list or tuple of ndarrays
            The structure of the model's input, where each array has an additional last axis of outputs.
            For a table, this is `values`.
        """
        if not isinstance(self.data, Stack):
            return self.values
        structure = self.data.structure
        return structure.pack_arrays(structure.split_matrix(self.values))

    def to_columns(self, exported: bool = False) -> dict[str, Array]:
        """Return the result as named columns of length `n_rows`.

        Parameters
        ----------
        exported : bool, default False
            Whether the columns are for a file writer: contiguous, and with ids in their original types.

        Returns
        -------
        dict of str to ndarray
            Any ids, one column per player, `base` and `prediction`. With several outputs, each name is
            `name [output]`.
        """
        return prepend_ids(self.ids, export.build_value_columns(self, exported), exported=exported)

    def to_frame(self) -> Any:
        """Return `to_columns` as a data frame.

        Returns
        -------
        data frame
            From the library of the explained table, with its pandas index. For other inputs, from the first
            installed of pandas, polars and PyArrow.
        """
        return build_frame(self.to_columns(), self.data)

    def to_shap(self) -> Any:
        """Convert the result for shap's plots.

        Returns
        -------
        shap.Explanation
            As in shap, a single output has no axis.

        Raises
        ------
        WhysoError
            If shap is not installed.
        """
        return export.build_shap_explanation(self)

    def highlighted(self, output: int | str | None = None) -> str:
        """Return the explained text with terminal colours: orange for positive values, and blue for negative.

        Parameters
        ----------
        output : int or str, optional
            The index or name of an output. Defaults to `main_output`.

        Returns
        -------
        str
            The text with ANSI escape sequences. Its own control characters are escaped.

        Raises
        ------
        WhysoError
            If the players are not all the pieces of a text.
        """
        if self.parts is None or self.parts.segments is None:
            raise WhysoError("highlighted() requires an attribution of all the pieces of a text.")
        values = self.select_output(output).values[0, :, 0].tolist()
        spans = [(text, None if player is None else values[player]) for text, player in self.parts.segments]
        return highlight_for_terminal(spans)

    def build_description(self) -> Description:
        """Return the shape and `summary`, with the largest values of one row or the importance over several."""
        return attribution_text.describe_attribution(self)
