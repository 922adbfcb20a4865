"""Conditional maskers agree with the closed form for Gaussian data, and preserve dependence in mixed tables."""

import functools

import numpy as np
import oracles
import pandas as pd
import polars as pl
import pytest
from dependent_data import COVARIANCE, LINEAR_MODEL, WEIGHTS, X, compute_relative_error, generate_mixed_frame
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import whyso
from whyso import Explainer, WhysoError, maskers, methods

MASKER_NAMES = ["Nearest", "Gaussian", "Gibbs", "GAN"]


def fit_masker(masker_name, data):
    if masker_name == "GAN":
        pytest.importorskip("torch")
        return maskers.GAN.fit(data, steps=500)
    return getattr(maskers, masker_name).fit(data)


@functools.cache
def get_mixed_frame_masker(masker_name):
    return fit_masker(masker_name, generate_mixed_frame())


@pytest.mark.parametrize(
    ("masker_name", "max_error"), [("Nearest", 0.1), ("Gaussian", 0.02), ("Gibbs", 0.1), ("GAN", 0.25)]
)
def test_conditional_values_approximate_closed_form(masker_name, max_error):
    rows = X[:6]
    attribution = Explainer(LINEAR_MODEL, masker=fit_masker(masker_name, X)).attribute(rows)
    assert compute_relative_error(attribution, rows) < max_error
    assert attribution.semantics.absence == "conditional"
    attribution.check_additivity()


@pytest.mark.parametrize("masker_name", MASKER_NAMES)
def test_sampled_categories_and_missing_values_depend_on_present_columns(masker_name):
    frame = generate_mixed_frame()
    masker = get_mixed_frame_masker(masker_name)
    for category, min_size in (("a", 0), ("c", 20)):
        row = frame[frame["kind"] == category][:1]

        samples = masker.sample(row, frame.columns == "kind")
        assert list(samples.dtypes) == list(frame.dtypes)
        assert (samples["one"] == 1).all()
        assert samples["size"].between(min_size - 1, min_size + 6).mean() > 0.85
        is_dose_missing = category == "a"
        assert (samples["dose"].isna() == is_dose_missing).mean() > 0.85

        samples = masker.sample(row, frame.columns == "size")
        assert (samples["kind"] == category).mean() > 0.8
        assert np.median(abs(samples["twice"] - 2 * row["size"].item())) <= 2


@pytest.mark.parametrize("masker_name", MASKER_NAMES)
def test_values_are_invariant_to_saving_batch_size_column_order_and_table_type(masker_name, tmp_path):
    def predict(rows):
        is_b = (rows["kind"] == "b").to_numpy()
        dose = np.nan_to_num(rows["dose"].to_numpy())
        return rows["size"].to_numpy() + 5 * is_b + dose

    rows = generate_mixed_frame()[:2]
    masker = get_mixed_frame_masker(masker_name)
    path = tmp_path / "masker.json"
    masker.save(path)
    expected = Explainer(predict, masker=masker).attribute(rows, "exact").values

    loaded_explainer = Explainer(predict, masker=whyso.load(path), batch_size=333)
    reversed_attribution = loaded_explainer.attribute(rows.iloc[1:, ::-1], "exact")
    assert_allclose(reversed_attribution.values[:, ::-1], expected[1:], atol=1e-9)

    polars_rows = pl.from_pandas(rows.astype({"kind": str}))
    polars_attribution = Explainer(predict, masker=masker).attribute(polars_rows, "exact")
    assert_allclose(polars_attribution.values, expected, atol=1e-9)


@pytest.mark.parametrize("masker_name", ["Nearest", "Gibbs"])
@pytest.mark.parametrize("method", ["kernel", "permutation", "complementary", "gaussian-process", "lime"])
def test_estimators_approximate_exact_conditional_values(masker_name, method):
    explainer = Explainer(LINEAR_MODEL, masker=fit_masker(masker_name, X[:300]))
    actual = explainer.attribute(X[0], method, budget=9000)
    expected = explainer.attribute(X[0], "exact")
    assert_allclose(actual.values, expected.values, atol=0.15)


def test_causal_values_assign_total_effect_to_root_of_chain():
    explainer = Explainer(LINEAR_MODEL, masker=maskers.Gaussian.fit(X))
    chain = methods.Causal([(0, 1), (1, 2), (2, 3)])
    attribution = explainer.attribute(X[0], chain)
    total_effect = X[0, 0] * COVARIANCE[0] @ WEIGHTS
    assert_allclose(attribution.values[0, 0, 0], total_effect, atol=0.05)


def test_nearest_masker_averages_neighbors_and_uses_all_rows_for_empty_coalition():
    frame = pd.DataFrame({"kind": list("aabbb"), "size": [0.0, 10, 1, 2, 100]})
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(frame[["size"]], [0, 1, 0, 0, 1])

    def predict_margin(rows):
        return model.decision_function(rows[["size"]])

    def compute_mean_probability(sizes):
        margins = predict_margin(pd.DataFrame({"size": sizes}))
        return np.mean(expit(margins))

    # The sizes that the model receives for the coalitions {}, {kind}, {size} and {kind, size}.
    sizes_by_coalition = [frame["size"], [0, 10], [0], [0]]
    coalition_values = np.array([[compute_mean_probability(sizes)] for sizes in sizes_by_coalition])

    explainer = Explainer(predict_margin, masker=maskers.Nearest.fit(frame, 2), output=expit)
    assert_allclose(explainer.attribute(frame[:1]).values[0], oracles.compute_values(coalition_values), atol=1e-12)
    assert explainer.reason(frame[:1]).names == ["size"]


def test_gibbs_masker_handles_nonlinear_dependence_and_high_cardinality():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 2000)
    y = x**2 + rng.normal(0, 0.1, 2000)
    names = rng.integers(90, size=2000).astype(str)
    frame = pd.DataFrame({"x": x, "y": y, "name": names})

    samples = maskers.Gibbs.fit(frame).sample(frame[:1].assign(x=-1.5), [True, False, False])

    assert abs(samples["y"].mean() - 1.5**2) < 0.15
    assert samples["y"].std() < 0.3
    assert samples["y"].isin(frame["y"]).all()
    assert samples["name"].nunique() > 40


def test_gan_masker_accepts_custom_generator():
    def generate_rows(inputs):
        noise = inputs[:, :1]
        present_values = inputs[:, 1:3]
        mask = inputs[:, 3:]
        # The last term broadcasts the result to the shape of the mask.
        return present_values.sum(1, keepdims=True) + 0.3 + 0 * noise * mask

    rows = np.column_stack([np.arange(20.0)] * 2)
    masker = maskers.GAN.fit(rows, 3, generator=generate_rows, noise=1)
    assert_array_equal(masker.sample([7.1, 0], [True, False]), [[7.1, 7]] * 3)


@pytest.mark.parametrize("masker_name", MASKER_NAMES)
def test_infinite_training_value_is_rejected(masker_name):
    masker_class = getattr(maskers, masker_name)
    with pytest.raises(WhysoError, match="Column 1 has an infinite value"):
        masker_class.fit(np.array([[1, np.inf], [2, 3]]))


@pytest.mark.parametrize("masker_name", MASKER_NAMES)
def test_input_without_masker_column_is_rejected(masker_name):
    masker = get_mixed_frame_masker(masker_name)
    row = generate_mixed_frame()[:1].drop(columns="kind")
    with pytest.raises(WhysoError, match="lacks columns that the masker has: 'kind'"):
        Explainer(len, masker=masker).attribute(row)


@pytest.mark.parametrize("masker_class", [maskers.Gaussian, maskers.Gibbs, maskers.Nearest])
def test_standard_errors_cover_variation_between_seeds(masker_class):
    def predict_probability(rows):
        return 1 / (1 + np.exp(-rows[:, 0] * rows[:, 1] - rows[:, 2]))

    rows = np.random.default_rng(0).normal(size=(600, 3))
    rows[:, 1] += rows[:, 0]
    if masker_class is maskers.Nearest:
        rows = rows.round()  # Its seed only breaks ties.
    seeded_maskers = [masker_class.fit(rows, 24, seed=seed) for seed in range(20)]
    requests = [
        ("attribute", None, {}),
        ("attribute", None, {"method": "permutation", "budget": 800}),
        ("attribute", None, {"method": "leave-one-out"}),
        ("attribute", "logit", {}),
        ("interactions", None, {}),
    ]
    for method_name, link, options in requests:
        explainers = [Explainer(predict_probability, masker=masker, link=link) for masker in seeded_maskers]
        results = [getattr(explainer, method_name)(rows[1:2], **options) for explainer in explainers]
        assert not any(result.exact for result in results)

        deviations = np.std([result.values for result in results], axis=0, ddof=1)
        deviation_norm = np.linalg.norm(deviations)
        stderr_norm = np.mean([np.linalg.norm(result.stderr) for result in results])
        assert 0.7 * deviation_norm < stderr_norm < 4 * deviation_norm, (method_name, link, options)


def test_standard_error_is_computed_from_means_of_paired_draws():
    def predict(rows):
        return np.column_stack([rows.prod(axis=1), rows[:, 0] ** 2])

    pair_count = 8
    rows = np.random.default_rng(0).normal(size=(100, 2))
    masker = maskers.Gaussian.fit(rows, 2 * pair_count)
    attribution = Explainer(predict, masker=masker).attribute(rows[:1], "leave-one-out")

    draws = masker.sample(rows[:1], [False, True])
    differences = predict(rows[:1]) - predict(draws)
    pair_means = differences.reshape(2, pair_count, 2).mean(axis=0)
    # The standard error is scaled so that a normal 95% interval has the width of Student's.
    student_correction = stats.t.ppf(0.975, pair_count - 1) / 1.96
    assert_allclose(attribution.values[0, 0], pair_means.mean(axis=0))
    assert_allclose(attribution.stderr[0, 0], stats.sem(pair_means) * student_correction, atol=1e-12)
