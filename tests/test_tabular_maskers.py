"""Maskers, groups and fixed columns define the game of a black-box model, which receives the caller's table type."""

import narwhals
import numpy as np
import oracles
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from samples import RecordingModel, create_xgboost, generate_mixed_data, generate_numeric_data, predict_nonlinear
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from whyso import Explainer, maskers

X, Y = generate_numeric_data()


def test_weighted_background_matches_enumeration():
    background = X[3:7]
    weights = [1, 0, 3, 0.5]

    result = Explainer(predict_nonlinear, masker=maskers.Background(background, weights)).attribute(X[:3])

    expected = oracles.compute_interventional(predict_nonlinear, X[:3], background, weights=weights)
    assert_allclose(result.values, expected, atol=1e-12)


def test_reference_is_equivalent_to_one_background_row():
    result = Explainer(predict_nonlinear, masker=maskers.Reference(X[3])).attribute(X[:3])
    assert_allclose(result.values, oracles.compute_interventional(predict_nonlinear, X[:3], X[3:4]), atol=1e-12)


@pytest.mark.parametrize("model", [predict_nonlinear, create_xgboost().fit(X, Y), Ridge().fit(X, Y)])
def test_streamed_background_matches_in_memory_background(tmp_path, model):
    np.save(tmp_path / "rows.npy", X)
    np.savetxt(tmp_path / "rows.csv", X, delimiter=",")
    expected = Explainer(model, X).attribute(X[:2]).values

    for source in (tmp_path / "rows.npy", tmp_path / "rows.csv", lambda: np.array_split(X, 7)):
        result = Explainer(model, masker=maskers.Streamed(source)).attribute(X[:2])
        assert_allclose(result.values, expected, atol=1e-12)


def test_callback_masker_matches_enumeration():
    masker = maskers.Callback(lambda row, mask: np.where(mask, row, 0.5))

    result = Explainer(predict_nonlinear, masker=masker).attribute(X[:2])

    expected = oracles.compute_interventional(predict_nonlinear, X[:2], np.full((1, 4), 0.5))
    assert_allclose(result.values, expected, atol=1e-12)


def test_custom_masker_defines_players_and_absence():
    class LetterMasker:
        absence = "deleted"

        def split(self, word):
            letters = np.array(list(word))

            def build_words(coalitions, draws):
                return ["".join(letters[coalition]) for coalition in coalitions]

            return maskers.Masked(list(word), build_words)

    def predict(words):
        return [("ab" in word) + len(word) for word in words]

    result = Explainer(predict, masker=LetterMasker()).attribute("abc")

    assert result.top() == [("a", 1.5), ("b", 1.5), ("c", 1.0)]
    assert result.semantics.absence == "deleted"


def test_group_of_columns_is_one_player():
    column_to_player = [0, 1, 2, 0]

    result = Explainer(predict_nonlinear, X[2:6], groups={"ends": [0, 3]}).attribute(X[:2])

    expected = oracles.compute_interventional(predict_nonlinear, X[:2], X[2:6], column_to_player=column_to_player)
    assert result.players == ["ends", "x1", "x2"]
    assert_allclose(result.values, expected, atol=1e-12)


def test_fixed_column_is_present_in_every_coalition():
    def compute_values_with_last_player_fixed(table):
        # The second half of the table has the coalitions that contain the last player.
        return oracles.compute_values(table[len(table) // 2 :])

    booster = create_xgboost().fit(X, Y)
    for model, predict in ((predict_nonlinear, predict_nonlinear), (booster, booster.predict)):
        result = Explainer(model, X[2:6], fixed=["x3"]).attribute(X[:2])
        expected = oracles.compute_interventional(predict, X[:2], X[2:6], compute_values_with_last_player_fixed)
        assert_allclose(result.values, expected, atol=1e-6)
        result.check_additivity()


def test_model_receives_sparse_rows_as_sparse():
    dense_columns, _ = generate_numeric_data(row_count=9, column_count=5, missing_value=0.0)
    used_columns = sparse.csr_matrix(dense_columns)
    empty_columns = sparse.csr_matrix((9, 500_000))
    x = sparse.hstack([empty_columns, used_columns], "csr")
    model = RecordingModel(lambda rows: predict_nonlinear(rows[:, -5:]))

    result = Explainer(model, x[3:]).attribute(x[:3])

    expected = oracles.compute_interventional(predict_nonlinear, used_columns[:3], used_columns[3:])
    assert {type(batch) for batch in model.batches} == {sparse.csr_matrix}
    assert_allclose(result.values[:, -5:], expected, atol=1e-12)
    assert not result.values[:, :-5].any()


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.table])
def test_model_receives_table_type_and_dtypes_of_input(convert):
    frame, _ = generate_mixed_data()
    frame = frame.astype({"pay": np.float32, "job": str})
    frame["is_senior"] = frame["age"] > 40
    rows = convert(frame[:3])

    def predict(table):
        batch = table if isinstance(table, pd.DataFrame) else table.to_pandas()
        age_term = batch["age"] * (batch["job"] == "NA")
        pay_term = batch["pay"] * (batch["town"] == "town 1") * batch["is_senior"]
        return age_term + pay_term

    model = RecordingModel(predict)
    result = Explainer(model, convert(frame[3:12])).attribute(rows)

    assert_allclose(result.values, oracles.compute_interventional(predict, frame[:3], frame[3:12]), atol=1e-9)
    assert {type(batch) for batch in model.batches} == {type(rows)}
    for batch in model.batches:
        assert narwhals.from_native(batch).schema == narwhals.from_native(rows).schema


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
@pytest.mark.parametrize("dtypes", [("f4", "f4"), ("f8", "f8"), ("i2", "f4"), ("i8", "i8")])
def test_masking_with_missing_values_preserves_numeric_dtypes(convert, dtypes):
    frame = pd.DataFrame({"a": np.array([1, 2, 3], dtypes[0]), "b": np.array([4, 7, 9], dtypes[1])})
    rows = convert(frame)

    def predict(table):
        batch = table.to_pandas().fillna(-1)
        return batch["a"] * batch["b"]

    model = RecordingModel(predict)
    result = Explainer(model, masker=maskers.Constant()).attribute(rows)

    assert_allclose(result.values[..., 0], [[3, 0], [9, 4], [16, 10]])
    assert model.batches
    for batch in model.batches:
        assert batch.schema == rows.schema


def test_integer_rows_are_promoted_for_fractional_background():
    explainer = Explainer(lambda rows: rows.sum(axis=1), [[0.5, 0.25]])
    result = explainer.attribute(np.array([[1, 2]]))
    assert_allclose(result.values.ravel(), [0.5, 1.75])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_pipeline_accepts_polars_and_arrow_tables(convert):
    if convert is pl.from_pandas:
        pytest.importorskip("sklearn", "1.8")  # earlier versions do not recognize a current polars frame
    frame, y = generate_mixed_data(categorical_dtype=object)
    preprocessor = make_column_transformer((OneHotEncoder(), ["town", "job"]), remainder="passthrough")
    model = make_pipeline(preprocessor, KNeighborsRegressor()).fit(frame, y)

    result = Explainer(model, convert(frame[2:6])).attribute(convert(frame[:2]))

    assert_allclose(result.values, oracles.compute_interventional(model.predict, frame[:2], frame[2:6]), atol=1e-12)


def test_pipeline_accepts_reordered_text_columns():
    frame, y = generate_mixed_data(categorical_dtype=object)
    preprocessor = make_column_transformer((OneHotEncoder(), ["town", "job"]), remainder=StandardScaler())
    model = make_pipeline(preprocessor, KNeighborsRegressor()).fit(frame, y)
    background = frame[2:6]
    column_order = [3, 1, 0, 2]
    expected = oracles.compute_interventional(model.predict, frame[:2], background)[:, column_order]

    for source in (model, model.predict, lambda rows: model.predict(rows)):
        result = Explainer(source, background).attribute(frame.iloc[:2, column_order])
        assert_allclose(result.values, expected, atol=1e-12)
