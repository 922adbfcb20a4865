"""The constant masker replaces absent cells by missing values or by constants."""

import numpy as np
from dependent_data import generate_mixed_frame
from numpy.testing import assert_allclose
from samples import create_xgboost

from whyso import Explainer, maskers


def test_tree_method_with_missing_values_matches_model_calls():
    frame = generate_mixed_frame()[:300]
    target = frame["size"] + 9 * (frame["kind"] == "b")
    model = create_xgboost(enable_categorical=True).fit(frame, target)

    actual = Explainer(model, masker=maskers.Constant()).attribute(frame[:5])
    expected = Explainer(model.predict, masker=maskers.Constant()).attribute(frame[:5])

    assert actual.semantics.method == "tree"
    assert actual.semantics.absence == "constant"
    assert_allclose(actual.values, expected.values, atol=1e-4)


def test_zero_constant_masks_numeric_groups_and_categorical_columns():
    def predict(rows):
        return 7.0 * (rows["kind"] == "b") + rows["size"] * rows["one"] + rows["twice"]

    frame = generate_mixed_frame()[:40]
    explainer = Explainer(predict, masker=maskers.Constant(0), groups={"sizes": ["size", "twice"]}, batch_size=25)
    attribution = explainer.attribute(frame, "leave-one-out")

    expected = np.column_stack([7 * (frame["kind"] == "b"), 3 * frame["size"], np.zeros(40), frame["size"]])
    assert_allclose(attribution.values[..., 0], expected)
