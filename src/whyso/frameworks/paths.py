"""Expected gradients and Deep SHAP (Lundberg and Lee, 2017) from the derivatives that a `Model` supplies."""

import numpy as np

from whyso.core.arrays import Floats, allocate_zeros, split_range
from whyso.core.batching import floor_power_of_two
from whyso.core.deadline import get_deadline
from whyso.core.workers import Workers
from whyso.data.tables import Table
from whyso.estimators.gradients import UserGradientProvider, convert_points, flatten_derivatives
from whyso.estimators.paths import Paths, enforce_additivity
from whyso.frameworks.base import Model
from whyso.models.predictor import Predictor
from whyso.results.arrays import AttributionArrays

_BATCH_CELLS = 1 << 20
_MAX_BATCH_SIZE = 4096
_ADDITIVITY_TOLERANCE = 1e-3  # allows for float32
_ADDITIVITY_CAUSE = "compute_multipliers must explain the whole difference between an input and its reference."
_GRADIENT_HINT = "Token ids and other integers have no gradient."


def select_batch_size(paths: Paths) -> int:
    """Return the default number of inputs that are differentiated at once."""
    return floor_power_of_two(min(1 + _BATCH_CELLS // paths.rows.width, _MAX_BATCH_SIZE))


def create_gradient_provider(model: Model, predictor: Predictor, batch_size: int) -> UserGradientProvider:
    """Return the provider of the gradients of `model`, whose outputs `predictor` returns."""

    def compute_gradients(points: object) -> object:
        return model.compute_gradients(model.convert_batch(points))

    return UserGradientProvider(predictor, compute_gradients, batch_size, _GRADIENT_HINT)


def compute_multiplier_values(
    model: Model, predictor: Predictor, paths: Paths, batch_size: int, workers: Workers
) -> AttributionArrays:
    """Return the Deep SHAP values of `paths.rows`: multipliers times differences, averaged over the background."""
    total_weight = paths.background.weights.sum()
    chunks = paths.background.iterate_chunks(batch_size)
    mean_outputs = sum(weights @ predictor(table, len(table))[0] for table, weights in chunks) / total_weight
    row_count = len(paths.rows)
    base = np.tile(mean_outputs, (row_count, 1))
    prediction = np.zeros_like(base)
    values = allocate_zeros((row_count, paths.player_count, base.shape[1]), "The values")

    with workers.track_progress(row_count, "row") as advance:
        for block in split_range(row_count, max(1, batch_size // len(paths.background))):
            rows = paths.rows.select_rows(block)
            prediction[block], _ = predictor(rows, len(rows))
            for references, weights in paths.background.iterate_chunks(batch_size):
                get_deadline().raise_if_expired()
                cell_values = _sum_contributions(model, rows, references, weights / total_weight, base.shape[1])
                values[block] += paths.sum_by_player(cell_values)
            advance(len(rows))

    magnitudes = np.abs(prediction) + np.abs(base)
    enforce_additivity(values, prediction - base, magnitudes, _ADDITIVITY_TOLERANCE, _ADDITIVITY_CAUSE)
    return AttributionArrays(values, base, prediction, "deep", False, evaluations=row_count + len(paths.background))


def _sum_contributions(model: Model, rows: Table, references: Table, weights: Floats, output_count: int) -> Floats:
    """Return the weighted sum over `references` of the contributions to each row, as (rows, cells, outputs)."""
    ends = np.repeat(rows.to_matrix().astype(np.float64), len(references), axis=0)
    starts = np.tile(references.to_matrix().astype(np.float64), (len(rows), 1))
    differences = ends - starts
    batch = model.convert_batch(convert_points(ends, rows))
    reference_batch = model.convert_batch(convert_points(starts, rows))
    multipliers = model.compute_multipliers(batch, reference_batch)
    flat_multipliers = flatten_derivatives(multipliers, rows, len(ends), output_count, "multipliers")
    contributions = flat_multipliers * differences[:, :, None]
    pair_contributions = contributions.reshape(len(rows), len(references), rows.width, output_count)
    return np.asarray(np.einsum("rbco,b->rco", pair_contributions, weights))
