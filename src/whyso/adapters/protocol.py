"""The interface that each model family implements."""

from typing import NamedTuple, Protocol

from whyso.data.columns import Columns
from whyso.models.decision import DecisionModel
from whyso.models.predictor import Predictor


class CallOptions(NamedTuple):
    """At most `threads` call the model at once, and the results of the last `cache` inputs are kept."""

    cache: int = 0
    threads: int = 1


class ModelAdapter(Protocol):
    """States what the outputs of one family of models are, and how they become a prediction."""

    @property
    def columns(self) -> Columns | None:
        """The columns that the model reads, if it records them."""

    def get_predictor(self, probabilities: bool) -> Predictor:
        """Return the model's raw output, or its own probabilities if they are requested and it has them."""

    def get_decision_model(self, has_threshold: bool) -> DecisionModel:
        """Return the outputs that decide the prediction, with their rule. `has_threshold` asks for probabilities."""
