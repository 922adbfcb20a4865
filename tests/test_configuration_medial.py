"""Configurations in Medial's spelling: its keys, parameter strings, grouping keywords and file layout."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from signal_data import FRAME, LINEAR_MODEL, TREE_MODEL

import whyso
from whyso import Explainer, WhysoError, maskers, surrogates
from whyso.cli import main
from whyso.io.groups import resolve_groups

ROWS = FRAME[:5]

MEDIAL_FILE = """{
  "post_processors": [{
    "action_type": "post_processor",  // a comment with a "quote"
    "pp_type": "tree_shap",
    //"pp_type": "shapley",
    "attr_name": "https://example.org",
    "approximate": "0",
    "filters": "{max_count=2;sort_mode=0}",
    "processing": "{grouping=BY_SIGNAL_CATEG_TREND;iterative=1;group_by_sum=0;learn_cov_matrix=1;zero_missing=1;\
use_mutual_information=0;mutual_inf_bin_setting={split_method=iterative_merge;binCnt=50}}"
  }]
}"""
EQUIVALENT_CONFIG = {
    "type": "tree_shap",
    "filters": {"max_count": 2},
    "processing": {"grouping": "BY_SIGNAL_CATEG_TREND", "iterative": 1, "learn_cov_matrix": 1, "zero_missing": 1},
}


def test_medial_file_matches_plain_configuration_and_round_trips(tmp_path):
    (tmp_path / "medial.json").write_text(MEDIAL_FILE)
    explainer = whyso.configure(TREE_MODEL, tmp_path / "medial.json", FRAME)
    explainer.save(tmp_path / "fitted.json")

    expected = whyso.configure(TREE_MODEL, EQUIVALENT_CONFIG, FRAME).contributors(ROWS)
    assert len(expected) == 2 * len(ROWS)
    assert explainer.attribute(ROWS).players == ["Glucose_Values", "BP", "Age"]
    pd.testing.assert_frame_equal(explainer.contributors(ROWS), expected)
    pd.testing.assert_frame_equal(whyso.configure(TREE_MODEL, tmp_path / "fitted.json").contributors(ROWS), expected)


@pytest.mark.parametrize(
    ("filters", "arguments"),
    [
        ({"max_count": 0}, ()),
        ("{max_count=0;sum_ratio=1;sort_mode=0}", ()),
        (" max_count = 1 ; sort_mode=-1; ", (1, 1, -1)),
        ("{sum_ratio=0.5}", (None, 0.5)),
        ("{}", ()),
        ("", ()),
    ],
)
def test_filters_match_contributors_arguments(filters, arguments):
    actual = whyso.configure(TREE_MODEL, {"pp_type": "tree_shap", "filters": filters}).contributors(ROWS)
    pd.testing.assert_frame_equal(actual, Explainer(TREE_MODEL).attribute(ROWS).contributors(*arguments))


def test_zero_sum_ratio_selects_no_contributors():
    contributors = whyso.configure(TREE_MODEL, {"type": "tree_shap", "filters": "{sum_ratio=0}"}).contributors(ROWS)
    assert len(contributors) == 0 and "contribution" in contributors


def test_medial_keys_are_translated():
    config = {"pp_type": "knn", "fraction": "0.1", "thresholdQ": "0.25", "numClusters": "-1"}
    neighbours = surrogates.Neighbours.fit(LINEAR_MODEL, FRAME, quantile=0.75, share=0.1)
    actual = whyso.configure(LINEAR_MODEL, config, FRAME).attribute(ROWS)
    assert_array_equal(actual.values, Explainer(neighbours).attribute(ROWS).values)

    actual = whyso.configure(TREE_MODEL, {"pp_type": "missing_shap", "no_relearn": "1"}).attribute(ROWS)
    assert_allclose(actual.values, Explainer(TREE_MODEL, np.full((1, 4), np.nan)).attribute(ROWS).values)


@pytest.mark.parametrize(
    ("explainer_type", "method", "budget"), [("lime_shap", "lime", 3000), ("shapley", "auto", 12000)]
)
def test_n_masks_sets_the_budget(explainer_type, method, budget):
    config = {"pp_type": explainer_type, "gen_type": "GIBBS", "n_masks": "30"}
    actual = whyso.configure(LINEAR_MODEL, config, FRAME).attribute(ROWS[:1])
    expected = Explainer(LINEAR_MODEL, masker=maskers.Gibbs.fit(FRAME)).attribute(ROWS[:1], method, budget=budget)
    assert_array_equal(actual.values, expected.values)
    assert actual.evaluations == expected.evaluations


@pytest.mark.parametrize(
    ("name", "category_group", "trend_group"),
    [
        ("Age", "Age", "Age"),
        ("Hb.slope.win_0_360", "Hb", "Hb"),
        ("FTR_1.Hb", "Hb", "Hb_Values"),
        ("FTR_2.Hb.last.win_0_360", "Hb", "Hb_Values"),
        ("FTR_3.Hb.slope.win_0_360", "Hb", "Hb_Trends"),
        ("FTR_4.Hb.last_time.win_0_360", "Hb", "Hb_Time"),
        ("FTR_5.BP.max.win_0_360.t0v1", "BP", "BP_Values"),
        ("FTR_6.Drug.category_set_count_ATC_A10.win_0_360", "Drug.ATC_A10", "Drug.ATC_A10"),
        ("FTR_7.Drug.category_set_first_time_ATC_A10.win_0_90", "Drug.ATC_A10", "Drug.ATC_A10"),
        ("FTR_8.DX.category_dep_set_ICD9:250.01.win_0_360.t0v1", "DX.ICD9:250.01", "DX.ICD9:250.01"),
        ("FTR_9.Registry.time_diff_2_Diabetes.win_0_360", "Registry.Diabetes", "Registry.Diabetes"),
    ],
)
def test_grouping_keywords_parse_column_names(name, category_group, trend_group):
    assert resolve_groups("BY_SIGNAL_CATEG", [name]) == {category_group: [name]}
    assert resolve_groups("BY_SIGNAL_CATEG_TREND", [name]) == {trend_group: [name]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "knn"}, "pp_type or type, not both"),
        ({"action_type": "rep_processor"}, "action_type='rep_processor'"),
        ({"filters": "{max_count}"}, "form '{key=value;key=value}'; got 'max_count'"),
        ({"filters": "{max_count=1"}, "unbalanced braces"),
        ({"filters": "{max_count=1;max_count=2}"}, "max_count twice"),
        ({"filters": "{max_count=-1}"}, "max_count must be an integer, 0 or more"),
        ({"filters": "{sum_ratio=-0.1}"}, "sum_ratio must be at least 0"),
        ({"processing": "{use_mutual_information=1}"}, "use_mutual_information is not supported"),
        ({"processing": "{normalize_vals=2}"}, "normalize_vals is not supported"),
        ({"processing": "{iteration_cnt=2}"}, "iteration_cnt requires iterative"),
        ({"processing": "{iterative=1;use_max_cov=1}"}, "use_max_cov requires learn_cov_matrix"),
        ({"processing": "{greedy_subtraction=1;learn_cov_matrix=1}"}, "greedy_subtraction requires grouping"),
        ({"processing": {"learn_cov_matrix": 1, "cov_features": FRAME.cov()}}, "not both"),
        ({"processing": "{iterative=1}", "pp_type": "linear"}, "iterative requires the type 'tree_shap'"),
        ({"processing": "{iterative=1}", "approximate": 1}, "iterative cannot be combined with approximate"),
        ({"processing": {"cov_features": FRAME.cov()}, "interaction_shap": 1}, "interaction_shap cannot be combined"),
        ({"proxy_model_type": "xgb"}, "proxy_model_type is not supported"),
        ({"pp_type": "shapley", "gen_type": "RANDOM_DIST"}, "gen_type='RANDOM_DIST'"),
        ({"pp_type": "shapley", "n_masks": 10, "budget": 10}, "n_masks cannot be combined with budget"),
        ({"pp_type": "knn", "thresholdQ": 2}, "thresholdQ must lie strictly between"),
    ],
)
def test_invalid_settings_are_rejected_by_name(settings, message):
    with pytest.raises(WhysoError, match=message):
        whyso.configure(TREE_MODEL, {"pp_type": "tree_shap", **settings}, FRAME)


def test_several_post_processors_are_rejected():
    with pytest.raises(WhysoError, match="exactly 1 explainer"):
        whyso.configure(TREE_MODEL, {"post_processors": [{"pp_type": "calibrator"}, {"pp_type": "tree_shap"}]})


@pytest.mark.parametrize(
    "config_text",
    [
        MEDIAL_FILE,
        json.dumps({"pp_type": "tree_shap", "interaction_shap": "1", "filters": "{max_count=0}"}),
        json.dumps({"pp_type": "tree_shap", "filters": "{sum_ratio=0}"}),
        json.dumps({"pp_type": "knn", "ratio": 1, "thresholdQ": 0.5, "filters": "{sort_mode=-1}"}),
    ],
    ids=["iterative", "interactions", "no contributors", "ratio"],
)
def test_command_line_matches_configure(config_text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TREE_MODEL.save_model("model.json")
    FRAME.to_parquet("train.parquet")
    ROWS.to_parquet("rows.parquet")
    (tmp_path / "config.json").write_text(config_text)
    expected = whyso.configure(TREE_MODEL, "config.json", FRAME).contributors(ROWS)

    fitting_options = "--config config.json --background train.parquet --save-fitted fitted.json"
    for options in (fitting_options, "--config fitted.json"):
        monkeypatch.setattr(sys, "argv", f"whyso attribute model.json rows.parquet --out out.csv {options}".split())
        with pytest.raises(SystemExit) as exit_info:
            main()
        assert not exit_info.value.code
        actual = pd.read_csv("out.csv")
        assert actual["player"].tolist() == expected["player"].tolist()
        assert_allclose(actual["contribution"].to_numpy(float), expected["contribution"], atol=1e-9)
