"""Additive models of each column given all the others, for the Gibbs masker.

A model sums a piecewise linear function of each number and a term for each category. A class is sampled from a logistic
regression. A number is a ridge regression's score plus a residual from the same bin of scores, snapped to the nearest
observed value.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints, split_range
from whyso.core.blas import limit_blas_threads
from whyso.core.workers import Workers
from whyso.data.encoding import CategoricalEncoding, NumericEncoding, TableEncoding

_KNOT_COUNT = 5
_KNOT_QUANTILES = np.linspace(0.1, 0.9, _KNOT_COUNT)

_MAX_BINS = 8
_MIN_BIN_ROWS = 250
_RESIDUAL_QUANTILE_COUNT = 200
_SIGNIFICANT_STANDARD_ERRORS = 3

# The candidate ridge penalties on (linear terms, knot terms): increasingly smooth, and then increasingly flat.
_PENALTIES = 10.0 ** np.arange(-2, 7)
_PENALTY_PAIRS = [(1e-3, penalty) for penalty in _PENALTIES] + [(penalty, 1e6) for penalty in _PENALTIES[2:6]]
_FREEDOM_INFLATION = 1.4  # counters the tendency of generalized cross-validation to overfit
_MIN_RESIDUAL_FREEDOM = 1e-3
_LOGISTIC_KNOT_SCALE = 0.3  # scaling a term down increases its effective penalty


@dataclass(frozen=True, eq=False)
class SplineBasis:
    """The terms that the models weight.

    Term 0 is the intercept. Each column then has its indicators and, if it is numeric, its z-score and the absolute
    difference between that and each of its `knots`.
    """

    encoding: TableEncoding
    knots: Floats

    @classmethod
    def from_cells(cls, encoding: TableEncoding, cells: Floats) -> "SplineBasis":
        """Return the basis whose knots are quantiles of the training `cells`."""
        z_scores = np.nan_to_num(encoding.standardize_cells(cells))
        return cls(encoding, np.quantile(z_scores, _KNOT_QUANTILES, axis=0).T)

    @cached_property
    def term_slices(self) -> list[slice]:
        """The terms of each column."""
        sizes = [
            encoding.class_count + (1 + _KNOT_COUNT) * isinstance(encoding, NumericEncoding)
            for encoding in self.encoding.column_encodings
        ]
        stops = (1 + np.cumsum(sizes)).tolist()
        return [slice(stop - size, stop) for size, stop in zip(sizes, stops)]

    @cached_property
    def is_knot_term(self) -> Bools:
        """Whether each term belongs to a knot."""
        mask = np.zeros(self.term_slices[-1].stop, bool)
        for terms, is_number in zip(self.term_slices, self.encoding.is_number):
            if is_number:
                mask[terms.stop - _KNOT_COUNT : terms.stop] = True
        return mask

    def expand_column(self, column: int, cells: Floats) -> Floats:
        """Return the terms of `column`, with shape (terms, len(cells))."""
        encoding = self.encoding.column_encodings[column]
        indicators = encoding.classify_cells(cells) == np.arange(encoding.class_count)[:, None]
        if isinstance(encoding, CategoricalEncoding):
            return np.asarray(indicators, np.float64)
        z_scores = np.where(np.isnan(cells), 0, (cells - encoding.center) / encoding.scale)
        return np.vstack([indicators, z_scores, np.abs(z_scores - self.knots[column, :, None])])

    def expand_cells(self, cells: Floats) -> Floats:
        """Return all terms for `cells` of shape (rows, columns), with shape (terms, rows)."""
        column_terms = [self.expand_column(column, column_cells) for column, column_cells in enumerate(cells.T)]
        return np.vstack([np.ones(len(cells)), *column_terms])


class ColumnModel(NamedTuple):
    """The model of one column.

    Attributes
    ----------
    class_weights : ndarray of shape (classes, terms)
        The weights of each class's logit.
    score_weights : ndarray of shape (terms,)
        For a numeric column, the weights of its predicted z-score.
    bin_edges : ndarray of shape (bins - 1,)
        The predicted z-scores that separate the bins.
    residuals : ndarray of shape (bins, quantiles)
        The quantiles of the residuals in each bin.
    """

    class_weights: Floats
    score_weights: Floats
    bin_edges: Floats
    residuals: Floats

    def sample_cells(
        self, encoding: NumericEncoding | CategoricalEncoding, terms: Floats, rows: Ints, uniform_samples: Floats
    ) -> Floats:
        """Return a cell for each of `rows`, which index axis 1 of `terms`. `uniform_samples` has shape (2, rows)."""
        class_samples, value_samples = uniform_samples
        if encoding.class_count:
            classes = _sample_classes((self.class_weights @ terms).take(rows, axis=1), class_samples)
        else:
            classes = np.zeros(len(rows), np.intp)
        if isinstance(encoding, CategoricalEncoding):
            return encoding.sample_codes(classes, value_samples).astype(np.float64)
        z_scores = (self.score_weights @ terms)[rows]
        bins = np.searchsorted(self.bin_edges, z_scores)
        z_scores += self.residuals[bins, (value_samples * _RESIDUAL_QUANTILE_COUNT).astype(np.intp)]
        return np.where(classes, np.nan, encoding.snap_to_grid(encoding.center + encoding.scale * z_scores))


def _sample_classes(logits: Floats, uniform_samples: Floats) -> Ints:
    cumulative_weights = np.cumsum(np.exp(logits - logits.max(0)), axis=0)
    return np.asarray((cumulative_weights[:-1] < uniform_samples * cumulative_weights[-1]).sum(0))


def _get_z_score_term(terms: slice) -> int:
    """Return the index of the z-score among all terms, for a numeric column with these `terms`."""
    return int(terms.stop - 1 - _KNOT_COUNT)


def fit_column_models(basis: SplineBasis, cells: Floats) -> list[ColumnModel]:
    """Fit the model of each column, in parallel. A number is regressed on the rows in which it is not missing."""
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    design = basis.expand_cells(cells).T
    gram = design.T @ design
    missing_mask = np.isnan(cells)
    has_numbers = basis.encoding.is_number & ~missing_mask.all(0)
    is_incomplete = np.asarray(missing_mask.any(0))
    complete_columns = np.flatnonzero(has_numbers & ~is_incomplete)
    column_count = cells.shape[1]
    score_weights = np.zeros((column_count, len(gram)))

    def fit_column(column_slice: slice) -> ColumnModel:
        column = column_slice.start
        if has_numbers[column] and is_incomplete[column]:
            missing_design = design[missing_mask[:, column]]
            observed_gram = gram - missing_design.T @ missing_design
            score_weights[column] = _fit_ridges(observed_gram, [basis.term_slices[column]], basis.is_knot_term)[0]
        with threadpool_limits(1, "openmp"):  # this limit is per thread
            return _fit_column_model(basis, design, score_weights[column], column, cells[:, column])

    # The logistic regressions do not need to converge fully.
    with limit_blas_threads(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if len(complete_columns):
            term_slices = [basis.term_slices[column] for column in complete_columns]
            score_weights[complete_columns] = _fit_ridges(gram, term_slices, basis.is_knot_term)
        return Workers().map(fit_column, split_range(column_count, 1), "column")


def _fit_column_model(
    basis: SplineBasis, design: Floats, score_weights: Floats, column: int, cells: Floats
) -> ColumnModel:
    """Fit the class weights and the residuals of `column`, whose `score_weights` are already fitted."""
    encoding = basis.encoding.column_encodings[column]
    is_predictor = np.ones(design.shape[1], bool)
    is_predictor[basis.term_slices[column]] = False
    class_weights = np.zeros((encoding.class_count, design.shape[1]))
    classes = encoding.classify_cells(cells)
    if encoding.class_count and len(np.unique(classes)) > 1:
        is_knot_term = basis.is_knot_term[is_predictor]
        class_weights[:, is_predictor] = _fit_logistic_regression(design[:, is_predictor], classes, is_knot_term)
    is_observed = ~np.isnan(cells)
    if isinstance(encoding, CategoricalEncoding) or not is_observed.any():
        return ColumnModel(class_weights, score_weights, np.zeros(0), np.zeros((1, _RESIDUAL_QUANTILE_COUNT)))
    predictions = (design @ score_weights)[is_observed]
    targets = design[is_observed, _get_z_score_term(basis.term_slices[column])]
    bin_edges, residuals = _bin_residuals(predictions, targets - predictions)
    return ColumnModel(class_weights, score_weights, bin_edges, residuals)


def _bin_residuals(predictions: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    """Return the edges of equally populated bins of `predictions`, and the quantiles of each bin's `residuals`."""
    bin_count = int(np.clip(len(predictions) // _MIN_BIN_ROWS, 1, _MAX_BINS))
    bins = np.array_split(np.argsort(predictions, kind="stable"), bin_count)
    levels = (np.arange(_RESIDUAL_QUANTILE_COUNT) + 0.5) / _RESIDUAL_QUANTILE_COUNT
    quantiles = np.array([np.quantile(residuals[rows], levels) for rows in bins])
    # A mean that is not significantly different from 0 would only add noise to the regression.
    means = quantiles.mean(1, keepdims=True)
    threshold = _SIGNIFICANT_STANDARD_ERRORS * residuals.std() / len(bins[-1]) ** 0.5
    quantiles -= means * (np.abs(means) < threshold)
    return predictions[[rows[0] for rows in bins[1:]]], quantiles


def _fit_ridges(gram: Floats, term_slices: list[slice], is_knot_term: Bools) -> Floats:
    """Return, for each of `term_slices`, the weights that predict its z-score from all terms outside the slice.

    Generalized cross-validation selects each regression's penalties. All regressions share one inverse per penalty.
    """
    term_count = len(gram)
    row_count = gram[0, 0]  # term 0 is the intercept, which is not penalized
    best_weights = np.zeros((len(term_slices), term_count))
    best_errors = np.full(len(term_slices), np.inf)
    for linear_penalty, knot_penalty in _PENALTY_PAIRS:
        penalties = np.where(is_knot_term, knot_penalty, linear_penalty)
        penalties[0] = 0
        inverse = np.linalg.inv(gram + np.diag(penalties))
        for index, terms in enumerate(term_slices):
            # Removing `terms` subtracts `inverse[:, terms] @ downdate` from the inverse.
            downdate = np.linalg.solve(inverse[terms, terms], inverse[terms])
            inverse_diagonal = inverse.diagonal() - (inverse[terms] * downdate).sum(0)
            target = _get_z_score_term(terms)
            weights = -downdate[target - terms.start]
            weights[terms] = 0
            model_freedom = term_count - len(downdate) - penalties @ inverse_diagonal
            residual_freedom = max(row_count - _FREEDOM_INFLATION * model_freedom, _MIN_RESIDUAL_FREEDOM)
            squared_error = max(gram[target, target] - weights @ gram[target] - penalties @ weights**2, 0)
            validation_error = squared_error / residual_freedom**2
            if validation_error < best_errors[index]:
                best_weights[index] = weights
                best_errors[index] = validation_error
    return best_weights


def _fit_logistic_regression(design: Floats, classes: Ints, is_knot_term: Bools) -> Floats:
    """Return the weights of each class's logit, with shape (classes, terms). Term 0 is the intercept."""
    from sklearn.linear_model import LogisticRegression

    scales = np.where(is_knot_term, _LOGISTIC_KNOT_SCALE, 1)
    centers = design.mean(0)
    model = LogisticRegression(max_iter=200, tol=3e-4).fit((design - centers) * scales, classes)
    weights = model.coef_ * scales
    weights[:, 0] = model.intercept_ - weights[:, 1:] @ centers[1:]
    is_binary = len(weights) == 1
    return np.vstack([0 * weights, weights]) if is_binary else np.asarray(weights)
