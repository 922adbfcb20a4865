"""The exact and sampling estimators, on games whose values are known."""

import itertools

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from tabulated_games import attribute_game, build_game, generate_table, look_up_values

from whyso import Explainer, Game, methods

SHAPLEY_METHODS = [
    "auto",
    "kernel",
    methods.Kernel("qr"),
    "gaussian-process",
    "permutation",
    "sampling",
    "stratified",
    "complementary",
    "neyman",
]
METHODS_AND_INDICES = [
    *((method, "shapley") for method in SHAPLEY_METHODS),
    ("kernel", "banzhaf"),
    ("mean-difference", "banzhaf"),
]
Z_SCORE_95 = 1.96


@st.composite
def tables(draw, min_player_count=1):
    """Draw the table of a game with at most 6 players and 2 outputs."""
    seed = draw(st.integers(0, 1 << 30))
    player_count = draw(st.integers(min_player_count, 6))
    return generate_table(player_count, output_count=2, seed=seed)


def build_network(feature_count):
    """Return a function with 6 hidden tanh units and 2 outputs."""
    rng = np.random.default_rng(0)
    hidden_weights = rng.normal(size=(feature_count, 6)) * 2 / feature_count**0.5
    output_weights = rng.normal(size=(6, 2))
    return lambda rows: np.tanh(rows @ hidden_weights) @ output_weights


def compute_exact_values(table, **options):
    return attribute_game(build_game(table), "exact", **options).values[0]


def compute_coverage(result, expected):
    """Return the fraction of the `expected` values that lie in the 95% confidence intervals of `result`."""
    errors = np.abs(result.values - expected)
    return np.mean(errors <= Z_SCORE_95 * result.stderr)


def swap_first_two_players(table):
    bit_masks = np.arange(len(table))
    first_bits = bit_masks & 1
    second_bits = (bit_masks >> 1) & 1
    other_bits = bit_masks & ~0b11
    return table[other_bits | (first_bits << 1) | second_bits]


@settings(max_examples=25)
@given(tables(), st.sampled_from(("shapley", "banzhaf")))
def test_exact_values_and_interactions_match_their_definitions(table, index):
    values = compute_exact_values(table, index=index)
    interactions = Explainer(build_game(table)).interactions(index=index)

    assert_allclose(values, oracles.compute_values(table, index), atol=1e-12)
    assert_allclose(interactions.to_dense()[0], oracles.compute_interactions(table, index), atol=1e-12)


@settings(max_examples=25)
@given(tables(min_player_count=2))
def test_exact_values_satisfy_the_shapley_axioms(table):
    # Efficiency
    values = compute_exact_values(table)
    assert_allclose(values.sum(axis=0), table[-1] - table[0], atol=1e-12)

    # Linearity
    output_weights = np.array([[2.0], [-3.0]])
    combined_values = compute_exact_values(table @ output_weights)
    assert_allclose(combined_values, values @ output_weights, atol=1e-12)

    # Null player: repeating the table appends a player that never changes the value.
    null_player = oracles.count_players(table)
    extended_values = compute_exact_values(np.vstack([table, table]))
    assert_array_equal(extended_values[null_player], 0)

    # Symmetry
    symmetric_values = compute_exact_values(table + swap_first_two_players(table))
    assert_allclose(symmetric_values[0], symmetric_values[1], atol=1e-12)


@settings(max_examples=40)
@given(tables(), st.sampled_from(SHAPLEY_METHODS), st.integers(60, 200))
def test_estimates_are_additive_and_stay_within_budget(table, method, budget):
    result = attribute_game(build_game(table), method, budget=budget)

    result.check_additivity()
    assert result.evaluations <= budget


@pytest.mark.parametrize("background_size", [1, 6])
@pytest.mark.parametrize(("method", "index"), METHODS_AND_INDICES)
def test_estimates_converge_and_confidence_intervals_cover_exact_values(method, index, background_size):
    row_count = 8
    network = build_network(13)
    X = np.random.default_rng(1).normal(size=(row_count + background_size, 13))
    rows = X[:row_count]
    background = X[row_count:]
    expected = Explainer(network, background).attribute(rows, "exact", index).values

    mean_squared_errors = {}
    for coalition_count in (150, 1200):
        budget = coalition_count * background_size
        result = Explainer(network, background).attribute(rows, method, index, budget=budget)
        assert not result.exact
        assert 0.87 <= compute_coverage(result, expected) < 1
        mean_squared_errors[coalition_count] = np.mean((result.values - expected) ** 2)

    assert mean_squared_errors[1200] < mean_squared_errors[150] / 3


@pytest.mark.parametrize("budget", [700, 1500, 3000])
def test_background_rows_are_sampled_if_the_budget_is_too_small_for_all(budget):
    row_count = 30
    network = build_network(10)
    X = np.random.default_rng(1).normal(size=(row_count + 200, 10))
    rows = X[:row_count]
    background = X[row_count:]
    expected = Explainer(network, background).attribute(rows, "exact").values

    result = Explainer(network, background).attribute(rows, budget=budget)

    assert 0.9 <= compute_coverage(result, expected) <= 0.99
    assert result.evaluations <= row_count * budget
    result.check_additivity()


@pytest.mark.parametrize(
    ("method", "options", "expected_precision"),
    [("permutation", {}, 0.01), ("kernel", {"precision": 0.003}, 0.003)],
)
def test_sampling_continues_until_the_precision_is_reached(method, options, expected_precision):
    result = attribute_game(Game(build_network(25), 25), method, **options)

    assert result.converged
    assert result.stderr.max() <= expected_precision * np.abs(result.values).max()


def test_precision_that_the_budget_cannot_reach_is_reported():
    result = attribute_game(Game(build_network(25), 25), "permutation", precision=1e-5, budget=2000)

    assert not result.converged
    assert result.evaluations <= 2000
    assert "above the precision" in repr(result)


def test_lime_matches_unconstrained_weighted_least_squares():
    table = generate_table(5)
    coalitions = oracles.enumerate_coalitions(5)
    # The Shapley kernel. The empty and the full coalition have the weight of their neighbouring size.
    weights_by_size = 1 / np.array([20, 20, 60, 60, 20, 20])
    root_weights = np.sqrt(weights_by_size[coalitions.sum(axis=1), None])
    design_matrix = np.column_stack([coalitions, np.ones(len(coalitions))])
    coefficients = np.linalg.lstsq(design_matrix * root_weights, table * root_weights)[0]

    result = attribute_game(build_game(table), "lime", budget=100)

    assert_allclose(result.values[0], coefficients[:-1], atol=1e-12)
    assert not result.semantics.additive


def test_leave_one_out_subtracts_the_value_without_the_player():
    table = generate_table(3, output_count=2)

    result = attribute_game(build_game(table), "leave-one-out")

    assert_allclose(result.values[0], table[0b111] - table[[0b110, 0b101, 0b011]])


@pytest.mark.parametrize("index", ["shapley", "banzhaf"])
def test_estimated_interactions_list_only_interacting_pairs(index):
    table = np.random.default_rng(0).integers(-9, 9, size=(16, 1))
    expected_pairs = [list(pair) for pair in itertools.combinations(range(4), 2)]

    def evaluate_coalitions(coalitions):
        interacting_term = look_up_values(table, coalitions[:, :4])
        additive_term = coalitions[:, 4:].sum(axis=1, keepdims=True)
        return interacting_term + additive_term

    result = Explainer(Game(evaluate_coalitions, 24)).interactions(index=index, budget=200_000)

    assert not result.exact
    assert result.pairs.tolist() == expected_pairs
    first_players, second_players = result.pairs.T
    expected = oracles.compute_interactions(table, index)[first_players, second_players]
    errors = np.abs(result.values[0] - expected)
    assert np.all(errors <= 4 * result.stderr[0] + 1e-12)
    assert result.stderr.max() < 0.2


def test_additive_game_with_3000_players_is_recovered():
    weights = np.arange(3000.0)
    game = Game(lambda coalitions: coalitions @ weights, len(weights))

    result = attribute_game(game, budget=30_000)

    assert_allclose(result.values.ravel(), weights, atol=1e-6)
