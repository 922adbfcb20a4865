"""PyTorch networks, against closed forms, captum and their forward passes."""

import contextlib
import copy

import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from whyso import Explainer, WhysoError, maskers, methods  # noqa: E402

GRADIENT_METHODS = ["gradient", "deep"]
OUTPUT_COUNT = 3  # of the perceptron and the convolutional network
Z_95 = 1.96  # the half-width of a 95% confidence interval, in standard errors


class FunctionModule(nn.Module):
    """A module in evaluation mode whose forward pass is `function(self, *inputs)`."""

    def __init__(self, function, **submodules):
        super().__init__()
        self.function = function
        for name, submodule in submodules.items():
            self.add_module(name, submodule)
        self.eval()

    def forward(self, *inputs, **keyword_inputs):
        return self.function(self, *inputs, **keyword_inputs)


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(context, output_gradient):
        (x,) = context.saved_tensors
        return output_gradient * x.sigmoid() * (1 + x * (1 - x.sigmoid()))


@pytest.fixture(autouse=True)
def torch_seed():
    torch.manual_seed(0)


@contextlib.contextmanager
def use_default_dtype(dtype):
    previous_dtype = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous_dtype)


def compute_outputs(network, rows):
    """Return the outputs as a float64 array of shape (n_rows, n_outputs)."""
    outputs = network(rows.clone())  # a network may modify its input
    return outputs.detach().reshape(len(rows), -1).double().numpy()


def assert_additive(result, network, x, background):
    assert_allclose(result.prediction, compute_outputs(network, x), atol=1e-5)
    assert_allclose(result.base[0], compute_outputs(network, background).mean(axis=0), atol=1e-5)
    result.check_additivity()


def integrate_gradients(network, row, background, step_count=400):
    """Return the integrated gradients of `row` by the midpoint rule, averaged over `background`."""
    path_fractions = (torch.arange(step_count) + 0.5) / step_count
    displacements = row - background
    points = background + path_fractions[:, None, None] * displacements
    points.requires_grad_()
    values = []
    for output_index in range(OUTPUT_COUNT):
        (gradients,) = torch.autograd.grad(network(points)[..., output_index].sum(), points)
        values.append((gradients * displacements).mean((0, 1)))
    return torch.stack(values, dim=1).numpy()


def build_perceptron(activation=nn.Tanh):
    network = nn.Sequential(
        nn.Linear(6, 16), activation(), nn.Linear(16, 16), activation(), nn.Linear(16, OUTPUT_COUNT)
    )
    return network.eval()


def build_convolutional_network():
    network = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.ReLU(),
        # Captum's values are not additive if max pooling directly follows an activation.
        nn.BatchNorm2d(4),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 4, 2),
        nn.ELU(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(4, OUTPUT_COUNT),
    )
    network(torch.randn(9, 2, 8, 8))  # updates the batch normalization statistics
    return network.eval()


def build_transformer_encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    causal_mask = nn.Transformer.generate_square_subsequent_mask(5)
    encoder = nn.TransformerEncoder(layer, 2)
    return FunctionModule(lambda module, x: module.encoder(x, causal_mask)[:, -1], encoder=encoder)


def add_linear_head(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(2)).eval()


def forward_reused_layers(module, x):
    hidden = module.activation(F.gelu(module.linear(x)))
    return module.activation(module.linear(hidden)).mean(1)


def forward_in_place(module, x):
    x.relu_()
    hidden = module.linear(x)
    view = hidden[:, :2]
    hidden[:, 1:4] = hidden[:, 2:5].tanh()
    hidden[:, 4] = 0
    hidden += x
    accumulator = torch.zeros(len(x), 5, 8)
    accumulator[:, :2] += view
    return F.silu(accumulator, inplace=True).sum(1).unsqueeze_(1)


def forward_last_step(module, x):
    outputs, _ = module.recurrent(x)
    return outputs[:, -1]


def forward_final_state(module, x):
    _, final_states = module.recurrent(x.transpose(0, 1))
    return final_states[0]


def forward_reductions(module, x):
    return x.amax((1, 2)) * x.min(1).values.std(1) + F.normalize(x).logsumexp((1, 2))


def forward_elementwise(module, x):
    return torch.where(x > 0, x / (1 + x.flip(1) ** 2), torch.maximum(x, 2 * x)).sum(2)


def forward_bilinear(module, x):
    return module.bilinear(x[:, 0], Swish.apply(x[:, 1]))


# Each network takes inputs of shape (n_rows, 5, 8).
ARCHITECTURES = {
    "reused layers": lambda: FunctionModule(forward_reused_layers, linear=nn.Linear(8, 8), activation=nn.ReLU()),
    "in-place": lambda: FunctionModule(forward_in_place, linear=nn.Linear(8, 8)),
    "normalization": lambda: add_linear_head(
        nn.LayerNorm(8), nn.Tanh(), nn.GroupNorm(1, 5), nn.InstanceNorm1d(5), nn.RMSNorm(8)
    ),
    "activations": lambda: add_linear_head(
        nn.PReLU(5), nn.GLU(), nn.LogSigmoid(), nn.Hardswish(), nn.RReLU(), nn.Mish()
    ),
    "resampling": lambda: add_linear_head(
        nn.ReflectionPad1d(1), nn.Upsample(7, mode="linear"), nn.MaxPool1d(3, 2), nn.Dropout()
    ),
    "softmax": lambda: nn.Sequential(add_linear_head(nn.Softmax(1)), nn.LogSoftmax(1)).eval(),
    "lstm": lambda: FunctionModule(forward_last_step, recurrent=nn.LSTM(8, 3, 2, batch_first=True, bidirectional=True)),
    "gru": lambda: FunctionModule(forward_final_state, recurrent=nn.GRU(8, 3)),
    "rnn": lambda: FunctionModule(forward_last_step, recurrent=nn.RNN(8, 3, batch_first=True)),
    "attention": build_transformer_encoder,
    "reductions": lambda: FunctionModule(forward_reductions),
    "elementwise": lambda: FunctionModule(forward_elementwise),
    "bilinear": lambda: FunctionModule(forward_bilinear, bilinear=nn.Bilinear(8, 8, 2)),
}


@pytest.mark.parametrize("method", [*GRADIENT_METHODS, "exact"])
def test_linear_network_matches_closed_form(method):
    network = nn.Sequential(nn.Linear(5, 4), nn.Linear(4, 2)).eval()
    x = torch.randn(3, 5)
    background = torch.randn(300, 5)
    background_weights = np.arange(300.0)
    coefficients = (network[1].weight @ network[0].weight).T.detach().numpy()
    displacements = x.numpy() - np.average(background, axis=0, weights=background_weights)

    result = Explainer(network, masker=maskers.Background(background, background_weights)).attribute(x, method)

    assert_allclose(result.values, displacements[:, :, None] * coefficients, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Setting forward")
@pytest.mark.parametrize("name", ["ReLU", "Tanh", "Sigmoid", "Softplus", "LeakyReLU", "convolutional"])
def test_deep_shap_matches_captum(name):
    captum_attr = pytest.importorskip("captum.attr")
    if name == "convolutional":
        network = build_convolutional_network()
        input_shape = (2, 8, 8)
    else:
        network = build_perceptron(getattr(nn, name))
        input_shape = (6,)
    x = torch.randn(4, *input_shape).double()
    background = torch.randn(150, *input_shape).double()

    actual = Explainer(network.double(), background).attribute(x, "deep").to_arrays()

    for output_index in range(OUTPUT_COUNT):
        inputs = x.clone().requires_grad_()
        expected = captum_attr.DeepLiftShap(network).attribute(inputs, background, target=output_index)
        assert_allclose(actual[..., output_index], expected.detach(), atol=1e-9)


@pytest.mark.parametrize("method", GRADIENT_METHODS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_attribution_is_additive_and_leaves_network_and_input_unchanged(architecture, method):
    network = ARCHITECTURES[architecture]()
    x = torch.randn(2, 5, 8)
    background = torch.randn(4, 5, 8)
    network(x.clone())  # initializes lazy layers
    original_state = copy.deepcopy(network.state_dict())
    original_x = x.clone()

    with torch.no_grad():
        result = Explainer(network, background).attribute(x, method)

    assert_additive(result, network, x, background)
    assert torch.equal(x, original_x)
    for name, tensor in network.state_dict().items():
        assert torch.equal(tensor, original_state[name])
    for parameter in network.parameters():
        assert parameter.grad is None
        assert parameter.requires_grad


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_deep_multipliers_equal_gradient_near_background(architecture):
    """Additivity alone does not detect a value that is assigned to the wrong cell."""
    network = ARCHITECTURES[architecture]()
    background = torch.randn(1, 5, 8).double()
    network(background.float())  # initializes lazy layers
    # These two networks allocate tensors of the default dtype.
    default_dtype = torch.float64 if architecture in ("in-place", "attention") else torch.float32

    with use_default_dtype(default_dtype):
        if architecture == "attention":
            network = build_transformer_encoder()  # `double` does not convert the causal mask
        network.double()
        displacement = 1e-6 * torch.randn(1, 5, 8).double()
        jacobian = torch.autograd.functional.jacobian(lambda x: network(x.clone()).flatten(), background)
        result = Explainer(network, background).attribute(background + displacement, "deep")

    expected = (jacobian * displacement).flatten(1).T
    assert_allclose(result.values[0], expected, atol=1e-10)


@pytest.mark.parametrize("method", GRADIENT_METHODS)
@pytest.mark.parametrize("is_function", [False, True])
def test_weight_update_between_calls_is_detected(method, is_function):
    network = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU(), nn.Linear(2, 1)).eval()
    network[0].weight.data = torch.eye(2)
    x = torch.tensor([[2.0, -1.0]])
    # Only the second background row activates the hidden unit whose weight is updated.
    background = torch.tensor([[1.0, -1.0], [1.0, 3.0]])
    model = (lambda rows: network(rows)) if is_function else network
    explainer = Explainer(model, background)

    assert_additive(explainer.attribute(x, method), network, x, background)
    network[2].weight.data[0, 1] += 1
    assert_additive(explainer.attribute(x, method), network, x, background)


def test_fused_recurrent_cell_decompositions_match_layers():
    from whyso.neural import decompositions

    x, hidden_state, cell_state = torch.randn(3, 2, 4)
    lstm = nn.LSTMCell(4, 4)
    gru = nn.GRUCell(4, 4)

    def compute_next_state(decomposition, layer, recurrent_state):
        input_gates = x @ layer.weight_ih.T
        hidden_gates = hidden_state @ layer.weight_hh.T
        return decomposition(input_gates, hidden_gates, recurrent_state, layer.bias_ih, layer.bias_hh)[0]

    actual = compute_next_state(decompositions.apply_lstm_cell, lstm, cell_state)
    torch.testing.assert_close(actual, lstm(x, (hidden_state, cell_state))[0])
    actual = compute_next_state(decompositions.apply_gru_cell, gru, hidden_state)
    torch.testing.assert_close(actual, gru(x, hidden_state))


@pytest.mark.parametrize("background_size", [1, 30])
def test_expected_gradients_converge_within_standard_errors(background_size):
    network = build_perceptron(nn.ReLU)
    x = 3 * torch.randn(12, 6)
    background = 3 * torch.randn(background_size, 6)
    expected = np.array([integrate_gradients(network, row, background, step_count=4000) for row in x])
    explainer = Explainer(network, background)

    coarse_result = explainer.attribute(x, "gradient", budget=100)
    fine_result = explainer.attribute(x, "gradient", budget=1600)

    coarse_errors = np.abs(coarse_result.values - expected)
    fine_errors = np.abs(fine_result.values - expected)
    assert coarse_result.evaluations <= 100 * len(x)
    assert fine_errors.mean() < coarse_errors.mean() / 6
    assert 0.85 < (coarse_errors < Z_95 * coarse_result.stderr).mean() < 1
    assert 0.85 < (fine_errors < Z_95 * fine_result.stderr).mean() < 1
    assert explainer.attribute(x, "gradient").converged
    single_row_result = explainer.attribute(x[3], "gradient", budget=100)
    assert_allclose(single_row_result.values[0], coarse_result.values[3], atol=1e-5)


def test_standard_errors_hold_with_budget_below_two_points_per_background_row():
    network = build_perceptron()
    row = torch.randn(6)
    background = torch.randn(201, 6)

    result = Explainer(network, background).attribute(row, "gradient", budget=300)

    errors = np.abs(result.values[0] - integrate_gradients(network, row, background))
    assert (errors < 4 * result.stderr[0]).all()


def test_custom_gradient_function_is_used_and_validated():
    weights = np.array([[1.0, 0], [2, 1], [0, -1]])
    x = pd.DataFrame([[1.0, 2, 3]], columns=list("abc"))
    explainer = Explainer(lambda rows: rows.to_numpy() ** 2 @ weights, background=x * 0)

    def compute_gradient(rows):
        return 2 * rows.to_numpy()[:, :, None] * weights

    result = explainer.attribute(x, methods.Gradient(compute_gradient))
    assert result.players == ["a", "b", "c"]
    assert_allclose(result.values[0], x.to_numpy().T ** 2 * weights, atol=1e-9)

    with pytest.raises(WhysoError, match="add up to"):
        explainer.attribute(x, methods.Gradient(lambda rows: compute_gradient(rows) / 2))
    with pytest.raises(WhysoError, match="batch's shape"):
        explainer.attribute(x, methods.Gradient(lambda rows: rows.to_numpy()))


@pytest.mark.parametrize("method", [*GRADIENT_METHODS, "auto"])
def test_multiple_inputs_with_embeddings_match_closed_form(method):
    def forward(module, ids, numbers):
        word_terms = module.words(ids.t()).sum((0, 2))
        category_terms = module.categories(numbers[:, 0].long() + 1)[:, 0]
        return word_terms + category_terms + 2 * numbers[:, 1]

    network = FunctionModule(forward, words=nn.Embedding(9, 4), categories=nn.Embedding(5, 1))
    ids = torch.randint(9, (6, 3))
    numbers = torch.randint(4, (6, 2)).float()
    word_terms = network.words.weight.detach().sum(1)[ids]
    category_terms = network.categories.weight.detach()[numbers[:, 0].long() + 1, 0]
    terms = torch.column_stack([word_terms, category_terms, 2 * numbers[:, 1]])
    expected = terms[:2] - terms[2:].mean(0)

    positional_explainer = Explainer(network, (ids[2:], numbers[2:]))
    result = positional_explainer.attribute((ids[:2], numbers[:2]), method)
    assert_allclose(np.hstack(result.to_arrays())[..., 0], expected, atol=1e-5)

    keyword_explainer = Explainer(network, {"numbers": numbers[2:], "ids": ids[2:]})
    result = keyword_explainer.attribute({"numbers": numbers[:2], "ids": ids[:2]}, method)
    arrays = result.to_arrays()
    assert_allclose(np.hstack([arrays["ids"], arrays["numbers"]])[..., 0], expected, atol=1e-5)
    assert result.players[1:3] == ["numbers[1]", "ids[0]"]


def build_masked_attention():
    def forward(module, ids):
        embeddings = module.embedding(ids)
        outputs, _ = module.attention(embeddings, embeddings, embeddings, key_padding_mask=ids == 0)
        return outputs[:, 0]

    embedding = nn.Embedding(9, 4)
    attention = nn.MultiheadAttention(4, 2, batch_first=True)
    return FunctionModule(forward, embedding=embedding, attention=attention)


def build_embedding_bag():
    return nn.Sequential(nn.EmbeddingBag(9, 4, padding_idx=0), nn.Tanh()).eval()


def build_bert():
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(
        vocab_size=9,
        intermediate_size=8,
        hidden_size=8,
        num_attention_heads=2,
        num_hidden_layers=1,
        initializer_range=0.4,
    )
    bert = transformers.BertForSequenceClassification(config)
    return FunctionModule(lambda module, ids: module.bert(ids, (ids != 0).long()).logits, bert=bert)


@pytest.mark.parametrize("method", GRADIENT_METHODS)
@pytest.mark.parametrize("build_network", [build_masked_attention, build_embedding_bag, build_bert])
def test_padded_token_sequences_are_additive(build_network, method):
    network = build_network()
    # Token 0 is padding. Positions 0 and 2 have the same token in every row.
    x = torch.tensor([[1, 4, 5, 6, 2], [1, 7, 5, 0, 0]])
    background = torch.tensor([[1, 8, 5, 3, 3], [1, 3, 5, 4, 0]])

    result = Explainer(network, background).attribute(x, method)

    assert_additive(result, network, x, background)
    assert not result.values[:, [0, 2]].any()
    assert result.values[:, [1, 3, 4]].all()


@pytest.mark.parametrize("method", GRADIENT_METHODS)
def test_groups_and_output_options_agree_with_default_attribution(method):
    network = build_perceptron()
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 6)), columns=list("abcdef"))
    tensor = torch.tensor(frame.to_numpy()).float()
    default_values = Explainer(network, frame[2:]).attribute(frame[:2], method).values

    grouped_explainer = Explainer(network, frame[2:], groups={"ab": ["a", "b"]})
    grouped_result = grouped_explainer.attribute(frame.iloc[:2, ::-1], method)
    assert grouped_result.players == ["f", "e", "d", "c", "ab"]
    assert_allclose(grouped_result.values[:, -1], default_values[:, :2].sum(axis=1), atol=2e-3)

    output_explainer = Explainer(network, frame[2:], output=lambda outputs: outputs[:, 1])
    function_explainer = Explainer(lambda rows: network(rows)[:, 1], tensor[2:])
    for explainer in (output_explainer, function_explainer):
        assert_allclose(explainer.attribute(tensor[:2], method).values, default_values[:, :, 1:2], atol=2e-3)

    probability_result = Explainer(network, frame[2:], output="probability").attribute(frame[:2], method)
    assert_allclose(probability_result.prediction, network(tensor[:2]).softmax(1).detach(), atol=1e-6)


@pytest.mark.parametrize("method", [*GRADIENT_METHODS, "auto"])
def test_probability_scale_is_not_inferred_from_output_range(method):
    x, background = 0.5 * torch.rand(2, 3, 3)

    def attribute_probabilities(forward):
        return Explainer(FunctionModule(forward), background, output="probability").attribute(x, method)

    # The identity's outputs are in [0, 1], but they are logits.
    identity_result = attribute_probabilities(lambda _, rows: rows)
    assert_allclose(identity_result.prediction, x.softmax(1), atol=1e-6)
    sigmoid_result = attribute_probabilities(lambda _, rows: rows.sigmoid())
    assert_allclose(sigmoid_result.prediction, x.sigmoid(), atol=1e-6)
    with pytest.raises(WhysoError, match="not a probability"):
        attribute_probabilities(lambda _, rows: rows.sum(1) - 9)


def test_model_agnostic_methods_accept_network():
    network = build_perceptron()
    x = np.random.default_rng(0).normal(size=(1, 6))
    background = np.eye(6)

    def predict(rows):
        return compute_outputs(network, torch.tensor(rows).float())

    coalitions = oracles.enumerate_coalitions(6)
    game_table = np.array([predict(np.where(coalition, x, background)).mean(axis=0) for coalition in coalitions])
    expected = oracles.compute_values(game_table)

    for options in ({}, {"cache": 100}):
        result = Explainer(network, background, **options).attribute(x)
        assert_allclose(result.values[0], expected, atol=1e-6)
    reason = Explainer(network, background[:1]).reason(x)
    assert predict(reason.pruned).argmax() == reason.prediction


@pytest.mark.parametrize(
    ("forward", "method", "error_pattern"),
    [
        (lambda _, x: x.sort(1)[0][:, 0], "deep", "operation 'sort'.*method='gradient'"),
        (lambda _, x: x.argmax(1), "deep", "no gradient"),
        (lambda _, x: x.argmax(1), "gradient", "no gradient"),
        (lambda _, x: x.detach().sum(1), "gradient", "no gradient"),
        (lambda _, x: x.sum(1) + 9 * x[:, 0].sign(), "gradient", "add up to"),
        (lambda _, x: (x * torch.rand(6)).sum(1), "deep", "are random"),
        (lambda _, x: (x, x), "auto", "one tensor"),
        (lambda _, x: x @ torch.ones(3), "deep", r"failed on a batch of the shape \(1, 6\)"),
    ],
)
def test_unsupported_network_raises(forward, method, error_pattern):
    background = torch.randn(9, 6)
    x = torch.randn(2, 6)
    with pytest.raises(WhysoError, match=error_pattern):
        Explainer(FunctionModule(forward), background).attribute(x, method)


@pytest.mark.parametrize("method", [*GRADIENT_METHODS, "auto"])
def test_wrong_input_shape_and_training_mode_raise(method):
    network = build_convolutional_network()
    background = torch.randn(3, 2, 8, 8)
    channels_last_x = torch.randn(1, 8, 8, 2)

    with pytest.raises(WhysoError, match=r"shape \(8, 8, 2\), but the background's have the shape \(2, 8, 8\)"):
        Explainer(network, background).attribute(channels_last_x, method)
    with pytest.raises(WhysoError, match="training mode"):
        Explainer(network.train(), background).attribute(background[0], method)
    assert network.training
