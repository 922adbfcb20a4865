"""The client for chat completions servers, against a mock server and a local Transformers server."""

import base64
import json
import pickle
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from chat_server import KEYWORD, MockChatServer
from numpy.testing import assert_allclose

from whyso import Explainer, WhysoError, llm, maskers
from whyso.cli.text import text as run_text_command

TEXT = "the code is walrus today"
COALITION_COUNT = 2 ** len(TEXT.split())
KEYWORD_INDEX = 7  # in the result of `build_long_prompt`
DEFAULT_BUDGET = 500
IMAGE_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture
def server():
    with MockChatServer() as server:
        server.start()
        yield server
        server.stop()


@pytest.fixture
def model(server):
    return llm.Server(server.url, "any")


def build_tool_call(name, arguments="{}"):
    return {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}


def build_long_prompt(word_count):
    words = [f"w{index}" for index in range(word_count)]
    words[KEYWORD_INDEX] = KEYWORD
    return " ".join(words)


def list_roles(messages):
    return [message["role"] for message in messages]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_listening(process, port):
    """Return when `port` accepts connections or `process` has exited."""
    while process.poll() is None:
        with socket.socket() as connection:
            if connection.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.5)


def test_similarity_attributes_answer_to_keyword(server):
    server.delay_seconds = 0.005
    explainer = Explainer(llm.Server(server.url, "any", concurrency=3))

    assert explainer.cost(TEXT).calls == COALITION_COUNT
    assert not server.request_bodies
    assert_allclose(explainer.attribute(TEXT).values.ravel(), [0, 0, 0, 1, 0], atol=1e-12)
    assert len(server.request_bodies) == COALITION_COUNT
    assert explainer.reason(TEXT).pruned == KEYWORD
    assert server.max_active_request_count <= 3


def test_unpickled_explainer_scores_answers_with_judge(model):
    explainer = pickle.loads(pickle.dumps(Explainer(model, output=llm.Judged(len))))
    length_difference = len("It is walrus.") - len("No idea")
    assert explainer.attribute(TEXT).top(1) == [(KEYWORD, pytest.approx(length_difference))]


def test_credentials_and_proxies_in_environment_are_ignored(server, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "placeholder")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: placeholder")
    monkeypatch.setenv("HTTP_PROXY", server.url.replace("//", "//placeholder:placeholder@"))
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.delenv("no_proxy", raising=False)

    llm.Server(server.url, "any").generate_answers([TEXT], 9)
    assert "placeholder" not in str(server.last_headers)
    assert server.last_path == "/v1/chat/completions"

    # A request to a proxy has an absolute URL as its path.
    llm.Server(server.url, "any", proxy=server.url).generate_answers([TEXT], 9)
    assert server.last_path == f"{server.url}/chat/completions"


def test_url_credentials_are_sent_but_omitted_from_errors(server):
    server.faults += [401]
    url_with_credentials = server.url.replace("//", "//user:a%40b@") + "?key=1"
    with pytest.raises(WhysoError, match=f"at {server.url} gave no answer: HTTP 401"):
        llm.Server(url_with_credentials, "any").generate_answers([TEXT], 9)
    assert server.last_headers["authorization"] == "Basic " + base64.b64encode(b"user:a@b").decode()


def test_client_does_not_import_torch_transformers_or_openai(server):
    script = (
        "import sys, whyso\n"
        f"whyso.Explainer(whyso.llm.Server({server.url!r}, 'any')).attribute('a walrus')\n"
        "assert not {'torch', 'transformers', 'openai'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_settings_are_sent_in_request(server):
    model = llm.Server(
        server.url + "/",
        "any",
        "key",
        max_completion_tokens=500,
        temperature=None,
        top_k=1,
        extra_body={"min_p": 0.1},
        extra_headers={"api-key": "k"},
        extra_query={"api-version": "1"},
    )

    model.generate_answers(["Hi"], 9)

    messages = [{"role": "user", "content": "Hi"}]
    expected_body = {"model": "any", "messages": messages, "max_completion_tokens": 500, "top_k": 1, "min_p": 0.1}
    assert server.request_bodies == [expected_body]
    assert server.last_path == "/v1/chat/completions?api-version=1"
    assert server.last_headers["api-key"] == "k"
    assert server.last_headers["authorization"] == "Bearer key"


def test_text_command_settings_are_sent_in_request(server):
    run_text_command("any", "Hi", url=server.url, setting=["max_tokens=500", "reasoning_effort=low"])
    body = server.request_bodies[-1]
    assert body["max_tokens"] == 500
    assert body["reasoning_effort"] == "low"
    assert body["temperature"] == 0


@pytest.mark.parametrize(
    ("settings", "error_pattern"),
    [
        ({"max_tokens": 5, "max_completion_tokens": 5}, "not both"),
        ({"stream": True}, "stream"),
        ({"seed": object()}, "JSON"),
        ({"api_key": "key\n"}, "Authorization header"),
        ({"retries": -1}, "retries"),
    ],
)
def test_invalid_settings_raise(server, settings, error_pattern):
    with pytest.raises(WhysoError, match=error_pattern):
        llm.Server(server.url, "any", **settings)


@pytest.mark.parametrize(
    ("message", "finish_reason", "expected"),
    [
        (
            {"content": None, "tool_calls": [build_tool_call("pay", '{"b":2, "a":1}')]},
            "tool_calls",
            'pay({"a": 1, "b": 2})',
        ),
        ({"content": "Wait.", "tool_calls": [build_tool_call("pay", '{"a')]}, "length", 'Wait.\npay({"a)'),
        ({"function_call": {"name": "pay", "arguments": ""}}, "function_call", "pay({})"),
        ({"tool_calls": [{"type": "custom", "custom": {"name": "run", "input": "ls"}}]}, "tool_calls", "run(ls)"),
        ({"content": None, "refusal": "I cannot."}, "stop", "I cannot."),
        ({"content": None}, "content_filter", "[content_filter]"),
        ({"content": [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Yes"}]}, "stop", "Yes"),
        ({"content": "<think>Hm.</think>\n\nYes"}, "stop", "Yes"),
    ],
)
def test_reply_is_converted_to_answer_text(server, model, message, finish_reason, expected):
    server.keyword_reply = (message, finish_reason)
    server.default_reply = ({"content": ""}, "stop")

    result = Explainer(model).attribute("a walrus")

    assert result.outputs == [expected]
    assert_allclose(result.values.ravel(), [0, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("message", "finish_reason", "error_pattern"),
    [
        ({"content": "", "reasoning_content": "First,"}, "length", "max_tokens=64"),
        ({"content": "<think>First,"}, "length", "max_tokens=64"),
        ({"content": None, "tool_calls": []}, "tool_calls", "no tool call"),
        ({"content": " "}, "stop", "whole input is empty"),
    ],
)
def test_reply_without_answer_raises_after_one_request(server, model, message, finish_reason, error_pattern):
    server.keyword_reply = server.default_reply = (message, finish_reason)
    with pytest.raises(WhysoError, match=error_pattern):
        Explainer(model).attribute(TEXT)
    assert len(server.request_bodies) == 1


@pytest.mark.parametrize("absent", ["delete", "pad"])
def test_masked_conversations_contain_only_valid_messages(server, model, absent):
    conversation = [
        {"role": "system", "content": "Be brief.", "tool_calls": None},
        {"role": "user", "content": [{"type": "text", "text": "The code?"}, IMAGE_PART]},
        {"role": "assistant", "content": "Wait.", "tool_calls": [build_tool_call("search")], "annotations": []},
        {"role": "tool", "tool_call_id": "1", "content": KEYWORD},
        {"role": "user", "content": None},
    ]

    # The server rejects an invalid message with HTTP 400, which would raise here.
    result = Explainer(model, masker=maskers.Chat(absent=absent)).attribute(conversation)

    assert_allclose(result.values.ravel(), [0, 0, 0, 0, 1], atol=1e-12)
    for body in server.request_bodies:
        assert list_roles(body["messages"]) == list_roles(conversation)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"content": "It is walrus. " * 50}, "It is walrus. " * 50),
        ({"tool_calls": [build_tool_call("pay")]}, "pay({})"),
    ],
    ids=["text", "tool call"],
)
def test_trailing_assistant_message_is_answer(server, model, message, expected):
    server.keyword_reply = (message, "stop")
    server.default_reply = ({"content": "No"}, "stop")
    conversation = [{"role": "user", "content": "a walrus"}, {"role": "assistant", **message}]

    result = Explainer(model, masker=maskers.Chat("word")).attribute(conversation)

    assert result.outputs == [expected]
    assert result.players == ["a", "walrus"]
    assert_allclose(result.values.ravel(), [0, 1], atol=1e-12)
    for body in server.request_bodies:
        assert len(body["messages"]) == 1
        assert body["max_tokens"] >= len(expected)
    with pytest.raises(WhysoError, match="trailing assistant message"):
        Explainer(model, output=llm.Similarity("Other")).attribute(conversation)


@pytest.mark.parametrize("word_count", [100, 400])
def test_attribution_respects_default_budget(server, model, word_count):
    explainer = Explainer(model)
    prompt = build_long_prompt(word_count)

    cost = explainer.cost(prompt)
    result = explainer.attribute(prompt)

    assert cost.calls == DEFAULT_BUDGET
    assert len(server.request_bodies) <= cost.calls
    for body in server.request_bodies:
        # A token has at least one byte, so this bounds the tokens of the call.
        prompt_byte_count = len(body["messages"][0]["content"].encode())
        assert prompt_byte_count + body["max_tokens"] <= cost.tokens / cost.calls

    assert result.top(1)[0].player == KEYWORD
    assert not result.exact
    expected_values = np.arange(word_count) == KEYWORD_INDEX
    errors = np.abs(result.values.ravel() - expected_values)
    assert np.mean(errors <= 3 * result.stderr.ravel() + 1e-3) > 0.95
    assert result.converged or "of the largest value" in result.summary


@pytest.mark.parametrize("method_name", ["zoom", "contrast"])
def test_zoom_and_contrast_respect_default_budget(server, model, method_name):
    server.default_reply = ({"content": "No"}, "stop")
    paragraphs = [" ".join([f"The walrus {index} is here."] * 12) for index in range(12)]
    explain = getattr(Explainer(model), method_name)

    explain("\n\n".join(paragraphs))

    assert 0 < len(server.request_bodies) <= DEFAULT_BUDGET


def test_method_that_exceeds_budget_raises_before_first_request(server, model):
    explainer = Explainer(model)
    prompt = build_long_prompt(10)
    with pytest.raises(WhysoError, match="budget=1024 would work"):
        explainer.attribute(prompt, "exact")
    assert not server.request_bodies
    assert explainer.cost(prompt, "exact", budget=2000).calls == 1024
    assert explainer.cost(prompt, "leave-one-out").calls == 12


def test_timeout_returns_estimate_while_requests_hang(server, model):
    server.faults += [None] * 140 + ["hang"] * 4
    result = Explainer(model).attribute(build_long_prompt(30), timeout=3)
    assert result.stderr.any()
    assert server.active_request_count == 4


def test_timeout_before_first_reply_raises(server, model):
    server.faults += ["hang"]
    with pytest.raises(WhysoError, match=r"timeout=0\.1 expired"):
        Explainer(model).attribute(TEXT, timeout=0.1)


def test_timeouts_rate_limits_and_server_errors_are_retried(server):
    server.faults += ["hang", 429, 500]
    model = llm.Server(server.url, "any", timeout=0.5)
    assert model.generate_answers([KEYWORD], 9) == ["It is walrus."]


@pytest.mark.parametrize(
    ("faults", "error_pattern"), [([500, 500], "HTTP 500"), ([307], "HTTP 307"), (["html"], "chat completion: <html>")]
)
def test_exhausted_retries_and_unretryable_responses_raise(server, faults, error_pattern):
    server.faults += faults
    with pytest.raises(WhysoError, match=error_pattern):
        llm.Server(server.url, "any", retries=1).generate_answers([KEYWORD], 9)


def test_archive_resumes_failed_run_without_repeating_requests(server, tmp_path):
    archive_path = tmp_path / "calls.db"
    model = llm.Server(server.url, "any", "the key", retries=0, archive=archive_path)
    server.faults += [None] * 10 + [400]
    with pytest.raises(WhysoError, match="400"):
        Explainer(model).attribute(TEXT)

    Explainer(model).attribute(TEXT)
    Explainer(model).attribute(TEXT, "permutation", budget=60)

    unique_bodies = {str(body) for body in server.request_bodies}
    assert len(server.request_bodies) == len(unique_bodies) == COALITION_COUNT
    assert b"the key" not in archive_path.read_bytes()


def test_only_empty_answers_archived_by_first_release_are_requested_again(server, tmp_path):
    server.keyword_reply = ({"tool_calls": [build_tool_call("pay")]}, "stop")
    server.default_reply = ({"content": ""}, "stop")
    archive_path = tmp_path / "calls.db"
    model = llm.Server(server.url, "any", archive=archive_path)
    model.generate_answers([KEYWORD], 9)
    # The first release archived a tool call as an empty string.
    with closing(sqlite3.connect(archive_path, isolation_level=None)) as database:
        database.execute("UPDATE results_1 SET result = ?", [json.dumps("")])

    for _ in range(2):
        assert model.generate_answers([KEYWORD, "nothing"], 9) == ["pay({})", ""]
        assert len(server.request_bodies) == 3


def test_transformers_server_matches_local_model(hub):
    pytest.importorskip("uvicorn")
    pytest.importorskip("transformers", minversion="5")  # the server of version 4 streams every reply
    model_name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    port = find_free_port()
    executable = Path(sys.executable).with_name("transformers")
    command = [executable, "serve", "--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]

    def attribute_prompt(model):
        explainer = Explainer(model, masker=maskers.Text("sentence"), output=llm.Similarity(max_tokens=6))
        return explainer.attribute("My name is Ada. Say my name.")

    with subprocess.Popen(command) as process:
        try:
            wait_until_listening(process, port)
            actual = attribute_prompt(llm.Server(f"http://127.0.0.1:{port}/v1", model_name, concurrency=1))
        finally:
            process.kill()
    expected = attribute_prompt(llm.Transformers(model_name))

    assert actual.outputs == expected.outputs
    assert actual.values.any()
    assert_allclose(actual.values, expected.values, atol=1e-9)
