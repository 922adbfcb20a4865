"""Fits each draw of a game on a separate design of coalitions, so that the errors of the draws average out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Bools, Floats, Ints, split_range
from whyso.core.backends import BackendArray, get_backend, to_host
from whyso.core.blas import limit_blas_threads
from whyso.core.masks import enumerate_coalitions
from whyso.estimators.coalitions import Design, DesignFactory, Fit, append_ends
from whyso.estimators.estimate import TINY, Estimate, Routes
from whyso.estimators.exact import compute_player_values
from whyso.estimators.relabeling import RelabeledCoalitions, evaluate_relabeled, get_end_values
from whyso.games.evaluator import BATCH_CELLS, BATCH_INPUTS, Evaluator

_MAX_EXPONENT = 62  # keeps a power of two within int64
_ROUNDING_MARGIN = 1e-6


class _JobGroup(NamedTuple):
    """Fits that share a design. In job j, column c of `coalitions` is player `players[j, c]`, in draw `draws[j]`."""

    draws: Ints
    weights: Floats
    players: Ints
    coalitions: Bools
    fit: Fit
    exact: bool = False


@dataclass(frozen=True)
class Fitter:
    """An estimator that fits the designs of `create_design`, which need `compute_min_budget(player_counts)`.

    If the fit estimates an `index`, players that are not live are omitted, and a draw that the budget covers is
    enumerated. With `relabel`, one design serves many draws, each with the players permuted. A `columnwise` fit
    treats each output independently, so one call fits all of those draws.
    """

    name: str
    create_design: DesignFactory
    compute_min_budget: Callable[[Ints], Ints]
    index: str | None = "shapley"
    relabel: bool = False
    max_design_size: int = 1 << 30
    columnwise: bool = True

    def create_routes(self, game: Evaluator) -> Routes:
        """Return this estimator as the sampler for `game`."""
        return Routes(sample=partial(self.sample, game), min_budget=int(self._compute_min_budgets(game).sum()))

    def sample(self, game: Evaluator, budget: int, rng: Generator) -> Estimate:
        """Return the weighted mean of the fits of all draws, from at most `budget` coalition values."""
        mean, variance = np.zeros((2, game.player_count, game.output_count))
        is_exact = True
        for groups in _batch_groups(self._create_groups(game, budget, rng), game.backend.block_scale):
            group_values = _evaluate_groups(game, groups)
            with limit_blas_threads():
                group_estimates, group_variances = zip(*map(self._fit_group, groups, group_values))
            players = np.concatenate([group.players.T.ravel() for group in groups])
            weights = np.concatenate(
                [group.weights[None].repeat(group.players.shape[1], 0).ravel() for group in groups]
            )
            _add_by_player(mean, players, weights, group_estimates)
            _add_by_player(variance, players, weights**2, group_variances)
            is_exact &= all(group.exact for group in groups)
        return Estimate(mean, variance, self.name, is_exact)

    def _compute_min_budgets(self, game: Evaluator) -> Ints:
        if not self.index:
            return self.compute_min_budget(np.full(len(game.live_counts), game.player_count))
        enumeration_costs: Ints = np.maximum(2 ** np.minimum(game.live_counts, _MAX_EXPONENT) - 2, 0)
        return np.minimum(self.compute_min_budget(game.live_counts), enumeration_costs)

    def _fit_group(self, group: _JobGroup, values: BackendArray) -> tuple[Floats, Floats]:
        """Return the estimates and their variances, each as (design players, jobs * outputs)."""
        if self.columnwise or group.exact:
            estimates, variances = group.fit(values)
            return to_host(estimates), to_host(variances)
        job_estimates = []
        job_variances = []
        output_count = values.shape[1] // len(group.draws)
        for columns in split_range(values.shape[1], output_count):
            estimates, variances = group.fit(values[:, columns])
            job_estimates.append(to_host(estimates))
            job_variances.append(to_host(variances))
        return np.hstack(job_estimates), np.hstack(job_variances)

    def _create_groups(self, game: Evaluator, budget: int, rng: Generator) -> Iterator[_JobGroup]:
        min_budgets = self._compute_min_budgets(game)
        draw_budgets = _allocate_budget(budget, min_budgets, game.weights)
        create_design = limit_blas_threads()(self.create_design)
        if self.relabel:
            create_design = lru_cache(1)(create_design)
        player_counts = game.live_counts if self.index else np.full(len(draw_budgets), game.player_count)
        design_keys = list(zip(player_counts.tolist(), draw_budgets.tolist()))
        sorted_draws = np.lexsort([draw_budgets, game.live_counts]).tolist()
        for (player_count, draw_budget), matching_draws in groupby(sorted_draws, design_keys.__getitem__):
            if not player_count:
                continue
            draws = np.array(list(matching_draws))
            is_exact = bool(self.index) and 2**player_count - 2 <= draw_budget
            # A design that would be too large is split into several, whose fits are averaged.
            size_limit = min(self.max_design_size, 2 * BATCH_CELLS // player_count)
            size_limit = max(size_limit, 4 * int(min_budgets[draws[0]]))
            jobs_per_draw = 1 if is_exact else -(-draw_budget // size_limit)
            design_size = 2**player_count if is_exact else draw_budget // jobs_per_draw
            group_size = game.get_block_size(design_size, design_size, game.backend) if is_exact or self.relabel else 1
            job_draws = np.repeat(draws, jobs_per_draw)
            job_weights = game.weights[job_draws] / jobs_per_draw
            for jobs in split_range(len(job_draws), group_size):
                is_included = game.live[job_draws[jobs]] | (not self.index)
                players = np.nonzero(is_included)[1].reshape(-1, player_count)
                if is_exact:
                    design = _create_enumeration(player_count, self.index or "")
                else:
                    design = create_design(player_count, design_size, rng)
                    players = rng.permuted(players, axis=1)
                yield _JobGroup(job_draws[jobs], job_weights[jobs], players, design.coalitions, design.fit, is_exact)


def _allocate_budget(budget: int, min_budgets: Ints, weights: Floats) -> Ints:
    """Give each draw its minimum budget, and divide the remainder in proportion to the weighted minimums."""
    priorities = weights * min_budgets
    extra_budgets = (budget - min_budgets.sum()) * priorities / max(priorities.sum(), TINY)
    return np.asarray(min_budgets + (extra_budgets + _ROUNDING_MARGIN).astype(np.int64))


def _create_enumeration(player_count: int, index: str) -> Design:
    def fit(values: BackendArray) -> tuple[BackendArray, BackendArray]:
        xp = get_backend(values).xp
        value_table = xp.vstack([values[-2], values[:-2], values[-1]])  # in bitmask order
        player_values = compute_player_values(value_table, index)
        return player_values, xp.zeros_like(player_values)

    return Design(append_ends(enumerate_coalitions(player_count)[1:-1]), fit)


def _evaluate_groups(game: Evaluator, groups: list[_JobGroup]) -> list[BackendArray]:
    """Return the values of each group's coalitions, as (coalitions, jobs * outputs)."""
    backend = game.backend
    coalitions = [
        RelabeledCoalitions(group.coalitions.__getitem__, len(group.coalitions) - 2, group.players, group.draws)
        for group in groups
    ]
    values = backend.zeros((sum(relabeled.count for relabeled in coalitions), game.output_count))
    evaluate_relabeled(game, coalitions, backend, values)
    end_values = get_end_values(game, np.concatenate([group.draws for group in groups]), backend)
    group_values = []
    for group, relabeled in zip(groups, coalitions):
        column_count = len(group.draws) * game.output_count
        proper_values = values[: relabeled.count].reshape(-1, column_count)
        group_values.append(backend.xp.concatenate([proper_values, end_values[:, :column_count]]))
        values = values[relabeled.count :]
        end_values = end_values[:, column_count:]
    return group_values


def _add_by_player(totals: Floats, players: Ints, weights: Floats, blocks: Sequence[Floats]) -> None:
    """Add to `totals`, (players, outputs). Flattened, `blocks` have a row of outputs for each of `players`."""
    output_count = totals.shape[1]
    terms = np.concatenate(blocks, axis=None).reshape(-1, output_count) * weights[:, None]
    indices = players[:, None] * output_count + np.arange(output_count)
    totals += np.bincount(indices.ravel(), terms.ravel(), totals.size).reshape(totals.shape)


def _batch_groups(groups: Iterator[_JobGroup], block_scale: int) -> Iterator[list[_JobGroup]]:
    pending = []
    input_count = design_cells = 0
    for group in groups:
        pending.append(group)
        input_count += len(group.coalitions) * len(group.draws)
        design_cells += group.coalitions.size
        if input_count >= BATCH_INPUTS * block_scale or design_cells >= BATCH_CELLS:
            yield pending
            pending = []
            input_count = design_cells = 0
    if pending:
        yield pending
