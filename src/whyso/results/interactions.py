"""The result of `Explainer.interactions`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from whyso.core.arrays import Array, Floats, Ints, allocate_zeros, split_range
from whyso.core.devices import DeviceValues
from whyso.core.errors import WhysoError, require_count
from whyso.core.formatting import format_count, format_value
from whyso.results.attribution import Attribution
from whyso.results.base import Result
from whyso.results.description import Description, format_table
from whyso.results.frames import build_frame, prepend_ids
from whyso.results.indexing import resolve_indices
from whyso.results.semantics import Semantics

# Array elements per block of rows, so that temporary arrays stay in the cache.
_PAIR_BLOCK_SIZE = 1 << 16
_DENSE_BLOCK_SIZE = 1 << 17
_MAX_PRINTED_PAIRS = 10


class Pair(NamedTuple):
    """Two players' names and their full interaction, as `Interactions.top` returns them."""

    first: str
    second: str
    value: float


@dataclass(frozen=True, eq=False, repr=False)
class Interactions(Result, DeviceValues):
    """The pairwise interactions of the players, stored only for the pairs that can interact.

    `interactions[rows]` selects rows, and `np.asarray` returns `values`.

    Attributes
    ----------
    attribution : Attribution
        Each player's total value.
    pairs : ndarray of shape (n_pairs, 2)
        The player indices of each pair, the lower index first.
    values : ndarray of shape (n_rows, n_pairs, n_outputs)
        Half of each pair's interaction, as in shap. A player's main effect and the `values` of its pairs sum to its
        value in `attribution`.
    stderr : ndarray of shape (n_rows, n_pairs, n_outputs)
        The standard errors of `values`.

    Examples
    --------
    >>> import numpy as np, whyso
    >>> explainer = whyso.Explainer(lambda X: X[:, 0] * X[:, 1], np.zeros((1, 2)), feature_names=["a", "b"])
    >>> explainer.interactions([[2.0, 3.0]]).top(1)
    [Pair(first='a', second='b', value=6.0)]
    """

    attribution: Attribution
    pairs: Ints
    values: Floats
    stderr: Floats

    @property
    def players(self) -> list[str]:
        """The names of the players."""
        return self.attribution.players

    @property
    def outputs(self) -> list[str]:
        """The names of the outputs."""
        return self.attribution.outputs

    @property
    def base(self) -> Floats:
        """The model's output with every player absent, of shape (n_rows, n_outputs)."""
        return self.attribution.base

    @property
    def prediction(self) -> Floats:
        """The model's output with every player present, of shape (n_rows, n_outputs)."""
        return self.attribution.prediction

    @property
    def exact(self) -> bool:
        """Whether the values are exact."""
        return self.attribution.exact

    @property
    def converged(self) -> np.bool_:
        """Whether every row's standard errors are within the requested precision."""
        return self.attribution.converged

    @property
    def summary(self) -> str:
        """A sentence that states the semantics of the values, and whether they are exact."""
        return self.attribution.summary

    @property
    def evaluations(self) -> int:
        """The number of inputs that the model evaluated."""
        return self.attribution.evaluations

    @property
    def semantics(self) -> Semantics:
        """The index, the model of absence, the scale and the method."""
        return self.attribution.semantics

    @property
    def total(self) -> Floats:
        """Each player's value including its interactions, of shape (n_rows, n_players, n_outputs)."""
        return self.attribution.values

    @property
    def main(self) -> Floats:
        """The main effects, `total` minus the interactions, of shape (n_rows, n_players, n_outputs)."""
        from scipy import sparse

        pair_count = len(self.pairs)
        coordinates = (self.pairs.ravel(), np.repeat(np.arange(pair_count), 2))
        incidence = sparse.csr_array((np.ones(2 * pair_count), coordinates), (len(self.players), pair_count))
        main_effects = self.total.copy()
        for rows in self._split_rows():
            for output in range(len(self.outputs)):
                main_effects[rows, :, output] -= (incidence @ self.values[rows, :, output].T).T
        return main_effects

    def __len__(self) -> int:
        return len(self.attribution)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype, copy=copy)

    def __getitem__(self, key: object) -> Interactions:
        if isinstance(key, tuple):
            raise WhysoError("Interactions are sliced by rows only; got a tuple. Use to_dense() for the other axes.")
        rows = self.attribution.find_rows(key)
        return replace(self, attribution=self.attribution[rows], values=self.values[rows], stderr=self.stderr[rows])

    def top(self, count: int = 5, output: int | str | None = None) -> list[Pair]:
        """Return the pairs with the largest absolute interactions, in descending order.

        Parameters
        ----------
        count : int, default 5
            The maximum number of pairs.
        output : int or str, optional
            The index or name of an output. Defaults to the attribution's `main_output` for one row, and to all
            outputs for several.

        Returns
        -------
        list of Pair
            `(first, second, value)` tuples. The value is the full interaction, twice the entry of `values`. It is
            signed for one row, and is the mean absolute value for several.
        """
        scores = self._compute_pair_scores(output)
        order = np.argsort(-np.abs(scores), kind="stable")
        top_pairs = []
        for pair_index in order[: require_count("count", count, 0)]:
            first, second = self.pairs[pair_index]
            top_pairs.append(Pair(self.players[first], self.players[second], 2 * float(scores[pair_index])))
        return top_pairs

    def with_ids(self, ids: object) -> Interactions:
        """Attach columns that identify the rows.

        Parameters
        ----------
        ids : table-like, dict of columns, or array-like of shape (n_rows,)
            As for `Attribution.with_ids`.

        Returns
        -------
        Interactions
            A copy with `attribution.ids` set.
        """
        return replace(self, attribution=self.attribution.with_ids(ids))

    def to_dense(self) -> Floats:
        """Return the full interaction matrices.

        Returns
        -------
        ndarray of shape (n_rows, n_players, n_players, n_outputs)
            Symmetric in the player axes, with the main effects on the diagonal.

        Raises
        ------
        WhysoError
            If the array does not fit in memory.
        """
        row_count, player_count, output_count = self.total.shape
        dense = allocate_zeros((row_count, player_count, player_count, output_count), "The dense interactions")
        flat = dense.reshape(row_count, player_count**2, output_count)
        flat[:, :: player_count + 1] = self.main

        first, second = self.pairs.T
        upper_indices = first * player_count + second
        lower_indices = second * player_count + first
        block_rows = 1 + _DENSE_BLOCK_SIZE // (player_count**2 * output_count + 1)
        for rows in split_range(row_count, block_rows):
            flat[rows, upper_indices] = flat[rows, lower_indices] = self.values[rows]
        return dense

    def to_columns(self, exported: bool = False) -> dict[str, Array]:
        """Return one line for each non-zero entry of `values`.

        Parameters
        ----------
        exported : bool, default False
            Whether the columns are for a file writer, in which case names and ids may be Arrow arrays.

        Returns
        -------
        dict of str to ndarray
            Any ids, `row`, `first`, `second`, `output` and `value`.
        """
        # An entry is one combination of a pair and an output.
        entry_count = len(self.pairs) * len(self.outputs)
        entry_pairs, entry_outputs = np.divmod(np.arange(entry_count), len(self.outputs))
        first_names, second_names = np.array(self.players, object)[self.pairs[entry_pairs].T]
        output_names = np.array(self.outputs, object)[entry_outputs]

        flat_indices = np.flatnonzero(self.values)
        rows, entries = np.divmod(flat_indices, max(1, entry_count))
        columns = {
            "row": rows,
            "first": _take_names(first_names, entries, exported),
            "second": _take_names(second_names, entries, exported),
            "output": _take_names(output_names, entries, exported),
            "value": self.values.take(flat_indices),
        }
        return prepend_ids(self.attribution.ids, columns, rows, exported)

    def to_frame(self) -> Any:
        """Return `to_columns` as a data frame.

        Returns
        -------
        data frame
            From the same library as `Attribution.to_frame`.
        """
        return build_frame(self.to_columns(), self.attribution.data, keep_index=False)

    def build_description(self) -> Description:
        """Return the shape and `summary`, with a table of the strongest pairs."""
        shape = (len(self), len(self.players), len(self.pairs))
        headline = f"Interactions: {', '.join(map(format_count, shape, ('row', 'player', 'pair')))}"
        if not len(self) or not len(self.pairs):
            return Description(headline, introduction=[self.summary])
        caption = "Strongest pairs:" if len(self) == 1 else "Mean absolute interaction:"
        table = [
            (f"{format_value(pair.first)} and {format_value(pair.second)}", f"{pair.value:.4g}")
            for pair in self.top(_MAX_PRINTED_PAIRS)
        ]
        return Description(headline, format_table(table), introduction=[self.summary, caption])

    def _split_rows(self) -> list[slice]:
        return split_range(len(self), 1 + _PAIR_BLOCK_SIZE // (len(self.pairs) + 1))

    def _compute_pair_scores(self, output: int | str | None) -> Floats:
        """Return each pair's entry of `values` for one row, or its mean absolute value for several."""
        if output is None and len(self) == 1:
            output = self.attribution.main_output
        outputs = resolve_indices(slice(None) if output is None else output, len(self.outputs), self.outputs, "output")
        if len(self) == 1:
            return np.asarray(self.values[0][:, outputs][:, 0])
        scores = np.zeros(len(self.pairs))
        for rows in self._split_rows():
            scores += np.abs(self.values[rows][:, :, outputs]).sum(0).mean(1) / len(self)
        return scores


def _take_names(names: Array, indices: Ints, as_arrow: bool) -> Any:
    """Return `names[indices]`. An Arrow array saves a file writer the conversion of each cell."""
    if not as_arrow:
        return names[indices]
    from whyso.data.tables.arrow import convert_to_arrow

    return convert_to_arrow(names).take(indices)
