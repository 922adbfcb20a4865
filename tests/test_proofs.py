"""Options, input types and errors of proved reasons and contrasts."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from finite_domains import create_forest, enumerate_inputs, generate_discrete_data
from samples import create_lightgbm, create_xgboost, generate_mixed_data, generate_numeric_data
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits, load_iris
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

from whyso import Explainer, WhysoError
from whyso.trees import Leaf, Split, build


def convert_to_pandas(table):
    return table if isinstance(table, pd.DataFrame) else table.to_pandas()


def assert_tables_equal(actual, expected):
    pd.testing.assert_frame_equal(convert_to_pandas(actual), convert_to_pandas(expected), check_categorical=False)


def test_conditions_reason_and_contrast_of_iris_tree():
    x, y = load_iris(return_X_y=True)
    x_train, _, y_train, _ = train_test_split(x, y, test_size=0.3, random_state=0)
    feature_names = ["sepal length", "sepal width", "petal length", "petal width"]
    model = DecisionTreeClassifier(random_state=0).fit(x_train, y_train)
    explainer = Explainer(model, x_train, feature_names=feature_names)
    row = [5.1, 3.5, 1.4, 0.2]

    conditions = explainer.conditions(row)
    assert conditions.literals == (-1, -2, -3, 4, -5)
    assert conditions.prediction == 0
    # The model rounds 3.10000001 to float32 and routes it left, so "> 3.1" would be false.
    assert conditions.to_text() == ["sepal width >= 3.11", "petal length <= 4.95", "petal width <= 0.75"]
    assert conditions.to_text(merge=False)[2:] == ["petal width <= 0.75", "petal width <= 1.65", "petal width <= 1.75"]
    assert conditions.details([-1])[0][:6] == (3, "petal width", "<=", 0.75, False, None)

    reason = explainer.reason(row)
    assert reason.conditions == ["petal width <= 0.75"]
    assert reason.coverage == (y_train == 0).sum()
    assert explainer.contrast(row).conditions == ["petal width goes from 0.2 to 0.75000006"]


def test_witness_has_minimal_displacement_and_input_dtypes():
    frame = enumerate_inputs({"age": range(0, 60, 3), "pay": np.arange(20) / 2})
    y = (frame["age"] > 30) & (frame["pay"] > 5)
    explainer = Explainer(DecisionTreeClassifier(random_state=0).fit(frame, y))
    row = pd.DataFrame({"note": ["keep"], "pay": np.float32([1.0]), "age": np.uint8([20])})

    witness = explainer.contrast(row).witness
    pay_threshold = np.float32(5.25)
    assert witness.dtypes.equals(row.dtypes)
    assert witness.iloc[0].tolist() == ["keep", np.nextafter(pay_threshold, 9), 32]

    polars_row = pl.from_pandas(row)
    assert explainer.contrast(polars_row).witness.schema == polars_row.schema

    assert explainer.contrast(row, ranges={"age": (None, 31)}).impossible
    assert explainer.contrast(row, ranges={"age": (0, 32), "pay": (1, 6)}).found
    frozen_contrast = explainer.contrast(row, frozen="pay")
    assert frozen_contrast.impossible
    assert "This is proved" in repr(frozen_contrast)


@pytest.mark.parametrize("convert_table", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("dtype", ["category", "str"])
def test_batched_results_equal_single_row_results(convert_table, dtype, monkeypatch):
    monkeypatch.setattr("whyso.trees.proofs.prover._BATCH_ROWS", 5)
    x, y = generate_mixed_data()
    model = create_lightgbm("Classifier", n_estimators=20).fit(x, y > np.median(y))
    explainer = Explainer(model)
    # The key is not a model column, and float64 cannot represent it.
    frame = x.astype({"town": dtype, "job": dtype}).assign(key=2**60 + x.index)
    frame = frame.iloc[:12, ::-1]
    rows = convert_table(frame)

    reasons = explainer.reason_each(rows)
    contrasts = explainer.contrast_each(rows)

    for index, (reason, contrast) in enumerate(zip(reasons, contrasts, strict=True)):
        row = rows[index : index + 1]
        assert type(reason.pruned) is type(rows)
        assert_tables_equal(reason.pruned, explainer.reason(row).pruned)
        assert convert_to_pandas(reason.pruned).notna().iloc[0].tolist() == reason.kept.tolist()

        assert type(contrast.witness) is type(rows)
        assert_tables_equal(contrast.witness, explainer.contrast(row).witness)
        witness = convert_to_pandas(contrast.witness)
        assert [witness[name][0] != frame[name][index] for name in frame] == contrast.changed.tolist()
        assert model.predict(witness[x.columns].astype(x.dtypes)) == contrast.outcome
        assert contrast.outcome != contrast.prediction


def test_check_proves_or_refutes_rule():
    frame, _, _ = generate_discrete_data(seed=0, class_count=2, has_categories=True)
    y = (frame["a"] > 0) & frame["e"].isin(["p", "q"])
    model = create_xgboost("Classifier", enable_categorical=True).fit(frame, y)
    explainer = Explainer(model)
    row = frame[(frame["a"] == 2) & (frame["e"] == "p")][:1]

    assert explainer.check(row, {"a": (1, None), "e": ["p", "q"]}).holds is True

    verdict = explainer.check(row, {"a": (0.4, 5), "e": "p", "b": 7})
    counterexample = verdict.counterexample
    assert verdict.holds is False
    assert model.predict(counterexample) == verdict.outcome == 0
    assert 0.4 <= counterexample["a"].item() < 1
    assert counterexample[["b", "e"]].iloc[0].tolist() == [7, "p"]

    with pytest.raises(WhysoError, match="does not take"):
        explainer.check(row, {"e": "z"})
    with pytest.raises(WhysoError, match="no reason without"):
        explainer.reason(row, exclude=["a"])


@pytest.fixture
def boolean_tree():
    """A tree that computes `a or (b and c)`."""
    b_and_c = Split(1, 0.5, Leaf(0.0), Split(2, 0.5, Leaf(0.0), Leaf(1.0)))
    return build([Split(0, 0.5, b_and_c, Leaf(1.0))], ["a", "b", "c"])


def test_reason_avoids_excluded_columns(boolean_tree):
    explainer = Explainer(boolean_tree)
    integer_row = [1, 1, 1]
    float_row = [1.0, 1, 1]
    assert explainer.reason(integer_row, smallest=True, interval=(1, 1)).names == ["a"]
    assert explainer.reason(float_row, exclude="a", interval=(1, 1)).conditions == ["b > 0.5", "c > 0.5"]
    assert explainer.reason(integer_row, exclude="a", interval=(1, 1)).conditions == ["b >= 1", "c >= 1"]


def test_column_group_is_one_player(boolean_tree):
    explainer = Explainer(boolean_tree, groups={"pair": ["b", "c"]})
    assert explainer.reason([1, 1, 1], weights={"a": 2}, interval=(1, 1)).names == ["pair"]
    assert explainer.contrast([0, 0, 0], frozen="a", interval=0.5).names == ["pair"]


def test_unpickled_multithreaded_explainer_proves_sparse_rows_with_log_link():
    x, y = generate_numeric_data(400, 6, missing_value=0.0)
    rows = sparse.csr_matrix(x)
    model = create_xgboost(objective="count:poisson").fit(rows, np.exp(y / 3))
    explainer = pickle.loads(pickle.dumps(Explainer(model, threads=2)))

    for index, contrast in enumerate(explainer.contrast_each(rows[:20], interval=0.1)):
        assert contrast.prediction == pytest.approx(model.predict(rows[index])[0], rel=1e-5)
        assert abs(model.predict(contrast.witness)[0] - contrast.prediction) > 0.1

    actual = [reason.conditions for reason in explainer.reason_each(rows[:6])]
    expected = [Explainer(model, threads=1).reason(rows[index]).conditions for index in range(6)]
    assert actual == expected


def test_reason_after_timeout_is_sufficient_with_unproven_minimality():
    x, y = load_digits(return_X_y=True)
    model = RandomForestClassifier(60, random_state=0).fit(x[100:], y[100:])

    reason = Explainer(model).reason(x[0], timeout=1e-3, smallest=True)

    assert reason.minimality == "unproven"
    matching_rows = np.where(reason.kept, x[0], x)
    assert (model.predict(matching_rows) == reason.prediction).all()


def test_row_on_decision_boundary_has_model_prediction():
    x, _ = generate_numeric_data(101)
    model = IsolationForest(n_estimators=7, contamination=0.25, random_state=0).fit(x)
    (boundary_index,) = np.flatnonzero(model.decision_function(x) == 0)

    reason = Explainer(model).reason(x[boundary_index])

    assert reason.prediction == model.predict(x)[boundary_index] == 1


def test_predict_that_disagrees_with_trees_raises():
    class NegatedTree(DecisionTreeClassifier):
        def predict(self, X):
            return ~super().predict(X)

    x, y = generate_numeric_data()
    model = NegatedTree().fit(x, y > 0)
    with pytest.raises(WhysoError, match="no proof can hold"):
        Explainer(model).reason(x[0])


def test_unsupported_model_falls_back_to_search_and_claims_no_proof():
    x, y = generate_numeric_data()
    model = CalibratedClassifierCV(create_forest(), cv=2).fit(x, y > 0)

    reason = Explainer(model, x[:20]).reason(x[0])

    assert reason.holds_for == "masked input"
    assert "no proof" in repr(reason)
