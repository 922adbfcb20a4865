"""ONNX models as sessions, paths and protocol buffers. `make test-frameworks` installs ONNX Runtime."""

import pickle
import subprocess
import sys

import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from tanh_network import BACKGROUND, HIDDEN_WEIGHTS, OUTPUT_WEIGHTS, ROWS, compute_shapley_values

import whyso
from whyso import Explainer, WhysoError, frameworks

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def build_model(batch_size="N", outputs="float[N, 3] scores", input_type="float"):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        network ({input_type}[{batch_size}, 4] rows) => ({outputs}) {{
            features = Cast<to = 1>(rows)
            inputs = MatMul(features, hidden_weights)
            hidden = Tanh(inputs)
            scores = MatMul(hidden, output_weights)
        }}
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(HIDDEN_WEIGHTS, "hidden_weights"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(OUTPUT_WEIGHTS, "output_weights"))
    return model


@pytest.mark.parametrize("batch_size", ["N", 1, 5])
def test_session_path_and_proto_match_brute_force(batch_size, tmp_path):
    model = build_model(batch_size)
    path = tmp_path / "network.onnx"
    onnx.save(model, path)
    for source in (model, path, str(path), onnxruntime.InferenceSession(path)):
        result = Explainer(source, BACKGROUND.astype(float)).attribute(ROWS.astype(float))
        assert_allclose(result.values, compute_shapley_values(), atol=1e-5)


def test_explainer_of_a_path_is_pickled(tmp_path):
    onnx.save(build_model(), tmp_path / "network.onnx")
    explainer = pickle.loads(pickle.dumps(Explainer(tmp_path / "network.onnx", BACKGROUND)))
    assert_allclose(explainer.attribute(ROWS).values, compute_shapley_values(), atol=1e-5)


def test_command_line_takes_a_path(tmp_path):
    onnx.save(build_model(), tmp_path / "network.onnx")
    pd.DataFrame(ROWS, columns=list("wxyz")).to_csv(tmp_path / "rows.csv", index=False)
    pd.DataFrame(BACKGROUND, columns=list("wxyz")).to_csv(tmp_path / "background.csv", index=False)
    arguments = ["attribute", "network.onnx", "rows.csv", "--background", "background.csv", "--out", "values.json"]
    subprocess.run([sys.executable, "-m", "whyso", *arguments], cwd=tmp_path, check=True)
    assert_allclose(whyso.load(tmp_path / "values.json").values, compute_shapley_values(), atol=1e-5)


def test_one_of_several_outputs_must_be_selected():
    model = build_model(outputs="float[N, 3] scores, float[N, 5] hidden")
    with pytest.raises(WhysoError, match=r"'scores', 'hidden'.*output=name"):
        Explainer(model, BACKGROUND)
    with pytest.raises(WhysoError, match="'logits'"):
        frameworks.Onnx(model, output="logits")
    result = Explainer(frameworks.Onnx(model, output="hidden"), BACKGROUND).attribute(ROWS)
    assert_allclose(result.values, compute_shapley_values(lambda rows: np.tanh(rows @ HIDDEN_WEIGHTS)), atol=1e-5)


def test_converted_pipeline_takes_columns_by_name_and_reports_classes():
    skl2onnx = pytest.importorskip("skl2onnx")
    table = pd.DataFrame({"age": np.float32([1, 2, 3, 4, 5, 6]), "city": list("ababab")})
    encoder = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, LogisticRegression()).fit(table, ["no"] * 3 + ["yes"] * 3)
    model = skl2onnx.to_onnx(pipeline, table)
    reordered = table[["city", "age"]]

    explainer = Explainer(model, reordered[:2])
    result = explainer.attribute(reordered[4:])
    expected = oracles.compute_interventional(pipeline.predict_proba, reordered[4:], reordered[:2])
    assert result.outputs == ["no", "yes"]
    assert_allclose(result.values, expected, atol=1e-5)
    contrast = explainer.contrast(reordered[5:])
    assert (contrast.prediction, contrast.outcome) == ("yes", "no")
    assert pipeline.predict(contrast.witness).tolist() == ["no"]

    renamed = table.rename(columns={"age": "years"})
    with pytest.raises(WhysoError, match=r"inputs 'age', 'city', but the data has 'years'"):
        Explainer(model, renamed).attribute(renamed)


@pytest.mark.parametrize(
    ("input_type", "rows", "method", "message"),
    [
        ("int64", ROWS, "auto", "fractional"),
        ("float", ROWS[:, :3], "auto", "failed on a batch of the shape"),
        ("float", (ROWS, ROWS), "auto", "number of arrays is 2"),
        ("float", ROWS, "gradient", "does not implement"),
    ],
)
def test_unsupported_request_is_rejected(input_type, rows, method, message):
    with pytest.raises(WhysoError, match=message):
        Explainer(build_model(input_type=input_type), rows).attribute(rows, method)


@pytest.mark.parametrize("name", ["absent.onnx", "damaged.onnx"])
def test_unreadable_file_is_rejected(name, tmp_path):
    (tmp_path / "damaged.onnx").write_bytes(b"not a model")
    with pytest.raises(WhysoError, match=f"Cannot load the ONNX model.*{name}"):
        Explainer(tmp_path / name, BACKGROUND)
