"""Columns of the input and of the background are matched as the model matches them."""

import pandas as pd
import pytest
from labelled_data import (
    FRAME,
    INTEGER_FRAME,
    MATRIX,
    MULTIINDEX_FRAME,
    SORTED_FRAME,
    TARGET,
    assert_same_attribution,
    get_values_by_player,
)
from numpy.testing import assert_allclose, assert_array_equal
from samples import create_catboost, create_lightgbm, create_xgboost, get_raw_output_function
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import whyso
from whyso import Explainer, WhysoError, maskers


@pytest.mark.parametrize("method", ["auto", "permutation"])
@pytest.mark.parametrize("make_model", [create_xgboost, create_lightgbm, create_catboost])
def test_integer_labels_are_matched_by_name_in_input_and_background(make_model, method):
    model = make_model().fit(INTEGER_FRAME, TARGET)
    expected = Explainer(model, INTEGER_FRAME[:5]).attribute(INTEGER_FRAME[5:8], method)
    assert_allclose(expected.prediction[:, 0], get_raw_output_function(model)(INTEGER_FRAME[5:8]), atol=1e-5)

    records = SORTED_FRAME[5:8].to_dict("records")
    for background in (INTEGER_FRAME[:5], SORTED_FRAME[:5], maskers.Background(SORTED_FRAME[:5])):
        explainer = Explainer(model, background)
        for rows in (MATRIX[5:8], SORTED_FRAME[5:8], records):
            actual = explainer.attribute(rows, method)
            assert_allclose(actual.prediction, expected.prediction)
            assert_allclose(actual.base, expected.base)
            if method == "auto":
                assert_same_attribution(actual, expected)


def test_witness_keeps_integer_labels_of_input():
    model = create_xgboost("Classifier").fit(INTEGER_FRAME, TARGET > 0)
    row = SORTED_FRAME[:1]
    contrast = Explainer(model).contrast(row, frozen=["1"])

    is_changed = (contrast.witness != row).iloc[0]
    assert [str(label) for label in row.columns[is_changed]] == contrast.names
    assert "1" not in contrast.names
    assert model.predict(contrast.witness[INTEGER_FRAME.columns]) != model.predict(INTEGER_FRAME[:1])


def test_function_receives_integer_labels_in_background_order():
    weights = [1, 2, 3, 4]
    for background, rows in ((INTEGER_FRAME, SORTED_FRAME), (SORTED_FRAME, INTEGER_FRAME)):
        explainer = Explainer(lambda table: table.to_numpy() @ weights, background[:1])
        actual = get_values_by_player(explainer.attribute(rows[1:2]))
        expected = (background[1:2] - background.iloc[0]) * weights
        assert_allclose(actual, expected.sort_index(axis=1))


def test_default_labels_are_matched_by_position():
    unnamed_rows = pd.DataFrame(MATRIX[:3])
    for labels in (list("abcd"), [10, 20, 30, 40], ["a", "1", "c", "d"]):
        model = create_xgboost().fit(FRAME.set_axis(labels, axis=1), TARGET)
        attribution = Explainer(model).attribute(unnamed_rows)
        assert_allclose(attribution.prediction[:, 0], model.predict(MATRIX[:3]), atol=1e-5)


def test_default_labels_that_overlap_other_integer_labels_are_rejected():
    zero_based_frame = pd.DataFrame(MATRIX)
    one_based_frame = FRAME.set_axis([1, 2, 3, 4], axis=1)
    zero_based_model = create_xgboost().fit(zero_based_frame, TARGET)
    one_based_model = create_xgboost().fit(one_based_frame, TARGET)
    with pytest.raises(WhysoError, match="lacks columns that the model has: '4'"):
        Explainer(one_based_model).attribute(zero_based_frame[:3])
    with pytest.raises(WhysoError, match="lacks columns that the model has: '0'"):
        Explainer(zero_based_model).attribute(one_based_frame)


def test_integer_labels_are_matched_by_position_for_scikit_learn():
    model = DecisionTreeRegressor(max_depth=4, random_state=0).fit(INTEGER_FRAME, TARGET)
    rows = SORTED_FRAME[:9]
    attribution = Explainer(model).attribute(rows)
    assert_allclose(attribution.prediction[:, 0], model.predict(rows))


@pytest.mark.parametrize("method", ["auto", "permutation"])
@pytest.mark.parametrize("make_model", [create_xgboost, create_catboost])
def test_multiindex_columns_are_matched_in_any_order(make_model, method):
    model = make_model().fit(MULTIINDEX_FRAME, TARGET)
    explainer = Explainer(model, MULTIINDEX_FRAME.iloc[:5, [1, 0, 3, 2]])
    expected = Explainer(model, MATRIX[:5]).attribute(MATRIX[5:8], method)

    actual = explainer.attribute(MULTIINDEX_FRAME.iloc[5:8, ::-1], method)
    assert_allclose(actual.prediction[:, 0], get_raw_output_function(model)(MULTIINDEX_FRAME[5:8]), atol=1e-5)
    assert_allclose(actual.base, expected.base)
    if method == "auto":
        assert_allclose(actual.values[:, ::-1], expected.values, atol=1e-9)

    record = MULTIINDEX_FRAME.iloc[5].to_dict()
    assert_allclose(explainer.attribute(record, method).prediction, expected.prediction[:1])


def test_options_accept_multiindex_labels(tmp_path):
    label = ("price", "mean")
    model = create_xgboost("Classifier").fit(MULTIINDEX_FRAME, TARGET > 0)
    explainer = Explainer(model, groups={"unit": [("unit count", "mean"), ("unit count", 7)]})
    rows = MULTIINDEX_FRAME[:20]

    attribution = explainer.attribute(rows)
    assert_array_equal(attribution[:, label].values, attribution.values[:, :1])
    assert len(attribution.cohorts(label)) == 2

    contrast = explainer.contrast(rows[:1], frozen=[label])
    assert str(label) not in contrast.names

    rule = rows.iloc[0].to_dict()
    assert explainer.check(rows[:1], rule).holds

    path = tmp_path / "values.json"
    attribution.save(path)
    pd.testing.assert_frame_equal(whyso.load(path).data.native, rows)


def test_groups_accept_integer_labels_and_indices():
    frame = FRAME.set_axis([10, 20, 30, 40], axis=1)
    integer_explainer = Explainer(create_xgboost().fit(frame, TARGET), groups={"labels": [10, 30], "indices": [1, 3]})
    string_explainer = Explainer(
        create_xgboost().fit(FRAME, TARGET), groups={"labels": ["a", "c"], "indices": ["b", "d"]}
    )
    assert_same_attribution(integer_explainer.attribute(frame[:2]), string_explainer.attribute(FRAME[:2]))


def test_integer_that_is_both_label_and_index_is_rejected():
    explainer = Explainer(create_xgboost().fit(INTEGER_FRAME, TARGET))
    with pytest.raises(WhysoError, match="frozen has 3, which is the name of one player and the index of another"):
        explainer.contrast(INTEGER_FRAME[:1], frozen=[3])


@pytest.mark.parametrize(
    "model", [KNeighborsRegressor(), LinearRegression(), create_xgboost()], ids=["agnostic", "linear", "tree"]
)
def test_reordered_background_is_matched_to_model_if_input_is_array(model):
    model.fit(FRAME, TARGET)
    reordered_frame = FRAME[list("cadb")]

    expected = Explainer(model, FRAME[:4]).attribute(FRAME[5:7], "exact")
    for background in (reordered_frame[:4], maskers.Background(reordered_frame[:4])):
        actual = Explainer(model, background).attribute(MATRIX[5:7], "exact")
        assert_same_attribution(actual, expected)

    reference_masker = maskers.Reference(reordered_frame[:1])
    actual = Explainer(model, masker=reference_masker).attribute(MATRIX[5:7], "leave-one-out")
    expected = Explainer(model, FRAME[:1]).attribute(FRAME[5:7], "leave-one-out")
    assert_same_attribution(actual, expected)

    explainer = Explainer(model, masker=maskers.Nearest.fit(reordered_frame, 3))
    assert_same_attribution(explainer.attribute(MATRIX[5:7]), explainer.attribute(FRAME[5:7]))


@pytest.mark.parametrize(
    "frame", [FRAME, INTEGER_FRAME, SORTED_FRAME, MULTIINDEX_FRAME], ids=lambda frame: str(list(frame))
)
@pytest.mark.parametrize(
    "model", [KNeighborsRegressor(), LinearRegression(), create_xgboost()], ids=["agnostic", "linear", "tree"]
)
def test_background_is_matched_to_input_if_model_has_no_feature_names(model, frame):
    model.fit(frame.to_numpy(), TARGET)
    array_explainer = Explainer(model, frame[:20].to_numpy())
    reordered_frame = frame[:20].sort_index(axis=1) if frame is INTEGER_FRAME else frame.iloc[:20, [2, 0, 3, 1]]
    streamed_background = maskers.Streamed(lambda: [reordered_frame[:7], reordered_frame[7:]])
    rows = frame[30:32]
    background_row = frame[1:2]

    for background in (reordered_frame, streamed_background):
        explainer = Explainer(model, background)
        assert_allclose(explainer.attribute(rows).values, array_explainer.attribute(rows).values, atol=1e-9)
        assert_array_equal(explainer.reason(rows[:1]).kept, array_explainer.reason(rows[:1]).kept)
        assert explainer.reason(background_row).coverage == array_explainer.reason(background_row).coverage


def test_record_keys_are_matched_to_background_if_model_has_no_feature_names():
    model = DecisionTreeRegressor(max_depth=4, random_state=0).fit(MATRIX, TARGET)
    explainer = Explainer(model, FRAME[:9])
    record = FRAME[list("dbca")].iloc[20].to_dict()
    assert_same_attribution(explainer.attribute(record), explainer.attribute(FRAME[20:21]))


def test_conditional_masker_matches_integer_labels(tmp_path):
    model = create_xgboost().fit(INTEGER_FRAME, TARGET)
    expected = Explainer(model, masker=maskers.Nearest.fit(INTEGER_FRAME, 3)).attribute(INTEGER_FRAME[:2])

    path = tmp_path / "masker.json"
    maskers.Nearest.fit(SORTED_FRAME, 3).save(path)
    actual = Explainer(model, masker=whyso.load(path)).attribute(INTEGER_FRAME[:2])
    assert_same_attribution(actual, expected)

    named_model = create_xgboost().fit(FRAME, TARGET)
    unnamed_masker = maskers.Nearest.fit(pd.DataFrame(MATRIX), 3)
    actual = Explainer(named_model, masker=unnamed_masker).attribute(FRAME[:2])
    assert_allclose(actual.values, expected.values, atol=1e-9)


def test_series_of_constants_is_matched_by_name():
    model = LinearRegression().fit(FRAME, TARGET)
    constants = FRAME.max()
    attribution = Explainer(model, masker=maskers.Constant(constants[::-1])).attribute(FRAME[:1])
    assert_allclose(attribution.base[0], model.predict(constants.to_frame().T))


def test_rows_of_correlation_frame_are_matched_to_its_columns():
    correlation_frame = FRAME.corr()
    actual = whyso.Correlations.from_matrix(correlation_frame.iloc[[2, 0, 3, 1]])
    expected = whyso.Correlations.from_matrix(correlation_frame)
    assert_allclose(actual.matrix, expected.matrix)
