"""Engine selection, and the state that an explainer keeps between requests."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from samples import create_xgboost, generate_numeric_data
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

from whyso import Explainer, WhysoError
from whyso.dispatch import cache
from whyso.trees.explain import TreeExplainer

X, Y = generate_numeric_data(100)
MODELS = {
    "tree": create_xgboost().fit(X, Y),
    "linear": Ridge().fit(X, Y),
    "exact": KNeighborsRegressor().fit(X, Y),
}


@pytest.mark.parametrize("expected_method", MODELS)
def test_auto_selects_the_engine_of_the_model_family(expected_method):
    attribution = Explainer(MODELS[expected_method], X[:5]).attribute(X[:1])
    assert attribution.semantics.method == expected_method


@pytest.mark.parametrize(
    ("method", "requirement"),
    [("tree", "a sum of trees"), ("linear", "linear model"), ("gradient", "PyTorch"), ("deep", "PyTorch")],
)
def test_incompatible_method_reports_only_its_own_requirement(method, requirement):
    with pytest.raises(WhysoError, match=f"^method='{method}' is for [^.]*{requirement}"):
        Explainer(MODELS["exact"], X[:5]).attribute(X[:1], method)


@pytest.mark.parametrize("family", ["tree", "linear"])
def test_timeout_bounds_exact_values(family):
    explainer = Explainer(MODELS[family], X[:5])
    assert_array_equal(explainer.attribute(X, timeout=1e6).values, explainer.attribute(X).values)
    with pytest.raises(WhysoError, match="timeout=1e-09 expired"):
        explainer.attribute(X, timeout=1e-9)


def test_alternating_table_types_prepare_each_layout_once(monkeypatch):
    prepared_layouts = []
    prepare_values = TreeExplainer.prepare_values

    def record_layout(self, layout, *arguments):
        prepared_layouts.append(layout)
        return prepare_values(self, layout, *arguments)

    monkeypatch.setattr(TreeExplainer, "prepare_values", record_layout)
    explainer = Explainer(MODELS["tree"])
    for rows in [X[:1], pd.DataFrame(X[:1])] * 3:
        explainer.attribute(rows)
    assert len(prepared_layouts) == 2


def test_cache_evicts_its_oldest_entry_and_is_empty_after_unpickling():
    engine_cache = cache.EngineCache()
    newest_key = cache._MAX_ENTRIES
    for key in range(newest_key + 1):
        engine_cache.get_or_create(key, lambda: "first")
    assert engine_cache.get_or_create(1, lambda: "second") == "first"
    assert engine_cache.get_or_create(0, lambda: "second") == "second"
    assert pickle.loads(pickle.dumps(engine_cache)).get_or_create(newest_key, lambda: "second") == "second"


def test_unpickled_explainer_returns_the_same_values():
    explainer = Explainer(MODELS["tree"], X[:5])
    expected = explainer.attribute(X).values
    assert np.array_equal(pickle.loads(pickle.dumps(explainer)).attribute(X).values, expected)


@pytest.mark.parametrize("verb", ["attribute", "reason", "contrast"])
def test_batch_method_has_the_options_of_its_single_method(verb):
    _, _, *single_options = inspect.signature(getattr(Explainer, verb)).parameters.values()
    _, _, *batch_options = inspect.signature(getattr(Explainer, f"{verb}_each")).parameters.values()
    assert {option.name: option.default for option in batch_options} == {
        option.name: option.default for option in single_options
    }
