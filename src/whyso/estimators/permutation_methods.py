"""The methods that average each player's marginal contribution over permutations of the players."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from whyso.core.builtin_method import BuiltinMethod
from whyso.data.tables import as_table
from whyso.estimators.causal import CausalGraph
from whyso.estimators.estimate import Estimate, IndexNames, Routes
from whyso.estimators.hierarchy import Hierarchy, cluster_columns
from whyso.estimators.permutations import create_permutation_sampler
from whyso.games.evaluator import Evaluator


@dataclass(frozen=True)
class Permutation(BuiltinMethod):
    """Shapley values from random permutations, each paired with its reverse.

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(whyso.Game(lambda present: present @ [1.0, 2.0, 3.0], players=3))
    >>> explainer.attribute(method=whyso.methods.Permutation()).values.ravel().round(6).tolist()
    [1.0, 2.0, 3.0]
    """

    indices: ClassVar[IndexNames] = ("shapley",)

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the antithetic permutation sampler for `game`."""
        return create_permutation_sampler(game).create_routes(game, "permutation")


@dataclass(frozen=True)
class Sampling(BuiltinMethod):
    """Shapley values from independent random permutations (Castro, Gómez and Tejada, 2009).

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(whyso.Game(lambda present: present @ [1.0, 2.0, 3.0], players=3))
    >>> explainer.attribute(method=whyso.methods.Sampling()).values.ravel().round(6).tolist()
    [1.0, 2.0, 3.0]
    """

    indices: ClassVar[IndexNames] = ("shapley",)

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the independent permutation sampler for `game`."""
        return create_permutation_sampler(game, antithetic=False).create_routes(game, "sampling")


@dataclass(frozen=True, eq=False)
class Owen(BuiltinMethod):
    """Owen values: the mean over the permutations in which each group's members are adjacent (Owen, 1977).

    They are exact if the budget allows, and sampled otherwise.

    Parameters
    ----------
    groups : list or mapping, optional
        Player names or indices in lists or mappings, nested to any depth. An unlisted player is in no group.
        Defaults to the structure of the input, such as that of a JSON document.

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(whyso.Game(lambda present: present.all(axis=1), players=["a", "b", "c"]))
    >>> explainer.attribute(method=whyso.methods.Owen([["a", "b"], "c"])).values.ravel().round(6).tolist()
    [0.25, 0.25, 0.5]
    """

    groups: Iterable[object] | None = None
    indices: ClassVar[IndexNames] = ("owen",)

    @classmethod
    def from_correlations(cls, data: object) -> "Owen":
        """Group the columns of a table by average-linkage clustering of their absolute correlations.

        Parameters
        ----------
        data : table-like of shape (n_rows, n_columns)
            Numeric columns. Missing values are replaced by the column's mean.

        Returns
        -------
        Owen
            Its `groups` are nested pairs, with the most correlated columns innermost.

        Examples
        --------
        >>> import numpy as np
        >>> import whyso
        >>> whyso.methods.Owen.from_correlations(np.array([[0, 1, 0], [1, 0, 2], [2, 1, 4]])).groups
        [[1, [0, 2]]]
        """
        return cls(cluster_columns(as_table(data)))

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the exact algorithm and the permutation sampler for `game`."""
        hierarchy = game.players.get_or_compute(self, partial(Hierarchy.from_groups, self.groups))
        sampler = create_permutation_sampler(game, hierarchy.sample_sort_keys)
        return replace(
            sampler.create_routes(game, "permutation"),
            compute_exact=lambda: Estimate.from_exact_values(hierarchy.compute_exact_values(game)),
            exact_cost=hierarchy.count_coalitions() * len(game.weights),
        )


@dataclass(frozen=True, eq=False)
class Causal(BuiltinMethod):
    """Asymmetric Shapley values: the mean over the permutations in which causes precede effects (Frye et al., 2020).

    They are exact if the budget allows, and sampled otherwise.

    Parameters
    ----------
    graph : sequence of (cause, effect), or mapping
        The edges of an acyclic graph, or a mapping from each effect to its causes. Players are names or indices.

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(whyso.Game(lambda present: present.any(axis=1), players=["rain", "mud"]))
    >>> explainer.attribute(method=whyso.methods.Causal([("rain", "mud")])).values.ravel().tolist()
    [1.0, 0.0]
    """

    graph: Iterable[object]
    indices: ClassVar[IndexNames] = ("causal",)

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the permutation sampler for `game`, and the exact algorithm if the graph has few enough prefixes."""
        graph = game.players.get_or_compute(self, partial(CausalGraph, self.graph))
        sampler = create_permutation_sampler(game, graph.sample_sort_keys, antithetic=False)
        sampling_routes = sampler.create_routes(game, "sampling")
        if graph.lattice is None:
            return sampling_routes
        proper_prefix_count = len(graph.lattice.prefixes) - 2  # without the empty and the full coalition
        return replace(
            sampling_routes,
            compute_exact=lambda: Estimate.from_exact_values(graph.compute_exact_values(game)),
            exact_cost=proper_prefix_count * len(game.weights),
        )
