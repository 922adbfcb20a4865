"""What a search reads from a model, and the goal that it derives from the request."""

from dataclasses import replace
from functools import partial

import numpy as np

from whyso.core.arrays import Floats
from whyso.core.errors import WhysoError
from whyso.games.evaluator import Evaluator
from whyso.models.decision import DecisionModel, DecisionRule, Target
from whyso.models.output_transform import OutputTransform, compute_probabilities
from whyso.models.outputs import Outputs
from whyso.models.predictor import Predictor
from whyso.requests import SelectionRequest
from whyso.search.goals import (
    ClassGoal,
    CustomGoal,
    Goal,
    IntervalGoal,
    ScoreGoal,
    compute_margin_scores,
    compute_probability_scores,
    compute_vote_scores,
)


class Criterion:
    """Reads the outputs of `decision.predictor` through the decision rule of the target that `request` selects."""

    def __init__(self, decision: DecisionModel, request: SelectionRequest, output_transform: OutputTransform) -> None:
        self.decision = decision
        self.predictor = decision.predictor
        self.request = request
        self.output_transform = output_transform
        # Set by the first `transform_outputs`. It stays None with `feasible`, and for a language model.
        self.target: Target | None = None
        self._is_declared = False  # whether the model states what its outputs are

    @property
    def _outputs(self) -> Outputs:
        """The description of the predictor's outputs, with what the `output` option declares about them."""
        return self.output_transform.declare_outputs(self.predictor.outputs)

    @property
    def is_checked(self) -> bool:
        """Whether the answer is a claim about the result of the model's own `predict`."""
        return self.decision.predict is not None and self.target is not None and self.output_transform.threshold is None

    @property
    def requires_predict(self) -> bool:
        """Whether the outputs cannot substitute for `predict`.

        A reason is checked on all the inputs that it describes. A contrast also claims that no smaller change works,
        so it relies on the rule only if a library defines `predict`.
        """
        if self.target is None:
            return False
        is_unverifiable = self.is_checked and self.request.is_contrast and not self.decision.has_library_predict
        return bool(self.target.rule.limitation) or is_unverifiable

    @property
    def reads_logits(self) -> bool:
        """Whether undeclared outputs were interpreted as logits."""
        outputs = self.target.rule.outputs if self.target else self._outputs
        is_number = self.target is not None and not self.target.rule.classes
        assumes_softmax = outputs.scale == "output" and outputs.activation == "softmax"
        return assumes_softmax and not self.output_transform.is_custom and not is_number

    def transform_outputs(self, values: Floats) -> Floats:
        """Return what is averaged over the draws: probabilities if there are any, margins, or a predicted number."""
        outputs = self._outputs
        if self.output_transform.is_custom:
            values = self.output_transform.transform_values(outputs, None, values)
        if self.request.feasible or outputs.is_answer_score:
            return (
                compute_probabilities(outputs, values)
                if outputs.activation and not self.output_transform.is_custom
                else values
            )
        if self.target is None:
            self.target = self._select_target(outputs, values.shape[1])
        rule = self.target.rule
        values = values[:, self.target.output_indices]
        if not rule.classes:
            return rule.apply_link(values)
        return (
            compute_probabilities(rule.outputs, values) if rule.outputs.activation in ("sigmoid", "softmax") else values
        )

    def _select_target(self, outputs: Outputs, output_count: int) -> Target:
        self._is_declared = outputs.scale != "output" and not self.output_transform.is_custom
        if self._is_declared:
            rule = self.decision.build_rule(outputs)
            self.output_transform.require_compatible(rule.outputs, rule.is_classification)
            target = rule.select_target(self.request.output)
        else:
            target = self._select_undeclared_target(outputs, output_count)
        if self.output_transform.threshold is not None:
            target = target._replace(rule=target.rule.apply_threshold(self.output_transform.threshold))
        return target

    def _select_undeclared_target(self, outputs: Outputs, output_count: int) -> Target:
        """Read a function's outputs as class probabilities, unless the caller or the model implies numbers."""
        request = self.request
        output_transform = self.output_transform
        is_number = output_transform.is_score or request.interval is not None
        if output_transform.is_custom:
            has_class_option = output_transform.threshold or request.find_passed_options("target", "rel_tol", "abs_tol")
            is_number |= outputs.scale in ("prediction", "log") and not outputs.classes and not has_class_option
            outputs = replace(
                output_transform.describe_outputs(outputs, output_count), activation=None, multiplier=1.0, boundary=0.0
            )
        if is_number:
            return DecisionRule.for_regression(outputs).select_target(request.output)
        outputs = replace(outputs, activation=outputs.activation or "identity")
        if request.output is not None and outputs.activation == "identity" and output_count > 1:
            return DecisionRule.for_multilabel(outputs).select_target(request.output)
        classes = outputs.classes or tuple(range(max(output_count, 2)))
        return DecisionRule.from_outputs(replace(outputs, classes=classes)).select_target(request.output)

    def create_goal(self, game: Evaluator) -> Goal:
        """Return the goal that the request implies for the input of `game`."""
        request = self.request
        full_outputs = game.full_value  # the first model call determines `target` and the predictor's outputs
        outputs = self.predictor.outputs
        if request.feasible:
            return CustomGoal(request.feasible, request.score)
        if self.target is None:
            request.reject_options(("target", "output"), "a language model's score")
            if self.output_transform.threshold is not None:
                raise WhysoError("threshold= requires a binary classifier, but the output is a language model's score.")
            if request.interval is None:
                return ScoreGoal.from_request(outputs.names[0], full_outputs, game.base_value, request)
        elif self.target.rule.classes and request.interval is None:
            return self._create_class_goal(self.target.rule, full_outputs)
        return self._create_interval_goal(game)

    def _create_interval_goal(self, game: Evaluator) -> Goal:
        self.request.reject_options(("target", "rel_tol", "abs_tol"), "a numeric prediction, which takes interval=")
        background_std = float(np.sqrt(game.weights @ (game.empty_values[:, 0] - game.base_value[0]) ** 2))
        spread = background_std or self.predictor.outputs.target_std
        return IntervalGoal(self.request.resolve_interval(float(game.full_value[0]), spread))

    def _create_class_goal(self, rule: DecisionRule, full_outputs: Floats) -> Goal:
        if rule.outputs.activation:
            compute_scores = partial(compute_probability_scores, rule, not self._is_declared)
        else:
            compute_scores = partial(compute_margin_scores, rule)
        return ClassGoal.from_request(rule.classes or (), compute_scores, full_outputs, self.request)

    def build_predict_criterion(self) -> "Criterion":
        """Return the criterion that reads the model's own `predict`, for outputs that do not determine it."""
        assert self.target is not None
        if self.decision.predict is None:
            raise WhysoError(f"{self.target.rule.limitation} Pass the fitted model, so that its predict can be called.")
        return _PredictCriterion(self, self.target)


class _PredictCriterion(Criterion):
    """Reads `predict`. A classifier outputs a vote for each class, and then the original scores to break ties."""

    def __init__(self, original: Criterion, target: Target) -> None:
        predictor = Predictor(
            self._predict_batch, columns=original.predictor.columns, max_concurrency=original.predictor.max_concurrency
        )
        super().__init__(DecisionModel(predictor), original.request, original.output_transform)
        self._original = original.decision
        self._original_target = target

    def _predict_batch(self, batch: object) -> Floats:
        assert self._original.predict is not None
        target = self._original_target
        predictions = target.parse_predictions(self._original.predict(batch))
        if not target.rule.classes:
            return predictions
        votes = np.eye(len(target.rule.classes))[predictions]
        if target.rule.limitation:
            return np.hstack([votes, votes])
        values = self._original.predictor(batch, len(votes))[0]
        return np.hstack([votes, target.rule.compute_class_scores(values[:, target.output_indices])])

    def transform_outputs(self, values: Floats) -> Floats:
        """Return `values`, which are already votes or predictions."""
        return values

    def create_goal(self, game: Evaluator) -> Goal:
        """Return the goal for the votes of a classifier, or for a predicted number."""
        if classes := self._original_target.rule.classes:
            return ClassGoal.from_request(classes, compute_vote_scores, game.full_value, self.request)
        return self._create_interval_goal(game)
