"""Builds the rows and the targets that a proxy is fitted to."""

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Bools, Floats, Ints, split_range
from whyso.core.errors import WhysoError, require_count
from whyso.data.encoding import TableEncoding
from whyso.data.mixing import convert_like
from whyso.data.tables import Table
from whyso.models.outputs import find_class_index
from whyso.surrogates.scoring import ScoredTable

_MIN_ROWS = 50
_HELD_OUT_FRACTION = 0.15

_CROSSED_ROWS_PER_ROW = 8
_MAX_CROSSED_ROWS = 20_000

_TARGET_MASKED_ROWS = 200_000
_MIN_MASKED_COPIES = 2
_MAX_MASKED_COPIES = 200
_MASKING_BATCH_ROWS = 1 << 14


def split_rows(row_count: int, seed: int) -> tuple[Ints, Ints]:
    """Return the indices of the training rows and of the held-out rows, in random order."""
    if row_count < _MIN_ROWS:
        raise WhysoError(f"A proxy needs at least {_MIN_ROWS} rows in X; got {row_count}.")
    order = np.random.default_rng(require_count("seed", seed, 0)).permutation(row_count)
    held_out_count = int(_HELD_OUT_FRACTION * row_count)
    return order[held_out_count:], order[:held_out_count]


def create_augmentation_rng(seed: int) -> Generator:
    """Return the generator for crossing or masking rows, which is independent of the one in `split_rows`."""
    return np.random.default_rng([seed, 1])


def sample_crossed_rows(encoding: TableEncoding, table: Table, rng: Generator) -> Table:
    """Return rows that each combine the cells of two random rows of `table`.

    Only such rows reveal which of two correlated columns the model reads.
    """
    cells = encoding.encode_table(table)
    crossed_count = min(_CROSSED_ROWS_PER_ROW * len(table), _MAX_CROSSED_ROWS)
    first_rows, second_rows = cells[rng.integers(len(cells), size=(2, crossed_count))]
    is_from_first = _sample_masks(rng, crossed_count, cells.shape[1])
    crossed_table = encoding.decode_cells(np.where(is_from_first, first_rows, second_rows))
    return convert_like(table, crossed_table)


def count_masked_copies(row_count: int) -> int:
    """Return how many differently masked copies of each of `row_count` training rows to fit to."""
    return int(np.clip(_TARGET_MASKED_ROWS // row_count, _MIN_MASKED_COPIES, _MAX_MASKED_COPIES))


def mask_random_players(rows: Floats, column_to_player: Ints, player_count: int, rng: Generator) -> None:
    """Set the columns of a random subset of the players to NaN in each of `rows`, in place."""
    for batch in split_range(len(rows), _MASKING_BATCH_ROWS):
        is_absent = _sample_masks(rng, batch.stop - batch.start, player_count)
        batch_rows = rows[batch]
        batch_rows[is_absent[:, column_to_player]] = np.nan


def encode_outcomes(y: object, data: ScoredTable) -> Floats:
    """Return `y` in the shape of the model's scores. Class labels become indicators of the classes that are scored."""
    outcomes = np.asarray(y)
    row_count, output_count = data.scores.shape
    if outcomes.shape[:1] != (row_count,):
        raise WhysoError(f"y has {len(np.atleast_1d(outcomes))} outcomes for {row_count} rows.")
    has_value_per_output = outcomes.size == data.scores.size
    if data.outputs.classes or (data.outputs.scale == "probability" and not has_value_per_output):
        classes = data.outputs.classes or range(output_count)
        labels, row_to_label = np.unique(outcomes.ravel(), return_inverse=True)
        label_to_class = np.array([find_class_index(classes, label, "y") for label in labels.tolist()])
        indicators = np.eye(len(classes))[label_to_class[row_to_label]]
        return np.asarray(indicators[:, -output_count:])
    if outcomes.dtype.kind not in "biuf" or not has_value_per_output or not np.isfinite(outcomes).all():
        raise WhysoError(
            f"y must have one finite number for each row and output of the model, shape {data.scores.shape}; "
            f"got shape {outcomes.shape} and dtype {outcomes.dtype}."
        )
    return np.asarray(outcomes, np.float64).reshape(data.scores.shape)


def _sample_masks(rng: Generator, mask_count: int, mask_length: int) -> Bools:
    """Return masks of shape (mask_count, mask_length), in which every number of true entries is equally likely."""
    uniform_samples = rng.random((mask_count, mask_length))
    inclusion_probabilities = rng.random((mask_count, 1))
    return uniform_samples < inclusion_probabilities
