"""Keras 3 models. `make test-frameworks` installs Keras, and runs these tests with each backend."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tanh_network import BACKGROUND, HIDDEN_WEIGHTS, OUTPUT_WEIGHTS, ROWS, compute_path_values, compute_shapley_values

from whyso import Explainer, WhysoError

keras = pytest.importorskip("keras", minversion="3")


def build_model(inputs=None):
    """Return the reference network, with dropout that inference must disable. Several `inputs` are concatenated."""
    if inputs is None:
        inputs = features = keras.Input((4,))
    else:
        features = keras.layers.Concatenate()(list(inputs.values() if isinstance(inputs, dict) else inputs))
    hidden = keras.layers.Dense(5, "tanh", use_bias=False)(features)
    outputs = keras.layers.Dense(3, use_bias=False)(keras.layers.Dropout(0.5)(hidden))
    model = keras.Model(inputs, outputs)
    model.set_weights([HIDDEN_WEIGHTS, OUTPUT_WEIGHTS])
    return model


@pytest.mark.parametrize("convert", [np.asarray, lambda rows: pd.DataFrame(rows.astype(float), columns=list("wxyz"))])
def test_values_match_the_references(convert):
    explainer = Explainer(build_model(), convert(BACKGROUND))
    assert_allclose(explainer.attribute(convert(ROWS)).values, compute_shapley_values(), atol=1e-5)
    result = explainer.attribute(convert(ROWS), "gradient", budget=4000)
    assert_allclose(result.values, compute_path_values(), atol=2e-3)


@pytest.mark.parametrize("pack", [list, tuple, lambda arrays: dict(zip("za", arrays))], ids=["list", "tuple", "dict"])
def test_several_inputs(pack):
    model = build_model(pack([keras.Input((2,), name="z"), keras.Input((2,), name="a")]))
    explainer = Explainer(model, pack(np.hsplit(BACKGROUND, 2)))
    rows = pack(np.hsplit(ROWS, 2))
    assert_allclose(explainer.attribute(rows).values, compute_shapley_values(), atol=1e-5)
    assert_allclose(explainer.attribute(rows, "gradient", budget=4000).values, compute_path_values(), atol=2e-3)


def test_output_function_and_new_weights_are_used():
    model = build_model()
    explainer = Explainer(model, BACKGROUND, output=lambda outputs: outputs[:, 1])
    for sign in (1, -1):
        model.set_weights([HIDDEN_WEIGHTS, sign * OUTPUT_WEIGHTS])
        result = explainer.attribute(ROWS, "gradient", budget=4000)
        assert_allclose(result.values[..., 0], sign * compute_path_values()[..., 1], atol=2e-3)


def test_new_weights_clear_the_cache():
    model = build_model()
    explainer = Explainer(model, BACKGROUND, cache=1000)
    for sign in (1, -1):
        model.set_weights([HIDDEN_WEIGHTS, sign * OUTPUT_WEIGHTS])
        assert_allclose(explainer.attribute(ROWS).values, sign * compute_shapley_values(), atol=1e-5)


def test_contrast_changes_the_predicted_class():
    model = keras.Sequential([build_model(), keras.layers.Softmax()])
    rows = np.vstack([ROWS, BACKGROUND])
    classes = model.predict(rows, verbose=0).argmax(1)
    contrast = Explainer(model, rows[classes != classes[0]][:1]).contrast(ROWS[:1])
    assert contrast.prediction == classes[0]
    assert model.predict(contrast.witness, verbose=0).argmax() == contrast.outcome != classes[0]


def test_deep_shap_needs_the_torch_backend():
    explainer = Explainer(build_model(), BACKGROUND)
    if keras.backend.backend() == "torch":
        assert_allclose(explainer.attribute(ROWS, "deep").values, compute_path_values(), atol=1e-5)
    else:
        with pytest.raises(WhysoError, match="compute_multipliers"):
            explainer.attribute(ROWS, "deep")


def test_token_ids_are_masked_but_not_differentiated():
    model = keras.Sequential([keras.Input((2,), dtype="int32"), keras.layers.Embedding(3, 1), keras.layers.Flatten()])
    model.set_weights([np.array([[0.0], [2.0], [5.0]])])
    explainer = Explainer(model, np.zeros((1, 2), int))
    assert_allclose(explainer.attribute(np.array([[2, 1]])).values[0], [[5, 0], [0, 2]])
    with pytest.raises(WhysoError, match="method='auto'"):
        explainer.attribute(np.array([[2, 1]]), "gradient")


def test_unbuilt_model_is_rejected():
    with pytest.raises(WhysoError, match="not built"):
        Explainer(keras.Sequential([keras.layers.Dense(1)]), BACKGROUND)
