"""A pandas argument with one value per row is aligned with the rows by its index."""

import numpy as np
import pandas as pd
import pytest
from labelled_data import FRAME, TARGET
from numpy.testing import assert_array_equal
from samples import create_xgboost
from sklearn.tree import DecisionTreeRegressor

import whyso
from whyso import Explainer, WhysoError, maskers


@pytest.fixture(scope="module")
def shuffled_rows():
    return FRAME[:40].sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def attribution(shuffled_rows):
    explainer = Explainer(create_xgboost().fit(FRAME, TARGET), groups={"cd": ["c", "d"]})
    return explainer.attribute(shuffled_rows)


def test_cohorts_ids_and_masks_are_aligned_by_index(shuffled_rows, attribution):
    is_high = (shuffled_rows["a"] > 0).to_numpy()
    expected = attribution.values[is_high]
    for source in (shuffled_rows, shuffled_rows.sort_values("b"), FRAME[:40], FRAME):
        mask = source["a"] > 0
        labels = mask.map({True: "high", False: "low"})
        assert_array_equal(attribution.cohorts(labels)["high"].values, expected)
        assert_array_equal(attribution.cohorts(labels.astype("category"))["high"].values, expected)
        assert_array_equal(attribution.cohorts({"high": mask})["high"].values, expected)
        assert_array_equal(attribution[mask].values, expected)
        for ids in (source["b"], source[["b"]], {"b": source["b"]}):
            assert_array_equal(attribution.with_ids(ids).to_frame()["b (id)"], shuffled_rows["b"])

    index_by_group = shuffled_rows.groupby(is_high).groups
    assert_array_equal(attribution.cohorts(index_by_group)["True"].values, expected)


def test_ids_with_unmatched_default_index_are_aligned_by_position(attribution):
    ids = pd.Series(np.arange(10), name="id")
    assert_array_equal(attribution[:10].with_ids(ids).to_frame()["id"], ids)


def test_rows_with_unmatched_default_index_are_aligned_by_position(shuffled_rows):
    rows = shuffled_rows[:10]
    ids = rows["a"].rename("id")
    attribution = Explainer(create_xgboost().fit(FRAME, TARGET)).attribute(rows.reset_index(drop=True))
    assert_array_equal(attribution.with_ids(ids).to_frame()["id"], ids)
    with pytest.raises(WhysoError, match="of 10 rows"):
        attribution.with_ids(FRAME["a"])


def test_index_that_cannot_be_aligned_is_rejected(shuffled_rows, attribution):
    column = shuffled_rows["a"]
    with pytest.raises(WhysoError, match=r"index of the cohort labels cannot be matched .* lacks"):
        attribution.cohorts(column.set_axis(column.index + 1))
    with pytest.raises(WhysoError, match="repeated labels"):
        attribution.with_ids(column.set_axis(column.index // 2))
    with pytest.raises(WhysoError, match="index of the rows lacks 99"):
        attribution[pd.Index([99])]


def test_report_aligns_ids_and_row_mask_by_index(tmp_path):
    rows = FRAME.iloc[[4, 2, 0, 5, 1, 3]]
    explainer = Explainer(create_xgboost().fit(FRAME, TARGET))
    names = pd.Series([f"patient {index}" for index in range(6)], name="name")

    path = explainer.report(rows, tmp_path / "report.html", ids=names, rows=names == "patient 2")

    prediction = explainer.attribute(FRAME[2:3]).prediction[0, 0]
    assert f"name patient 2: {prediction:.4g}" in path.read_text()


def test_hmil_aligns_labels_with_documents_by_index():
    pytest.importorskip("torch")
    documents = pd.Series([{"n": index} for index in range(8)])
    labels = pd.Series(np.arange(8) / 8)
    expected = whyso.hmil.fit(documents, labels, epochs=2).predict(documents)
    actual = whyso.hmil.fit(documents, labels[::-1], epochs=2).predict(documents)
    assert_array_equal(actual, expected)


def test_labels_margins_and_weights_are_aligned_by_index():
    rows = FRAME[:60].sample(frac=1, random_state=0)
    labels = (rows["a"] > 0).astype(int)
    model = create_xgboost("Classifier").fit(FRAME, TARGET > 0)

    def compute_results(row_values):
        loss_attribution = Explainer(model, FRAME[:3], output="log_loss").attribute(rows, y=row_values)
        shifted_attribution = Explainer(model).attribute(rows, base_margin=row_values)
        weighted_attribution = Explainer(model, maskers.Background(rows, row_values)).attribute(rows)
        margins = whyso.trees.read(model).predict(rows, row_values)
        estimator = DecisionTreeRegressor(max_depth=3, random_state=0)
        proxy = whyso.surrogates.MissingProxy.fit(model, rows, row_values, estimator=estimator, min_fidelity=-100)
        return [
            loss_attribution.values,
            shifted_attribution.prediction,
            weighted_attribution.values,
            margins,
            proxy.predict(rows),
        ]

    series_results = compute_results(labels.sort_index())
    array_results = compute_results(labels.to_numpy())
    for actual, expected in zip(series_results, array_results):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("method_name", ["attribute_each", "reason_each", "contrast_each"])
@pytest.mark.parametrize("suffix", [".json", ".parquet"])
def test_ids_of_result_sequence_are_aligned_by_index(method_name, suffix, tmp_path):
    explainer = Explainer(create_xgboost("Classifier").fit(FRAME, TARGET > 0))
    original = getattr(explainer, method_name)(FRAME.iloc[[2, 0, 1]])
    path = tmp_path / f"results{suffix}"
    original.save(path)
    names = pd.Series(["zero", "one", "two"], name="name")
    for results in (original, whyso.load(path)):
        assert results.with_ids(names).ids.get_column(0).tolist() == ["two", "zero", "one"]
        assert results[:1].with_ids(names).ids.get_column(0).tolist() == ["two"]
