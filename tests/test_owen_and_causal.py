"""Owen and causal values, against the mean over all permutations that they admit."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from tabulated_games import attribute_game, build_game, generate_table, look_up_values

from whyso import Game, WhysoError, methods
from whyso.estimators import causal

PLAYER_COUNT = 6
TABLE = generate_table(PLAYER_COUNT)
CAUSAL_EDGES = [(0, 1), (1, 2), (2, 3), (4, 3)]
CAUSES_BY_PLAYER = {"x1": ["x0"], "x2": "x1", "x3": ["x2", "x4"]}


def is_group_contiguous(permutation, group):
    positions = [permutation.index(player) for player in group]
    return max(positions) - min(positions) == len(group) - 1


def is_topological_order(permutation):
    return all(permutation.index(cause) < permutation.index(effect) for cause, effect in CAUSAL_EDGES)


@pytest.fixture(scope="module")
def expected_causal_values():
    return oracles.average_over_permutations(TABLE, is_topological_order)


@pytest.mark.parametrize(
    ("hierarchy", "groups"),
    [
        ({"a": [0, 3], "b": ["x1", "x4", "x5"]}, [[0, 3], [1, 4, 5]]),
        ([[[0, 1], 2, []], [3, [[4, 5]]]], [[0, 1], [0, 1, 2], [3, 4, 5], [4, 5]]),
    ],
)
def test_owen_values_average_over_permutations_with_contiguous_groups(hierarchy, groups):
    def are_groups_contiguous(permutation):
        return all(is_group_contiguous(permutation, group) for group in groups)

    expected = oracles.average_over_permutations(TABLE, are_groups_contiguous)

    exact_result = attribute_game(build_game(TABLE), methods.Owen(hierarchy))
    assert exact_result.exact
    assert exact_result.semantics.index == "owen"
    assert_allclose(exact_result.values[0], expected, atol=1e-12)

    # Null players make the same game too large to enumerate.
    padded_game = Game(lambda coalitions: look_up_values(TABLE, coalitions[:, :PLAYER_COUNT]), 30)
    sampled_result = attribute_game(padded_game, methods.Owen(hierarchy), budget=100_000)
    errors = np.abs(sampled_result.values[0, :PLAYER_COUNT] - expected)
    assert not sampled_result.exact
    assert np.all(errors < 4 * sampled_result.stderr[0, :PLAYER_COUNT])


def test_hierarchy_from_correlations_pairs_the_most_correlated_columns():
    first_column, second_column, first_noise, second_noise = np.random.default_rng(0).normal(size=(4, 200))
    anticorrelated_column = -first_column + first_noise / 9
    correlated_column = second_column + second_noise / 5
    X = np.column_stack([first_column, second_column, anticorrelated_column, correlated_column])

    (root_group,) = methods.Owen.from_correlations(X).groups

    assert sorted(root_group) == [[0, 2], [1, 3]]


@pytest.mark.parametrize("graph", [CAUSAL_EDGES, CAUSES_BY_PLAYER], ids=["edges", "mapping"])
def test_causal_values_average_over_topological_orders(graph, expected_causal_values):
    result = attribute_game(build_game(TABLE), methods.Causal(graph))

    assert_allclose(result.values[0], expected_causal_values, atol=1e-12)


def test_causal_values_are_sampled_above_the_prefix_limit(expected_causal_values, monkeypatch):
    monkeypatch.setattr(causal, "MAX_PREFIXES", 0)

    result = attribute_game(build_game(TABLE), methods.Causal(CAUSAL_EDGES), budget=100_000)

    errors = np.abs(result.values[0] - expected_causal_values)
    assert not result.exact
    assert np.all(errors < 4 * result.stderr[0])


def test_cyclic_causal_graph_is_rejected():
    cyclic_edges = [*CAUSAL_EDGES, (2, 0)]

    with pytest.raises(WhysoError, match="cycle: x0 -> x1 -> x2 -> x0"):
        attribute_game(build_game(TABLE), methods.Causal(cyclic_edges))
