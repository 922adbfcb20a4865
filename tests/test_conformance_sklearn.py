"""Every scikit-learn predictor passes the conformance checks."""

import inspect
import warnings

import numpy as np
import pytest
from conformance import (
    BINARY,
    CLASS_NAMES,
    MULTICLASS,
    MULTILABEL,
    POSITIVE,
    TOLERANCE,
    TWO_TARGETS,
    Case,
    X,
    check_conformance,
)
from numpy.testing import assert_allclose
from sklearn.base import ClassifierMixin, ClusterMixin, DensityMixin, OutlierMixin, RegressorMixin, is_classifier
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import all_estimators, get_tags

from whyso import Explainer, WhysoError

pytestmark = pytest.mark.filterwarnings("ignore")

PREDICTOR_MIXINS = ClassifierMixin, RegressorMixin, OutlierMixin, ClusterMixin, DensityMixin
ESTIMATORS = {name: cls for name, cls in all_estimators() if issubclass(cls, PREDICTOR_MIXINS)}
# These assign clusters to their training rows only, so there is no prediction to explain.
TRANSDUCTIVE_ESTIMATORS = {
    "AgglomerativeClustering",
    "DBSCAN",
    "FeatureAgglomeration",
    "HDBSCAN",
    "OPTICS",
    "SpectralClustering",
}
SMALL_PARAMETERS = {"n_estimators": 4, "max_iter": 30, "cv": 2, "n_clusters": 3, "max_depth": 3, "random_state": 0}
TREE_CLASSIFIER = DecisionTreeClassifier(max_depth=3, random_state=0)
TREE_REGRESSOR = DecisionTreeRegressor(max_depth=3, random_state=0)
BOOSTING_CLASSIFIER = GradientBoostingClassifier(n_estimators=4, max_depth=2, learning_rate=0.8, random_state=0)
CLASS_PARAMETERS = {
    "BayesianGaussianMixture": {"n_components": 3},
    "Birch": {"threshold": 0.8},
    "CCA": {"n_components": 1},
    "GaussianMixture": {"n_components": 3},
    "GaussianProcessClassifier": {"optimizer": None},
    "HistGradientBoostingClassifier": {"max_iter": 4, "learning_rate": 0.8},
    "HistGradientBoostingRegressor": {"max_iter": 4},
    "LocalOutlierFactor": {"novelty": True, "contamination": 0.3},
    "LogisticRegressionCV": {"Cs": 2},
    "MeanShift": {"bandwidth": 1.3, "bin_seeding": True},
    "MLPClassifier": {"hidden_layer_sizes": 4, "solver": "lbfgs"},
    "MLPRegressor": {"hidden_layer_sizes": 4, "solver": "lbfgs"},
    "OrthogonalMatchingPursuitCV": {"max_iter": 3},
    "PLSCanonical": {"n_components": 1},
    "RadiusNeighborsClassifier": {"radius": 1.5},
    "RadiusNeighborsRegressor": {"radius": 1.5},
    "SelfTrainingClassifier": {"estimator": LogisticRegression()},
    "StackingClassifier": {"estimators": [("tree", TREE_CLASSIFIER)]},
    "StackingRegressor": {"estimators": [("tree", TREE_REGRESSOR)]},
    "TheilSenRegressor": {"max_subpopulation": 50},
    "VotingClassifier": {"estimators": [("tree", TREE_CLASSIFIER), ("linear", LogisticRegression())]},
    "VotingRegressor": {"estimators": [("tree", TREE_REGRESSOR), ("linear", Ridge())]},
}
# Parameters that change the decision rule of a model, as {case name: (class name, parameters)}.
VARIANTS = {
    "SVC with Platt scaling": ("SVC", {"probability": True, "class_weight": "balanced"}),
    "SVC one-vs-one": ("SVC", {"decision_function_shape": "ovo"}),
    "SVC breaking ties": ("SVC", {"break_ties": True}),
    "soft voting": ("VotingClassifier", {"voting": "soft", "estimators": [("tree", TREE_CLASSIFIER)]}),
    "bagging of margins": ("BaggingClassifier", {"estimator": BOOSTING_CLASSIFIER}),
    "exponential loss": ("GradientBoostingClassifier", {"loss": "exponential"}),
    "modified Huber loss": ("SGDClassifier", {"loss": "modified_huber"}),
    "one-vs-rest of trees": ("OneVsRestClassifier", {"estimator": BOOSTING_CLASSIFIER}),
    "multi-output of trees": ("MultiOutputClassifier", {"estimator": TREE_CLASSIFIER}),
    "multi-output of margins": ("MultiOutputClassifier", {"estimator": LinearSVC()}),
    "multi-output regression of trees": ("MultiOutputRegressor", {"estimator": TREE_REGRESSOR}),
    "threshold on a margin": ("FixedThresholdClassifier", {"estimator": LinearSVC(), "threshold": 0.4}),
    "threshold on trees": ("FixedThresholdClassifier", {"estimator": BOOSTING_CLASSIFIER, "threshold": 0.7}),
    "Poisson boosting": ("HistGradientBoostingRegressor", {"loss": "poisson"}),
    "log target": ("TransformedTargetRegressor", {"func": np.log, "inverse_func": np.exp}),
}
TARGETS = {
    "binary": CLASS_NAMES[BINARY],
    "multiclass": 2 * MULTICLASS + 1,
    "one class": np.full(len(X), 7),
    "multilabel": MULTILABEL,
    "multiclass targets": np.column_stack([BINARY, MULTICLASS]),
    "regression": POSITIVE,
    "multiple targets": np.exp(TWO_TARGETS / 9),
    "unsupervised": None,
}


def create_estimator(name):
    """Return a small unfitted estimator for a class name or a key of `VARIANTS`."""
    class_name, variant_parameters = VARIANTS.get(name, (name, {}))
    cls = ESTIMATORS[class_name]
    signature = inspect.signature(cls).parameters
    parameters = {key: value for key, value in SMALL_PARAMETERS.items() if key in signature}
    is_chain = class_name.endswith("Chain")
    if is_chain:
        del parameters["cv"]
    requires_estimator = "estimator" in signature and signature["estimator"].default is inspect.Parameter.empty
    if requires_estimator or is_chain:
        # Before scikit-learn 1.7, the parameter of a chain is named base_estimator.
        keyword = "estimator" if "estimator" in signature else "base_estimator"
        parameters[keyword] = LogisticRegression() if issubclass(cls, ClassifierMixin) else Ridge()
    parameters |= CLASS_PARAMETERS.get(class_name, {})
    parameters |= variant_parameters
    return cls(**parameters)


def list_regression_tasks(name, tags):
    tasks = []
    if tags.target_tags.single_output:
        tasks.append("regression")
    if tags.target_tags.multi_output and name != "log target":
        tasks.append("multiple targets")
    return tasks


def list_classification_tasks(name, tags):
    tasks = []
    if tags.classifier_tags.multi_label or not tags.target_tags.single_output:
        tasks.append("multilabel")
    if name == "StackingClassifier":
        tasks.append("multilabel")
    if name in ("DecisionTreeClassifier", "KNeighborsClassifier") or "multi-output" in name:
        tasks.append("multiclass targets")
    if tags.target_tags.single_output:
        tasks.append("binary")
        if tags.classifier_tags.multi_class and name != "exponential loss":
            tasks.append("multiclass")
    if name in ("DecisionTreeClassifier", "RandomForestClassifier", "KNeighborsClassifier", "AdaBoostClassifier"):
        tasks.append("one class")
    return tasks


def list_tasks(name):
    """Return the keys of `TARGETS` on which the estimator is tested."""
    estimator = create_estimator(name)
    if not isinstance(estimator, ClassifierMixin | RegressorMixin):
        return ["unsupervised"]
    if is_classifier(estimator):
        return list_classification_tasks(name, get_tags(estimator))
    return list_regression_tasks(name, get_tags(estimator))


def assert_prediction_matches_model(model, has_classes):
    rows = X[2:4]
    explainer = Explainer(model, X[:2], output="probability" if has_classes else None)
    result = explainer.attribute(rows)
    actual = np.exp(result.prediction) if result.semantics.scale == "log" else result.prediction
    expected = model.predict_proba(rows) if has_classes else model.predict(rows)
    expected = np.hstack(expected) if isinstance(expected, list) else np.reshape(expected, (len(rows), -1))
    # A binary result may have only the output of the positive class.
    assert_allclose(actual, expected[:, -len(result.outputs) :], **TOLERANCE)


# IsotonicRegression accepts only one column, so it has a separate test.
CLASS_CASE_NAMES = sorted(ESTIMATORS.keys() - TRANSDUCTIVE_ESTIMATORS - {"IsotonicRegression"})
with warnings.catch_warnings(action="ignore"):  # deprecated estimators warn on construction
    ESTIMATOR_CASES = [(name, task) for name in [*CLASS_CASE_NAMES, *VARIANTS] for task in list_tasks(name)]


@pytest.mark.parametrize(("name", "task"), ESTIMATOR_CASES)
def test_estimator_conforms(name, task):
    y = TARGETS[task]
    model = create_estimator(name)
    if name == "StackingClassifier" and task == "multilabel":
        model.set_params(final_estimator=RidgeClassifier())
    model.fit(X, y)
    has_classes = task not in ("regression", "multiple targets")
    output = 1 if np.ndim(y) == 2 else None

    check_conformance(Case(model, is_classifier=has_classes, output=output))
    if not has_classes or hasattr(model, "predict_proba"):
        assert_prediction_matches_model(model, has_classes)


@pytest.mark.parametrize("name", sorted(TRANSDUCTIVE_ESTIMATORS | {"LocalOutlierFactor"}))
def test_estimator_without_predict_is_rejected(name):
    model = ESTIMATORS[name]().fit(X)
    assert not hasattr(model, "predict")
    with pytest.raises(WhysoError, match="makes no predictions for new rows"):
        Explainer(model, X[:5])


def test_isotonic_regression_conforms():
    model = make_pipeline(PCA(1), IsotonicRegression(out_of_bounds="clip"))
    model.fit(X, X["a"] + X["b"])
    check_conformance(Case(model, is_classifier=False))
