"""Correlated columns whose names encode a signal, as `groups="BY_SIGNAL"` expects, and two fitted models."""

import numpy as np
import pandas as pd
from samples import create_xgboost
from sklearn.linear_model import LinearRegression

COLUMN_NAMES = ["FTR_1.Glucose.last", "FTR_2.Glucose.mean", "BP.max", "Age"]


def generate_correlated_frame():
    """Return 400 rows of correlated Gaussian columns."""
    rng = np.random.default_rng(0)
    independent_values = rng.normal(size=(400, 4))
    mixing_matrix = rng.normal(size=(4, 4))
    return pd.DataFrame(independent_values @ mixing_matrix, columns=COLUMN_NAMES)


FRAME = generate_correlated_frame()
TARGET = FRAME @ [1, 2, -1, 0.5]
LINEAR_MODEL = LinearRegression().fit(FRAME, TARGET)
TREE_MODEL = create_xgboost().fit(FRAME, TARGET)
