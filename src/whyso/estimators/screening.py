"""Finds the few players of a large game that affect its value, by random tests and bisection.

A test compares a random coalition with its completion, which adds every player that is not yet known to be relevant.
If their values differ, bisecting the difference finds at least one more relevant player. Players whose effects cancel,
or that matter only together, fail a test that separates or joins them.

Skipped players are present, because removing them would make distant words adjacent and containers empty.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Bools, Floats, Ints
from whyso.estimators.hierarchy import Hierarchy
from whyso.games.evaluator import Evaluator

TEST_COUNT = 2560  # consecutive tests that must pass

_MAX_RELEVANT_FRACTION = 1 / 8  # with more relevant players, finding them costs about as much as sampling all
_MIN_BATCH_TESTS = 4
_MAX_BATCH_TESTS = 256
_MAX_BATCH_CELLS = 1 << 20


class Screening(NamedTuple):
    """The mask of the relevant players, and the largest marginal contribution that was observed for each output."""

    is_relevant: Bools
    max_effects: Floats


class _ScreeningLimitError(Exception):
    """The game has too many relevant players, or finding them takes too many coalitions."""


def compute_screening_budget(player_count: int) -> int:
    """Return the largest number of coalitions that `screen_players` evaluates."""
    return 4 * TEST_COUNT + player_count


def screen_players(game: Evaluator, hierarchy: Hierarchy | None, rng: Generator) -> Screening | None:
    """Return the relevant players of `game`, which has one draw, or None if there are too many."""
    try:
        return _Screener(game, hierarchy, rng).find_players()
    except _ScreeningLimitError:
        return None


class _Screener:
    def __init__(self, game: Evaluator, hierarchy: Hierarchy | None, rng: Generator) -> None:
        self._game = game
        self._hierarchy = hierarchy
        self._rng = rng
        self._remaining_budget = compute_screening_budget(game.player_count)
        self._is_relevant = np.zeros(game.player_count, bool)
        self._max_effects = np.zeros(game.output_count)

    def find_players(self) -> Screening:
        """Add players until `TEST_COUNT` new tests pass in a row."""
        player_count = self._game.player_count
        max_batch_size = np.clip(_MAX_BATCH_CELLS // player_count, _MIN_BATCH_TESTS, _MAX_BATCH_TESTS)
        passed_count = 0
        while passed_count < TEST_COUNT:
            if passed_count == 0:  # passing this test makes the values sum to the prediction
                coalitions = np.zeros((1, player_count), bool)
            else:
                batch_size = min(max(passed_count, _MIN_BATCH_TESTS), max_batch_size, TEST_COUNT - passed_count)
                coalitions = self._sample_coalitions(batch_size)
            passed_count = passed_count + len(coalitions) if self._run_tests(coalitions) else 0
        return Screening(self._is_relevant, self._max_effects)

    def _run_tests(self, coalitions: Bools) -> bool:
        """Return whether all tests pass. If not, add the players that cause the first failure."""
        all_values = self._evaluate_coalitions(np.vstack([coalitions | ~self._is_relevant, coalitions]))
        completed_values, values = np.split(all_values, 2)
        failures = np.flatnonzero((values != completed_values).any(1))
        if len(failures):
            self._bisect_difference(coalitions[failures[0]], completed_values[failures[0]], values[failures[0]])
        return len(failures) == 0

    def _bisect_difference(self, coalition: Bools, completed_value: Floats, value: Floats) -> None:
        """Remove in order the players that complete `coalition`, and halve each range that changes the value."""
        candidates = np.flatnonzero(~coalition & ~self._is_relevant)
        if not len(candidates):  # the model gave two values for one input
            raise _ScreeningLimitError
        ranks = np.where(coalition, len(candidates), -1).astype(np.int32)
        ranks[candidates] = np.arange(len(candidates))
        prefix_values = np.empty((len(candidates) + 1, len(value)))
        prefix_values[0] = completed_value
        prefix_values[-1] = value
        lengths: Ints = np.array([0, len(candidates)])
        max_new_players = _MAX_RELEVANT_FRACTION * len(coalition) - self._is_relevant.sum()
        while True:
            effects = np.abs(np.diff(prefix_values[lengths], axis=0))
            changed_ranges = np.flatnonzero(effects.any(1))
            if len(changed_ranges) > max_new_players:
                raise _ScreeningLimitError
            starts = lengths[changed_ranges]
            midpoints = (starts + lengths[changed_ranges + 1]) // 2
            midpoints = midpoints[midpoints > starts]
            if not len(midpoints):
                break
            prefix_values[midpoints] = self._evaluate_removals(ranks, midpoints.astype(np.int32))
            lengths = np.union1d(lengths, midpoints)
        self._is_relevant[candidates[starts]] = True
        self._max_effects = np.maximum(self._max_effects, effects.max(0))

    def _evaluate_removals(self, ranks: Ints, lengths: Ints) -> Floats:
        """Return, for each of `lengths`, the value without the players whose rank is below it."""
        self._consume_budget(len(lengths))
        draws = np.zeros(len(lengths), np.intp)
        values: Floats = self._game.evaluate_lazily(
            len(lengths), lambda batch: (ranks >= lengths[batch, None], draws[batch])
        )
        return values

    def _evaluate_coalitions(self, coalitions: Bools) -> Floats:
        self._consume_budget(len(coalitions))
        return self._game(coalitions)

    def _consume_budget(self, coalition_count: int) -> None:
        self._remaining_budget -= coalition_count
        if self._remaining_budget < 0:
            raise _ScreeningLimitError

    def _sample_coalitions(self, count: int) -> Bools:
        """Return coalitions of all sizes. Nearly empty and nearly full ones weigh most in a value, so half are."""
        rng = self._rng
        player_count = self._game.player_count
        extreme_fractions = 1 / (1 + float(player_count) ** rng.uniform(-1, 1, count))
        fractions = np.where(rng.random(count) < 0.5, extreme_fractions, rng.random(count))
        if self._hierarchy is None:
            coalitions = rng.random((count, player_count), np.float32) < fractions[:, None]
        else:
            coalitions = np.ascontiguousarray(_sample_nested_coalitions(self._hierarchy, fractions, rng).T)
        # A player that needs many relevant ones matters only in large coalitions, which rarely lack it.
        coalitions[::2] &= rng.integers(0, 2, coalitions[::2].shape, bool) | self._is_relevant
        return coalitions


def _sample_nested_coalitions(hierarchy: Hierarchy, fractions: Floats, rng: Generator) -> Bools:
    """Return a coalition of about each of `fractions` of the players, as (players, coalitions).

    Owen values depend on coalitions in which groups are entirely present or absent. In half of the coalitions, a
    random share of the groups up to a random size is therefore not split.
    """
    count = len(fractions)
    root = hierarchy.player_count
    is_present = rng.random((len(hierarchy.parents), count), np.float32) < fractions
    merge_probabilities = rng.uniform(-1, 1, count)
    max_sizes = float(root) ** rng.uniform(0, 2, count)
    group_sizes = np.array([len(hierarchy.members[group]) for group in hierarchy.children])
    is_merged = np.zeros_like(is_present)
    is_merged[root:] = rng.random((len(group_sizes), count)) < merge_probabilities
    is_merged[root:] &= group_sizes[:, None] <= max_sizes
    is_merged[root] = False
    parents = np.array(hierarchy.parents)
    level = hierarchy.children[root]
    while level:
        level_parents = parents[level]
        has_merged_parent = is_merged[level_parents]
        is_present[level] = (has_merged_parent & is_present[level_parents]) | (~has_merged_parent & is_present[level])
        is_merged[level] |= has_merged_parent
        level = [child for node in level if node > root for child in hierarchy.children[node]]
    return is_present[:root]
