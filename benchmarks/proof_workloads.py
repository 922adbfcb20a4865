"""The classifiers whose reasons and contrasts are timed."""

from functools import partial

import pandas as pd
import workloads
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

DATASET_NAMES = ("cancer", "digits", "adult")
MODEL_NAMES = ("xgboost-4", "xgboost-6", "forest-6", "forest-full")
SKLEARN_LOADERS = {"cancer": datasets.load_breast_cancer, "digits": datasets.load_digits}
MODEL_CLASSES = {"xgboost": XGBClassifier, "forest": RandomForestClassifier}


def load_dataset(dataset_name):
    """Return a table of floats and its labels."""
    if dataset_name == "adult":
        return workloads.load_adult()
    matrix, labels = SKLEARN_LOADERS[dataset_name](return_X_y=True)
    return pd.DataFrame(matrix).add_prefix("x"), labels


def fit_model(dataset_name, model_name):
    """Return a classifier of 100 trees, its training table and labels, and a matrix of test rows."""
    table, labels = load_dataset(dataset_name)
    training_table, test_table, training_labels, _ = train_test_split(table, labels, test_size=0.3, random_state=0)
    model_type, depth = model_name.split("-")
    max_depth = None if depth == "full" else int(depth)
    model = MODEL_CLASSES[model_type](n_estimators=100, max_depth=max_depth, random_state=0, n_jobs=1)
    model.fit(training_table.to_numpy(), training_labels)
    return model, training_table, training_labels, test_table.to_numpy()


def load_model(dataset_name, model_name):
    """Return the cached result of `fit_model`."""
    cache_key = f"proof-{dataset_name}-{model_name}"
    return workloads.load_or_compute(cache_key, partial(fit_model, dataset_name, model_name))
