"""Conditional values: their error against the closed form for Gaussian data, and their time on NHANES."""

import math
from functools import partial

import harness
import numpy as np
import pandas as pd
import workloads

import whyso
from whyso import maskers, surrogates

TEST_ROW_COUNT = 10
MASKER_CLASSES = {
    "Gaussian": maskers.Gaussian,
    "Gibbs": maskers.Gibbs,
    "GAN": maskers.GAN,
    "nearest rows": maskers.Nearest,
}
SURROGATE_CLASSES = {
    "missing-value proxy": surrogates.MissingProxy,
    "tree proxy": surrogates.TreeProxy,
    "neighbours": surrogates.Neighbours,
}
CONDITIONAL_METHODS = ("Gaussian", "Gibbs", "GAN", "missing-value proxy", "nearest rows")
TIMING_ONLY_METHODS = ("tree proxy", "neighbours")


def fit_explainer(method, model, training_rows):
    """Fit the masker or surrogate that `method` names, and return an explainer that uses it."""
    if method in MASKER_CLASSES:
        return whyso.Explainer(model, masker=MASKER_CLASSES[method].fit(training_rows))
    return whyso.Explainer(SURROGATE_CLASSES[method].fit(model, training_rows))


def generate_distributions(generator):
    """Return a covariance matrix and a number of training rows for each title."""
    loadings = generator.normal(size=(10, 3))
    indices = np.arange(8)
    index_distances = abs(indices - indices[:, None])
    return {
        "5 columns, all 0.8, 2,000 rows": (0.8 + 0.2 * np.eye(5), 2000),
        "6 columns, all 0.5, 5,000 rows": (0.5 + 0.5 * np.eye(6), 5000),
        "8 columns in a chain of 0.9, 5,000 rows": (0.9**index_distances, 5000),
        "10 columns of 3 factors, 5,000 rows": (loadings @ loadings.T + np.eye(10), 5000),
    }


def compute_conditional_values(weights, covariance, rows):
    """Return the exact conditional Shapley values of a linear model of zero-mean Gaussian columns."""
    column_count = len(weights)
    values = np.zeros(rows.shape)
    for bitmask in range(1, 1 << column_count):
        is_present = ((bitmask >> np.arange(column_count)) & 1).astype(bool)
        present_covariance = covariance[np.ix_(is_present, is_present)]
        coefficients = np.linalg.solve(present_covariance, covariance[is_present] @ weights)
        conditional_means = rows[:, is_present] @ coefficients

        size = is_present.sum()
        coalition_count = math.comb(column_count, size)
        present_weight = 1 / (size * coalition_count)
        absent_weight = 1 / (max(column_count - size, 1) * coalition_count)
        values += conditional_means[:, None] * np.where(is_present, present_weight, -absent_weight)
    return values


def predict_linear(weights, rows):
    return rows @ weights


def report_errors(methods):
    """Print each method's squared error, relative to that of assuming independent columns."""
    generator = np.random.default_rng(0)
    table_rows = []
    for title, (covariance, training_row_count) in generate_distributions(generator).items():
        column_count = len(covariance)
        matrix = generator.multivariate_normal(np.zeros(column_count), covariance, training_row_count + TEST_ROW_COUNT)
        weights = generator.normal(size=column_count)
        test_rows, training_rows = np.split(matrix, [TEST_ROW_COUNT])
        true_values = compute_conditional_values(weights, covariance, test_rows)
        independence_error = np.mean((test_rows * weights - true_values) ** 2)
        cells = [title]
        for method in methods:
            explainer = fit_explainer(method, partial(predict_linear, weights), training_rows)
            values = explainer.attribute(test_rows).values[..., 0]
            error = np.mean((values - true_values) ** 2)
            cells.append(f"{error / independence_error:.3f}")
        table_rows.append(cells)
    harness.print_table(["share of the error of ignoring dependence", *methods], table_rows)


def report_times(methods):
    """Print the time to fit each method, and its time per row."""
    import xgboost

    if not workloads.select_available(["nhanes"]):
        return
    table = pd.read_csv(workloads.DATA_DIRECTORY / "nhanes_X.csv", index_col=0)
    target = pd.read_csv(workloads.DATA_DIRECTORY / "nhanes_y.csv")["y"]
    model = xgboost.XGBRegressor(objective="survival:cox", max_depth=4, learning_rate=0.1).fit(table, target)
    table_rows = []
    for method in (*methods, *TIMING_ONLY_METHODS):
        explainer, fit_seconds = harness.time_call(fit_explainer, method, model, table)
        row_count = 100 if method in SURROGATE_CLASSES else 4
        rows = table[:row_count]
        explainer.attribute(rows[:1])
        seconds = harness.measure_median_time(partial(explainer.attribute, rows))
        table_rows.append([method, f"{fit_seconds:.1f} s", f"{1e3 * seconds / row_count:,.2f} ms"])
    harness.print_table(["NHANES", "to fit", "a row"], table_rows)


PARTS = {"errors": report_errors, "times": report_times}


def main():
    parser = harness.create_parser(__doc__, PARTS)
    parser.add_argument("--methods", nargs="+", choices=CONDITIONAL_METHODS, default=CONDITIONAL_METHODS)
    options = parser.parse_args()
    harness.limit_threads(1)
    for part in options.parts:
        PARTS[part](options.methods)


if __name__ == "__main__":
    main()
