"""The base class of the conditional maskers.

Each draw has a fixed set of random numbers, which all coalitions share.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints
from whyso.core.blas import limit_blas_threads
from whyso.core.errors import WhysoError, require_count
from whyso.data.columns import Columns, build_default_names
from whyso.data.encoding import CategoricalEncoding, TableEncoding
from whyso.data.mixing import mix_rows
from whyso.data.tables import Table, as_table
from whyso.data.tables.alignment import cast_missing_columns
from whyso.games.game import Masked
from whyso.games.players import Players
from whyso.maskers.base import Mixer, RowSplitter, TableMasker
from whyso.results.base import Saveable

MAX_DRAWS = 100_000
MAX_COLUMNS = 2000
MAX_INFERRED_CATEGORIES = 8  # a numeric column with at most this many distinct values is categorical

_MAX_SAMPLED_VARIABLES = 1 << 22  # per row, unless a budget or a precision asks for more
_INPUT_OVERHEAD = 8  # the fixed cost of sampling one input, in variables
_UNIFORM_MARGIN = 1e-9  # keeps quantile functions finite


@dataclass(frozen=True, eq=False)
class ConditionalMasker(Saveable, TableMasker):
    """A masker that samples absent columns from a model of the training data.

    Attributes
    ----------
    encoding : TableEncoding
        The training columns and their encodings.
    draws : int
        The number of samples that each coalition's value averages.
    seed : int
        The seed of those samples.
    """

    encoding: TableEncoding
    draws: int
    seed: int

    absence = "conditional"

    def __post_init__(self) -> None:
        require_count("draws", self.draws, maximum=MAX_DRAWS)
        require_count("seed", self.seed, 0)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.encoding.column_encodings)} columns, {self.draws} draws)"

    @property
    def notes(self) -> tuple[str, ...]:
        """The note on the number of draws that each result carries."""
        return (f"Absent columns take {self.draws} draws of a {type(self).__name__} masker.",)

    @abstractmethod
    def sample_cells(self, row: Floats, present: Bools, draws: Ints) -> Floats:
        """Return cells for each coalition in `present`, in the corresponding draw. Only the absent cells are used.

        `row` has the encoded cells of one row. `present` and the result have shape (len(draws), columns).
        """

    def sample(self, row: object, present: Any) -> Any:
        """Return every draw for one row and one coalition.

        Parameters
        ----------
        row : table-like of shape (n_columns,) or (1, n_columns)
            The row whose present columns are conditioned on.
        present : array-like of bool of shape (n_columns,), dict or pandas Series
            Whether each column is present, in the order of the training data or by name.

        Returns
        -------
        table of shape (draws, n_columns)
            The completed rows, in the table type of `row`.

        Raises
        ------
        WhysoError
            If `row` lacks a column of the training data.
        """
        table = self.encoding.select_columns(row, "the masker").select_rows(slice(0, 1))
        if hasattr(present, "keys"):
            present = self.encoding.select_columns(present, "the masker").get_row(0)
        coalitions = np.tile(np.asarray(present, bool), (self.draws, 1))
        split_row = self.bind_columns(self.encoding.columns)
        masked, _ = split_row(table)
        return masked.render(coalitions, np.arange(self.draws)).native

    def bind_columns(self, columns: Columns, mixer: Mixer = mix_rows) -> RowSplitter:
        """Return the function that masks one row with these `columns`, which may permute the training columns."""
        players = Players(build_default_names(columns.width))
        weights = np.full(self.draws, 1 / self.draws)
        shared_values: dict[str, Floats] = {}
        max_inputs = _MAX_SAMPLED_VARIABLES // (self.encoding.variable_count + _INPUT_OVERHEAD)
        # An antithetic pair of draws is one unit, unless there is no second pair to compare it with.
        unit_count = (self.draws + 1) // 2 if self.draws > 2 else self.draws
        draw_units = np.arange(self.draws) % unit_count
        masker_indices = self._match_columns(columns)
        row_indices = None if masker_indices is None else np.argsort(masker_indices)

        def split_row(row: Table) -> tuple[Masked, None]:
            row = self._cast_row(row, masker_indices)
            row_cells = self.encoding.encode_table(row.select_columns(row_indices))[0]

            def render(coalitions: Bools, draws: Ints) -> object:
                present = coalitions if row_indices is None else coalitions[:, row_indices]
                with limit_blas_threads():
                    sampled_cells = self.sample_cells(row_cells, present, draws)
                sampled_rows = self.encoding.decode_cells(sampled_cells).select_columns(masker_indices)
                return mixer(row, sampled_rows, coalitions, np.arange(len(draws)))

            key = row.compute_row_keys()[0]
            masked = Masked(
                players,
                render,
                weights,
                key=key,
                shared_cache=shared_values,
                max_inputs=max_inputs,
                draw_units=draw_units,
            )
            return masked, None

        return split_row

    def _match_columns(self, columns: Columns) -> Ints | None:
        """Return the index among the masker's columns of each of `columns`, or None if the order is the same."""
        masker_columns = self.encoding.columns
        if masker_columns.width > columns.width:  # raises, and names the columns that the data lacks
            masker_columns.find_indices(columns.build_empty_table(), "The data", "the masker")
        return columns.find_indices(masker_columns.build_empty_table(), "The masker's data", "the model")

    def _cast_row(self, row: Table, masker_indices: Ints | None) -> Table:
        """Give each missing cell of `row` a dtype that can hold the sampled values of its column."""
        if self.encoding.is_number.all() and not row.non_numeric_columns:
            return row
        encodings = self.encoding.column_encodings
        if masker_indices is not None:
            encodings = [encodings[index] for index in masker_indices]
        text_columns = {
            column
            for column, encoding in enumerate(encodings)
            if isinstance(encoding, CategoricalEncoding) and encoding.has_text
        }
        return cast_missing_columns(row, text_columns | set(row.non_numeric_columns), text_columns.__contains__)

    def _sample_uniform(self, *shape: int, stream: int = 0) -> Floats:
        """Return uniform samples of shape (*shape, draws). Along the last axis they are stratified and antithetic."""
        rng = np.random.default_rng([self.seed, stream])
        pair_count = (self.draws + 1) // 2
        strata = rng.random((*shape, pair_count)).argsort(-1)
        jitter = rng.random((*shape, pair_count))
        lower_half = (strata + jitter) / (2 * pair_count)
        samples = np.where(rng.random(lower_half.shape) < 0.5, lower_half, 1 - lower_half)
        paired_samples = np.concatenate([samples, 1 - samples], -1)
        return paired_samples[..., : self.draws].clip(_UNIFORM_MARGIN, 1 - _UNIFORM_MARGIN)


def encode_training_data(
    X: object, categorical: object, max_inferred_categories: int = MAX_INFERRED_CATEGORIES
) -> tuple[TableEncoding, Floats]:
    """Return the encoding that is fitted to `X`, and the encoded cells of `X`."""
    table = as_table(X, "The training data")
    if table.width > MAX_COLUMNS:
        raise WhysoError(f"A conditional masker takes at most {MAX_COLUMNS:,} columns; got {table.width:,}.")
    encoding = TableEncoding.from_table(table, categorical, max_inferred_categories)
    return encoding, encoding.encode_table(table)


def find_unique_coalitions(coalitions: Bools) -> tuple[Bools, Ints]:
    """Return the unique rows of `coalitions`, and the index among them of each row."""
    packed = np.ascontiguousarray(np.packbits(coalitions, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first_indices, inverse_indices = np.unique(keys, return_index=True, return_inverse=True)
    return coalitions[first_indices], inverse_indices
