"""Consistency checks for a loaded object.

A failed check raises `ValueError`. A field of the wrong type may raise another built-in error; `load` reports both.
"""

from typing import get_args

import numpy as np

from whyso import maskers
from whyso.core.arrays import Floats
from whyso.data.encoding import TableEncoding
from whyso.data.tables import ColumnTable, Table
from whyso.data.tables.grouped import GroupedTable
from whyso.games.players import Players
from whyso.results.attribution import Attribution
from whyso.results.base import Saveable
from whyso.results.cohorts import Cohorts
from whyso.results.correlations import Correlations
from whyso.results.interactions import Interactions
from whyso.results.many import Many
from whyso.results.reasons import Contrast, Reason, Reasons, Verdict
from whyso.results.selection import Guarantee, Minimality
from whyso.results.semantics import Semantics
from whyso.storage.configuration import FittedConfiguration

_ConditionalMasker = maskers.Nearest | maskers.Gaussian | maskers.Gibbs | maskers.GAN

_MAX_BROADCAST_ROWS = 1 << 27  # an all-zero array takes no space in a file, so the file's size is no bound


def validate_object(value: object) -> None:
    """Raise unless `value` is a saveable object whose fields are consistent, and that can be printed."""
    _require(isinstance(value, Saveable), "its content is not an object that whyso saves")
    if isinstance(value, Attribution):
        _validate_attribution(value)
    elif isinstance(value, Interactions):
        _validate_interactions(value)
    elif isinstance(value, Reason | Contrast):
        _validate_selection(value)
    elif isinstance(value, Many | Reasons | Cohorts):
        _validate_collection(value)
    elif isinstance(value, Correlations):
        size = len(value.names or value.matrix)
        _validate_array("matrix", value.matrix, (size, size))
    elif isinstance(value, FittedConfiguration):
        _validate_configuration(value)
    elif isinstance(value, _ConditionalMasker):
        _validate_masker(value)
    elif not isinstance(value, Verdict):
        _validate_surrogate(value)
    repr(value)  # raises for a damaged field that only the text uses


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _validate_array(name: str, array: object, shape: tuple[int, ...], dtype_kind: str = "f") -> None:
    if not isinstance(array, np.ndarray) or array.shape != shape or array.dtype.kind != dtype_kind:
        raise ValueError(f"{name} does not have the shape {shape} and the dtype kind {dtype_kind!r}")
    is_broadcast = not any(array.strides)
    _require(is_broadcast or np.isfinite(array).all(), f"{name} is not finite")


def _validate_strings(name: str, strings: object) -> None:
    is_valid = isinstance(strings, list | tuple) and set(map(type, strings)) <= {str}
    _require(is_valid, f"{name} is not a list of strings")


def _validate_attribution(attribution: Attribution) -> None:
    _validate_strings("players", attribution.players)
    _validate_strings("outputs", attribution.outputs)
    row_count = len(attribution)
    player_count = len(attribution.players)
    output_count = len(attribution.outputs)
    _require(output_count, "it has no outputs")
    _require(any(attribution.prediction.strides) or row_count < _MAX_BROADCAST_ROWS, "it has too many rows")

    _validate_array("values", attribution.values, (row_count, player_count, output_count))
    _validate_array("stderr", attribution.stderr, (row_count, player_count, output_count))
    _validate_array("base", attribution.base, (row_count, output_count))
    _validate_array("prediction", attribution.prediction, (row_count, output_count))
    _require(isinstance(attribution.exact, bool), "exact is not a boolean")
    _validate_semantics(attribution.semantics)

    _validate_table("ids", attribution.ids, row_count)
    _validate_table("data", attribution.data, row_count)
    if attribution.data is not None:
        _require(attribution.data.width == player_count, "data does not have one column per player")
    if attribution.precise is not None:
        _validate_array("precise", attribution.precise, (row_count,), "b")
    if attribution.parts is not None:
        _validate_players(attribution.parts)
        _require(len(attribution.parts.select_leaves()) == player_count, "parts does not have one leaf per player")


def _validate_semantics(semantics: Semantics) -> None:
    _require(isinstance(semantics, Semantics), "it has no semantics")
    strings = [semantics.index, semantics.absence, semantics.scale, semantics.method, *semantics.notes]
    _validate_strings("semantics", strings)
    _require(isinstance(semantics.additive, bool), "additive is not a boolean")
    _require(isinstance(semantics.is_binary, bool | None), "is_binary is not a boolean")


def _validate_interactions(interactions: Interactions) -> None:
    validate_object(interactions.attribution)
    row_count, player_count, output_count = interactions.attribution.shape
    pair_count = len(interactions.pairs)
    _validate_array("pairs", interactions.pairs, (pair_count, 2), "i")
    first, second = interactions.pairs.T
    is_valid_pair = (first >= 0) & (first < second) & (second < player_count)
    _require(is_valid_pair.all(), "a pair does not have two ascending player indices")
    _validate_array("values", interactions.values, (row_count, pair_count, output_count))
    _validate_array("stderr", interactions.stderr, (row_count, pair_count, output_count))


def _validate_selection(selection: Reason | Contrast) -> None:
    _validate_players(selection.parts)
    _validate_array("mask", selection.mask, (len(selection.parts),), "b")
    _require(selection.minimality in get_args(Minimality), "minimality has an unknown value")
    _require(selection.holds_for in get_args(Guarantee), "holds_for has an unknown value")
    _validate_strings("conditions", selection.conditions)


def _validate_collection(collection: Many[Attribution] | Reasons | Cohorts) -> None:
    items = collection.values() if isinstance(collection, Cohorts) else collection
    for item in items:
        _require(isinstance(item, Attribution | Reason | Contrast), "an item is not a result")
        validate_object(item)
    if isinstance(collection, Many):
        _validate_table("ids", collection.ids, len(collection))


def _validate_table(name: str, table: Table | None, row_count: int) -> None:
    if table is None:
        return
    _require(isinstance(table, Table) and len(table) == row_count, f"{name} is not a table of {row_count} rows")
    if table.names:
        _validate_strings(f"the names of {name}", table.names)
        _require(len(table.names) == table.width, f"{name} does not have one name per column")
    if isinstance(table, ColumnTable | GroupedTable):
        for column in range(table.width):
            _require(table.get_column(column).shape == (row_count,), f"the columns of {name} differ in length")


def _validate_players(players: Players) -> None:
    _validate_strings("players", players.names)
    parents = players.nesting.parents if players.nesting else None
    for field in (players.patterns, players.values, players.ids, players.roles, players.message_indices, parents):
        _require(field is None or len(field) == len(players), "the players' fields differ in length")

    for text, player in players.segments or ():
        is_valid_player = player is None or (type(player) is int and 0 <= player < len(players))
        _require(type(text) is str and is_valid_player, "a text segment is invalid")

    if players.picture:
        labels = players.picture.labels
        _validate_array("labels", labels, players.picture.pixels.shape[:2], "i")
        _require(labels.min() >= -1 and labels.max() < len(players), "an image has unknown regions")


def _validate_configuration(configuration: FittedConfiguration) -> None:
    for component in (configuration.learned, configuration.correlations):
        if component is not None:
            validate_object(component)


def _validate_encoding(encoding: TableEncoding) -> Floats:
    """Decode a row of zeros as a trial, and return that row, of shape (1, n_columns)."""
    cells = np.zeros((1, len(encoding.column_encodings)))
    _require(encoding.decode_cells(cells).width == encoding.columns.width, "its encoding has another number of columns")
    return cells


def _validate_masker(masker: _ConditionalMasker) -> None:
    """Sample the last draw for a row with every column absent, as a trial."""
    cells = _validate_encoding(masker.encoding)
    empty_coalition = np.zeros(cells.shape, bool)
    sampled_cells = masker.sample_cells(cells[0], empty_coalition, np.array([masker.draws - 1]))
    masker.encoding.decode_cells(sampled_cells)


def _validate_surrogate(surrogate: object) -> None:
    # These modules load Numba, which no other saved object needs.
    from whyso.surrogates import MissingProxy, Neighbours, TreeProxy
    from whyso.trees import Ensemble

    if isinstance(surrogate, TreeProxy | MissingProxy):
        _validate_encoding(surrogate.encoding)
        _require(isinstance(surrogate.model, Ensemble), "it has no trees")
        _validate_strings("notes", surrogate.notes)
    elif isinstance(surrogate, Neighbours):
        column_count = _validate_encoding(surrogate.encoding).shape[1]
        _validate_array("scores", surrogate.scores, (len(surrogate.training_rows), len(surrogate.outputs.names)))
        _require(surrogate.training_rows.shape[1:] == (column_count,), "its rows have another number of columns")
        _require(0 < surrogate.share < 1, "share is not between 0 and 1")
