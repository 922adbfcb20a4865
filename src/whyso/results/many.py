"""A sequence of results, one per input, with a summary across them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar, overload

import numpy as np

from whyso.core.arrays import Array
from whyso.core.formatting import format_count, format_value
from whyso.data.tables import Table
from whyso.data.tables.alignment import get_row_labels
from whyso.results.attribution import Attribution
from whyso.results.base import Result
from whyso.results.description import Description, format_omitted_count, format_table
from whyso.results.frames import build_frame, build_id_table, prepend_ids
from whyso.results.reasons import Contrast, Reason

ResultT = TypeVar("ResultT", Attribution, Reason, Contrast)
_Record = dict[str, object]

_MAX_PRINTED_PATTERNS = 15
_MAX_PATTERN_WIDTH = 60


class Pattern(NamedTuple):
    """One line of `Many.summary`.

    Attributes
    ----------
    pattern : str
        A column name, or a path pattern such as `atoms[*].charge`.
    score : float
        A mean over the inputs that have a matching part. For reasons and contrasts, it is the fraction in which such
        a part is selected. For attributions, it is the mean absolute sum of those parts' values, for `main_output`.
    inputs : int
        The number of inputs that have a matching part.
    """

    pattern: str
    score: float
    inputs: int


@dataclass(frozen=True, eq=False, repr=False)
class Many(Sequence[ResultT], Result, Generic[ResultT]):
    """A sequence of attributions, reasons or contrasts, as the `*_each` methods of `Explainer` return it.

    Attributes
    ----------
    results : sequence of Attribution, Reason or Contrast
        One result per input.
    ids : Table or None
        The columns that identify the inputs; see `with_ids`.
    rows : pandas.DataFrame or None
        If the inputs had a pandas index, a frame with that index and no columns.

    Examples
    --------
    >>> import numpy as np, whyso
    >>> explainer = whyso.Explainer(lambda X: X @ [1.0, -2.0], np.zeros((1, 2)), feature_names=["age", "debt"])
    >>> results = explainer.attribute_each(np.array([[3.0, 2.0], [1.0, 1.0]]))
    >>> results.summary()[0]
    Pattern(pattern='debt', score=3.0, inputs=2)
    """

    results: Sequence[ResultT]
    ids: Table | None = None
    rows: Any = None

    @classmethod
    def from_inputs(cls, results: Sequence[ResultT], inputs: object) -> Many[ResultT]:
        """Wrap `results`, and keep the pandas index of `inputs` so that `with_ids` can align with it."""
        row_labels = get_row_labels(inputs)
        if row_labels is None:
            return cls(results)
        import pandas

        return cls(results, rows=pandas.DataFrame(index=row_labels, columns=[]))

    def __len__(self) -> int:
        return len(self.results)

    @overload
    def __getitem__(self, key: int) -> ResultT: ...

    @overload
    def __getitem__(self, key: slice) -> Many[ResultT]: ...

    def __getitem__(self, key: int | slice) -> ResultT | Many[ResultT]:
        if not isinstance(key, slice):
            return self.results[key]
        ids = None if self.ids is None else self.ids.select_rows(key)
        rows = None if self.rows is None else self.rows.iloc[key]
        return Many(self.results[key], ids, rows)

    def summary(self) -> list[Pattern]:
        """Aggregate the results by column, or by path pattern such as `atoms[*].charge`.

        Returns
        -------
        list of Pattern
            `(pattern, score, inputs)` tuples, in descending order of `score * inputs`.
        """
        score_totals: defaultdict[str, float] = defaultdict(float)
        input_counts: Counter[str] = Counter()
        for result in self.results:
            scores = _compute_pattern_scores(result)
            input_counts.update(scores.keys())
            for pattern, score in scores.items():
                score_totals[pattern] += score
        order = sorted(score_totals, key=lambda pattern: -score_totals[pattern])
        return [Pattern(name, score_totals[name] / input_counts[name], input_counts[name]) for name in order]

    def with_ids(self, ids: object) -> Many[ResultT]:
        """Attach columns that identify the inputs.

        Parameters
        ----------
        ids : table-like, dict of columns, or array-like of shape (n_inputs,)
            As for `Attribution.with_ids`.

        Returns
        -------
        Many
            A copy with `ids` set.
        """
        return replace(self, ids=build_id_table(ids, len(self), self.rows))

    def to_columns(self, exported: bool = False) -> dict[str, Array]:
        """Return one line per reason or contrast; for attributions, one line per input and player.

        Parameters
        ----------
        exported : bool, default False
            Whether the columns are for a file writer, which needs the same types in every chunk.

        Returns
        -------
        dict of str to ndarray
            Any ids and `row`. Attributions add `player` and one column per output. Reasons add `prediction`, `size`,
            `players`, `conditions`, `holds_for` and `minimality`, and contrasts also `found` and `outcome`.
        """
        records: list[_Record] = []
        for row, result in enumerate(self.results):
            records += [{"row": row, **record} for record in _build_records(result)]
        names = dict.fromkeys(name for record in records for name in record) or ["row"]
        columns = {name: _build_column([record.get(name) for record in records]) for name in names}

        if exported and "outcome" in columns:
            # The type must not depend on whether this chunk has a missing outcome.
            is_numeric = columns["prediction"].dtype.kind in "if"
            columns["outcome"] = columns["outcome"].astype(float if is_numeric else object)
        return prepend_ids(self.ids, columns, columns["row"].astype(np.intp), exported)

    def to_frame(self) -> Any:
        """Return `summary` as a data frame.

        Returns
        -------
        data frame
            The columns `pattern`, `score` and `inputs`, in the first installed of pandas, polars and PyArrow.
        """
        patterns = self.summary()
        columns = {
            name: np.array([pattern[index] for pattern in patterns]) for index, name in enumerate(Pattern._fields)
        }
        return build_frame(columns, None)

    def build_description(self) -> Description:
        """Return the number of results, with the first lines of `summary`."""
        if not self.results:
            return Description("No results")
        noun, score_header, score_format = _get_table_style(self.results[0])
        patterns = self.summary()
        table = [("", score_header, "inputs")]
        for pattern, score, input_count in patterns[:_MAX_PRINTED_PATTERNS]:
            table.append((format_value(pattern, _MAX_PATTERN_WIDTH), format(score, score_format), f"{input_count:,}"))
        if len(patterns) > _MAX_PRINTED_PATTERNS:
            table.append((format_omitted_count(len(patterns) - _MAX_PRINTED_PATTERNS), "", ""))
        return Description(f"{format_count(len(self), noun)}:", format_table(table))


def _get_table_style(result: Attribution | Reason | Contrast) -> tuple[str, str, str]:
    """Return the noun for `result`, and the header and format specification of its scores."""
    if isinstance(result, Attribution):
        return "attribution", "mean size", ".4g"
    if isinstance(result, Reason):
        return "reason", "kept", ".0%"
    return "contrast", "changed", ".0%"


def _compute_pattern_scores(result: Attribution | Reason | Contrast) -> dict[str, float]:
    """Return for each pattern the absolute sum of its values, or whether one of its parts is selected."""
    scores: defaultdict[str, float] = defaultdict(float)
    if isinstance(result, Attribution):
        patterns = result.players if result.parts is None else result.parts.select_leaves().patterns_or_names
        for pattern, value in zip(patterns, result.values[0, :, result.main_output].tolist()):
            scores[pattern] += value
        return {pattern: abs(total) for pattern, total in scores.items()}
    for pattern, is_selected in zip(result.parts.patterns_or_names, result.mask.tolist()):
        scores[pattern] = max(scores[pattern], is_selected)
    return scores


def _build_records(result: Attribution | Reason | Contrast) -> list[_Record]:
    if isinstance(result, Attribution):
        return _build_attribution_records(result)
    record: _Record = {
        "prediction": result.prediction,
        "size": len(result.names),
        "players": "; ".join(result.names),
        "conditions": "; ".join(result.conditions),
        "holds_for": result.holds_for,
        "minimality": result.minimality,
    }
    if isinstance(result, Contrast):
        record["found"] = result.found
        record["outcome"] = result.outcome
    return [record]


def _build_attribution_records(attribution: Attribution) -> list[_Record]:
    players = [*attribution.players, "(base)"]
    value_rows = np.vstack([attribution.values[0], attribution.base]).tolist()
    column_names = [f"{name}_" if name in ("row", "player") else name for name in attribution.outputs]
    return [{"player": player, **dict(zip(column_names, values))} for player, values in zip(players, value_rows)]


def _build_column(cells: list[object]) -> Array:
    """Return an integer or boolean array if possible, a float array with NaN for None, or an object array."""
    cell_types = set(map(type, cells))
    if cell_types in ({int}, {bool}):
        return np.array(cells)
    if cell_types <= {int, float, type(None)}:
        return np.array(cells, float)
    return np.array(cells, object)
