"""Post-processing of attributions: groups, spreading, contributor filters, cohorts and summaries."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from signal_data import COLUMN_NAMES, FRAME, TREE_MODEL

from whyso import Correlations, Explainer, WhysoError, maskers


@pytest.fixture(scope="module")
def attribution():
    return Explainer(TREE_MODEL).attribute(FRAME)


def compute_signal_weights():
    """Return the largest absolute correlation of each signal (Glucose, BP, Age) with each column."""
    correlations = FRAME.corr().abs().to_numpy()
    return np.vstack([correlations[:2].max(axis=0), correlations[2:]])


def select_contributors(values, max_count, sum_ratio, sign):
    """Return the indices of the largest values with the requested sign that reach `sum_ratio` of their total."""
    candidates = [index for index, value in enumerate(values) if value != 0 and value * sign >= 0]
    candidates.sort(key=lambda index: -abs(values[index]))
    required_sum = sum_ratio * sum(abs(values[index]) for index in candidates)
    selected_indices = []
    selected_sum = 0
    for index in candidates:
        if selected_sum >= required_sum:
            break
        selected_indices.append(index)
        selected_sum += abs(values[index])
    return selected_indices[:max_count]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_groups_from_file_or_signal_names_match_explicit_groups(attribution, tmp_path, encoding):
    path = tmp_path / "groups.tsv"
    path.write_text('# sugar\n.last\tGlucose\t\n\n"ftr_2" \t GLUCOSE\nBP.max\tBP\n', encoding, newline="\r\n")
    expected = Explainer(TREE_MODEL, groups={"Glucose": COLUMN_NAMES[:2], "BP": [2]}).attribute(FRAME)
    for groups in (path, str(path), "BY_SIGNAL"):
        actual = Explainer(TREE_MODEL, groups=groups).attribute(FRAME)
        assert actual.players == ["Glucose", "BP", "Age"]
        assert_allclose(actual.values, expected.values)

    summed = attribution.summed(path)
    assert_allclose(summed.values[:, 0], attribution.values[:, :2].sum(axis=1))
    assert summed.semantics.index == "summed shapley"
    assert summed.semantics.index != expected.semantics.index
    assert summed.semantics.additive


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Age\ta\n\nPulse\tb", "line 3: 'Pulse' matches no feature"),
        ("Glucose\ta", "line 1: 'Glucose' matches several features"),
        ("Age a", "line 1: expected a feature and a group with a tab"),
        ("Age\ta\nAge\tb", "line 2: 'Age' is in the group 'a' already"),
        ("\n", "names no groups"),
    ],
)
def test_invalid_group_file_is_rejected(attribution, tmp_path, content, message):
    path = tmp_path / "groups.tsv"
    path.write_text(content)
    with pytest.raises(WhysoError, match=message):
        attribution.summed(path)


def test_spread_matches_formula_for_every_correlation_source(attribution, tmp_path):
    covariance = FRAME.cov()
    FRAME.iloc[:, ::-1].cov().to_csv(tmp_path / "named.csv")
    covariance.iloc[[1, 0, 3, 2]].to_csv(tmp_path / "shuffled.csv", index_label="feature")
    covariance.to_csv(tmp_path / "plain.csv", header=False, index=False)
    expected = attribution.values[..., 0] @ compute_signal_weights().T

    for source in (Correlations.fit(FRAME), covariance, covariance.to_numpy(), *tmp_path.iterdir()):
        actual = attribution.spread(source, "BY_SIGNAL")
        assert_allclose(actual.values[..., 0], expected, atol=1e-9)
        assert not actual.semantics.additive


def test_spread_of_grouped_attribution_uses_largest_correlation_between_groups():
    attribution = Explainer(TREE_MODEL, groups="BY_SIGNAL").attribute(FRAME)
    signal_weights = compute_signal_weights()
    group_weights = np.column_stack([signal_weights[:, :2].max(axis=1), signal_weights[:, 2:]])
    expected = attribution.values[..., 0] @ group_weights.T
    assert_allclose(attribution.spread(FRAME.cov()).values[..., 0], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [(np.eye(3), "3 by 3, and there are 4"), (FRAME, "must be square"), (np.tri(4), "not symmetric")],
)
def test_invalid_correlation_matrix_is_rejected(attribution, matrix, message):
    with pytest.raises(WhysoError, match=message):
        attribution.spread(matrix)


def test_correlations_support_missing_values_categories_and_constants():
    frame = FRAME.iloc[:, :2].assign(one=1.0, high=FRAME["Age"] > 0)
    frame.iloc[::3, 0] = np.nan
    expected = np.maximum(frame.corr().abs().fillna(0), np.eye(4))
    actual = Correlations.fit(frame.astype({"high": str})).matrix
    assert_allclose(actual, expected, atol=1e-9)


@given(
    row=st.lists(st.integers(-3, 3), min_size=1, max_size=16),
    max_count=st.none() | st.integers(1, 16),
    sum_ratio=st.sampled_from([0.25, 0.5, 1]),
    sign=st.integers(-1, 1),
)
def test_contributors_are_filtered_by_count_sum_ratio_and_sign(row, max_count, sum_ratio, sign):
    explainer = Explainer(lambda rows: rows.sum(axis=1), masker=maskers.Constant(0))
    attribution = explainer.attribute(np.array([row], float), "leave-one-out")

    contributors = attribution.contributors(max_count, sum_ratio, sign)

    expected_indices = select_contributors(row, max_count, sum_ratio, sign)
    expected_values = [row[index] for index in expected_indices]
    assert contributors["player"].tolist() == [f"x{index}" for index in expected_indices]
    assert contributors["value"].tolist() == expected_values
    assert contributors["contribution"].tolist() == expected_values


def test_contributors_support_text_columns_groups_and_several_outputs():
    def predict(table):
        is_cook = (table["job"] == "cook").fill_null(False).to_numpy()
        return np.column_stack([9 * is_cook, table["high"] / 30])

    rows = pl.DataFrame({"job": ["cook", None], "high": [120, 150], "low": [80.5, 90]})
    background = rows[1:].with_columns(high=0)
    explainer = Explainer(predict, background, groups={"pressure": ["high", "low"]})

    contributors = explainer.attribute(rows).with_ids(["a", "b"]).contributors(1)

    assert contributors.rows() == [
        ("a", 0, 1, "job", "cook", 9.0, "output 0"),
        ("b", 1, 1, "pressure", "150 / 90", 5.0, "output 1"),
    ]


def test_cohorts_report_mean_absolute_values(attribution):
    is_old = FRAME["Age"] > FRAME["Age"].median()
    absolute_values = np.abs(attribution.values[..., 0])
    expected = [absolute_values[~is_old].mean(axis=0), absolute_values[is_old].mean(axis=0)]
    for by in ("Age", is_old, {"young": ~is_old, "old": is_old}):
        table = attribution.cohorts(by).to_frame().set_index("player")
        assert_allclose(table.loc[COLUMN_NAMES].T, expected)


def test_describe_reports_mean_absolute_value_and_correlation(attribution):
    summary = attribution.describe().set_index("player").loc[COLUMN_NAMES]
    correlations = [np.corrcoef(FRAME[name], attribution[:, name].values.ravel())[0, 1] for name in COLUMN_NAMES]
    assert_allclose(summary["mean size"], np.abs(attribution.values[..., 0]).mean(axis=0))
    assert_allclose(summary["correlation"], correlations)
