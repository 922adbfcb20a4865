"""Networks on one CUDA device: masking against the bare model, gradients against captum, packed against plain prompts.

Every model has seeded random weights, so nothing is downloaded. Times are medians of synchronized runs after a warm-up.
"""

import argparse
import statistics
import sys
import time
from functools import cache, partial

import harness
import numpy as np
import torch
from torch import nn

import whyso
from whyso import maskers

DEVICE = "cuda"
IMAGE_SIZE = 224
TARGET_CLASS = 207


def measure_seconds(function, repeats=5):
    durations = []
    for _ in range(1 + repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        function()
        torch.cuda.synchronize()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations[1:])


def measure_bare_seconds(network, input_shape, batch_sizes):
    """Return the time per input at the best batch size, for inputs that are already on the device."""
    durations = []
    for batch_size in batch_sizes:
        batch = torch.randn(batch_size, *input_shape, device=DEVICE)
        with torch.inference_mode():
            seconds = measure_seconds(lambda batch=batch: [network(batch) for _ in range(4)], repeats=3)
        durations.append(seconds / (4 * batch_size))
    return min(durations)


def compare_with_bare(title, explain, seconds_per_input):
    seconds = measure_seconds(explain, repeats=3)
    result = explain()
    bare_seconds = result.evaluations * seconds_per_input
    cells = f"{result.evaluations:,}", f"{seconds:.3f} s", f"{bare_seconds:.3f} s", f"{seconds / bare_seconds:.2f}x"
    return [title, result.semantics.method, *cells]


def build_mlp(column_count):
    torch.manual_seed(0)
    layers = nn.Linear(column_count, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
    return nn.Sequential(*layers).eval().to(DEVICE)


def benchmark_mlp():
    """100 background rows, and 10 outputs."""
    lines = []
    for column_count, row_count, method, budget, output in (
        (64, 20, "auto", 300_000, None),
        (64, 20, "auto", 300_000, "probability"),
        (64, 20, "permutation", 300_000, None),
        (16, 1, "exact", None, None),
        (64, 100, "auto", 60_000, None),
        (64, 100, "auto", None, None),
    ):
        network = build_mlp(column_count)
        data = np.random.default_rng(0).normal(size=(100 + row_count, column_count)).astype(np.float32)
        explainer = whyso.Explainer(network, data[:100], output=output, progress=False)
        explain = partial(explainer.attribute, data[100:], method, budget=budget)
        bare = measure_bare_seconds(network, [column_count], (1 << 14, 1 << 17, 1 << 20))
        title = f"{row_count} rows of {column_count}, {method}, budget {budget}, output {output}"
        lines.append(compare_with_bare(title, explain, bare))
    harness.print_table(["masked MLP", "estimator", "inputs", "whyso", "bare model", "ratio"], lines)


@cache
def build_resnet():
    import torchvision

    torch.manual_seed(0)
    return torchvision.models.resnet50().eval().to(DEVICE, memory_format=torch.channels_last)


def load_crops(count):
    """Return random crops of scikit-learn's two photographs, as (count, 3, size, size)."""
    from sklearn.datasets import load_sample_images

    photos = torch.tensor(np.array(load_sample_images().images)).permute(0, 3, 1, 2) / 64 - 2
    corners = np.random.default_rng(0).integers(200, size=(count, 2))
    crops = [photos[index % 2, :, top:, 2 * left :] for index, (top, left) in enumerate(corners)]
    return torch.stack([crop[:, :IMAGE_SIZE, :IMAGE_SIZE] for crop in crops]).to(DEVICE)


def select_target(logits):
    return logits[:, TARGET_CLASS]


def benchmark_resnet():
    """One image in 49 blurred regions."""
    network, image = build_resnet(), load_crops(1)[0]
    bare = measure_bare_seconds(network, image.shape, (128, 256, 512))
    explainer = whyso.Explainer(network, masker=maskers.Image("grid", (7, 7)), output=select_target, progress=False)
    lines = [
        compare_with_bare(
            f"{method}, budget {budget}", partial(explainer.attribute, image, method, budget=budget), bare
        )
        for method in ("auto", "kernel")
        for budget in (1000, 2000, 4000)
    ]
    harness.print_table(["masked ResNet-50", "estimator", "inputs", "whyso", "bare model", "ratio"], lines)


def integrate_gradients(network, image, background, step_count):
    """Return expected gradients by the midpoint rule, with PyTorch alone."""
    fractions = (torch.arange(step_count, device=DEVICE).view(-1, 1, 1, 1) + 0.5) / step_count
    total = torch.zeros_like(image)
    for start in background:
        for batch in fractions.split(128):
            points = (start + batch * (image - start)).requires_grad_()
            total += torch.autograd.grad(select_target(network(points)).sum(), points)[0].sum(0) * (image - start)
    return (total / (step_count * len(background))).cpu().numpy().ravel()


def benchmark_gradients(seed_count=3):
    """Whyso gets the fewest points at which its mean squared error is at most that of captum's GradientShap."""
    from captum.attr import GradientShap

    network, crops, lines = build_resnet(), load_crops(17), []
    image = crops[:1]
    for background in (crops[1:2], crops[1:]):
        expected = integrate_gradients(network, image[0], background, max(256, 1024 // len(background)))
        explainers = [
            whyso.Explainer(network, background, output=select_target, seed=seed, progress=False)
            for seed in range(seed_count)
        ]

        def run_whyso(point_count, seed=0, explainers=explainers, background=background):
            return explainers[seed].attribute(image, "gradient", budget=point_count + len(background) + 1).values

        def run_captum(point_count, seed=0, background=background, batch_size=200):
            np.random.seed(seed)
            attribute = partial(GradientShap(network).attribute, image, background, batch_size, target=TARGET_CLASS)
            return torch.stack([attribute() for _ in range(point_count // batch_size)]).mean(0).detach().cpu().numpy()

        @cache
        def measure_error(run, point_count, expected=expected):
            errors = [np.mean((run(point_count, seed).ravel() - expected) ** 2) for seed in range(seed_count)]
            return np.mean(errors) / np.mean(expected**2)

        for captum_points in (200, 1000):
            captum_error = measure_error(run_captum, captum_points)
            candidates = 16, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768, 1024, 2048
            whyso_points = next(count for count in candidates if measure_error(run_whyso, count) <= captum_error)
            captum_seconds = measure_seconds(partial(run_captum, captum_points), repeats=3)
            whyso_seconds = measure_seconds(partial(run_whyso, whyso_points), repeats=3)
            whyso_error = measure_error(run_whyso, whyso_points)
            captum_cell = f"{captum_points} points, {captum_seconds:.3f} s, {captum_error:.2%}"
            whyso_cell = f"{whyso_points} points, {whyso_seconds:.3f} s, {whyso_error:.2%}"
            lines.append([len(background), captum_cell, whyso_cell, f"{captum_seconds / whyso_seconds:.2f}x"])
    harness.print_table(["ResNet-50, background images", "captum", "whyso", "speed-up"], lines)


@cache
def build_llama():
    """Return a network with the shape of Llama 3.2 1B, and a tokenizer in which each number is a token."""
    import tokenizers
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=128_256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    with torch.device(DEVICE):
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    vocabulary = {"<pad>": 0} | {str(index): index for index in range(1, 10_000)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<pad>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return network, transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", padding_side="left"
    )


def score_plain_batches(network, tokenizer, prompts, answer, batch_size):
    """Return the answer's log-probabilities, from batches sorted by length, with logits only where they are needed."""
    answer_ids = torch.tensor(tokenizer(answer)["input_ids"], device=DEVICE)
    order = np.argsort([len(prompt) for prompt in prompts])
    totals = []
    for start in range(0, len(order), batch_size):
        texts = [f"{prompts[index]} {answer}" for index in order[start : start + batch_size]]
        encoded = tokenizer(texts, padding=True, return_token_type_ids=False)
        inputs = {name: torch.from_numpy(np.array(values)).to(DEVICE) for name, values in encoded.items()}
        with torch.inference_mode():
            logits = network(**inputs, use_cache=False, logits_to_keep=len(answer_ids) + 1).logits[:, :-1]
            totals.append(logits.float().log_softmax(2)[:, torch.arange(len(answer_ids)), answer_ids].sum(1))
    return torch.cat(totals).cpu().numpy()[np.argsort(order)]


def build_passage_task(passage_length, seed=0):
    """Return a masker with 30 tokens of instructions and 12 of a question, 8 passages, and an answer of 6 tokens."""
    generator = np.random.default_rng(seed)

    def draw_text(token_count):
        return " ".join(map(str, generator.integers(1, 10_000, token_count)))

    masker = maskers.Passages(f"{draw_text(30)}\n{{notes}}\n{draw_text(12)}")
    lengths = generator.integers(passage_length * 3 // 4, passage_length * 5 // 4 + 1, 8)
    return masker, {"notes": [draw_text(length) for length in lengths]}, draw_text(6)


def benchmark_language():
    """Exact values of 8 passages, which take 256 prompts."""
    from whyso import llm
    from whyso.core.masks import enumerate_coalitions
    from whyso.estimators.exact import compute_values_by_draw

    network, tokenizer = build_llama()
    model, lines = llm.Transformers(network, tokenizer), []
    for passage_length in (20, 100):
        masker, notes, answer = build_passage_task(passage_length)
        explainer = whyso.Explainer(model, masker=masker, output=llm.LogProb(answer), progress=False)
        explain = partial(explainer.attribute, notes, "exact")
        score = partial(
            score_plain_batches, network, tokenizer, masker.split(notes).render(enumerate_coalitions(8), None), answer
        )
        plain_seconds = min(measure_seconds(partial(score, size), repeats=2) for size in (32, 64, 128))
        whyso_seconds = measure_seconds(explain)
        expected = compute_values_by_draw(score(64)[None, :, None], "shapley")
        difference = f"{np.abs(explain().values - expected).max():.3f} of {np.abs(expected).max():.2f}"
        cells = f"{whyso_seconds:.3f} s", f"{plain_seconds:.3f} s", f"{plain_seconds / whyso_seconds:.2f}x"
        lines.append([passage_length, *cells, difference])
    header = ["1B Llama in bfloat16, tokens per passage", "whyso", "plain batches", "speed-up", "largest difference"]
    harness.print_table(header, lines)


if __name__ == "__main__":
    benchmarks = {
        "mlp": benchmark_mlp,
        "resnet": benchmark_resnet,
        "gradients": benchmark_gradients,
        "language": benchmark_language,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=benchmarks, default=list(benchmarks))
    parts = parser.parse_args().parts
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device, and PyTorch finds none.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    for part in parts:
        benchmarks[part]()
