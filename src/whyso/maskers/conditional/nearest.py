"""Takes absent columns from the training rows that are nearest in the present columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints, split_range
from whyso.core.errors import require_count
from whyso.data.columns import Columns
from whyso.data.encoding import TableEncoding
from whyso.data.mixing import mix_rows
from whyso.data.tables import Table
from whyso.games.game import Masked
from whyso.maskers.base import Mixer, RowSplitter
from whyso.maskers.conditional.base import ConditionalMasker, encode_training_data, find_unique_coalitions
from whyso.maskers.table import Background

# Distances are fixed-point numbers, so that their sums and ties never depend on the batch.
_FIXED_POINT_SCALE = 1 << 16
_MAX_SQUARED_DISTANCE = 1 << 10  # per numeric column
_MAX_SORT_KEY = 2**62
_BATCH_DISTANCES = 1 << 18
# By default, a row takes this many distance evaluations, but at least this many model inputs.
_MAX_DISTANCE_EVALUATIONS = 1 << 29
_MIN_INPUTS = 1 << 12


def compute_column_distances(
    encoding: TableEncoding, row: Floats, training_cells: Floats, mismatch_distance: float
) -> Floats:
    """Return the squared difference in z-scores between `row` and each of `training_cells`, as a fixed-point number.

    Two different categories, or a missing cell and a number, have the `mismatch_distance`.
    """
    row_scores = encoding.standardize_cells(row)
    training_scores = encoding.standardize_cells(training_cells)
    numeric_distances = np.minimum((training_scores - row_scores) ** 2, _MAX_SQUARED_DISTANCE)
    category_distances = mismatch_distance * (training_scores != row_scores)
    cell_distances = np.where(encoding.is_number, numeric_distances, category_distances)
    missing_distances = mismatch_distance * (np.isnan(training_scores) != np.isnan(row_scores))
    cell_distances = np.where(np.isnan(cell_distances), missing_distances, cell_distances)
    return np.asarray(np.rint(_FIXED_POINT_SCALE * cell_distances))


@dataclass(frozen=True, eq=False, repr=False)
class Nearest(ConditionalMasker):
    """Takes absent columns from the nearest training rows. Create one with `Nearest.fit`.

    Rows that match the present categories rank first, and are ordered by their distance in z-scores. If no column is
    present, all rows are used.

    Attributes
    ----------
    draws : int
        The number of neighbours.
    cells : ndarray of shape (n_rows, n_columns)
        The encoded training rows, shuffled.

    Examples
    --------
    >>> from whyso import maskers
    >>> masker = maskers.Nearest.fit([[0.0, 0.0], [1.0, 10.0], [5.0, 50.0]], neighbours=1)
    >>> masker.sample([4.0, 0.0], present=[True, False]).tolist()
    [[4.0, 50.0]]
    """

    cells: Floats

    @classmethod
    def fit(cls, X: object, neighbours: int = 20, *, categorical: object = None, seed: int = 0) -> "Nearest":
        """Store the training rows.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The training rows, which may have numbers, categories and missing values.
        neighbours : int, default 20
            The number of nearest rows that a coalition's value averages. At most `n_rows` are used.
        categorical : list of str or int, optional
            The numeric columns to treat as categories.
        seed : int, default 0
            The seed that breaks ties between equally near rows.

        Returns
        -------
        Nearest
            The fitted masker.

        Raises
        ------
        WhysoError
            If `X` has fewer than 2 rows, more than 2,000 columns or an infinite value.
        """
        encoding, cells = encode_training_data(X, categorical, max_inferred_categories=0)
        rng = np.random.default_rng(require_count("seed", seed, 0))
        shuffled_cells = rng.permutation(cells)  # ties are broken by row index
        neighbour_count = min(require_count("neighbours", neighbours), len(cells))
        return cls(encoding, neighbour_count, seed, shuffled_cells)

    @property
    def notes(self) -> tuple[str, ...]:
        """The note on the number of neighbours that each result carries."""
        return (f"Absent columns come from the {self.draws} nearest of {len(self.cells):,} rows.",)

    def sample_cells(self, row: Floats, present: Bools, draws: Ints) -> Floats:
        """Return the training row of rank `draws[i]` by distance in the columns `present[i]`."""
        mismatch_distance = _MAX_SQUARED_DISTANCE * len(row)  # outweighs all numeric columns
        column_distances = compute_column_distances(self.encoding, row, self.cells, mismatch_distance).T
        coalitions, coalition_indices = find_unique_coalitions(present)
        row_count = len(self.cells)
        neighbours = np.empty((len(coalitions), self.draws), np.intp)
        for batch in split_range(len(coalitions), 1 + _BATCH_DISTANCES // row_count):
            # A key sorts by distance and then by row index, which is its remainder.
            keys = np.minimum(coalitions[batch] @ column_distances, _MAX_SORT_KEY // row_count).astype(np.int64)
            keys *= row_count
            keys += np.arange(row_count)
            keys.partition(self.draws - 1)
            neighbours[batch] = np.sort(keys[:, : self.draws]) % row_count
        return self.cells[neighbours[coalition_indices, draws]]

    @cached_property
    def _training_rows(self) -> Table:
        return self.encoding.decode_cells(self.cells)

    def bind_columns(self, columns: Columns, mixer: Mixer = mix_rows) -> RowSplitter:
        """Return the function that masks one row with these `columns`. Its empty coalition uses all training rows."""
        split_with_neighbours = super().bind_columns(columns, mixer)
        masker_indices = self._match_columns(columns)
        background = Background(self._training_rows.select_columns(masker_indices))
        split_with_background = background.bind_columns(Columns(columns.width), mixer)
        search_limit = max(_MIN_INPUTS, _MAX_DISTANCE_EVALUATIONS // len(self.cells))

        def split_row(row: Table) -> tuple[Masked, None]:
            masked, _ = split_with_neighbours(row)
            baseline, _ = split_with_background(self._cast_row(row, masker_indices))
            max_inputs = min(search_limit, masked.max_inputs or search_limit)
            return replace(masked, shared_cache=None, baseline=baseline, max_inputs=max_inputs), None

        return split_row
