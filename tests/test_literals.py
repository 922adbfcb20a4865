"""Literals of reasons, contrasts and rules, against the model's predictions on every input of a small domain."""

import itertools
import operator

import numpy as np
import pandas as pd
import pytest
from samples import create_lightgbm, create_xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import whyso
from whyso import Explainer, WhysoError, maskers

COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "in": lambda value, operand: value in operand,
    "not in": lambda value, operand: value not in operand,
    "present": lambda value, operand: True,
    "missing": lambda value, operand: False,
}
NUMBERS = {"a": [-1.0, 0.0, 1.0, 2.0, np.nan], "b": [0.0, 1.0, 2.0, np.nan], "c": [0.0, 1.0, 2.0]}
MIXED = NUMBERS | {"c": ["p", "q", "r", "s"]}


def create_forest():
    return RandomForestClassifier(3, max_depth=4, random_state=0)


MODELS = {
    "forest": (create_forest, NUMBERS),
    "one-hot": (
        lambda: make_pipeline(
            make_column_transformer((OneHotEncoder(), ["c"]), remainder="passthrough"), create_forest()
        ),
        MIXED,
    ),
    "categories": (lambda: create_xgboost("Classifier", n_estimators=4, enable_categorical=True), MIXED),
    "zero as missing": (lambda: create_lightgbm("Classifier", n_estimators=4, zero_as_missing=True), NUMBERS),
}


class EnumeratedModel:
    """A fitted model, with its prediction and its literals for every combination of `values`."""

    def __init__(self, model, values):
        self.grid = pd.DataFrame(itertools.product(*values.values()), columns=list(values))
        if values is MIXED:
            self.grid = self.grid.astype({"c": "category"})
        labels = np.random.default_rng(0).integers(2, size=len(self.grid))
        self.model = model.fit(pd.concat([self.grid] * 8), np.tile(labels, 8))
        self.explainer = Explainer(self.model, self.grid)
        self.predictions = self.model.predict(self.grid)
        self.rows = [self.grid[index : index + 1] for index in range(len(self.grid))]
        self.representations = [self.explainer.conditions(row) for row in self.rows]
        self.is_complete = self.grid.notna().all(axis=1).to_numpy()

    def match_literals(self, literals):
        return np.array([set(literals) <= set(row.literals) for row in self.representations])

    def match_conditions(self, conditions):
        records = self.grid.to_dict("records")
        return np.array([all(satisfies(row[item.name], item) for item in conditions) for row in records])


def satisfies(value, condition):
    return condition.or_missing if pd.isna(value) else COMPARISONS[condition.operator](value, condition.threshold)


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    create_model, values = MODELS[request.param]
    return EnumeratedModel(create_model(), values)


@pytest.fixture(scope="module")
def steps():
    """Return an explainer of a tree with the conditions 1: `x > 1.5`, and 2: `x > 0.5`."""
    model = DecisionTreeClassifier().fit([[0, 0], [1, 0], [2, 0], [2, 0], [2, 0]], ["low", "mid", *["high"] * 3])
    return Explainer(model, feature_names=["x", "unused"])


@pytest.mark.parametrize("options", [{}, {"widen": True}, {"method": "direct"}, {"missing": False, "widen": True}])
def test_the_literals_of_a_reason_force_its_prediction(case, options):
    missing = options.get("missing", True)
    for index in range(0, len(case.rows), 7):
        reason = case.explainer.reason(case.rows[index], **options)
        matches = case.match_literals(reason.literals)
        assert matches[index]
        assert (case.predictions[matches & (case.is_complete | missing)] == case.predictions[index]).all()
        assert case.explainer.check(case.rows[index], reason, missing=missing).holds
        assert case.representations[0].to_text(reason) == reason.conditions
        assert case.representations[0].details(reason) == reason.details


def test_a_contrast_has_the_literals_and_conditions_that_its_witness_negates(case):
    for row, representation in zip(case.rows[::3], case.representations[::3]):
        contrast = case.explainer.contrast(row, blank=True)
        witness_literals = case.explainer.conditions(contrast.witness).literals
        assert set(contrast.literals) == set(representation.literals) - set(witness_literals) != set()
        negated_conditions = case.representations[0].details(contrast)
        assert negated_conditions == [change.negates for change in contrast.details]
        assert [condition.name for condition in negated_conditions] == contrast.names
        for change in contrast.details:
            assert satisfies(contrast.witness[change.name].item(), change) or change.operator == "missing"
            assert satisfies(row[change.name].item(), change.negates)
            assert not satisfies(contrast.witness[change.name].item(), change.negates)


@pytest.mark.parametrize("missing", [True, False])
def test_check_decides_literals_as_enumeration_does(case, missing):
    rng = np.random.default_rng(1)
    outcomes = set()
    for keep_probability in np.linspace(0, 1, 20):
        index = rng.choice(np.flatnonzero(case.is_complete))
        row_literals = np.array(case.representations[index].literals)
        literals = row_literals[rng.random(len(row_literals)) < keep_probability]
        verdict = case.explainer.check(case.rows[index], literals, missing=missing)
        matches = case.match_literals(literals) & (case.is_complete | missing)
        if verdict.holds:
            assert (case.predictions[matches] == case.predictions[index]).all()
        else:
            assert case.model.predict(verdict.counterexample) != case.predictions[index]
            assert set(literals) <= set(case.explainer.conditions(verdict.counterexample).literals)
        outcomes.add(verdict.holds)
    assert outcomes == {True, False}


def test_the_text_of_a_literal_is_true_and_independent_of_the_row(case):
    first = case.representations[0]
    for literal in [*first.literals, *(-literal for literal in first.literals)]:
        assert len({tuple(row.to_text([literal])) for row in case.representations[::5]}) == 1
        expected = case.match_literals([literal])
        actual = case.match_conditions(first.details([literal], missing=True))
        is_compared = (case.grid != 0).all(axis=1) if "LGBM" in type(case.model).__name__ else slice(None)
        assert (actual == expected)[is_compared].all()  # a zero that counts as missing may be left out
        assert (actual <= expected).all()


def test_the_literals_of_a_small_tree(steps):
    row = steps.conditions([0.0, 0.0])
    assert row.literals == (-1, -2)
    assert steps.reason([0.0, 0.0], missing=False).literals == (-2,)
    assert steps.reason([1.0, 0.0], missing=False).literals == (-1, 2)
    assert row.to_text([2, -1]) == ["0.51 <= x <= 1.5"]  # the model rounds 0.50000001 to 0.5
    assert row.to_text([1], missing=True) == ["x >= 1.51 or missing"]
    assert row.to_text([]) == []
    contrast = steps.contrast([0.0, 0.0], target="high")
    assert contrast.literals == (-1, -2)
    assert row.to_text(contrast) == ["x <= 1.5"]
    assert row.to_text(contrast, merge=False) == ["x <= 1.5", "x <= 0.5"]
    assert steps.contrast([0.0, 0.0], frozen="x").literals == ()


def test_conditions_reports_weights(steps):
    row = steps.conditions([0.0, 0.0], weights={"x": 3})
    for source in (None, [1], steps.reason([2.0, 0.0]), steps.contrast([2.0, 0.0])):
        assert {condition.weight for condition in row.details(source)} == {3}
    assert steps.conditions([0.0, 0.0]).details()[0].weight is None
    with pytest.raises(WhysoError, match="weights must be positive"):
        steps.conditions([0.0, 0.0], weights={"x": -1})


@pytest.mark.parametrize(
    ("literals", "message"),
    [
        ([1, -1], "contradictory.*both 1 and -1"),
        ([1, -2], "contradictory: no value of 'x'"),
        ([0], "conditions 1 to 2; got 0"),
        ([-3], "conditions 1 to 2; got -3"),
        ([1.0], "must be integers"),
        ([True], "must be integers"),
        ("1", "got str"),
        (1, "got int"),
    ],
)
def test_invalid_literals_are_rejected(steps, literals, message):
    with pytest.raises(WhysoError, match=message):
        steps.conditions([0.0, 0.0]).to_text(literals)
    with pytest.raises(WhysoError, match=message):
        steps.check([0.0, 0.0], literals)


def test_an_unsuitable_result_is_rejected(steps):
    model = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    searched_reason = Explainer(model, masker=maskers.Constant(0)).reason([1.0])
    row = steps.conditions([0.0, 0.0])
    with pytest.raises(WhysoError, match="has no literals"):
        row.to_text(searched_reason)
    with pytest.raises(WhysoError, match="other players"):
        row.to_text(Explainer(model).reason([1.0]))
    with pytest.raises(WhysoError, match="got Contrast"):
        steps.check([0.0, 0.0], steps.contrast([0.0, 0.0]))


@pytest.mark.parametrize("suffix", ["json", "parquet"])
def test_literals_and_negated_conditions_are_saved(steps, suffix, tmp_path):
    for result in (steps.reason([1.0, 0.0]), steps.contrast([1.0, 0.0])):
        result.save(tmp_path / f"result.{suffix}")
        loaded = whyso.load(tmp_path / f"result.{suffix}")
        assert (loaded.literals, loaded.details) == (result.literals, result.details)


def test_a_literal_behind_an_opaque_step_names_the_feature():
    frame = pd.DataFrame({"x": [-2.0, -1.0, 0.0, 1.0, 2.0]})
    model = make_pipeline(FunctionTransformer(np.square), DecisionTreeClassifier()).fit(frame, [1, 0, 0, 0, 1])
    explainer = Explainer(model, frame)
    assert explainer.conditions(frame[:1]).to_text([-1]) == ["feature 0 (from x) <= 2.5 or missing"]
    assert explainer.reason(frame[:1]).literals == explainer.contrast(frame[:1]).literals == (1,)
    assert explainer.check(frame[:1], [1]).holds
