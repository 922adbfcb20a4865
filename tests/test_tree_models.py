"""The values of each library's tree models match enumeration on the model's predictions."""

import json

import lightgbm
import numpy as np
import oracles
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from samples import (
    create_catboost,
    create_lightgbm,
    create_xgboost,
    discretize_target,
    generate_mixed_data,
    generate_numeric_data,
    get_raw_output_function,
)
from scipy import sparse
from sklearn import ensemble, tree

from whyso import Explainer
from whyso.trees import read

X, Y = generate_numeric_data()
TWO_TARGETS = np.column_stack([Y, X[:, 1] * X[:, 2]])
# The first column has Unix timestamps, which float32 cannot represent exactly.
TIMESTAMP_X = np.column_stack([1.7e9 + np.round(X[:, 0] * 300), X[:, 1:]])
MISSING_DATA = generate_numeric_data(missing_value=np.nan)
ZERO_FILLED_X, ZERO_FILLED_Y = generate_numeric_data(missing_value=0.0)
SPARSE_DATA = sparse.csr_matrix(ZERO_FILLED_X), ZERO_FILLED_Y
SMALL_ENSEMBLE = {"n_estimators": 5, "max_depth": 4, "random_state": 0}


def generate_non_ascii_data():
    frame, y = generate_mixed_data()
    frame["town"] = frame["town"].cat.rename_categories(["東京", "Köln", "Київ", "b", "a"])
    return frame, y


# Maps a case name to (unfitted model, x, y).
MODEL_CASES = {
    "xgboost": (create_xgboost(), X, Y),
    "xgboost binary": (create_xgboost("Classifier"), X, discretize_target(Y, 2)),
    "xgboost multiclass": (create_xgboost("Classifier"), X, discretize_target(Y, 3)),
    "xgboost parallel trees": (
        create_xgboost("Classifier", num_parallel_tree=2, subsample=0.7),
        X,
        discretize_target(Y, 3),
    ),
    "xgboost nan": (create_xgboost(), *MISSING_DATA),
    "xgboost sentinel": (create_xgboost(missing=-9.0), *generate_numeric_data(missing_value=-9.0)),
    "xgboost sparse": (create_xgboost(), *SPARSE_DATA),
    "xgboost ties": (create_xgboost(), np.round(X * 2), Y),
    "xgboost timestamps": (create_xgboost(), TIMESTAMP_X, Y),
    "xgboost gamma": (create_xgboost(objective="reg:gamma"), X, np.exp(Y / 4)),
    "xgboost dart": (create_xgboost(booster="dart", rate_drop=0.5, one_drop=1), X, Y),
    "xgboost two targets": (create_xgboost(), X, TWO_TARGETS),
    "xgboost vector leaves": (create_xgboost(multi_strategy="multi_output_tree"), X, TWO_TARGETS),
    "xgboost pruned": (create_xgboost(tree_method="exact", gamma=8), X, Y),
    "xgboost no split": (create_xgboost(gamma=1e9), X, Y),
    "xgboost categories": (
        create_xgboost(enable_categorical=True, max_cat_to_onehot=1),
        *generate_mixed_data(town_count=80),
    ),
    "xgboost non-ASCII categories": (create_xgboost(enable_categorical=True), *generate_non_ascii_data()),
    "lightgbm binary": (create_lightgbm("Classifier"), X, discretize_target(Y, 2)),
    "lightgbm multiclass": (create_lightgbm("Classifier"), X, discretize_target(Y, 3)),
    "lightgbm nan": (create_lightgbm(), *MISSING_DATA),
    "lightgbm zero as missing": (create_lightgbm(zero_as_missing=True), ZERO_FILLED_X, ZERO_FILLED_Y),
    "lightgbm sparse": (create_lightgbm(), *SPARSE_DATA),
    "lightgbm timestamps": (create_lightgbm(), TIMESTAMP_X, Y),
    "lightgbm forest": (create_lightgbm(boosting_type="rf", subsample=0.5, subsample_freq=1), X, Y),
    "lightgbm categories": (create_lightgbm(), *generate_mixed_data(town_count=80)),
    "catboost multiclass": (create_catboost("Classifier"), X, discretize_target(Y, 3)),
    "catboost nan min": (create_catboost(), *MISSING_DATA),
    "catboost nan max": (create_catboost(nan_mode="Max"), *MISSING_DATA),
    "catboost depthwise": (create_catboost(grow_policy="Depthwise"), X, Y),
    "catboost lossguide": (create_catboost("Classifier", grow_policy="Lossguide"), X, discretize_target(Y, 2)),
    "catboost empty leaves": (create_catboost(depth=8), X[:30], Y[:30]),
    "catboost target statistics": (
        create_catboost(cat_features=["town", "job"]),
        *generate_mixed_data(categorical_dtype=object),
    ),
    "catboost one-hot": (create_catboost(cat_features=["town", "job"], one_hot_max_size=3), *generate_mixed_data()),
    "catboost integer categories": (
        create_catboost(cat_features=["age", "town", "job"], grow_policy="Depthwise"),
        *generate_mixed_data(),
    ),
    "catboost boolean categories": (create_catboost(cat_features=[0, 1]), pd.DataFrame(X > 0, columns=list("abcd")), Y),
    "tree": (tree.DecisionTreeClassifier(random_state=0), X, discretize_target(Y, 3)),
    "forest": (ensemble.RandomForestClassifier(**SMALL_ENSEMBLE, class_weight="balanced"), X, discretize_target(Y, 2)),
    "forest two targets": (ensemble.RandomForestClassifier(**SMALL_ENSEMBLE), X, (TWO_TARGETS > 0) * 1),
    "forest nan": (ensemble.RandomForestRegressor(**SMALL_ENSEMBLE), *MISSING_DATA),
    "forest timestamps": (ensemble.RandomForestRegressor(**SMALL_ENSEMBLE), TIMESTAMP_X, Y),
    "forest sparse": (ensemble.RandomForestRegressor(**SMALL_ENSEMBLE), *SPARSE_DATA),
    "extra trees": (ensemble.ExtraTreesRegressor(**SMALL_ENSEMBLE), X, TWO_TARGETS),
    "boosting": (ensemble.GradientBoostingClassifier(**SMALL_ENSEMBLE), X, discretize_target(Y, 3)),
    "boosting with zero init": (ensemble.GradientBoostingRegressor(**SMALL_ENSEMBLE, init="zero"), X, Y),
    "histogram nan": (ensemble.HistGradientBoostingRegressor(max_iter=5), *MISSING_DATA),
    "histogram poisson": (ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=5), X, np.exp(Y / 4)),
    "histogram categories": (ensemble.HistGradientBoostingRegressor(max_iter=5), *generate_mixed_data()),
}


def assert_matches_enumeration(model, predict_raw, rows, background):
    """Check the interventional values against the oracle, and both types of values against the predictions."""
    interventional = Explainer(model, background).attribute(rows)
    path_dependent = Explainer(model).attribute(rows)

    assert interventional.semantics.method == "tree"
    assert interventional.exact
    assert_allclose(interventional.values, oracles.compute_interventional(predict_raw, rows, background), atol=3e-6)
    for result in (interventional, path_dependent):
        expected_outputs = np.reshape(predict_raw(rows), result.prediction.shape)
        assert_allclose(result.prediction, expected_outputs, atol=3e-6)
        result.check_additivity()


@pytest.mark.parametrize("name", MODEL_CASES)
def test_values_match_enumeration(name):
    model, x, y = MODEL_CASES[name]
    model.fit(x, y)
    assert_matches_enumeration(model, get_raw_output_function(model), rows=x[:9], background=x[9:16])


@pytest.mark.parametrize("max_features", [1.0, 0.5])
def test_isolation_forest_values_explain_path_length(max_features):
    sample_count = 32
    model = ensemble.IsolationForest(
        n_estimators=5, max_samples=sample_count, max_features=max_features, random_state=0
    )
    model.fit(X)
    # The score is -2 ** (-path_length / average_path_length).
    harmonic_number = np.log(sample_count - 1) + np.euler_gamma
    average_path_length = 2 * harmonic_number - 2 * (sample_count - 1) / sample_count

    def predict_path_length(rows):
        return -average_path_length * np.log2(-model.score_samples(rows))

    assert_matches_enumeration(model, predict_path_length, rows=X[:5], background=X[5:9])


def test_catboost_ranker_values_explain_score():
    query_ids = np.arange(len(X)) // 10
    model = create_catboost("Ranker").fit(X, discretize_target(Y, 3), group_id=query_ids)
    assert_matches_enumeration(model, model.predict, rows=X[:5], background=X[5:9])


@pytest.mark.skipif(xgboost.__version__ < "3.3", reason="this XGBoost has no expectiles")
def test_xgboost_expectile_values_match_enumeration():
    model = create_xgboost(objective="reg:expectileerror", expectile_alpha=0.3).fit(X, Y)
    assert_matches_enumeration(model, model.predict, rows=X[:5], background=X[5:9])


def test_lightgbm_routes_missing_values_and_categories_absent_from_training():
    category_codes = np.arange(len(X)) % 6
    x = np.column_stack([category_codes, X[:, 1:]])
    model = create_lightgbm().fit(x, Y + category_codes % 2 * 4, categorical_feature=[0])
    x[:4, 0] = [np.nan, -1, 6, 500]
    x[:8:2, 1] = np.nan
    assert_matches_enumeration(model, get_raw_output_function(model), rows=x[:8], background=x[2:10])


def test_path_dependent_values_match_xgboost_contributions():
    x, y = MISSING_DATA
    booster = create_xgboost().fit(x, y).get_booster()
    matrix = xgboost.DMatrix(x)
    explainer = Explainer(booster)

    # The last entry on each feature axis is the bias.
    expected_values = booster.predict(matrix, pred_contribs=True)[:, :-1]
    expected_interactions = booster.predict(matrix, pred_interactions=True)[:, :-1, :-1]
    expected_saabas_values = booster.predict(matrix, pred_contribs=True, approx_contribs=True)[:, :-1]
    assert_allclose(explainer.attribute(x).values[:, :, 0], expected_values, atol=1e-5)
    assert_allclose(explainer.interactions(x).to_dense()[..., 0], expected_interactions, atol=1e-5)
    assert_allclose(explainer.attribute(x, "saabas").values[:, :, 0], expected_saabas_values, atol=1e-5)


def test_path_dependent_values_match_lightgbm_contributions():
    x, y = MISSING_DATA
    model = create_lightgbm().fit(x, y)

    result = Explainer(model).attribute(x)

    expected = model.predict(x, pred_contrib=True)[:, :-1]
    assert_allclose(result.values[:, :, 0], expected, atol=1e-12)


def test_xgboost_early_stopping_applies_to_estimator_and_file_but_not_to_booster(tmp_path):
    model = create_xgboost(n_estimators=80, learning_rate=0.9, early_stopping_rounds=5)
    model.fit(X[:60], Y[:60], eval_set=[(X[60:], Y[60:])], verbose=False)
    path = tmp_path / "model.json"
    model.save_model(path)
    booster = model.get_booster()
    booster_predictions = booster.inplace_predict(X)
    assert not np.allclose(booster_predictions, model.predict(X))

    assert_allclose(read(booster).predict(X)[:, 0], booster_predictions, atol=1e-5)
    for source in (model, path):
        result = Explainer(source).attribute(X)
        assert_allclose(result.prediction[:, 0], model.predict(X), atol=1e-5)
        assert "best iteration" in repr(result)


def test_lightgbm_early_stopping_matches_predict():
    model = create_lightgbm(n_estimators=80, learning_rate=0.9)
    early_stopping = lightgbm.early_stopping(5, verbose=False)
    model.fit(X[:60], Y[:60], eval_set=[(X[60:], Y[60:])], callbacks=[early_stopping])
    assert_allclose(read(model).predict(X)[:, 0], model.predict(X))


def test_base_margin_replaces_base_score():
    model = create_xgboost("Classifier").fit(X, discretize_target(Y, 3))
    base_margin = X[:, :3]

    result = Explainer(model).attribute(X, base_margin=base_margin)

    assert_allclose(result.prediction, model.predict(X, output_margin=True, base_margin=base_margin), atol=1e-5)
    result.check_additivity()


@pytest.mark.parametrize("rows", [X, pd.DataFrame(X).add_prefix("x")])
def test_catboost_values_are_unchanged_by_drop_unused_features(rows):
    model = create_catboost(ignored_features=[0, 2]).fit(rows, Y)
    expected = Explainer(model).attribute(rows).values

    model.drop_unused_features()

    assert_allclose(Explainer(model).attribute(rows).values, expected)


def test_wide_sparse_background_is_not_densified():
    used_columns = sparse.random(400, 300, density=0.1, format="csr", random_state=0)
    empty_columns = sparse.csr_matrix((400, 200_000))
    x = sparse.hstack([used_columns, empty_columns], "csr")
    y = used_columns[:, :9].sum(axis=1).A1
    model = tree.DecisionTreeRegressor(max_depth=6, random_state=0).fit(x, y)
    background = sparse.vstack([x] * 100)  # 64 GB as a dense array

    result = Explainer(model, background).attribute(x[:4])

    expected_totals = model.predict(x[:4]) - model.predict(x).mean()
    assert_allclose(result.values.sum(axis=(1, 2)), expected_totals, atol=1e-9)


def test_xgboost_quantiles_match_predict_or_note_that_it_sorts_them():
    model = create_xgboost(objective="reg:quantileerror", quantile_alpha=[0.48, 0.5, 0.52]).fit(X, Y)

    result = Explainer(model).attribute(X)
    has_sorting_note = any("sort" in note for note in result.semantics.notes)
    actual = np.sort(result.prediction) if has_sorting_note else result.prediction
    assert_allclose(actual, model.predict(X), atol=1e-5)

    document = json.loads(model.get_booster().save_raw("json"))
    document["version"] = [3, 4, 1]  # a version whose predict sorts the quantiles
    explainer = Explainer(document)
    assert "sort" in explainer.attribute(X[:1]).summary
    assert not explainer.proves
