"""Conversations in the OpenAI chat format."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from whyso.core.errors import WhysoError, format_items

Message = dict[str, Any]

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
TEXT_PART_TYPES = ("text", "refusal")  # a part stores its text under its type
_PART_TYPES = (*TEXT_PART_TYPES, "image_url", "input_audio", "file")
_CONTENT_FIELDS = ("content", "tool_calls", "function_call", "refusal", "audio")
_FIELDS = ("role", "name", "tool_call_id", *_CONTENT_FIELDS)
_INSPECTED_MESSAGES = 8
_MIN_SPELLING_SIMILARITY = 0.75


def is_conversation(x: object) -> bool:
    """Return whether `x` is meant as a conversation. `parse_message` validates each of its messages."""
    if not isinstance(x, list | tuple):
        return False
    messages = [_convert_to_mapping(message) for message in x[:_INSPECTED_MESSAGES]]
    are_mappings = all(isinstance(message, Mapping) for message in messages)
    return are_mappings and any("role" in message or "content" in message for message in messages)


def _convert_to_mapping(message: object) -> Any:
    """Convert the OpenAI client's Pydantic messages, which callers append to their conversations."""
    return message.model_dump(exclude_none=True) if hasattr(message, "model_dump") else message


@lru_cache(maxsize=256)
def _find_intended_name(name: str, known_names: tuple[str, ...]) -> str | None:
    """Return the known name that `name` misspells. Other names are extensions, which many servers have."""
    is_variant = re.sub(r"(\d+|_[a-z\d]+)$", "", name) in known_names  # such as "user2"
    if name in known_names or is_variant:
        return None
    matches = get_close_matches(name.lower().strip(), known_names, n=1, cutoff=_MIN_SPELLING_SIMILARITY)
    return matches[0] if matches else None


def _require_spelling(
    name: str, known_names: tuple[str, ...], description: str, used_names: Collection[str] = ()
) -> None:
    """Raise if `name` misspells one of `known_names` that is not among `used_names`."""
    intended_name = _find_intended_name(name, known_names)
    if intended_name and intended_name not in used_names:
        raise WhysoError(f"{description} {name!r}. Did you mean {intended_name!r}?")


def parse_message(message: object, index: int) -> Message:
    """Return a validated shallow copy of the message at `index` of a conversation."""
    message = _convert_to_mapping(message)
    if not isinstance(message, Mapping):
        raise WhysoError(f"Message {index} must be a dict with a 'role'; got a {type(message).__name__}.")
    extra_fields = [str(name) for name in message if name not in _FIELDS]
    for name in extra_fields:
        _require_spelling(name, _FIELDS, f"Message {index} has the field", message.keys())
    if not isinstance(message.get("role"), str):
        raise WhysoError(f"Message {index} needs a 'role', such as 'user'; its fields are {format_items(message)}.")
    _require_spelling(message["role"], ROLES, f"Message {index} has the role")
    if extra_fields and not any(name in message for name in _CONTENT_FIELDS):
        raise WhysoError(f"Message {index} has no 'content', but has the unknown fields {format_items(extra_fields)}.")
    content = message.get("content")
    if isinstance(content, list | tuple):
        for part in content:
            _validate_part(part, index)
    elif not isinstance(content, str | None):
        raise WhysoError(
            f"The content of message {index} must be a str, a list of parts or None; got a {type(content).__name__}."
        )
    return dict(message)


def _validate_part(part: object, index: int) -> None:
    if not isinstance(part, Mapping) or not isinstance(part.get("type"), str):
        raise WhysoError(f"Each content part of message {index} must be a dict with a 'type', such as 'text'.")
    part_type = part["type"]
    if part_type in TEXT_PART_TYPES and not isinstance(part.get(part_type), str):
        raise WhysoError(
            f"A {part_type} part of message {index} needs a str in {part_type!r}; got {format_items(part)}."
        )
    if part_type not in part and len(part) > 1:
        _require_spelling(part_type, _PART_TYPES, f"Message {index} has a part of the type")


def convert_to_messages(prompt: object) -> list[Message]:
    """Return a conversation's messages, or a text as a user's message."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if not isinstance(prompt, list | tuple):
        raise WhysoError("A language model takes a text or a conversation. For a dict, use maskers.Passages.")
    return [parse_message(message, index) for index, message in enumerate(prompt)]


def get_content_text(message: Mapping[str, Any]) -> str:
    """Return the text of a message's content, without its other parts."""
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    texts = (part[part["type"]] for part in content if part["type"] in TEXT_PART_TYPES)
    return "\n".join(filter(None, texts))


def list_tool_calls(message: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Return the name and the arguments of each tool call. Arguments are decoded where they are valid JSON."""
    calls = []
    try:
        functions = [call.get("function") or call.get("custom") or call for call in message.get("tool_calls") or ()]
        for function in filter(None, [*functions, message.get("function_call")]):
            arguments: Any = function.get("arguments", function.get("input")) or {}
            with suppress(TypeError, ValueError):
                arguments = json.loads(arguments)
            calls.append((function["name"], arguments))
    except (AttributeError, KeyError, TypeError):
        raise WhysoError("tool_calls must be a list of dicts, each with a 'function' that has a 'name'.") from None
    return calls


def format_answer(message: Mapping[str, Any]) -> str:
    """Return an assistant's text, refusal and tool calls, one per line. A call reads `name(arguments)`.

    Call ids, and the order and spacing of arguments, vary between equal answers, so they are left out.
    """
    lines = [get_content_text(message), message.get("refusal") or ""]
    for name, arguments in list_tool_calls(message):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, sort_keys=True, ensure_ascii=False)
        lines.append(f"{name}({text})")
    return "\n".join(line for line in lines if line.strip())


def split_answer(x: Any) -> tuple[Any, Message | None]:
    """Return the prompt of an input, and its trailing assistant message if that has an answer."""
    if not is_conversation(x):
        return x, None
    last_message = parse_message(x[-1], len(x) - 1)
    if last_message["role"] != "assistant":
        return x, None
    if len(x) == 1:
        raise WhysoError("The conversation has only an assistant message. That is the answer, so it needs a prompt.")
    return x[:-1], last_message if format_answer(last_message) else None
