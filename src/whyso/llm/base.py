"""What the scores need from a language model, whether it is local or behind a server."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar


class LanguageModel(ABC):
    """A model that answers prompts. A prompt is a text or a conversation."""

    has_log_probs: ClassVar[bool] = False
    default_score: ClassVar[object]  # the score that is explained unless `output` is passed

    @abstractmethod
    def count_tokens(self, prompt: object) -> int:
        """Return an upper bound on the tokens of `prompt`."""

    @abstractmethod
    def count_answer_tokens(self, answer: str) -> int:
        """Return an upper bound on the tokens of `answer`."""

    @abstractmethod
    def get_token_limit(self, max_tokens: int) -> int:
        """Return the maximum length of an answer, where the score asks for `max_tokens`."""

    @abstractmethod
    def generate_answers(self, prompts: Sequence[object], max_tokens: int) -> list[str]:
        """Return the model's answer to each prompt."""
