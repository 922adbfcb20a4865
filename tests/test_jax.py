"""JAX functions as models, and JAX arrays as data. `make test-frameworks` installs JAX."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor
from tanh_network import BACKGROUND, HIDDEN_WEIGHTS, OUTPUT_WEIGHTS, ROWS, compute_path_values, compute_shapley_values

import whyso
from whyso import Explainer, WhysoError, frameworks, maskers

jax = pytest.importorskip("jax")
jnp = jax.numpy


def predict(rows):
    return jnp.tanh(rows @ HIDDEN_WEIGHTS) @ OUTPUT_WEIGHTS


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
@pytest.mark.parametrize("model", [predict, jax.jit(predict), frameworks.Jax(predict)], ids=["plain", "jit", "adapter"])
def test_values_match_the_references(model, convert):
    explainer = Explainer(model, convert(BACKGROUND))
    assert_allclose(explainer.attribute(convert(ROWS)).values, compute_shapley_values(), atol=1e-5)
    result = explainer.attribute(convert(ROWS), "gradient", budget=4000)
    assert_allclose(result.values, compute_path_values(), atol=2e-3)


def test_plain_function_selects_its_framework_when_both_are_loaded():
    torch = pytest.importorskip("torch")

    def predict_tensors(rows):
        return torch.tanh(rows @ torch.tensor(HIDDEN_WEIGHTS)) @ torch.tensor(OUTPUT_WEIGHTS)

    for function in (predict, predict_tensors):
        result = Explainer(function, BACKGROUND).attribute(ROWS, "gradient", budget=4000)
        assert_allclose(result.values, compute_path_values(), atol=2e-3)


def test_output_function_is_differentiated():
    explainer = Explainer(jax.jit(predict), BACKGROUND, output=lambda outputs: 2 * outputs[:, 1])
    result = explainer.attribute(ROWS, "gradient", budget=4000)
    assert_allclose(result.values[..., 0], 2 * compute_path_values()[..., 1], atol=4e-3)


def test_named_inputs_keep_their_order():
    def split_columns(rows):
        return {"z": jnp.asarray(rows[:, :2]), "a": jnp.asarray(rows[:, 2:])}

    explainer = Explainer(lambda inputs: predict(jnp.hstack([inputs["z"], inputs["a"]])), split_columns(BACKGROUND))
    result = explainer.attribute(split_columns(ROWS), "gradient", budget=4000)
    assert result.players == ["z[0]", "z[1]", "a[0]", "a[1]"]
    assert_allclose(result.values, compute_path_values(), atol=2e-3)


def test_changed_parameters_are_used():
    parameters = {"scale": 1.0}
    explainer = Explainer(frameworks.Jax(lambda rows: parameters["scale"] * rows.sum(1)), np.zeros((1, 4)))
    for scale in (1.0, 3.0):
        parameters["scale"] = scale
        assert_allclose(explainer.attribute(ROWS, "gradient").values[..., 0], scale * ROWS, atol=1e-5)


@pytest.mark.parametrize("method", ["exact", "gradient"])
def test_integer_image_is_explained_by_region(method):
    image = jnp.array([[1, 2], [3, 4]], jnp.uint8)
    masker = maskers.Image("grid", regions=(2, 1), absent=0)
    result = Explainer(lambda images: jnp.square(images / 2).sum((1, 2)), masker=masker).attribute(image, method)
    assert_allclose(result.values.ravel(), [5 / 4, 25 / 4], atol=1e-4)


def test_function_receives_jax_arrays_and_results_are_saved(tmp_path):
    def score(rows):
        assert isinstance(rows, jax.Array)
        return jax.nn.sigmoid(rows[:, 0] - 1)

    explainer = Explainer(score, jnp.zeros((1, 2), jnp.bfloat16))
    row = jnp.array([[4.0, 1.0]], jnp.bfloat16)
    contrast = explainer.contrast(row)
    assert contrast.changed.tolist() == [True, False]
    contrast.save(tmp_path / "contrast.json")
    assert_allclose(whyso.load(tmp_path / "contrast.json").witness, [[0, 1]])
    result = explainer.attribute(row)
    result.save(tmp_path / "values.json")
    assert_allclose(whyso.load(tmp_path / "values.json").values, result.values)


def test_tree_model_takes_jax_arrays():
    model = DecisionTreeRegressor(random_state=0).fit(BACKGROUND, [1, 2, 4])
    result = Explainer(model, jnp.asarray(BACKGROUND)).attribute(jnp.asarray(ROWS))
    assert_allclose(result.values, compute_shapley_values(model.predict), atol=1e-6)


def test_token_ids_are_masked_but_not_differentiated():
    embedding = jnp.array([0.0, 2.0, 5.0])
    explainer = Explainer(jax.jit(lambda ids: embedding[ids].sum(1)), np.zeros((1, 2), int))
    assert_allclose(explainer.attribute(np.array([[2, 1]])).values.ravel(), [5, 2])
    with pytest.raises(WhysoError, match="token ids need method='auto'"):
        explainer.attribute(np.array([[2, 1]]), "gradient")


@pytest.mark.parametrize(
    ("function", "method", "message"),
    [
        (predict, "deep", "compute_multipliers"),
        (lambda rows: (rows, rows), "auto", "one array with a row for each input; got a tuple"),
        (lambda rows: rows.sum(), "auto", "one array with a row for each input"),
        (lambda rows: rows @ OUTPUT_WEIGHTS, "gradient", "failed on a batch of the shape"),
        (lambda rows: jax.lax.stop_gradient(predict(rows)), "gradient", "without a gradient"),
    ],
)
def test_unsupported_function_is_rejected(function, method, message):
    with pytest.raises(WhysoError, match=message):
        Explainer(frameworks.Jax(function), BACKGROUND).attribute(ROWS, method)
