"""Networks on a device. Each test runs the tensor path on CPU tensors, and again on a CUDA device if there is one."""

import copy
import pickle
import sys
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.overrides import TorchFunctionMode  # noqa: E402

from whyso import Explainer, WhysoError, maskers, methods  # noqa: E402
from whyso.core import backends  # noqa: E402
from whyso.core.batching import BatchLimit  # noqa: E402

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


class TransferCounter(TorchFunctionMode):
    """Counts reads of tensors by the host, and rejects the mixing with NumPy arrays that only CPU tensors allow."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name not in ("tensor", "as_tensor", "new_tensor"):
            assert name != "__array__" and not any(isinstance(argument, np.ndarray) for argument in args), name
        if name in ("numpy", "tolist", "item", "__bool__", "__float__", "__int__"):
            self.counts["downloads"] += 1
            self.counts["downloaded bytes"] += args[0].nbytes
        return function(*args, **(kwargs or {}))


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    torch.manual_seed(0)
    if request.param == "cpu":
        monkeypatch.setattr(backends, "DEVICE_TYPES", ("cpu",))
        monkeypatch.setattr(backends.TorchBackend, "get_free_bytes", lambda backend: 1 << 32)
        monkeypatch.setattr(backends.TorchBackend, "count_allocated_bytes", lambda backend: 0)
    return request.param


@pytest.fixture
def transfers(monkeypatch):
    from_numpy = torch.from_numpy

    def count_upload(array):
        counter.counts["uploads"] += bool(array.size)
        counter.counts["uploaded bytes"] += array.nbytes
        return from_numpy(array)

    monkeypatch.setattr(torch, "from_numpy", count_upload)
    with TransferCounter() as counter:
        yield counter.counts


def attribute_on_host(network, x, method, budget=None, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "DEVICE_TYPES", ())
        return Explainer(copy.deepcopy(network).cpu(), **options).attribute(x, method, budget=budget)


class LimitedNetwork(nn.Module):
    """Records its batch sizes, and runs out of memory above `max_batch_size`."""

    def __init__(self, network, max_batch_size=np.inf):
        super().__init__()
        self.network, self.max_batch_size = network, max_batch_size
        self.batch_sizes, self.failure_count = [], 0
        self.eval()

    def forward(self, x):
        if len(x) > self.max_batch_size:
            self.failure_count += 1
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        self.batch_sizes.append(len(x))
        return self.network(x)


def build_mlp(column_count, device):
    layers = nn.Linear(column_count, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)
    return nn.Sequential(*layers).double().eval().to(device)


def draw_rows(row_count, column_count, seed=0):
    """About a third of the cells are 0, so the live players differ between background rows."""
    generator = np.random.default_rng(seed)
    return 3 * generator.normal(size=(row_count, column_count)) * (generator.random((row_count, column_count)) > 0.3)


@pytest.mark.parametrize("as_function", [False, True])
def test_exact_values_match_brute_force(device, transfers, as_function):
    network, rows = build_mlp(6, device), torch.tensor(draw_rows(6, 6), device=device)
    coalitions = torch.tensor(oracles.enumerate_coalitions(6), device=device)
    table = network(torch.where(coalitions[:, None], rows[0], rows[1:])).mean(1).detach().cpu().numpy()
    explainer = Explainer((lambda batch: network(batch)) if as_function else network, rows[1:])
    assert_allclose(explainer.attribute(rows[:1], "exact").values[0], oracles.compute_values(table), atol=1e-12)


@pytest.mark.parametrize(
    ("method", "background_count", "budget"),
    [
        *((method, 5, 2000) for method in ("kernel", "permutation", "sampling", "lime", "stratified", "neyman")),
        *((method, 2, 1100) for method in ("mean-difference", "leave-one-out", methods.GaussianProcess(tune=False))),
        ("auto", 1, 500),
        ("kernel", 5, 9000),  # enumerates the draws that have few live players
        ("permutation", 60, 700),  # too little for every draw
        (methods.Owen([[0, 1, 2], [3, 4]]), 2, 300),
    ],
)
def test_a_seed_gives_the_values_of_the_host(device, transfers, method, background_count, budget):
    network, rows = LimitedNetwork(build_mlp(12, device)), draw_rows(1 + background_count, 12)
    rows[0, :4] = 0
    expected = attribute_on_host(network, rows[:1], method, budget, background=rows[1:])
    result = Explainer(network, rows[1:]).attribute(rows[:1], method, budget=budget)
    assert_allclose(result.values, expected.values, atol=1e-8)
    assert_allclose(result.stderr, expected.stderr, atol=1e-8)
    assert sum(network.batch_sizes) == result.evaluations <= budget


@pytest.mark.parametrize(
    "options",
    [
        {"groups": {"pair": [1, 4]}, "fixed": [2]},
        {"output": "probability"},
        {"output": "probability", "link": "logit"},
        {"output": lambda outputs: np.sinh(outputs[:, 1])},
        {"cache": 100},
    ],
)
def test_options_give_the_values_of_the_host(device, transfers, options):
    network, rows = build_mlp(7, device), draw_rows(6, 7)
    expected = attribute_on_host(network, rows[:2], "exact", background=rows[2:], **options)
    result = Explainer(network, rows[2:], threads=1, **options).attribute(rows[:2], "exact")
    assert_allclose(result.values, expected.values, atol=1e-12)


def test_interactions_and_reasons(device, transfers):
    network, rows = build_mlp(6, device), draw_rows(4, 6)
    explainer = Explainer(network, rows[1:])
    on_host = Explainer(lambda batch: network(torch.tensor(batch, device=device)).detach().cpu().numpy(), rows[1:])
    for options in ({"method": "exact"}, {"method": "sampling", "budget": 2000}):
        expected = on_host.interactions(rows[:1], **options).to_dense()
        assert_allclose(explainer.interactions(rows[:1], **options).to_dense(), expected, atol=1e-10)
    reason = Explainer(network, rows[1:2]).reason(rows[:1])
    assert network(torch.tensor(reason.pruned, device=device)).argmax() == reason.prediction


@pytest.mark.parametrize("method", ["kernel", "permutation", "gradient"])
def test_values_do_not_depend_on_batches_threads_or_other_rows(device, method):
    network, rows = build_mlp(20, device), draw_rows(8, 20)
    expected = Explainer(network, rows[4:], threads=1).attribute(rows[2], method, budget=600)
    result = Explainer(network, rows[4:], threads=3, batch_size=7).attribute(rows[:4], method, budget=600)
    assert_allclose(result.values[2], expected.values[0], atol=1e-12)
    assert_allclose(result.stderr[2], expected.stderr[0], atol=1e-12)


@pytest.mark.parametrize("method", ["exact", "kernel", "permutation", "gradient"])
def test_transfers_do_not_grow_with_the_inputs(device, transfers, method):
    counts = []
    for background_count in (20, 80):
        column_count = 10 if method == "exact" else 40
        network = LimitedNetwork(build_mlp(column_count, device))
        rows = np.random.default_rng(0).normal(size=(1 + background_count, column_count))
        explainer = Explainer(network, rows[1:])
        for _ in range(2):  # the first call finds the batch size
            transfers.clear()
            network.batch_sizes.clear()
            result = explainer.attribute(rows[:1], method, budget=1500 * background_count)
        counts.append((transfers["uploads"], transfers["downloads"]))
        assert len(network.batch_sizes) <= 4
    assert counts[0] == counts[1]
    # An input has 8 bytes per column, and its outputs have 24 bytes.
    assert transfers["uploaded bytes"] < result.evaluations * column_count * 8 / 5
    assert transfers["downloaded bytes"] < result.evaluations * 24 / 10


@pytest.mark.parametrize("method", ["exact", "gradient", "deep"])
def test_image_regions(device, transfers, method):
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(400, 2)).double().eval().to(device)
    image, masker = torch.rand(3, 12, 12).double(), maskers.Image("grid", (2, 4))
    expected = attribute_on_host(network, image, method, masker=masker, groups={"top": [0, 1]})
    transfers.clear()
    result = Explainer(network, masker=masker, groups={"top": [0, 1]}).attribute(image.to(device), method)
    assert_allclose(result.values, expected.values, atol=1e-10)
    assert transfers["uploaded bytes"] < 10 * image.nbytes


class SequenceNetwork(nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(16, 2)

    def forward(self, x):
        states = self.encoder(x)
        return self.head((states[0] if isinstance(states, tuple) else states)[:, -1])


def build_cnn():
    blocks = nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 3), nn.ReLU()
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(1600, 2))


ARCHITECTURES = {
    "mlp": ((16,), lambda: nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 2))),
    "cnn": ((3, 16, 16), build_cnn),
    "lstm": ((5, 16), lambda: SequenceNetwork(nn.LSTM(16, 16, 2, batch_first=True))),
    "gru": ((5, 16), lambda: SequenceNetwork(nn.GRU(16, 16, batch_first=True))),
    "transformer": ((5, 16), lambda: SequenceNetwork(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True))),
}


@pytest.mark.parametrize("method", ["gradient", "deep"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_gradient_methods_match_the_cpu(device, architecture, method):
    shape, build_network = ARCHITECTURES[architecture]
    network, rows = build_network().eval().to(device), torch.randn(10, *shape)
    expected = attribute_on_host(network, rows[:2], method, 500, background=rows[2:])
    result = Explainer(network, rows[2:].to(device)).attribute(rows[:2].to(device), method, budget=500)
    error = np.linalg.norm(result.values - expected.values) / np.linalg.norm(expected.values)
    # By default, cuDNN convolves in TF32, which has 10 bits of mantissa.
    assert error < (1e-2 if (device, architecture) == ("cuda", "cnn") else 1e-4)


@pytest.mark.parametrize("method", ["kernel", "permutation", "leave-one-out", "gradient"])
@pytest.mark.parametrize("kind", ["module", "function", "module on the host"])
def test_batches_halve_when_memory_runs_out(device, monkeypatch, kind, method):
    rows = torch.tensor(draw_rows(4, 30))
    background = rows[2:3] if method == "leave-one-out" else rows[2:]
    budget = None if method == "leave-one-out" else 800
    network = LimitedNetwork(build_mlp(30, device))
    expected = attribute_on_host(network, rows[:2], method, budget, background=background)
    network.max_batch_size = 11
    if kind == "module on the host":
        monkeypatch.setattr(backends, "DEVICE_TYPES", ())
    model = (lambda batch: network(batch)) if kind == "function" else network
    result = Explainer(model, background.to(device), threads=1).attribute(rows[:2].to(device), method, budget=budget)
    assert_allclose(result.values, expected.values, atol=1e-12)
    assert_allclose(result.stderr, expected.stderr, atol=1e-12)
    assert 1 <= network.failure_count <= np.ceil(np.log2(result.evaluations / 11)) and max(network.batch_sizes) > 5


def test_deep_shap_halves_its_batches_when_memory_runs_out(device, monkeypatch):
    from whyso.neural import multipliers

    network, rows = build_mlp(6, device), draw_rows(40, 6)
    expected = attribute_on_host(network, rows[:9], "deep", background=rows[9:])
    multiply_transposed, sizes = multipliers.multiply_transposed, []

    def multiply_within_limit(inputs, weight):
        sizes.append(inputs.numel())
        if sizes[-1] > 1000:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return multiply_transposed(inputs, weight)

    monkeypatch.setattr(multipliers, "multiply_transposed", multiply_within_limit)
    assert_allclose(Explainer(network, rows[9:]).attribute(rows[:9], "deep").values, expected.values, atol=1e-12)
    assert max(sizes) > 1000


def test_an_estimator_that_runs_out_of_memory_continues_on_the_host(device, monkeypatch):
    def fail_to_allocate(backend, shape):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    network, rows = build_mlp(6, device), draw_rows(4, 6)
    expected = attribute_on_host(network, rows[:1], "exact", background=rows[1:])
    monkeypatch.setattr(backends.TorchBackend, "zeros", fail_to_allocate)
    assert_allclose(Explainer(network, rows[1:]).attribute(rows[:1], "exact").values, expected.values, atol=1e-12)


@pytest.mark.parametrize("method", ["exact", "gradient", "deep"])
def test_one_input_that_does_not_fit_is_an_error(device, method):
    network, rows = LimitedNetwork(build_mlp(6, device), max_batch_size=0), draw_rows(4, 6)
    with pytest.raises(WhysoError, match="out of memory on a batch of 1 input"):
        Explainer(network, rows[1:]).attribute(rows[:1], method)


@pytest.mark.parametrize(("free_bytes", "expected_size"), [(1_000_000, 256), (9_000_000, 4096), (100, 1)])
def test_batch_sizes_follow_free_memory(free_bytes, expected_size):
    backend, sizes = backends.TorchBackend(torch.device("cpu")), []
    backend.get_free_bytes = lambda: free_bytes
    backend.count_allocated_bytes = lambda: 1000 * sum(sizes)
    limit = BatchLimit(size=80, max_size=1 << 30, backend=backend)
    list(limit.run_batches(lambda batch: sizes.append(batch.stop - batch.start), item_count=20_000, item_size=10))
    assert sum(sizes) == 20_000 and sizes[0] == 8 and sizes[-2] == expected_size


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: (batch.sum(1) - 1.5).abs().sub(0.6).sqrt(), "returned NaN for a masked input"),
        (lambda batch: batch.sum(1)[:1], "wrong length"),
        (lambda batch: batch[:, : 1 + (len(batch) > 1)], "changed its output width"),
    ],
)
def test_bad_outputs_are_errors(device, function, message):
    with pytest.raises(WhysoError, match=message):
        Explainer(function, torch.zeros(1, 3, device=device)).attribute(torch.ones(1, 3, device=device))


def test_an_explainer_pickles_after_a_call(device):
    rows = torch.tensor(draw_rows(4, 6), device=device)
    for model in (build_mlp(6, device), torch.tanh):
        explainer = Explainer(model, rows[1:])
        expected = explainer.attribute(rows[:1]).values
        assert_allclose(pickle.loads(pickle.dumps(explainer)).attribute(rows[:1]).values, expected, atol=1e-12)


@needs_cuda
@pytest.mark.parametrize("method", ["kernel", "gradient", "deep"])
def test_a_real_out_of_memory_error(method):
    """The allocator's limit is hidden from the free memory that sizes the batches."""
    layers = nn.Linear(30, 20_000), nn.Tanh(), nn.Linear(20_000, 1)
    network, rows = nn.Sequential(*layers).double().eval().cuda(), draw_rows(140, 30)
    row_count, budget = (40 if method == "deep" else 1), 50_000
    expected = Explainer(network, rows[40:]).attribute(rows[:row_count], method, budget=budget)
    torch.cuda.empty_cache()
    failure_count = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**29) / torch.cuda.mem_get_info()[1])
    try:
        result = Explainer(network, rows[40:]).attribute(rows[:row_count], method, budget=budget)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failure_count
    assert_allclose(result.values, expected.values, atol=1e-10)


class FakeCupyArray:
    """Like a CuPy array, it does not convert to NumPy implicitly."""

    device = SimpleNamespace(id=0)

    def __init__(self, values):
        self.values, self.ndim = np.array(values), np.ndim(values)

    def get(self):
        return self.values.copy()


def test_a_function_of_cupy_arrays_gets_cupy_arrays(device, monkeypatch):
    if device == "cpu":
        cuda = SimpleNamespace(Device=nullcontext)
        monkeypatch.setitem(
            sys.modules, "cupy", SimpleNamespace(ndarray=FakeCupyArray, asarray=FakeCupyArray, cuda=cuda)
        )
    cupy = pytest.importorskip("cupy")
    rows, weights = draw_rows(5, 4), np.arange(4.0)

    def predict(batch):
        assert isinstance(batch, cupy.ndarray)
        return cupy.asarray(batch.get() ** 2 @ weights)

    expected = (rows[:2] ** 2 - (rows[2:] ** 2).mean(0)) * weights
    explainer, x = Explainer(predict, cupy.asarray(rows[2:])), cupy.asarray(rows[:2])
    assert_allclose(explainer.attribute(x).values[..., 0], expected, atol=1e-10)
    gradient = methods.Gradient(lambda batch: cupy.asarray(2 * batch.get() * weights))
    assert_allclose(explainer.attribute(x, gradient, budget=4000).values[..., 0], expected, rtol=1e-2)


def build_language_model(architecture, dtype, device, **options):
    transformers = pytest.importorskip("transformers")
    tokenizers = pytest.importorskip("tokenizers")
    from whyso import llm

    sizes = {"vocab_size": 64, "hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = getattr(transformers, f"{architecture}Config")(**sizes, initializer_range=0.2, **options)
    network = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval().to(device)
    vocabulary = tokenizers.models.WordLevel({str(index): index for index in range(64)}, unk_token="0")
    return llm.Transformers(
        network, transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(vocabulary))
    )


def build_prompts(passage_length):
    passages = np.random.default_rng(0).integers(3, 64, (6, passage_length))
    return [[1, 2, *passages[present].ravel().tolist(), 5] for present in oracles.enumerate_coalitions(6)]


def compute_plain_log_probs(network, prompts, answer):
    network = copy.deepcopy(network).float()
    with torch.no_grad():
        logits = [network(torch.tensor([prompt + answer], device=network.device)).logits[0] for prompt in prompts]
    log_probs = torch.stack([rows[-len(answer) - 1 : -1] for rows in logits]).log_softmax(2)
    return log_probs[:, range(len(answer)), answer].cpu().numpy()


def record_input_shapes(model, max_tokens=np.inf):
    def record_shape(layer, arguments):
        if arguments[0].numel() > max_tokens:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        shapes.append(arguments[0].shape)

    shapes = []
    model.network.get_input_embeddings().register_forward_pre_hook(record_shape)
    return shapes


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 0.02), ("bfloat16", 0.15)])
def test_prefixes_are_shared_in_every_dtype(device, dtype, tolerance):
    model = build_language_model("Llama", getattr(torch, dtype), device, intermediate_size=32)
    prompts, answer = build_prompts(12), [9, 4]
    expected, shapes = compute_plain_log_probs(model.network, prompts, answer), record_input_shapes(model)
    assert_allclose(model.log_probs(prompts, answer), expected, atol=tolerance)
    shapes.clear()
    model.log_probs(prompts, answer)
    assert model.shares_prefixes and sum(map(np.prod, shapes)) < 0.45 * sum(map(len, prompts))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("architecture", "options"),
    [("Mpt", {}), ("GPTNeo", {"attention_types": [[["global", "local"], 1]], "num_layers": 2, "window_size": 32})],
)
def test_packs_are_refused_where_positions_or_windows_break_them(device, architecture, options, dtype):
    if dtype == "bfloat16":
        pytest.importorskip("torch", "2.7")  # in 2.6, padded and unpadded passes round further apart than `atol`
    model = build_language_model(architecture, getattr(torch, dtype), device, **options)
    model.log_probs([[3, 4, 5], [3, 4, 6]], [7])  # a pack that is within the window
    prompts, answer = build_prompts(4), [9, 4]
    expected = compute_plain_log_probs(model.network, prompts, answer)
    assert_allclose(model.log_probs(prompts, answer), expected, atol=1e-4 if dtype == "float32" else 0.15)
    assert model.shares_prefixes is False


def test_prompts_that_share_little_go_in_plain_batches(device):
    model = build_language_model("Llama", torch.float32, device, intermediate_size=32)
    prompts = [[1, *tokens] for tokens in np.random.default_rng(0).integers(3, 64, (20, 39)).tolist()]
    shapes = record_input_shapes(model)
    model.log_probs(prompts, [9])
    assert shapes == [(20, 40)]


@pytest.mark.parametrize("max_tokens", [600, 150])
def test_language_batches_halve_when_memory_runs_out(device, max_tokens):
    """600 tokens hold one pack, and 150 only plain sequences."""
    model = build_language_model("Llama", torch.float32, device, intermediate_size=32)
    prompts, answer = build_prompts(20), [9, 4]
    expected, shapes = compute_plain_log_probs(model.network, prompts, answer), record_input_shapes(model, max_tokens)
    assert_allclose(model.log_probs(prompts, answer), expected, atol=1e-4)
    assert (max(width for _, width in shapes) > 150) == (max_tokens == 600)


def test_a_model_loaded_by_name_takes_a_device_and_a_dtype(device, tmp_path):
    from whyso import llm

    saved = build_language_model("Llama", torch.float16, "cpu", intermediate_size=32)
    saved.network.save_pretrained(tmp_path)
    for dtype, expected in (None, torch.float32), ("bfloat16", torch.bfloat16), ("auto", torch.float16):
        network = llm.Transformers(tmp_path, saved.tokenizer, device=device, dtype=dtype).network
        assert (network.device.type, network.dtype) == (device, expected)
    with pytest.raises(WhysoError, match="device='cuda:99' is not available"):
        llm.Transformers(tmp_path, saved.tokenizer, device="cuda:99")
    with pytest.raises(WhysoError, match=r"dtype.*int8"):
        llm.Transformers(tmp_path, saved.tokenizer, dtype=torch.int8)
    with pytest.raises(WhysoError, match="loaded by name"):
        llm.Transformers(saved.network, saved.tokenizer, dtype="float32")
