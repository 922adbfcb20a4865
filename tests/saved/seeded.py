"""A seeded call for each engine. No model is trained and no input is random, so only whyso determines the results."""

from functools import partial

import numpy as np

from whyso import Explainer, maskers, methods, surrogates
from whyso.trees import Leaf, Split, build

COLUMN_COUNT = 8
SAMPLING_METHODS = "kernel gaussian-process permutation sampling stratified complementary neyman lime mean-difference"


def generate_matrix(row_count, column_count, seed):
    """Return numbers in (-1, 1) that are exact in float32, from a quadratic congruence."""
    index = np.arange(row_count * column_count).reshape(row_count, column_count) + 1000 * seed
    return (index * index * 7919 + index * 104729) % 1021 / 512 - 1 + 1 / 1024


ROWS = generate_matrix(2, COLUMN_COUNT, seed=1)
TRAINING_ROWS = generate_matrix(200, COLUMN_COUNT, seed=2)
BACKGROUND = TRAINING_ROWS[:4]
WEIGHTS = generate_matrix(COLUMN_COUNT, 5, seed=3)


def get_random_stream_sample():
    """Return draws that change if NumPy changes a `Generator` stream, which its compatibility policy permits."""
    generator = np.random.default_rng([0, 1])
    draws = [
        generator.random(2),
        generator.integers(1000, size=2),
        generator.normal(size=2),
        generator.permutation(4),
        generator.permuted(np.arange(4)),
        generator.choice(100, 2, replace=False),
    ]
    return np.concatenate(draws).tolist()


def predict_score(rows):
    return np.tanh(rows @ WEIGHTS).prod(1) + np.sin(rows.sum(1))


def predict_probability(rows):
    return 1 / (1 + np.exp(-4 * rows @ WEIGHTS[:, 0]))


def build_tree(parameters, depth):
    """Return a complete tree. `parameters` is an iterator of numbers in (-1, 1)."""
    if depth == 0:
        value = next(parameters)
        cover = 2 + next(parameters)
        return Leaf(value, cover=cover)
    feature = int((next(parameters) + 1) * COLUMN_COUNT / 2)
    threshold = next(parameters) / 2
    left_child = build_tree(parameters, depth - 1)
    right_child = build_tree(parameters, depth - 1)
    return Split(feature, threshold, left_child, right_child)


def build_tree_explainer(background=None):
    parameters = iter(generate_matrix(1, 400, seed=4)[0].tolist())
    trees = [build_tree(parameters, depth=3) for _ in range(6)]
    return Explainer(build(trees, COLUMN_COUNT), background)


def build_linear_explainer():
    from sklearn.linear_model import LinearRegression

    model = LinearRegression().fit(TRAINING_ROWS, TRAINING_ROWS @ WEIGHTS[:, 0])
    return Explainer(model, TRAINING_ROWS)


def build_network_explainer():
    import torch

    network = torch.nn.Sequential(torch.nn.Linear(COLUMN_COUNT, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1)).double()
    for seed, parameter in enumerate(network.parameters()):
        weights = torch.from_numpy(generate_matrix(1, parameter.numel(), seed))
        parameter.data.copy_(weights.view_as(parameter))
    return Explainer(network.eval(), BACKGROUND)


def attribute_function(method, **options):
    return Explainer(predict_score, BACKGROUND, seed=7).attribute(ROWS, method, **options)


def attribute_conditionally(masker_class):
    masker = masker_class.fit(TRAINING_ROWS[:, :3], 20)
    explainer = Explainer(lambda rows: rows.prod(1) + rows[:, 0], masker=masker)
    return explainer.attribute(ROWS[:, :3], "exact")


def score_red_words(inputs):
    return [str(item).count("red") ** 2 + len(str(item)) / 8 for item in inputs]


def summarize_result(result):
    """Return the frozen fields of a reason, a contrast, an attribution or interactions, as JSON types."""
    if hasattr(result, "minimality"):
        return {"names": result.names, "minimality": result.minimality, "holds_for": result.holds_for}
    return {"values": result.values.tolist(), "base": result.base.tolist(), "prediction": result.prediction.tolist()}


DETERMINISTIC_CALLS = {
    "tree": lambda: build_tree_explainer().attribute(ROWS),
    "tree banzhaf": lambda: build_tree_explainer().attribute(ROWS, index="banzhaf"),
    "tree saabas": lambda: build_tree_explainer().attribute(ROWS, "saabas"),
    "tree interactions": lambda: build_tree_explainer().interactions(ROWS[:1]),
    "tree background": lambda: build_tree_explainer(TRAINING_ROWS).attribute(ROWS),
    "tree background interactions": lambda: build_tree_explainer(BACKGROUND).interactions(ROWS[:1]),
    "proof reason": lambda: build_tree_explainer().reason(ROWS[:1], interval=1.0),
    "proof contrast": lambda: build_tree_explainer().contrast(ROWS[:1], interval=1.5, weights=2 + WEIGHTS[:, 1]),
    "linear": lambda: build_linear_explainer().attribute(ROWS),
    "linear correlated": lambda: build_linear_explainer().attribute(ROWS, methods.Linear(correlated=True)),
    "neighbours": lambda: Explainer(surrogates.Neighbours.fit(predict_score, TRAINING_ROWS, share=0.1)).attribute(ROWS),
    "exact": partial(attribute_function, "exact"),
    "exact interactions": lambda: Explainer(predict_score, BACKGROUND).interactions(ROWS[:1], "exact"),
    "leave-one-out": partial(attribute_function, "leave-one-out"),
    "owen": partial(attribute_function, methods.Owen({"first": [0, 1, 2], "second": [3, 4]})),
    "causal": partial(attribute_function, methods.Causal([(0, 1), (1, 2)])),
    "text": lambda: Explainer(score_red_words).attribute("a red car and red wine"),
    "document": lambda: Explainer(score_red_words).attribute({"a": "red", "b": [{"c": "red"}, 1]}),
    "search reason": lambda: Explainer(predict_probability, BACKGROUND).reason(ROWS[:1]),
    "search contrast": lambda: Explainer(predict_probability, -ROWS[:1]).contrast(ROWS[:1]),
    "network deep": lambda: build_network_explainer().attribute(ROWS, "deep"),
}
RANDOM_CALLS = {
    **{method: partial(attribute_function, method, budget=400) for method in SAMPLING_METHODS.split()},
    "network gradient": lambda: build_network_explainer().attribute(ROWS, "gradient", budget=64),
    "gaussian masker": partial(attribute_conditionally, maskers.Gaussian),
    "gibbs masker": partial(attribute_conditionally, maskers.Gibbs),
    "nearest masker": partial(attribute_conditionally, maskers.Nearest),
}
CALLS = DETERMINISTIC_CALLS | RANDOM_CALLS
