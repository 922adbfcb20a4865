"""The decision rule of each XGBoost, LightGBM and CatBoost objective.

`role` is that of the library's scikit-learn wrapper around the model, which changes what `predict` returns. It is None
for a bare booster or a saved file, whose objective alone determines the task.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from whyso.core.errors import UnsupportedStructureError
from whyso.models.decision import DecisionRule, compute_boundary
from whyso.models.libraries import is_instance_of
from whyso.models.links import LinkName
from whyso.models.outputs import Activation, ClassLabels, Outputs

WrapperRole = Literal["classifier", "regressor"] | None

_SOFTMAX_LIMITATION = "The model predicts class probabilities, each of which depends on all of its outputs."
_QUANTILE_LIMITATION = "XGBoost 3.3 and later may sort the quantiles of each row in predict."

# The scale of the raw output and the link, for each objective that predicts a number.
_XGBOOST_LOSSES = ("linear", "squarederror", "squaredlogerror", "pseudohubererror", "absoluteerror", "quantileerror")
_XGBOOST_REGRESSIONS: dict[str, tuple[str, LinkName]] = {
    **{f"reg:{loss}": ("prediction", "identity") for loss in (*_XGBOOST_LOSSES, "expectileerror")},
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"), ("log", "exp")),
    **dict.fromkeys(("rank:pairwise", "rank:ndcg", "rank:map"), ("score", "identity")),
}
_LIGHTGBM_LOSSES = ("regression", "regression_l1", "huber", "fair", "quantile", "mape")
_LIGHTGBM_REGRESSIONS: dict[str, tuple[str, LinkName]] = {
    **dict.fromkeys(_LIGHTGBM_LOSSES, ("prediction", "identity")),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), ("log", "exp")),
    **dict.fromkeys(("lambdarank", "rank_xendcg"), ("score", "identity")),
    "cross_entropy_lambda": ("margin", "softplus"),
    "custom": ("margin", "identity"),
}

_CATBOOST_LOSSES = ("RMSE", "MAE", "Quantile", "Expectile", "LogCosh", "Lq", "Huber", "MAPE", "RMSPE")
_CATBOOST_SCALES = {
    **dict.fromkeys((*_CATBOOST_LOSSES, "MultiQuantile", "MultiRMSE", "MultiRMSEWithMissingValues"), "prediction"),
    **dict.fromkeys(("Poisson", "Tweedie", "LogLinQuantile", "Cox", "SurvivalAft"), "log"),
}
_CATBOOST_CLASSIFICATION_LOSSES = ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll")
_CATBOOST_MULTILABEL_LOSSES = ("MultiLogloss", "MultiCrossEntropy")
_CATBOOST_RANKING_PREFIXES = ("Yeti", "Pair", "Query", "Stochastic", "Lambda", "Group")
_CATBOOST_LABEL_TYPES: dict[str, Callable[[Any], Hashable]] = {
    "Integer": int,
    "Float": float,
    "Boolean": bool,
    "String": str,
}


def get_wrapper_role(model: object) -> WrapperRole:
    """Return the role of an XGBoost or LightGBM scikit-learn wrapper. A ranker counts as a regressor."""
    for module_name, prefix in (("xgboost", "XGB"), ("lightgbm", "LGBM")):
        if is_instance_of(model, module_name, f"{prefix}Classifier"):
            return "classifier"
        if is_instance_of(model, module_name, f"{prefix}Model"):
            return "regressor"
    return None


def count_xgboost_outputs(document: Mapping[str, Any]) -> int:
    """Return the number of raw outputs that a saved XGBoost model or configuration declares."""
    parameters = document["learner"]["learner_model_param"]
    return max(int(parameters["num_class"]), int(parameters.get("num_target", 1)))


def build_xgboost_rule(document: Mapping[str, Any], role: WrapperRole) -> DecisionRule:
    """Return the rule from a saved model or configuration. A classifier's classes are always their indices."""
    objective = document["learner"]["objective"]["name"]
    output_count = count_xgboost_outputs(document)
    if objective in ("multi:softprob", "multi:softmax"):
        outputs = Outputs.from_logits(None, output_count)
        if role == "regressor" and objective == "multi:softprob":
            return DecisionRule.for_regression(outputs).add_limitation(_SOFTMAX_LIMITATION)
        return DecisionRule.from_outputs(outputs)
    if objective == "binary:hinge":
        return _build_binary_rule(_describe_binary_outputs(output_count, "margin", None))
    if objective == "reg:quantileerror" and output_count > 1:
        rule = DecisionRule.for_regression(Outputs.from_count(output_count, "margin"))
        may_sort_quantiles = list(document.get("version", ())) >= [3, 3]
        return rule.add_limitation(_QUANTILE_LIMITATION) if may_sort_quantiles else rule

    if objective in ("binary:logistic", "reg:logistic", "binary:logitraw"):
        outputs = _describe_binary_outputs(output_count, "log-odds", "sigmoid")
        if role is None:
            return _build_binary_rule(outputs)
        rule = DecisionRule.for_regression(outputs, "identity" if objective == "binary:logitraw" else "sigmoid")
    elif objective not in _XGBOOST_REGRESSIONS or (objective == "reg:expectileerror" and output_count > 1):
        raise UnsupportedStructureError(f"The XGBoost objective {objective!r} is not one that whyso knows.")
    else:
        rule = _build_regression_rule(output_count, *_XGBOOST_REGRESSIONS[objective])
    return _convert_to_classifier(rule, None) if role == "classifier" else rule


def build_lightgbm_rule(header: Mapping[str, Any], role: WrapperRole, classes: ClassLabels | None) -> DecisionRule:
    """Return the rule from the `header` of a saved model, whose objective is a line such as "binary sigmoid:1"."""
    objective, *options = header.get("objective", "custom").split()
    output_count = int(header["num_tree_per_iteration"])
    if objective == "multiclass":
        outputs = Outputs.from_classes(classes, output_count, "margin", "softmax")
        if role == "regressor":
            return DecisionRule.for_regression(outputs).add_limitation(_SOFTMAX_LIMITATION)
        return DecisionRule.from_outputs(outputs)
    if objective in ("binary", "cross_entropy", "multiclassova"):
        slope = _parse_sigmoid_slope(options)
        scale = "log-odds" if slope == 1 else "margin"
        outputs = Outputs.from_classes(classes, output_count, scale, "sigmoid", slope)
        if role == "regressor":
            return DecisionRule.for_regression(outputs, "sigmoid")
        return DecisionRule.from_outputs(outputs)
    if objective not in _LIGHTGBM_REGRESSIONS:
        raise UnsupportedStructureError(f"The LightGBM objective {objective!r} is not one that whyso knows.")
    if role == "classifier" and objective == "custom":  # its predict returns the margins
        return DecisionRule.from_outputs(Outputs.from_classes(classes, output_count, "margin", None))

    if "sqrt" in options:
        rule = _build_regression_rule(output_count, "square root", "signed square")
    else:
        rule = _build_regression_rule(output_count, *_LIGHTGBM_REGRESSIONS[objective])
    if role == "classifier":
        margin_outputs = replace(rule.outputs, scale="margin")
        return _convert_to_classifier(replace(rule, outputs=margin_outputs), classes)
    return rule


def build_catboost_rule(metadata: Mapping[str, Any], output_count: int, model: object = None) -> DecisionRule:
    """Return the rule from a model's parsed `metadata`. `model` is None for a saved file.

    The raw value is the sum of the trees under every loss, so an unknown loss is only described less precisely.
    """
    trained_loss = metadata.get("params", {}).get("loss_function", {}).get("type", "")
    loss = trained_loss or metadata.get("loss_function", {}).get("type", "")  # sum_models records only the latter
    class_params = metadata.get("class_params") or metadata.get("multiclass_params") or {}
    is_regressor = is_instance_of(model, "catboost", "CatBoostRegressor")
    if (class_params or loss in _CATBOOST_CLASSIFICATION_LOSSES) and not is_regressor:
        threshold = float(metadata.get("binclass_probability_threshold", 0.5))
        return _build_catboost_classifier_rule(loss, output_count, _parse_catboost_classes(class_params), threshold)

    outputs = Outputs.from_count(output_count, _CATBOOST_SCALES.get(loss, "margin"))
    if loss.startswith(_CATBOOST_RANKING_PREFIXES):
        return DecisionRule("ranking", outputs)
    # Only CatBoostRegressor applies a link, and only for the loss that it was trained with.
    if model is None or is_regressor:
        if trained_loss in ("Poisson", "Tweedie"):
            return DecisionRule.for_regression(outputs, "exp")
        if trained_loss == "RMSEWithUncertainty":
            return DecisionRule.for_regression(outputs, ["identity", "variance"])
    return DecisionRule.for_regression(outputs)


def _parse_sigmoid_slope(options: Sequence[str]) -> float:
    for option in options:
        if option.startswith("sigmoid:"):
            return float(option.removeprefix("sigmoid:"))
    return 1.0


def _parse_catboost_classes(class_params: Mapping[str, Any]) -> ClassLabels | None:
    """Return the label of each class that has an output, or None if the model does not record them."""
    # A class without training rows has no output, and is absent from class_to_label.
    class_indices = [int(index) for index in class_params.get("class_to_label", ())]
    names = class_params.get("class_names")
    if not names:
        return class_indices or None
    labels = [names[index] for index in class_indices or range(len(names)) if index < len(names)]
    label_type = _CATBOOST_LABEL_TYPES.get(class_params.get("class_label_type", ""))
    if label_type is not None:
        labels = [label_type(label) for label in labels]
    return labels or None


def _build_catboost_classifier_rule(
    loss: str, output_count: int, classes: ClassLabels | None, threshold: float
) -> DecisionRule:
    boundary = compute_boundary(Outputs.from_logits(None, 1), threshold)
    if loss in _CATBOOST_MULTILABEL_LOSSES:
        outputs = Outputs.from_count(output_count, "log-odds", "sigmoid")
        return DecisionRule.for_multilabel(replace(outputs, boundary=boundary))
    if loss == "MultiClassOneVsAll":
        outputs = Outputs.from_classes(classes, output_count, "log-odds", "sigmoid")
    else:
        outputs = Outputs.from_logits(classes, output_count)
    if output_count == 1:
        outputs = replace(outputs, boundary=boundary)
    return DecisionRule.from_outputs(outputs)


def _describe_binary_outputs(output_count: int, scale: str, activation: Activation | None) -> Outputs:
    if output_count == 1:
        return Outputs.from_classes(None, 1, scale, activation)
    return Outputs.from_count(output_count, scale, activation)


def _build_binary_rule(outputs: Outputs) -> DecisionRule:
    return DecisionRule.from_outputs(outputs) if len(outputs.names) == 1 else DecisionRule.for_multilabel(outputs)


def _build_regression_rule(output_count: int, scale: str, link: LinkName) -> DecisionRule:
    rule = DecisionRule.for_regression(Outputs.from_count(output_count, scale), link)
    return replace(rule, task="ranking") if scale == "score" and output_count == 1 else rule


def _convert_to_classifier(regression: DecisionRule, classes: ClassLabels | None) -> DecisionRule:
    """Return the rule of a classifier wrapper, which tests whether the regression's prediction exceeds 0.5."""
    boundary = float(regression.target_rules[0].invert_link(np.float64(0.5)))
    outputs = regression.outputs
    if not regression.targets:
        outputs = Outputs.from_classes(classes, 1, outputs.scale, outputs.activation)
    return _build_binary_rule(replace(outputs, boundary=boundary))
