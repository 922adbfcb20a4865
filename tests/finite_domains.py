"""Data sets with a small finite domain, and a brute-force oracle for proofs on such a domain."""

import itertools
import operator

import numpy as np
import pandas as pd
from samples import discretize_target
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

ROW_COUNT = 300
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def generate_discrete_data(seed, class_count, has_missing=False, has_categories=False):
    """Return a frame with columns "a" to "e", a target, and a mapping from each column to its domain.

    Any threshold between the values of a column leaves a value of its domain on each side. The target is numeric if
    `class_count` is 0. `has_missing` adds NaN to "a" and "b", and `has_categories` makes "e" categorical.
    """
    domains = {"a": [0.0, 1.0, 2.0], "b": [0.0, 1.0], "c": [0.0, 1.0, 2.0], "d": [0.0, 1.0], "e": [0.0, 1.0]}
    if has_missing:
        domains["a"].append(np.nan)
        domains["b"].append(np.nan)
    if has_categories:
        domains["e"] = ["p", "q", "r", "s"]

    rng = np.random.default_rng(seed)
    columns = {}
    for name, domain in domains.items():
        columns[name] = [domain[index] for index in rng.integers(len(domain), size=ROW_COUNT)]
    frame = pd.DataFrame(columns)

    projections = factorize_columns(frame) @ rng.normal(size=(len(domains), 3))
    y = np.sin(projections).sum(axis=1) + rng.normal(size=ROW_COUNT) / 3
    if class_count:
        y = discretize_target(y, class_count)
    if has_categories:
        frame = frame.astype({"e": "category"})
    return frame, y, domains


def create_forest(**options):
    return RandomForestClassifier(n_estimators=4, random_state=0, **options)


def create_pipeline(encoder, numeric_transformer, estimator, **transformer_options):
    """Return a pipeline that applies `encoder` to column "e" and `numeric_transformer` to the other columns."""
    preprocessor = make_column_transformer((encoder, ["e"]), remainder=numeric_transformer, **transformer_options)
    return make_pipeline(preprocessor, estimator)


def factorize_columns(frame):
    """Return an integer matrix in which equal cells of a column, including missing ones, have equal codes."""
    return np.column_stack([pd.factorize(frame[name])[0] for name in frame])


def enumerate_inputs(domains):
    """Return the Cartesian product of the columns' domains as a frame."""
    return pd.DataFrame(itertools.product(*domains.values()), columns=list(domains))


def evaluate_condition(condition, column):
    """Return the mask of the cells of `column` that satisfy `condition`."""
    if condition.operator in COMPARISONS:
        operand = column.astype(object) if column.dtype == "category" else column
        is_satisfied = COMPARISONS[condition.operator](operand, condition.threshold)
    elif condition.operator == "in":
        is_satisfied = column.isin(condition.threshold)
    elif condition.operator == "not in":
        is_satisfied = ~column.isin(condition.threshold)
    else:
        assert condition.operator in ("present", "missing")
        is_satisfied = condition.operator == "present"
    return np.where(column.isna(), condition.or_missing, is_satisfied)


class InputGrid:
    """Every input of a finite domain, with the model's prediction for it."""

    def __init__(self, model, domains, training_frame):
        categorical_dtypes = {name: dtype for name, dtype in training_frame.dtypes.items() if dtype == "category"}
        frame = enumerate_inputs(domains)
        self.model = model
        self.frame = frame.astype(categorical_dtypes)
        self.predictions = np.ravel(model.predict(self.frame))
        self.codes = factorize_columns(frame)

    def __len__(self):
        return len(self.frame)

    def get_row(self, index):
        return self.frame[index : index + 1]

    def compare_cells(self, index):
        """Return the mask of the columns in which each input differs from input `index`."""
        return self.codes != self.codes[index]

    def find_differences(self, index, interval=None):
        """Return the rows of `compare_cells(index)` for the inputs that have another prediction.

        For a regressor, those are the inputs whose prediction is outside `interval`.
        """
        if interval:
            is_counterexample = (self.predictions < interval.low) | (self.predictions > interval.high)
        else:
            is_counterexample = self.predictions != self.predictions[index]
        return self.compare_cells(index)[is_counterexample]

    def match_conditions(self, conditions):
        """Return the mask of the inputs that satisfy all `conditions`."""
        is_match = np.ones(len(self), bool)
        for condition in conditions:
            is_match &= evaluate_condition(condition, self.frame[condition.name])
        return is_match


def is_sufficient(kept, differences):
    """Return whether every input with another prediction differs in at least one column of the mask `kept`."""
    return bool((differences & kept).any(axis=1).all())


def enumerate_minimal_reasons(differences):
    """Return the set of the subset-minimal sufficient column masks, as tuples."""
    unique_differences = np.unique(differences, axis=0)
    masks = itertools.product((False, True), repeat=differences.shape[1])
    sufficient_masks = {mask for mask in masks if is_sufficient(np.array(mask), unique_differences)}

    def is_minimal(mask):
        reduced_masks = [(*mask[:column], False, *mask[column + 1 :]) for column in np.flatnonzero(mask)]
        return sufficient_masks.isdisjoint(reduced_masks)

    return set(filter(is_minimal, sufficient_masks))
