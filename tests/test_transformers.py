"""Small random Transformers networks, against their pipelines and forward passes."""

import multiprocessing

import numpy as np
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

from whyso import Explainer, WhysoError, llm, maskers  # noqa: E402
from whyso.llm.teacher_forcing import network_lock  # noqa: E402

VOCABULARY = ["<s>", "the", "plot", "was", "dull", "but", "good", "<mask>", "<pad>"]
PAD_TOKEN_ID = VOCABULARY.index("<pad>")
TEXT = "the plot was dull but good"
COMMON_CONFIG = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.5,
}
# The first word of each name is the architecture.
CLASSIFIER_CONFIGS = {
    "Bert": {"intermediate_size": 8, "pad_token_id": PAD_TOKEN_ID},
    "Roberta": {"intermediate_size": 8, "pad_token_id": PAD_TOKEN_ID},
    "ConvBert": {"intermediate_size": 8, "embedding_size": 16, "conv_kernel_size": 3},
    "GPT2": {},
    "GPT2 with a pad id": {"pad_token_id": PAD_TOKEN_ID},
    "Llama": {"intermediate_size": 8, "pad_token_id": PAD_TOKEN_ID},
    "XLNet": {"d_inner": 8, "d_model": 16, "n_head": 2},
}
# The attention or the position encoding of these architectures changes at 16 tokens.
LENGTH_DEPENDENT_CONFIGS = {
    "GPTNeo": {"attention_types": [[["global", "local"], 1]], "window_size": 16, "num_layers": 2},
    "Gemma3Text": {"sliding_window": 16, "num_key_value_heads": 1, "head_dim": 8, "intermediate_size": 8},
    "Phi3": {
        "rope_scaling": {"type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4},
        "original_max_position_embeddings": 16,
        "intermediate_size": 8,
        "pad_token_id": PAD_TOKEN_ID,
    },
}


def build_tokenizer(has_start_token=True, **options):
    token_ids = {word: index for index, word in enumerate(VOCABULARY)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(token_ids, "<s>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    if has_start_token:
        backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", model_max_length=64, **options
    )


def build_config(architecture, **options):
    """Return a small configuration, and seed the initialization of the network that is built next."""
    torch.manual_seed(0)
    config_class = getattr(transformers, f"{architecture}Config")
    return config_class(**(COMMON_CONFIG | options))


def build_gpt2(**options):
    return transformers.GPT2LMHeadModel(build_config("GPT2", **options))


def wrap_in_pipeline(network, tokenizer, **options):
    return transformers.pipeline("text-classification", network, tokenizer=tokenizer, device="cpu", **options)


def build_pipeline(name, tokenizer, **options):
    architecture = name.split()[0]
    config = build_config(architecture, **CLASSIFIER_CONFIGS[name])
    network = transformers.AutoModelForSequenceClassification.from_config(config)
    return wrap_in_pipeline(network.eval(), tokenizer, **options)


def run_training_step(network, optimizer):
    outputs = network(torch.tensor([[0, 1]]), labels=torch.tensor([1]))
    outputs.loss.backward()
    optimizer.step()


def assert_matches_unbatched_pipeline(pipeline, x, masker=None):
    def predict_scores(inputs):
        scores = []
        for text in inputs:
            (predictions,) = pipeline([text], top_k=None)
            predictions.sort(key=lambda prediction: prediction["label"])
            scores.append([prediction["score"] for prediction in predictions])
        return scores

    expected = Explainer(predict_scores, masker=masker).attribute(x)
    actual = Explainer(pipeline).attribute(x)
    assert np.abs(expected.values).max() > 1e-3
    assert_allclose(actual.values, expected.values, atol=1e-5)
    assert_allclose(actual.prediction, expected.prediction, atol=1e-5)


@pytest.mark.parametrize("name", CLASSIFIER_CONFIGS)
def test_batching_does_not_change_classifier_scores(name):
    pipeline = build_pipeline(name, build_tokenizer(padding_side="left"))
    assert_matches_unbatched_pipeline(pipeline, TEXT + " plot")


@pytest.mark.parametrize(
    "options",
    [
        {"truncation": True, "max_length": 4},
        {"padding": "max_length", "max_length": 12},
        {"function_to_apply": "sigmoid"},
        {"function_to_apply": "none", "top_k": 1},
    ],
    ids=str,
)
def test_pipeline_options_are_applied(options):
    tokenizer = build_tokenizer(padding_side="left", pad_token="<pad>")
    pipeline = build_pipeline("Bert", tokenizer, **options)
    assert_matches_unbatched_pipeline(pipeline, TEXT)


def test_text_pair_is_encoded_with_token_types():
    tokenizer = build_tokenizer(model_input_names=["input_ids", "token_type_ids", "attention_mask"])
    pipeline = build_pipeline("Bert", tokenizer)
    assert_matches_unbatched_pipeline(pipeline, {"text": "the plot", "text_pair": "dull but good"}, maskers.Text())
    with pytest.raises(WhysoError, match="'text', 'text_pair'; got 'text', 'pair'"):
        Explainer(pipeline).attribute({"text": "the plot", "pair": "good"})


def test_decoder_encodes_empty_text_as_start_token():
    pipeline = build_pipeline("GPT2", build_tokenizer(has_start_token=False))
    result = Explainer(pipeline).attribute("dull plot")
    assert result.base.max() == pytest.approx(pipeline("<s>")[0]["score"])


def test_default_placeholder_is_mask_token():
    tokenizer = build_tokenizer(mask_token="<mask>")
    coalitions = np.array([[False, True]])

    default_masker = maskers.Text(tokenizer, absent="pad")
    assert default_masker.split("the plot").render(coalitions, None) == ["<mask> plot"]
    custom_masker = maskers.Text(tokenizer, absent="pad", placeholder="[MASK]")
    assert custom_masker.split("the plot").render(coalitions, None) == ["[MASK] plot"]

    pipeline = build_pipeline("Bert", tokenizer)
    result = Explainer(pipeline, masker=maskers.Text(absent="pad")).attribute("the plot")
    assert result.base.max() == pytest.approx(pipeline("<mask> <mask>")[0]["score"], abs=1e-6)


def test_long_text_raises_before_segmentation(monkeypatch):
    monkeypatch.setattr(maskers.Text, "split", lambda self, x: pytest.fail("Text.split was called"))
    language_model = llm.Transformers(build_gpt2(), build_tokenizer())
    classifier = build_pipeline("Bert", build_tokenizer())
    for model in (classifier, language_model):
        with pytest.raises(WhysoError, match="characters, and the model's context holds 64"):
            Explainer(model).reason("dull " * 10**6)


def test_newly_initialized_weights_raise_until_trained(tmp_path):
    config = build_config("Bert", intermediate_size=8)

    transformers.BertForTokenClassification(config).save_pretrained(tmp_path)
    with pytest.raises(WhysoError, match="newly initialized"):
        llm.Transformers(tmp_path, build_tokenizer())

    transformers.BertForMaskedLM(config).save_pretrained(tmp_path)
    with pytest.raises(WhysoError, match="masked language"):
        llm.Transformers(tmp_path, build_tokenizer())

    network = transformers.BertForSequenceClassification.from_pretrained(tmp_path)
    pipeline = wrap_in_pipeline(network, build_tokenizer())
    with pytest.raises(WhysoError, match="newly initialized"):
        Explainer(pipeline)

    run_training_step(network, torch.optim.SGD(network.parameters(), lr=0.01))
    assert_matches_unbatched_pipeline(pipeline, "dull plot")


@pytest.mark.skipif(transformers.__version__ < "5", reason="a new layer without a bias is not marked")
def test_newly_initialized_head_without_bias_raises_until_trained(tmp_path):
    build_gpt2().save_pretrained(tmp_path)
    network = transformers.GPT2ForSequenceClassification.from_pretrained(tmp_path)
    pipeline = wrap_in_pipeline(network, build_tokenizer())
    with pytest.raises(WhysoError, match="newly initialized"):
        Explainer(pipeline)

    run_training_step(network, torch.optim.AdamW(network.parameters()))
    network.zero_grad()
    assert_matches_unbatched_pipeline(pipeline, "dull plot")


@pytest.mark.parametrize(
    "generation_settings",
    [{"repetition_penalty": 3.0}, {"no_repeat_ngram_size": 1}, {"suppress_tokens": [1, 2, 3, 4, 5, 6]}],
    ids=str,
)
def test_greedy_generation_ignores_penalties(generation_settings):
    network = build_gpt2(initializer_range=0.02).eval()
    network.generation_config.update(**generation_settings)
    model = llm.Transformers(network, build_tokenizer())
    prompt_ids = model.encode("dull")
    token_count = 6
    expected_ids = []
    for _ in range(token_count):
        logits = network(torch.tensor([prompt_ids + expected_ids])).logits
        expected_ids.append(int(logits[0, -1].argmax()))

    assert model.generate("dull", token_count) == expected_ids


@pytest.mark.parametrize("architecture", LENGTH_DEPENDENT_CONFIGS)
def test_log_probabilities_do_not_depend_on_other_prompts(architecture):
    config = build_config(architecture, **LENGTH_DEPENDENT_CONFIGS[architecture])
    network = transformers.AutoModelForCausalLM.from_config(config).eval()
    model = llm.Transformers(network, build_tokenizer())
    prefix_ids = np.random.default_rng(0).integers(1, 7, 40).tolist()
    answer_id = 5

    @torch.no_grad()
    def compute_log_probability(prompt):
        next_token_logits = network(torch.tensor([prompt])).logits[0, -1]
        return next_token_logits.log_softmax(0)[answer_id]

    for lengths in ([2, 3], [13, 14, 15], [15, 16, 17, 18], [38, 39, 40]):
        prompts = [prefix_ids[: length - 2] + suffix for length in lengths for suffix in ([2, 1], [3, 1])]
        expected = [compute_log_probability(prompt) for prompt in prompts]
        assert_allclose(model.log_probs(prompts, [answer_id])[:, 0], expected, atol=1e-4)


def test_answer_is_tokenized_in_context_of_prompt():
    """In isolation, the answer would start with SentencePiece's word marker, which does not follow a newline."""
    pieces = ["<s>", "▁", "\n", "▁the", "▁plot", "plot", "A"]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    network = build_gpt2()

    def tokenize_answer(prompt, **message):
        model = llm.Transformers(network, tokenizer)
        token_ids = model.encode_answer(prompt, {"role": "assistant", **message})
        return [pieces[token_id] for token_id in token_ids]

    assert tokenize_answer("the", content="plot") == ["▁plot"]
    assert tokenize_answer("the ", content="plot") == ["▁plot"]
    assert tokenize_answer("the\n", content="plot") == ["plot"]

    tokenizer.chat_template = (
        "{% for m in messages %}{% if m.role == 'user' %}{{ m.content }} A{% else %} {{ m.content }}"
        "{% for call in m.tool_calls or [] %}{{ call.function.name }} {{ call.function.arguments.of }}{% endfor %}"
        "{% endif %}{% endfor %}"
    )
    tool_call = {"type": "function", "function": {"name": "plot", "arguments": '{"of": "the"}'}}
    assert tokenize_answer("the", content="plot") == ["▁plot"]
    assert tokenize_answer("the", tool_calls=[tool_call]) == ["▁plot", "▁the"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_process_forked_during_model_call_does_not_deadlock():
    model = llm.Transformers(build_gpt2(), build_tokenizer())
    child = multiprocessing.get_context("fork").Process(target=model.log_probs, args=([[1, 2]], [3]))
    with network_lock.get():
        child.start()
    child.join(timeout=60)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0
