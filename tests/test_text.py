"""Masking and explanation of texts, conversations, passages and token ids, with functions as models."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from whyso import Explainer, WhysoError, maskers

REVIEW = "a very good film"
CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "My code is 42.", "name": "first"},
    {"role": "user", "content": "What is it?"},
]
ANSI_HIGHLIGHT = "\x1b[30;48;2;230;159;0m"
ANSI_RESET = "\x1b[0m"
ANSI_PATTERN = re.compile(r"\x1b\[[\d;]+m")


def render_masks(masker, x, *masks):
    coalitions = np.array(masks, bool).reshape(len(masks), -1)
    draw_indices = np.zeros(len(masks), int)
    return masker.split(x).render(coalitions, draw_indices)


def score_sentiment(texts):
    return [0.9 if "very good" in text else 0.2 for text in texts]


def detect_code(inputs):
    return [0.9 if "42" in str(item) else 0.1 for item in inputs]


@given(
    text=st.text(" \n\t.!a\u00a0Bé字。🙂", max_size=30),
    by=st.sampled_from(("word", "sentence", "line", "paragraph")),
)
def test_full_coalition_renders_text_and_empty_coalition_masks_every_player(text, by):
    player_count = len(maskers.Text(by).split(text).players)
    full_coalition = [True] * player_count
    empty_coalition = [False] * player_count

    masked_texts = {}
    for absent in ("delete", "pad", "neutral"):
        masker = maskers.Text(by, absent=absent)
        unmasked_text, masked_texts[absent] = render_masks(masker, text, full_coalition, empty_coalition)
        assert unmasked_text == text

    assert player_count == 0 or masked_texts["delete"] == ""
    assert masked_texts["pad"].count("[MASK]") == player_count
    assert len(masked_texts["neutral"]) == len(text)


def test_absent_words_are_deleted_padded_or_neutralized():
    text = " one  two\nthree four "
    padding_masker = maskers.Text(absent="pad", placeholder="<m>")
    neutral_masker = maskers.Text(absent="neutral")
    assert render_masks(maskers.Text(), text, [1, 0, 0, 1], [0, 1, 0, 0]) == [" one\nfour ", "two"]
    assert render_masks(padding_masker, text, [1, 0, 0, 1]) == [" one  <m>\n<m> four "]
    assert render_masks(neutral_masker, text, [0, 1, 0, 1]) == [" ___  two\n_____ four "]


def test_deletion_does_not_join_two_words():
    assert render_masks(maskers.Text(), "car猫pet", [1, 0, 1]) == ["car pet"]
    assert render_masks(maskers.Text(), "猫が犬", [1, 0, 1]) == ["猫犬"]
    assert render_masks(maskers.Passages("a{middle}b"), {"middle": "-"}, [0], [1]) == ["a b", "a-b"]


def test_japanese_text_is_split_without_spaces():
    explainer = Explainer(lambda texts: ["猫" in text for text in texts])
    attribution = explainer.attribute("猫がソファで寝る。OK")
    assert attribution.players == ["猫", "が", "ソファ", "で", "寝", "る", "。OK"]
    assert attribution.top(1) == [("猫", 1)]


def test_repeated_words_have_unique_names_and_deterministic_ids():
    players = maskers.Text().split("a b a").players
    assert players.names == ["a", "b", "a (2)"]
    assert len(set(players.ids)) == 3
    assert players.ids == maskers.Text().split("a b a").players.ids
    assert players.ids != maskers.Text().split("a b c").players.ids


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee paid 3.50 e.g. today. ", '"Really?" ', "Yes!\n", "No stop\n\n", "你好。", "再见"],
        ["the battery died. ", "i returned it. ", "support was rude."],
        ["See Fig. 3 for details. ", "It shipped on Jan. 5."],
        ["The tower was\ncompleted in 1889 and is\n330 m tall."],
        ["1. Open the lid.\n", "2. Add water."],
        ["🙂 It was\r\nwrapped.\r\n\r\n", "A lone \ud83d surrogate. ", "यह एक वाक्य है। ", "यह दूसरा है।"],
    ],
)
def test_text_is_split_at_sentence_boundaries(sentences):
    players = maskers.Text("sentence").split("".join(sentences)).players
    assert players.names == [sentence.strip() for sentence in sentences]


def test_sentence_boundaries_depend_on_language():
    masker = maskers.Text("sentence", language="de")
    players = masker.split("Er kam am 3. Mai an. Dann ging er.").players
    assert players.names == ["Er kam am 3. Mai an.", "Dann ging er."]


def test_custom_segmenter_defines_players():
    masker = maskers.Text(lambda text: [(1, 3, "middle")])
    assert render_masks(masker, "abcd", [0]) == ["ad"]


def test_attribute_reason_and_contrast_accept_text():
    explainer = Explainer(score_sentiment)
    assert_allclose(explainer.attribute(REVIEW).values.ravel(), [0, 0.35, 0.35, 0], atol=1e-12)
    assert explainer.reason(REVIEW).pruned == "very good"
    assert explainer.contrast(REVIEW).changed.sum() == 1
    assert explainer.reason_each([REVIEW, "very good indeed"]).summary()[0] == ("very", 1.0, 2)


def test_empty_text_has_no_players():
    assert Explainer(score_sentiment).attribute("").values.shape == (1, 0, 1)


def test_scikit_learn_text_pipeline_is_explained():
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100))
    model.fit(["a good film", "a bad film"], ["yes", "no"])
    assert Explainer(model).attribute("this good film").top(1)[0].player == "good"
    assert Explainer(model).reason("this good film").names == ["good"]


def test_highlighting_escapes_control_characters_and_html():
    attribution = Explainer(score_sentiment).attribute("<b>\x1b[2J very good")
    expected = f"<b>\\x1b[2J {ANSI_HIGHLIGHT}very{ANSI_RESET} {ANSI_HIGHLIGHT}good{ANSI_RESET}"
    assert attribution.highlighted() == expected

    html = attribution._repr_html_()
    assert "<b>" not in html
    assert 'title="+0.35">very</span>' in html


@pytest.mark.parametrize(
    ("options", "expected_values"),
    [
        ({"fixed": ["a"]}, {"very": 0.35, "good": 0.35, "film": 0}),
        ({"groups": {"praise": ["very", "good"]}}, {"a": 0, "very": 0.7, "good": 0.7, "film": 0}),
    ],
)
def test_text_with_fixed_or_grouped_words_is_highlighted(options, expected_values):
    explainer = Explainer(score_sentiment, **options)
    attribution = explainer.attribute(REVIEW)

    highlighted_text = attribution.highlighted()
    assert ANSI_PATTERN.sub("", highlighted_text) == REVIEW
    assert "0mgood\x1b" in highlighted_text

    player_values = attribution.values[0, :, 0]
    segment_values = {text: player_values[player] for text, player in attribution.parts.segments if player is not None}
    assert segment_values == pytest.approx(expected_values)
    assert explainer.reason(REVIEW).pruned.endswith("very good")


def test_shap_plots_converted_text_attribution():
    shap = pytest.importorskip("shap")

    def predict_two_outputs(texts):
        return [[score, -score] for score in score_sentiment(texts)]

    explanation = Explainer(score_sentiment, fixed=["a"]).attribute("a very\ngood film").to_shap()
    assert explanation.data.tolist() == [["a very\n", "good ", "film"]]
    assert "good" in shap.plots.text(explanation[0], display=False)

    grouped_explanation = Explainer(predict_two_outputs, groups=[["a", "film"]]).attribute(REVIEW).to_shap()
    assert "a + film" in shap.plots.text(grouped_explanation, display=False)


def test_zoom_refines_important_paragraph_to_words():
    text = "We came. We sat.\n\nIt was long. The end is very good. We left."
    attribution = Explainer(score_sentiment).zoom(text)
    assert attribution.players == ["We came. We sat.", "It was long.", "The", "end", "is", "very", "good.", "We left."]
    assert_allclose(attribution.values.ravel(), [0, 0, 0, 0, 0, 0.35, 0.35, 0], atol=1e-12)
    assert attribution.evaluations == 2**2 + 2**4 + 2**8  # The three levels have 2, 4 and 8 players.


def test_zoom_refines_important_message():
    attribution = Explainer(detect_code).zoom(CONVERSATION)
    assert attribution.players == ["system: Be brief.", "My", "code", "is", "42.", "user: What is it?"]


def test_zoom_refines_important_passage():
    explainer = Explainer(detect_code, masker=maskers.Passages("{notes}?"))
    attribution = explainer.zoom({"notes": ["Not this.", "No. It is 42"]})
    assert attribution.players == ["notes[0]", "No.", "It", "is", "42"]
    assert attribution.top(1)[0].player == "42"


def test_zoom_rejects_json_document():
    with pytest.raises(WhysoError, match="zoom is for a text"):
        Explainer(detect_code).zoom({"a": 42})


def test_chat_masker_keeps_emptied_messages_and_other_roles():
    (masked_conversation,) = render_masks(maskers.Chat(roles=["user"]), CONVERSATION, [0, 1])
    emptied_message = {"role": "user", "content": "", "name": "first"}
    assert masked_conversation == [CONVERSATION[0], emptied_message, CONVERSATION[2]]


def test_conversation_is_explained_by_message_or_by_word():
    reason = Explainer(detect_code).reason(CONVERSATION)
    assert reason.names == ["user: My code is 42."]

    word_explainer = Explainer(detect_code, masker=maskers.Chat("word", roles=["user"]))
    assert word_explainer.attribute(CONVERSATION).top(1) == [("42.", 0.8)]


def test_chat_masker_supports_content_parts_and_tool_calls():
    tool_call = {"id": "1", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}
    image_part = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    conversation = [
        {"role": "user", "content": [{"type": "text", "text": "Warm here?"}, image_part]},
        {"role": "assistant", "content": None, "tool_calls": [tool_call]},
        {"role": "tool", "tool_call_id": "1", "content": "21C"},
        {"role": "assistant", "tool_calls": [tool_call]},
        {"role": "user2", "content": "Thanks"},
    ]
    players = maskers.Chat().split(conversation).players
    assert players.names == ["user: Warm here?", "user: [image_url]", "tool: 21C", "user2: Thanks"]

    unmasked, masked = render_masks(maskers.Chat("word"), conversation, [1] * 5, [0, 1, 0, 0, 1])
    assert unmasked == conversation
    assert masked[0]["content"] == [{"type": "text", "text": "here?"}]
    assert masked[1] == conversation[1]
    assert masked[2]["content"] == ""
    assert masked[3] == conversation[3]

    explainer = Explainer(lambda batch: ["21C" in str(messages) for messages in batch])
    assert explainer.attribute(conversation).top(1) == [("tool: 21C", pytest.approx(1))]


def test_passages_masker_fills_template_with_present_passages():
    masker = maskers.Passages("Notes:\n{notes}\n\nQ: {question}", fixed=["question"])
    fields = {"notes": ["a {b}", "c"], "question": "why?"}
    assert masker.split(fields).players.names == ["notes[0]", "notes[1]"]
    assert render_masks(masker, fields, [1, 1], [0, 1], [0, 0]) == [
        "Notes:\na {b}\nc\n\nQ: why?",
        "Notes:\nc\n\nQ: why?",
        "Notes:\n\nQ: why?",
    ]


def test_passages_masker_rejects_unknown_fixed_field():
    with pytest.raises(WhysoError, match=r"'query'.*'context', 'question'"):
        maskers.Passages("{context}\nQ: {question}", fixed=["query"])


def test_tokens_masker_replaces_or_deletes_ids_and_keeps_special_ids():
    token_ids = [101, 5, 6]
    assert render_masks(maskers.Tokens(0, [101]), token_ids, [0, 1]).tolist() == [[101, 0, 6]]
    assert render_masks(maskers.Tokens(special=[101]), token_ids, [0, 1])[0].tolist() == [101, 6]


@pytest.mark.parametrize(
    ("masker", "x", "message"),
    [
        (maskers.Text(), 3, "must be a str"),
        (maskers.Text(lambda text: [(2, 4), (0, 1)]), "abcd", "out of order"),
        (maskers.Chat(), ["hello"], "list of messages"),
        (maskers.Chat(roles=["tool"]), CONVERSATION, "No message has"),
        (maskers.Chat(roles=["user", "asistant"]), CONVERSATION, "'asistant'"),
        (None, [{"role": "usr", "content": "Hi"}], "Did you mean 'user'"),
        (None, [{"rol": "user", "content": "Hi"}], "Did you mean 'role'"),
        (None, [{"role": "user", "contnet": "Hi"}], "Did you mean 'content'"),
        (None, [{"role": "user", "text": "Hi"}], "no 'content'"),
        (None, [{"role": "assistant", "content": None, "toolcalls": []}], "Did you mean 'tool_calls'"),
        (None, [{"role": "user", "content": [{"type": "text", "txt": "Hi"}]}], "needs a str in 'text'"),
        (None, [{"role": "user", "content": [{"type": "txt", "text": "Hi"}]}], "Did you mean 'text'"),
        (None, [{"role": "user", "content": 3}], "a str, a list of parts or None"),
        (maskers.Passages("{a}"), {}, "field 'a'"),
    ],
)
def test_invalid_text_or_conversation_is_rejected(masker, x, message):
    with pytest.raises(WhysoError, match=message):
        Explainer(score_sentiment, masker=masker).attribute(x)
