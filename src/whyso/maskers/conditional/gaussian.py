"""Samples absent columns from a multivariate normal, given the present ones (Aas, Jullum and Løland, 2021).

If all columns are numeric, an unconditional sample is shifted to agree with the present columns (Matheron's rule). With
categories or missing cells, variables are sampled sequentially, each from its linear regression on the preceding ones.
For an indicator, that regression gives the probability of a 1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints, split_range
from whyso.core.blas import limit_blas_threads
from whyso.data.encoding import NumericEncoding
from whyso.maskers.conditional.base import ConditionalMasker, encode_training_data, find_unique_coalitions

_RIDGE = 1e-6  # keeps the covariance invertible with constant and collinear columns
_IMPUTATION_ITERATIONS = 20
_BATCH_MATRIX_CELLS = 1 << 21
_MIN_BATCH_SIZE = 64


@dataclass(frozen=True, eq=False, repr=False)
class Gaussian(ConditionalMasker):
    """Samples absent columns from a multivariate normal, given the present ones. Create one with `Gaussian.fit`.

    It suits columns that depend on each other linearly.

    Attributes
    ----------
    draws : int
        The number of samples that each coalition's value averages.
    mean : ndarray of shape (n_variables,)
        The mean of the variables: the standardized numbers, and indicators of categories and missing cells.
    covariance : ndarray of shape (n_variables, n_variables)
        Their covariance.

    Examples
    --------
    >>> import numpy as np
    >>> from whyso import maskers
    >>> X = np.linspace(0, 1, 50)[:, None] * [1, 2]
    >>> samples = maskers.Gaussian.fit(X, draws=10).sample([0.25, 0.0], present=[True, False])
    >>> samples.mean(axis=0).round(2).tolist()
    [0.25, 0.5]
    """

    mean: Floats
    covariance: Floats

    @classmethod
    def fit(cls, X: object, draws: int = 100, *, categorical: object = None, seed: int = 0) -> "Gaussian":
        """Estimate the mean and the covariance of the training rows.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The training rows, which may have numbers, categories and missing values.
        draws : int, default 100
            The number of samples that each coalition's value averages, at most 100,000.
        categorical : list of str or int, optional
            The numeric columns to treat as categories, in addition to those with at most 8 values.
        seed : int, default 0
            The seed of the samples.

        Returns
        -------
        Gaussian
            The fitted masker.

        Raises
        ------
        WhysoError
            If `X` has fewer than 2 rows, more than 2,000 columns or an infinite value, or `draws` is out of range.
        """
        encoding, cells = encode_training_data(X, categorical)
        mean, covariance = _estimate_moments(encoding.compute_variables(cells))
        return cls(encoding, draws, seed, mean, covariance)

    @cached_property
    def _variable_noise(self) -> Floats:
        """Of shape (variables, draws): uniform for an indicator, and standard normal for a number."""
        from scipy.special import ndtri

        uniform_samples = self._sample_uniform(len(self.mean))
        return np.where(self.encoding.is_indicator[:, None], uniform_samples, ndtri(uniform_samples))

    @cached_property
    def _category_noise(self) -> Floats:
        """Uniform samples of shape (draws, columns), which select among rare categories."""
        return self._sample_uniform(len(self.encoding.column_encodings), stream=1).T

    @cached_property
    def _unconditional_samples(self) -> Floats:
        return np.asarray(self.mean + (np.linalg.cholesky(self.covariance) @ self._variable_noise).T)

    @cached_property
    def _precision(self) -> Floats:
        return np.asarray(np.linalg.inv(self.covariance))

    @cached_property
    def _is_integer_column(self) -> list[bool]:
        return [
            isinstance(encoding, NumericEncoding) and not (encoding.grid % 1).any()
            for encoding in self.encoding.column_encodings
        ]

    def sample_cells(self, row: Floats, present: Bools, draws: Ints) -> Floats:
        """Return a conditional sample for each coalition in `present`. Integer columns take observed values."""
        encoding = self.encoding
        row_variables = encoding.compute_variables(row[None])[0]
        known_columns = present & encoding.find_encodable_cells(row)
        known = known_columns[:, encoding.variable_to_column] & ~np.isnan(row_variables)
        if encoding.is_indicator.any():
            variables = np.empty(known.shape)
            _, coalition_indices = find_unique_coalitions(present)
            order = np.argsort(coalition_indices)  # equal coalitions in one batch share a Cholesky factor
            batch_size = max(_MIN_BATCH_SIZE, _BATCH_MATRIX_CELLS // len(row_variables) ** 2)
            for batch in split_range(len(known), batch_size):
                inputs = order[batch]
                variables[inputs] = self._sample_sequentially(row_variables, known[inputs], draws[inputs])
        else:
            variables = self._sample_jointly(row_variables, known, draws)
        return encoding.decode_variables(variables, self._category_noise[draws], self._is_integer_column)

    def _sample_jointly(self, row_variables: Floats, known: Bools, draws: Ints) -> Floats:
        """Apply Matheron's rule, by solving for the known variables or the unknown ones, whichever are fewer."""
        samples = self._unconditional_samples[draws]
        residuals = np.where(known, row_variables - samples, 0.0)
        few_known = 2 * known.sum(1) <= len(row_variables)
        many_known = ~few_known
        coefficients = _solve_subsystems(self.covariance, residuals[few_known], known[few_known])
        samples[few_known] += coefficients @ self.covariance
        right_sides = residuals[many_known] @ self._precision
        samples[many_known] -= _solve_subsystems(self._precision, right_sides, ~known[many_known])
        return np.where(known, row_variables, samples)

    def _sample_sequentially(self, row_variables: Floats, known: Bools, draws: Ints) -> Floats:
        """Visit the known variables and then sample the others. Row k of a Cholesky factor is step k's regression."""
        masks, mask_indices = find_unique_coalitions(known)
        orders = np.argsort(~masks, axis=1, kind="stable")
        factors = np.linalg.cholesky(self.covariance[orders[:, :, None], orders[:, None]])
        inputs = np.arange(len(known))
        variables = np.empty(known.shape)
        innovations = np.empty(known.shape)
        has_class = np.zeros((len(known), len(self.encoding.column_encodings)), bool)
        for step, variable_indices in enumerate(orders[mask_indices].T):
            coefficients = factors[mask_indices, step, : step + 1]
            deviations = coefficients[:, step]
            means = self.mean[variable_indices] + np.einsum("ij,ij->i", coefficients[:, :step], innovations[:, :step])
            noise = self._variable_noise[variable_indices, draws]
            columns = self.encoding.variable_to_column[variable_indices]
            is_indicator = self.encoding.is_indicator[variable_indices]
            is_selected = is_indicator & (noise < means) & ~has_class[inputs, columns]
            samples = np.where(is_indicator, is_selected, means + deviations * noise)
            values = np.where(known[inputs, variable_indices], row_variables[variable_indices], samples)
            variables[inputs, variable_indices] = values
            innovations[:, step] = (values - means) / deviations
            has_class[inputs, columns] |= is_selected
        return variables


@limit_blas_threads()
def _estimate_moments(variables: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the covariance. Missing cells are imputed iteratively from the other variables, as in EM."""
    missing_mask = np.isnan(variables)
    imputed = np.where(missing_mask, 0, variables)
    residual_variances = np.ones(variables.shape[1])
    for _ in range(_IMPUTATION_ITERATIONS if missing_mask.any() else 1):
        mean = imputed.mean(0)
        centered = imputed - mean
        # An imputed cell is a conditional mean, so its conditional variance is added.
        added_variances = missing_mask.mean(0) * residual_variances + _RIDGE
        covariance = centered.T @ centered / len(imputed) + np.diag(added_variances)
        precision = np.linalg.inv(covariance)
        residual_variances = 1 / precision.diagonal()
        for variable in np.flatnonzero(missing_mask.any(0)):
            rows = missing_mask[:, variable]
            centered[rows, variable] -= centered[rows] @ precision[variable] * residual_variances[variable]
        imputed = centered + mean
    return mean, covariance


def _solve_subsystems(matrix: Floats, right_sides: Floats, masks: Bools) -> Floats:
    """Solve `matrix[mask][:, mask] @ solution[mask] = right_side[mask]` for each row. Other elements are 0."""
    solutions = np.zeros(right_sides.shape)
    sizes = masks.sum(1)
    for size in np.unique(sizes[sizes > 0]).tolist():
        equally_sized_rows = np.flatnonzero(sizes == size)
        for batch in split_range(len(equally_sized_rows), 1 + _BATCH_MATRIX_CELLS // size**2):
            rows = equally_sized_rows[batch]
            columns = np.nonzero(masks[rows])[1].reshape(-1, size)
            systems = matrix[columns[:, :, None], columns[:, None]]
            cells = rows[:, None], columns
            solutions[cells] = np.linalg.solve(systems, right_sides[cells][..., None])[..., 0]
    return solutions
