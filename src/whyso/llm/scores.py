"""What is scored of a language model. A score is bound to the whole prompt before any masked one is seen."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from whyso.core.arrays import Floats
from whyso.core.errors import WhysoError, require_count
from whyso.data.messages import Message, format_answer
from whyso.llm.archive import compute_key
from whyso.llm.base import LanguageModel
from whyso.models.outputs import Outputs
from whyso.models.predictor import Predictor

if TYPE_CHECKING:
    from whyso.llm.local import Transformers

ModelT = TypeVar("ModelT", bound=LanguageModel)
Embedder = Callable[[list[str]], object]

_TOKEN_PATTERN = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+"  # a Chinese or Japanese character, or a word


class _BoundScore(NamedTuple):
    """A score whose answer is fixed. `score_prompts` returns one value or one row of outputs for each prompt."""

    output_names: list[str]
    scale: str
    score_prompts: Callable[[list[object]], ArrayLike]


class Score(ABC, Generic[ModelT]):
    """Turns a language model into a function of its prompt.

    In each method, `message` is the trailing assistant message of the conversation, if it has one.
    """

    @abstractmethod
    def bind_prompt(self, model: ModelT, prompt: object, message: Message | None) -> _BoundScore:
        """Fix the answer to explain, from the unmasked `prompt`. This may call `model`."""

    @abstractmethod
    def count_tokens(self, model: ModelT, prompt_tokens: int, message: Message | None) -> int:
        """Return an upper bound on the tokens that one masked prompt takes, with its answer."""

    def create_scorer(self, model: object) -> Scorer:
        """Return this score of `model`, which must be a language model."""
        if not isinstance(model, LanguageModel):
            raise WhysoError(
                f"output={type(self).__name__}(...) is for a model from whyso.llm; got a {type(model).__name__}."
            )
        return Scorer(model, self)


@dataclass(frozen=True, eq=False)
class Scorer:
    """A language model with the score that is explained."""

    model: LanguageModel
    score: Score[Any]

    def create_predictor(self, prompt: object, message: Message | None) -> Predictor:
        """Return the score of masked versions of `prompt`."""
        # Binding may call the model, so it is deferred until the request has been validated.
        get_bound_score = cache(partial(self.score.bind_prompt, self.model, prompt, message))
        return Predictor(
            lambda prompts: get_bound_score().score_prompts(prompts),
            lambda count: Outputs(tuple(get_bound_score().output_names), get_bound_score().scale, is_answer_score=True),
        )

    def count_tokens(self, prompts: list[object], message: Message | None) -> int:
        """Return an upper bound on the tokens of one call, for a prompt that is as long as `prompts` together."""
        return self.score.count_tokens(self.model, sum(map(self.model.count_tokens, prompts)), message)


def _select_answer(answer: str | None, message: Message | None) -> str | None:
    if message is None:
        return answer
    message_text = format_answer(message)
    if answer is not None and answer.strip() != message_text.strip():
        raise WhysoError(
            f"answer={answer!r} differs from the conversation's trailing assistant message, which is also an answer "
            "to explain. Remove one of them."
        )
    return message_text


def _require_text(name: str, text: object) -> None:
    if text is not None and (not isinstance(text, str) or not text):
        raise WhysoError(f"{name} must be a non-empty string; got {text!r}.")


@dataclass(frozen=True)
class LogProb(Score["Transformers"]):
    """The summed log-probability of an answer's tokens, each given those before it. No end of turn is added.

    Parameters
    ----------
    answer : str, optional
        Defaults to the trailing assistant message, or else the model's greedy answer to the whole input.
    foil : str, optional
        Another answer, whose log-probability is subtracted.
    per_token : bool, default False
        Whether each token of the answer is an output too.
    max_tokens : int, default 32
        The maximum length of a generated answer.

    Examples
    --------
    >>> from whyso import llm
    >>> llm.LogProb("Paris", foil="Lyon")
    LogProb(answer='Paris', foil='Lyon', per_token=False, max_tokens=32)
    """

    answer: str | None = None
    foil: str | None = None
    per_token: bool = False
    max_tokens: int = 32

    def __post_init__(self) -> None:
        require_count("max_tokens", self.max_tokens)
        _require_text("answer", self.answer)
        _require_text("foil", self.foil)

    def create_scorer(self, model: object) -> Scorer:
        """Return this score of `model`, which must be a local language model."""
        scorer = super().create_scorer(model)
        if not scorer.model.has_log_probs:
            raise WhysoError("LogProb needs a local model. For a server, use Similarity or Judged.")
        return scorer

    def count_tokens(self, model: Transformers, prompt_tokens: int, message: Message | None) -> int:
        """Return an upper bound on the tokens of one masked prompt with the answer, and again with the foil."""
        answer = _select_answer(self.answer, message)
        answer_tokens = self.max_tokens if answer is None else model.count_answer_tokens(answer)
        foil_tokens = prompt_tokens + model.count_answer_tokens(self.foil) if self.foil else 0
        return prompt_tokens + answer_tokens + foil_tokens

    def bind_prompt(self, model: Transformers, prompt: object, message: Message | None) -> _BoundScore:
        """Tokenize the answer and the foil as continuations of `prompt`. Without an answer, generate one."""
        decode = model.tokenizer.decode
        answer = _select_answer(self.answer, message)
        is_generated = answer is None
        if answer is None:
            answer_ids = model.generate(prompt, self.max_tokens)
            answer = decode(answer_ids)
        else:
            answer_ids = model.encode_answer(prompt, message or {"role": "assistant", "content": answer})
        foil_ids = model.encode_answer(prompt, {"role": "assistant", "content": self.foil}) if self.foil else []
        output_names = [answer if self.foil is None else f"{answer} against {self.foil}"]
        if self.per_token:
            output_names += [f"{index}: {decode([token])}" for index, token in enumerate(answer_ids)]

        def score_prompts(prompts: list[object]) -> Floats:
            # A generated answer follows the prompt as it is. A supplied one takes over its trailing spaces.
            trimmed_ids = model.encode_batch(prompts, trim_spaces=True) if foil_ids or not is_generated else []
            prompt_ids = model.encode_batch(prompts) if is_generated else trimmed_ids
            token_log_probs = model.log_probs(prompt_ids, answer_ids)
            totals = token_log_probs.sum(1)
            if foil_ids:
                totals -= model.log_probs(trimmed_ids, foil_ids).sum(1)
            return np.column_stack([totals, token_log_probs]) if self.per_token else np.asarray(totals)

        return _BoundScore(output_names, "log-probability", score_prompts)


class _GeneratedScore(Score[LanguageModel]):
    """A score of the answer that the model generates for each masked prompt."""

    max_tokens: int

    def _get_max_tokens(self, model: LanguageModel, message: Message | None) -> int:
        # A generated answer may be as long as the trailing message, so that it can match all of it.
        return max(self.max_tokens, model.count_answer_tokens(format_answer(message)) if message else 0)

    def count_tokens(self, model: LanguageModel, prompt_tokens: int, message: Message | None) -> int:
        """Return an upper bound on the tokens of one masked prompt and its generated answer."""
        return prompt_tokens + model.get_token_limit(self._get_max_tokens(model, message))


@dataclass(frozen=True)
class Similarity(_GeneratedScore):
    """The cosine similarity between the generated answer and a reference answer.

    Parameters
    ----------
    answer : str, optional
        The reference. Defaults to the trailing assistant message, or else the model's answer to the whole input.
    embed : callable, optional
        Maps a list of texts to a matrix of shape (texts, dimensions). Defaults to TF-IDF.
    max_tokens : int, default 64
        The maximum length of a generated answer.

    Examples
    --------
    >>> from whyso import llm
    >>> llm.Similarity("Paris")
    Similarity(answer='Paris', embed=None, max_tokens=64)
    """

    answer: str | None = None
    embed: Embedder | None = None
    max_tokens: int = 64

    def __post_init__(self) -> None:
        require_count("max_tokens", self.max_tokens)
        _require_text("answer", self.answer)

    def bind_prompt(self, model: LanguageModel, prompt: object, message: Message | None) -> _BoundScore:
        """Embed the reference answer. Without one, generate it from `prompt`."""
        from sklearn.metrics.pairwise import cosine_similarity

        max_tokens = self._get_max_tokens(model, message)
        reference = _select_answer(self.answer, message)
        known_answers = {}
        if reference is None:
            (reference,) = model.generate_answers([prompt], max_tokens)
            known_answers[compute_key(prompt)] = reference
        if not reference.strip():
            raise WhysoError("The model's answer to the whole input is empty. Pass Similarity(answer=...).")
        sentences = json.dumps(prompt, ensure_ascii=False, default=str).replace("\\n", ". ").split(". ")
        embed = self.embed or _fit_tfidf([reference, *sentences])
        reference_embedding = embed([reference])

        def score_prompts(prompts: list[object]) -> Floats:
            keys = [compute_key(masked_prompt) for masked_prompt in prompts]
            pending = {key: masked_prompt for key, masked_prompt in zip(keys, prompts) if key not in known_answers}
            new_answers = model.generate_answers(list(pending.values()), max_tokens)
            answers_by_key = known_answers | dict(zip(pending, new_answers))
            answers = [answers_by_key[key] for key in keys]
            cosines = cosine_similarity(embed(answers), reference_embedding)[:, 0]
            return np.where([answer == reference for answer in answers], 1.0, cosines)

        return _BoundScore([reference], "similarity", score_prompts)


def _fit_tfidf(texts: list[str]) -> Embedder:
    """Fit the weights once. Weights from the sampled answers would make one coalition's value depend on others."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
    from sklearn.pipeline import make_pipeline

    counts = HashingVectorizer(token_pattern=_TOKEN_PATTERN, alternate_sign=False, norm=None)
    embed: Embedder = make_pipeline(counts, TfidfTransformer()).fit(texts).transform
    return embed


@dataclass(frozen=True)
class Judged(_GeneratedScore):
    """The number that a function assigns to the generated answer.

    Parameters
    ----------
    function : callable
        Maps the text of an answer to a number.
    max_tokens : int, default 64
        The maximum length of a generated answer.

    Examples
    --------
    >>> from whyso import llm
    >>> score = llm.Judged(lambda answer: float("Paris" in answer))
    >>> score.function("It is Paris.")
    1.0
    """

    function: Callable[[str], float]
    max_tokens: int = 64

    def __post_init__(self) -> None:
        require_count("max_tokens", self.max_tokens)

    def bind_prompt(self, model: LanguageModel, prompt: object, message: Message | None) -> _BoundScore:
        """Return the score of masked prompts, which needs no reference answer."""
        max_tokens = self._get_max_tokens(model, message)

        def score_prompts(prompts: list[object]) -> list[float]:
            return [self.function(answer) for answer in model.generate_answers(prompts, max_tokens)]

        return _BoundScore(["score"], "custom", score_prompts)
