"""Expected gradients (Erion et al., 2021): the gradient, integrated along the line from each background row to the row.

The sum of the values is known, and serves as a control variate.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Floats, Ints, allocate_zeros, split_range
from whyso.core.backends import HOST, Backend
from whyso.core.builtin_method import BuiltinMethod
from whyso.core.errors import WhysoError, format_items
from whyso.core.masks import hash_bytes
from whyso.core.workers import Workers
from whyso.data.columns import build_default_names
from whyso.data.tables import ArrayTable, Table
from whyso.data.tables.stack import Stack
from whyso.data.tensors import as_array
from whyso.estimators.estimate import StoppingCriteria
from whyso.estimators.gradient_sampling import GradientProvider, GradientSampler
from whyso.estimators.paths import Paths, enforce_additivity
from whyso.models.predictor import Predictor
from whyso.results.arrays import AttributionArrays
from whyso.results.frames import build_frame

DEFAULT_GRADIENT_PRECISION = 0.02
# Numbers of points per row.
_MIN_POINTS = 16
DEFAULT_FIRST_POINTS = 64
_DEFAULT_MAX_POINTS = 1 << 14
_MAX_POINTS_WITH_PRECISION = 1 << 20

_BLOCK_VALUES = 1 << 21
_BATCHES_PER_BLOCK = 8
_MAX_RESIDUAL_Z_SCORE = 6
_OUTPUT_TOLERANCE_SCALE = 1e-3  # allows for rounding in outputs that are far larger than the values


@dataclass(frozen=True)
class Gradient(BuiltinMethod):
    """Expected gradients; with one background row, integrated gradients (Sundararajan, Taly and Yan, 2017).

    Parameters
    ----------
    gradient : callable, optional
        Required unless the model is of PyTorch, JAX or Keras, or a `whyso.frameworks.Model`. Maps a batch to the
        gradients of the model's outputs, in the shape of the batch, with a last axis of outputs if there are several.

    Examples
    --------
    >>> import numpy as np
    >>> import whyso
    >>> explainer = whyso.Explainer(lambda rows: (rows**2).sum(axis=1), background=np.zeros((1, 2)))
    >>> method = whyso.methods.Gradient(gradient=lambda rows: 2 * rows)
    >>> explainer.attribute(np.array([[1.0, 2.0]]), method).values.ravel().round(2).tolist()
    [1.0, 4.0]
    """

    gradient: Callable[[Any], Any] | None = None


@dataclass(eq=False)
class UserGradientProvider:
    """The `GradientProvider` of a model whose `gradient` function the user supplies."""

    model: Predictor
    gradient: Callable[[Any], Any]
    batch_size: int
    additivity_hint: str = "Check that `gradient` returns the gradient of the model's outputs."
    cache: dict[str, Any] = field(default_factory=dict)
    backend: Backend = HOST

    def predict(self, table: Table) -> Floats:
        """Return the outputs, as (rows, outputs)."""
        return self.model(table, len(table))[0]

    def compute_contributions(
        self, rows: Table, row_indices: Ints, background: Table, background_indices: Ints, fractions: Floats
    ) -> Array:
        """Return the gradient times the displacement, as (points, cells, outputs)."""
        origins = background.to_matrix()[background_indices]
        displacements = rows.to_matrix()[row_indices] - origins.astype(np.float64)
        points = origins + fractions[:, None] * displacements
        user_gradients = self.gradient(convert_points(points, rows))
        gradients = flatten_derivatives(user_gradients, rows, len(points), self.model.output_count or 1, "gradient")
        return np.asarray(gradients * displacements[:, :, None])


def convert_points(points: Floats, template: Table) -> object:
    """Return `points` as a batch of the type in which the user passed `template`, with floats in place of integers."""
    if isinstance(template, Stack):
        structure = template.structure
        dtypes = tuple(
            dtype if dtype.kind == "f" else np.promote_types(dtype, np.float32) for dtype in structure.dtypes
        )
        return replace(structure, dtypes=dtypes).build_batch(points)
    if isinstance(template, ArrayTable):
        return points
    column_names = template.names or build_default_names(template.width)
    return build_frame(dict(zip(column_names, points.T)), template, keep_index=False)


def flatten_derivatives(derivatives: object, rows: Table, point_count: int, output_count: int, name: str) -> Array:
    """Return the `derivatives` for all model inputs as (points, cells, outputs). An error refers to them as `name`."""
    row_shapes = rows.structure.shapes if isinstance(rows, Stack) else ((rows.width,),)
    try:
        arrays = _list_derivatives(derivatives, rows)
        if len(arrays) != len(row_shapes):
            raise ValueError(f"got {len(arrays)} arrays for {len(row_shapes)} inputs")
        for array, row_shape in zip(arrays, row_shapes):
            batch_shape = (point_count, *row_shape)
            if array.shape[: len(batch_shape)] != batch_shape or array.size != math.prod(batch_shape) * output_count:
                raise ValueError(f"got the shape {array.shape}; expected {(*batch_shape, output_count)}")
    except (ValueError, TypeError) as error:
        raise WhysoError(f"The {name} must have the batch's shape, then an axis of outputs: {error}.") from None
    return np.hstack([array.reshape(point_count, -1, output_count) for array in arrays])


def _list_derivatives(derivatives: Any, rows: Table) -> list[Array]:
    """Return an array for each model input, in the order of the cells of `rows`."""
    if not isinstance(rows, Stack) or not rows.structure.container_type:
        return [as_array(derivatives)]
    keys = rows.structure.keys
    if keys and isinstance(derivatives, Mapping):
        if set(derivatives) != set(keys):
            raise ValueError(f"got the keys {format_items(derivatives)}; expected {format_items(keys)}")
        derivatives = [derivatives[key] for key in keys]
    return [as_array(array) for array in derivatives]


def get_default_max_points(criteria: StoppingCriteria) -> int:
    """Return the limit on the points per row if `criteria` has no budget."""
    return _MAX_POINTS_WITH_PRECISION if criteria.precision else _DEFAULT_MAX_POINTS


def compute_expected_gradients(
    paths: Paths, provider: GradientProvider, criteria: StoppingCriteria, seed: int, workers: Workers
) -> AttributionArrays:
    """Return the expected gradients of every row of `paths`, with their standard errors."""
    row_count = len(paths.rows)
    first_points, max_points = _plan_points(criteria, len(paths.background))
    target = criteria.precision or (DEFAULT_GRADIENT_PRECISION if criteria.budget is None else None)
    background_outputs = _predict_background(paths, provider)
    output_count = background_outputs.shape[1]
    sampler = GradientSampler(paths, provider, background_outputs)

    base = np.tile(sampler.weights @ background_outputs, (row_count, 1))
    prediction = np.zeros_like(base)
    values = allocate_zeros((row_count, paths.player_count, output_count), "The values")
    variance = allocate_zeros(values.shape, "The values")
    evaluation_count = row_count + len(paths.background)
    memory_limit = _BLOCK_VALUES // (paths.player_count * output_count)
    batch_limit = _BATCHES_PER_BLOCK * provider.batch_size // (first_points if target else max_points)
    with workers.track_progress(row_count, "row") as advance:
        for block in split_range(row_count, max(1, min(memory_limit, batch_limit))):
            rows = paths.rows.select_rows(block)
            batch_outputs = [
                provider.predict(rows.select_rows(batch)) for batch in split_range(len(rows), provider.batch_size)
            ]
            prediction[block] = np.vstack(batch_outputs)
            totals = prediction[block] - base[block]
            moments, point_count = _sample_in_rounds(sampler, rows, totals, first_points, max_points, target, seed)
            values[block], variance[block] = _apply_control_variate(
                moments, prediction[block], base[block], provider, block.start
            )
            evaluation_count += point_count
            advance(len(rows))
    stderr = np.sqrt(variance, out=variance)
    return AttributionArrays(values, base, prediction, "gradient", False, stderr, evaluation_count)


def _plan_points(criteria: StoppingCriteria, draw_count: int) -> tuple[int, int]:
    """Return the points per row in the first round, and their limit over all rounds."""
    first_points = max(2 * draw_count, DEFAULT_FIRST_POINTS)
    if criteria.budget is None:
        return first_points, max(8 * first_points, get_default_max_points(criteria))
    overhead = 1 + draw_count
    if criteria.budget < overhead + _MIN_POINTS:
        raise WhysoError(
            f"A budget of {criteria.budget:,} is too small for this method. budget={overhead + _MIN_POINTS} would work."
        )
    return first_points, criteria.budget - overhead


def _predict_background(paths: Paths, provider: GradientProvider) -> Floats:
    if "references" not in provider.cache:
        chunks = paths.background.iterate_chunks(provider.batch_size)
        provider.cache["references"] = np.vstack([provider.predict(table) for table, _ in chunks])
    return np.asarray(provider.cache["references"])


def _sample_in_rounds(
    sampler: GradientSampler,
    rows: Table,
    totals: Floats,
    first_points: int,
    max_points: int,
    target: float | None,
    seed: int,
) -> tuple[Floats, int]:
    """Double the points of the rows that miss the `target` precision. Return the moments and the number of points."""
    generators = [np.random.default_rng([seed, hash_bytes(key)]) for key in rows.compute_row_keys()]
    round_points = min(first_points, max_points) if target else max_points
    moments, round_points = sampler.sample_moments(rows, round_points, generators)
    pending_rows = np.arange(len(rows))
    points_per_row = round_points
    total_points = round_points * len(rows)
    total_weight = round_points**2  # the variance falls with the square of the number of points
    while target and max_points - points_per_row >= first_points:
        pending_rows = pending_rows[_find_imprecise_rows(moments[:, pending_rows], totals[pending_rows], target)]
        if not len(pending_rows):
            break
        round_points = min(2 * round_points, max_points - points_per_row)
        pending_generators = [generators[row] for row in pending_rows]
        new_moments, round_points = sampler.sample_moments(
            rows.select_rows(pending_rows), round_points, pending_generators
        )
        points_per_row += round_points
        total_points += round_points * len(pending_rows)
        total_weight += round_points**2
        weight = round_points**2 / total_weight
        moments[0, pending_rows] += weight * (new_moments[0] - moments[0, pending_rows])
        moments[1:, pending_rows] = (1 - weight) ** 2 * moments[1:, pending_rows] + weight**2 * new_moments[1:]
    return moments, total_points


def _find_imprecise_rows(moments: Floats, totals: Floats, precision: float) -> Ints:
    """Return the rows whose standard error or additivity residual exceeds `precision`."""
    mean, variance, _ = moments
    largest_values = np.abs(mean).max((1, 2), initial=0)
    residuals = np.abs(totals - mean.sum(1))
    has_large_residual = (residuals > precision * np.maximum(np.abs(totals), largest_values[:, None])).any(1)
    has_large_variance = variance.max((1, 2), initial=0) > (precision * largest_values) ** 2
    return np.flatnonzero(has_large_residual | has_large_variance)


def _apply_control_variate(
    moments: Floats, prediction: Floats, base: Floats, provider: GradientProvider, first_row: int
) -> tuple[Floats, Floats]:
    """Return the values and variances given their known sum. Raise if sampling error does not explain the residual."""
    mean, variance, covariance = moments
    totals = prediction - base
    residuals = totals - mean.sum(1)
    sum_variance = covariance.sum(1)
    is_sampling_error = residuals**2 <= _MAX_RESIDUAL_Z_SCORE**2 * sum_variance
    exceeds_rounding = sum_variance > 1e-12 * np.abs(mean).sum(1) ** 2
    slopes = covariance / np.where(is_sampling_error & exceeds_rounding, sum_variance, np.inf)[:, None]
    values = mean + slopes * residuals[:, None]
    magnitudes = (np.abs(prediction) + np.abs(base)) * _OUTPUT_TOLERANCE_SCALE
    cause = f"The model may jump, or have a part without a gradient. {provider.additivity_hint} Use method='auto'."
    enforce_additivity(values, totals, magnitudes, DEFAULT_GRADIENT_PRECISION, cause, first_row)
    return values, np.maximum(variance - slopes * covariance, 0)
