"""Pipelines and meta-estimators use the tree kernels where that is exact, and are called otherwise."""

import category_encoders
import numpy as np
import oracles
import pytest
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
from sklearn import ensemble, feature_selection, impute, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

from whyso import Explainer, WhysoError

X, Y = generate_numeric_data()
FRAME, FRAME_Y = generate_mixed_data(categorical_dtype=object)
CATEGORICAL_COLUMNS = ["town", "job"]
NUMERIC_COLUMNS = ["age", "pay"]

REGRESSION_DATA = X, Y
BINARY_DATA = X, discretize_target(Y, 2)
MULTICLASS_DATA = X, discretize_target(Y, 3)
MISSING_DATA = generate_numeric_data(missing_value=np.nan)
MIXED_DATA = FRAME, FRAME_Y
# The name "town_age" resembles that of an encoder's output for the column "town".
SHARED_PREFIX_DATA = FRAME.rename(columns={"age": "town_age"}), FRAME_Y

SMALL_ENSEMBLE = {"n_estimators": 4, "random_state": 0}


def create_forest(estimator_type="Regressor"):
    cls = getattr(ensemble, f"RandomForest{estimator_type}")
    return cls(**SMALL_ENSEMBLE, max_depth=4)


def create_boosting(estimator_type="Regressor", **options):
    cls = getattr(ensemble, f"GradientBoosting{estimator_type}")
    return cls(**SMALL_ENSEMBLE, **options)


def create_encoder_pipeline(encoder, estimator, numeric_transformer="passthrough", **options):
    preprocessor = make_column_transformer(
        (encoder, CATEGORICAL_COLUMNS), (numeric_transformer, NUMERIC_COLUMNS), **options
    )
    return make_pipeline(preprocessor, estimator)


def create_function_pipeline(function):
    return make_pipeline(preprocessing.FunctionTransformer(function), create_forest())


def create_member_classifiers():
    return [("a", create_forest("Classifier")), ("b", DecisionTreeClassifier(max_depth=3))]


# Both tables map a case name to (unfitted model, training data).
TREE_SUM_CASES = {
    "one-hot": (create_encoder_pipeline(OneHotEncoder(), create_forest(), preprocessing.StandardScaler()), MIXED_DATA),
    "sparse one-hot": (create_encoder_pipeline(OneHotEncoder(), create_xgboost(), sparse_threshold=1), MIXED_DATA),
    "dropped and infrequent categories": (
        create_encoder_pipeline(OneHotEncoder(drop="first", max_categories=4), create_lightgbm()),
        MIXED_DATA,
    ),
    "pandas output": (
        create_encoder_pipeline(OrdinalEncoder(), create_lightgbm()).set_output(transform="pandas"),
        MIXED_DATA,
    ),
    "target encoder": (
        create_encoder_pipeline(preprocessing.TargetEncoder(), create_forest("Classifier")),
        (FRAME, discretize_target(FRAME_Y, 3)),
    ),
    "binned and dropped columns": (
        create_encoder_pipeline("drop", create_catboost(), preprocessing.KBinsDiscretizer(3, strategy="uniform")),
        MIXED_DATA,
    ),
    "vectorized text column": (
        make_pipeline(
            make_column_transformer((CountVectorizer(), "job"), (OneHotEncoder(), ["town"]), remainder="passthrough"),
            create_forest(),
        ),
        MIXED_DATA,
    ),
    "imputer with indicators": (
        make_pipeline(impute.SimpleImputer(add_indicator=True), create_boosting()),
        MISSING_DATA,
    ),
    "feature union and selection": (
        make_pipeline(
            make_union(preprocessing.SplineTransformer(), preprocessing.MinMaxScaler()),
            feature_selection.SelectKBest(feature_selection.f_regression, k=12),
            make_pipeline("passthrough", create_forest()),
        ),
        REGRESSION_DATA,
    ),
    "elementwise function": (create_function_pipeline(lambda x: np.log1p(np.clip(x, 0, 2)) * 2), REGRESSION_DATA),
    "bagging": (
        ensemble.BaggingRegressor(**SMALL_ENSEMBLE, max_features=0.75, bootstrap_features=True),
        REGRESSION_DATA,
    ),
    "bagging with small samples": (
        ensemble.BaggingClassifier(**SMALL_ENSEMBLE, max_samples=6),
        (X, discretize_target(Y, 4)),
    ),
    "bagged boosting": (ensemble.BaggingClassifier(create_boosting("Classifier"), **SMALL_ENSEMBLE), BINARY_DATA),
    "adaboost": (ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), **SMALL_ENSEMBLE), BINARY_DATA),
    "adaboost multiclass": (ensemble.AdaBoostClassifier(**SMALL_ENSEMBLE), MULTICLASS_DATA),
    "voting across libraries": (
        ensemble.VotingRegressor(
            [("a", create_xgboost()), ("b", "drop"), ("c", create_lightgbm()), ("d", create_forest())],
            weights=[1, 9, 2, 3],
        ),
        MISSING_DATA,
    ),
    "voting of pipelines": (
        ensemble.VotingRegressor(
            [
                ("a", create_encoder_pipeline(OneHotEncoder(), create_forest())),
                ("b", create_encoder_pipeline(OrdinalEncoder(), create_xgboost())),
            ]
        ),
        MIXED_DATA,
    ),
    "soft voting": (ensemble.VotingClassifier(create_member_classifiers(), voting="soft"), MULTICLASS_DATA),
    "stacking regressor": (
        ensemble.StackingRegressor([("a", create_forest()), ("b", create_boosting())], Ridge(), cv=2),
        REGRESSION_DATA,
    ),
    "stacking classifier": (ensemble.StackingClassifier(create_member_classifiers(), cv=2), BINARY_DATA),
    "boosting with forest init": (create_boosting(init=create_forest()), REGRESSION_DATA),
    "multi-output": (MultiOutputRegressor(create_xgboost()), (X, np.column_stack([Y, -(Y**2) / 9]))),
    "one-vs-rest": (OneVsRestClassifier(create_boosting("Classifier")), MULTICLASS_DATA),
    "scaled target": (
        TransformedTargetRegressor(create_forest(), transformer=preprocessing.StandardScaler()),
        REGRESSION_DATA,
    ),
    "feature elimination": (
        feature_selection.RFE(create_forest("Classifier"), n_features_to_select=3),
        MULTICLASS_DATA,
    ),
    "frozen pipeline": (
        FrozenEstimator(make_pipeline(preprocessing.MinMaxScaler(), create_forest()).fit(X, Y)),
        REGRESSION_DATA,
    ),
    "category_encoders target": (
        make_pipeline(category_encoders.TargetEncoder(), create_lightgbm()),
        SHARED_PREFIX_DATA,
    ),
    "category_encoders one-hot": (
        make_pipeline(category_encoders.OneHotEncoder(["town", "job"]), create_xgboost()),
        SHARED_PREFIX_DATA,
    ),
    "grid search": (GridSearchCV(create_forest(), {"max_features": [1, 2]}, cv=2), REGRESSION_DATA),
}
BLACK_BOX_CASES = {
    "calibrated": (CalibratedClassifierCV(create_forest("Classifier"), cv=2), BINARY_DATA),
    "linear leaves": (create_lightgbm(linear_tree=True), REGRESSION_DATA),
    "gblinear": (create_xgboost(booster="gblinear", max_depth=None), REGRESSION_DATA),
    "principal components": (make_pipeline(PCA(3), create_xgboost("Classifier")), BINARY_DATA),
    "normalized rows": (make_pipeline(preprocessing.Normalizer(), create_forest()), REGRESSION_DATA),
    "polynomial features": (make_pipeline(preprocessing.PolynomialFeatures(), create_forest()), REGRESSION_DATA),
    "row-wise function": (create_function_pipeline(lambda x: x - x.mean(axis=1, keepdims=True)), REGRESSION_DATA),
    "function that rarely mixes columns": (
        create_function_pipeline(lambda x: np.where(x > 2.5, x[:, ::-1], x)),
        REGRESSION_DATA,
    ),
    "weighted median": (ensemble.AdaBoostRegressor(**SMALL_ENSEMBLE), REGRESSION_DATA),
    "hard voting": (
        ensemble.VotingClassifier([("a", create_forest("Classifier")), ("b", create_xgboost("Classifier"))]),
        BINARY_DATA,
    ),
    "voting with logit link": (
        ensemble.VotingClassifier([("a", create_xgboost("Classifier"))], voting="soft"),
        BINARY_DATA,
    ),
    "voting with log link": (
        ensemble.VotingRegressor([("a", create_xgboost(objective="count:poisson"))]),
        (X, np.abs(Y)),
    ),
    "stacking with passthrough": (
        ensemble.StackingRegressor([("a", create_forest())], passthrough=True, cv=2),
        REGRESSION_DATA,
    ),
    "boosting with linear init": (create_boosting(init=LinearRegression()), REGRESSION_DATA),
    "hashing encoder": (make_pipeline(category_encoders.HashingEncoder(max_process=1), create_forest()), MIXED_DATA),
    "ambiguous encoder output names": (
        make_pipeline(category_encoders.BinaryEncoder(), create_forest()),
        (FRAME.rename(columns={"job": "town_job"}), FRAME_Y),
    ),
    "catboost category combinations": (
        create_catboost(cat_features=CATEGORICAL_COLUMNS, iterations=200, depth=6, max_ctr_complexity=2),
        MIXED_DATA,
    ),
}


@pytest.mark.parametrize("name", TREE_SUM_CASES)
def test_sum_of_trees_uses_tree_kernels(name):
    model, (x, y) = TREE_SUM_CASES[name]
    model.fit(x, y)
    predict_raw = get_raw_output_function(model)
    rows = x[:6]
    background = x[6:12]

    result = Explainer(model, background).attribute(rows)
    assert result.semantics.method == "tree"
    assert_allclose(result.values, oracles.compute_interventional(predict_raw, rows, background), atol=3e-6)

    path_dependent = Explainer(model).attribute(x)
    expected_outputs = np.reshape(predict_raw(x), (len(x), -1))
    assert_allclose(path_dependent.base + path_dependent.values.sum(axis=1), expected_outputs, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*gblinear")
@pytest.mark.parametrize("name", BLACK_BOX_CASES)
def test_other_composite_is_explained_as_black_box(name):
    model, (x, y) = BLACK_BOX_CASES[name]
    model.fit(x, y)
    rows = x[:4]
    background = x[4:9]

    result = Explainer(model, background).attribute(rows)
    assert result.exact
    assert "by calling it" in result.summary
    assert_allclose(
        result.values, oracles.compute_interventional(get_raw_output_function(model), rows, background), atol=3e-6
    )
    with pytest.raises(WhysoError, match="needs a background"):
        Explainer(model)


def test_saved_booster_with_linear_leaves_is_evaluated_by_its_library(tmp_path):
    model = create_lightgbm(linear_tree=True).fit(X, Y)
    path = tmp_path / "model.txt"
    model.booster_.save_model(path)
    rows = X[:4]
    background = X[4:9]

    result = Explainer(path, background).attribute(rows)

    assert_allclose(result.values, oracles.compute_interventional(model.predict, rows, background), atol=1e-9)


def test_one_hot_block_is_one_player_and_not_the_sum_of_its_columns():
    pipeline = create_encoder_pipeline(OneHotEncoder(sparse_output=False), create_forest()).fit(FRAME, FRAME_Y)
    forest = pipeline[1]
    rows = FRAME[:20]
    encoded_rows = pipeline[0].transform(rows)
    # The encoded columns are 5 towns, 3 jobs, age and pay.
    column_to_player = [0] * 5 + [1] * 3 + [2, 3]
    grouped_values = Explainer(forest, groups=[range(5), range(5, 8)]).attribute(encoded_rows).values

    result = Explainer(pipeline).attribute(rows)
    assert_allclose(result[:, CATEGORICAL_COLUMNS + NUMERIC_COLUMNS].values, grouped_values, atol=1e-12)

    column_values = Explainer(forest).attribute(encoded_rows).values
    membership = np.eye(4)[column_to_player]
    summed_values = np.einsum("rco,cp->rpo", column_values, membership)
    assert np.abs(summed_values - grouped_values).max() > 1e-3
