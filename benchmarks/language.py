"""Text classifiers and language models against shap, mllm-shap, captum and plain forward passes, on one thread."""

from functools import partial

import harness
import numpy as np
import torch
import transformers

import whyso
from whyso import llm, maskers

CLASSIFIER_NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LANGUAGE_MODEL_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

REVIEW = "the acting is wooden and the plot drags, yet the last half hour has a strange warmth that i could not resist."
WARM_UP_REVIEW = "good film"
CLASSIFIER_BUDGET = 500

FACTS = (
    "The lighthouse on the northern cape was built in 1874 and is still in use today.",
    "Most honey bees in a hive are female workers that live for about six weeks.",
    "The vault under the old library opens with the password silver walrus.",
    "The river freezes in January, when the ferry gives way to a road across the ice.",
    "A violin has four strings, which are tuned in perfect fifths.",
    "The night train to the coast leaves at eleven and arrives before dawn.",
    "Basalt forms when lava that is poor in silica cools quickly.",
    "The bakery on the corner sells rye bread only on Saturdays.",
)
WARM_UP_FACTS = FACTS[:2]
PASSAGE_COUNTS = (6, 8)
PASSAGE_MASKER = maskers.Passages("Use these notes.\n{notes}\nWhat is the password of the vault?")
ANSWER = "The password is silver walrus"
SYSTEM_PROMPT = "Say what the password of the vault is."
MAX_ANSWER_TOKENS = 8
REFERENCE_BUDGET = 2500


def report_classifier():
    import shap

    default_pipeline = transformers.pipeline("text-classification", CLASSIFIER_NAME, top_k=None, batch_size=1)
    batched_pipeline = transformers.pipeline("text-classification", CLASSIFIER_NAME, top_k=None, batch_size=32)
    explainer = whyso.Explainer(default_pipeline, masker=maskers.Text(default_pipeline.tokenizer), progress=False)
    explainer.attribute(WARM_UP_REVIEW)
    attribution, whyso_seconds = harness.time_call(explainer.attribute, REVIEW, budget=CLASSIFIER_BUDGET)
    token_count = len(attribution.players)
    print(f"DistilBERT, {token_count} tokens, {CLASSIFIER_BUDGET} coalitions: whyso {whyso_seconds:.2f} s.")

    for title, pipeline in {"default": default_pipeline, "with batching": batched_pipeline}.items():
        shap_explainer = shap.Explainer(pipeline)
        shap_explainer([WARM_UP_REVIEW], silent=True)
        _, shap_seconds = harness.time_call(
            shap_explainer, [REVIEW], max_evals=CLASSIFIER_BUDGET, batch_size=50, silent=True
        )
        print(f"shap {title}: {shap_seconds:.2f} s, {shap_seconds / whyso_seconds:.1f}x.")


def measure_forward_passes(model, passages):
    """Return the seconds for one forward pass over the prompt and the answer for every coalition of `passages`."""
    passage_count = len(passages)
    bitmasks = np.arange(1 << passage_count)
    masks = ((bitmasks[:, None] >> np.arange(passage_count)) & 1).astype(bool)
    prompts = PASSAGE_MASKER.split({"notes": passages}).render(masks, None)
    answer_ids = model.tokenizer(ANSWER)["input_ids"]
    sequences = [torch.tensor([model.encode(prompt) + answer_ids]) for prompt in prompts]

    def run_forward_passes():
        for token_ids in sequences:
            model.network(token_ids, logits_to_keep=len(answer_ids) + 1)

    with torch.inference_mode():
        _, seconds = harness.time_call(run_forward_passes)
    return seconds


def report_passages():
    model = llm.Transformers(LANGUAGE_MODEL_NAME)
    explainer = whyso.Explainer(model, masker=PASSAGE_MASKER, output=llm.LogProb(ANSWER), progress=False)
    explainer.attribute({"notes": WARM_UP_FACTS})
    table_rows = []
    for passage_count in PASSAGE_COUNTS:
        passages = FACTS[:passage_count]
        _, whyso_seconds = harness.time_call(explainer.attribute, {"notes": passages}, "exact")
        baseline_seconds = measure_forward_passes(model, passages)
        ratio = baseline_seconds / whyso_seconds
        table_rows.append([passage_count, f"{whyso_seconds:.1f} s", f"{baseline_seconds:.1f} s", f"{ratio:.1f}x"])
    harness.print_table(["passages", "whyso", "one plain pass per coalition", "ratio"], table_rows)


def build_conversation(facts):
    return [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": " ".join(facts)}]


def build_mllm_shap_snapshot(facts):
    """Return `build_conversation(facts)` in mllm-shap's format."""
    import mllm_shap

    messages = tuple(
        mllm_shap.Message(role=mllm_shap.Role(message["role"]), text=message["content"])
        for message in build_conversation(facts)
    )
    turn = mllm_shap.Turn(messages=messages)
    return mllm_shap.ConversationSnapshot.from_turns((turn,))


def create_mllm_shap_runner(uses_kv_cache):
    """Return a runner that has loaded its model."""
    import mllm_shap
    from mllm_shap.plugins.backends import instantiate_backend

    config = mllm_shap.ExplainConfig.model_validate(
        {
            "backend": {"kind": "transformers", "model_id": LANGUAGE_MODEL_NAME},
            "generation": {"max_new_tokens": MAX_ANSWER_TOKENS},
            "explanation": {
                "estimator": "exact",
                "value_fn": "tf_logprob",
                "players": "sentences",
                "max_inflight": 1,
                "plugin_options": {"sentences": {"roles": ["user"]}, "tf_logprob": {"reduce": "sum"}},
                "kv_cache": {"enabled": uses_kv_cache},
                "archive": {"path": ""},
            },
        }
    )
    context = mllm_shap.ExplainRunner(config)._build_context(build_mllm_shap_snapshot(WARM_UP_FACTS))
    runner = mllm_shap.ExplainRunner(config, backend=instantiate_backend(context.plugin_context()))
    runner.explain_sync(build_mllm_shap_snapshot(WARM_UP_FACTS))
    return runner


def report_mllm_shap():
    """Print the times of both libraries for the same conversation, players and generated answer."""
    model = llm.Transformers(LANGUAGE_MODEL_NAME)
    masker = maskers.Chat("sentence", roles=["user"])
    explainer = whyso.Explainer(model, masker=masker, output=llm.LogProb(max_tokens=MAX_ANSWER_TOKENS))
    runners = [create_mllm_shap_runner(uses_kv_cache) for uses_kv_cache in (False, True)]
    explainer.attribute(build_conversation(WARM_UP_FACTS))
    table_rows = []
    for passage_count in PASSAGE_COUNTS:
        facts = FACTS[:passage_count]
        attribution, whyso_seconds = harness.time_call(explainer.attribute, build_conversation(facts), "exact")
        peer_runs = [harness.time_call(runner.explain_sync, build_mllm_shap_snapshot(facts)) for runner in runners]
        peer_output, peer_seconds = min(peer_runs, key=lambda run: run[1])
        max_difference = np.abs(np.array(peer_output.result.values) - attribution.values.ravel()).max()
        table_rows.append(
            [
                passage_count,
                f"{whyso_seconds:.1f} s",
                f"{peer_seconds:.1f} s",
                f"{peer_seconds / whyso_seconds:.1f}x",
                f"{max_difference:.1g}",
            ]
        )
    harness.print_table(["passages", "whyso", "mllm-shap", "ratio", "largest difference"], table_rows)


def build_short_passages():
    """Return 19 distractors and the one passage that contains the answer."""
    subjects = "gate shed desk safe boat van loft barn mill shop gym bank lab pier hall cafe mine tower cellar"
    passwords = "red blue oak iron fox moon salt pine wolf rain gold reed owl clay moss star fern coal plum"
    passages = [
        f"The {subject} opens with {password}." for subject, password in zip(subjects.split(), passwords.split())
    ]
    passages.insert(11, "The vault opens with silver walrus.")
    return passages


def attribute_with_whyso(model, passages, budget, seed):
    explainer = whyso.Explainer(model, masker=PASSAGE_MASKER, output=llm.LogProb(ANSWER), seed=seed, progress=False)
    return explainer.attribute({"notes": passages}, budget=budget).values.ravel()


def attribute_with_captum(model, passages, method_class, sample_count, seed):
    from captum import attr

    masked_input = PASSAGE_MASKER.split({"notes": passages})

    def render_prompt(*passage_texts):
        # captum passes an empty string for an absent passage.
        mask = [bool(text) for text in passage_texts]
        prompt = masked_input.render(np.array([mask]), None)[0]
        return model.tokenizer.decode(model.encode(prompt))

    torch.manual_seed(seed)
    explainer = attr.LLMAttribution(method_class(model.network), model.tokenizer)
    template_input = attr.TextTemplateInput(render_prompt, passages)
    attribution = explainer.attribute(template_input, ANSWER, forward_in_tokens=False, n_samples=sample_count)
    return attribution.seq_attr.numpy()


def report_captum(budget=200, seed_count=3):
    """Print the time and the error of each estimator. The reference is whyso at a large budget, with another seed."""
    from captum import attr

    model = llm.Transformers(LANGUAGE_MODEL_NAME)
    passages = build_short_passages()
    run_whyso = partial(attribute_with_whyso, model, passages)
    run_captum = partial(attribute_with_captum, model, passages)
    order_count = budget // len(passages)
    estimators = {
        f"captum KernelShap, {budget} calls": partial(run_captum, attr.KernelShap, budget),
        f"captum ShapleyValueSampling, {budget} calls": partial(run_captum, attr.ShapleyValueSampling, order_count),
        f"whyso, {budget} calls": partial(run_whyso, budget),
        f"whyso, {budget // 2} calls": partial(run_whyso, budget // 2),
    }
    reference_values = run_whyso(REFERENCE_BUDGET, seed=seed_count)
    table_rows = []
    for title, estimate in estimators.items():
        runs = [harness.time_call(estimate, seed) for seed in range(seed_count)]
        estimates, durations = zip(*runs)
        error = np.sqrt(np.mean((np.array(estimates) - reference_values) ** 2))
        table_rows.append([title, f"{np.mean(durations):.1f} s", f"{error:.3f}"])
    harness.print_table(["20 passages", "time", "root mean squared error"], table_rows)


PARTS = {
    "classifier": report_classifier,
    "passages": report_passages,
    "against_mllm_shap": report_mllm_shap,
    "against_captum": report_captum,
}


def main():
    options = harness.create_parser(__doc__, PARTS).parse_args()
    harness.limit_threads(1)
    for part in options.parts:
        PARTS[part]()


if __name__ == "__main__":
    main()
