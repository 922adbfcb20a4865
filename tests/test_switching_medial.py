"""The calls in the Medial section of docs/switching.md that no other test runs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from signal_data import FRAME, LINEAR_MODEL, TREE_MODEL

import whyso
from whyso import Explainer, maskers, surrogates

ROWS = FRAME[:3]


@pytest.mark.parametrize("keyword", ["BY_SIGNAL", "BY_SIGNAL_CATEG", "BY_SIGNAL_CATEG_TREND"])
def test_linear_type_sets_each_group_to_zero(keyword):
    terms = ROWS.to_numpy() * LINEAR_MODEL.coef_
    expected = terms @ np.eye(3)[[0, 0, 1, 2]]
    direct = Explainer(LINEAR_MODEL, masker=maskers.Constant(0), groups=keyword).attribute(ROWS, method="leave-one-out")
    configured = whyso.configure(LINEAR_MODEL, {"pp_type": "linear", "processing": f"{{grouping={keyword}}}"})
    assert_allclose(direct.values[..., 0], expected)
    assert_allclose(configured.attribute(ROWS).values[..., 0], expected)


def test_cov_features_reads_a_matrix_file(tmp_path):
    path = tmp_path / "covariances.csv"
    FRAME.cov().to_csv(path, index=False)
    attribution = Explainer(TREE_MODEL).attribute(ROWS)
    expected = attribution.values[..., 0] @ FRAME.corr().abs().to_numpy()
    configured = whyso.configure(TREE_MODEL, {"pp_type": "tree_shap", "processing": f"{{cov_features={path}}}"})
    assert_allclose(attribution.spread(path).values[..., 0], expected)
    assert_allclose(configured.attribute(ROWS).values[..., 0], expected)


def test_chosen_threshold_binarizes_the_scores():
    configured = whyso.configure(LINEAR_MODEL, {"pp_type": "knn", "chosenThreshold": "0.5"}, FRAME)
    neighbours = surrogates.Neighbours.fit(LINEAR_MODEL, FRAME, threshold=0.5)
    assert_allclose(neighbours.scores[:, 0], LINEAR_MODEL.predict(FRAME) > 0.5)
    assert_allclose(configured.attribute(ROWS).values, Explainer(neighbours).attribute(ROWS).values)
