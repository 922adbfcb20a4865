"""Data and models for the tests of streaming, concurrency and clusters."""

import numpy as np
import pandas as pd
from samples import create_xgboost, generate_mixed_data

from whyso import Explainer

FEATURES, Y = generate_mixed_data()
FEATURES = FEATURES.rename(columns={"pay": "net.pay"})  # Spark parses a dot as a field access
FEATURES.loc[::7, "net.pay"] = np.nan
CLASSIFIER = create_xgboost("Classifier", enable_categorical=True).fit(FEATURES, np.median(Y) < Y)

# The model reads neither extra column, and float64 cannot represent the keys.
KEYED_ROWS = FEATURES.assign(key=2**60 + np.arange(len(FEATURES)), note="unread")

WIDE_ROWS = pd.DataFrame(np.random.default_rng(0).integers(9, size=(30, 14))).add_prefix("x")
WIDE_ROWS["kind"] = ["a", "b"] * 15


def create_sampling_explainer():
    """Return an explainer for `WIDE_ROWS`, which has too many columns to enumerate within a small budget."""

    # A local function is pickled by value, so cluster workers need not import this module.
    def predict(rows):
        numeric_sums = rows.drop(columns="kind").to_numpy(float).sum(axis=1)
        return np.sin(numeric_sums / 9) + (rows["kind"] == "a").to_numpy(bool)

    return Explainer(predict, WIDE_ROWS[:3])
