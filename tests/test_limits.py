"""Input that exceeds a documented limit is rejected before the model is called."""

import json

import numpy as np
import pytest
from samples import create_xgboost, generate_numeric_data

from whyso import Explainer, Game, WhysoError, maskers
from whyso.trees import Leaf, Split, build

PLAYER_COUNT = 40_000


def fail_on_call(batch):
    pytest.fail("the model was called")


def build_nested_document(depth):
    document = 1
    for _ in range(depth):
        document = {"a": document}
    return document


def test_tree_over_depth_limit_is_rejected():
    tree = Leaf(0.0, cover=1)
    for level in range(4100):
        tree = Split(0, -level, tree, Leaf(1.0, cover=1))
    with pytest.raises(WhysoError, match="4,096"):
        Explainer(build([tree], features=["x"])).attribute([[0.0]])


@pytest.mark.parametrize(
    ("parameter", "value", "message"),
    [("num_feature", "100000000", "declares 100000000 features"), ("num_class", "2000000", "2000000 outputs")],
)
def test_model_file_that_declares_size_over_limit_is_rejected(parameter, value, message, tmp_path):
    booster = create_xgboost().fit(*generate_numeric_data()).get_booster()
    document = json.loads(booster.save_raw("json"))
    document["learner"]["learner_model_param"][parameter] = value
    path = tmp_path / "model.json"
    path.write_text(json.dumps(document))
    with pytest.raises(WhysoError, match=message):
        Explainer(path)


@pytest.mark.parametrize(
    ("method_name", "build_input", "message"),
    [
        ("reason", lambda: build_nested_document(300), "200 levels deep"),
        ("attribute", lambda: "a" * 10_000_001, "10,000,000 characters"),
        ("reason", lambda: [{"role": "user", "content": "a" * 10**6}] * 11, "input has more than 10,000,000"),
        ("reason", lambda: {"a": [[0] * 1000] * 5001}, "5,000,000 parts"),
    ],
    ids=["document depth", "text length", "conversation length", "document size"],
)
def test_text_or_document_over_limit_is_rejected(method_name, build_input, message):
    explain_input = getattr(Explainer(fail_on_call), method_name)
    with pytest.raises(WhysoError, match=message):
        explain_input(build_input())


def test_image_over_pixel_limit_is_rejected():
    image = np.broadcast_to(0, (9000, 9000))
    with pytest.raises(WhysoError, match="67,108,864 pixels"):
        Explainer(fail_on_call, masker=maskers.Image()).attribute(image)


@pytest.mark.parametrize(
    ("player_count", "options", "message"),
    [(27, {"method": "exact"}, "allows 26 players"), (100_000, {}, "rough answer for 100,000 players")],
)
def test_game_over_player_limit_is_rejected(player_count, options, message):
    with pytest.raises(WhysoError, match=message):
        Explainer(Game(fail_on_call, player_count)).attribute(**options)


def test_conditional_masker_over_draw_limit_is_rejected():
    with pytest.raises(WhysoError, match="at most 100,000"):
        maskers.Gaussian.fit(np.eye(3), draws=10**9)


def test_conditional_masker_over_column_limit_is_rejected():
    with pytest.raises(WhysoError, match="2,000 columns"):
        maskers.Gibbs.fit(np.eye(2, 2001))


@pytest.mark.parametrize(
    ("masker", "x"),
    [
        (maskers.Text(), "word " * PLAYER_COUNT),
        (maskers.Text("sentence"), "It is so. " * PLAYER_COUNT),
        (maskers.Chat(), [{"role": "user", "content": "Hi"}] * PLAYER_COUNT),
        (maskers.Passages("{notes}"), {"notes": ["a"] * PLAYER_COUNT}),
        (maskers.Tokens(), np.arange(PLAYER_COUNT)),
        (maskers.Json(), {"items": [{"a": 1, "b": []}] * (PLAYER_COUNT // 2)}),
        (maskers.Image("pixel"), np.zeros((200, 200))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_input_over_player_limit_is_rejected_before_splitting(masker, x, monkeypatch):
    assert masker.has_more_players(x, PLAYER_COUNT - 1)
    assert not masker.has_more_players(x, PLAYER_COUNT)

    monkeypatch.setattr(type(masker), "split", lambda self, x: pytest.fail("the input was split"))
    for method_name in ("attribute", "interactions", "cost"):
        explain_input = getattr(Explainer(fail_on_call, masker=masker), method_name)
        with pytest.raises(WhysoError, match="more than 32,769 players"):
            explain_input(x)
