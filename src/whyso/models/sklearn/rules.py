"""The decision rule of an estimator, for the outputs of one of its methods."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from whyso.models.decision import DecisionRule, Target
from whyso.models.libraries import is_instance_of
from whyso.models.outputs import Outputs
from whyso.models.sklearn.introspection import get_classes, is_clusterer, is_multilabel, is_outlier_detector
from whyso.models.sklearn.pipelines import list_layers
from whyso.models.sklearn.thresholds import apply_model_threshold


def build_estimator_rule(model: object, outputs: Outputs) -> DecisionRule:
    """Return the rule from `outputs` to `model.predict`. `model` may be a pipeline or another wrapper."""
    estimator = list_layers(model)[-1]
    classes = get_classes(estimator)
    if classes is None and not outputs.classes:
        return DecisionRule.for_regression(outputs, "exp" if outputs.scale == "log" else "identity")
    if isinstance(classes, list):
        return _build_multi_target_rule(estimator, classes, outputs)
    if is_multilabel(estimator):
        return DecisionRule.for_multilabel(outputs)

    rule = DecisionRule.from_outputs(replace(outputs, classes=outputs.classes or classes))
    if is_outlier_detector(estimator):
        rule = replace(rule, task="outlier detection")
    elif is_clusterer(estimator):
        rule = replace(rule, task="clustering")
    class_name = type(estimator).__name__
    if not outputs.classes:
        return rule.add_limitation(f"The {class_name} does not have one output for each class.")
    if outputs.scale == "margin" and is_instance_of(estimator, "sklearn.ensemble", "BaggingClassifier"):
        return rule.add_limitation(
            f"The {class_name} predicts from its members' probabilities, not from their margins."
        )
    return rule if outputs.scale == "vote" else apply_model_threshold(rule, model)


def _build_multi_target_rule(
    estimator: Any, target_classes: list[tuple[Hashable, ...]], outputs: Outputs
) -> DecisionRule:
    """Return the rule in which each target has one output for each class, or one for the second of two classes."""
    has_output_per_class = len(outputs.names) == sum(map(len, target_classes))
    has_members = is_instance_of(estimator, "sklearn.multioutput", "MultiOutputClassifier")
    targets = []
    start = 0
    for index, classes in enumerate(target_classes):
        output_count = len(classes) if has_output_per_class else 1
        stop = start + output_count
        rule = DecisionRule.from_outputs(replace(outputs, names=outputs.names[start:stop], classes=classes))
        if output_count == 1 and len(classes) > 2:
            rule = rule.add_limitation(f"Target {index} does not have one output for each class.")
        if has_members and outputs.scale != "vote":
            rule = apply_model_threshold(rule, estimator.estimators_[index])
        targets.append(Target(f"output {index}", index, slice(start, stop), rule))
        start = stop
    is_binary = all(len(classes) <= 2 for classes in target_classes)
    return DecisionRule("multilabel" if is_binary else "several targets", outputs, targets=tuple(targets))
