"""Values match the external models and reference values in ../shared."""

import json
import runpy
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from whyso import Explainer
from whyso.trees import read, read_xgboost_dump

CASES_REQUIRING_BACKGROUND = {"xgb_gblinear", "lgb_linear_tree", "sk_gb_init_linear", "sk_calibrated"}


@pytest.mark.parametrize("library_prefix", ["xgb", "lgb", "cat", "sk"])
def test_edge_case_models_match_reference_values(shared, library_prefix):
    reference = runpy.run_path(str(shared / "cases" / "tree_models.py"))
    cases = {name: create_case for name, create_case in reference["CASES"].items() if name.startswith(library_prefix)}
    assert len(cases) > 5

    for name, create_case in cases.items():
        with warnings.catch_warnings(action="ignore"):
            model, rows, background, predict = create_case()
            result = Explainer(model, background).attribute(rows)
        expected_values, expected_base = reference["interventional"](predict, rows, background)
        assert_allclose(result.values, expected_values, atol=1e-5, err_msg=name)
        assert_allclose(result.base[0], expected_base, atol=1e-5, err_msg=name)

        if name not in CASES_REQUIRING_BACKGROUND:
            result = Explainer(model).attribute(rows)
            residual = reference["additivity_gap"](predict, rows, result.values, result.base)
            assert_allclose(residual, 0, atol=1e-5, err_msg=name)


def test_model_dumps_match_recorded_shap_values(shared):
    document = json.loads((shared / "data" / "tree_dumps_with_shap_values.json").read_text())
    cases = {name: case for name, case in document.items() if isinstance(case, dict) and "model" in case}
    assert len(cases) == 8

    for name, case in cases.items():
        if name.startswith("xgboost"):
            model = read_xgboost_dump(case["model"], case["model_base"], case.get("tree_weights"))
        else:
            model = read(case["model"])
        rows = np.array(case["samples"], float)

        result = Explainer(model).interactions(rows)
        actual_arrays = {"values": result.total, "prediction": result.prediction, "interactions": result.to_dense()}
        if case.get("base_margin"):
            base_margin = np.reshape(case["base_margin"], (len(rows), -1))
            actual_arrays["base_margin_prediction"] = model.predict(rows, base_margin)

        for key, actual in actual_arrays.items():
            if case.get(key) is not None:
                expected = np.reshape(case[key], actual.shape)
                assert_allclose(actual, expected, atol=1e-5, err_msg=f"{name} {key}")
