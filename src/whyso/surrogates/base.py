"""The base class of the proxies, which are regressors that are fitted to a model's scores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from whyso.core.arrays import Floats, Ints
from whyso.core.errors import UnsupportedStructureError, WhysoError
from whyso.data.encoding import CategoricalEncoding, NumericEncoding, TableEncoding
from whyso.data.tables import ArrayTable, Table
from whyso.models.outputs import Outputs
from whyso.results.base import Saveable
from whyso.surrogates.forest import Forest
from whyso.surrogates.scoring import ScoredTable
from whyso.trees import read

_MISSING_OFFSET = 9  # in standard deviations below a column's minimum
_CATEGORY_PRIOR_ROWS = 5  # shrinks the mean score of a rare category towards the overall mean

# These keep R² finite for a model whose scores are constant.
_RELATIVE_VARIANCE_FLOOR = 1e-12
_ABSOLUTE_VARIANCE_FLOOR = 1e-300


@dataclass(frozen=True, eq=False, repr=False)
class Proxy(Saveable):
    """A regressor that is fitted to a model's scores, and is explained instead of the model.

    Attributes
    ----------
    encoding : TableEncoding
        The numeric encoding of the columns.
    regressor : Forest or estimator
        The fitted regressor. It is a `Forest`, which can be saved, if it is a sum of trees with numeric splits.
    outputs : Outputs
        The names and the scale of the outputs.
    fidelity : float
        The R² of the proxy against the model's scores, on the held-out rows.
    held_out_count : int
        The number of held-out rows.
    """

    encoding: TableEncoding
    regressor: Any
    outputs: Outputs
    fidelity: float
    held_out_count: int

    absence: ClassVar[str | None] = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.encoding.column_encodings)} columns, fidelity {self.fidelity:.3f})"

    @property
    def notes(self) -> tuple[str, ...]:
        """The caveats that each result of this proxy carries."""
        return (
            "This explains a proxy, and not the model itself. "
            f"Its R² against the model is {self.fidelity:.3f} on {self.held_out_count:,} held-out rows.",
        )

    @cached_property
    def model(self) -> Any:
        """The ensemble or estimator that reads the result of `encode_table`."""
        if isinstance(self.regressor, Forest):
            return self.regressor.to_ensemble(len(self.encoding.column_encodings), self.outputs)
        return self.regressor

    def predict(self, X: object) -> Floats:
        """Return the proxy's outputs.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            Rows with the columns of the training data.

        Returns
        -------
        ndarray of shape (n_rows, n_outputs)
            The approximation of the model's scores.

        Raises
        ------
        WhysoError
            If `X` lacks a column of the training data.
        """
        rows = self._encode_data(X).native
        predictions = np.asarray(self.model.predict(rows), np.float64)
        return predictions.reshape(len(rows), -1)

    def encode_background(self, data: object) -> Table | None:
        """Return the encoded rows that replace absent columns, for the user's background `data`, which may be None."""
        return None if data is None else self._encode_data(data)

    def encode_table(self, table: Table) -> Table:
        """Return `table` as the numbers that the regressor reads.

        NaN is reserved for absent cells, so a missing number is encoded as a value below all others.
        """
        cells = self.encoding.encode_table(table)
        placeholders = [
            _compute_missing_placeholder(column_encoding) for column_encoding in self.encoding.column_encodings
        ]
        return ArrayTable(np.where(np.isnan(cells), placeholders, cells), None)

    def _encode_data(self, data: object) -> Table:
        return self.encode_table(self.encoding.select_columns(data, "the proxy"))

    @classmethod
    def _create_unfitted(cls, data: ScoredTable, categorical: object, training_indices: Ints) -> Self:
        """Return a proxy that can encode tables, and has no regressor yet."""
        encoding = TableEncoding.from_table(data.table, categorical)
        training_cells = encoding.encode_table(data.table)[training_indices]
        training_scores = data.scores[training_indices, -1]
        column_encodings = list(encoding.column_encodings)
        for column, column_encoding in enumerate(column_encodings):
            if isinstance(column_encoding, CategoricalEncoding):
                column_encodings[column] = _sort_categories(column_encoding, training_cells[:, column], training_scores)
        held_out_count = len(data.table) - len(training_indices)
        return cls(replace(encoding, column_encodings=column_encodings), None, data.outputs, np.nan, held_out_count)

    def _fit_regressor(self, estimator: Any, rows: Floats, targets: Floats, seed: int) -> Self:
        """Return the proxy with a clone of `estimator`, fitted to encoded `rows` and `targets` of (rows, outputs)."""
        from sklearn.base import clone
        from sklearn.multioutput import MultiOutputRegressor

        regressor = clone(estimator)
        for name, value in regressor.get_params().items():
            if name.endswith("random_state") and value is None:  # its own, or that of a nested estimator
                regressor.set_params(**{name: seed})
        if targets.shape[1] == 1:
            targets = targets[:, 0]
        else:
            regressor = MultiOutputRegressor(regressor)
        try:
            regressor = regressor.fit(rows, targets)
        except (ValueError, TypeError) as error:
            raise WhysoError(
                f"The proxy's estimator must be a regressor that takes NaN, and it failed: {error}"
            ) from error
        return replace(self, regressor=_convert_to_forest(regressor, rows) or regressor)

    def _measure_fidelity(self, data: ScoredTable, held_out_indices: Ints, min_fidelity: float) -> Self:
        """Return the proxy with its `fidelity`, or raise if that is below `min_fidelity`."""
        predictions = self.predict(data.table.select_rows(held_out_indices))
        fidelity = _compute_r_squared(data.scores[held_out_indices], predictions)
        if not fidelity >= min_fidelity:  # this also rejects NaN
            raise WhysoError(
                f"The proxy does not follow the model: "
                f"its R² on {self.held_out_count:,} held-out rows is {fidelity:.3f}, "
                f"below min_fidelity={min_fidelity:g}. Give it more rows or another estimator, or explain the model "
                "itself."
            )
        return replace(self, fidelity=fidelity)


def _compute_missing_placeholder(column_encoding: NumericEncoding | CategoricalEncoding) -> float:
    """Return the number that encodes a missing cell, or NaN if the training data had no missing number."""
    if isinstance(column_encoding, CategoricalEncoding) or not column_encoding.has_missing:
        return np.nan
    return float(column_encoding.grid[0] - _MISSING_OFFSET * column_encoding.scale)


def _sort_categories(column_encoding: CategoricalEncoding, codes: Floats, scores: Floats) -> CategoricalEncoding:
    """Return the encoding with its categories in the order of their mean scores, so that numeric splits suit them."""
    category_indices = codes.astype(np.intp)
    category_count = len(column_encoding.categories)
    deviation_sums = np.bincount(category_indices, weights=scores - scores.mean(), minlength=category_count)
    row_counts = np.bincount(category_indices, minlength=category_count)
    order = np.argsort(deviation_sums / (row_counts + _CATEGORY_PRIOR_ROWS))
    return CategoricalEncoding(
        [column_encoding.categories[index] for index in order], column_encoding.frequencies[order]
    )


def _convert_to_forest(regressor: object, rows: Floats) -> Forest | None:
    """Return the regressor's trees, checked on `rows`, or None if its prediction is not a sum of plain trees."""
    try:
        ensemble = read(regressor)
        ensemble.verify_outputs(ArrayTable(rows, None))
        return Forest.from_ensemble(ensemble) if ensemble.outputs.scale == "prediction" else None
    except UnsupportedStructureError:
        return None


def _compute_r_squared(scores: Floats, predictions: Floats) -> float:
    """Return the fraction of the variance of `scores`, pooled over the outputs, that `predictions` explain."""
    residual_sum = np.square(predictions - scores).sum()
    total_sum = np.square(scores - scores.mean(axis=0)).sum()
    total_sum += _RELATIVE_VARIANCE_FLOOR * np.square(scores).sum()
    return float(1 - residual_sum / (total_sum + _ABSOLUTE_VARIANCE_FLOOR))
