"""The messages of a chat completion request, and the answer in its reply."""

import re
from typing import Any

from whyso.core.errors import WhysoError
from whyso.data.messages import TEXT_PART_TYPES, Message, convert_to_messages, format_answer, get_content_text

# Servers reject blank content. They also reject a tool call without a result, and roles that do not alternate, so
# an emptied message cannot be left out.
BLANK_CONTENT = "..."
FILTERED_ANSWER = "[content_filter]"
_INLINE_REASONING = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)


def build_messages(prompt: object) -> list[Message]:
    """Return the messages to send for `prompt`, without blank content or empty fields."""
    return [_fill_blank_content(message) for message in convert_to_messages(prompt)]


def _fill_blank_content(message: Message) -> Message:
    fields = {name: value for name, value in message.items() if value not in (None, [])}
    content = fields.get("content", "")
    if isinstance(content, str):
        content = content if content.strip() else ""
    else:
        content = [part for part in content if part["type"] not in TEXT_PART_TYPES or part[part["type"]].strip()]
    has_calls = "tool_calls" in fields or "function_call" in fields
    placeholder = None if has_calls else fields.get("refusal") or BLANK_CONTENT
    fields["content"] = content or placeholder
    return fields


def remove_reasoning(text: str) -> str:
    """Remove the leading `<think>` block that some servers leave in the content."""
    return _INLINE_REASONING.sub("", text)


def read_answer(reply: Any, limit_name: str, limit: int) -> str:
    """Return the text, the refusal and the tool calls of a reply. It is empty only if the model ended it so."""
    choice = reply["choices"][0]
    message = choice["message"]
    answer = format_answer({**message, "content": remove_reasoning(get_content_text(message))})
    finish_reason = choice.get("finish_reason")
    if answer:
        return answer
    if finish_reason == "content_filter":
        return FILTERED_ANSWER
    if finish_reason in ("length", "max_tokens"):
        raise WhysoError(
            f"The reply reached the token limit, {limit_name}={limit}, before it had any answer. Reasoning counts "
            "towards that limit. Pass a larger max_tokens or max_completion_tokens to llm.Server."
        )
    if finish_reason in ("tool_calls", "function_call", "error", "abort"):
        raise WhysoError(f"The reply has finish_reason={finish_reason!r}, but no content and no tool call.")
    return ""
