"""The role and the message index of each player of a conversation."""

import pytest

import whyso
from whyso import Explainer, maskers

CONVERSATION = [
    {"role": "system", "content": "Say yes"},
    {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "search"}}]},
    {"role": "user", "content": [{"type": "text", "text": "yes"}, {"type": "text", "text": "or no"}]},
]


def detect_refusal(conversations):
    return [0.9 if " no'" in str(messages) or "'no'" in str(messages) else 0.1 for messages in conversations]


@pytest.mark.parametrize("suffix", ["json", "parquet"])
def test_words_have_their_role_and_message_index(suffix, tmp_path):
    Explainer(detect_refusal, masker=maskers.Chat("word")).attribute(CONVERSATION).save(tmp_path / f"a.{suffix}")
    result = whyso.load(tmp_path / f"a.{suffix}")
    assert result.players == ["Say", "yes", "yes (2)", "or", "no"]
    assert result.parts.roles == ["system", "system", "user", "user", "user"]
    assert result.parts.message_indices == [0, 0, 2, 2, 2]
    assert "[2] user: no" in repr(result)
    assert "[0] system: Say yes" in result.highlighted()


def test_indices_count_messages_without_players():
    reason = Explainer(detect_refusal, masker=maskers.Chat("word", roles="user")).reason(CONVERSATION)
    assert reason.names == ["no"]
    assert "[2] user: no" in repr(reason)


def test_zoom_keeps_the_message_of_each_word():
    result = Explainer(detect_refusal).zoom(CONVERSATION, count=1)
    assert result.players == ["system: Say yes", "user: yes", "or", "no"]
    assert result.parts.message_indices == [0, 2, 2, 2]
    assert "[0] system: Say yes" in repr(result)


def test_group_across_messages_has_no_role():
    explainer = Explainer(detect_refusal, masker=maskers.Chat("word"), groups=[[1, 2], [3, 4]], fixed=[0])
    parts = explainer.attribute(CONVERSATION).parts
    assert parts.roles == [None, "user"]
    assert parts.message_indices == [None, 2]
