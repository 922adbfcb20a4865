"""Data sets with dependent columns, and the closed-form conditional Shapley values of the Gaussian one."""

import numpy as np
import oracles
import pandas as pd
from sklearn.linear_model import LinearRegression

COVARIANCE = 0.8 ** abs(np.arange(4) - np.arange(4)[:, None])
WEIGHTS = np.array([2.0, 0, -1, 1])
X = np.random.default_rng(0).multivariate_normal(np.zeros(4), COVARIANCE, 3000)
LINEAR_MODEL = LinearRegression().fit(X, X @ WEIGHTS)


def generate_mixed_frame(row_count=1500):
    """Return a frame in which `kind` determines the range of `size`, and whether `dose` is missing.

    The last two columns are redundant: `twice` is a multiple of `size`, and `one` is constant.
    """
    rng = np.random.default_rng(1)
    codes = rng.choice(3, row_count, p=[0.5, 0.3, 0.2])
    size = 10 * codes + rng.integers(0, 6, row_count)
    dose = np.where(codes == 0, np.nan, rng.normal(5, 1, row_count))
    categories = pd.Categorical(np.array(["a", "b", "c"])[codes])
    return pd.DataFrame({"kind": categories, "size": size, "dose": dose, "twice": 2.0 * size, "one": 1.0})


def compute_conditional_shapley_values(row):
    """Return the conditional Shapley values of `LINEAR_MODEL` for one row of `X`."""
    coalition_values = []
    for coalition in oracles.enumerate_coalitions(4):
        coalition_covariance = COVARIANCE[np.ix_(coalition, coalition)]
        coefficients = np.linalg.solve(coalition_covariance, COVARIANCE[coalition] @ WEIGHTS)
        coalition_values.append([row[coalition] @ coefficients])
    return oracles.compute_values(np.array(coalition_values))[:, 0]


def compute_relative_error(attribution, rows):
    """Return the mean squared error against the conditional values, divided by that of the interventional values."""
    expected = np.array([compute_conditional_shapley_values(row) for row in rows])
    error = np.mean((attribution.values[..., 0] - expected) ** 2)
    interventional_error = np.mean((rows * WEIGHTS - expected) ** 2)
    return error / interventional_error
