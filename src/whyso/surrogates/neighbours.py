"""A surrogate that compares the scores of a row's nearest neighbours with and without each column."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from whyso.core.arrays import Floats, Ints, allocate_zeros, split_range
from whyso.core.errors import WhysoError
from whyso.core.workers import Workers
from whyso.data.encoding import TableEncoding
from whyso.data.tables import Table
from whyso.games.layout import Layout
from whyso.maskers.conditional.nearest import compute_column_distances
from whyso.models.outputs import Outputs
from whyso.results.arrays import AttributionArrays
from whyso.results.base import Saveable
from whyso.results.postprocessing import RATIO_SCALE
from whyso.surrogates.scoring import score_table

_MISMATCH_DISTANCE = 2.0  # between different categories; it equals the mean squared distance between two z-scores
_PSEUDOCOUNT = 0.5  # added to both outcomes, so that the log-odds are finite
_ROWS_PER_TASK = 16
_RATIO_NOTE = "A ratio of 1 is no effect. Only contributors() ranks the players by their distance from 1."


@dataclass(frozen=True, eq=False, repr=False)
class Neighbours(Saveable):
    """A surrogate that explains the mean score of a row's nearest training rows.

    A player's value is the mean score of the neighbours found with all columns, minus that of the neighbours found
    without the player's columns, or with `ratio=True` their quotient. The values do not add up to the prediction.
    Create an instance with `fit`.

    Attributes
    ----------
    encoding : TableEncoding
        The numeric encoding of the columns.
    training_rows : ndarray of shape (n_rows, n_columns)
        The encoded training rows. A saved file contains them.
    scores : ndarray of shape (n_rows, n_outputs)
        The model's scores for those rows, or 1 and 0 for whether they exceed the threshold.
    outputs : Outputs
        The names and the scale of the explained outputs. Probabilities and thresholded scores are explained as
        smoothed log-odds, unless the scale is "ratio".
    share : float
        The fraction of the training rows that are a row's neighbours. Rows that tie with the last one are included.

    Examples
    --------
    >>> import numpy as np
    >>> import whyso
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> neighbours = whyso.surrogates.Neighbours.fit(lambda rows: rows[:, 0], X, share=0.1)
    >>> whyso.Explainer(neighbours).attribute(X[:3]).values.shape
    (3, 2, 1)
    """

    encoding: TableEncoding
    training_rows: Floats
    scores: Floats
    outputs: Outputs
    share: float

    absence = "nearest-neighbour"

    @classmethod
    def fit(
        cls,
        model: object,
        X: object,
        *,
        threshold: float | None = None,
        quantile: float | None = None,
        share: float = 0.02,
        categorical: Iterable[str | int] | None = None,
        ratio: bool = False,
    ) -> "Neighbours":
        """Store the rows of `X` with the model's scores for them.

        Parameters
        ----------
        model : estimator, function or path
            A model of tables that `Explainer` accepts. A classifier is scored by its probabilities.
        X : table-like of shape (n_rows, n_columns)
            The training rows.
        threshold : float, optional
            If given, a neighbour counts as 1 if its score exceeds this value, and as 0 otherwise.
        quantile : float, optional
            Sets the threshold to this quantile of the scores, strictly between 0 and 1. It excludes `threshold`.
        share : float, default 0.02
            The fraction of the training rows that are a row's neighbours, strictly between 0 and 1.
        categorical : list of str or int, optional
            The numeric columns to treat as categories. Non-numeric columns always are.
        ratio : bool, default False
            Whether a value is the quotient of the two mean scores, so that 1 means no effect. If any score is 0, each
            mean includes one more neighbour with the mean score of all rows, which keeps the quotient finite.

        Returns
        -------
        Neighbours
            The surrogate, to pass to `Explainer` as the model.

        Raises
        ------
        WhysoError
            If a parameter is out of range, if all scores lie on one side of the threshold, or if `ratio` is set and a
            score is negative.
        """
        _require_fraction("share", share)
        if quantile is not None:
            _require_fraction("quantile", quantile)
        if threshold is not None and (quantile is not None or not isinstance(threshold, Real)):
            raise WhysoError(
                f"Pass a number as threshold, or a quantile, and not both; got {threshold=} and {quantile=}."
            )
        table, scores, outputs, _ = score_table(model, X, True)

        cutoff = threshold if quantile is None else np.quantile(scores, quantile, axis=0)
        if cutoff is not None:
            scores = (scores > cutoff).astype(np.float64)
            if not np.ptp(scores):
                raise WhysoError(f"All of the model's scores lie on one side of the threshold, {cutoff}.")
        scale = outputs.scale
        if ratio:
            _require_ratio_scores(scores)
            scale = RATIO_SCALE
        elif cutoff is not None or scale == "probability":
            scale = "log-odds"
        outputs = replace(outputs, scale=scale, activation=None)
        encoding = TableEncoding.from_table(table, categorical)
        return cls(encoding, encoding.encode_table(table), scores, outputs, share)

    def __repr__(self) -> str:
        return f"Neighbours({self.share:.1%} of {len(self.training_rows):,} rows)"

    @property
    def notes(self) -> tuple[str, ...]:
        """The caveats that each result of this surrogate carries."""
        note = f"This explains the scores of the nearest {self.share:.1%} of the training rows, and not the row's own."
        return (note, _RATIO_NOTE) if self.outputs.scale == RATIO_SCALE else (note,)

    def compute_attributions(self, table: Table, layout: Layout, workers: Workers) -> AttributionArrays:
        """Return the values of the players in `layout` for each row of `table`. `Explainer.attribute` calls this."""
        encoded_rows = self.encoding.encode_table(table)
        training_rows = np.asfortranarray(self.training_rows)
        player_count = len(layout.players)
        # Metric p omits the columns of player p, and the last metric omits none.
        metric_indices = np.arange(player_count + 1)
        column_weights = (layout.column_to_player != metric_indices[:, None]).astype(np.float64)
        mean_scores = allocate_zeros((len(table), len(metric_indices), self.scores.shape[1]), "The values")

        def score_rows(rows: slice) -> None:
            for row in range(rows.start, rows.stop):
                column_distances = compute_column_distances(
                    self.encoding, encoded_rows[row], training_rows, _MISMATCH_DISTANCE
                )
                mean_scores[row] = self._average_neighbours(column_weights @ column_distances.T)

        workers.map(score_rows, split_range(len(table), _ROWS_PER_TASK))
        compare_scores = np.divide if self.outputs.scale == RATIO_SCALE else np.subtract
        values = compare_scores(mean_scores[:, -1:], mean_scores[:, :-1])
        overall_mean = self._compute_mean(self.scores.sum(axis=0), len(self.scores))
        base = np.tile(overall_mean, (len(table), 1))
        return AttributionArrays(values, base, mean_scores[:, -1], "neighbours")

    def _average_neighbours(self, row_distances: Floats) -> Floats:
        """Return the neighbours' mean scores, (metrics, outputs), for `row_distances` of shape (metrics, rows)."""
        last_rank = int(self.share * (len(self.training_rows) - 1))
        radii = np.partition(row_distances, last_rank)[:, last_rank, None]
        is_neighbour = row_distances <= radii
        neighbour_counts = np.count_nonzero(is_neighbour, axis=1)[:, None]
        return self._compute_mean(is_neighbour @ self.scores, neighbour_counts)

    def _compute_mean(self, score_sums: Floats, row_counts: Ints | int) -> Floats:
        """Return the mean score on the scale of `outputs`."""
        if self.outputs.scale == RATIO_SCALE and not self.scores.all():
            return np.asarray((score_sums + self.scores.mean(axis=0)) / (row_counts + 1))
        if self.outputs.scale != "log-odds":
            return np.asarray(score_sums / row_counts)
        odds = (score_sums + _PSEUDOCOUNT) / (row_counts - score_sums + _PSEUDOCOUNT)
        return np.asarray(np.log(odds))


def _require_ratio_scores(scores: Floats) -> None:
    if scores.min() < 0 or not scores.any(axis=0).all():
        raise WhysoError(
            f"ratio=True requires scores that are not negative and not all 0; got a minimum of {scores.min():g}. "
            "Pass a threshold or a quantile."
        )


def _require_fraction(argument_name: str, value: float) -> None:
    if not isinstance(value, Real) or not 0 < value < 1:
        raise WhysoError(f"{argument_name} must lie strictly between 0 and 1; got {value!r}.")
