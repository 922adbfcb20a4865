"""Values of a model that is linear in its features, each of which comes from one column."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from whyso.core.arrays import Array, Floats, Ints, allocate_zeros, split_range
from whyso.core.builtin_method import BuiltinMethod
from whyso.core.deadline import get_deadline
from whyso.core.errors import UnsupportedStructureError, WhysoError, require_count
from whyso.data.background import Background
from whyso.data.tables import SparseTable, Table
from whyso.games.layout import Layout
from whyso.linear.correlated import compute_value_maps
from whyso.models.overrides import changes_outputs, find_overrides
from whyso.models.sklearn.calling import call_model_method
from whyso.models.sklearn.columns import require_columns
from whyso.models.sklearn.introspection import (
    describe_method_outputs,
    get_classes,
    get_linear_parameters,
    require_fitted,
)
from whyso.models.sklearn.pipelines import unwrap_model
from whyso.results.arrays import AttributionArrays

# Pipelines and data frames have a high cost per call, so they convert large chunks. The arithmetic is fastest within
# the cache, so it runs on small batches of each chunk.
_BATCH_CELLS = 1 << 16
_CHUNK_CELLS = 48 * _BATCH_CELLS
_SPARSE_CHUNK_CELLS = 8 * _BATCH_CELLS
_BACKGROUND_CHUNK_CELLS = 1 << 22
_MIN_BACKGROUND_CHUNK_ROWS = 64

_MIN_ORDERS = 64
_VERIFIED_ROWS = 16
_RELATIVE_TOLERANCE = 1e-5
_ABSOLUTE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Linear(BuiltinMethod):
    """Closed-form values for a linear model, or for a pipeline that ends in one.

    Parameters
    ----------
    correlated : bool, default False
        Whether absent columns are conditioned on the present ones, under a Gaussian with the background's covariance.
        That is exact for up to 14 players, and estimated for more. If False, absent columns come from the background.
    orders : int, default 4096
        The number of permutations of the players for that estimate. At least 64.

    Raises
    ------
    WhysoError
        If `orders` is not an integer of at least 64.

    Examples
    --------
    >>> import whyso
    >>> from sklearn.linear_model import LinearRegression
    >>> X = [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]
    >>> explainer = whyso.Explainer(LinearRegression().fit(X, [0.0, 2.0, 4.0, 6.0]), background=X)
    >>> attribution = explainer.attribute([[1.0, 1.0]], method=whyso.methods.Linear(correlated=True))
    >>> attribution.values.round(6).ravel().tolist()
    [1.0, 2.0]
    """

    correlated: bool = False
    orders: int = 4096

    def __post_init__(self) -> None:
        require_count("orders", self.orders, _MIN_ORDERS)


class LinearExplainer:
    """A linear model with its background. Raises `UnsupportedStructureError` for any other model."""

    def __init__(self, model: object, background: Background) -> None:
        self.preprocessor, estimator = unwrap_model(model)
        require_fitted(estimator)
        coefficients = get_linear_parameters(estimator)
        if coefficients is None or changes_outputs(find_overrides(model), bool(get_classes(estimator))):
            raise UnsupportedStructureError(f"A {type(estimator).__name__} is not a linear model.")
        self.weights, self.intercept = coefficients
        self.background = background
        self.source_columns: Ints = (
            self.preprocessor.source_columns if self.preprocessor else np.arange(len(self.weights))
        )
        self.columns = require_columns(self.preprocessor.steps[0] if self.preprocessor else estimator)
        method_name, self.outputs = describe_method_outputs(estimator, len(self.intercept))
        self._verify_coefficients(estimator, method_name)

    @cached_property
    def feature_means(self) -> Floats:
        """The weighted mean of each feature over the background."""
        return np.asarray(sum(weights @ features for features, weights in self._iterate_background()))

    def prepare_value_maps(self, layout: Layout, order_count: int, seed: int) -> Floats:
        """Return the linear maps from centered features to conditional values, for `Linear(correlated=True)`."""
        feature_players = layout.column_to_player[self.source_columns]
        covariance = self._compute_covariance()
        return compute_value_maps(covariance, self.weights, feature_players, len(layout.players), order_count, seed)

    def compute_attributions(self, table: Table, layout: Layout, value_maps: Floats | None) -> AttributionArrays:
        """Return the values of the players of `layout`: conditional with `value_maps`, and otherwise interventional.

        `table` must have exactly the model's columns.
        """
        feature_players = layout.column_to_player[self.source_columns]
        player_count = len(layout.players)
        output_count = len(self.intercept)
        values = allocate_zeros((len(table), player_count, output_count), "The values")
        centered_predictions = np.empty((len(table), output_count))
        batches = self._iterate_centered_batches(table, centered_predictions)
        stderr = None
        if value_maps is not None:
            stderr = _write_correlated_values(batches, value_maps, values)
        elif np.array_equal(feature_players, np.arange(player_count)):
            for rows, centered in batches:
                np.multiply(centered[:, :, None], self.weights, out=values[rows])
        else:
            _write_grouped_values(batches, self.weights, feature_players, values)
        base = np.tile(self.feature_means @ self.weights + self.intercept, (len(table), 1))
        return AttributionArrays(values, base, centered_predictions + base, "linear", stderr is None, stderr)

    def _verify_coefficients(self, estimator: object, method_name: str) -> None:
        """Raise unless the coefficients reproduce the estimator's output on the first background rows."""
        sample = self.columns.select_from_table(
            self.background.table.select_rows(slice(0, _VERIFIED_ROWS)), "The background"
        )
        features = self._compute_finite_features(sample)
        expected = call_model_method(estimator, method_name, self.preprocessor(sample) if self.preprocessor else sample)
        errors = np.abs(features @ self.weights + self.intercept - expected)
        magnitudes = abs(features) @ np.abs(self.weights) + np.abs(self.intercept)
        if not (errors <= _RELATIVE_TOLERANCE * magnitudes + _ABSOLUTE_TOLERANCE).all():
            raise UnsupportedStructureError(
                f"The {type(estimator).__name__} does not predict by its coefficients alone."
            )

    def _preprocess_table(self, table: Table) -> Table:
        return self.preprocessor.transform_table(table) if self.preprocessor else table

    def _compute_finite_features(self, table: Table) -> Array | sparse.csr_array:
        """Return the dense or sparse matrix of features, or raise if a column has a missing or infinite value."""
        features = self._preprocess_table(table)
        matrix = features.native if isinstance(features, SparseTable) else features.to_matrix()
        if not np.isfinite(matrix.sum(dtype=np.float64)):
            is_feature_finite = np.isfinite(np.ravel(matrix.sum(0)))
            column = self.source_columns[np.argmin(is_feature_finite)]
            raise WhysoError(
                f"Column {table.format_column_name(column)} has a missing or infinite value, which this model refuses."
            )
        return matrix

    def _iterate_background(self) -> Iterator[tuple[Array | sparse.csr_array, Floats]]:
        """Yield the features of each chunk of the background, and its weights as fractions of the total."""
        chunk_size = max(_MIN_BACKGROUND_CHUNK_ROWS, _BACKGROUND_CHUNK_CELLS // len(self.weights))
        for table, weights in self.background.iterate_chunks(chunk_size):
            features = self._compute_finite_features(self.columns.select_from_table(table, "The background"))
            yield features, weights / self.background.weights.sum()

    def _compute_covariance(self) -> Floats:
        covariance = np.zeros((len(self.feature_means), len(self.feature_means)))
        for features, weights in self._iterate_background():
            centered = np.asarray(features - self.feature_means)
            covariance += (centered.T * weights) @ centered
        return covariance

    def _iterate_centered_batches(self, table: Table, centered_predictions: Floats) -> Iterator[tuple[slice, Floats]]:
        """Yield the rows and the centered features of each batch, after writing its `centered_predictions`."""
        feature_count = len(self.source_columns)
        chunk_cells = _SPARSE_CHUNK_CELLS if isinstance(table, SparseTable) and not self.preprocessor else _CHUNK_CELLS
        for chunk in split_range(len(table), 1 + chunk_cells // feature_count):
            get_deadline().raise_if_expired()
            features = self._preprocess_table(table.select_rows(chunk)).to_matrix()
            for batch in split_range(len(features), 1 + _BATCH_CELLS // feature_count):
                rows = slice(chunk.start + batch.start, chunk.start + batch.stop)
                centered = features[batch] - self.feature_means
                centered_predictions[rows] = np.einsum("ij,jk->ik", centered, self.weights)
                if not np.isfinite(centered_predictions[rows].sum()):
                    self._compute_finite_features(table.select_rows(rows))  # raises an error that names the column
                yield rows, centered


def _write_correlated_values(batches: Iterator[tuple[slice, Floats]], maps: Floats, values: Floats) -> Floats | None:
    """Write the mean of the maps' estimates to `values`. Return its standard error, or None for one exact map."""
    stderr = np.zeros_like(values) if len(maps) > 1 else None
    for rows, centered in batches:
        estimates = np.einsum("ij,epjk->eipk", centered, maps, optimize=True)
        values[rows] = estimates.mean(axis=0)
        if stderr is not None:
            stderr[rows] = estimates.std(axis=0, ddof=1) / len(maps) ** 0.5
    return stderr


def _write_grouped_values(
    batches: Iterator[tuple[slice, Floats]], weights: Floats, feature_players: Ints, values: Floats
) -> None:
    """Write the sum of the terms of each player's features to `values`."""
    feature_count = len(feature_players)
    coordinates = feature_players, np.arange(feature_count)
    membership = sparse.csr_array((np.ones(feature_count), coordinates), (values.shape[1], feature_count))
    for rows, centered in batches:
        for output, output_weights in enumerate(weights.T):
            values[rows, :, output] = (membership @ (centered * output_weights).T).T
