"""Explainers that are built from a JSON configuration."""

import json

import numpy as np
import pandas as pd
import pytest
from signal_data import FRAME, LINEAR_MODEL, TARGET, TREE_MODEL

import whyso
from whyso import Explainer, WhysoError, maskers, surrogates

ROWS = FRAME[:2]

# A case is the method's configuration, the model, and a function that computes the same attribution directly.
EQUIVALENT_CASES = {
    "tree_shap": (
        {"type": "tree_shap", "approximate": 1},
        TREE_MODEL,
        lambda model: Explainer(model).attribute(ROWS, "saabas"),
    ),
    "tree_shap with surrogate": (
        {"type": "tree_shap"},
        LINEAR_MODEL,
        lambda model: Explainer(surrogates.TreeProxy.fit(model, FRAME)).attribute(ROWS),
    ),
    "shapley": (
        {"type": "shapley"},
        LINEAR_MODEL,
        lambda model: Explainer(model, masker=maskers.Gibbs.fit(FRAME)).attribute(ROWS),
    ),
    "lime_shap": (
        {"type": "lime_shap", "masker": "gaussian", "budget": 9000},
        LINEAR_MODEL,
        lambda model: Explainer(model, masker=maskers.Gaussian.fit(FRAME)).attribute(ROWS, "lime", budget=9000),
    ),
    "missing_shap": (
        {"type": "missing_shap"},
        LINEAR_MODEL,
        lambda model: Explainer(surrogates.MissingProxy.fit(model, FRAME)).attribute(ROWS),
    ),
    "missing_shap with use_model": (
        {"type": "missing_shap", "use_model": True},
        TREE_MODEL,
        lambda model: Explainer(model, np.full((1, 4), np.nan)).attribute(ROWS),
    ),
    "linear": (
        {"type": "linear"},
        LINEAR_MODEL,
        lambda model: Explainer(model, np.zeros((1, 4))).attribute(ROWS),
    ),
    "knn": (
        {"type": "knn", "quantile": 0.5},
        LINEAR_MODEL,
        lambda model: Explainer(surrogates.Neighbours.fit(model, FRAME, quantile=0.5)).attribute(ROWS),
    ),
}


@pytest.mark.parametrize(
    ("method_config", "model", "compute_attribution"), EQUIVALENT_CASES.values(), ids=EQUIVALENT_CASES
)
def test_configuration_matches_direct_call_and_round_trips(method_config, model, compute_attribution, tmp_path):
    config = {
        **method_config,
        "filters": {"max_count": "2", "sort_mode": 1.0},
        "processing": {"grouping": "BY_SIGNAL", "group_by_sum": 1, "learn_cov_matrix": True},
    }
    config_path = tmp_path / "config.json"
    config_path.write_text(json.dumps(config))

    fitted_explainer = whyso.configure(model, config_path, FRAME.assign(label=TARGET))
    fitted_path = tmp_path / "fitted.json"
    fitted_explainer.save(fitted_path)
    loaded_explainer = whyso.configure(model, fitted_path)

    expected = compute_attribution(model).spread(FRAME.cov(), "BY_SIGNAL").contributors(2, sign=1)
    columns = ["row", "player", "contribution"]
    for explainer in (fitted_explainer, loaded_explainer):
        actual = explainer.contributors(ROWS)
        pd.testing.assert_frame_equal(actual[columns], expected[columns], atol=1e-5)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"type": "shap"}, "Choose from 'tree_shap', 'shapley'"),
        ({"type": "knn", "filter": {}}, "no key 'filter' for 'knn'. Choose from .*'filters'"),
        ({"type": "knn", "filters": {"max": 3}}, "Choose from 'max_count', 'sum_ratio', 'sort_mode'"),
        ({"type": "knn", "filters": {"sum_ratio": 50}}, "at most 1"),
        ({"type": "knn", "processing": {"group_by_sum": "no"}}, "true or false"),
        ({"type": "knn"}, "learns from training data"),
        ([], "JSON object"),
    ],
)
def test_invalid_configuration_is_rejected(config, message):
    with pytest.raises(WhysoError, match=message):
        whyso.configure(LINEAR_MODEL, config)


def test_saved_configuration_rejects_another_model(tmp_path):
    path = tmp_path / "fitted.json"
    whyso.configure(LINEAR_MODEL, {"type": "knn"}, FRAME).save(path)
    with pytest.raises(WhysoError, match="another model"):
        whyso.configure(TREE_MODEL, path)
