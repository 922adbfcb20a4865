"""Saved and dumped tree models have the predictions and values of the original model."""

import json
import subprocess
import sys

import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import (
    create_catboost,
    create_lightgbm,
    create_xgboost,
    discretize_target,
    generate_mixed_data,
    generate_numeric_data,
)

from whyso import Explainer, WhysoError
from whyso.trees import read, read_xgboost_dump

X, Y = generate_numeric_data()
# Explains the model files in its arguments, with the boosting libraries made unimportable.
SCRIPT_WITHOUT_LIBRARIES = """
import sys

sys.modules.update(xgboost=None, lightgbm=None)

import numpy as np
import pandas as pd

import whyso

rows = pd.read_pickle("rows.pickle")
values = [whyso.Explainer(path).attribute(rows).values for path in sys.argv[1:]]
np.save("values.npy", values)
"""


def test_xgboost_and_lightgbm_files_are_read_without_their_libraries(tmp_path):
    frame, y = generate_mixed_data()
    frame.to_pickle(tmp_path / "rows.pickle")
    xgboost_model = create_xgboost(enable_categorical=True).fit(frame, y)
    xgboost_model.save_model(tmp_path / "a.json")
    xgboost_model.save_model(tmp_path / "b.ubj")
    lightgbm_model = create_lightgbm().fit(frame, y)
    lightgbm_model.booster_.save_model(tmp_path / "c.txt")
    (tmp_path / "d.json").write_text(json.dumps(lightgbm_model.booster_.dump_model()))
    models = {"a.json": xgboost_model, "b.ubj": xgboost_model, "c.txt": lightgbm_model, "d.json": lightgbm_model}

    subprocess.run([sys.executable, "-c", SCRIPT_WITHOUT_LIBRARIES, *models], cwd=tmp_path, check=True)

    expected = [Explainer(model).attribute(frame).values for model in models.values()]
    assert_allclose(np.load(tmp_path / "values.npy"), expected, atol=1e-12)


def test_xgboost_dump_with_base_matches_predict():
    class_count = 3
    model = create_xgboost("Classifier", base_score=0.5).fit(X, discretize_target(Y, class_count))
    dump = model.get_booster().get_dump(dump_format="json", with_stats=True)

    trees = read_xgboost_dump(dump, base=[0.5] * class_count)

    assert trees.tree_outputs.tolist() == [0, 1, 2] * model.n_estimators
    assert_allclose(trees.predict(X), model.predict(X, output_margin=True), atol=1e-5)


def test_xgboost_dump_without_covers_requires_background():
    model = create_xgboost(base_score=0).fit(X, Y)
    dump = model.get_booster().get_dump(dump_format="json", with_stats=False)
    trees = read_xgboost_dump(dump)
    rows = X[5:8]
    background = X[:5]
    explainer = Explainer(trees, background)

    expected_values = oracles.compute_interventional(model.predict, rows, background)
    expected_interactions = oracles.compute_interventional(
        model.predict, rows, background, oracles.compute_interactions
    )
    assert_allclose(explainer.attribute(rows).values, expected_values, atol=3e-6)
    assert_allclose(explainer.interactions(rows).to_dense(), expected_interactions, atol=3e-6)
    explainer.attribute(rows, "saabas").check_additivity()
    with pytest.raises(WhysoError, match="no node covers"):
        Explainer(trees).attribute(rows)


@pytest.mark.parametrize("footer", ["\nfeature importances:\nColumn_0=8\n\npandas_categorical:null\n", ""])
def test_lightgbm_file_without_end_marker_is_read_unless_truncated(tmp_path, footer):
    model = create_lightgbm().fit(X, Y)
    text, _, _ = model.booster_.model_to_string().partition("end of trees")
    text = text.replace("version=v4", "version=v2")
    path = tmp_path / "model.txt"

    path.write_text(text + footer)
    assert_allclose(read(path).predict(X)[:, 0], model.predict(X))

    path.write_text(text[:-40])
    with pytest.raises(WhysoError, match="cut short"):
        read(path)


@pytest.mark.parametrize("file_format", ["cbm", "json"])
def test_catboost_file_matches_predict_with_scale_and_unknown_categories(tmp_path, file_format):
    frame, y = generate_mixed_data(categorical_dtype=object)
    model = create_catboost(cat_features=["town", "job"]).fit(frame, y)
    model.set_scale_and_bias(2.5, -7.0)
    path = tmp_path / "model"
    model.save_model(str(path), format=file_format)
    frame.loc[:3, "town"] = "elsewhere"

    assert_allclose(read(path).predict(frame)[:, 0], model.predict(frame), atol=1e-6)


@pytest.mark.parametrize("grow_policy", ["SymmetricTree", "Depthwise", "Lossguide"])
def test_catboost_file_with_numeric_features_is_read_without_library(tmp_path, monkeypatch, grow_policy):
    x, y = generate_numeric_data(missing_value=np.nan)
    frame = pd.DataFrame(x).add_prefix("é")
    options = {"grow_policy": grow_policy, "nan_mode": "Max"}
    regressor = create_catboost(**options).fit(frame, y)
    regressor.set_scale_and_bias(2.5, -7.0)
    labels = np.array(["a", "b", "c"])[discretize_target(y, 3)]
    classifier = create_catboost("Classifier", **options).fit(frame, labels)

    for model in (regressor, classifier):
        for file_format in ("cbm", "json"):
            model.save_model(str(tmp_path / file_format), format=file_format)
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "catboost", None)
            cbm_result = Explainer(tmp_path / "cbm").attribute(frame)
            json_result = Explainer(tmp_path / "json").attribute(frame)

        expected_outputs = model.predict(frame, prediction_type="RawFormulaVal").reshape(len(frame), -1)
        assert_allclose(cbm_result.prediction, expected_outputs, atol=1e-9)
        assert_allclose(cbm_result.values, json_result.values, atol=1e-9)
        if model is classifier:
            assert cbm_result.outputs == ["a", "b", "c"]


def test_catboost_file_omits_classes_without_training_rows(tmp_path):
    labels = np.array([0, 1, 3])[discretize_target(Y, 3)]
    model = create_catboost("Classifier", classes_count=5, loss_function="MultiClass").fit(X, labels)
    expected_labels = model.predict(X[:20]).ravel().tolist()
    path = tmp_path / "model"

    for file_format in ("cbm", "json"):
        model.save_model(str(path), format=file_format)
        explainer = Explainer(path)
        assert explainer.attribute(X[:1]).outputs == ["0", "1", "3"]
        assert [reason.prediction for reason in explainer.reason_each(X[:20])] == expected_labels


@pytest.mark.parametrize("grow_policy", ["SymmetricTree", "Depthwise"])
@pytest.mark.parametrize(
    "simple_ctr",
    [["Borders:TargetBorderCount=1", "Borders:TargetBorderCount=5"], ["BinarizedTargetMeanValue:TargetBorderCount=3"]],
)
def test_catboost_statistics_missing_from_json_are_read_from_binary_format(tmp_path, simple_ctr, grow_policy):
    frame, y = generate_mixed_data(categorical_dtype=object)
    options = {"max_ctr_complexity": 1, "simple_ctr": simple_ctr, "grow_policy": grow_policy, "iterations": 20}
    model = create_catboost(cat_features=["town", "job"], **options).fit(frame, y)
    expected = model.predict(frame)

    assert_allclose(read(model).predict(frame)[:, 0], expected, atol=1e-9)

    json_path = tmp_path / "model.json"
    model.save_model(str(json_path), format="json")
    with pytest.raises(WhysoError, match="format='cbm'"):
        read(json_path)

    if grow_policy == "SymmetricTree":  # reading this file starts a subprocess, which is slow
        cbm_path = tmp_path / "model.cbm"
        model.save_model(str(cbm_path))
        assert_allclose(read(cbm_path).predict(frame)[:, 0], expected, atol=1e-9)
