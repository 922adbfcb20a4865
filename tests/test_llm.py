"""Pretrained text models, against their unbatched forward passes."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from whyso import Explainer, WhysoError, llm, maskers  # noqa: E402

NOTES = ["The sky is blue.", "The secret word is walrus.", "Paris is in France.", "Cats sleep a lot."]
COMMON_CONFIG = {
    "vocab_size": 50,
    "hidden_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "initializer_range": 0.5,
}
ARCHITECTURE_CONFIGS = {
    "GPT2": {},
    "Bloom": {},
    "Mistral": {"sliding_window": 6, "num_key_value_heads": 2, "intermediate_size": 8},
    "T5": {"decoder_start_token_id": 0},
}


@pytest.fixture(scope="module")
def sentiment_pipeline(hub):
    return transformers.pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")


@pytest.fixture(scope="module")
def chat_model(hub):
    return llm.Transformers("HuggingFaceTB/SmolLM2-135M-Instruct")


def compute_log_probabilities(network, prompt_ids, answer_ids):
    """Return the log probability of each answer token, from one forward pass without padding or a cache."""
    with torch.no_grad():
        if network.config.is_encoder_decoder:
            outputs = network(input_ids=torch.tensor([prompt_ids]), labels=torch.tensor([answer_ids]))
            logits = outputs.logits[0]
        else:
            outputs = network(torch.tensor([prompt_ids + answer_ids]))
            logits = outputs.logits[0, len(prompt_ids) - 1 : -1]
    return logits.log_softmax(1)[range(len(answer_ids)), answer_ids].numpy()


def test_classification_pipeline_matches_brute_force(sentiment_pipeline):
    words = np.array(["a", "truly", "wonderful", "film"])
    labels = ["NEGATIVE", "POSITIVE"]
    masked_texts = [" ".join(words[coalition]) for coalition in oracles.enumerate_coalitions(len(words))]
    game_table = []
    for predictions in sentiment_pipeline(masked_texts, top_k=None):
        scores = {prediction["label"]: prediction["score"] for prediction in predictions}
        game_table.append([scores[label] for label in labels])

    result = Explainer(sentiment_pipeline).attribute(" ".join(words))

    assert result.outputs == labels
    assert_allclose(result.values[0], oracles.compute_values(np.array(game_table)), atol=1e-5)


def test_reason_of_classification_pipeline_is_decisive_word(sentiment_pipeline):
    reason = Explainer(sentiment_pipeline).reason("the plot was dreadful")
    assert reason.pruned == "dreadful"
    assert reason.prediction == "NEGATIVE"


def test_text_longer_than_context_raises(sentiment_pipeline):
    with pytest.raises(WhysoError, match="context holds 512"):
        Explainer(sentiment_pipeline, masker=maskers.Text("line")).attribute("word " * 600)


def test_tokenizer_defines_players(sentiment_pipeline, chat_model):
    text = "unwatchable [SEP] 🙂 end"

    subwords = maskers.Text(sentiment_pipeline.tokenizer).split(text)
    assert subwords.players.names[:2] == ["un", "watch"]

    whole_words = maskers.Text(sentiment_pipeline.tokenizer, whole_words=True).split(text)
    assert whole_words.players.names == ["unwatchable", "🙂", "end"]

    byte_level_tokens = maskers.Text(chat_model.tokenizer).split(text)
    full_coalition = np.ones((1, len(byte_level_tokens.players)), bool)
    assert byte_level_tokens.render(full_coalition, None) == [text]
    assert "🙂" in byte_level_tokens.players.names


def test_deleting_subword_does_not_join_its_neighbors(sentiment_pipeline):
    subwords = maskers.Text(sentiment_pipeline.tokenizer).split("unwatchable")
    coalitions = np.array([[True, False, True], [True, True, False]])
    assert subwords.render(coalitions, None) == ["un able", "unwatch"]


def test_default_budget_depends_on_model_size_and_text_length(sentiment_pipeline):
    explainer = Explainer(sentiment_pipeline)
    review = "The acting was fine, but the plot dragged on far too long. " * 2 + "Skip it."
    assert 192 <= explainer.cost(review).calls <= 256
    assert explainer.cost(review, budget=5000).calls == 5000
    assert explainer.cost(review, precision=0.001).calls > 26_000
    assert explainer.cost("a b c d e f g h").calls == 256


@pytest.mark.parametrize(
    ("prompt", "answer", "expected_continuation"),
    [
        ("It is in the city of", "Paris", " Paris"),
        ("It is in the city of ", "Paris", " Paris"),
        ("It is in the city of", " Paris", " Paris"),
        ("Answer:", "Paris", " Paris"),
        ("Answer:\n", "Paris", "Paris"),
        ('It is called "', "Paris", "Paris"),
        ("It is Paris", ", France", ", France"),
        ("2 + 2 =", "4", " 4"),
        ("2+2=", "4", "4"),
        ("首都是", "巴黎", "巴黎"),
    ],
)
def test_answer_is_scored_as_continuation_of_plain_prompt(chat_model, prompt, answer, expected_continuation):
    model = llm.Transformers(chat_model.network, chat_model.tokenizer, chat=False)
    prompt_ids, answer_ids = model.tokenizer([prompt.rstrip(" "), expected_continuation])["input_ids"]
    expected = compute_log_probabilities(model.network, prompt_ids, answer_ids).sum()

    result = Explainer(model, masker=maskers.Text("paragraph"), output=llm.LogProb(answer)).attribute(prompt)

    assert result.prediction[0, 0] == pytest.approx(expected, abs=1e-3)


def test_trailing_assistant_message_is_scored_in_full(chat_model):
    question = "Count to twenty."
    answer = ", ".join(str(number) for number in range(1, 21))
    conversation = [
        {"role": "user", "content": [{"type": "text", "text": question}]},
        {"role": "assistant", "content": answer},
    ]
    answer_ids = chat_model.tokenizer(answer)["input_ids"]
    assert len(answer_ids) > 32  # longer than a generated answer is by default
    expected = compute_log_probabilities(chat_model.network, chat_model.encode(question), answer_ids).sum()
    explainer = Explainer(chat_model)

    result = explainer.attribute(conversation)

    assert result.outputs == [answer]
    assert result.players == [f"user: {question}"]
    assert result.prediction[0, 0] == pytest.approx(expected, abs=1e-3)
    tokens_per_call = chat_model.count_tokens(question) + len(answer_ids)
    assert explainer.cost(conversation).tokens >= 2 * tokens_per_call


def test_passage_with_answer_is_top_player_reason_and_contrast(chat_model):
    answer = "The secret word is walrus"
    answer_ids = chat_model.tokenizer(answer)["input_ids"]
    masker = maskers.Passages("{notes}\n\nWhat is the secret word?")
    x = {"notes": NOTES}
    prompts = masker.split(x).render(oracles.enumerate_coalitions(len(NOTES)), None)
    token_scores = np.array(
        [compute_log_probabilities(chat_model.network, chat_model.encode(prompt), answer_ids) for prompt in prompts]
    )
    game_table = np.column_stack([token_scores.sum(axis=1), token_scores])
    explainer = Explainer(chat_model, masker=masker, output=llm.LogProb(answer, per_token=True))

    result = explainer.attribute(x)

    assert chat_model.shares_prefixes
    assert_allclose(result.values[0], oracles.compute_values(game_table), atol=1e-3)
    assert result.top(1)[0].player == "notes[1]"
    assert explainer.reason(x).names == ["notes[1]"]
    assert explainer.contrast(x).names == ["notes[1]"]


def test_archive_replaces_forward_passes_until_weights_change(chat_model, tmp_path, monkeypatch):
    network = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=8, n_head=2, n_layer=1))
    model = llm.Transformers(network, chat_model.tokenizer, archive=tmp_path / "calls.db")
    explainer = Explainer(model, output=llm.LogProb(max_tokens=2))
    text = "one two three"
    original_values = explainer.attribute(text).values

    with monkeypatch.context() as patch:
        patch.setattr(network, "forward", None)  # any forward pass raises
        assert_allclose(explainer.attribute(text).values, original_values, rtol=0)

    torch.nn.init.normal_(network.transformer.wpe.weight)
    assert not np.allclose(explainer.attribute(text).values, original_values)


@pytest.fixture
def conversation():
    return [{"role": "user", "content": "My name is Ada."}, {"role": "user", "content": "What is my name?"}]


def test_default_answer_is_generated(chat_model, conversation):
    result = Explainer(chat_model, output=llm.LogProb(max_tokens=8)).attribute(conversation)
    generated_ids = chat_model.generate(conversation, 8)
    assert result.outputs == [chat_model.tokenizer.decode(generated_ids)]


def test_foil_values_are_subtracted_from_answer_values(chat_model, conversation):
    def compute_values(output):
        return Explainer(chat_model, output=output).attribute(conversation).values

    expected = compute_values(llm.LogProb("Ada")) - compute_values(llm.LogProb("Bob"))
    assert_allclose(compute_values(llm.LogProb("Ada", "Bob")), expected, atol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURE_CONFIGS)
def test_batched_log_probabilities_match_forward_pass_and_restore_training_mode(chat_model, architecture):
    torch.manual_seed(0)
    config_class = getattr(transformers, f"{architecture}Config")
    config = config_class(**COMMON_CONFIG, **ARCHITECTURE_CONFIGS[architecture])
    auto_class = transformers.AutoModelForSeq2SeqLM if architecture == "T5" else transformers.AutoModelForCausalLM
    network = auto_class.from_config(config).train()
    model = llm.Transformers(network, chat_model.tokenizer)
    rng = np.random.default_rng(0)
    suffix_lengths = rng.integers(0, 9, 40)
    prompts = [[7, 8, *rng.integers(3, 6, length).tolist()] for length in suffix_lengths]
    answer_ids = [9, 4, 9]

    model.log_probs([[7, 3], [7, 4]], answer_ids)  # an earlier call must not affect the next one
    actual = model.log_probs(prompts, answer_ids)

    assert network.training
    network.eval()
    expected = [compute_log_probabilities(network, prompt, answer_ids) for prompt in prompts]
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("fixture_name", ["chat_model", "sentiment_pipeline"])
def test_text_command_takes_device_and_dtype(request, fixture_name):
    from whyso.cli.text import text as run_text_command

    model_name = request.getfixturevalue(fixture_name).tokenizer.name_or_path
    parameter_dtypes = set()

    def record_dtypes(module, arguments):
        parameter_dtypes.update(parameter.dtype for parameter in module.parameters())

    with torch.nn.modules.module.register_module_forward_pre_hook(record_dtypes):
        run_text_command(model_name, "one two", answer="three", device="cpu", dtype="bfloat16")
    assert parameter_dtypes == {torch.bfloat16}

    with pytest.raises(WhysoError, match="device='cuda:99' is not available"):
        run_text_command(model_name, "one two", device="cuda:99")
    with pytest.raises(WhysoError, match="--device and --dtype are for"):
        run_text_command("module:function", "one two", dtype="bfloat16")
