"""XGBoost's `DMatrix` and CatBoost's `Pool` as input and as background."""

import catboost
import numpy as np
import pandas as pd
import pytest
import xgboost
from labelled_data import FRAME, MATRIX, MULTIINDEX_FRAME, TARGET
from numpy.testing import assert_allclose
from samples import create_catboost, create_xgboost, generate_mixed_data, generate_numeric_data
from scipy import sparse

import whyso
from whyso import Explainer, WhysoError


def build_dmatrix_arguments():
    matrix_with_nan, _ = generate_numeric_data(missing_value=np.nan)
    wide_matrix, _ = generate_numeric_data(column_count=40)
    categorical_frame, _ = generate_mixed_data(300)
    category_codes = np.abs(MATRIX * 2) // 1
    return {
        "array": {"data": matrix_with_nan},
        "missing value": {"data": np.nan_to_num(matrix_with_nan, nan=-1), "missing": -1},
        "frame": {"data": FRAME},
        "multiindex": {"data": MULTIINDEX_FRAME},
        "sparse": {"data": sparse.csr_array(np.maximum(wide_matrix - 1.7, 0))},
        "categories": {"data": categorical_frame, "enable_categorical": True},
        "codes": {"data": category_codes, "feature_types": list("cqcq"), "enable_categorical": True},
    }


@pytest.mark.parametrize("case_name", build_dmatrix_arguments())
def test_dmatrix_values_match_xgboost_contributions(case_name):
    arguments = build_dmatrix_arguments()[case_name]
    matrix = xgboost.DMatrix(**arguments, label=TARGET)
    booster = xgboost.train({"max_depth": 3, "nthread": 1}, matrix, num_boost_round=5)

    expected = booster.predict(matrix, pred_contribs=True)[:, :-1]  # The last column is the base value.
    actual = Explainer(booster).attribute(matrix).values[:, :, 0]
    assert_allclose(actual, expected, atol=1e-5)

    explainer = Explainer(booster, matrix)
    row = matrix.slice([1])
    assert_allclose(explainer.attribute(row).base[0], booster.predict(matrix).mean(), atol=1e-5)
    assert explainer.contrast(row).found


def test_sparse_dmatrix_keeps_feature_names_in_saved_result(tmp_path):
    frame = pd.DataFrame(np.where(np.eye(20), 1.0, np.nan)).add_prefix("word ")
    model = create_xgboost().fit(frame, np.arange(20))
    reversed_matrix = xgboost.DMatrix(frame.iloc[:, ::-1])
    path = tmp_path / "values.json"

    Explainer(model).attribute(reversed_matrix).save(path)
    loaded = whyso.load(path)

    assert loaded.data.names == tuple(frame.columns[::-1])
    assert_allclose(loaded.prediction[:, 0], model.predict(frame), atol=1e-5)


def test_pool_is_matched_by_feature_names():
    model = create_catboost().fit(FRAME, TARGET)
    expected = model.get_feature_importance(catboost.Pool(FRAME[:9]), type="ShapValues")[:, :-1]

    reversed_pool = catboost.Pool(FRAME[list("dcba")][:9])
    attribution = Explainer(model).attribute(reversed_pool)
    assert attribution.players == list("dcba")
    assert_allclose(attribution.values[:, ::-1, 0], expected, atol=1e-9)

    unnamed_pool = catboost.Pool(MATRIX[:9])
    attribution = Explainer(model).attribute(unnamed_pool)
    assert_allclose(attribution.values[:, :, 0], expected, atol=1e-9)


def test_matrix_whose_cells_do_not_determine_prediction_is_rejected():
    model = create_xgboost().fit(MATRIX, TARGET)
    categorical_frame, _ = generate_mixed_data(categorical_dtype=object)
    quantized_pool = catboost.Pool(MATRIX, TARGET)
    quantized_pool.quantize()
    unsupported_matrices = [
        (xgboost.QuantileDMatrix(MATRIX), "stores bins"),
        (xgboost.DMatrix(MATRIX, base_margin=TARGET), "base_margin="),
        (catboost.Pool(MATRIX, TARGET, baseline=TARGET), "base_margin="),
        (catboost.Pool(categorical_frame, cat_features=["town", "job"]), "categorical"),
        (quantized_pool, "quantized"),
    ]
    for matrix, message in unsupported_matrices:
        with pytest.raises(WhysoError, match=message):
            Explainer(model).attribute(matrix)
