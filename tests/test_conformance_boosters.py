"""Every objective of XGBoost, LightGBM and CatBoost passes the conformance checks."""

from dataclasses import dataclass, field
from typing import Any

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from conformance import (
    BINARY,
    CLASS_NAMES,
    MULTICLASS,
    MULTILABEL,
    POSITIVE,
    SCORES,
    TOLERANCE,
    TWO_TARGETS,
    Case,
    X,
    check_conformance,
    check_contrasts,
)
from numpy.testing import assert_allclose
from samples import create_catboost, create_lightgbm, create_xgboost, get_raw_output_function
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from whyso import Explainer

pytestmark = pytest.mark.filterwarnings("ignore")

XGBOOST_REGRESSION_OBJECTIVES = [
    "reg:squarederror",
    "reg:squaredlogerror",
    "reg:pseudohubererror",
    "reg:absoluteerror",
    "reg:quantileerror",
    "count:poisson",
    "reg:gamma",
    "reg:tweedie",
    "survival:cox",
]
XGBOOST_REQUIRED_OPTIONS = {
    "reg:quantileerror": {"quantile_alpha": 0.4},
    "reg:expectileerror": {"expectile_alpha": 0.4},
}
XGBOOST_BINARY_OBJECTIVES = ["binary:logistic", "binary:logitraw", "binary:hinge", "reg:logistic"]
XGBOOST_RANKING_OBJECTIVES = ["rank:pairwise", "rank:ndcg", "rank:map"]
LIGHTGBM_REGRESSION_OBJECTIVES = [
    "regression",
    "regression_l1",
    "huber",
    "fair",
    "quantile",
    "mape",
    "poisson",
    "tweedie",
]
LIGHTGBM_BINARY_OBJECTIVES = ["binary", "cross_entropy", "cross_entropy_lambda"]
CATBOOST_REGRESSION_LOSSES = [
    "RMSE",
    "MAE",
    "Quantile",
    "Expectile:alpha=0.3",
    "LogCosh",
    "Lq:q=3",
    "Huber:delta=1",
    "MAPE",
    "RMSPE",
    "Poisson",
    "LogLinQuantile",
    "Cox",
    "Tweedie:variance_power=1.5",
]
CATBOOST_MULTI_OUTPUT_TARGETS = {
    "MultiRMSE": TWO_TARGETS,
    "MultiRMSEWithMissingValues": TWO_TARGETS,
    "MultiQuantile:alpha=0.2,0.8": SCORES,
    "RMSEWithUncertainty": SCORES,
    "SurvivalAft": np.column_stack([POSITIVE, POSITIVE + 1]),
}
CATBOOST_CLASSIFICATION_TARGETS = [
    ("Logloss", CLASS_NAMES[BINARY]),
    ("Logloss", BINARY > 0),
    ("CrossEntropy", BINARY * 0.8 + 0.1),
    ("Focal:focal_alpha=0.5;focal_gamma=2", BINARY),
    ("MultiClass", CLASS_NAMES[MULTICLASS]),
    ("MultiClass", BINARY / 2),
    ("MultiClassOneVsAll", MULTICLASS),
    ("MultiLogloss", MULTILABEL),
    ("MultiCrossEntropy", MULTILABEL * 0.8 + 0.1),
]
CATBOOST_RANKING_LOSSES = [
    "YetiRank",
    "YetiRankPairwise",
    "PairLogit",
    "PairLogitPairwise",
    "QueryRMSE",
    "QuerySoftMax",
    "LambdaMart",
]
QUERY_IDS = np.arange(len(X)) // 10
FEW_ROUNDS = {"learning_rate": 0.6, "n_estimators": 4}
# Each prediction of these models depends on all of the raw outputs, so whyso searches with predict and proves nothing.
UNPROVED_CASES = {"XGBRegressor multi:softprob", "LGBMRegressor multiclass"}

if xgboost.__version__ >= "3.3":
    XGBOOST_REGRESSION_OBJECTIVES.append("reg:expectileerror")
    UNPROVED_CASES.add("XGBRegressor quantiles")


@dataclass
class BoosterCase:
    """An unfitted booster and its training target. `has_classes` is whether its `predict` returns classes."""

    description: str
    model: Any
    y: np.ndarray
    has_classes: bool = False
    fit_options: dict = field(default_factory=dict)

    @property
    def name(self):
        return f"{type(self.model).__name__} {self.description}"


def compute_squared_error_gradient(labels, margins):
    return margins - labels, np.ones_like(margins)


def generate_xgboost_cases():
    for objective in XGBOOST_REGRESSION_OBJECTIVES:
        options = {"objective": objective, **XGBOOST_REQUIRED_OPTIONS.get(objective, {}), **FEW_ROUNDS}
        yield BoosterCase(objective, create_xgboost(**options), POSITIVE)
        if objective not in ("reg:gamma", "survival:cox"):  # these require positive labels
            yield BoosterCase(objective, create_xgboost("Classifier", **options), BINARY, has_classes=True)

    for objective in XGBOOST_BINARY_OBJECTIVES:
        options = {"objective": objective, **FEW_ROUNDS}
        for description, y in ((objective, BINARY), (f"{objective} multilabel", MULTILABEL)):
            yield BoosterCase(description, create_xgboost("Classifier", **options), y, has_classes=True)
            yield BoosterCase(description, create_xgboost(**options), y, has_classes=objective == "binary:hinge")

    options = {"objective": compute_squared_error_gradient, **FEW_ROUNDS}
    yield BoosterCase("custom objective", create_xgboost("Classifier", **options), BINARY, has_classes=True)
    yield BoosterCase("custom objective", create_xgboost(**options), BINARY)

    for objective in ("multi:softprob", "multi:softmax"):
        options = {"objective": objective, "num_class": 3, **FEW_ROUNDS}
        yield BoosterCase(objective, create_xgboost("Classifier", **options), MULTICLASS, has_classes=True)
        yield BoosterCase(objective, create_xgboost(**options), MULTICLASS, has_classes=objective == "multi:softmax")

    for objective in XGBOOST_RANKING_OBJECTIVES:
        options = {"objective": objective, **FEW_ROUNDS}
        yield BoosterCase(objective, create_xgboost("Ranker", **options), BINARY, fit_options={"qid": QUERY_IDS})
        yield BoosterCase(objective, create_xgboost("Classifier", **options), BINARY, has_classes=True)

    model = create_xgboost(objective="reg:quantileerror", quantile_alpha=[0.45, 0.5, 0.55], **FEW_ROUNDS)
    yield BoosterCase("quantiles", model, SCORES)
    yield BoosterCase("two targets", create_xgboost(**FEW_ROUNDS), TWO_TARGETS)
    yield BoosterCase("vector leaves", create_xgboost(multi_strategy="multi_output_tree", **FEW_ROUNDS), TWO_TARGETS)
    yield BoosterCase("one class", create_xgboost("Classifier"), np.zeros_like(BINARY), has_classes=True)
    yield BoosterCase("binary", create_xgboost("RFClassifier"), BINARY, has_classes=True)


def generate_lightgbm_cases():
    for objective in (*LIGHTGBM_REGRESSION_OBJECTIVES, "gamma"):
        yield BoosterCase(objective, create_lightgbm(objective=objective, **FEW_ROUNDS), POSITIVE)

    for objective in (*LIGHTGBM_REGRESSION_OBJECTIVES, *LIGHTGBM_BINARY_OBJECTIVES):
        model = create_lightgbm("Classifier", objective=objective, **FEW_ROUNDS)
        yield BoosterCase(objective, model, CLASS_NAMES[BINARY], has_classes=True)

    for objective in (*LIGHTGBM_BINARY_OBJECTIVES, compute_squared_error_gradient):
        description = "custom objective" if callable(objective) else objective
        yield BoosterCase(description, create_lightgbm(objective=objective, sigmoid=2.0, **FEW_ROUNDS), BINARY)

    for objective in ("multiclass", "multiclassova"):
        for class_count, y in ((2, BINARY), (3, MULTICLASS)):
            model = create_lightgbm("Classifier", objective=objective, num_class=class_count, **FEW_ROUNDS)
            yield BoosterCase(f"{objective} {class_count}", model, CLASS_NAMES[y], has_classes=True)
        yield BoosterCase(objective, create_lightgbm(objective=objective, num_class=3, **FEW_ROUNDS), MULTICLASS)

    for objective in ("lambdarank", "rank_xendcg"):
        model = create_lightgbm("Ranker", objective=objective, **FEW_ROUNDS)
        yield BoosterCase(objective, model, MULTICLASS, fit_options={"group": np.bincount(QUERY_IDS)})

    yield BoosterCase("square root", create_lightgbm(reg_sqrt=True, **FEW_ROUNDS), SCORES)
    model = create_lightgbm("Classifier", boosting_type="rf", subsample=0.5, subsample_freq=1)
    yield BoosterCase("forest", model, BINARY, has_classes=True)
    yield BoosterCase("one class", create_lightgbm("Classifier"), np.full(len(X), "no"), has_classes=True)


def generate_catboost_cases():
    for loss in CATBOOST_REGRESSION_LOSSES:
        yield BoosterCase(loss, create_catboost(loss_function=loss), POSITIVE)
    for loss, y in CATBOOST_MULTI_OUTPUT_TARGETS.items():
        yield BoosterCase(loss, create_catboost(loss_function=loss), y)
    for loss, y in CATBOOST_CLASSIFICATION_TARGETS:
        yield BoosterCase(f"{loss} {y.dtype}", create_catboost("Classifier", loss_function=loss), y, has_classes=True)

    model = create_catboost("Classifier", loss_function="MultiClass", classes_count=6)
    yield BoosterCase("absent classes", model, 2 * MULTICLASS, has_classes=True)
    model = create_catboost("Classifier", loss_function="MultiClass", class_names=["yes", "never", "no", "maybe"])
    yield BoosterCase("absent class names", model, CLASS_NAMES[MULTICLASS], has_classes=True)
    model = create_catboost("Classifier", allow_const_label=True)
    yield BoosterCase("one class", model, np.full_like(BINARY, 3), has_classes=True)

    for loss in CATBOOST_RANKING_LOSSES:
        yield BoosterCase(
            loss, create_catboost("Ranker", loss_function=loss), BINARY, fit_options={"group_id": QUERY_IDS}
        )


BOOSTER_CASES = [*generate_xgboost_cases(), *generate_lightgbm_cases(), *generate_catboost_cases()]


def check_raw_predictions(booster_case):
    model = booster_case.model
    predict_raw = model.predict if "Ranker" in booster_case.name else get_raw_output_function(model)
    expected = np.reshape(predict_raw(X), (len(X), -1))
    # CatBoost returns an infinite margin for a class without training rows.
    expected = expected[:, np.isfinite(expected[0])]
    assert_allclose(Explainer(model).attribute(X).prediction, expected, **TOLERANCE)


def check_contrasts_after_pca(booster_case, output):
    """After a step that mixes columns, the library computes the outputs, and the same decision rule must apply."""
    pca = PCA().fit(X)
    model = booster_case.model
    model.fit(pca.transform(X), booster_case.y, **booster_case.fit_options)

    def predict(rows):
        return model.predict(pca.transform(rows))

    case = Case(make_pipeline(pca, model), is_classifier=booster_case.has_classes, output=output, predict=predict)
    rows, background = case.select_rows()
    explainer = Explainer(case.model, background[-1:])
    assert not explainer.proves
    contrast_count = check_contrasts(case, explainer, rows[:1])
    assert contrast_count > 0 or len(set(case.predict_target(X))) == 1


def convert_booster_outputs(outputs, is_classifier):
    """Return the classes that the probabilities of a native booster imply, or its regression outputs."""
    if not is_classifier:
        return outputs
    if outputs.ndim == 2:
        return outputs.argmax(axis=1)
    return (outputs > 0.5).astype(int)


@pytest.mark.parametrize("booster_case", BOOSTER_CASES, ids=lambda booster_case: booster_case.name)
def test_booster_objective_conforms(booster_case):
    model = booster_case.model
    model.fit(X, booster_case.y, **booster_case.fit_options)
    has_multiple_targets = model.predict(X).size > len(X)
    output = 1 if has_multiple_targets else None

    is_proved = check_conformance(Case(model, is_classifier=booster_case.has_classes, output=output))
    assert is_proved == (booster_case.name not in UNPROVED_CASES)
    if booster_case.description != "forest":  # its raw score is a sum, but its prediction is a mean
        check_raw_predictions(booster_case)
    check_contrasts_after_pca(booster_case, output)


@pytest.mark.parametrize("objective", ["survival:aft", "count:poisson", "binary:logistic", "multi:softprob"])
@pytest.mark.parametrize("booster_type", ["gbtree", "gblinear"])
def test_native_xgboost_booster_conforms(objective, booster_type):
    classification_targets = {"binary:logistic": BINARY, "multi:softprob": MULTICLASS}
    is_classifier = objective in classification_targets
    y = classification_targets.get(objective, POSITIVE)
    matrix = xgboost.DMatrix(X, y, label_lower_bound=POSITIVE, label_upper_bound=POSITIVE + 1)
    class_count = 3 if objective == "multi:softprob" else 0
    options = {"objective": objective, "booster": booster_type, "num_class": class_count, "nthread": 1}
    booster = xgboost.train(options, matrix, num_boost_round=4)

    def predict(rows):
        return convert_booster_outputs(booster.predict(xgboost.DMatrix(rows)), is_classifier)

    check_conformance(Case(booster, is_classifier, predict=predict))


@pytest.mark.parametrize("objective", ["poisson", "binary", "multiclass"])
@pytest.mark.parametrize("linear_tree", [False, True])
def test_saved_lightgbm_booster_conforms(objective, linear_tree, tmp_path):
    classification_targets = {"binary": BINARY, "multiclass": MULTICLASS}
    is_classifier = objective in classification_targets
    y = classification_targets.get(objective, POSITIVE)
    options = {
        "objective": objective,
        "num_class": 3 if objective == "multiclass" else 1,
        "linear_tree": linear_tree,
        "verbose": -1,
        "learning_rate": 0.6,
    }
    booster = lightgbm.train(options, lightgbm.Dataset(X, y), num_boost_round=4)
    path = tmp_path / "model.txt"
    booster.save_model(path)
    source = booster if linear_tree else path  # loading a file with linear leaves starts a subprocess, which is slow

    def predict(rows):
        return convert_booster_outputs(booster.predict(rows), is_classifier)

    check_conformance(Case(source, is_classifier, predict=predict))


@pytest.mark.parametrize("y", [CLASS_NAMES[BINARY], MULTICLASS], ids=["binary", "multiclass"])
def test_sum_of_catboost_models_conforms(y):
    members = [create_catboost("Classifier", random_seed=seed).fit(X, y) for seed in range(2)]
    model = catboost.to_classifier(catboost.sum_models(members, weights=[0.5, 0.5]))
    is_proved = check_conformance(Case(model, is_classifier=True))
    assert is_proved


@pytest.mark.parametrize("loss", ["Logloss", "MultiClass", "MultiLogloss"])
def test_catboost_probability_threshold_conforms(loss):
    is_multilabel = loss == "MultiLogloss"
    model = create_catboost("Classifier", loss_function=loss).fit(X, MULTILABEL if is_multilabel else BINARY)
    model.set_probability_threshold(0.7)
    case = Case(model, is_classifier=True, output=1 if is_multilabel else None)

    is_proved = check_conformance(case)
    assert is_proved
    reasons = Explainer(model).reason_each(X, **case.get_options())
    case.assert_equal([reason.prediction for reason in reasons], case.predict_target(X))
