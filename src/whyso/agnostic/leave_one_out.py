"""Leave-one-out values against a single reference row, computed for many rows per model call."""

from functools import partial

import numpy as np

from whyso.core.arrays import Floats, allocate_zeros, split_range
from whyso.core.deadline import BatchPacer
from whyso.core.workers import Workers
from whyso.data.mixing import convert_like, mix_rows
from whyso.data.tables import Table
from whyso.games.evaluator import BATCH_CELLS
from whyso.games.layout import Layout
from whyso.models.output_transform import OutputTransform
from whyso.models.predictor import Predictor
from whyso.results.arrays import AttributionArrays


class _TablePredictor:
    """Calls the model in batches that fit in memory and before the deadline, and counts its inputs."""

    def __init__(self, model: Predictor, output_transform: OutputTransform) -> None:
        self.evaluation_count = 0
        self._model = model
        self._output_transform = output_transform
        self._pacer = BatchPacer()

    def predict_table(self, table: Table) -> Floats:
        """Return the transformed outputs, as (rows, outputs)."""
        batch_outputs = []
        for chunk in self._pacer.iterate_batches(len(table), len(table)):
            rows = table.select_rows(chunk)
            batches = self._model.batch_limit.run_batches(partial(self._predict_batch, rows), len(rows), rows.width)
            for _, (outputs, evaluation_count) in batches:
                batch_outputs.append(outputs)
                self.evaluation_count += evaluation_count
        return self._output_transform.transform_values(self._model.outputs, None, np.concatenate(batch_outputs))

    def _predict_batch(self, table: Table, batch: slice) -> tuple[Floats, int]:
        return self._model(table.select_rows(batch), batch.stop - batch.start)


def compute_leave_one_out(
    model: Predictor,
    output_transform: OutputTransform,
    table: Table,
    reference: Table,
    layout: Layout,
    workers: Workers,
    batch_size: int | None,
) -> AttributionArrays:
    """Return each row's output minus its output with one player's columns taken from the `reference` row."""
    player_count = len(layout.players)
    predictor = _TablePredictor(model, output_transform)
    # The reference is the first argument of `mix_rows`, which determines the column types of the result.
    reference = convert_like(table, reference)
    base = np.tile(predictor.predict_table(reference), (len(table), 1))
    prediction = np.empty_like(base)
    output_count = base.shape[1]
    values = allocate_zeros((len(table), player_count, output_count), "The values")
    batch_size = batch_size or max(1, BATCH_CELLS // table.width)
    with workers.track_progress(len(table), "row") as advance:
        for block in split_range(len(table), batch_size):
            rows = table.select_rows(block)
            prediction[block] = predictor.predict_table(rows)
            for players in split_range(player_count, max(1, batch_size // len(rows))):
                input_indices = np.arange(players.start * len(rows), players.stop * len(rows))
                omitted_players, row_indices = np.divmod(input_indices, len(rows))
                is_replaced = layout.column_to_player == omitted_players[:, None]
                outputs = predictor.predict_table(mix_rows(reference, rows, is_replaced, row_indices))
                losses = prediction[block] - outputs.reshape(-1, len(rows), output_count)
                values[block, players] = losses.swapaxes(0, 1)
            advance(len(rows))
    return AttributionArrays(values, base, prediction, "leave-one-out", evaluations=predictor.evaluation_count)
