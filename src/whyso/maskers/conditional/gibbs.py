"""Samples absent columns by Gibbs sampling, with an additive model of each column given all the others.

Each chain starts from the nearest of a few training rows, so that it needs few sweeps.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints, split_range
from whyso.core.errors import require_count
from whyso.maskers.conditional.additive import ColumnModel, SplineBasis, fit_column_models
from whyso.maskers.conditional.base import MAX_DRAWS, ConditionalMasker, encode_training_data
from whyso.maskers.conditional.nearest import compute_column_distances

_MAX_INITIAL_ROWS = 64  # per draw
_MAX_SWEEPS = 1000
_MISMATCH_DISTANCE = 4  # between two categories, in squared z-scores
_BATCH_CHAINS = 2048


@dataclass(frozen=True, eq=False, repr=False)
class Gibbs(ConditionalMasker):
    """Samples absent columns from an additive model of each column given the others. Create one with `Gibbs.fit`.

    It samples only values that were observed, and suits nonlinear dependence, skewed columns and many categories.

    Attributes
    ----------
    draws : int
        The number of chains that each coalition's value averages.
    sweeps : int
        The number of times that a chain resamples each absent column.
    knots : ndarray of shape (n_columns, n_knots)
        The z-scores at which each column's piecewise linear function bends.
    models : list
        The model of each column.
    initial_rows : ndarray of shape (draws, n_candidates, n_columns)
        The encoded training rows from which each chain may start.

    Examples
    --------
    >>> import numpy as np
    >>> from whyso import maskers
    >>> X = np.linspace(0, 1, 50)[:, None] ** [1, 2]
    >>> maskers.Gibbs.fit(X, draws=10).sample([0.5, 0.0], present=[True, False]).shape
    (10, 2)
    """

    sweeps: int
    knots: Floats
    models: list[ColumnModel]
    initial_rows: Floats

    @classmethod
    def fit(cls, X: object, draws: int = 100, *, sweeps: int = 8, categorical: object = None, seed: int = 0) -> "Gibbs":
        """Fit a model of each column given the others.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The training rows, which may have numbers, categories and missing values.
        draws : int, default 100
            The number of chains that each coalition's value averages, at most 100,000.
        sweeps : int, default 8
            The number of times that a chain resamples each absent column, at most 1,000.
        categorical : list of str or int, optional
            The numeric columns to treat as categories, in addition to those with at most 8 values.
        seed : int, default 0
            The seed of the samples.

        Returns
        -------
        Gibbs
            The fitted masker.

        Raises
        ------
        WhysoError
            If `X` has fewer than 2 rows, more than 2,000 columns or an infinite value, or `draws` is out of range.
        """
        encoding, cells = encode_training_data(X, categorical)
        rng = np.random.default_rng(require_count("seed", seed, 0))
        basis = SplineBasis.from_cells(encoding, cells)
        models = fit_column_models(basis, cells)
        draw_count = require_count("draws", draws, maximum=MAX_DRAWS)
        candidate_count = min(_MAX_INITIAL_ROWS, len(cells) // 2 | 1)
        initial_indices = np.resize(rng.permutation(len(cells)), (draw_count, candidate_count))
        return cls(encoding, draws, seed, require_count("sweeps", sweeps), basis.knots, models, cells[initial_indices])

    @cached_property
    def _basis(self) -> SplineBasis:
        return SplineBasis(self.encoding, self.knots)

    @cached_property
    def _uniform_samples(self) -> Floats:
        """Of shape (sweeps, columns, 2, draws): one sample for the class, and one for the value within it."""
        sweep_count = require_count("sweeps", self.sweeps, maximum=_MAX_SWEEPS)
        return self._sample_uniform(sweep_count, len(self.models), 2)

    def sample_cells(self, row: Floats, present: Bools, draws: Ints) -> Floats:
        """Return the final state of a chain for each coalition in `present`."""
        known = present & self.encoding.find_encodable_cells(row)
        cells = np.where(known, row, self._select_initial_rows(row, known, draws))
        for batch in split_range(len(cells), _BATCH_CHAINS):
            self._run_chains(cells[batch], ~known[batch], draws[batch])
        return cells

    def _select_initial_rows(self, row: Floats, known: Bools, draws: Ints) -> Floats:
        """Return, for each chain, the initial row of its draw that is nearest to `row` in the `known` columns."""
        cells = np.empty(known.shape)
        column_distances = compute_column_distances(self.encoding, row, self.initial_rows, _MISMATCH_DISTANCE)
        for draw in np.unique(draws):
            chains = np.flatnonzero(draws == draw)
            nearest_candidates = (known[chains] @ column_distances[draw].T).argmin(1)
            cells[chains] = self.initial_rows[draw, nearest_candidates]
        return cells

    def _run_chains(self, cells: Floats, absent: Bools, draws: Ints) -> None:
        """Resample the `absent` cells of all chains in place, once per sweep."""
        basis = self._basis
        terms = basis.expand_cells(cells)
        chains_by_column = [np.flatnonzero(is_absent) for is_absent in absent.T]
        for sweep_samples in self._uniform_samples:
            for column, (encoding, model, chains) in enumerate(
                zip(self.encoding.column_encodings, self.models, chains_by_column)
            ):
                uniform_samples = sweep_samples[column].take(draws[chains], axis=1)
                values = model.sample_cells(encoding, terms, chains, uniform_samples)
                cells[chains, column] = values
                terms[basis.term_slices[column], chains] = basis.expand_column(column, values)
