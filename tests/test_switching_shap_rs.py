"""The calls in the shap-rs section of docs/switching.md that no other test makes."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from tanh_network import BACKGROUND, ROWS, compute_shapley_values, predict

from whyso import Explainer, maskers, methods, trees


def test_quickstart():
    result = Explainer(lambda rows: rows[:, 0] + rows[:, 1], [[0.0, 0.0]]).attribute([1.0, 2.0], budget=64)
    assert_allclose(result.values.ravel(), [1, 2])


def test_native_tree_with_a_base_margin():
    root = trees.Split(0, 0.0, trees.Leaf(1.0, cover=4), trees.Leaf(5.0, cover=6), missing="left")
    ensemble = trees.build([root], features=1, base=10.0, weights=[2.0])
    result = Explainer(ensemble).attribute([[2.0], [np.nan]], base_margin=[1.0, 0.0])
    assert_allclose(result.base + result.values.sum(1), [[11], [2]])
    assert_allclose(ensemble.predict([[2.0]], base_margin=[1.0]), [[11]])


def test_kernel_with_the_qr_solver():
    result = Explainer(predict, BACKGROUND).attribute(ROWS, methods.Kernel(solver="qr"), precision=1e-4)
    assert_allclose(result.values, compute_shapley_values(), atol=1e-3)


def test_flattened_pixels():
    masker = maskers.Image("pixel", absent=0, channels="last", shape=(1, 2, 3))
    result = Explainer(lambda rows: rows.sum(1), masker=masker, threads=1).attribute_each(np.arange(6.0)[None])
    assert_allclose(result[0].values.ravel(), [3, 12])


def test_conditional_masker_matches_categories_exactly():
    rows = np.array([[0.0, 1.0], [1.0, 5.0], [2.0, 9.0]])
    masker = maskers.Nearest.fit(rows, neighbours=1, categorical=[0])
    assert masker.sample([1.0, 0.0], present=[True, False]).tolist() == [[1.0, 5.0]]


@pytest.mark.parametrize("name", ["bar", "waterfall", "force", "beeswarm", "heatmap", "scatter", "decision"])
def test_plot_has_data_and_svg(name, tmp_path):
    result = Explainer(predict, BACKGROUND, feature_names=["age", "b", "c", "d"]).attribute(ROWS)
    arguments = ["age"] if name == "scatter" else []
    assert "age" in json.dumps(getattr(result.plot.data, name)(*arguments))
    getattr(result.plot, name)(*arguments, path=tmp_path / "plot.svg")
    pyplot.close("all")
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
