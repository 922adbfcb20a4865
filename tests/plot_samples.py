"""Data and models whose names contain mathtext and HTML, which plots and reports must show literally."""

import numpy as np
from samples import create_xgboost, generate_mixed_data

from whyso import Explainer

MATHTEXT = "$^$"  # Matplotlib raises an error if it parses this or MATHTEXT_COLUMN.
MATHTEXT_COLUMN = "$p^$"
MARKUP_CATEGORY = r"_$\no$ <b>&"
MARKUP_TEXT = f"a {MATHTEXT} <b>"


def generate_markup_data():
    """Return a frame with markup in a column name and in a category, and binary labels."""
    frame, target = generate_mixed_data()
    frame = frame.rename(columns={"pay": MATHTEXT_COLUMN})
    frame["job"] = frame["job"].cat.rename_categories({"cook": MARKUP_CATEGORY})
    frame.loc[::7, MATHTEXT_COLUMN] = np.nan
    return frame, target > np.median(target)


def detect_mathtext(inputs):
    """Return 0.9 for each text or document that contains `MATHTEXT`, and 0.1 for the others."""
    return [0.1 + 0.8 * (MATHTEXT in str(item)) for item in inputs]


FRAME, LABELS = generate_markup_data()
EXPLAINER = Explainer(create_xgboost("Classifier", enable_categorical=True).fit(FRAME, LABELS))
ATTRIBUTION = EXPLAINER.attribute(FRAME)
