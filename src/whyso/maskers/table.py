"""Maskers that replace the absent columns of a row by background values or a constant."""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from whyso.core.arrays import Bools, Floats, Ints
from whyso.core.errors import WhysoError
from whyso.data import background
from whyso.data.columns import Columns, build_default_names
from whyso.data.mixing import Mixture, MixtureRenderer, build_constant_row, find_differing_cells, mix_rows, mix_sparse
from whyso.data.tables import ArrayTable, SparseTable, Table
from whyso.games.game import Masked
from whyso.games.players import Players
from whyso.maskers.base import Mixer, RowSplitter, TableMasker

_MAX_COMPARED_CELLS = 1 << 22  # a larger background is not searched for cells that equal the row's


class Background(TableMasker):
    """Replaces absent columns by the values of each background row, and averages the predictions.

    Passing `background=data` to `Explainer` is the same as passing `masker=Background(data)`.

    Parameters
    ----------
    data : table-like of shape (n_rows, n_columns)
        The background rows: an array, a data frame, a sparse matrix, or a network's batch of tensors.
    weights : array-like of shape (n_rows,), optional
        The non-negative weight of each row. A pandas Series is aligned by index. By default all are equal.

    Raises
    ------
    WhysoError
        If `data` is empty, or `weights` are negative, not finite, all zero or of another length.

    Examples
    --------
    >>> import whyso
    >>> masker = whyso.maskers.Background([[0.0, 0.0], [4.0, 8.0]], weights=[3, 1])
    >>> explainer = whyso.Explainer(lambda X: X.sum(axis=1), masker=masker)
    >>> explainer.attribute([[2.0, 5.0]]).values.ravel().round(6).tolist()
    [1.0, 3.0]
    """

    absence = "interventional"

    def __init__(self, data: object, weights: ArrayLike | None = None) -> None:
        self.rows = background.Background(data, weights)

    def bind_columns(self, columns: Columns, mixer: Mixer = mix_rows) -> RowSplitter:
        """Return the function that masks one row with these `columns`. Its draws are the background rows."""
        column_indices = columns.find_indices(self.rows.table, "The background", "the data")
        weights = self.rows.weights / self.rows.weights.sum()
        shared_values: dict[str, Floats] = {}
        is_streamed = isinstance(self.rows, background.StreamedBackground)
        full_table = None if is_streamed else self.rows.table.select_columns(column_indices)
        players = Players(build_default_names(columns.width))

        def render(row: Table, coalitions: Bools, draws: Ints) -> object:
            table, indices = self.rows.fetch_rows(draws)
            if table is self.rows.table and full_table is not None:
                return mixer(row, full_table, coalitions, indices)
            return mixer(row, table.select_columns(column_indices), coalitions, indices)

        def split_row(row: Table) -> tuple[Masked, Ints | None]:
            masked = Masked(
                players, partial(render, row), weights, key=row.compute_row_keys()[0], shared_cache=shared_values
            )
            if isinstance(row, SparseTable):
                if isinstance(full_table, SparseTable):
                    return _restrict_to_stored_columns(masked, row, full_table)
                return masked, None
            if full_table is None or len(full_table) * full_table.width > _MAX_COMPARED_CELLS:
                return masked, None
            if mixer is Mixture:  # a background of this size may stay on the model's device
                masked = replace(masked, render=MixtureRenderer(row, full_table))
            return replace(masked, live=find_differing_cells(row, full_table)), None

        return split_row


def _restrict_to_stored_columns(masked: Masked, row: SparseTable, background_rows: SparseTable) -> tuple[Masked, Ints]:
    """Make players only of the columns that `row` or `background_rows` stores, since no other can have an effect."""
    columns = np.union1d(row.native.indices, background_rows.native.indices)
    column_to_player = np.zeros(row.width, np.intp)
    column_to_player[columns] = np.arange(len(columns))

    def render(coalitions: Bools, draws: Ints) -> Table:
        return mix_sparse(row, background_rows, coalitions, draws, column_to_player)

    is_differing = _compare_stored_columns(row, background_rows, columns)
    return replace(
        masked, players=Players(build_default_names(len(columns))), render=render, live=is_differing
    ), columns


def _compare_stored_columns(row: SparseTable, background_rows: SparseTable, columns: Ints) -> Bools | None:
    """Return which cells of `columns` differ from those of `row`, or None if that is costly or ambiguous."""
    if not 0 < len(background_rows) * len(columns) <= _MAX_COMPARED_CELLS:
        return None
    if np.isnan(row.native.data).any() or np.isnan(background_rows.native.data).any():
        return None  # in a dense matrix, a stored NaN would equal a cell that is not stored
    row_values = SparseTable(row.native[:, columns], None).to_nan_filled_matrix()
    background_values = SparseTable(background_rows.native[:, columns], None).to_nan_filled_matrix()
    return find_differing_cells(ArrayTable(row_values, None), ArrayTable(background_values, None))


class Reference(Background):
    """Replaces absent columns by the values of one fixed row.

    Parameters
    ----------
    row : table-like of shape (n_columns,) or (1, n_columns)
        The reference row.

    Raises
    ------
    WhysoError
        If `row` is not exactly one row.

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(lambda X: X.sum(axis=1), masker=whyso.maskers.Reference([1.0, 1.0]))
    >>> explainer.attribute([[2.0, 5.0]]).values.ravel().round(6).tolist()
    [1.0, 4.0]
    """

    def __init__(self, row: object) -> None:
        super().__init__(row)
        if len(self.rows) != 1:
            raise WhysoError(f"A reference must be one row; got {len(self.rows)}. Use Background for several.")


@dataclass(frozen=True)
class Constant(TableMasker):
    """Replaces absent columns by a constant.

    Parameters
    ----------
    value : scalar, dict or pandas Series, default NaN
        One value for all columns, or a value for each column by name. With a number, absent text is missing.
        With NaN or 0, the absent cells of a sparse row are not stored.

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(lambda X: X.sum(axis=1), masker=whyso.maskers.Constant(0))
    >>> explainer.attribute([[2.0, 5.0]]).values.ravel().round(6).tolist()
    [2.0, 5.0]
    """

    value: object = math.nan

    absence = "constant"

    def bind_columns(self, columns: Columns, mixer: Mixer = mix_rows) -> RowSplitter:
        """Return the function that masks one row with these `columns`."""

        def split_row(row: Table) -> tuple[Masked, Ints | None]:
            reference = Reference(build_constant_row(row, self.value))
            return reference.bind_columns(columns, mixer)(row)

        return split_row


class Streamed(Background):
    """A `Background` whose rows are read in chunks, and are never all in memory.

    Parameters
    ----------
    source : path or callable
        A table file, such as CSV, Parquet or .npy, or a function without arguments that yields the same tables each
        time that it is called.
    weights : array-like of shape (n_rows,), optional
        The non-negative weight of each row. By default all are equal.

    Raises
    ------
    WhysoError
        If `source` is neither a path nor a function, is empty, or changes its length between passes.

    Examples
    --------
    >>> import whyso
    >>> def read_chunks():
    ...     yield [[0.0, 0.0]]
    ...     yield [[2.0, 4.0]]
    >>> explainer = whyso.Explainer(lambda X: X.sum(axis=1), masker=whyso.maskers.Streamed(read_chunks))
    >>> explainer.attribute([[2.0, 5.0]]).values.ravel().round(6).tolist()
    [1.0, 3.0]
    """

    def __init__(
        self, source: str | os.PathLike[str] | Callable[[], Iterable[object]], weights: ArrayLike | None = None
    ) -> None:
        from whyso.io.reading import TableFile

        if not callable(source) and not isinstance(source, str | os.PathLike):
            raise WhysoError(
                "source must be a path, or a function that yields the chunks each time that it is called; "
                f"got a {type(source).__name__}."
            )
        read_chunks = source if callable(source) else TableFile(Path(source)).iterate_chunks
        self.rows = background.StreamedBackground(read_chunks, weights)
