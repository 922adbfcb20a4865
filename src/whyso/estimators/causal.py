"""Asymmetric Shapley values: the mean over the permutations in which causes precede effects (Frye et al., 2020)."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Floats, Ints, split_range
from whyso.core.errors import WhysoError
from whyso.core.masks import unpack
from whyso.games.evaluator import BATCH_INPUTS, Evaluator
from whyso.games.players import Players

MAX_PREFIXES = 1 << 16
_COUPLED_CHAIN_COUNT = 16
_COUPLING_TOLERANCE = 1e-3


class PrefixLattice(NamedTuple):
    """The coalitions that can begin a valid permutation, as bitmasks, and the transitions between them.

    A row of `transitions` is (source prefix index, target prefix index, added player). Its probability is the
    fraction of the valid permutations that contain it.
    """

    prefixes: list[int]
    transitions: Ints
    probabilities: Floats


class CausalGraph:
    """An acyclic graph of players, from (cause, effect) pairs or a mapping from each effect to its causes."""

    def __init__(self, edges: Iterable[Any], players: Players) -> None:
        self.player_count = len(players)
        self.causes: list[list[int]] = [[] for _ in range(len(players))]
        self.effects: list[list[int]] = [[] for _ in range(len(players))]
        if isinstance(edges, Mapping):
            edges = [(causes, effect) for effect, causes in edges.items()]
        for edge in edges:
            if isinstance(edge, str) or len(edge) != 2:
                raise WhysoError(f"A causal edge in graph must be a pair (cause, effect); got {edge!r}.")
            causes, effects = (players.find_indices(endpoint, "The causal graph").tolist() for endpoint in edge)
            for effect in effects:
                self.causes[effect] += causes
            for cause in causes:
                self.effects[cause] += effects
        try:
            order = list(TopologicalSorter(dict(enumerate(self.causes))).static_order())
        except CycleError as error:
            cycle = " -> ".join(players.names[player] for player in error.args[1])
            raise WhysoError(f"The causal graph has a cycle: {cycle}.") from None
        self._connected_players = [player for player in order if self.causes[player] or self.effects[player]]

    @cached_property
    def lattice(self) -> PrefixLattice | None:
        """The lattice of prefixes, or None if there are more than `MAX_PREFIXES`."""
        cause_masks = [sum(1 << cause for cause in set(causes)) for causes in self.causes]
        prefixes = [0]
        prefix_indices = {0: 0}
        transitions = []
        for source, prefix in enumerate(prefixes):  # grows during the loop
            for player, cause_mask in enumerate(cause_masks):
                if (prefix & cause_mask) != cause_mask or (prefix >> player) & 1:
                    continue
                extended_prefix = prefix | (1 << player)
                if extended_prefix not in prefix_indices:
                    prefix_indices[extended_prefix] = len(prefixes)
                    prefixes.append(extended_prefix)
                transitions.append((source, prefix_indices[extended_prefix], player))
            if len(prefixes) > MAX_PREFIXES:
                return None
        return PrefixLattice(prefixes, np.array(transitions), _compute_probabilities(len(prefixes), transitions))

    def compute_exact_values(self, game: Evaluator) -> Floats:
        """Return the asymmetric Shapley values, as (players, outputs). `lattice` must not be None."""
        assert self.lattice
        prefixes, transitions, probabilities = self.lattice
        byte_count = game.player_count // 8 + 1
        coalitions = np.array([unpack(prefix.to_bytes(byte_count, "little"), game.player_count) for prefix in prefixes])
        prefix_values = np.vstack([game(coalitions[batch]) for batch in split_range(len(prefixes), BATCH_INPUTS)])
        sources, targets, players = transitions.T
        contributions = prefix_values[targets] - prefix_values[sources]
        values = np.zeros((game.player_count, game.output_count))
        np.add.at(values, players, probabilities[:, None] * contributions)
        return values

    def sample_sort_keys(self, permutation_count: int, rng: Generator) -> Floats:
        """Return keys of shape (permutations, players), by Gibbs sampling.

        They are uniform among those that respect the graph, so the permutations that sort them are uniform too.
        """
        connected_count = len(self._connected_players)
        keys = rng.random((self.player_count, permutation_count))
        keys[self._connected_players] = np.linspace(0, 1, connected_count + 2)[1:-1, None]
        for _ in range(self._sweep_count):
            self._run_sweep(keys, rng.random((connected_count, permutation_count)))
        return keys.T

    def _run_sweep(self, keys: Floats, uniform_samples: Floats) -> None:
        """Resample each player's key between its latest cause and its earliest effect."""
        for player, fractions in zip(self._connected_players, uniform_samples):
            lower_bounds = keys[self.causes[player]].max(0, initial=0)
            upper_bounds = keys[self.effects[player]].min(0, initial=1)
            keys[player] = lower_bounds + fractions * (upper_bounds - lower_bounds)

    @cached_property
    def _sweep_count(self) -> int:
        """The number of sweeps after which coupled chains from 0 and from 1 meet, so that the start has no effect."""
        rng = np.random.default_rng(0)
        connected = self._connected_players
        keys = np.tile(np.repeat([0.0, 1.0], _COUPLED_CHAIN_COUNT), (self.player_count, 1))
        lower_chains, upper_chains = np.hsplit(keys, 2)  # views
        sweep_count = 0
        while (upper_chains[connected] - lower_chains[connected]).max(initial=0) > _COUPLING_TOLERANCE:
            uniform_samples = rng.random((len(connected), _COUPLED_CHAIN_COUNT))
            self._run_sweep(keys, np.tile(uniform_samples, 2))
            sweep_count += 1
        return sweep_count


def _compute_probabilities(prefix_count: int, transitions: list[tuple[int, int, int]]) -> Floats:
    """Return the fraction of the paths from the first prefix to the last that contain each transition."""
    # Python integers, because the counts overflow 64 bits.
    paths_to = [1] + [0] * (prefix_count - 1)
    for source, target, _ in transitions:
        paths_to[target] += paths_to[source]
    paths_from = [0] * (prefix_count - 1) + [1]
    for source, target, _ in reversed(transitions):
        paths_from[source] += paths_from[target]
    return np.array([paths_to[source] * paths_from[target] / paths_from[0] for source, target, _ in transitions])
