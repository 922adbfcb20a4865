"""An option either has an effect or is rejected."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import create_xgboost, generate_numeric_data
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from typer.testing import CliRunner

from whyso import Explainer, WhysoError, configure, methods
from whyso.cli import app

X, Y = generate_numeric_data(row_count=100)
RULE = {"x0": (0.1, None)}
MODELS = {
    "tree classifier": create_xgboost("Classifier").fit(X, Y > 0),
    "tree regressor": create_xgboost().fit(X, Y),
    "linear classifier": LogisticRegression().fit(X, Y > 0),
    "linear regressor": Ridge().fit(X, Y),
}


def is_always_feasible(outputs):
    return outputs > -np.inf


@pytest.mark.parametrize(
    ("model_name", "method_name", "options", "message"),
    [
        ("tree classifier", "contrast", {"method": "nonsense"}, "method='nonsense'"),
        ("tree classifier", "contrast", {"method": "direct"}, "method='direct'"),
        ("tree classifier", "contrast", {"blank": "no"}, "blank must be True or False"),
        ("tree classifier", "reason", {"method": "per-tree", "smallest": True}, "needs method='auto'"),
        ("tree classifier", "reason", {"method": "direct", "weights": [1] * 4}, "weights= does not apply"),
        ("tree classifier", "reason", {"method": "direct", "target": "cat"}, "not among"),
        ("tree classifier", "reason", {"method": methods.Search()}, "is not known"),
        ("tree regressor", "reason", {"output": 0}, "the model has one"),
        ("linear regressor", "reason", {"rel_tol": 0.5}, "rel_tol= does not apply"),
        ("linear regressor", "reason", {"abs_tol": 0.5}, "abs_tol= does not apply"),
        ("linear regressor", "contrast", {"target": 1}, "target= does not apply"),
        ("linear classifier", "reason", {"interval": 0.1, "target": 1}, "target= does not apply"),
        ("linear classifier", "reason", {"feasible": is_always_feasible, "target": 1}, "target= does not apply"),
        ("linear classifier", "reason", {"feasible": 0}, "feasible must be a function"),
    ],
)
def test_option_without_effect_is_rejected(model_name, method_name, options, message):
    explainer = Explainer(MODELS[model_name], X[:5])
    method = getattr(explainer, method_name)
    with pytest.raises(WhysoError, match=message):
        method(X[:1], **options)


@pytest.mark.parametrize(
    ("method_name", "option", "value"),
    [
        ("contrast", "missing", True),
        ("contrast", "smallest", False),
        ("reasons", "smallest", True),
        ("reasons", "method", "direct"),
        ("check", "exclude", ["x0"]),
        ("check", "weights", {"x0": 2}),
        ("check", "widen", True),
        ("reason", "tolerance", 1),
    ],
)
def test_unknown_keyword_raises_type_error(method_name, option, value):
    explainer = Explainer(MODELS["tree classifier"], X[:5])
    method = getattr(explainer, method_name)
    arguments = (X[:1], RULE) if method_name == "check" else (X[:1],)
    with pytest.raises(TypeError, match=f"{method_name}.*'{option}'"):
        method(*arguments, **{option: value})


@pytest.mark.parametrize("family", ["tree", "linear"])
def test_reason_and_contrast_reject_inapplicable_output(family):
    with pytest.raises(WhysoError, match="without output='log_loss'"):
        Explainer(MODELS[f"{family} classifier"], X[:5], output="log_loss").reason(X[:1])
    with pytest.raises(WhysoError, match="has no probability"):
        Explainer(MODELS[f"{family} regressor"], X[:5], output="probability").contrast(X[:1])


@pytest.mark.parametrize(
    "options", [{"order": "split", "scorer": "kernel"}, {"order": "scores", "beam": 2}, {"by_level": True, "beam": 2}]
)
def test_search_option_of_another_order_is_rejected(options):
    with pytest.raises(WhysoError, match="applies to order="):
        methods.Search(**options)


def test_scorer_is_used_without_explicit_order():
    # Any one column is a sufficient reason, so only the scores determine which is returned.
    explainer = Explainer(lambda rows: rows.max(axis=1), np.zeros(3))
    for column_index, scores in enumerate(np.eye(3)):
        reason = explainer.reason(np.ones(3), method=methods.Search(scorer=scores))
        assert reason.names == [f"x{column_index}"]


def test_method_is_recognized_by_base_class_and_not_by_class_name():
    class CustomLinear(methods.Linear):
        pass

    class Tree(methods.Permutation):
        pass

    linear_explainer = Explainer(MODELS["linear regressor"], X[:50])
    expected = linear_explainer.attribute(X[:2], methods.Linear(correlated=True))
    actual = linear_explainer.attribute(X[:2], CustomLinear(correlated=True))
    assert_allclose(actual.values, expected.values)

    tree_explainer = Explainer(MODELS["tree regressor"], X[:5])
    result = tree_explainer.attribute(X[:1], Tree())
    assert result.evaluations > 0  # the tree kernels would not call the model


def test_base_margin_is_rejected_for_probability_without_margin():
    model = AdaBoostClassifier(n_estimators=3).fit(X, Y > 0)
    explainer = Explainer(model, X[:3], output="probability")
    with pytest.raises(WhysoError, match="base_margin needs"):
        explainer.attribute(X[:1], base_margin=[0.01])


def test_method_that_conflicts_with_configuration_is_rejected():
    with pytest.raises(WhysoError, match="sets method='leave-one-out'"):
        configure(MODELS["linear regressor"], {"type": "linear"}).attribute(X[:1], "kernel")


def test_deep_method_rejects_insufficient_budget():
    torch = pytest.importorskip("torch")
    network = torch.nn.Linear(4, 1).eval()
    with pytest.raises(WhysoError, match="budget=10 is too small"):
        Explainer(network, X[:30]).attribute(X[:1], "deep", budget=10)


def test_commands_accept_threshold_and_output_options(tmp_path):
    model = create_xgboost("Classifier").fit(X, X[:, :2] > 0)
    model_path = tmp_path / "model.json"
    model.save_model(model_path)
    rows_path = tmp_path / "rows.csv"
    pd.DataFrame(X).add_prefix("x").to_csv(rows_path, index=False)
    row_index = np.argmax(model.predict_proba(X)[:, 1])
    arguments = [str(model_path), str(rows_path), "--row", str(row_index), "--json", "--output", "1"]

    for command in ("reason", "contrast"):
        for threshold, expected in (("0.6", 1), ("0.999", 0)):
            result = CliRunner().invoke(app, [command, *arguments, "--threshold", threshold])
            assert json.loads(result.stdout)["prediction"] == expected
