"""Summaries default to the second class of a binary classifier, and otherwise to the largest output."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import create_xgboost, generate_numeric_data
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from whyso import Explainer

PLOT_NAMES = ["waterfall", "force", "bar", "beeswarm", "scatter", "decision", "heatmap"]


def test_binary_classifier_with_one_or_two_outputs_defaults_to_second_class(tmp_path):
    frame = pd.DataFrame(itertools.product(range(10, 100, 6), range(0, 50, 5)), columns=["income", "debt"])
    labels = np.where(frame["income"] - frame["debt"] > 60, "yes", "no")
    booster = GradientBoostingClassifier(n_estimators=20, random_state=0).fit(frame, labels)
    forest = RandomForestClassifier(10, random_state=0).fit(frame, labels)
    rejected_rows = pd.DataFrame({"income": [20, 22], "debt": [0, 0]})
    report_path = tmp_path / "report.html"

    for model in (booster, forest, forest.predict_proba, lambda rows: forest.predict_proba(rows)):
        explainer = Explainer(model, frame[::3])
        attribution = explainer.attribute(rejected_rows)
        second_class = attribution[:, :, -1]

        negative_contributors = attribution.contributors(sign=-1)
        assert negative_contributors["player"].tolist() == ["income"] * 2
        assert_allclose(negative_contributors["contribution"], second_class.values[:, 0, 0])
        assert attribution[0].top() == second_class[0].top()
        assert f"For {second_class.outputs[0]}:" in repr(attribution[0])

        for plot_name, row_count in itertools.product(PLOT_NAMES, (1, 2)):
            actual = getattr(attribution[:row_count].plot.data, plot_name)()
            expected = getattr(second_class[:row_count].plot.data, plot_name)()
            assert actual == expected, plot_name

        interactions = explainer.interactions(rejected_rows[:1])
        assert interactions.top() == interactions.top(output=-1)

        default_page = explainer.report(rejected_rows, report_path, output=None, timeout=None).read_text()
        second_class_page = explainer.report(rejected_rows, report_path, output=-1, timeout=None).read_text()
        assert default_page == second_class_page


def test_binary_text_classifier_defaults_to_second_class():
    def predict_proba(texts):
        return [[0.9, 0.1] if "bad" in text else [0.4, 0.6] for text in texts]

    attribution = Explainer(predict_proba).attribute("a bad film")
    plotted_values = dict(attribution.plot.data.text()["pieces"])
    assert attribution.top(1) == [("bad", pytest.approx(-0.5))]
    assert plotted_values["bad"] == pytest.approx(-0.5)


def test_network_with_two_logits_defaults_to_second_class():
    torch = pytest.importorskip("torch")
    network = torch.nn.Linear(2, 2).eval()
    network.load_state_dict({"weight": torch.tensor([[3.0, 0], [-1, 0]]), "bias": torch.zeros(2)})
    for method in ("auto", "deep"):
        attribution = Explainer(network, np.zeros((1, 2))).attribute(np.ones((1, 2)), method)
        assert attribution.top(1) == [("x0", pytest.approx(-1))]


@pytest.mark.parametrize("options", [{"output": "probability"}, {"link": "logit"}], ids=str)
def test_function_with_two_probabilities_defaults_to_second_class_on_any_scale(options):
    def predict_probabilities(rows):
        return np.column_stack([1 - rows[:, 0], rows[:, 0]])

    attribution = Explainer(predict_probabilities, [[0.5]], **options).attribute([[0.1]])
    assert attribution.contributors(sign=-1)["output"].tolist() == ["output 1"]


def test_regressor_with_two_targets_defaults_to_largest_output():
    rows = np.eye(3)
    model = DecisionTreeRegressor().fit(rows, [[5, 0], [0, 5], [1, 0]])
    contributors = Explainer(model).attribute(rows[:2]).contributors(1)
    assert contributors["output"].tolist() == ["output 0", "output 1"]


def test_multiclass_classifier_defaults_to_largest_output():
    rows = np.eye(3)
    model = DecisionTreeClassifier().fit(rows, ["a", "b", "c"])
    contributors = Explainer(model).attribute(rows).contributors(1)
    assert contributors["output"].tolist() == ["a", "b", "c"]


def test_multilabel_classifier_with_two_labels_defaults_to_largest_output():
    rows, target = generate_numeric_data()
    model = create_xgboost("Classifier").fit(rows, np.column_stack([target > 0, target < 0]))
    attribution = Explainer(model).attribute(rows[:20])
    expected = np.array(attribution.outputs)[attribution.prediction.argmax(axis=1)]
    assert len(set(expected)) == 2
    assert attribution.contributors(1)["output"].tolist() == expected.tolist()
