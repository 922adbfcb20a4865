"""The default attribution of large texts and documents, against closed forms.

Each model is a weighted sum of conjunctions. The Shapley value divides a conjunction's weight equally among its
members, and the Owen value divides it equally at each level of the nesting.
"""

import numpy as np
import pytest

import whyso

PLAYER_COUNT = 520
FIELD_COUNT = 10
TEXT = " ".join(f"w{index}" for index in range(PLAYER_COUNT))
DOCUMENT = {
    "items": [
        {f"f{field}": item * FIELD_COUNT + field for field in range(FIELD_COUNT)}
        for item in range(PLAYER_COUNT // FIELD_COUNT)
    ]
}
TERMS = {
    "additive": {(7,): 1.0, (100,): -2.0, (519,): 1e-6},
    "cancelling": {(40,): 1.0, (41,): -1.0},
    "exclusive or": {(40,): 1.0, (41,): 1.0, (40, 41): -2.0},
    "conjunction": {(3, 4, 250): 1.0},
    "cancelling conjunctions": {(20, 21, 300): 1.0, (22, 23, 300): -1.0},
}
SAMPLED_TERMS = {(index, index + 1, index + 2, index + 53): (-1.0) ** (index // 50) for index in range(8, 258, 50)}


def list_players(x):
    if isinstance(x, str):
        return {int(word[1:]) for word in x.split()}
    return {value for item in x.get("items", []) for value in item.values()}


def create_model(terms):
    def predict(inputs):
        return [
            sum(weight for members, weight in terms.items() if players.issuperset(members))
            for players in map(list_players, inputs)
        ]

    return predict


def compute_expected_values(terms, x):
    values = np.zeros(PLAYER_COUNT)
    for members, weight in terms.items():
        groups = [0 if isinstance(x, str) else member // FIELD_COUNT for member in members]
        for member, group in zip(members, groups):
            values[member] += weight / len(set(groups)) / groups.count(group)
    return values


@pytest.fixture(params=[TEXT, DOCUMENT], ids=["text", "document"])
def x(request):
    return request.param


@pytest.mark.parametrize("name", TERMS)
def test_few_relevant_players_match_closed_form(x, name):
    for seed in range(2):
        explainer = whyso.Explainer(create_model(TERMS[name]), seed=seed)
        result = explainer.attribute(x)
        np.testing.assert_allclose(result.values.ravel(), compute_expected_values(TERMS[name], x), atol=1e-12)
        assert result.semantics.method == "coarse-to-fine"
        assert result.semantics.index == ("shapley" if x is TEXT else "owen")
        assert not result.exact
        assert (result.stderr > 0).all()
        assert result.evaluations < 4000 <= explainer.cost(x).calls


def test_sampled_subgame_has_valid_intervals(x):
    expected = compute_expected_values(SAMPLED_TERMS, x)
    explainer = whyso.Explainer(create_model(SAMPLED_TERMS))
    result = explainer.attribute(x)
    is_covered = np.abs(result.values.ravel() - expected) <= 1.96 * result.stderr.ravel()
    assert is_covered[expected != 0].mean() >= 0.8
    assert is_covered[expected == 0].all()
    np.testing.assert_allclose(result.values.sum(), sum(SAMPLED_TERMS.values()))
    assert result.evaluations <= explainer.cost(x).calls


def test_redundant_players_are_all_found(x):
    members = list(range(5, 205, FIELD_COUNT))
    result = whyso.Explainer(lambda inputs: [not list_players(item).isdisjoint(members) for item in inputs]).attribute(
        x
    )
    assert np.flatnonzero(result.values).tolist() == members
    assert (np.abs(result.values - 1 / len(members)) <= 4 * result.stderr).ravel()[members].all()


def test_word_that_needs_any_later_word_is_found():
    result = whyso.Explainer(lambda texts: ["w7 " in text for text in texts]).attribute(TEXT)
    expected = np.zeros(PLAYER_COUNT)
    later_count = PLAYER_COUNT - 8
    expected[7] = later_count / (later_count + 1)
    expected[8:] = 1 / (later_count * (later_count + 1))
    assert result.semantics.method == "coarse-to-fine"
    assert (np.abs(result.values.ravel() - expected) <= 1.96 * result.stderr.ravel()).all()


def test_effect_that_needs_an_absent_subtree_is_found():
    def predict(documents):
        return [("id" in document) - ("code" in document) if "tags" not in document else 0 for document in documents]

    result = whyso.Explainer(predict).attribute({"id": 1, "code": 2, "tags": list(range(6)), **DOCUMENT})
    assert result.semantics.method == "coarse-to-fine"
    np.testing.assert_allclose(result.values.ravel(), [0.5, -0.5] + [0] * (6 + PLAYER_COUNT), atol=1e-12)


def test_many_relevant_players_use_the_usual_estimator(x):
    explainer = whyso.Explainer(lambda inputs: [sum(list_players(item)) for item in inputs])
    result = explainer.attribute(x)
    np.testing.assert_allclose(result.values.ravel(), np.arange(PLAYER_COUNT), atol=1e-9)
    assert result.semantics.method == "permutation"
    assert result.evaluations <= explainer.cost(x).calls


def test_each_output_has_its_own_relevant_players(x):
    models = [create_model(TERMS["cancelling"]), create_model(TERMS["conjunction"])]
    result = whyso.Explainer(lambda inputs: np.column_stack([model(inputs) for model in models])).attribute(x)
    expected = [compute_expected_values(TERMS[name], x) for name in ("cancelling", "conjunction")]
    np.testing.assert_allclose(result.values[0].T, expected, atol=1e-12)


def test_constant_model_is_not_reported_as_exact():
    result = whyso.Explainer(lambda texts: [3.0] * len(texts)).attribute(TEXT)
    assert not result.values.any()
    assert (result.stderr > 0).all()
    assert not result.exact


def test_batch_size_does_not_change_the_result(x):
    model = create_model(TERMS["cancelling conjunctions"])
    first, second = (whyso.Explainer(model, batch_size=size).attribute(x) for size in (None, 7))
    np.testing.assert_array_equal(first.values, second.values)
    np.testing.assert_array_equal(first.stderr, second.stderr)


@pytest.mark.parametrize("options", [{"budget": 2200}, {"precision": 0.5}, {"method": "permutation"}])
def test_explicit_options_disable_screening(options):
    result = whyso.Explainer(lambda texts: ["w7 " in text + " " for text in texts]).attribute(TEXT, **options)
    assert result.semantics.method in ("permutation", "sampling")
