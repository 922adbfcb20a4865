"""A user's adapter for another framework, and a user's gradient function."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tanh_network import (
    BACKGROUND,
    HIDDEN_WEIGHTS,
    OUTPUT_WEIGHTS,
    ROWS,
    compute_path_values,
    compute_shapley_values,
    predict,
)

from whyso import Explainer, WhysoError, frameworks, maskers, methods


class PredictingModel(frameworks.Model):
    def predict(self, batch):
        assert type(batch) is np.ndarray
        return predict(batch)


class DifferentiableModel(PredictingModel):
    classes = ("a", "b", "c")

    def compute_gradients(self, batch):
        slopes = 1 - np.tanh(batch @ HIDDEN_WEIGHTS) ** 2
        return np.einsum("ch,rh,ho->rco", HIDDEN_WEIGHTS, slopes, OUTPUT_WEIGHTS)

    def compute_multipliers(self, batch, references):
        inputs = batch @ HIDDEN_WEIGHTS
        reference_inputs = references @ HIDDEN_WEIGHTS
        slopes = (np.tanh(inputs) - np.tanh(reference_inputs)) / (inputs - reference_inputs)
        return np.einsum("ch,rh,ho->rco", HIDDEN_WEIGHTS, slopes, OUTPUT_WEIGHTS)


@pytest.mark.parametrize("convert", [np.asarray, lambda rows: pd.DataFrame(rows, columns=list("wxyz"))])
def test_subclass_supports_masking_gradients_and_deep_shap(convert):
    explainer = pickle.loads(pickle.dumps(Explainer(DifferentiableModel(), convert(BACKGROUND))))
    rows = convert(ROWS)
    assert_allclose(explainer.attribute(rows).values, compute_shapley_values(), atol=1e-5)
    assert_allclose(explainer.attribute(rows, "gradient", budget=4000).values, compute_path_values(), atol=2e-3)
    result = explainer.attribute(rows, "deep")
    assert_allclose(result.values, compute_path_values(), atol=1e-5)
    assert result.outputs == ["a", "b", "c"]
    assert result.semantics.index == "deep"


@pytest.mark.parametrize("batch_size", [None, 2])
def test_deep_shap_applies_weights_and_groups(batch_size):
    masker = maskers.Background(BACKGROUND, weights=[2, 1, 1])
    explainer = Explainer(DifferentiableModel(), masker=masker, groups=[[0, 1], [2, 3]], batch_size=batch_size)
    expected = compute_path_values(background=BACKGROUND[[0, 0, 1, 2]]).reshape(2, 2, 2, 3).sum(2)
    assert_allclose(explainer.attribute(ROWS, "deep").values, expected, atol=1e-5)


@pytest.mark.parametrize(("method", "message"), [("gradient", "compute_gradients"), ("deep", "compute_multipliers")])
def test_missing_derivative_is_named(method, message):
    with pytest.raises(WhysoError, match=message):
        Explainer(PredictingModel(), BACKGROUND).attribute(ROWS, method)


@pytest.mark.parametrize(
    ("shape", "message"), [((6, 4, 3), "whole difference"), ((6, 4), r"got the shape \(6, 4\); expected \(6, 4, 3\)")]
)
def test_wrong_multipliers_are_rejected(shape, message):
    model = PredictingModel()
    model.compute_multipliers = lambda batch, references: np.ones(shape)
    with pytest.raises(WhysoError, match=message):
        Explainer(model, BACKGROUND).attribute(ROWS, "deep")


@pytest.mark.parametrize("method", ["gradient", "deep"])
@pytest.mark.parametrize(("output", "message"), [(np.tanh, "itself give"), ("probability", "not a probability")])
def test_unsupported_output_is_rejected(method, output, message):
    with pytest.raises(WhysoError, match=message):
        Explainer(DifferentiableModel(), BACKGROUND, output=output).attribute(ROWS, method)


def test_subclass_receives_token_ids_of_each_length():
    class SumModel(frameworks.Model):
        def predict(self, batch):
            return batch.sum(axis=1)

    result = Explainer(SumModel(), masker=maskers.Tokens()).attribute(np.array([3, 5, 7]))
    assert_allclose(result.values.ravel(), [3, 5, 7])


def test_gradient_dict_is_matched_by_key():
    background = {"b": np.zeros((1, 2)), "a": np.zeros((1, 2))}
    rows = {"b": np.array([[1.0, 2.0]]), "a": np.array([[2.0, 1.0]])}
    explainer = Explainer(lambda batch: (batch["a"] + 5 * batch["b"]).sum(1), background)
    method = methods.Gradient(lambda batch: {"a": np.ones_like(batch["a"]), "b": np.full_like(batch["b"], 5)})
    assert_allclose(explainer.attribute(rows, method).values.ravel(), [5, 10, 2, 1])


def test_gradient_function_receives_fractional_points_for_integer_arrays():
    explainer = Explainer(lambda images: (images**2).sum((1, 2)), np.zeros((1, 1, 2), int))
    result = explainer.attribute(np.array([[[1, 3]]]), methods.Gradient(lambda images: 2 * images))
    assert_allclose(result.values.ravel(), [1, 9], atol=1e-6)
