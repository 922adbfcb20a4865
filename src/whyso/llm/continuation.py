"""How a prompt and its answer are written for a local model."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from whyso.core.errors import WhysoError
from whyso.data.messages import (
    TEXT_PART_TYPES,
    Message,
    convert_to_messages,
    format_answer,
    get_content_text,
    list_tool_calls,
)
from whyso.maskers.spans import UNSPACED_CHARACTER

_OPENERS = "([{<\"'“‘«¿¡$€£#@"  # noqa: RUF001
_CLOSERS = '.,:;!?…)]}%"”»'


def render_conversations(tokenizer: Any, prompts: Sequence[object], add_generation_prompt: bool = True) -> list[str]:
    """Return each prompt as text, written with the tokenizer's chat template."""
    conversations = [[_convert_message(message) for message in convert_to_messages(prompt)] for prompt in prompts]
    try:
        return list(
            tokenizer.apply_chat_template(conversations, add_generation_prompt=add_generation_prompt, tokenize=False)
        )
    except TemplateError as error:
        raise WhysoError(f"The model's chat template rejects the conversation: {error}") from error


def _convert_message(message: Message) -> Message:
    """Return the form that chat templates take: the content as one text, and tool arguments as a dict."""
    content = message.get("content")
    for part in content if isinstance(content, list | tuple) else ():
        if part["type"] not in TEXT_PART_TYPES:
            raise WhysoError(f"llm.Transformers reads only text; got a content part of the type {part['type']!r}.")
    converted = {name: value for name, value in message.items() if value not in (None, [])}
    converted["content"] = get_content_text(message) or message.get("refusal") or ""
    if calls := list_tool_calls(message):
        originals: list[Message] = [*converted.get("tool_calls", ()), {}]  # the last is for a `function_call`
        converted["tool_calls"] = [
            {**original, "type": "function", "function": {"name": name, "arguments": arguments}}
            for original, (name, arguments) in zip(originals, calls)
        ]
    return converted


def format_chat_answer(tokenizer: Any, prompt: object, prompt_text: str, message: Message) -> str:
    """Return the answer as the chat template writes it after `prompt_text`, without the end of the turn."""
    answer = format_answer(message) or message["content"]  # white space is an answer too
    try:
        (full_text,) = render_conversations(tokenizer, [[*convert_to_messages(prompt), message]], False)
    except WhysoError:
        return answer
    turn = full_text.removeprefix(prompt_text) if full_text.startswith(prompt_text) else ""
    calls = list_tool_calls(message)
    if calls and all(name in turn for name, _ in calls):
        turn = turn.rstrip()
        end_tokens = [token for token in tokenizer.all_special_tokens if turn.endswith(token)]
        return turn.removesuffix(max(end_tokens, key=len, default=""))
    separator = turn[: len(turn) - len(turn.lstrip())]
    return answer if answer[0].isspace() else separator + answer


def format_plain_answer(prompt: str, answer: str) -> str:
    """Return the answer as it follows `prompt.rstrip(" ")`, with a space if it starts a new word."""
    if answer[0].isspace() or not prompt.strip():
        return answer
    return f" {answer}" if prompt.endswith(" ") or _needs_space(prompt, answer[0]) else answer


def _needs_space(prompt: str, first_character: str) -> bool:
    last_character = prompt[-1]
    if (
        last_character.isspace()
        or UNSPACED_CHARACTER.match(last_character)
        or UNSPACED_CHARACTER.match(first_character)
    ):
        return False
    if not (first_character.isalnum() or first_character in '(“«¿¡$€£"'):
        return False
    is_last_isolated = not prompt[-2:-1].strip()
    if is_last_isolated:
        return last_character not in _OPENERS
    is_word_character = (
        f"a{last_character}".isidentifier() and last_character != "_"
    )  # unlike isalnum, this includes combining marks
    return last_character in _CLOSERS or is_word_character


def encode_continuation(tokenizer: Any, prompt_text: str, answer: str) -> list[int]:
    """Return the ids that `answer` has after `prompt_text`. On its own, SentencePiece would start it with a space."""
    texts = [prompt_text, prompt_text + answer, answer]
    prompt_ids, full_ids, answer_ids = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    is_prefix = full_ids[: len(prompt_ids)] == prompt_ids
    continuation_ids = full_ids[len(prompt_ids) :] if is_prefix else []
    return list(continuation_ids or answer_ids)


def encode_target(tokenizer: Any, answer: str) -> list[int]:
    """Return a decoder's ids for `answer`, with the special tokens that start it and without those that end it."""
    encoded = tokenizer(text_target=answer, return_special_tokens_mask=True, verbose=False)
    text_indices = [index for index, is_special in enumerate(encoded["special_tokens_mask"]) if not is_special]
    return list(encoded["input_ids"][: max(text_indices, default=-1) + 1])
