"""Indexing, conversion and printing of attributions and interactions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import create_lightgbm, create_xgboost, discretize_target, generate_mixed_data, generate_numeric_data

from whyso import Explainer, WhysoError
from whyso.trees import Leaf, Split, build

FRAME, TARGET = generate_mixed_data()
FRAME.index += 100
CLASS_NAMES = ["low", "mid", "top"]
ANSI_NAME = "a\x1b[31m"


@pytest.fixture(scope="module")
def explainer():
    labels = np.array(CLASS_NAMES)[discretize_target(TARGET, 3)]
    return Explainer(create_lightgbm("Classifier").fit(FRAME, labels))


@pytest.fixture(scope="module")
def attribution(explainer):
    return explainer.attribute(FRAME)


@pytest.fixture(scope="module")
def conjunction_explainer():
    """An explainer of a tree that is 8 if the first two of three features are positive, and otherwise 0."""
    tree = Split(0, 0.0, Leaf(0.0), Split(1, 0.0, Leaf(0.0), Leaf(8.0)))
    return Explainer(build([tree], [ANSI_NAME, "b", "c"]), [[0, 0, 0]])


def test_indexing_keeps_three_axes(attribution):
    assert attribution.shape == (400, 4, 3)
    assert attribution.outputs == CLASS_NAMES
    assert not attribution.stderr.any()
    assert_array_equal(attribution[-1].values, attribution.values[-1:])

    subset = attribution[2:5, ["pay", "age"], "top"]
    assert_array_equal(subset.values, attribution.values[2:5][:, [2, 0], 2:])
    assert subset.players == ["pay", "age"]
    assert subset.outputs == ["top"]
    assert not subset.semantics.additive


def test_boolean_mask_selects_rows(attribution):
    is_old = FRAME["age"] > 60
    assert len(attribution[is_old]) == is_old.sum()


def test_unknown_player_is_rejected(attribution):
    with pytest.raises(WhysoError, match="no player named 'height'"):
        attribution[:, "height"]


def test_additivity_check_detects_shifted_base(attribution):
    shifted_attribution = replace(attribution, base=attribution.base + 1e-6)
    with pytest.raises(WhysoError, match="Row 0 misses output 'low'"):
        shifted_attribution.check_additivity()


def test_to_frame_keeps_columns_index_and_library_of_input(explainer, attribution):
    single_output_frame = attribution[:, :, "mid"].to_frame()
    assert list(single_output_frame) == [*FRAME, "base", "prediction"]
    assert single_output_frame.index.equals(FRAME.index)
    assert_array_equal(attribution.to_frame()["pay [top]"], attribution.values[:, 2, 2])

    polars_attribution = explainer.attribute(pl.from_pandas(FRAME))
    assert isinstance(polars_attribution.to_frame(), pl.DataFrame)


def test_numpy_converts_result_to_its_values():
    rows, target = generate_numeric_data()
    frame = pd.DataFrame(rows, columns=list("abcd"))
    model = create_xgboost().fit(frame, target)

    shuffled_rows = frame[:40].sample(frac=1, random_state=0)
    attribution = Explainer(model, groups={"cd": ["c", "d"]}).attribute(shuffled_rows)
    assert np.asarray(attribution) is attribution.values
    assert np.array(attribution, np.float32).dtype == np.float32

    interactions = Explainer(model).interactions(frame[:2])
    assert_array_equal(np.asarray(interactions), interactions.values)


def test_shap_plots_converted_attribution(attribution):
    import matplotlib

    matplotlib.use("agg")
    import shap

    explanation = attribution[:, :, "top"].to_shap()
    assert_array_equal(explanation.values, attribution.values[:, :, 2])
    shap.plots.beeswarm(explanation, show=False)
    shap.plots.waterfall(explanation[0], show=False)
    matplotlib.pyplot.close("all")


def test_feature_names_and_output_names_label_array_input():
    rows, target = generate_numeric_data()
    unnamed_model = create_xgboost().fit(rows, target)
    attribution = Explainer(unnamed_model, feature_names=list("abcd"), output_names=["price"]).attribute(rows)
    assert attribution.players == list("abcd")
    assert attribution.outputs == ["price"]

    named_model = create_xgboost().fit(pd.DataFrame(rows, columns=list("abcd")), target)
    reversed_attribution = Explainer(named_model, feature_names=list("dcba")).attribute(rows[:, ::-1])
    assert_array_equal(reversed_attribution.values[:, ::-1], attribution.values)


def test_attribution_repr_is_aligned_and_escapes_control_characters(conjunction_explainer):
    attribution = conjunction_explainer.attribute([[1, 2.5, 1]])
    assert repr(attribution).splitlines() == [
        "Attribution: 1 row, 3 players, 1 output",
        "Exact interventional Shapley values on the prediction scale, by the tree method.",
        "For output:",
        "  base            0",
        "  a\\x1b[31m = 1  +4",
        "  b = 2.5        +4",
        "  c = 1          +0",
        "  prediction      8",
    ]


def test_interactions_list_pairs_and_escape_control_characters(conjunction_explainer):
    interactions = conjunction_explainer.interactions([[1, 1, 1], [1, 0, 1]])
    assert interactions[0].top() == [(ANSI_NAME, "b", 8.0)]
    assert interactions.top() == [(ANSI_NAME, "b", 4.0)]
    assert_allclose(interactions.main, 0, atol=1e-12)
    assert interactions.to_frame()["value"].tolist() == [4.0]
    assert "a\\x1b[31m and b" in repr(interactions)
