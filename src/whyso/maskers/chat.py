"""The masker for conversations."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from whyso.core.errors import WhysoError, format_items
from whyso.data.messages import ROLES, TEXT_PART_TYPES, Message, is_conversation, parse_message
from whyso.maskers.passages import MessageOrigin, require_length, require_text
from whyso.maskers.spans import SpanTuple
from whyso.maskers.text import Assembler, Text, TextSource, convert_to_names


@dataclass(frozen=True)
class Chat(Text):
    """Makes players of the messages of a conversation in the OpenAI chat format. It is the default masker for one.

    Each content part is split separately, and an image, audio or file part is one player. Tool calls are always
    present. A result's `parts.roles` and `parts.message_indices` have the message of each player.

    Parameters
    ----------
    by : str, tokenizer or callable, default "message"
        The unit of a player: "message", or any unit of `Text`.
    whole_words : bool, default False
        Whether a tokenizer's tokens are merged into words.
    roles : str or collection of str, optional
        The roles whose messages have players. Other messages are always present. By default all have players.
    absent, placeholder, filler, language
        As for `Text`.

    Raises
    ------
    WhysoError
        If an option has an unknown value.

    Examples
    --------
    >>> from whyso import maskers
    >>> messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Name a colour."}]
    >>> maskers.Chat("word", roles="user").split(messages).players.names
    ['Name', 'a', 'colour.']
    """

    by: Any = "message"
    roles: Collection[str] | None = None

    def _has_players(self, message: Message) -> bool:
        return self.roles is None or message["role"] in convert_to_names(self.roles)

    def _iterate_sources(self, x: Any) -> Iterator[TextSource]:
        if not is_conversation(x):
            raise WhysoError('A conversation must be a list of messages, each a dict with a "role" and a "content".')
        contents = (message.get("content") for message in x if isinstance(message, dict))
        require_length(sum(len(content) for content in contents if isinstance(content, str)))  # before slower checks
        present_roles = set()
        for index, raw_message in enumerate(x):
            message = parse_message(raw_message, index)
            present_roles.add(message["role"])
            if not self._has_players(message):
                continue
            for part in _list_parts(message):
                text = require_text(_get_part_text(part), f"The content of message {index}")
                is_split = part["type"] in TEXT_PART_TYPES and self.by != "message"
                partitioner = self._partitioner if is_split else partial(_find_whole_span, message["role"])
                yield TextSource(text, partitioner, MessageOrigin(index, message["role"]))
        if self.roles is not None:
            _require_roles(convert_to_names(self.roles), present_roles)

    def _create_assembler(self, x: Any) -> Assembler:
        messages = [parse_message(message, index) for index, message in enumerate(x)]

        def assemble_messages(texts: list[str]) -> list[Message]:
            remaining_texts = iter(texts)
            return [
                _replace_content(message, remaining_texts) if self._has_players(message) else dict(message)
                for message in messages
            ]

        return assemble_messages


def _require_roles(roles: Collection[str], present_roles: set[str]) -> None:
    """Raise if `roles` select no message or have an unknown role. One conversation may lack a standard role."""
    if unknown_roles := [role for role in roles if role not in ROLES and role not in present_roles]:
        raise WhysoError(
            f"roles names {format_items(unknown_roles)}, which no message has. "
            f"Choose from {format_items(sorted(present_roles))}."
        )
    if present_roles.isdisjoint(roles):
        raise WhysoError(f"No message has one of the roles {format_items(roles)}.")


def _find_whole_span(role: str, text: str) -> list[SpanTuple]:
    return [(0, len(text), f"{role}: {text}")] if text else []


def _list_parts(message: Message) -> Sequence[Mapping[str, Any]]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or ()


def _get_part_text(part: Mapping[str, Any]) -> str:
    """Return a text part's text, or a one-word label for any other part."""
    part_type = part["type"]
    return str(part[part_type]) if part_type in TEXT_PART_TYPES else f"[{part_type}]"


def _replace_content(message: Message, texts: Iterator[str]) -> Message:
    """Return a copy of `message` in which each part has the next of `texts`."""
    content = message.get("content")
    if content is None:
        return dict(message)
    if isinstance(content, str):
        return {**message, "content": next(texts)}
    parts = []
    for part in content:
        text = next(texts)
        if part["type"] in TEXT_PART_TYPES:
            parts.append({**part, part["type"]: text})
        elif text == _get_part_text(part):  # the label is intact, so the part is present
            parts.append(dict(part))
        elif text:
            parts.append({"type": "text", "text": text})
    return {**message, "content": parts}
