"""The calls that the manual lists as replacements for those of PyXAI, on the iris example of its documentation."""

import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

from whyso import Explainer

ROW = [5.1, 3.5, 1.4, 0.2]
OTHER_ROW = [6.7, 3.0, 5.2, 2.3]
NAMES = ["sepal length", "sepal width", "petal length", "petal width"]


@pytest.fixture(scope="module")
def explainer():
    X_train, _, y_train, _ = train_test_split(*load_iris(return_X_y=True), test_size=0.3, random_state=0)
    return Explainer(DecisionTreeClassifier(random_state=0).fit(X_train, y_train), X_train, feature_names=NAMES)


def test_the_binary_representation_and_its_features(explainer):
    row = explainer.conditions(ROW, weights={"petal width": 2})
    other_row = explainer.conditions(OTHER_ROW)
    assert (row.literals, row.prediction, other_row.prediction) == ((-1, -2, -3, 4, -5), 0, 2)
    assert other_row.to_text(row.literals) == ["sepal width >= 3.11", "petal length <= 4.95", "petal width <= 0.75"]
    assert len(other_row.to_text(row.literals, merge=False)) == 5
    (condition,) = row.details([-1])
    assert (condition.feature, condition.name) == (3, "petal width")
    assert (condition.operator, condition.threshold, condition.sign, condition.weight) == ("<=", 0.75, False, 2)


@pytest.mark.parametrize(
    "options", [{}, {"smallest": True}, {"method": "direct"}, {"method": "per-tree"}, {"weights": {"sepal width": 2}}]
)
def test_each_reason_is_the_split_at_the_root(explainer, options):
    reason = explainer.reason(ROW, missing=False, **options)
    assert reason.literals == (-1,)
    assert explainer.conditions(OTHER_ROW).to_text(reason) == ["petal width <= 0.75"]
    assert explainer.check(ROW, reason.literals, missing=False).holds


def test_several_reasons_and_excluded_features(explainer):
    assert [reason.names for reason in explainer.reasons(ROW)] == [["petal width"]]
    assert explainer.reason(ROW, exclude=["sepal width"], timeout=10).names == ["petal width"]
    assert explainer.contrast(ROW, frozen=["petal width"]).impossible
    assert explainer.check(ROW, [-2, -3]).holds is False


def test_a_contrast_negates_the_split_at_the_root(explainer):
    contrast = explainer.contrast(ROW)
    assert (contrast.literals, contrast.outcome) == ((-1,), 1)
    assert explainer.conditions(OTHER_ROW).to_text(contrast) == ["petal width <= 0.75"]
