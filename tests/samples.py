"""Small data sets and models."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from scipy import sparse

MISSING_FRACTION = 0.2


def generate_numeric_data(row_count=300, column_count=4, missing_value=None, seed=0):
    """Return a numeric matrix and a regression target with interactions.

    If `missing_value` is not None, it replaces a random `MISSING_FRACTION` of the cells, which affects the target.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count))
    y = x[:, 0] * (1 + x[:, 1]) + np.sin(2 * x[:, 2]) * x[:, 3] + x[:, 4:].sum(axis=1) / 2
    if missing_value is not None:
        missing_mask = rng.random(x.shape) < MISSING_FRACTION
        x = np.where(missing_mask, missing_value, x)
        y = y + missing_mask @ np.linspace(-3, 3, column_count)
    return x, y


def discretize_target(y, class_count):
    """Bin a regression target into `class_count` classes of equal size."""
    quantile_levels = np.linspace(0, 1, class_count + 1)[1:-1]
    return np.digitize(y, np.quantile(y, quantile_levels))


def generate_mixed_data(row_count=400, categorical_dtype="category", town_count=5):
    """Return a data frame of numeric and categorical columns, and a regression target.

    The categorical columns, "town" and "job", have the dtype `categorical_dtype`. There are `town_count` towns.
    """
    rng = np.random.default_rng(2)
    town_codes = rng.integers(town_count, size=row_count)
    job_codes = rng.integers(3, size=row_count)
    ages = rng.integers(18, 80, row_count)
    salaries = rng.lognormal(size=row_count)
    # A careless parser reads the first as a number and the second as a missing value.
    job_names = np.array(["007", "NA", "cook"])
    frame = pd.DataFrame(
        {
            "age": ages,
            "town": pd.Series([f"town {code}" for code in town_codes]).astype(categorical_dtype),
            "pay": salaries,
            "job": pd.Series(job_names[job_codes]).astype(categorical_dtype),
        }
    )
    y = np.sin(town_codes * 2.0) * 3 + ages / 20 * (job_codes == 1) + np.log(salaries)
    return frame, y


def create_xgboost(estimator_type="Regressor", **options):
    """Return a small unfitted XGBoost estimator whose class name ends in `estimator_type`."""
    cls = getattr(xgboost, f"XGB{estimator_type}")
    defaults = {"n_estimators": 6, "max_depth": 4, "n_jobs": 1}
    return cls(**(defaults | options))


def create_lightgbm(estimator_type="Regressor", **options):
    """Return a small unfitted LightGBM estimator whose class name ends in `estimator_type`."""
    cls = getattr(lightgbm, f"LGBM{estimator_type}")
    defaults = {
        "n_estimators": 6,
        "num_leaves": 9,
        "verbose": -1,
        # These allow splits, including categorical ones, on small data sets.
        "min_child_samples": 5,
        "min_data_per_group": 2,
        "cat_smooth": 1,
        "max_cat_to_onehot": 2,
    }
    return cls(**(defaults | options))


def create_catboost(estimator_type="Regressor", **options):
    """Return a small unfitted CatBoost estimator whose class name ends in `estimator_type`."""
    cls = getattr(catboost, f"CatBoost{estimator_type}")
    defaults = {
        "iterations": 8,
        "depth": 4,
        "learning_rate": 0.4,
        "verbose": 0,
        "allow_writing_files": False,
        "thread_count": 1,
    }
    return cls(**(defaults | options))


def get_raw_output_function(model):
    """Return a function that computes the raw output of `model` with the model's library."""
    if hasattr(model, "steps"):
        return lambda rows: get_raw_output_function(model[-1])(model[:-1].transform(rows))
    library = type(model).__module__.split(".")[0]
    if library == "xgboost":
        return lambda rows: model.predict(rows, output_margin=True)
    if library == "lightgbm":
        # The raw score of a random forest is the sum of its trees, but its prediction is their mean.
        return lambda rows: model.predict(rows, raw_score=model.boosting_type != "rf")
    if library == "catboost":
        return lambda rows: model.predict(rows, prediction_type="RawFormulaVal")
    method_name = next(name for name in ("decision_function", "predict_proba", "predict") if hasattr(model, name))
    method = getattr(model, method_name)

    def predict_raw(rows):
        outputs = method(rows)
        if isinstance(outputs, list):
            outputs = np.hstack(outputs)
        has_log_link = getattr(model, "loss", None) == "poisson"
        return np.log(outputs) if has_log_link else outputs

    return predict_raw


def predict_nonlinear(rows):
    """A black-box model in which all columns interact. `rows` may be dense or sparse."""
    if sparse.issparse(rows):
        rows = rows.toarray()
    rows = np.asarray(rows, float)
    return np.sin(rows).prod(axis=1) + np.cos(rows.sum(axis=1)) * rows[:, 0]


class RecordingModel:
    """Wraps a prediction function and records the batches that it receives."""

    def __init__(self, function):
        self.function = function
        self.batches = []

    def __call__(self, batch):
        self.batches.append(batch)
        return self.function(batch)
